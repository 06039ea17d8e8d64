import pytest

from grpo_trace_model import observations as seen
from grpo_trace_model.journal import Raised
from grpo_trace_model.signals import Extremes, NonFinite
from tests.diagnosis.simulation import USER_FRAME, pid_of
from tests.learning.training import Training, varied

LOSS, GRADIENT = NonFinite("loss", 1), NonFinite("gradient", 1)
UNDER_ZERO = {"grad_norm": 2**0.5, "bad_gradient": True, "bad_groups": 2}
DROPPED = {"grad_norm": None, "bad_gradient": True, "outcome": "skipped"}
AT_PADDING = {"non_finite": (NonFinite("kl", 0, 3), LOSS, GRADIENT), "kl_log_ratio": Extremes(-1, 1, -5, 91.0)}


def in_block(position, micro_step=0):
    entries = (NonFinite("policy_logprobs", 40, 8, micro_step), NonFinite("loss", 1, 0, micro_step))
    return {"non_finite": entries, "bad_block": f"model.layers.{position}", "bad_block_position": position}


def save(job):
    step = job.step - 1
    job.observe(seen.CheckpointSaved(time=job.now, pid=pid_of(0), path=f"/job/checkpoint-{step}", step=step))


def die(job, text, phase):
    raised = Raised(job.now, pid_of(0), "fatal", "RuntimeError", text, (USER_FRAME,))
    job.observe(seen.ExceptionSeen(time=job.now, pid=pid_of(0), raised=raised, step=job.step, phase=phase))
    job.now += 2
    job.observe()
    return next(alarm for alarm in job.alarms if alarm.kind == "crash")


def ruined():
    job = Training().steps(40)
    save(job)
    job.steps(6).steps(1, {"by_rank": {2: AT_PADDING}, **UNDER_ZERO})
    save(job)
    return job.steps(1, {**in_block(0), **UNDER_ZERO})


def test_the_first_step_stays_the_finding_while_the_ruined_weights_spread_it():
    alarm = ruined().alarm
    assert (alarm.cause, alarm.severity, alarm.step, alarm.ranks) == ("padding_overflow", "critical", 47, (2,))
    assert (alarm.evidence["position"], alarm.evidence["last_good_checkpoint"]) == ("padded", "/job/checkpoint-40")


@pytest.mark.parametrize(
    ("text", "phase", "follows"),
    [("probability tensor contains either `inf`, `nan`", "rollout", True), ("No space left", "checkpoint", False)],
)
def test_a_later_death_points_back_only_if_it_is_of_numbers(text, phase, follows):
    job = ruined()
    first = job.alarm
    assert (die(job, text, phase).evidence.get("foretold_by") == first.id) == follows


def test_a_dropped_update_is_a_warning_that_resolves_or_escalates():
    def dropped():
        return Training().steps(3).steps(1, {"by_rank": {1: AT_PADDING}, **DROPPED})

    assert (dropped().alarm.severity, dropped().steps(70).alarm.status) == ("warning", "resolved")
    alarm = dropped().steps(2).steps(1, {"by_rank": {1: AT_PADDING}, **UNDER_ZERO}).alarm
    assert (alarm.severity, alarm.step, alarm.evidence["ruined_at"]) == ("critical", 4, 7)


def test_a_log_ratio_near_the_limit_warns_and_the_overflow_is_the_same_finding():
    job = Training().steps(3).steps(1, {"by_rank": {0: {"kl_log_ratio": Extremes(-1, 1, -5, 70.0)}}})
    assert (job.alarm.cause, job.alarm.step) == ("overflow_near", 4)
    alarm = job.steps(1, {"by_rank": {3: AT_PADDING}, **UNDER_ZERO}).alarm
    assert (alarm.cause, alarm.step, alarm.ranks) == ("padding_overflow", 5, (3,))


@pytest.mark.parametrize("update", [{"unbounded": ("ratio",)}, {"guards": ("mask-padding",)}])
def test_a_log_ratio_that_is_clamped_or_masked_raises_no_alarm(update):
    assert Training().steps(9, {"kl_log_ratio": Extremes(-1, 1, -5, 120.0), **update}).alarms == []


def test_under_sequence_parallelism_the_rank_with_the_earliest_block_is_the_culprit():
    without_block = {**in_block(0), "bad_block": ""}
    by_rank = {0: in_block(8), 1: in_block(7), 2: without_block, 3: in_block(2, micro_step=1)}
    alarm = Training().steps(1, {"by_rank": by_rank, **DROPPED}).alarm
    assert (alarm.cause, alarm.ranks, alarm.evidence["block"]) == ("non_finite_block", (1,), "model.layers.7")


def test_padding_that_the_guard_has_masked_is_not_blamed_for_a_nan_from_a_block():
    by_rank = {0: {"non_finite": (NonFinite("kl", 0, 3),)}, 1: in_block(5, micro_step=1)}
    assert Training().steps(1, {"by_rank": by_rank, "guards": ("mask-padding",), **DROPPED}).alarm.ranks == (1,)


@pytest.mark.parametrize(
    ("own", "cause", "ranks"),
    [
        ({"non_finite": (NonFinite("ratio", 2, 1), GRADIENT)}, "ratio_overflow", (1,)),
        ({"non_finite": (NonFinite("advantage", 9), LOSS)}, "non_finite_advantage", (1,)),
        ({"non_finite": (NonFinite("reference_logprobs", 9), LOSS)}, "non_finite_logprobs", (1,)),
        ({"non_finite": (LOSS, GRADIENT)}, "non_finite_loss", (1,)),
        ({"non_finite": (GRADIENT,)}, "non_finite_gradient", (1,)),
        ({}, "non_finite_gradient", ()),
    ],
)
def test_the_first_tensor_decides_the_cause(own, cause, ranks):
    alarm = Training().steps(1, {"by_rank": {1: own}, **DROPPED}).alarm
    assert (alarm.cause, alarm.ranks) == (cause, ranks)


def test_a_reward_of_none_is_not_ruled_out_when_the_advantages_are_nan():
    rewards = {"Format": varied, "Remote": lambda group, member: None if member == 0 else 1.0}
    update = {"by_rank": {1: {"non_finite": (NonFinite("advantage", 9), LOSS)}}, **DROPPED}
    alarm = Training().steps(1, update, rewards=rewards).alarm
    assert (alarm.cause, alarm.evidence["reward"]) == ("non_finite_advantage", "Remote")
    assert [each.key for each in alarm.wording.ruled_out] == ["nan.not_model"]


def test_a_nan_reward_is_named_though_the_trainer_hides_it():
    job = Training().steps(2).steps(1, column=lambda rank, name: {"non_finite": int(rank == 3)}).steps(5)
    assert (job.alarm.cause, job.alarm.step, job.alarm.ranks) == ("non_finite_reward", 3, (3,))


def test_steps_that_loss_scaling_skips_are_no_fault_until_the_scale_has_run_out():
    skipped = {"non_finite": (GRADIENT,), **DROPPED, "outcome": "scaled_down"}
    job = Training().steps(16, skipped).steps(5).steps(2, skipped).steps(1)
    assert job.alarms == []
    assert job.steps(40, skipped).alarm.cause == "non_finite_gradient"


def test_a_supervised_batch_without_labels_is_a_note():
    job = Training()
    job.update({0: {"non_finite": (LOSS,)}}, overflows_at=None)
    assert (job.alarms, job.notes) == ([], ["non_finite_loss"])


def test_a_harmless_nan_does_not_take_the_blame_for_a_later_ruin():
    job = Training()
    job.update({1: {"non_finite": (LOSS,)}}, overflows_at=None)
    job.steps(20).steps(1, {"by_rank": {2: in_block(3)}, **UNDER_ZERO})
    assert (job.alarm.cause, job.alarm.step, job.alarm.ranks) == ("non_finite_block", 22, (2,))


def test_a_norm_that_overflows_ruins_nothing_unless_the_next_step_shows_it():
    job = Training().steps(1, {**DROPPED, "outcome": "zeroed"})
    assert job.alarm.severity == "warning"
    assert job.steps(1, {**in_block(0), **DROPPED}).alarm.evidence["ruined_at"] == 1


def test_the_guard_does_not_hide_a_blocks_nan_at_padding():
    own = {**in_block(4), "non_finite": (NonFinite("policy_logprobs", 0, 8), GRADIENT)}
    alarm = Training().steps(1, {"by_rank": {1: own}, "guards": ("mask-padding",), **DROPPED}).alarm
    assert (alarm.cause, alarm.evidence["position"]) == ("non_finite_block", "padded")
