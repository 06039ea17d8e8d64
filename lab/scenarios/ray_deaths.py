"""Actors and tasks of Ray that fail, and a job whose actors only seem to."""

from grpo_trace.demo.expected import Expected
from lab.confinement import container_memory_limit, memory_limit
from lab.ray_job import ray_job
from lab.scenario import Scenario

_NEEDS = ("ray",)
# Starting Ray and its workers has gaps longer than the lab's usual limit.
_STALL_AFTER = None


def _fault(name: str, about: str, program: str, fault: str, expected: Expected) -> Scenario:
    return Scenario(f"ray-{name}", about, ray_job(program, fault), expected, stall_after=_STALL_AFTER, needs=_NEEDS)


SCENARIOS = (
    _fault(
        "rank-raises",
        "a method of a rank raises, and its actor lives on",
        "ray_roles",
        "rank_raises",
        Expected("crash", "exception", (1,), "float(", ("ValueError", "on to the driver"), role="actor"),
    ),
    _fault(
        "scorer-raises",
        "a method of an async actor without a rank raises",
        "ray_roles",
        "scorer_raises",
        Expected("crash", "exception", (), "SCORES[", ("actor judge 1", "KeyError"), role="Scorer"),
    ),
    _fault(
        "constructor-raises",
        "an actor's constructor raises",
        "ray_roles",
        "constructor",
        Expected("crash", "exception", (), "rubric.json", ("actor judge 1", "FileNotFoundError"), role="Scorer"),
    ),
    _fault(
        "task-raises",
        "a plain task raises",
        "ray_roles",
        "task_raises",
        Expected("crash", "exception", (), "step / 0", ("the task verify", "ZeroDivisionError"), role="tasks"),
    ),
    _fault(
        "rank-killed",
        "a rank of the second world gets SIGKILL from outside",
        "ray_roles",
        "rank_killed",
        Expected("crash", "killed", (1,), "time.sleep(600)", ("SIGKILL", "running update"), role="Critic"),
    ),
    _fault(
        "rank-segfault",
        "a rank of the second world dies of SIGSEGV",
        "ray_roles",
        "segfault",
        Expected("crash", "segfault", (1,), "string_at(0)", role="Critic"),
    ),
    _fault(
        "actor-stopped",
        "an actor without a rank is stopped between two calls",
        "ray_roles",
        "stopped",
        Expected("stall", "process_stopped", (), None, ("actor judge 1",), is_proven=True, role="Scorer"),
    ),
    _fault(
        "actor-restarted",
        "an actor is killed, and Ray restarts it and runs the call again",
        "ray_roles",
        "restarted",
        Expected("crash", "killed", (), "SIGKILL", ("actor judge 1", "Ray has restarted"), is_note=True, role="Scorer"),
    ),
    _fault(
        "unheard-error",
        "a rank raises, and the driver waits for its peer, which waits in a collective",
        "ray_world",
        "raises",
        Expected("crash", "exception", (1,), "self.model(", ("step 3", "lives on"), is_proven=True, role="Policy"),
    ),
    _fault(
        "victim-heard-first",
        "a rank is killed, and the driver gets only its peer's error",
        "ray_world",
        "killed",
        Expected("crash", "killed", (1,), "SIGKILL", ("step 3", "rank 0 only failed as a result"), role="Policy"),
    ),
    Scenario(
        "ray-out-of-memory",
        "the kernel kills an actor that fills its cgroup",
        ray_job("ray_memory"),
        Expected("crash", "host_out_of_memory", (), "kept.append(", ("OOM killer", "running fill"), role="Buffer"),
        stall_after=_STALL_AFTER,
        needs=(*_NEEDS, "cgroup"),
        confinement=memory_limit(2 << 30),
    ),
    Scenario(
        "ray-memory-monitor",
        "Ray's memory monitor kills an actor",
        ray_job("ray_memory"),
        Expected("crash", "host_out_of_memory", (), None, ("memory monitor", "running fill"), role="Buffer"),
        stall_after=_STALL_AFTER,
        needs=(*_NEEDS, "cgroup"),
        confinement=container_memory_limit(2 << 30),
    ),
    Scenario(
        "ray-caught-error",
        "the driver catches an actor's error, kills two actors that it is done with, and ends",
        ray_job("ray_roles", "caught"),
        None,
        stall_after=_STALL_AFTER,
        needs=_NEEDS,
    ),
)
