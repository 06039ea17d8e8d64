"""The summary of a run: the job's state at its end, and sums over its steps."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
from msgspec.structs import asdict, replace

from grpo_trace import frameworks
from grpo_trace.diagnosis import description
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.restarts import attempt_log
from grpo_trace.i18n import tr
from grpo_trace.i18n.finding_text import describe_notice
from grpo_trace.i18n.formats import listing
from grpo_trace.store.bundle import origin
from grpo_trace.ui.summary.advice import Setting, advise
from grpo_trace.ui.summary.batches import Digests, RewardRows
from grpo_trace.ui.summary.checkpoints import Checkpoints
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.figures import Environment, NodeSummary, RankSummary, Reward, RoleTimes, RunSummary, Seconds
from grpo_trace.ui.summary.learning import LearningCurves
from grpo_trace.ui.summary.reader import RankKey, RunReader, StoredRank
from grpo_trace.ui.summary.requests import Endpoints
from grpo_trace.ui.summary.reward_names import RewardNames
from grpo_trace.ui.summary.signals import read_signals
from grpo_trace.ui.summary.step_times import PhaseSums, StepTimes
from grpo_trace.ui.summary.training import step_times
from grpo_trace_model import observations as seen
from grpo_trace_model.findings import Finding
from grpo_trace_model.phases import IDLE
from grpo_trace_model.restarts import Resumption

_OF_ONE_PROCESS = ("RANK", "LOCAL_RANK")
_OFF_THE_GPU = ("reward", "tool", "dataset", "checkpoint", "log", IDLE)


def summarise(run_dirs: list[Path]) -> RunSummary:
    reader = RunReader(run_dirs)
    totals = RunTotals(reader, may_fork=True)
    reader.read()
    return totals.summary()


class RunTotals:
    def __init__(self, reader: RunReader, may_fork: bool = False) -> None:
        self._signals = cache(read_signals(reader, may_fork))
        self.reward_curves: dict[str, Curve] = defaultdict(Curve)
        self.steps = step_times(reader.on_batch, reader.findings)
        self._reader = reader
        self._ranks: dict[RankKey, RankSummary] = {}
        self._last_digests: dict[RankKey, seen.StepDigest] = {}
        self._last_whole_steps: dict[RankKey, dict[int, int]] = defaultdict(dict)
        """By attempt."""
        self._notices: dict[str, None] = {}
        self._rewards: dict[str, Reward] = {}
        self._reward_names = RewardNames()
        self._overflowed: dict[str, list[float]] = defaultdict(list)
        """By reward, the extremes of the steps whose sum is too large for a curve."""
        self._endpoints = Endpoints(reader)
        self._checkpoints = Checkpoints(reader)
        self._attempts = attempt_log.AttemptLog()
        for kind in attempt_log.KINDS:
            if kind is not seen.StepDigest:
                reader.on(kind, lambda observation: self._attempts.observe(reader.node, observation))
        reader.on_batch(seen.StepDigest, self._add_steps)
        self.describer = description.Describer()
        for described in description.KINDS:
            reader.on(described, self.describer.observe)
        reader.on(seen.Notice, lambda notice: self._notices.setdefault(describe_notice(notice)))

    @property
    def learning(self) -> LearningCurves:
        return self._signals().curves

    def summary(self) -> RunSummary:
        reader, job = self._reader, self._reader.job
        has_roles = reader.has_roles
        roles = self._roles()
        has_failed = job.is_being_killed or bool(job.first_end and job.first_end.code)
        ranks = [rank for role in sorted(roles) for rank in self._rank_summaries(role, has_roles, has_failed)]
        requests, environment = self._endpoints.summary(), _environment(job, reader.ranks)
        uses_server = any(each.endpoint.endswith(frameworks.ROLLOUT_ROUTES) for each in requests)
        lengths = self.learning.curves["length"], self.learning.lengths
        setting = Setting(environment.versions, uses_server, has_roles, *lengths)
        notices = list(self._notices)
        if reader.unknown_kinds:
            notices.append(tr("page.unknown_kinds", kinds=listing(sorted(reader.unknown_kinds))))
        restarts = [_with_its_cause(each, reader.findings) for each in self._attempts.resumptions()]
        if restarts:
            self._drop_lost_steps()
        last_seen = max((node.heard for node in job.nodes.values()), default=None)
        return RunSummary(
            findings=reader.findings,
            run=", ".join(str(origin(each)) for each in reader.run.directories),
            started=min((node.start.time for node in job.nodes.values() if node.start), default=None),
            last_seen=last_seen,
            ended=job.is_over,
            exit_code=job.first_end.code if job.first_end else None,
            killed=job.is_being_killed,
            attempts=job.attempt + 1,
            ranks=ranks,
            rewards=list(map(self._reward_summary, self._rewards.values())),
            requests=requests,
            environment=environment,
            notices=notices,
            earlier_jobs=reader.run.earlier_jobs,
            earlier_findings=reader.earlier_findings,
            damaged=reader.damaged_files(),
            nodes=_nodes(job, ranks),
            unseen_ranks=[rank for rank in range(job.world_size) if (job.role, rank) not in reader.ranks],
            learning=self.learning.summary(self._signals().rewards.progress()),
            restarts=restarts,
            checkpoint=self._checkpoints.last_good(),
            gave_up=self._attempts.refused,
            kept_share=self._attempts.kept_share(last_seen or 0.0),
            **asdict(self.describer.description()),
            steps=self.steps[roles[0]].finished_steps(has_failed) if roles else 0,
            times=[self._times(role, has_roles, uses_server) for role in roles],
            advice=advise({role if has_roles else None: self.steps[role] for role in roles}, setting),
        )

    def reward_curve(self, name: str) -> Curve:
        """From the rollouts. Only the ranks' digests have a last step that a stall has kept from being scored."""
        scored = self.learning.rewards.get(name, Curve()).spreads
        last = max(scored, default=-1)
        later = {step: spread for step, spread in self.reward_curves.get(name, Curve()).spreads.items() if step > last}
        return Curve(scored | later)

    def _drop_lost_steps(self) -> None:
        """The last attempt keeps all of its own, since they show how it failed."""
        learning, lost = self.learning, self._attempts.first_lost_steps()
        by_name = (*learning.curves.values(), *learning.rewards.values(), *self.reward_curves.values())
        for curve in (learning.total, learning.evaluation, *by_name):
            curve.drop_lost(lost)

    def _roles(self) -> list[str]:
        """The one that leads the steps comes first."""
        leader = self.steps.leader()
        return sorted({role for role, _ in self._reader.ranks}, key=lambda role: (role != leader, role))

    def _times(self, role: str, has_roles: bool, uses_server: bool) -> RoleTimes:
        times = self.steps[role]
        off_the_gpu = (*_OFF_THE_GPU, "rollout") if uses_server else _OFF_THE_GPU
        still_open = [self._still_open(key, times) for key in self._reader.ranks if key[0] == role]
        return times.summary(role if has_roles else None, off_the_gpu, still_open)

    def _still_open(self, key: RankKey, times: StepTimes) -> float:
        """A hang that goes on is in the digests only up to its last cut."""
        identity, process = self._reader.ranks[key]
        beat, digest = process.heartbeat, self._last_digests.get(key)
        if beat is None or beat.step is None or not times.is_interrupted(identity.attempt, beat.step):
            return 0.0
        return max(beat.time - digest.time, 0.0) if digest else beat.silence

    def _rank_summaries(self, role: str, has_roles: bool, has_failed: bool) -> list[RankSummary]:
        times = self.steps[role]
        normal, whole = times.of_ranks()
        ranks = [self._rank_summary(key, has_roles) for key in sorted(self._reader.ranks) if key[0] == role]
        failed = times.failed_steps(has_failed)
        for rank in ranks:
            rank.finished_steps = rank.steps - len(failed & self._last_whole_steps[role, rank.rank].items())
            rank.startup, rank.normal, rank.phases = (
                _rounded(sums.get(rank.rank, {})) for sums in (times.startup, normal, whole)
            )
        return ranks

    def _rank_summary(self, key: RankKey, has_roles: bool) -> RankSummary:
        role, number = key
        process = self._reader.ranks[key].process
        rank = self._ranks.get(key) or RankSummary(number)
        rank.role = role if has_roles else None
        rank.node, rank.last_step, rank.last_phase = process.node, process.step, process.phase
        digest = self._last_digests.get(key)
        if digest and (process.heartbeat is None or process.heartbeat.time <= digest.time):
            rank.last_step = digest.step
        return rank

    def _reward_summary(self, reward: Reward) -> Reward:
        reward.seconds = round(reward.seconds, 4)
        # From the curve that is plotted, which has neither evaluations nor the first try of a step that ran twice.
        spreads = dict(self.reward_curve(reward.name).in_order())
        reward.by_step = {step: spread.mean for step, spread in spreads.items()}
        if not (reward.count or reward.missing):  # a function that scores one sample: only the rollouts have its values
            reward.count = round(sum(spread.weight for spread in spreads.values()))
            reward.missing = self.learning.missing[reward.name]
        overflowed = self._overflowed[reward.name]
        extremes = [value for spread in spreads.values() for value in (spread.low, spread.high)] + overflowed
        reward.low, reward.high = min(extremes, default=None), max(extremes, default=None)
        if spreads and not overflowed:
            weight = sum(spread.weight for spread in spreads.values())
            reward.mean = sum(spread.total / weight for spread in spreads.values())
        return reward

    def _add_steps(self, batch: Digests) -> None:
        for number, rows in zip(batch.by_rank.keys.tolist(), batch.by_rank.rows(), strict=True):
            key = batch.role, number
            rank = self._ranks.setdefault(key, RankSummary(number))
            whole = rows[batch.are_whole[rows] & batch.in_steps[rows]]
            rank.steps += len(whole)
            if len(whole):
                self._last_whole_steps[key][batch.attempt] = int(batch.steps[whole[-1]])
            rank.tokens += int(batch.tokens[rows].sum())
            in_steps = rows[batch.steps[rows] != 0]
            if len(in_steps) and batch.attempt == self._reader.attempt_of(key):
                self._last_digests[key] = batch.digest(in_steps[-1])
        for name, parts in batch.rewards.items():
            self._add_rewards(batch, self._reward_names.shown(batch.role, name), parts)
        # The log of attempts keeps only each step's earliest start, and the latest end.
        latest = int(np.where(batch.steps > 0, batch.ends, 0).argmax())
        for row in (*batch.by_step.row_of_min(batch.starts).tolist(), latest):
            self._attempts.observe(self._reader.node, batch.digest(row))

    def _add_rewards(self, batch: Digests, name: str, parts: RewardRows) -> None:
        reward = self._rewards.setdefault(name, Reward(name))
        reward.seconds += float(parts.seconds.sum())
        reward.missing += int(parts.missing.sum())
        counts = parts.counts.clip(0)
        if not counts.any():
            return
        reward.count += int(counts.sum())
        totals, lows, highs = parts.means * counts, parts.lows, parts.highs
        self._overflowed[name] += *lows[np.isinf(totals)].tolist(), *highs[np.isinf(totals)].tolist()
        where = batch.steps[parts.rows], batch.attempt, batch.ranks[parts.rows]
        self.reward_curves[name].add_sums(*where, totals, counts, lows, highs)


def _rounded(phases: PhaseSums) -> PhaseSums:
    return {name: Seconds(round(each.own, 4), round(each.waited, 4)) for name, each in phases.items()}


def _with_its_cause(restart: Resumption, findings: list[Finding]) -> Resumption:
    """A launcher does not say why it restarts."""
    stops = (each for each in findings if each.kind in ("crash", "stall") and each.attempt == restart.attempt - 1)
    stop = max(stops, key=lambda each: (each.kind == "crash", each.is_alarm), default=None)
    return replace(restart, cause=stop.cause, finding=stop.id) if stop and restart.by == "launcher" else restart


def _nodes(job: JobState, ranks: list[RankSummary]) -> list[NodeSummary]:
    """In the order of their ranks."""
    nodes = {}
    for name, node in job.nodes.items():
        code = node.ended.code if node.ended else None
        nodes[name] = NodeSummary(name, [], node.heard, node.ended is not None, code)
    for rank in ranks:
        nodes[rank.node].ranks.append(rank.rank)
    return sorted(nodes.values(), key=lambda node: (not node.ranks, node.ranks, node.node))


def _environment(job: JobState, ranks: dict[RankKey, StoredRank]) -> Environment:
    """Where they differ, the lowest rank's settings stand, and then the first node's."""
    environment = Environment()
    for node in job.nodes.values():
        if node.start:
            if not environment.hosts:
                environment.command, environment.directory = node.start.command, node.start.directory
            environment.hosts.append(node.start.host)
            environment.variables = dict(node.start.variables) | environment.variables
            environment.versions["grpo-trace"] = node.start.version
        if node.driver and node.driver.driver:
            environment.driver = node.driver.driver
        for uuid, gpu in node.gpus.items():
            name = gpu.state.name or gpu.first.name
            if name:
                environment.gpus[uuid] = name
    for process in job.processes.values():
        environment.versions.update(process.facts.versions)
    if ranks:
        lowest = ranks[min(ranks)].identity
        environment.variables |= {name: value for name, value in lowest.variables if name not in _OF_ONE_PROCESS}
    return environment
