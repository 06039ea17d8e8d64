"""Judges where training is heading, whatever the cause. It reads only the series, so it works on logs too."""

from grpo_trace.diagnosis.learning.series import FEWEST_POINTS
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.rules.learning import length_limit
from grpo_trace.diagnosis.verdict import Verdict

_PARTS_OF_A_RUN, _LONGEST_PERIOD = 25, 10


def judge(state: LearningState) -> Verdict | None:
    """The first alarm, or else the first note. It is worked out again once the run has grown by 4%, or 10 steps."""
    reward = state.series.reward
    period = min(max(len(reward) // _PARTS_OF_A_RUN, 1), _LONGEST_PERIOD)
    if state.outcome_at is None or abs(reward.last_step - state.outcome_at) >= period:
        state.outcome_at = reward.last_step
        state.outcome = _judge(state)
        state.at_the_limit = length_limit.judge(state.series, state.has_finished)
    return state.outcome


def at_the_limit(state: LearningState) -> Verdict | None:
    """A rule of its own, since any other cause of a flat curve says more."""
    judge(state)
    return state.at_the_limit


def _judge(state: LearningState) -> Verdict | None:
    if len(state.series.reward) < FEWEST_POINTS:
        return None
    # These import numpy, which a job without rewards is spared.
    from grpo_trace.diagnosis.rules.learning import collapse, hacking
    from grpo_trace.diagnosis.rules.learning.changes import Changes

    changes = Changes(state)
    note = None
    for rule in (*collapse.OF_REWARD, *hacking.RULES, *collapse.OF_POLICY, collapse.got_worse):
        found = rule(changes)
        if found and found.severity != "info":
            return found
        note = note or found
    return note
