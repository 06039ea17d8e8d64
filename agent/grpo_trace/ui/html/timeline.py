"""The timeline's rows: every rank of a small job; of a large one the outliers, and a summary of each node."""

from collections import defaultdict
from itertools import islice
from statistics import median

from msgspec.structs import replace

from grpo_trace.i18n import tr
from grpo_trace.store.skimming import PackedTrace
from grpo_trace.ui.html.blame import Blame
from grpo_trace.ui.html.cut_steps import joined
from grpo_trace.ui.html.lane import Lane, PhaseNumbering, StepRange, StepTrace, summed, times_of
from grpo_trace.ui.html.rows import Row, RowEncoder
from grpo_trace.ui.summary.batches import Digests
from grpo_trace.ui.summary.figures import RankSummary, RunSummary
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.sections import name_ranks
from grpo_trace.ui.summary.step_times import StepTimes, StepTimesByRole
from grpo_trace.ui.verdict import is_verdict
from grpo_trace_model.observations import Heartbeat, StepDigest
from grpo_trace_model.peer_comparison import MOST_RANKS_IN_FULL

# These are shared out among the ranks, or the rows. They bound the memory, and the page's size.
_RANGES_HELD, _RANGES_SHOWN, _FEWEST_RANGES = 300_000, 40_000, 16
_SPAN_BYTES_HELD, _SPANS_SHOWN = 12_000_000, 50_000
_BUSIEST_STEPS = 2000
_FINDINGS_MARKED = 10
_CULPRITS, _OUTLIERS = 8, 4
_SLOW, _SPIKE = 1.1, 1.5


class Timeline:
    def __init__(self, reader: RunReader, steps: StepTimesByRole) -> None:
        """`steps` must have subscribed to the reader first."""
        self.phases = PhaseNumbering()
        self._reader, self._steps = reader, steps
        self._roles: dict[str, _RoleLanes] = {}
        self._traces: list[PackedTrace] = []
        """Those whose digests have not come yet."""
        reader.on(PackedTrace, self._traces.append)
        reader.on_batch(StepDigest, self._add_digests)
        reader.on(Heartbeat, self._add_heartbeat)

    def rows(self, run: RunSummary, blame: Blame, encoder: RowEncoder) -> list[Row]:
        rows = []
        for role, ranks in run.ranks_by_role().items():
            lanes = self._role(role or self._reader.job.role)
            rows += lanes.rows(ranks, blame, encoder, len(run.nodes) > 1, len(self._roles))
        return rows

    def _role(self, role: str) -> "_RoleLanes":
        if role not in self._roles:
            self._roles[role] = _RoleLanes(role, self._reader, self._steps[role], self.phases)
        return self._roles[role]

    def _add_digests(self, batch: Digests) -> None:
        """A trace's digest comes next from the same sidecar, though another's may get in between."""
        by_rank: dict[int, list[PackedTrace]] = defaultdict(list)
        others = []
        for trace in self._traces:
            if trace.rank_role == batch.role and trace.attempt == batch.attempt:
                by_rank[trace.rank].append(trace)
            else:
                others.append(trace)
        self._traces[:] = others + self._role(batch.role).add_digests(batch, by_rank)

    def _add_heartbeat(self, beat: Heartbeat) -> None:
        process = self._reader.process_of(beat)
        rank = process.rank
        if rank is not None:
            self._role(process.role).lane(rank).add_heartbeat(beat)


class _RoleLanes:
    def __init__(self, role: str, reader: RunReader, steps: StepTimes, phases: PhaseNumbering) -> None:
        self._reader, self._steps, self._phases = reader, steps, phases
        alarms = [finding for finding in reader.findings if is_verdict(finding) and finding.concerns(role)]
        self._role = role
        self._marked = {
            (finding.attempt, finding.step + offset)
            for finding in alarms[:_FINDINGS_MARKED]
            if finding.step is not None
            for offset in (-1, 0, 1)
        }
        named = dict.fromkeys(rank for finding in alarms for rank in finding.ranks)
        self._pinned = {0, *islice(named, _CULPRITS)}
        self._lanes: dict[int, Lane] = {}
        self._width = 1
        """All lanes end up with the widest one's, so a new one begins with it."""
        self._busiest: dict[int, StepTrace] = {}
        """By step, of the rank that had the most work in it."""

    def lane(self, rank: int) -> Lane:
        if rank not in self._lanes:
            self._lanes[rank] = Lane(self._marked)
        return self._lanes[rank]

    def add_digests(self, batch: Digests, traces: dict[int, list[PackedTrace]]) -> list[PackedTrace]:
        """`traces` are by rank. Returns those whose digests may still come."""
        world = max(self._reader.job.world_size, len(self._reader.ranks))
        times = times_of(batch, self._phases)
        busiest = self._busiest_in(batch) if world > MOST_RANKS_IN_FULL else {}
        for rank, rows in zip(batch.by_rank.keys.tolist(), batch.by_rank.rows(), strict=True):
            lane = self.lane(rank)
            lane.widen(self._width)
            lane.add_digests(batch, rows, times, max(_RANGES_HELD // world, _FEWEST_RANGES))
            self._width = lane.width
            places = dict(zip(batch.starts[rows].tolist(), rows.tolist(), strict=True))
            paired = [trace for trace in traces[rank] if trace.start in places]
            most_bytes = _SPAN_BYTES_HELD // (min(world, 2 * _CULPRITS) if rank in self._pinned else world)
            for trace in lane.worth_keeping(paired, most_bytes):
                lane.keep(self._kept(trace, batch.digest(places[trace.start])), most_bytes)
            for trace in paired if rank in busiest else ():
                if trace.step is not None and trace.step in busiest[rank] and batch.are_whole[places[trace.start]]:
                    self._busiest[trace.step] = self._kept(trace, batch.digest(places[trace.start]))
            traces[rank] = [trace for trace in traces[rank][-1:] if trace.start not in places]
        for step in sorted(self._busiest)[:-_BUSIEST_STEPS]:
            del self._busiest[step]
        return [trace for unpaired in traces.values() for trace in unpaired[-1:]]

    def _busiest_in(self, batch: Digests) -> dict[int | None, set[int]]:
        """By rank, the batch's steps in which it has had the most work so far."""
        steps = defaultdict(set)
        for step in batch.by_step.keys.tolist():
            spread = self._steps.work.spreads.get(step)
            if spread and spread.attempt == batch.attempt:
                steps[spread.high_rank].add(step)
        return dict(steps)

    def _kept(self, trace: PackedTrace, digest: StepDigest) -> StepTrace:
        """Without the copy it would hold on to the whole report."""
        return StepTrace(replace(trace, spans=trace.spans.copy()), digest, self._reader.segment)

    def rows(
        self, summaries: list[RankSummary], blame: Blame, encoder: RowEncoder, has_nodes: bool, roles: int
    ) -> list[Row]:
        """The page's room is shared among `roles` roles."""
        ranks = {each.rank: each for each in summaries if each.rank in self._lanes}
        if not ranks:
            return []
        notes = dict.fromkeys(ranks, "")
        nodes: dict[str, list[RankSummary]] = defaultdict(list)
        if len(ranks) > MOST_RANKS_IN_FULL:
            notes = self._outliers(ranks, blame.named(self._role))
            for rank in ranks.values():
                nodes[rank.node].append(rank)
        self._shrink(max(_RANGES_SHOWN // roles // (len(notes) + len(nodes)), _FEWEST_RANGES))
        spans = _SPANS_SHOWN // roles
        rows = []
        for number, reason in notes.items():
            key = self._role, number
            note = reason or self._note(ranks[number], blame.note_on(key), has_nodes)
            rows.append(self._rank_row(ranks[number], note, blame.part_of(key), encoder, spans // len(notes)))
        if nodes and self._busiest:
            rows.append(self._busiest_row(encoder, spans // 4))
        for node, members in nodes.items():
            lanes = [self._lanes[each.rank] for each in members]
            blocks, closeups = encoder.blocks(summed(lanes)), encoder.unfinished_step(lanes[0])
            has_culprit = any(blame.part_of((self._role, each.rank)) == "culprit" for each in members)
            rows.append(
                Row(node, name_ranks(members), "culprit" if has_culprit else "", blocks, closeups, is_node=True)
            )
        return rows

    def _shrink(self, most: int) -> None:
        """To at most that many ranges in a lane, and the same number of steps in each."""
        for lane in self._lanes.values():
            lane.ranges.sort(key=lambda each: each.start)  # a restart may have moved it to another node
            lane.shrink(most)
        width = max(lane.width for lane in self._lanes.values())
        for lane in self._lanes.values():
            lane.widen(width)

    def _rank_row(self, rank: RankSummary, note: str, part: str, encoder: RowEncoder, spans: int) -> Row:
        lane = self._lanes[rank.rank]
        spikes = [step for step in self._busiest_first() if step.trace.rank == rank.rank]
        wanted = [*reversed(lane.marked), *spikes[:_OUTLIERS], *reversed(lane.recent)]
        closeups = joined(encoder.closeups(wanted, spans) + encoder.unfinished_step(lane))
        return Row(name_ranks([rank]), note, part, encoder.blocks(lane.ranges), closeups)

    def _note(self, rank: RankSummary, blamed: str, has_nodes: bool) -> str:
        stored = self._reader.ranks.get((self._role, rank.rank))
        worker = stored.identity.worker if stored and not stored.identity.has_rank else None
        facts = blamed, worker.name if worker else "", rank.node if has_nodes else ""
        return " · ".join(filter(None, facts))

    def _busiest_row(self, encoder: RowEncoder, spans: int) -> Row:
        """The job's critical path."""
        digests = [step.digest for _, step in sorted(self._busiest.items())]
        ranges = [
            StepRange(digest.attempt, digest.step, digest.step, digest.start, digest.time, seconds)
            for digest, seconds in zip(digests, times_of(Digests.of(digests), self._phases), strict=True)
        ]
        closeups = encoder.closeups(self._busiest_first(), spans)
        label, note = tr("page.lane.busiest"), tr("page.lane.busiest_note")
        return Row(label, note, "", encoder.blocks(ranges), closeups, is_mixed=True)

    def _busiest_first(self) -> list[StepTrace]:
        """By how far each was above the mean of its step."""
        spreads = self._steps.work.spreads
        steps = sorted(self._busiest, key=lambda step: spreads[step].mean - spreads[step].high)
        return [self._busiest[step] for step in steps]

    def _outliers(self, ranks: dict[int, RankSummary], named: list[int]) -> dict[int, str]:
        """The ranks that get a row of their own, each with the reason."""
        notes = dict.fromkeys(named[:_CULPRITS], "")
        work = {
            n: sum(each.own for each in rank.phases.values()) / rank.steps for n, rank in ranks.items() if rank.steps
        }
        usual = median(work.values()) if work else 0.0
        for rank in sorted(work, key=lambda rank: -work[rank])[:_OUTLIERS]:
            if work[rank] > _SLOW * usual > 0:
                notes.setdefault(rank, tr("page.lane.slow", times=work[rank] / usual))
        spikes: dict[int, int] = {}
        for step, spread in sorted(self._steps.work.spreads.items(), key=lambda pair: pair[1].mean - pair[1].high):
            if spread.high > _SPIKE * spread.mean and spread.high_rank is not None:
                spikes.setdefault(spread.high_rank, step)
        for rank, step in islice(spikes.items(), _OUTLIERS):
            notes.setdefault(rank, tr("page.lane.spike", step=step))
        notes.setdefault(min(ranks), "")
        return {rank: note for rank, note in notes.items() if rank in ranks}
