"""How fast a run trains and whether it learns. The report and `top` both feed this."""

from collections.abc import Iterable

from grpo_trace.diagnosis.learning.progress import Progress, progress_of
from grpo_trace.diagnosis.learning.series import Series
from grpo_trace.ui.summary.step_times import StepTimesByRole
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.signals import EvaluationSeen, RolloutSeen

KINDS = (RolloutSeen, EvaluationSeen, StepDigest)


class Training:
    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self.steps = StepTimesByRole(findings)
        self._series = Series()

    def observe(self, observation: Observation) -> None:
        self._series.observe(observation)
        if type(observation) is StepDigest:
            self.steps.add(observation)

    def progress(self) -> Progress:
        return progress_of(self._series)

    def seconds_a_step(self) -> float | None:
        leader = self.steps.leader()
        return None if leader is None else self.steps[leader].seconds_a_step()
