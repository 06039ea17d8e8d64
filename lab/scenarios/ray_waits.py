"""Waits across Ray, in a small job without a trainer."""

from grpo_trace.demo.expected import Expected
from grpo_trace.demo.scorer import Answer
from lab.ray_job import ray_job
from lab.scenario import Scenario


def _fault(style: str, about: str, cause: str, line: str, *mentions: str, is_proven: bool = False) -> Scenario:
    return Scenario(
        f"ray-{style.replace('_', '-')}",
        about,
        ray_job("ray_waits", style),
        Expected("stall", cause, (), line, mentions, is_proven),
        lambda rank, count: Answer(delay=None),
        stall_after=20,  # Ray itself may take half of that to start.
        needs=("ray",),
    )


def _healthy(style: str, about: str, seconds: int) -> Scenario:
    job = ray_job("ray_waits", style, variables={"SLOW_SECONDS": str(seconds)})
    return Scenario(f"ray-{style}", about, job, None, stall_after=None, needs=("ray",), options=("--on-stall", "kill"))


_EVENT = "threading.Event().wait()"

SCENARIOS = (
    _fault("argument", "a call's argument comes from a hung actor", "unknown", _EVENT, "Sandbox", "whose argument"),
    _fault("queued", "a call is queued behind a hung one", "unknown", _EVENT, "Sandbox", "is queued"),
    _fault("stream", "a streaming generator hangs after an item", "unknown", _EVENT, "Sandbox", "in stream"),
    _fault("task", "ray.wait times out again and again on a hung task", "unknown", "os.read(", "in task"),
    _fault(
        "scorer",
        "a threaded actor answers health checks while its scorer is silent",
        "request_silent",
        "urlopen(",
        *("Judge", "/v1/score", "in scorer"),
    ),
    _fault("tool", "the driver polls, and a background task hangs", "unknown", "tool_done.wait()", "AgentLoop"),
    _fault("thread", "the driver polls, and a background thread hangs", "unknown", _EVENT, "Prefetcher"),
    _fault("constructor", "an actor's constructor hangs", "unknown", "self.loaded.acquire()", "constructor"),
    _fault("cycle", "two actors wait for each other", "call_cycle", "learner.weights", "Learner", is_proven=True),
    _fault("group", "a placement group is too large", "unschedulable", "bundles.ready()", "4 GPU", "cluster has 2"),
    _fault("held", "two actors hold the GPUs that a third needs", "unschedulable", "engine.ready", "Engine", "hold 2"),
    _healthy("slow", "an engine starts for 3 minutes, and a rollout shows no tokens for 5", 300),
)
