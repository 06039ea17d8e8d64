"""Causes that a later error or another reading would hide, and their healthy look-alikes."""

import random

import pytest

from tests.explain.answers import alarm, alarms, said
from tests.explain.log_lines import SITE, healthy, steps, traceback

CUT = "completions/clipped_ratio"
FINISHED = "{'train_runtime': 9.1, 'train_loss': 0.1}\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n\n"
CAUSED = "\nThe above exception was the direct cause of the following exception:\n\n"
SHELL = f"{SITE}/IPython/core/interactiveshell.py"
ERROR, OF_THE_PRINTER = "IndexError: list index out of range", "AssertionError: no source"
IN_A_CELL = traceback(None, ERROR, top=((SHELL, 9, "run_code"), ("/tmp/ipykernel_7/1.py", 3, "<module>")))
UNMOVED = {"grad_norm": 0.0, "kl": 0.0, "reward": 0.4}


def causes(answer):
    return [(finding.cause, finding.severity) for finding in answer.findings]


def noisy(*levels, noise=0.02):
    chance = random.Random(0)
    return [level + chance.gauss(0, noise) for level in levels]


@pytest.mark.parametrize(
    "log",
    [
        IN_A_CELL + DURING + traceback(None, OF_THE_PRINTER, (), top=((SHELL, 20, "showtraceback"),)),
        traceback(None, ERROR)
        + DURING
        + traceback(None, OF_THE_PRINTER, (("/usr/lib/python3.11/traceback.py", 5, "print_exc"),)),
        traceback(None, ERROR)
        + DURING
        + traceback(None, OF_THE_PRINTER, (("/usr/lib/python3.11/logging/__init__.py", 5, "format"),)),
        "Error in sys.excepthook:\n"
        + traceback(None, OF_THE_PRINTER, (), top=((f"{SITE}/torch/hooks.py", 5, "on_error"),))
        + "\nOriginal exception was:\n"
        + traceback(None, ERROR),
        traceback(None, ERROR, top=()) + CAUSED + traceback(None, "RuntimeError: Failed to import a.b", ()),
    ],
    ids=["IPython", "traceback", "logging", "excepthook", "import"],
)
def test_the_error_behind_its_printer_or_wrapper_is_named(ask, log):
    finding = alarm(ask(healthy(3) + log))
    assert (finding.severity, finding.location.line) == ("critical", 41)
    assert finding.summary.endswith("IndexError")


def test_an_error_of_an_ordinary_handler_is_the_one_named(ask):
    log = traceback(None, ERROR, top=()) + DURING + traceback(None, "KeyError: 'fallback'", ())
    assert alarm(ask(healthy(3) + log)).summary.endswith("KeyError")


@pytest.mark.parametrize(
    "banner",
    [
        "  Number of trainable parameters = 0\n",
        "trainable params: 0 || all params: 494,032,768 || trainable%: 0.0000\n",
        ' "-____-"     Trainable parameters = 0 of 494,032,768 (0.00% trained)\n',
    ],
)
def test_nothing_is_trainable(ask, banner):
    finding = alarm(ask(banner + steps(*[UNMOVED] * 20)))
    assert finding.cause == "optimizer_without_weights"
    assert "is_trainable=True" in said(finding)
    assert causes(ask(banner + healthy(20))) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "trainable params: 0 || all params: 9\n"),
        ("trainable params: 0 || all params: 9\nNumber of trainable parameters = 4,096\n", ""),
        ("Non-trainable params: 0\n", ""),
        ("Trainable params: 0.5M\n", ""),
    ],
)
def test_a_count_of_0_that_is_not_the_policys(ask, before, after):
    answer = ask(before + steps(*[UNMOVED] * 20) + after)
    assert "optimizer_without_weights" not in dict(causes(answer))


@pytest.mark.parametrize(("kl", "severity"), [(800, "warning"), (8, "info")])
def test_a_rising_reward_excuses_only_so_much_kl(ask, kl, severity):
    rewards = noisy(*(0.1 + step / 200 for step in range(100)))
    lines = (
        {"reward": reward, "kl": kl if step > 40 else 0.01, "completion_length": 150.5}
        for step, reward in enumerate(rewards)
    )
    assert causes(ask(steps(*lines))) == [("kl_explosion", severity)]


@pytest.mark.parametrize(
    ("kl", "norm", "found"),
    [(1, 2, ("reward_collapse", "warning")), (1, 0.3, ("reward_fell", "info")), (0.1, 2, ("reward_fell", "info"))],
)
def test_a_small_fall_is_an_alarm_if_the_kl_and_the_gradient_both_jump(ask, kl, norm, found):
    before = [{"reward": reward, "kl": step / 600} for step, reward in enumerate(noisy(*[0.8] * 60))]
    pairs = zip(noisy(*[0.66] * 15), noisy(*[norm] * 15), strict=True)
    after = [{"reward": reward, "kl": kl, "grad_norm": each} for reward, each in pairs]
    assert causes(ask(steps(*before, *after))) == [found]


@pytest.mark.parametrize(("down", "verdict"), [(5, "improving"), (25, "worse")])
def test_a_few_bad_batches_are_no_fall(ask, down, verdict):
    rewards = noisy(*[0.2] * 70, *[2] * 130, noise=0.5) + [1.1] * down
    assert ask(steps(*({"reward": reward} for reward in rewards))).learning.verdict == verdict


@pytest.mark.parametrize(
    ("gain", "cut", "cause"),
    [
        (0.3, 1.0, "truncated_completions"),
        (0.0, 1.0, "truncated_completions"),
        (0.3, 0.1, "reward_hacking"),
        (0.0, 0.1, "constant_reward"),
    ],
)
def test_an_answer_that_is_never_reached_is_blamed_on_the_limit(ask, gain, cut, cause):
    rewards = noisy(*(0.1 + gain * step / 80 for step in range(80)))
    lines = (
        {"loss": 0.1, "reward": reward, "rewards/format": reward, "rewards/accuracy": 0.0, CUT: cut, "step": step}
        for step, reward in enumerate(rewards, 1)
    )
    log = "Total optimization steps = 80\n" + "".join(f"{line}\n" for line in lines) + FINISHED
    assert alarm(ask(log)).cause == cause


@pytest.mark.parametrize(("gain", "cut", "found"), [(0, 1, ["truncated_completions"]), (0.4, 0, [])])
def test_named_figures_beside_a_table_of_losses(ask, gain, cut, found):
    table = "Step\tTraining Loss\n" + "".join(f"{step}\t0.001000\n" for step in range(1, 121))
    rewards = noisy(*(0.3 + gain * step / 120 for step in range(120)))
    lines = "".join(
        f"[Step {step}] loss=0.0010 grad_norm=0.0200 learning_rate=0.0000 {CUT}={cut:.4f} reward={reward:.4f}\n"
        for step, reward in enumerate(rewards, 1)
    )
    answer = ask("Total optimization steps = 120\n" + table + lines + FINISHED)
    assert [finding.cause for finding in alarms(answer)] == found
    assert (answer.last_step, answer.learning.verdict) == (120, "improving" if gain else "flat")


def test_nearly_all_groups_flat_is_a_note(ask):
    lines = ({"reward": 0.01, "frac_reward_zero_std": 0.97, "reward_std": 0.01 + step / 1e5} for step in range(120))
    assert causes(ask(steps(*lines))) == [("no_reward_spread", "info")]
