"""Jobs too large to judge in one go, and histories that stay bounded."""

import gc
import statistics
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_trace.diagnosis import gathering, scale_limits, stalls
from grpo_trace.diagnosis.hub import Hub
from grpo_trace.diagnosis.learning.series import Track
from grpo_trace.diagnosis.rules import straggler
from grpo_trace_model import observations as seen
from grpo_trace_model.consistency import Fingerprint, FingerprintSeen, Shuffled, ShuffleSeen
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.messages import Report
from grpo_trace_model.signals import Rollout, RolloutSeen, Update, UpdateSeen
from grpo_trace_model.stacks import ThreadStack
from tests.diagnosis.simulation import NODE, SCORER, USER_FRAME, Doing, Simulation, pid_of, start_of


def a_step(step, world_size):
    now, whose = float(step), {"time": float(step), "pid": pid_of(0), "rank": 0}
    phases, memory = (seen.PhaseTime("reward", 0.1, 0.0, 0.1),), (seen.PhaseMemory("reward", 4000),)
    requests = (seen.RequestSummary(f"GET http://images/{step}", 1, 0, 0.1, 0.1),)
    yield seen.StepDigest(**whose, step=step, start=now - 1, phases=phases, memory=memory, requests=requests)
    yield RolloutSeen(**whose, rollout=Rollout(step, step, (1, 1), (2, 3), ranks=world_size))
    yield UpdateSeen(**whose, update=Update(step, step, world_size))
    yield FingerprintSeen(**whose, fingerprint=Fingerprint(step, "model", world_size, step, 0, 0, 0, 0))
    yield ShuffleSeen(**whose, shuffled=Shuffled(step, 0, world_size, 100))
    yield seen.StackSample(time=now, pid=pid_of(0), threads=(ThreadStack(pid_of(0), (USER_FRAME,)),), step=step)
    yield seen.ChildMemory(time=now, pid=pid_of(0), step=step, total=1, largest_pid=1, largest=1)
    yield seen.GpuSample(time=now, gpu=GpuState("GPU-0", 0, memory_used=1 << 30), ranks=(0,))
    yield Doing(moving=True).heartbeat(now, 0, 0, step)


def references_within(root):
    """Without the learning curves, which grow to their own limit and are then halved."""
    found, frontier, count = {id(root)}, [root], 0
    while frontier:
        held = gc.get_referents(holder := frontier.pop())
        count += max(len(held), len(holder) if hasattr(holder, "typecode") else 0)
        for each in held:
            if id(each) not in found and not isinstance(each, type | types.FunctionType | types.ModuleType | Track):
                found.add(id(each))
                frontier.append(each)
    return count


@pytest.mark.parametrize(
    ("world_size", "is_judged"),
    [(1, True), (100, True), (100, False)],
    ids=["a whole job", "a hub that misses ranks", "a node that has a hub"],
)
def test_what_is_kept_stops_growing(world_size, is_judged):
    hub, sizes = Hub("job"), []
    hub.take(Report(NODE, 0, 0.0, tuple(start_of(1, world_size))))
    for last in range(100, 2701, 100):
        observations = (each for step in range(last - 99, last + 1) for each in a_step(step, world_size))
        report = Report(NODE, last, float(last), tuple(observations))
        if is_judged:
            assert not hub.receive(report).problems
        else:
            hub.take(report)
            hub.roots.discard()
        if last in (2400, 2700):
            sizes.append(references_within(hub))
    assert sizes[1] <= sizes[0] + 20


@pytest.mark.parametrize("ranks", [1000, 10_000])
def test_no_size_of_job_makes_an_alarm_wait_for_more_history_than_another(ranks):
    assert scale_limits.is_large_job(ranks)
    assert max(map(len, scale_limits.batches(range(ranks)))) * scale_limits.STEPS_KEPT <= 10_000


def test_moments_that_lack_a_rank_are_bounded_by_their_shares_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(gathering, "_MOST_SHARES", 100)
    moments = gathering.InAnyOrder()
    early = [each for moment in range(50) for rank in range(20) for each in moments.add(moment, 21, rank, moment)]
    assert [heard.by_rank for heard in early] == [dict.fromkeys(range(20), moment) for moment in range(44)]
    assert [heard[0] for heard in moments.overdue(0, is_over=True)] == list(range(44, 50))


def test_a_pass_over_trends_that_is_spread_over_judgements_holds_up_no_stall_and_finds_the_same(monkeypatch):
    def findings():
        job = Simulation(6, stall_after=5)
        job.train(13, work=lambda rank, step: {"reward": 0.8} if rank == 4 else {})
        began = job.spend(40, {2: Doing(request=SCORER)})
        stall = next(finding for finding in job.changes if finding.kind == "stall")
        return stall.time - began, sorted((finding.cause, finding.ranks) for finding in job.findings)

    at_once = findings()
    for limit in ("_AT_THAT_PACE", "_AT_ONCE"):
        monkeypatch.setattr(scale_limits, limit, 2 * scale_limits.STEPS_KEPT)
    assert findings() == at_once == (5, [("scorer_silent", (2,)), ("straggler", (4,))])


def test_a_straggler_is_not_carried_into_the_next_attempt():
    hub, size = Hub("job"), 1000

    def ranks(time, attempt):
        about = {"time": time, "role": "rank", "command": "train", "world_size": size, "attempt": attempt}
        return [seen.ProcessSeen(pid=1000 * (attempt + 1) + rank, rank=rank, **about) for rank in range(size)]

    def digest(rank, step):
        phases = (seen.PhaseTime("reward", 6.0 if rank == 3 else 1.0, 0.0, 1.0),)
        return seen.StepDigest(
            time=8.0 * step, pid=1000 + rank, rank=rank, step=step, start=8.0 * step - 8, phases=phases
        )

    def opened(start):
        changes = (finding for tick in range(40) for finding in hub.judge(start + tick / 10).findings)
        return [(each.cause, each.ranks) for each in changes if each.status == "open"]

    digests = (digest(rank, step) for step in range(1, 15) for rank in range(size))
    hub.take(Report(NODE, 0, 0.0, (*ranks(0.0, 0), *digests)))
    assert opened(120) == [("straggler", (3,))]
    ends = (seen.ProcessEnded(time=124.0, pid=1000 + rank, code=None) for rank in range(size))
    hub.take(Report(NODE, 1, 124.0, (*ends, *ranks(124.0, 1))))
    assert opened(124) == []


@pytest.mark.parametrize("doing", [Doing(request=SCORER), Doing()], ids=["on a scorer", "asleep"])
def test_when_every_rank_stalls_the_work_grows_no_faster_than_the_ranks(doing, monkeypatch):
    def silences_read(ranks):
        job, reads = Simulation(ranks, stall_after=5), []
        with monkeypatch.context() as patch:
            silence = stalls.ProcessState.silence.fget
            patch.setattr(stalls.ProcessState, "silence", property(lambda p: reads.append(1) or silence(p)))
            job.spend(5, {}, others=doing, every=5)
        assert [alarm.ranks for alarm in job.alarms] == [tuple(range(ranks))]
        return len(reads)

    assert silences_read(200) <= 10 * silences_read(20)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=8))
def test_the_peers_median_leaves_the_rank_itself_out(waits):
    assert straggler._median_without(waits[0], sorted(waits)) == statistics.median(waits[1:])
