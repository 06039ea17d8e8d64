import pytest

from grpo_trace.diagnosis.restarts.attempt_log import AttemptLog
from grpo_trace.ui.summary.curves import Curve
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import Checkpoint
from grpo_trace_model.host import Host
from grpo_trace_model.restarts import JobRestarted, Restart, RestartPlan


def attempt(number, began, steps, code=None):
    """Each step takes a second."""
    rank = {"pid": number, "rank": 0, "attempt": number}
    yield seen.ProcessSeen(time=began, role="rank", command="", **rank)
    for start, step in enumerate(steps, began):
        yield seen.StepDigest(time=start + 1, start=start, step=step, phases=(), **rank)
    yield seen.ProcessEnded(time=began + len(steps), pid=number, code=code)


def restarted(number, time, step):
    restart = Restart(number, 3, time, number, cause="killed", checkpoint=Checkpoint("/out", step) if step else None)
    return JobRestarted(time=time, plan=RestartPlan(restart), pid=1)


def log_of(*observations):
    log = AttemptLog()
    for observation in (
        seen.NodeStarted(time=0, job="", host=Host("", "", "", "", 1, 1), command=(), directory=""),
        *observations,
    ):
        log.observe("node", observation)
    return log


@pytest.mark.parametrize("by", ["grpo-trace", "launcher"])
def test_steps_that_are_trained_again_are_not_kept_whoever_restarts(by):
    ours = [restarted(1, 45, 20)] if by == "grpo-trace" else []
    log = log_of(*attempt(0, 10, range(1, 31), code=1), *ours, *attempt(1, 50, range(21, 71)))
    [restart] = log.resumptions()
    assert (restart.by, restart.failed_at, restart.from_step, restart.lost_steps) == (by, 30, 20, 9)
    assert log.kept_share(100) == 0.7


def test_a_restart_from_further_back_loses_what_an_earlier_one_had_kept():
    first, second = attempt(0, 0, range(1, 31), code=1), attempt(1, 40, range(21, 31), code=1)
    log = log_of(*first, restarted(1, 35, 20), *second, restarted(2, 55, 10))
    assert log.first_lost_steps()[0] == 11
    assert log.kept_share(100) == 0.1


def test_a_fall_back_to_the_checkpoint_before_loses_the_steps_between_them():
    first, unloadable = attempt(0, 0, range(1, 10), code=1), attempt(1, 20, (), code=1)
    log = log_of(*first, restarted(1, 15, 6), *unloadable, restarted(2, 25, 3), *attempt(2, 30, range(4, 9)))
    assert [restart.lost_steps for restart in log.resumptions()] == [2, 3]


def test_a_scripts_next_training_is_no_restart_and_loses_nothing():
    log = log_of(*attempt(0, 0, range(1, 41), code=0), *attempt(1, 50, range(1, 51)))
    assert (log.resumptions(), log.kept_share(100)) == ([], 0.9)


def test_a_long_attempt_is_thinned_and_still_adds_up():
    log = log_of(*attempt(0, 0, range(1, 9001), code=1), restarted(1, 9500, 7001))
    assert log.kept_share(10_000) == 0.7


def test_a_curve_drops_the_lost_steps_that_have_not_been_run_again():
    log = log_of(*attempt(0, 0, range(1, 7), code=1), restarted(1, 8, 2), *attempt(1, 10, [3]))
    curve = Curve()
    for number, step in [*((0, step) for step in range(1, 7)), (1, 3)]:
        curve.add(step, number, 0, number)
    curve.drop_lost(log.first_lost_steps())
    assert {step: spread.mean for step, spread in curve.in_order()} == {1: 0, 2: 0, 3: 1}
