"""The verdict on training, and the rules on collapse and hacking, from curves whose truth is known."""

import random

import pytest

from grpo_trace.diagnosis.checkpoints.advice import with_checkpoints
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.progress import progress_of
from grpo_trace.diagnosis.learning.series import Series, Track
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.rules.learning import outcome
from grpo_trace.i18n import sentence, sentences
from grpo_trace_model.logs import LoggedStep, StepsLogged
from grpo_trace_model.observations import CheckpointSaved
from grpo_trace_model.signals import Evaluation, EvaluationSeen, RewardColumn, Rollout, RolloutSeen
from grpo_trace_probe.signals.repetition import repetition
from tests.learning.curves import FAILING, HEALTHY, Run
from tests.learning.training import Training


def turns(before, after, at=60, over=1):
    return lambda step: before + (after - before) * min(max((step - at + 1) / over, 0), 1)


SLOW_TRADE = {"accuracy": turns(0.5, 0.03, 33, 20), "format": turns(0.3, 1.5, 33, 25)}


def logged(rewards, steps=100, every=1, noise=0.03, evaluation=None, **figures):
    """Each figure is a function of the step. A reward of exactly 0 or 1 has no noise."""
    chance, state = random.Random(0), LearningState()
    for step in range(every, steps + 1, every):
        means = [reward(step) for reward in rewards.values()]
        means = [mean if mean in (0, 1) else mean + chance.gauss(0, noise) for mean in means]
        others = {name: figure(step) for name, figure in figures.items()}
        line = LoggedStep(step, reward=sum(means), reward_names=tuple(rewards), reward_means=tuple(means), **others)
        evaluations = (LoggedStep(step, reward=evaluation(step)),) if evaluation and step % 10 == 0 else ()
        state.observe(StepsLogged(time=0, source="log", steps=(line,), evaluations=evaluations))
    return state


def alarm_of(state):
    found = outcome.judge(state)
    return found if found and found.severity != "info" else None


def said(verdict):
    wording = verdict.wording
    return " ".join([sentence(wording.summary), sentences(wording.why), sentences(wording.advice)])


RISES, LEVEL, ZERO, ONE = turns(0.2, 0.8, 1, 50), turns(0.6, 0.6), turns(0, 0), turns(1, 1)


@pytest.mark.parametrize(
    ("reward", "steps", "every", "verdict"),
    [
        (RISES, 100, 1, "improving"),
        (RISES, 100, 5, "improving"),
        (RISES, 7, 1, "too_early"),
        (LEVEL, 15, 1, "too_early"),
        (LEVEL, 100, 1, "flat"),
        (turns(0.8, 0.6, 1, 100), 100, 1, "worse"),
        (lambda step: min(RISES(step), turns(0.8, 0.5, 80)(step)), 100, 1, "worse"),
        (lambda step: 0.9 if step < 30 else turns(0.4, 0.7, 30, 70)(step), 100, 1, "improving"),
        (turns(-1, -3), 100, 1, "worse"),
    ],
)
def test_the_verdict_follows_the_reward(reward, steps, every, verdict):
    assert progress_of(logged({"score": reward}, steps, every).series).verdict == verdict


@pytest.mark.parametrize("correlation", [0, 0.6])
def test_the_uncertainty_covers_the_true_change_though_the_noise_is_correlated(correlation):
    chance, covered = random.Random(1), 0
    for _ in range(200):
        series, noise = Series(), 0
        for step in range(1, 121):
            noise = correlation * noise + chance.gauss(0, 0.05)
            series.reward.add(step, 0.5 + noise)
        progress = progress_of(series)
        covered += abs(progress.change) <= progress.uncertainty
    assert covered >= 190  # an interval that took the steps for independent would cover 80%


@pytest.mark.parametrize(
    ("state", "cause", "steps"),
    [
        (lambda: logged({"score": turns(0.87, 0.05)}), "reward_collapse", [60]),
        (lambda: logged({"score": turns(0.8, 0.4)}, truncated=turns(0, 1, 55, 4)), "reward_collapse", [55, 56]),
        (lambda: logged({"score": turns(0.8, 0.4)}, length=turns(300, 4)), "reward_collapse", [60]),
        (lambda: logged({"score": turns(-0.2, -3)}, kl=turns(0.1, 4)), "reward_collapse", [60]),
        (lambda: logged({"score": LEVEL}, kl=turns(0.05, 40)), "kl_explosion", [60]),
        (lambda: logged({"score": LEVEL}, grad_norm=turns(0.5, 400)), "gradient_explosion", [60]),
        (lambda: logged({"score": LEVEL}, entropy=turns(1, 0.01)), "entropy_collapse", [60]),
        (lambda: logged({"accuracy": turns(0.7, 0.1), "judge": turns(0.2, 0.9)}), "reward_hacking", [60]),
        (lambda: logged({"accuracy": ZERO, "format": RISES}, steps=500), "reward_hacking", [1]),
        (lambda: logged({"a": ZERO, "b": RISES}, length=turns(300, 5, 30)), "reward_hacking", [30]),
        (lambda: logged({"score": RISES}, length=turns(300, 1)), "empty_completions", [60]),
        (lambda: logged({"score": RISES}, evaluation=turns(0.6, 0.3, 50, 50)), "evaluation_fell", range(50, 71)),
        (lambda: logged(SLOW_TRADE, steps=62, noise=0.09), "reward_hacking", range(28, 43)),
    ],
    ids=range(13),
)
def test_a_fault_is_named_and_dated(state, cause, steps):
    alarm = alarm_of(state())
    assert alarm.cause == cause
    assert alarm.step in steps


@pytest.mark.parametrize(
    "state",
    [
        pytest.param(lambda: logged({"score": turns(0.9, 0.35)}, length=turns(200, 500)), id="a harder stage"),
        pytest.param(lambda: logged({"accuracy": LEVEL}, length=turns(300, 1)), id="answers of one token"),
        pytest.param(lambda: logged({"accuracy": LEVEL}, truncated=turns(0, 1)), id="longer, as accurate"),
        pytest.param(lambda: logged({"score": RISES}, entropy=turns(1, 0.01, 1, 50)), id="entropy spent on reward"),
        pytest.param(lambda: logged({"accuracy": ZERO, "format": RISES}), id="the format comes first"),
        pytest.param(lambda: logged({"accuracy": RISES, "format": ZERO}, steps=500), id="a format that is never met"),
        pytest.param(lambda: logged({"score": RISES, "overlong": ZERO}, length=turns(300, 9)), id="no penalty due"),
        pytest.param(lambda: logged({"accuracy": turns(0.2, 0.9), "length": turns(0.7, 0.1)}), id="it thinks longer"),
        pytest.param(lambda: logged({"score": RISES}, kl=lambda step: 900 if step == 99 else 0.1), id="a spike"),
        pytest.param(lambda: logged({"score": RISES}, evaluation=RISES), id="evaluation follows"),
    ],
)
def test_a_healthy_pattern_raises_no_alarm(state):
    assert alarm_of(state()) is None


def test_a_collapse_tells_what_changed_first_and_the_checkpoint_before_that():
    def rate(step):
        return 1e-3 if step == 57 else 1e-6

    state = logged({"score": turns(0.8, 0.1, 61)}, learning_rate=rate, kl=turns(0.1, 6, 58))
    job = JobState()
    for step in (40, 50, 60):
        job.observe("node", CheckpointSaved(time=0, pid=1, path=f"/out/checkpoint-{step}", step=step))
    (verdict,) = with_checkpoints(job, [alarm_of(state)])
    text = said(verdict)
    assert text.startswith("step 57: the reward fell")
    assert (
        text.index("at step 57: the learning rate jumped") < text.index("step 58, the KL") < text.index("step 61, the")
    )
    assert "Resume from /out/checkpoint-50" in text


def test_a_reward_that_rises_as_completions_run_to_the_limit_is_a_note_unless_it_checks_the_answer():
    def judged(name):
        return outcome.judge(logged({name: RISES}, 50, truncated=turns(0.03, 1, 6, 3)))

    assert (judged("keywords").cause, judged("keywords").severity) == ("truncated_completions", "info")
    assert "may pay for length alone" in said(judged("keywords"))
    assert judged("accuracy") is None


def creeps(before, after, at, over):
    return lambda step: before * (after / before) ** turns(0, 1, at, over)(step)


def test_entropy_spent_on_a_reward_far_below_the_best_batches_is_a_note():
    found = outcome.judge(logged({"score": turns(0.2, 0.5, 1, 40)}, noise=0.15, entropy=turns(1, 0.01, 1, 50)))
    assert (found.cause, found.severity) == ("entropy_collapse", "info")


def test_a_slow_growth_of_the_gradient_is_what_changed_first_and_not_the_entropy():
    reward, gradient = {"score": turns(0.9, 0.2, 250, 40)}, creeps(1, 80, 60, 150)
    alarm = alarm_of(logged(reward, 400, grad_norm=gradient, entropy=turns(0.6, 0.01, 1, 330)))
    assert (alarm.cause, alarm.evidence["changes"][0].name) == ("reward_collapse", "gradient_grew")
    assert 60 < alarm.step < 100


def test_an_explosion_that_has_passed_is_an_alarm_if_the_reward_is_worse_for_it():
    def kl(step):
        return min(creeps(0.05, 8, 50, 150)(step), creeps(8, 0.2, 220, 100)(step))

    assert alarm_of(logged({"score": turns(0.95, 0.8, 230, 30)}, 400, kl=kl)).cause == "kl_explosion"
    assert outcome.judge(logged({"score": RISES}, 400, kl=kl)) is None


def test_a_fall_is_a_collapse_if_completions_shrink_while_the_gradient_grows():
    reward = {"score": turns(0.8, 0.3, 150, 60)}
    both = {"length": turns(600, 110, 80, 120), "grad_norm": creeps(2, 12, 120, 80)}
    assert alarm_of(logged(reward, 400, **both)).cause == "reward_collapse"
    for name, figure in both.items():
        assert outcome.judge(logged(reward, 400, **{name: figure})).cause == "reward_fell"


def test_a_few_better_steps_after_a_collapse_are_no_recovery_yet():
    def reward(step):
        return 1 if step < 85 else turns(0.2, 0.7, 89, 10)(step)

    state = logged({"score": reward}, noise=0.01, kl=turns(0.1, 3, 83))
    assert progress_of(state.series).verdict == "worse"
    assert "has begun to recover" in said(alarm_of(state))


def test_of_five_functions_only_the_one_that_fell_is_blamed():
    alarm = alarm_of(logged({"tags": ONE, "style": LEVEL, "judge": turns(0.9, 0), "format": ONE, "unit": ZERO}))
    assert (alarm.cause, alarm.evidence["reward"]) == ("reward_collapse", "judge")
    assert [name for name in ("tags", "style", "format", "unit") if name in said(alarm)] == []


@pytest.mark.parametrize("pattern", HEALTHY)
def test_a_healthy_run_with_real_noise_raises_no_alarm_at_any_step(pattern):
    assert Run(1, pattern, steps=200).first_alarm() is None


@pytest.mark.parametrize("pattern", FAILING)
def test_a_failing_run_with_real_noise_raises_one_after_its_fault(pattern):
    run = Run(4, pattern)
    assert run.first_alarm()[0] >= run.turn


def scores(level):
    return {"Judge": lambda group, member: level + ((group * 7 + member * 3) % 11) / 500}


def test_a_live_collapse_is_one_finding_which_a_recovery_resolves():
    job = Training().steps(30, rewards=scores(0.8)).steps(30, rewards=scores(0.0))
    assert (job.alarm.cause, job.alarm.step, job.alarm.ranks) == ("reward_collapse", 31, ())
    job.steps(30, rewards=scores(0.8))
    assert [finding for finding in job.diagnosis.job.open_findings if finding.is_alarm] == []


def test_completions_that_begin_to_loop_are_an_alarm():
    rollout = {"rewards": scores(0.5), "lengths": (99, 99)}
    job = Training().steps(30, repetition=0.1, **rollout).steps(15, repetition=0.9, **rollout)
    assert (job.alarm.cause, job.alarm.step) == ("repetitive_completions", 31)


def test_a_reward_that_is_stuck_at_its_worst_is_not_called_mastered():
    job = Training().steps(8, rewards=scores(0.5) | {"Answer": lambda group, member: 0.0})
    [note] = [finding for finding in job.findings if finding.cause == "flat_reward"]
    assert [each.key for each in note.wording.advice] == ["outcome.never_earned"]


def test_repetition_is_the_share_of_repeated_4_grams():
    assert repetition([list(range(100))]) == 0
    assert repetition([[[5], [1, 2] * 50]]) == 0.98
    assert repetition([[7] * 7, []]) is None


def share(step, value, attempt=0, rank=0):
    columns = RewardColumn("a", (value, None), weight=2), RewardColumn("b", (1.0, 1.0), weight=0.5)
    rollout = Rollout(step, step, prompts=(1, 1), rewards=columns)
    return RolloutSeen(time=0, pid=1, rank=rank, attempt=attempt, rollout=rollout)


def means(track):
    return {step: total / weight for step, total, weight in zip(track.steps, track.totals, track.weights, strict=True)}


def test_the_total_is_weighted_and_evaluation_stays_apart():
    series = Series()
    series.observe(share(1, 1.0))
    series.observe(share(1, 3.0, rank=1))
    evaluation = Evaluation(1, 8, (RewardColumn("a", (9.0,), weight=2),))
    series.observe(EvaluationSeen(time=0, pid=1, rank=0, evaluation=evaluation))
    assert (means(series.reward), means(series.evaluation)) == ({1: 2.5}, {1: 18})


def test_a_resume_replaces_the_steps_that_run_again_though_nodes_are_read_in_turn():
    series = Series()
    for rank in (0, 1):
        for step, value, attempt in ((1, 1.0, 0), (2, 0.0, 0), (3, 0.0, 0), (2, 2.0, 1)):
            series.observe(share(step, value, attempt, rank))
    assert means(series.reward) == {1: 1.5, 2: 2.5}


def test_a_long_track_stays_small_and_keeps_its_mean():
    track = Track()
    for step in range(20_000):
        track.add(step, step % 2)
    assert (len(track), set(means(track).values()), track.last_step) == (625, {0.5}, 19_999)
