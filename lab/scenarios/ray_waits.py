"""Waits across Ray, in a small job without a trainer."""

from grpo_trace.demo.expected import Expected
from grpo_trace.demo.scorer import Answer
from lab.ray_job import ray_job
from lab.scenario import Scenario


def _fault(style: str, about: str, expected: Expected) -> Scenario:
    return Scenario(
        f"ray-{style.replace('_', '-')}",
        about,
        ray_job("ray_waits", style),
        expected,
        lambda rank, count: Answer(delay=None),
        stall_after=20,  # Ray itself may take half of that to start.
        needs=("ray",),
    )


def _stall(role: str | None, line: str, *mentions: str, cause: str = "unknown") -> Expected:
    return Expected("stall", cause, (), line, mentions, is_proven=cause.endswith("_cycle"), role=role)


def _healthy(style: str, about: str, seconds: int, stall_after: float | None = None) -> Scenario:
    job = ray_job("ray_waits", style, variables={"SLOW_SECONDS": str(seconds)})
    options = ("--on-stall", "kill", *(("--stall-after", str(stall_after)) if stall_after else ()))
    return Scenario(f"ray-{style}", about, job, None, stall_after=None, needs=("ray",), options=options)


_EVENT = "threading.Event().wait()"

SCENARIOS = (
    _fault("argument", "a call's argument comes from a hung actor", _stall("Sandbox", _EVENT, "whose argument")),
    _fault("queued", "a call is queued behind a hung one", _stall("Sandbox", _EVENT, "is queued")),
    _fault("stream", "a streaming generator hangs after an item", _stall("Sandbox", _EVENT, "in stream")),
    _fault("task", "ray.wait times out again and again on a hung task", _stall("tasks", "os.read(", "in task")),
    _fault(
        "scorer",
        "a threaded actor answers health checks while its scorer is silent",
        _stall("Judge", "urlopen(", "/v1/score", "in scorer", cause="request_silent"),
    ),
    _fault(
        "poll",
        "the driver polls, while a background task awaits a hung async actor",
        _stall("Server", "await self.reply", "AgentLoop"),
    ),
    _fault("tool", "the driver polls, and a background task hangs", _stall("AgentLoop", "tool_done.wait()")),
    _fault("thread", "the driver polls, and a background thread hangs", _stall("Prefetcher", _EVENT)),
    _fault("pool", "the driver reads a queue, which a task fills from a pool of actors", _stall("Sandbox", _EVENT)),
    _fault("monitor", "a call hangs, and its monitor goes on waking", _stall("Producer", "self.resumed.wait()")),
    _fault(
        "slots",
        "calls that wait for a permit leave no slot for the call that returns it",
        _stall("Permits", "self.permits.acquire()", "max_concurrency"),
    ),
    _fault("constructor", "an actor's constructor hangs", _stall("Engine", "self.loaded.acquire()", "constructor")),
    _fault(
        "cycle", "two actors wait for each other", _stall("Sampler", "learner.weights", "Learner", cause="call_cycle")
    ),
    _fault(
        "group",
        "a placement group is too large",
        _stall(None, "bundles.ready()", "4 GPU", "cluster has 2", cause="unschedulable"),
    ),
    _fault(
        "held",
        "two actors hold the GPUs that a third needs",
        _stall(None, "engine.ready", "Engine", "hold 2", cause="unschedulable"),
    ),
    _fault(
        "one_rank",
        "a collective is called on one rank of two",
        _stall("Rank", "ranks[0].gather", "Rank 1 has no call to run", cause="call_missing"),
    ),
    _fault(
        "dead_thread",
        "the driver polls a buffer whose collector's thread has died",
        _stall("Collector", "raise ValueError", "too long", "polling", cause="producer_failed"),
    ),
    _fault(
        "unfetched_error",
        "the driver reads a queue whose producer has raised",
        _stall("Collector", "raise ValueError", "too long", "ray.wait", cause="producer_failed"),
    ),
    _fault(
        "lock_order",
        "two calls of a threaded actor take two locks in opposite orders",
        _stall("Cache", "with self.", "self.weights", "self.blocks", cause="lock_cycle"),
    ),
    _fault(
        "blocked_loop",
        "an async actor blocks its loop on a call that calls it back",
        _stall("Router", "client.ask", "event loop", cause="call_cycle"),
    ),
    _healthy("polled", "the driver only polls for short steps, beside a call that serves", 75, stall_after=20),
    _healthy("filling", "a call waits while a buffer fills item by item", 75, stall_after=20),
    _healthy("turns", "tasks wait their turn for the GPUs, beside a call that serves for the whole run", 180),
    _healthy("services", "calls serve for the whole run, and are cancelled or lose their placement group", 150),
    _healthy("slow", "an engine starts for 3 minutes, and a rollout shows no tokens for 5", 300),
)
