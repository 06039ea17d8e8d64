"""The diagnosis: observations go into the job's state, the rules judge it, and the tracker makes findings."""

from collections import defaultdict
from dataclasses import dataclass, replace

from grpo_trace.diagnosis import controller, placement, rankless, roles, stalls, worker_failures
from grpo_trace.diagnosis.checkpoints import not_finite
from grpo_trace.diagnosis.checkpoints.advice import with_checkpoints
from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP
from grpo_trace.diagnosis.ignoring import unless_ignored
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.ladder import Ladder
from grpo_trace.diagnosis.limits import Limits
from grpo_trace.diagnosis.lost_nodes import named
from grpo_trace.diagnosis.remote_graph import RemoteGraph
from grpo_trace.diagnosis.restarts.coordinator import KILL_WITHOUT_A_FINDING, Coordinator
from grpo_trace.diagnosis.restarts.missing_nodes import most_restarts
from grpo_trace.diagnosis.rules import SIGNAL_RULES, SignalRule
from grpo_trace.diagnosis.rules.learning.normal import without_false_comfort
from grpo_trace.diagnosis.tracker import Tracker
from grpo_trace.diagnosis.trends import Trends
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import Observation
from grpo_trace_model.visibility import SIDECAR, Visibility

_MOST_NODES_NAMED = 4


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...]
    """New or changed."""
    sample: tuple[int, ...]
    kill: str
    problems: tuple[str, ...]
    """Rules that have raised."""


class Diagnosis:
    def __init__(self, job: str, visibility: Visibility = SIDECAR) -> None:
        self.job = JobState(visibility=visibility)
        self.limits = Limits()
        self.tracker = Tracker(job)
        self.coordinator = Coordinator(self.job, self.tracker)
        self._judges: defaultdict[str, _RoleJudge] = defaultdict(lambda: _RoleJudge(self.limits))

    def observe(self, node: str, observation: Observation) -> None:
        self.job.observe(node, observation)

    def judge(self, now: float) -> Judgement:
        job, coordinator = self.job, self.coordinator
        job.now = now
        judgement = self._judge_the_damage(now) if coordinator.is_under_way else self._judge_the_job(now)
        changed = job.problems.contain(coordinator.judge, judgement.kill) or []
        if not (job.ended or most_restarts(job)):  # a restart, or the refusal of one, tells the rest
            changed += self.tracker.note_kill(judgement.kill, now)
        job.open_findings = self.tracker.open_findings
        kill = judgement.kill or ("" if job.ended else coordinator.kill)
        job.is_being_killed = job.is_being_killed or bool(kill)
        problems = (*judgement.problems, *job.problems.take())
        return Judgement((*judgement.findings, *changed), judgement.sample, kill, problems)

    def _judge_the_job(self, now: float) -> Judgement:
        job = self.job
        job.problems.contain(worker_failures.update, job)
        changed = self._update(now, self._verdicts())
        if job.ended and any(finding.kind == "numerics" for finding in changed):
            # A step that some ranks never finished is judged only now, and may explain a death.
            job.open_findings = self.tracker.open_findings
            changed += self._update(now, self._verdicts())
        ended_well = job.ended is not None and job.ended.code == 0 and not job.signalled
        if not job.is_being_killed:
            changed += self.tracker.resolve(now, ended_well, self._goes_on)
        job.open_findings = self.tracker.open_findings
        for finding in changed:
            job.checkpoints.note(finding)

        standing = self.tracker.standing
        kill = next((finding.id for finding, verdict in standing if verdict.may_kill), "") if job.kill_on_stall else ""
        kill = kill or self._kill_begun_by_a_node()
        sample = {rank for _, verdict in standing if verdict.wants_samples for rank in verdict.ranks}
        return Judgement(tuple(changed), tuple(sorted(sample)), kill, job.problems.take())

    def _judge_the_damage(self, now: float) -> Judgement:
        """What we do to the job in a restart is no fault. But its last steps may yet show a checkpoint to be unfit."""
        changed = self._update(now, [each for each in self._verdicts() if FIRST_BAD_STEP in each.evidence])
        for finding in changed:
            self.job.checkpoints.note(finding)
        return Judgement(tuple(changed), (), "", ())

    def _update(self, now: float, verdicts: list[Verdict]) -> list[Finding]:
        job = self.job
        of_saves = job.problems.contain(lambda job: list(not_finite.judge(job, verdicts)), job) or []
        verdicts = [unless_ignored(each, job.ignored) for each in (*verdicts, *of_saves)]
        verdicts = job.problems.contain(lambda job: with_checkpoints(job, verdicts), job) or verdicts
        verdicts = [unless_ignored(each, job.ignored) for each in verdicts]  # those on checkpoints too
        return self.tracker.update(verdicts, now, job.attempt)

    def _verdicts(self) -> list[Verdict]:
        job = self.job
        remote = job.problems.contain(RemoteGraph, job) or RemoteGraph(JobState())
        if len(job.roles) < 2:
            return [rankless.named(job, verdict) for verdict in self._judges[job.role].judge(job, remote)]
        views = map(job.of_role, job.roles)
        return list(roles.combine([(view, self._judges[view.role].judge(view, remote)) for view in views], remote))

    def _goes_on(self, finding: Finding) -> bool:
        job = self.job.of_role(finding.role) if finding.role else self.job
        has_died = worker_failures.has_just_ended(job, finding)
        return has_died or not _is_running(job) or _is_still_silent(job, finding)

    def _kill_begun_by_a_node(self) -> str:
        """While it was cut off, or on the order of an earlier hub. The others would wait for its ranks."""
        job = self.job
        if job.ended or not any(node.ended and node.ended.killed for node in job.nodes.values()):
            return ""
        alarms = (f.id for f in job.open_findings if f.is_alarm and f.kind in ("stall", "crash"))
        return next(alarms, KILL_WITHOUT_A_FINDING)


class _RoleJudge:
    """Asks all rules about the ranks of one role."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._ladder, self._trends = limits, Ladder(), Trends()
        self._silent_step: tuple[int, int | None] | None = None
        """The attempt and step of the last silence that was reported."""

    def judge(self, job: JobState, remote: RemoteGraph) -> list[Verdict]:
        def verdicts_of(rule: SignalRule) -> list[Verdict]:
            return list(rule(job))

        # Workers without a rank do not keep step with each other, so they cannot be compared.
        is_comparable = len(job.ranks) < 2 or next(iter(job.ranks.values())).has_rank
        trends = self._trends.judge(job) if is_comparable else []
        rules: list[SignalRule] = [lambda job: stalls.judge(job, self._limits, self._ladder, remote), *SIGNAL_RULES]
        verdicts = [verdict for rule in rules for verdict in job.problems.contain(verdicts_of, rule) or ()]
        verdicts = job.problems.contain(lambda job: placement.overrule(job, verdicts), job) or verdicts
        verdicts = without_false_comfort(self._without_echoes(job, verdicts))
        verdicts = controller.without_twins(job, verdicts)
        return [_with_its_nodes(job, verdict) for verdict in (*verdicts, *trends)]

    def _without_echoes(self, job: JobState, verdicts: list[Verdict]) -> list[Verdict]:
        """A phase that is long because of a silence that was reported gets no second note when it moves again."""
        kept = []
        for verdict in verdicts:
            step = job.attempt, verdict.step
            if "silence_seconds" in verdict.evidence:
                self._silent_step = step
            if (verdict.cause, verdict.severity, step) != ("slow_phase", "info", self._silent_step):
                kept.append(verdict)
        return kept


def _with_its_nodes(job: JobState, verdict: Verdict) -> Verdict:
    evidence = dict(verdict.evidence)
    if job.hub_lost:
        more, evidence["partial_view"] = message("nodes.partial", address=job.hub_lost.address), True
    elif len(job.nodes) > 1 and verdict.ranks and "lost_nodes" not in evidence:
        nodes = evidence["nodes"] = tuple(sorted({job.ranks[r].node for r in verdict.ranks if r in job.ranks}))
        if not 0 < len(nodes) <= _MOST_NODES_NAMED:
            return replace(verdict, evidence=evidence)
        more = message("nodes.where", ranks=verdict.ranks, nodes=named(nodes))
    else:
        return verdict
    return replace(verdict.with_reasons(more), evidence=evidence)


def _is_still_silent(job: JobState, finding: Finding) -> bool:
    """Evidence that has gone missing is not the job moving again."""
    if "silence_seconds" not in finding.evidence or finding.attempt != job.attempt:
        return False
    ranks = [job.ranks[rank] for rank in finding.ranks or finding.waiting if rank in job.ranks]
    ranks += [job.processes[worker] for worker in finding.workers if worker in job.processes]
    beats = [process.heartbeat for process in ranks if process.heartbeat and not process.ended]
    return bool(beats) and all(beat.time - beat.silence < finding.time - 1 for beat in beats)


def _is_running(job: JobState) -> bool:
    """A fault is resolved when the job moves again, not when it dies, winds down or is put to sleep."""
    return not (job.ended or job.before_failure is not None or job.is_winding_down or stalls.is_suspended(job))
