"""From a rank's calls, through the sidecar's sums, to the advice and the seconds that it would save."""

import itertools
import random

import pytest

from grpo_trace.sources.sidecar.tracer import Tracer
from grpo_trace.ui.diff.comparison import compare
from grpo_trace.ui.html.build import build_page
from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.text.report import render
from grpo_trace_model.journal import Call, CallEnded, JournalState, StepBegan
from grpo_trace_model.messages import Assignment
from grpo_trace_model.signals import Rollout, RolloutSeen
from tests.support.stored import store_recording
from tests.support.stored_runs import SCORER, START, Node
from tests.support.views import page_data, words

STEPS, POOL = 12, 999


class Rank:
    def __init__(self, node, rank):
        self.now, self._pid = 1.0, node.pid(rank)
        self._tracer = Tracer(Assignment(self._pid, rank), 0.0, lambda time: START + time, node.write)
        self._ids = itertools.count(1)

    def begin_step(self, number):
        self._tracer.take(StepBegan(self.now, number, 0))
        self._tracer.advance(self.now + 1, JournalState(0.0, starting=False))

    def call(self, kind, name, start, seconds, parent=0, tid=None, **ending):
        call = Call(next(self._ids), parent, tid or self._pid, kind, name, start)
        self._tracer.take(CallEnded(call, start + seconds, **ending))
        return call.id

    def phase(self, name, seconds, parent=0):
        start, self.now = self.now, self.now + seconds
        return self.call("phase", name, start, seconds, parent)

    def score(self, latencies, workers, parent=0, tid=None, statuses=()):
        """With so many requests open at a time."""
        free, starts = [self.now] * workers, []
        for latency in latencies:
            starts.append(free.pop(free.index(min(free))))
            free.append(starts[-1] + latency)
        seconds = max(free) - self.now
        reward = self.call("reward", "Judge", self.now, seconds, self.phase("reward", seconds, parent))
        for start, latency, status in itertools.zip_longest(starts, latencies, statuses):
            self.call("request", SCORER, start, latency, 0 if tid else reward, tid, status=status or 200)


def run_of(folder, work, ranks=1):
    """`work(rank, number, step)` is a step's first part. All then meet, and train for 2 s."""
    node = Node(folder, ranks=range(ranks))
    members = [Rank(node, number) for number in range(ranks)]
    for step in range(1, STEPS + 2):
        for rank in members:
            rank.begin_step(step)
        for number, rank in enumerate(members):
            work(rank, number, step)
        last = max(rank.now for rank in members)
        for rank in members:
            start = rank.now
            rank.call("collective", "wait", start, last - start, rank.phase("forward", last - start + 2))
    return summarise([folder])


def savings(run):
    return {advice.topic: advice.seconds for advice in run.advice}


def test_requests_that_go_one_by_one_are_to_be_sent_together_which_saves_what_was_predicted(tmp_path):
    def scoring(workers):
        return lambda rank, number, step: rank.score([0.5, 0.7, 0.5, 0.6 + number], workers)

    before, after = run_of(tmp_path / "before", scoring(1), 2), run_of(tmp_path / "after", scoring(4), 2)
    assert savings(before)["scorer_serial"] == pytest.approx(before.times[0].seconds - after.times[0].seconds)
    assert "go one after another" in words(render(before))


@pytest.mark.parametrize(
    "scoring",
    [
        {"latencies": [1.0] * 8, "workers": 8},
        {"latencies": [1.0] * 8, "workers": 2, "tid": POOL},
        {"latencies": [0.3 * place for place in range(1, 9)], "workers": 8},
        {"latencies": [2.0], "workers": 1},
        {"latencies": [1.0] * 3, "workers": 1, "statuses": [503, 503]},
    ],
    ids=["gather", "a small pool", "a server that queues", "one request for the batch", "retries"],
)
def test_requests_that_go_together_already_are_not_told_to(tmp_path, scoring):
    run = run_of(tmp_path, lambda rank, number, step: rank.score(**scoring))
    assert savings(run) == {"scorer": pytest.approx((run.times[0].seconds - 2) / 2)}


@pytest.mark.parametrize(("requests", "workers"), [(8, 8), (4, 1), (1, 1)])
def test_a_slow_tail_costs_what_the_job_gains_without_it_and_no_rank_is_blamed(tmp_path, requests, workers):
    def scoring(late):
        def work(rank, number, step):
            is_late = step > 5 and step % 3 == number
            rank.score([late if is_late else 0.5] + [0.5] * (requests - 1), workers)

        return work

    before, after = run_of(tmp_path / "before", scoring(9.0), 2), run_of(tmp_path / "after", scoring(0.5), 2)
    assert savings(before)["scorer_tail"] == pytest.approx(before.times[0].seconds - after.times[0].seconds, abs=1e-3)
    assert not {"uneven", "one_rank"} & savings(before).keys()
    assert f"5 of {2 * STEPS * requests} requests took over 3 times the usual 500 ms" in words(render(before))


def test_an_evaluation_has_its_rollouts_and_rewards_and_training_has_not(tmp_path):
    def work(rank, number, step):
        rank.phase("rollout", 1.0)
        if step % 3 == 0:
            evaluation = rank.call("phase", "evaluate", rank.now, 9.0)
            rank.phase("rollout", 4.0, evaluation)
            rank.score([1.0] * 4, 1, evaluation)
            rank.now += 1.0

    run = run_of(tmp_path, work)
    assert {cost.phase: cost.own for cost in run.times[0].phases} == {"evaluate": 3, "forward": 2, "rollout": 1}
    assert run.ranks[0].phases["evaluate"].own == 36
    assert savings(run) == {"evaluate": 1.5, "no_engine": 0.5}


@pytest.mark.parametrize(("every", "saving"), [(3, {"checkpoint": 2.0}), (STEPS, {})])
def test_saves_by_one_rank_are_no_imbalance_and_the_only_save_cannot_be_left_out(tmp_path, every, saving):
    def work(rank, number, step):
        if step % every == 0 and number == 0:
            rank.phase("checkpoint", 12.0)

    assert savings(run_of(tmp_path, work, 2)) == saving


def test_a_rank_that_is_always_slowest_costs_its_lead_over_the_next(tmp_path):
    run = run_of(tmp_path, lambda rank, number, step: rank.phase("logprobs", (1.0, 4.0, 2.0)[number]), 3)
    assert savings(run) == {"one_rank": 2.0}
    assert "rank 1, which had the most work in logprobs in 12 of 12 steps" in run.advice[0].text


@pytest.mark.parametrize(("longest", "has_tail"), [(2000, True), (220, False)])
def test_a_long_tail_is_told_only_where_the_lengths_have_one(tmp_path, longest, has_tail):
    node, draws = Node(tmp_path, ranks=[0]), random.Random(0)
    for step in range(1, STEPS + 1):
        lengths = (longest, *(draws.randint(100, 200) for _ in range(63)))
        node.write(*node.step(0, step, START + 30 * step, {"rollout": (20.0, 0.0), "backward": (5.0, 0.0)}))
        node.write(RolloutSeen(time=START, pid=100, rank=0, rollout=Rollout(step, step, lengths=lengths)))
    assert savings(summarise([tmp_path])).get("long_tail") == (pytest.approx(18, abs=0.2) if has_tail else None)


def test_a_rank_that_slows_down_late_is_named_and_one_bad_step_is_only_a_spike(tmp_path):
    def late(rank, number, step):
        rank.phase("logprobs", 4.0 if number and step > 4 else 1.0)

    def once(rank, number, step):
        rank.phase("logprobs", 37.0 if (number, step) == (1, 5) else 1.0)

    assert savings(run_of(tmp_path / "late", late, 2)) == {"one_rank": 2.0}
    run = run_of(tmp_path / "once", once, 2)
    assert savings(run) == {"spike": 3.0}
    assert "step 5, where rank 1 worked for 37 s in logprobs" in run.advice[0].text


def test_a_rank_that_is_slowest_a_little_more_often_is_not_named(tmp_path):
    def work(rank, number, step):
        rank.phase("logprobs", 1.0 + number * (1.0 if step % 3 else -0.4))

    assert savings(run_of(tmp_path, work, 2)).keys() == {"uneven"}


def test_two_slow_ranks_are_an_imbalance_though_one_is_always_a_little_slower(tmp_path):
    run = run_of(tmp_path, lambda rank, number, step: rank.phase("logprobs", (1.0, 1.0, 4.9, 5.1)[number]), 4)
    assert savings(run) == {"uneven": pytest.approx(2.1)}


@pytest.mark.parametrize(
    ("phase", "told"), [("update", "phase is update, with 80%"), ("", "80% of a step lies outside")]
)
def test_without_advice_the_longest_phase_is_named(tmp_path, phase, told):
    run = run_of(tmp_path, lambda rank, number, step: rank.phase(phase, 8.0))
    assert told in words(render(run))


def test_a_first_step_is_normal_if_later_ones_generate_too(tmp_path):
    run = run_of(tmp_path, lambda rank, number, step: rank.phase("rollout", 40.0 if step % 4 == 1 else 0.0))
    assert (run.times[0].steps, run.times[0].seconds) == (STEPS, 12)


def test_a_first_step_that_warms_up_is_left_out(tmp_path):
    run = run_of(tmp_path, lambda rank, number, step: rank.phase("rollout", 600.0 if step == 1 else 1.0))
    [times] = run.times
    assert (run.steps, times.steps, times.seconds, times.left_out.warm_up) == (STEPS, STEPS - 1, 3, 602)
    assert (run.ranks[0].normal["rollout"].own, run.ranks[0].phases["rollout"].own) == (11, 611)


def test_on_ray_the_step_is_the_drivers_without_those_that_any_roles_fault_hit(tmp_path):
    run = summarise([store_recording("../controllers/swift-ray-faults", tmp_path)])
    assert (run.times[0].role, run.steps, list(run.times[0].by_step)) == ("driver", 3, [1, 2])
    assert (run.advice[0].role, run.advice[0].topic) == ("driver", "weight_sync")


def test_a_mark_of_the_users_own_that_leads_the_step_is_named(tmp_path):
    run = run_of(tmp_path, lambda rank, number, step: rank.phase("unit_tests", 6.0))
    assert savings(run) == {"mark": pytest.approx(3.0)}
    assert "Your own phase unit_tests takes 6.0 s per step." in words(render(run))


def test_diff_names_a_tail_that_is_too_uneven_for_its_test(tmp_path):
    run_of(tmp_path / "a", lambda rank, number, step: rank.score([0.5] * 8, 8))
    run_of(tmp_path / "b", lambda rank, number, step: rank.score([9.0 if step in (6, 9, 12) else 0.5] + [0.5] * 7, 8))
    slower, faster = (compare([tmp_path / one], [tmp_path / other], str) for one, other in ("ab", "ba"))
    assert (slower.step_time.verdict, [advice.topic for advice in slower.advice]) == ("unclear", ["scorer_tail"])
    assert faster.advice == []


def test_a_step_that_scores_only_in_its_evaluation_has_no_time_for_the_reward(tmp_path):
    def work(rank, number, step):
        evaluation = rank.call("phase", "evaluate", rank.now, 0.5) if step % 2 else 0
        rank.score([0.5], 1, parent=evaluation)

    run_of(tmp_path, work)
    [plot] = [each for each in page_data(build_page([tmp_path]))["plots"]["scorers"] if "Judge" in each["title"]]
    assert [point[:3:2] for point in plot["lines"][0]["points"]] == [[step, 0.5] for step in range(2, STEPS + 1, 2)]
