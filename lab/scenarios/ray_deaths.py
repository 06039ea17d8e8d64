"""Actors and tasks of Ray that fail, and a job whose actors only seem to."""

from grpo_trace.demo.expected import Expected
from lab.confinement import memory_limit
from lab.ray_job import ray_job
from lab.scenario import Scenario

_NEEDS = ("ray",)
# Starting Ray and its workers has gaps longer than the lab's usual limit.
_STALL_AFTER = None


def _fault(name: str, about: str, program: str, fault: str, expected: Expected) -> Scenario:
    return Scenario(f"ray-{name}", about, ray_job(program, fault), expected, stall_after=_STALL_AFTER, needs=_NEEDS)


SCENARIOS = (
    _fault(
        "actor-restarted",
        "an actor is killed, and Ray restarts it and runs the call again",
        "ray_roles",
        "restarted",
        Expected("crash", "killed", (), "SIGKILL", ("actor judge 1", "Ray has restarted"), is_note=True),
    ),
    _fault(
        "victim-heard-first",
        "a rank is killed, and the driver gets only its peer's error",
        "ray_world",
        "killed",
        Expected("crash", "killed", (1,), "SIGKILL", ("[Policy] step 3", "rank 0 only failed as a result")),
    ),
    Scenario(
        "ray-out-of-memory",
        "the kernel kills an actor that fills its cgroup",
        ray_job("ray_memory"),
        Expected("crash", "host_out_of_memory", (), "kept.append(", ("[Buffer]", "OOM killer", "running fill")),
        stall_after=_STALL_AFTER,
        needs=(*_NEEDS, "cgroup"),
        confinement=memory_limit(2 << 30),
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
