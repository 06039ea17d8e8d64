"""From the journal's calls to a step's spans and sums."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grpo_trace.sources.sidecar.spans import REQUESTS_KEPT
from grpo_trace.sources.sidecar.tracer import Tracer
from grpo_trace.ui.html.rows import flatten
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.journal import Call, CallEnded, DeviceTime, JournalState, RewardValues, StepBegan
from grpo_trace_model.messages import Assignment
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.phases import BETWEEN_PHASES
from grpo_trace_model.stacks import Frame
from grpo_trace_model.traces import GpuSummary, RankTrace

MAIN, POOL = 100, 101
LINE = Frame("/job/reward.py", 41, "score")
URL = "POST http://scorer/score"


class Rank:
    def __init__(self, start=0.0):
        self.sent, self.open = [], []
        self.tracer = Tracer(Assignment(MAIN, 3), start, lambda time: 1000 + time, self.sent.append)
        self._ids = itertools.count(1)

    def call(self, kind, name, start, end=None, parent=None, tid=MAIN, **ending):
        call = Call(next(self._ids), parent.id if parent else 0, tid, kind, name, start)
        if end is None:
            self.open.append(call)
        else:
            self.tracer.take(CallEnded(call, end, **ending))
        return call

    def state(self):
        return JournalState(0.0, starting=False, calls=tuple(self.open))

    def step(self, number, time, tokens=0):
        self.tracer.take(StepBegan(time, number, tokens))
        self.tracer.advance(time + 1, self.state())

    def last(self, kind):
        return [observation for observation in self.sent if isinstance(observation, kind)][-1]


@pytest.fixture
def rank():
    rank = Rank()
    rank.step(1, 10)
    return rank


def test_start_up_is_a_phase_around_those_before_the_first_step():
    rank = Rank()
    rank.call("phase", "model_load", 2, 5)
    rank.step(1, 10)
    trace = rank.last(RankTrace)
    assert (trace.step, [(span.name, span.parent, span.duration) for span in trace.spans]) == (
        None,
        [("startup", 0, 10_000_000), ("model_load", 1, 3_000_000)],
    )


def test_time_belongs_to_the_innermost_phase_and_waits_are_kept_apart(rank):
    rollout = rank.call("phase", "rollout", 11, 19)
    sync = rank.call("phase", "weight_sync", 12, 15, rollout)
    rank.call("collective", "wait", 13, 15, sync)
    rank.step(2, 20, tokens=64)
    digest = rank.last(StepDigest)
    assert {time.phase: (time.own, time.waited) for time in digest.phases} == {
        "": (2, 0),
        "rollout": (5, 0),
        "weight_sync": (1, 2),
    }
    assert (digest.step, digest.tokens) == (1, 64)


def test_a_request_from_a_pool_lies_under_the_reward_that_waits_for_it(rank):
    phase = rank.call("phase", "reward", 11, 15)
    reward = rank.call("reward", "Judge", 11.5, 14, phase)
    rank.tracer.take(RewardValues(reward.id, "Judge", (0.25, None, 0.75)))
    rank.call("request", URL, 12, 13, tid=POOL, status=200)
    rank.step(2, 20)
    spans, digest = rank.last(RankTrace).spans, rank.last(StepDigest)
    assert [(span.name, span.parent, span.phase) for span in spans] == [
        ("reward", 0, ""),
        ("Judge", 1, "reward"),
        (URL, 2, "reward"),
    ]
    assert spans[1].rewards == (0.25, None, 0.75)
    assert [(r.name, r.count, r.missing, r.mean) for r in digest.rewards] == [("Judge", 2, 1, 0.5)]


def test_of_many_requests_the_slowest_and_the_failed_are_kept_and_all_are_counted(rank):
    reward = rank.call("reward", "Judge", 11, 19)
    for number in range(100):
        rank.call("request", URL, 12, 12.01 + number / 100, reward, status=503 if number == 0 else 200)
    rank.step(2, 20)
    parent, *requests = rank.last(RankTrace).spans
    assert (len(requests), parent.dropped) == (REQUESTS_KEPT + 1, 99 - REQUESTS_KEPT)
    assert (requests[0].status, min(span.duration for span in requests[1:])) == (503, 930_000)
    assert [(r.succeeded, r.failed, r.longest) for r in rank.last(StepDigest).requests] == [(99, 1, 1.0)]


def test_samples_gpu_readings_and_collective_numbers_are_summed_up_on_their_phase(rank):
    forward = rank.call("phase", "forward", 11, 15)
    rank.call("phase", "backward", 15.5, 16)
    rank.tracer.take(DeviceTime(forward.id, 3.5, 0.0, "forward", 11, 15))
    backlog = rank.tracer.backlog
    backlog.stacks += [(12, {MAIN: (LINE,)}), (14, {MAIN: (LINE,)})]
    backlog.gpus += [
        (12, GpuState("GPU-a", 0, utilization=40, memory_used=9)),
        (14, GpuState("GPU-a", 0, utilization=80, memory_used=5)),
    ]
    backlog.sequences += [(12, 7), (14, 9)]
    rank.step(2, 20)
    first, second = rank.last(RankTrace).spans
    assert (first.samples, first.hot, first.last_collective, first.device) == (2, LINE, 9, 3_500_000)
    assert (first.gpu, second.gpu, second.samples) == (GpuSummary("GPU-a", 60, 9), None, 0)


def test_a_hung_phase_is_sent_as_it_stands_and_goes_on_in_a_linked_span(rank):
    reward = rank.call("phase", "reward", 11)
    rank.tracer.cut(50, rank.state(), "job-1", {MAIN: (LINE,)})
    hung = rank.last(RankTrace)
    rank.open.clear()
    rank.tracer.take(CallEnded(reward, 60))
    rank.step(2, 61)
    resumed = rank.last(RankTrace)
    assert (hung.finding, [(span.open, span.stack, span.duration) for span in hung.spans]) == (
        "job-1",
        [(True, (LINE,), 39_000_000)],
    )
    assert (resumed.continues, [(span.continues, span.duration) for span in resumed.spans]) == (
        hung.start,
        [(1, 10_000_000)],
    )


def test_a_restarted_sidecar_does_not_send_again_what_its_predecessor_sent():
    rank = Rank(start=20.0)
    rank.tracer.take(StepBegan(10, 1))
    rank.call("phase", "forward", 11, 12)
    rank.tracer.take(StepBegan(20, 2))
    rank.call("phase", "backward", 21, 22)
    rank.step(3, 30)
    traces = [sent for sent in rank.sent if isinstance(sent, RankTrace)]
    assert [(trace.step, [span.name for span in trace.spans]) for trace in traces] == [(2, ["backward"])]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.recursive(
        st.just([]), lambda inner: st.lists(st.tuples(st.sampled_from("abcw"), inner), max_size=3), max_leaves=15
    ),
    st.floats(0, 1),
)
def test_the_phases_of_a_step_add_up_to_its_length_wherever_it_is_cut(tree, cut):
    rank, clock = Rank(), itertools.count(11)
    rank.step(1, 10)

    def run(calls, parent):
        for name, inner in calls:
            call = rank.call("collective" if name == "w" else "phase", name, next(clock), parent=parent)
            run([] if name == "w" else inner, call)
            rank.open.remove(call)
            rank.tracer.take(CallEnded(call, next(clock)))

    run(tree, None)
    end = next(clock)
    rank.tracer.cut(10 + cut * (end - 10), rank.state(), "job-1", {})
    rank.step(2, end)
    digests = [sent for sent in rank.sent if isinstance(sent, StepDigest) and sent.step == 1]
    assert sum(time.own + time.waited for digest in digests for time in digest.phases) == pytest.approx(
        end - 10, abs=0.01
    )


def enqueue_a_step(rank):
    """The host is done with `backward` at 11, and then waits between phases until 20. The GPU waited for 6 s."""
    backward = rank.call("phase", "backward", 10, 11)
    rank.tracer.take(DeviceTime(backward.id, 9.0, 6.0, "backward", 10, 11))
    rank.tracer.take(StepBegan(20, 2, on_device=True))
    rank.tracer.advance(25, rank.state())


def test_a_step_is_held_until_its_gpu_has_finished_it_and_is_then_summed_by_that_clock(rank):
    enqueue_a_step(rank)
    assert rank.last(StepDigest).step is None
    rank.tracer.take(DeviceTime(0, 1.0, 0.0, "", 11, 20))
    rank.tracer.advance(26, rank.state())
    digest = rank.last(StepDigest)
    assert digest.by_device
    assert {time.phase: (time.own, time.waited) for time in digest.phases} == {"": (1, 0), "backward": (3, 6)}
    segments = flatten(rank.last(RankTrace), digest)
    assert [(each.end - each.start, each.phase) for each in segments if each[3]] == [(6, BETWEEN_PHASES)]


def test_a_step_that_its_gpu_never_finishes_is_sent_by_the_hosts_clock(rank):
    enqueue_a_step(rank)
    rank.tracer.advance(51, rank.state())
    digest = rank.last(StepDigest)
    assert (digest.step, digest.by_device, [time.own for time in digest.phases]) == (1, False, [9, 1])


class Worker(Rank):
    """An async actor, whose calls run on the thread of its loop."""

    def __init__(self):
        super().__init__()
        self.tracer = Tracer(Assignment(MAIN, 0, is_worker=True), 0.0, lambda time: 1000 + time, self.sent.append)

    def state(self):
        return JournalState(0.0, starting=False, calls=tuple(self.open), main_tid=POOL)


def test_a_workers_time_between_calls_is_idle_and_its_span_covers_only_its_work():
    worker = Worker()
    worker.step(1, 10)
    remote = worker.call("remote", "update_actor", 16, 19, tid=POOL)
    update = worker.call("phase", "update", 16.5, 19, remote, POOL)
    forward = worker.call("phase", "forward", 17, 18.5, update, POOL)
    worker.call("collective", "all_gather", 17, 17.5, forward, POOL)
    worker.step(2, 20)
    digest, trace = worker.last(StepDigest), worker.last(RankTrace)
    times = {time.phase: (time.own, time.waited) for time in digest.phases}
    assert (digest.idle, times) == (7, {"": (0.5, 0), "update": (1, 0), "forward": (1, 0.5)})
    assert (digest.start, digest.time, trace.start, trace.time) == (1010, 1020, 1016.5, 1019)
    assert [(span.name, span.start, span.thread) for span in trace.spans] == [("update", 0, 0), ("forward", 500_000, 0)]


def test_a_worker_without_steps_is_cut_by_the_controllers_and_sends_nothing_for_those_it_rested_in():
    worker = Worker()
    worker.call("phase", "model_load", 1, 2, tid=POOL)
    worker.call("phase", "reward", 11, 12, tid=POOL)
    worker.call("phase", "reward", 31, 34, tid=POOL)
    for step in (1, 1, 2, 3):
        worker.tracer.follow(step, 10 * step, 10 * step + 10, worker.state())
    worker.call("phase", "reward", 41, 42, tid=POOL)
    worker.tracer.finish(45, worker.state(), "", {})
    digests = [each for each in worker.sent if isinstance(each, StepDigest)]
    assert [(each.step, each.follows, each.idle) for each in digests] == [
        *((None, False, 0), (1, True, 9), (3, True, 7), (4, True, 4))
    ]


def test_of_thousands_of_samples_that_are_scored_one_by_one_the_slowest_and_the_failed_get_spans(rank):
    for index in range(2000):
        rank.call("phase", "reward", 11 + index / 1000, 11.0005 + index / 1000, error="KeyError" if index == 7 else "")
    rank.call("phase", "reward", 14, 16)
    rank.step(2, 20)
    spans = rank.last(RankTrace).spans
    assert len(spans) <= 65
    assert (max(span.duration for span in spans), [span.error for span in spans if span.error]) == (2e6, ["KeyError"])
    assert {time.phase: time.own for time in rank.last(StepDigest).phases}["reward"] == pytest.approx(3)
