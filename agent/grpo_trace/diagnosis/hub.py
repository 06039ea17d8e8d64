"""The hub without its network: reports in, replies out. It reads no clock, so a run replays to its live findings."""

from msgspec.structs import replace

from grpo_trace.diagnosis.attempts import Attempts
from grpo_trace.diagnosis.engine import Diagnosis
from grpo_trace.diagnosis.job_state import PASSING_KINDS
from grpo_trace.diagnosis.peer_comparison import KINDS_COMPARED, Peers
from grpo_trace.diagnosis.step_roots import StepRoots
from grpo_trace_model.messages import Reply, Report
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import StepDigest, WarningLogged
from grpo_trace_model.peer_comparison import Standing
from grpo_trace_model.traces import RankTrace

# These go from each node straight to the store and the exporters.
_BULK = frozenset({RankTrace, WarningLogged})


def for_the_hub(report: Report) -> Report:
    return replace(report, observations=tuple(each for each in report.observations if type(each) not in _BULK))


class Hub:
    def __init__(self, job: str) -> None:
        self.diagnosis = Diagnosis(job)
        self.attempts = Attempts(self.diagnosis.job)
        self.roots = StepRoots()
        self._peers = Peers(self.diagnosis.job)
        self._sequences: dict[str, int] = {}

    def receive(self, report: Report) -> Reply:
        """Judges at every report, by the report's time, as a job of one node is judged."""
        if not self.take(report):
            return Reply()
        return replace(self.judge(report.time), standing=self.standing(report.node))

    def expects(self, node: str) -> int:
        return self._sequences.get(node, -1) + 1

    def take(self, report: Report) -> bool:
        """False for one that it has had."""
        if report.sequence < self.expects(report.node):
            return False
        self._sequences[report.node] = report.sequence
        for observation in report.observations:
            try:
                self._observe(report.node, observation)
            except Exception as error:  # noqa: BLE001  # one odd observation must not cost the others
                self.diagnosis.job.problems.note(error)
        return True

    def _observe(self, node: str, observation: Observation) -> None:
        kind = type(observation)
        if kind in _BULK:
            return
        if kind not in PASSING_KINDS:
            observation = self.attempts.renumber(node, observation)
        if isinstance(observation, KINDS_COMPARED):
            self._peers.observe(node, observation)
        self.diagnosis.job.observe(node, observation)
        if type(observation) is StepDigest:
            controller = self.diagnosis.job.controller
            self.roots.add(observation, controller is not None and controller.role == observation.rank_role)

    def judge(self, now: float) -> Reply:
        judgement = self.diagnosis.judge(now)
        steps = self.roots.due(self.diagnosis.job)
        self._peers.compare(steps)
        return Reply(
            judgement.findings,
            steps,
            judgement.sample,
            judgement.kill,
            judgement.problems,
            controlled=self.roots.controlled,
            launch=self.diagnosis.job.restarts.launch,
            restart=self.diagnosis.coordinator.order,
        )

    def standing(self, node: str) -> Standing:
        return self._peers.standing(node)
