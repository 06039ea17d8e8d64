"""Runs that fail without a crash that we know, and their healthy look-alikes."""

import random

import pytest

from tests.explain.answers import alarm, alarms, said
from tests.explain.log_lines import healthy, steps, traceback

NAN = {"grad_norm": float("nan"), "loss": 0.0}
NO_LOSS = {"loss": 0.0}
FINISHED = "{'train_runtime': 9.1, 'train_loss': 0.1}\n"
CUT = "completions/clipped_ratio"


def causes(answer):
    return [(finding.cause, finding.severity) for finding in answer.findings]


def table(*rows):
    return "Step\tTraining Loss\treward\treward_std\tcompletions / clipped_ratio\n" + "".join(
        "\t".join([str(step), *(f"{figure:.6f}" for figure in (0, *figures))]) + "\n" for step, *figures in rows
    )


def at_the_limit(count, gain=0.0, **figures):
    chance = random.Random(0)
    rewards = (0.4 + gain * step / count + chance.gauss(0, 0.02) for step in range(count))
    return steps(*({"reward": reward, CUT: 1.0, **figures} for reward in rewards))


def test_a_broken_run_before_a_healthy_one(ask):
    answer = ask(steps(*[NAN] * 20, total=20) + FINISHED + steps(*[NO_LOSS] * 9, total=9) + FINISHED)
    assert causes(answer) == [("non_finite_gradient", "critical")]
    assert answer.summary.startswith("run 1 of the 2 in this log: step 1")


def test_a_broken_run_that_was_given_up_is_a_note(ask):
    answer = ask(steps(*[NAN] * 20) + steps(*[NO_LOSS] * 9, total=9) + FINISHED)
    assert causes(answer) == [("non_finite_gradient", "info")]
    assert "No fault" not in answer.summary


def test_a_line_before_the_next_runs_first_step_is_drawn(ask):
    def run(count, norm):
        bars = [f" 50%|#    | {step}/{count} [00:{step:02}<01:00,  1.00s/it]\n" for step in range(count + 1)]
        lines = [f"{ {'loss': 0.1, 'grad_norm': norm + step / 977, 'reward': 0.5} }\n" for step in range(count)]
        return "".join(bar + line for bar, line in zip(bars, [*lines, FINISHED], strict=True))

    assert alarm(ask(run(25, float("nan")) + run(9, 0.3))).evidence["earlier_runs"] == [1]


def test_healthy_runs_and_steps_that_a_resume_replaces(ask):
    assert causes(ask(healthy(9) + FINISHED + healthy(5) + FINISHED)) == []
    assert causes(ask(steps(*[{}] * 10, *[NAN] * 20) + healthy(30, first=8) + FINISHED)) == []


def test_a_collapse_before_a_healthy_run(ask):
    finding = alarm(ask(steps(*[{}] * 30, *[{"reward": 0.01}] * 20, total=50) + FINISHED + healthy(9) + FINISHED))
    assert (finding.cause, finding.step, finding.evidence["earlier_runs"]) == ("reward_collapse", 31, [1])


def test_runs_with_one_fault_share_a_finding(ask):
    flat = table((10, 1, 0, 0), (20, 1, 0, 0)) + FINISHED
    finding = alarm(ask(flat * 2 + table((10, 0.4, 0.2, 0), (20, 0.5, 0.2, 0))))
    assert (finding.cause, finding.evidence["earlier_runs"]) == ("no_reward_spread", [1, 2])


def test_a_constant_reward_needs_steps_and_not_lines(ask):
    assert causes(ask(table((10, 1, 0, 0), (20, 1, 0, 0)))) == [("no_reward_spread", "warning")]
    assert causes(ask(table((1, 1, 0, 0), (2, 1, 0, 0)))) == [("no_reward_spread", "info")]
    assert causes(ask(table((10, 0, 0, 0), (20, 0, 0, 0)))) == [("no_reward_spread", "info")]


def test_a_reward_of_0_for_completions_that_are_cut_off(ask):
    assert alarm(ask(table(*((step, 0, 0, 1 if step % 4 else 0.875) for step in range(1, 21))))).step == 1
    [note] = ask(table(*((step, 0, 0, 0.875) for step in range(1, 21)))).findings
    assert (note.severity, "88% of the completions are cut off" in note.summary) == ("info", True)


@pytest.mark.parametrize(
    ("count", "figures", "severity"),
    [
        (100, {"frac_reward_zero_std": 0.98}, "warning"),
        (60, {"frac_reward_zero_std": 0.98}, "info"),
        (200, {"rewards/format/mean": 0.0}, "warning"),
        (150, {"rewards/format/mean": 0.0}, "info"),
        (200, {"rewards/format/mean": 0.0, "rewards/accuracy/mean": 0.6}, "info"),
        (200, {"rewards/penalty/mean": 0.0}, "info"),
        (300, NO_LOSS, "info"),
    ],
)
def test_no_gain_at_the_length_limit(ask, count, figures, severity):
    found = dict(causes(ask(at_the_limit(count, **figures))))
    assert (found["truncated_completions"], "loss_near_zero" in found) == (severity, False)


def test_a_run_that_has_finished_at_the_limit_has_no_gain_to_come(ask):
    assert alarm(ask(at_the_limit(100) + FINISHED)).cause == "truncated_completions"
    assert alarms(ask(at_the_limit(60) + FINISHED)) == alarms(ask(at_the_limit(100, gain=0.4) + FINISHED)) == []


def test_the_rows_of_a_table_are_no_wrapped_text(ask):
    rows = [(step, 0.5 + step / 500, 0.2, 0.1) for step in range(1, 201)]
    assert ask(table(*rows)).learning.reward.last_step == 200
    assert ask(table(*rows[:2]) * 3).last_step == 2


def test_a_gain_at_the_length_limit(ask):
    assert causes(ask(at_the_limit(200, gain=0.4))) == []


def test_an_exception_whose_name_does_not_say_so(ask):
    cell = "Exhausted      Traceback (most recent call last)\nCell In[3], line 2\n----> 2 trainer.train()\n\n"
    assert "Exhausted" in alarm(ask(healthy(2) + cell + "Exhausted: no slot is free\n")).summary
    assert "OutOfSlots" in alarm(ask(healthy(2) + traceback(None, "OutOfSlots: none is free"))).summary


@pytest.mark.parametrize(
    "line",
    [
        "scoring 3: Client error '422 Unprocessable Entity' for url 'http://localhost/step'\n",
        "judge gave 404 Client Error: Not Found for url: http://localhost/score\n",
        "[judge] error row=3: HTTP Error 400: Bad Request\n",
    ],
)
def test_refused_requests_are_shown(ask, line):
    for log in (line + healthy(3), healthy(3) + line * 50):
        answer = ask(log)
        assert (alarms(answer), line[-20:-1] in said(answer.findings[0])) == ([], True)


@pytest.mark.parametrize(("source", "gain", "count"), [("reward_fn", 0, 1), ("reward_fn", 0.4, 0), ("hub", 0, 0)])
def test_a_rewards_requests_that_keep_failing_while_nothing_is_learned(ask, source, gain, count):
    line = f"[{source}] error idx=3: Client error '422 Unprocessable Entity' for url 'http://localhost/step'\n"
    answer = ask(line * 60 + at_the_limit(40, gain, **{CUT: 0.0}))
    assert [finding.cause for finding in alarms(answer)] == ["scorer_errors_swallowed"] * count
