import json
import math

import pytest

from tests.explain.answers import alarm, alarms, said
from tests.explain.log_lines import healthy, steps

NAN = math.nan
FLAT = {"reward": 0.0, "reward_std": 0.0}
CUT_OFF = {"completions/clipped_ratio": 1.0}
MOSTLY_FLAT = {"grad_norm": 0.0, "frac_reward_zero_std": 0.9}


@pytest.mark.parametrize("trainer", ["swift", "trl", "transformers 5"])
def test_the_first_bad_step_is_found_in_every_trainers_lines(ask, trainer):
    ruined = {"grad_norm": math.sqrt(2)}
    finding = alarm(ask(steps({}, {}, ruined, ruined | {"kl": NAN, "loss": 0.0}, first=45, trainer=trainer)))
    assert (finding.cause, finding.step, finding.severity) == ("non_finite_gradient", 47, "critical")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(healthy(30), id="healthy"),
        pytest.param(steps({}, {"grad_norm": 1.4142}, trainer="transformers 5"), id="a norm that rounds to a root"),
        pytest.param(steps(*[{"grad_norm": 1.0}] * 20), id="a norm that is logged after clipping"),
        pytest.param(steps({}, {"grad_norm": math.sqrt(2)}, {}), id="a root by chance"),
        pytest.param(steps({}, {"kl": NAN}, {}, {"kl": NAN}), id="overlong_filter masks a batch"),
        pytest.param(steps({"grad_norm": NAN}, {"grad_norm": math.inf}, {}), id="loss scaling"),
        pytest.param(steps({}, {}, {}, FLAT), id="one flat batch"),
        pytest.param(steps(*[FLAT] * 200), id="a sparse reward that is not earned yet"),
        pytest.param(steps({}, *[FLAT] * 200), id="a sparse reward that was earned at once"),
        pytest.param(steps({}, *[MOSTLY_FLAT] * 30), id="a norm of one flat step, beside the spread of several"),
        pytest.param(steps(*[{}] * 9, *[{"grad_norm": 0.0, "reward_std": 0.02}] * 30), id="the same, nearly saturated"),
        pytest.param(steps(*([{}] + [{"grad_norm": 0.0}] * 19) * 3), id="the same, as often before"),
        pytest.param(steps(*[CUT_OFF] * 9, *[CUT_OFF | MOSTLY_FLAT] * 4), id="the same, with all cut off but unmasked"),
        pytest.param(steps(*([{}] + [FLAT] * 9) * 5, *[FLAT] * 6), id="nine in ten batches flat"),
        pytest.param(steps(*[{}] * 20, *[{"reward": 1.0, "reward_std": 0.0}] * 20), id="saturated"),
        pytest.param(steps(*[{"rewards/Format/mean": 1.0}] * 20), id="a saturated format reward"),
        pytest.param(steps(*[{"loss": -0.0, "completions/clipped_ratio": 1.0}] * 20), id="all truncated"),
        pytest.param(steps({}, {"grad_norm": NAN}, first=8) + healthy(9), id="a new run after a bad one"),
    ],
)
def test_a_healthy_curve_raises_no_alarm(ask, text):
    assert alarms(ask(text)) == []


@pytest.mark.parametrize(
    ("text", "cause", "step"),
    [
        (steps({}, {}, {"grad_norm": NAN}, {"grad_norm": NAN, "kl": NAN}), "non_finite_gradient", 3),
        (steps({}, {"grad_norm": 1.0}, {"grad_norm": 1.0, "kl": NAN}), "non_finite_gradient", 2),
        (steps({}, {"loss": NAN, "grad_norm": NAN}), "non_finite_loss", 2),
        (steps({}, *[{"grad_norm": 0.73125418}] * 12), "non_finite_gradient", 3),
        (steps({}, *[{"reward": NAN, "reward_std": NAN}] * 3), "non_finite_reward", 2),
        (steps({}, *[{"grad_norm": 0.0, "frac_reward_zero_std": 0.0}] * 3), "no_gradient", 2),
        (steps(*[{}] * 30, *[FLAT] * 10), "reward_collapse", 31),
        (steps(*[{"grad_norm": 1.0}] * 30, *[{"grad_norm": 1.0, "reward": 0.01}] * 10), "reward_collapse", 31),
        (steps(*[{}] * 30, *[FLAT | {"reward": 0.3}] * 10), "no_reward_spread", 31),
        (steps(*[{"frac_reward_zero_std": 1.0}] * 6), "no_reward_spread", 1),
        (steps(*[FLAT] * 450), "no_reward_spread", 1),
        (steps(*[FLAT | {"completions/clipped_ratio": 1.0}] * 16), "truncated_completions", 1),
        (steps({}, *[MOSTLY_FLAT | {"completions/clipped_ratio": 0.97}] * 3), "no_gradient", 2),
    ],
    ids=range(13),
)
def test_a_fault_in_the_metrics_is_named_with_its_first_step(ask, text, cause, step):
    finding = alarm(ask(text))
    assert (finding.cause, finding.step) == (cause, step)


@pytest.mark.parametrize(("fp16", "count"), [(True, 0), (False, 1)])
def test_a_dropped_update_is_an_alarm_only_without_loss_scaling(ask, fp16, count):
    logged = f"[INFO:swift] args: RLHFArguments(\nbeta=0.04,\nfp16={fp16},\n)\n"
    assert len(alarms(ask(logged + steps({}, {"grad_norm": NAN}, {})))) == count


def test_sparse_logging_and_missing_step_numbers_are_owned_up_to(ask):
    assert "are from step 5" in said(alarm(ask(healthy(1, first=5) + steps({"grad_norm": NAN}, first=10))))
    assert "counted from its metric lines" in said(alarm(ask("{'loss': 0.1, 'grad_norm': nan, 'epoch': 0.1}\n")))


def test_tensors_and_none_in_a_line_do_not_hide_its_figures(ask):
    line = (
        "{'loss': 0.0, 'grad_norm': tensor(1.41421356, device='cuda:0'), 'kl': None, 'global_step/max_steps': '9/20'}"
    )
    assert alarm(ask(line)).step == 9


def test_a_log_that_stops_in_training_says_what_it_cannot_show(ask):
    answer = ask(healthy(3))
    assert (answer.findings, answer.last_step, answer.finished) == ((), 3, False)
    assert "up to step 3" in answer.summary
    assert "grpo-trace attach" in answer.summary


def test_an_infinite_reward_among_completions_is_of_the_whole_job(ask):
    table = {"step": ["3"] * 2, "prompt": ["p"] * 2, "completion": ["a", "b"], "Judge": [1.0, math.inf]}
    finding = alarm(ask(json.dumps(table | {"advantages": [0.0, 0.0]}) + "\n"))
    assert (finding.ranks, "the job got NaN or infinity from the reward Judge" in finding.summary) == ((), True)
