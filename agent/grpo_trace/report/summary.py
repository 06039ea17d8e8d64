"""A stored run, summed up in one pass. This is also the object that `--json` prints."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from grpo_trace.records import observations as seen
from grpo_trace.records.base import Observation
from grpo_trace.records.findings import SEVERITIES, Finding
from grpo_trace.report.finding import TERMINATED, describe_notice
from grpo_trace.store import layout
from grpo_trace.store.findings import job_of_finding, read_findings
from grpo_trace.store.segments import job_of, read_segment, segments
from grpo_trace_collectors.records.host import Driver, Host

BETWEEN_PHASES = "other"


@dataclass
class Seconds:
    own: float = 0.0
    waited: float = 0.0


@dataclass
class RankSummary:
    rank: int
    steps: int = 0
    """Finished."""
    last_step: int | None = None
    last_phase: str | None = None
    tokens: int = 0
    startup: dict[str, Seconds] = field(default_factory=dict)
    phases: dict[str, Seconds] = field(default_factory=dict)
    """From the first step on."""


@dataclass
class Reward:
    name: str
    count: int = 0
    missing: int = 0
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    seconds: float = 0.0
    by_step: dict[int, float] = field(default_factory=dict)
    """The mean over all ranks."""


@dataclass
class Endpoint:
    endpoint: str
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0.0
    longest: float = 0.0


@dataclass
class Environment:
    command: tuple[str, ...] = ()
    directory: str = ""
    hosts: list[Host] = field(default_factory=list)
    driver: Driver | None = None
    gpus: dict[str, str] = field(default_factory=dict)
    """Names by UUID."""
    versions: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class RunSummary:
    findings: list[Finding]
    """Open before resolved, and then the gravest first."""
    run: str
    format: int = layout.FORMAT_VERSION
    started: float | None = None
    last_seen: float | None = None
    ended: bool = False
    exit_code: int | None = None
    killed: bool = False
    attempts: int = 1
    ranks: list[RankSummary] = field(default_factory=list)
    rewards: list[Reward] = field(default_factory=list)
    requests: list[Endpoint] = field(default_factory=list)
    environment: Environment = field(default_factory=Environment)
    notices: list[str] = field(default_factory=list)
    earlier_jobs: int = 0
    """Jobs that used this directory before. All else is the last job's, apart from their findings."""
    earlier_findings: list[Finding] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


def summarise(run_dirs: list[Path]) -> RunSummary:
    damaged: set[str] = set()

    def on_damage(path: Path) -> None:
        damaged.add(str(path))

    findings = {finding.id: finding for run_dir in run_dirs for finding in read_findings(run_dir, on_damage)}
    tally = _Tally(RunSummary([], ", ".join(map(str, run_dirs))))
    earlier: set[str] = set()
    for folder in (folder for run_dir in run_dirs for folder in sorted(run_dir.glob("nodes/*"))):
        jobs = list(dict.fromkeys(map(job_of, segments(folder))))
        earlier.update(jobs[:-1])
        tally.summary.earlier_jobs = max(tally.summary.earlier_jobs, len(jobs) - 1)
        for segment in segments(folder, jobs[-1]) if jobs else ():
            for report in read_segment(segment, on_damage):
                tally.summary.last_seen = max(tally.summary.last_seen or 0.0, report.time)
                for observation in report.observations:
                    tally.add(observation)
    for finding in sorted(findings.values(), key=_importance):
        (tally.summary.earlier_findings if job_of_finding(finding) in earlier else tally.summary.findings).append(
            finding
        )
    tally.summary.damaged = sorted(damaged)
    return tally.finish()


def _importance(finding: Finding) -> tuple[bool, bool, bool, int, float]:
    """A stall matters more than the signal with which someone then ended the job."""
    severity = SEVERITIES.index(finding.severity)
    return finding.status != "open", not finding.is_alarm, finding.cause == TERMINATED, -severity, -finding.time


class _Tally:
    def __init__(self, summary: RunSummary) -> None:
        self.summary = summary
        self._rank_of: dict[int, int | None] = {}
        self._ranks: dict[int, RankSummary] = {}
        self._rewards: dict[str, Reward] = {}
        self._sums: dict[str, dict[int, list[float]]] = defaultdict(dict)
        self._endpoints: dict[str, Endpoint] = {}

    def add(self, observation: Observation) -> None:
        summary, environment = self.summary, self.summary.environment
        match observation:
            case seen.StepDigest():
                self._add_step(observation)
            case seen.Heartbeat() if (rank := self._rank_of.get(observation.pid)) is not None:
                self._ranks[rank].last_step, self._ranks[rank].last_phase = observation.step, observation.phase
            case seen.ProcessSeen():
                self._rank_of[observation.pid] = observation.rank
                if observation.rank is not None:
                    self._ranks.setdefault(observation.rank, RankSummary(observation.rank))
                    summary.attempts = max(summary.attempts, observation.attempt + 1)
                    environment.variables |= {k: v for k, v in observation.variables if k not in ("RANK", "LOCAL_RANK")}
            case seen.NodeStarted():
                summary.started = min(summary.started or observation.time, observation.time)
                environment.command, environment.directory = observation.command, observation.directory
                environment.hosts.append(observation.host)
                environment.variables |= dict(observation.variables)
                environment.versions["grpo-trace"] = observation.version
            case seen.ProcessFacts():
                environment.versions |= dict(observation.facts.versions)
            case seen.GpusFound():
                environment.driver = observation.driver or environment.driver
            case seen.GpuSample() if observation.gpu.name:
                environment.gpus[observation.gpu.uuid] = observation.gpu.name
            case seen.JobEnded():
                summary.ended, summary.exit_code, summary.killed = True, observation.code, observation.killed
            case seen.Notice() if (text := describe_notice(observation)) not in summary.notices:
                summary.notices.append(text)

    def _add_step(self, digest: seen.StepDigest) -> None:
        rank = self._ranks.setdefault(digest.rank, RankSummary(digest.rank))
        rank.steps += digest.whole and digest.step is not None
        rank.tokens += digest.tokens
        rank.last_step = digest.step or rank.last_step
        for time in digest.phases:
            phases = rank.startup if digest.step is None else rank.phases
            seconds = phases.setdefault(time.phase or BETWEEN_PHASES, Seconds())
            seconds.own, seconds.waited = round(seconds.own + time.own, 4), round(seconds.waited + time.waited, 4)
        for part in digest.rewards:
            reward = self._rewards.setdefault(part.name, Reward(part.name))
            reward.seconds, reward.missing = round(reward.seconds + part.seconds, 4), reward.missing + part.missing
            if part.count:
                reward.count += part.count
                reward.low = part.low if reward.low is None else min(reward.low, part.low)
                reward.high = part.high if reward.high is None else max(reward.high, part.high)
                sums = self._sums[part.name].setdefault(digest.step or 0, [0.0, 0.0])
                sums[:] = sums[0] + part.mean * part.count, sums[1] + part.count
        for requests in digest.requests:
            endpoint = self._endpoints.setdefault(requests.endpoint, Endpoint(requests.endpoint))
            endpoint.succeeded += requests.succeeded
            endpoint.failed += requests.failed
            endpoint.seconds = round(endpoint.seconds + requests.seconds, 4)
            endpoint.longest = max(endpoint.longest, requests.longest)

    def finish(self) -> RunSummary:
        for name, steps in self._sums.items():
            reward = self._rewards[name]
            reward.by_step = {step: total / count for step, (total, count) in sorted(steps.items())}
            reward.mean = sum(total for total, _ in steps.values()) / reward.count
        self.summary.ranks = [self._ranks[rank] for rank in sorted(self._ranks)]
        self.summary.rewards = list(self._rewards.values())
        self.summary.requests = sorted(self._endpoints.values(), key=lambda endpoint: -endpoint.seconds)
        return self.summary
