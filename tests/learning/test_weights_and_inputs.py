"""Weights that do not move, and inputs and settings that spoil training: the rules, live and on logged steps."""

import math
import random

import msgspec
import pytest

from grpo_trace.i18n.finding_text import describe
from grpo_trace_model.journal import Facts
from grpo_trace_model.logs import LoggedStep, LogsRead, StepsLogged
from grpo_trace_model.observations import ProcessFacts, StepDigest
from grpo_trace_model.signals import LongPrompts, Reference, WeightSample
from tests.diagnosis.simulation import Simulation, pid_of
from tests.learning.training import Training

OURS = {
    *("zero_learning_rate", "optimizer_without_weights", "updates_rounded_away", "weights_unchanged"),
    *("prompts_truncated", "prompts_dropped", "reference_differs", "tokens_clipped"),
}


class Job(Training):
    gain = 0.0
    """Of the reward, in each step."""

    def shares(self, **options):
        return super().shares({"Judge": lambda group, member: member / 10 + self.gain * self.step}, **options)


def job_of(total=100, first=1, trainer="ms-swift"):
    job = Job(ranks=2, batch=4)
    job.step = first
    job.observe(
        StepDigest(**job.subject(0), step=None, start=0, phases=(), total_steps=total),
        ProcessFacts(time=0, pid=pid_of(0), facts=Facts(versions=((trainer, "9"),))),
    )
    return job


def train(job, rates, share=1.0, peak=None, dtype="float32", **facts):
    """`share` of the weights change at the peak rate, and fewer in proportion below it."""
    peak, ever = max(rates) if peak is None else peak, 0
    for rate in rates:
        changed = round(2000 * share * (rate / peak if dtype != "float32" and peak else rate > 0))
        ever = max(ever, changed)
        weights = WeightSample(2000, changed, ever, dtype, **{"trainable": 9, "optimized": 9, "foreign": 0, **facts})
        job.steps(1, {"learning_rate": rate, "peak_learning_rate": peak, "weights": weights})
    return job


def cosine(peak, steps, warm_up=0):
    rising = [peak * step / warm_up for step in range(warm_up)]
    return rising + [peak * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps + 1)]


def found(job):
    """Each with its highest grade."""
    changes = [change for change in job.changes if change.cause in OURS]
    alarms = {change.cause: "alarm" for change in changes if change.is_alarm}
    return {change.cause: "note" for change in changes} | alarms


def text(job):
    return " ".join(describe(job.alarm).split())


def test_a_rate_of_0_after_a_resume_is_an_alarm_within_three_steps():
    job = train(job_of(total=1050, first=1001), [0.0] * 3, peak=1e-6)
    assert (found(job), job.alarm.step) == ({"zero_learning_rate": "alarm"}, 1001)
    assert "resumed at step 1001" in text(job)
    assert "--resume_only_model" in text(job)


def test_a_schedule_that_ends_halfway_is_dated_to_its_end():
    job = train(job_of(), [1e-6] * 40 + [0.0] * 3)
    assert (job.alarm.step, "ended before the run" in text(job)) == (41, True)


@pytest.mark.parametrize(
    "rates",
    [cosine(1e-6, 59, warm_up=40), [0.0, 0.0, *[1e-6] * 9], [1e-6] * 95 + [0.0] * 5, cosine(1e-6, 9) * 5],
    ids=["warm-up and cosine", "DeepSpeed's warm-up", "an end at 0", "restarts"],
)
def test_both_ends_of_a_schedule_are_healthy(rates):
    assert found(train(job_of(), rates)) == {}


def test_a_late_warm_up_is_a_note_that_is_resolved():
    job = train(job_of(), [0.0] * 6 + [1e-6] * 6)
    assert (found(job), job.changes[-1].status) == ({"zero_learning_rate": "note"}, "resolved")


def test_steps_that_loss_scaling_skips_do_not_count():
    skipped = {"learning_rate": 0.0, "outcome": "scaled_down", "weights": WeightSample(2000, 0, 0, "float32")}
    assert found(job_of().steps(15, skipped)) == {}


def test_weights_may_rest_while_the_gradient_is_0():
    resting = {"learning_rate": 1e-6, "peak_learning_rate": 1e-6, "weights": WeightSample(2000, 0, 0, "float32")}
    assert found(job_of().steps(6, {**resting, "grad_norm": 0.0, "advantage_size": 0.0})) == {}


@pytest.mark.parametrize(
    ("facts", "words"),
    [({"foreign": 9}, "do not belong to this model"), ({}, "only frozen ones"), ({"trainable": 0}, "is frozen")],
)
def test_an_optimizer_without_the_trainable_parameters_is_told_apart(facts, words):
    job = train(job_of(), [1e-6] * 3, share=0, optimized=0, **facts)
    assert (job.alarm.cause, words in text(job)) == ("optimizer_without_weights", True)


def test_a_frozen_model_gets_one_alarm_though_its_gradient_is_0_too():
    frozen = WeightSample(2000, 0, 0, "float32", trainable=0, optimized=0, foreign=0)
    job = job_of().steps(6, {"learning_rate": 1e-6, "grad_norm": 0.0, "weights": frozen})
    assert job.alarm.cause == "optimizer_without_weights"


def test_weights_that_move_without_the_trainers_optimizer_are_healthy():
    assert found(train(job_of(), [1e-6] * 9, optimized=0, foreign=1)) == {}


def test_weights_that_stand_still_for_no_known_reason_say_so():
    job = train(job_of(), [1e-4] * 3, share=0)
    assert (job.alarm.cause, "not known" in text(job)) == ("weights_unchanged", True)


@pytest.mark.parametrize(
    ("peak", "share", "facts", "grade"),
    [
        (1e-6, 0.015, {}, "alarm"),
        (1e-8, 0.0, {}, "alarm"),
        (1e-5, 0.1, {}, "note"),
        (1e-4, 0.6, {}, None),
        (1e-6, 0.015, {"keeps_remainder": True}, None),
    ],
)
def test_rounding_is_graded_by_the_share_that_moves_at_the_peak_rate(peak, share, facts, grade):
    job = train(job_of(), cosine(peak, 59, warm_up=40), share, dtype="bfloat16", **facts)
    assert found(job) == ({"updates_rounded_away": grade} if grade else {})
    assert [change for change in job.changes if change.cause in OURS and change.status == "resolved"] == []


def test_the_alarm_on_rounding_is_resolved_if_the_run_learns_all_the_same():
    job = job_of()
    job.gain = 0.01
    train(job, [1e-6] * 80, share=0.015, dtype="bfloat16")
    assert [change.status for change in job.changes if change.cause == "updates_rounded_away"] == ["open", "resolved"]


def with_long_prompts(share, rollouts, fate="left", seed=0):
    job, chance = job_of(), random.Random(seed)
    for _ in range(rollouts):
        job.now += 1
        for seen in job.shares():
            long = LongPrompts(4, 512, fate, 900) if chance.random() < share else None
            job.observe(msgspec.structs.replace(seen, rollout=msgspec.structs.replace(seen.rollout, long_prompts=long)))
        job.update()
    return job


@pytest.mark.parametrize(("fate", "words"), [("left", "lost their beginning"), ("right", "lost their end")])
def test_cut_prompts_are_counted_once_for_each_group(fate, words):
    said = text(with_long_prompts(1, 3, fate))
    assert [part in said for part in ("6 of 6 prompts", words, "512", "900", "--max_length")] == [True] * 5


@pytest.mark.parametrize(("share", "is_advised"), [(0.4, True), (1, False)])
def test_long_rows_are_to_be_deleted_only_if_others_remain(share, is_advised):
    said = text(with_long_prompts(share, 30))
    assert ("delete" in said, "take the long rows out" in said) == (is_advised, is_advised)


@pytest.mark.parametrize("seed", range(5))
def test_a_few_long_prompts_are_at_most_a_note(seed):
    assert "alarm" not in found(with_long_prompts(0.04, 40, seed=seed)).values()


def test_dropped_prompts_count_among_those_drawn():
    assert "11 of 22 prompts so far were over the limit" in text(with_long_prompts(1, 10, "dropped"))


@pytest.mark.parametrize(
    ("reference", "kl", "trainer", "words"),
    [
        (Reference("base"), 0.005, "ms-swift", "--ref_adapters"),
        (Reference("model"), 0.5, "trl", "changed after loading"),
        (Reference("model", dropout=0.1), 900.0, "trl", "--disable_dropout"),
    ],
)
def test_a_reference_that_differs_at_step_1_is_an_alarm(reference, kl, trainer, words):
    job = job_of(trainer=trainer).steps(1, {"kl": kl, "reference": reference})
    assert (job.alarm.cause, words in text(job)) == ("reference_differs", True)


@pytest.mark.parametrize(
    ("first", "kl", "reference"),
    [
        (1, 0.002, Reference("model")),
        (1, 0.5, Reference("model", is_chosen=True)),
        (1, 0.5, Reference("adapter")),
        (1, 0.5, Reference("base", is_resumed=True)),
        (51, 0.5, Reference("base")),
    ],
)
def test_precision_a_choice_and_a_resume_explain_a_first_kl(first, kl, reference):
    assert found(job_of(first=first).steps(1, {"kl": kl, "reference": reference})) == {}


@pytest.mark.parametrize(
    ("shares", "of_sequences", "grade"),
    [
        ((0, 0.7), False, "alarm"),
        ((0, 0.3), False, "note"),
        ((0, 0.01, 0.02, 0.04), False, None),
        ((0, 0.5), True, None),
        ((0, 0.9, 0.9, 0.9), True, "alarm"),
    ],
)
def test_clipping_is_judged_on_the_steps_that_can_clip(shares, of_sequences, grade):
    job = job_of()
    for share in shares * 8:
        job.steps(1, {"clipped": share, "clips_sequences": of_sequences})
    assert found(job) == ({"tokens_clipped": grade} if grade else {})


def logged(steps, total=None, settings=(), **figures):
    """A figure is a number, or a function of the step."""
    lines = []
    for step in steps:
        own = {name: figure(step) if callable(figure) else figure for name, figure in figures.items()}
        lines.append(LoggedStep(step, grad_norm=1.0, **own))
    job = Simulation(ranks=0)
    read = LogsRead(time=0, total_steps=total, is_finished=True, settings=settings, trainer="ms-swift")
    job.observe(StepsLogged(time=0, source="log", steps=tuple(lines)), read)
    return found(job)


def test_a_log_shows_a_rate_of_0():
    resumed = (("resume_from_checkpoint", "out/checkpoint-1000"),)
    assert logged(range(1001, 1010), 1050, resumed, learning_rate=0.0) == {"zero_learning_rate": "alarm"}
    assert logged(range(1, 60), 100, learning_rate=lambda step: 1e-6 * (step < 30)) == {"zero_learning_rate": "alarm"}


@pytest.mark.parametrize("steps", [range(1, 9), range(1, 2001), range(1900, 2001)])
def test_a_rate_that_a_log_rounds_to_0_is_no_alarm(steps):
    rates = cosine(1e-7, 1800, warm_up=200)
    assert "alarm" not in logged(steps, 2000, learning_rate=lambda step: round(rates[step], 8)).values()


@pytest.mark.parametrize(
    ("settings", "grade"),
    [
        ({"adapters": "sft"}, "alarm"),
        ({}, "note"),
        ({"adapters": "sft", "ref_adapters": "sft"}, None),
        ({"model": "a", "ref_model": "b"}, None),
    ],
)
def test_a_logs_first_kl_is_an_alarm_only_where_its_settings_give_the_cause(settings, grade):
    expected = {"reference_differs": grade} if grade else {}
    assert logged(range(1, 4), settings=tuple(settings.items()), kl=0.4) == expected


def test_a_log_shows_clipping():
    assert [logged(range(1, 9), clipped=share) for share in (0.15, 0.7)] == [{}, {"tokens_clipped": "alarm"}]
