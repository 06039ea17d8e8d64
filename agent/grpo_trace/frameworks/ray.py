"""Ray."""

from grpo_trace.frameworks.framework import Frames, Framework, Log, Programs

FRAMEWORK = Framework(
    package="ray",
    distribution="ray",
    kind="runtime",
    programs=Programs(
        commands=("ray",),
        runtime_worker=r"^ray::|/ray/_private/workers/\w+\.py$",
        # `ray::Class.method`, or with the actor's name `ray::critic-1:Class.method`.
        actor_role=r"^ray::(?:([A-Za-z_]+)[-_]\d+:[A-Za-z_]|(?:.*:)?(?!IDLE)([A-Za-z_]\w*))",
    ),
    frames=Frames(
        clone="/ray/_private/",
        idle_actor=r"/ray/_private/worker\.py .*main_loop$",
        # The second also wraps a method that is a coroutine.
        actor_call=r"/ray/.* .*(actor_method_executor|_resume_span)$",
        remote_wait=r"/ray/_private/worker\.py .*(get_objects|wait)$",
    ),
    log=Log(
        passed_on="Actor(Died|Unavailable)Error|RayActorError|WorkerCrashedError|failed to import on the worker",
        wraps="RayTaskError",
        error_detail=r"(class_name|name|pid|ip): \S+$|The actor is dead because",
        worker_died="The actor died unexpectedly|The worker died unexpectedly|A worker died or was killed",
        worker_name=r" name: (\S{1,100})",
    ),
    # The type of this error is named as torch's for a full GPU.
    error_causes={"host_out_of_memory": ("killed due to the node running low on memory",)},
)
