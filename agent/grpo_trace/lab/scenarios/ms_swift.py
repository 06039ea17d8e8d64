"""The faults that concern ms-swift's own code, and their look-alikes."""

from grpo_trace.lab.scenario import Expected, Scenario
from grpo_trace.lab.scorer import Answer, turns
from grpo_trace.lab.swift_job import grpo

FAMILIES: dict[str, tuple[Scenario, ...]] = {
    "Rewards in ms-swift": (
        Scenario(
            "scorer-silent",
            "the scorer stops answering one rank",
            grpo(),
            Expected("stall", "scorer_silent", (1,), "requests.post(", ("/v1/score", "no timeout", "rank 0 waits")),
            scorer=turns(Answer(delay=None), after=5),
            stall_after=None,
            needs=("swift",),
        ),
    ),
}
