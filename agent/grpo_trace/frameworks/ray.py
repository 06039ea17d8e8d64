"""Ray."""

import re
from collections.abc import Mapping

from grpo_trace.frameworks.framework import Cluster, Frames, Framework, Log, Programs, RuntimeNode


def _submission_of(environment: Mapping[str, str]) -> str:
    found = re.search(r'"job_submission_id": "([^"/]+)"', environment.get("RAY_JOB_CONFIG_JSON_ENV_VAR", ""))
    return found[1] if found else ""


def _run_name(session: str, job: str) -> str:
    """`session_2027-01-31_09-15-00_123456_78` and job `02000000` give `0131-091500-123456-job-02000000`."""
    began = re.match(r"session_\d+-(\d+)-(\d+)_(\d+)-(\d+)-(\d+)_(\d+)", session)
    cluster = began.expand(r"\1\2-\3\4\5-\6") if began else re.sub(r"[\W_]", "-", session)
    return f"{cluster}-job-{job}"


FRAMEWORK = Framework(
    package="ray",
    distribution="ray",
    kind="runtime",
    programs=Programs(
        commands=("ray",),
        runtime_worker=r"^ray::|/ray/_private/workers/\w+\.py$",
        runtime_daemon=r"/ray/(core|autoscaler|dashboard|_private)/|\b(raylet|gcs_server|ray-dashboard)\b",
        # `ray::Class.method`, or with the actor's name `ray::critic-1:Class.method`.
        actor_role=r"^ray::(?:([A-Za-z_]+)[-_]\d+:[A-Za-z_]|(?:.*:)?(?!IDLE)([A-Za-z_]\w*))",
    ),
    frames=Frames(
        clone="/ray/_private/",
        idle_actor=r"/ray/_private/worker\.py .*main_loop$",
        # The second also wraps a method that is a coroutine.
        actor_call=r"/ray/.* .*(actor_method_executor|_resume_span)$",
        remote_wait=r"/ray/_private/worker\.py .*(get_objects|wait)$|/ray/util/placement_group\.py .*_ready$",
        remote_queue=r"/ray/util/queue\.py ",
    ),
    log=Log(
        passed_on="Actor(Died|Unavailable)Error|RayActorError|WorkerCrashedError|failed to import on the worker",
        wraps="RayTaskError",
        error_detail=r"(class_name|name|pid|ip): \S+$|The actor is dead because",
        worker_died="The actor died unexpectedly|The worker died unexpectedly|A worker died or was killed",
        worker_name=r" name: (\S{1,100})",
    ),
    error_causes={
        # The type of this error is named as torch's for a full GPU.
        "host_out_of_memory": ("killed due to the node running low on memory",),
        "cluster_start_failed": ("The current node timed out during startup", "while waiting for node to startup"),
    },
    cluster=Cluster(
        driver_log=r"python-core-driver-(?P<job>[0-9a-f]{8})f{48}_(?P<pid>\d+)\.log",
        own_program=r"^ray(::|-dashboard)|(^|/)ray$|^ray\.scripts\.|/ray/(autoscaler|dashboard|scripts|util/client)/",
        submission_of=_submission_of,
        submission_log="job-driver-{}.log",
        run_name=_run_name,
    ),
)

NODE = RuntimeNode(
    script="ray_cluster_script.py",
    node_program="/raylet",
    python_option="python_worker_command",
    address_option="gcs-address",
    node_option="node_id",
    log_option="log_dir",
    driver_log=FRAMEWORK.cluster.driver_log,
    worker_title="ray::",
    own_workers=r"ray::(IDLE|SPILL|RESTORE|DELETE|JobSupervisor|(Dashboard|RuntimeEnv)Agent|_QueueActor)",
    job_variable="RAY_JOB_ID",
)
