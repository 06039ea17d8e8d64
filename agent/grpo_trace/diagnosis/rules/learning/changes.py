"""What the rules on collapse and hacking share: the changes in the series, and the verdict that tells of them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP
from grpo_trace.diagnosis.learning import trend
from grpo_trace.diagnosis.learning.progress import Progress, progress_of
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.learning.symptoms import Symptom, symptoms
from grpo_trace.diagnosis.rules.learning.verdicts import graded, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Wording

Cause = Literal[
    "reward_collapse",
    "reward_fell",
    "kl_explosion",
    "gradient_explosion",
    "entropy_collapse",
    "constant_reward",
    "truncated_completions",
    "reward_hacking",
    "empty_completions",
    "repetitive_completions",
    "evaluation_fell",
]

# An alarm stands until the data refutes it, so that noise at a threshold does not raise it again and again.
_ONCE_ALARMED = 0.6
_DEGENERATE = ("shortened", "repetitive", "at_limit")


class Changes:
    def __init__(self, state: LearningState) -> None:
        self.series, self.has_finished = state.series, state.has_finished
        self._state = state

    @cached_property
    def symptoms(self) -> dict[str, Symptom]:
        """Since the run's start."""
        return symptoms(self.series)

    @property
    def degenerate(self) -> list[Symptom]:
        """The symptoms of completions that are no answers."""
        return [self.symptoms[name] for name in _DEGENERATE if name in self.symptoms]

    @cached_property
    def reward(self) -> trend.Change | None:
        return trend.overall(self.series.reward)

    @cached_property
    def progress(self) -> Progress:
        return progress_of(self.series)

    @property
    def are_completions_identical(self) -> bool:
        return self._state.rollouts.streaks.of("identical") is not None

    def is_flat(self, name: str) -> bool:
        """As far as rollouts show. A constant mean may also be that of values that vary, or of None."""
        streaks, recent = self._state.rollouts.streaks, self._state.rollouts.recent
        if not recent or recent[-1].line:
            return True
        flat = streaks.of(f"flat {name}")
        return flat is not None and flat.is_from_the_start and not streaks.of(f"silent {name}")

    def leniency(self, *causes: Cause) -> float:
        """The factor for the thresholds of those causes."""
        last = self._state.outcome
        return _ONCE_ALARMED if last and last.cause in causes and last.severity != "info" else 1.0

    def verdict(
        self,
        cause: Cause,
        is_sure: bool,
        summary: Message,
        changed: Iterable[Symptom],
        why: Iterable[Message | None] = (),
        reward: str | None = None,
        advice: Message | None = None,
    ) -> Verdict:
        """It is dated to what changed first. `reward` is the function to look at."""
        in_order = sorted(changed, key=lambda symptom: (symptom.first_bad_update, symptom.began))
        first = in_order[0]
        told = [message("outcome.then", step=each.began, what=described(each)) for each in in_order[1:]]
        if told:
            told.insert(0, message("outcome.first", step=first.began, what=described(first)))
        wording = Wording(
            summary,
            messages(*told, *why, message("logs.counted") if self.series.is_counted else None),
            (message("outcome.not_noise"),) if is_sure and not advice else (),
            (advice or message(f"advice.{cause}"),),
        )
        evidence: dict[str, object] = {"changes": in_order}
        if cause != "constant_reward":  # That spoils no checkpoint.
            evidence[FIRST_BAD_STEP] = first.first_bad_update
        site = None
        if reward:
            evidence["reward"] = reward
            functions = self._state.rollouts.recent[-1].functions if self._state.rollouts.recent else ()
            site = next((function.site for function in functions if function.name == reward), None)
        return verdict(cause, first.began, None, (), wording, evidence, site=site, severity=graded(is_sure))


def described(symptom: Symptom) -> Message:
    return message(f"symptom.{symptom.name}", before=symptom.before, after=symptom.after)


def measured(change: trend.Change) -> Message:
    """The total reward in both stretches, with the uncertainty."""
    return message(
        "outcome.measured",
        before=change.before,
        before_from=change.before_steps[0],
        before_to=change.before_steps[1],
        after=change.after,
        after_from=change.after_steps[0],
        after_to=change.after_steps[1],
        change=change.size,
        margin=change.margin,
    )


def of_function(name: str, change: trend.Change) -> Message:
    key = "outcome.function_rose" if change.size > 0 else "outcome.function_fell"
    return message(key, name=name, before=change.before, after=change.after)
