"""Faults that a run of 30 to 80 steps must show, and their healthy look-alikes."""

import random
from types import SimpleNamespace

import pytest

from grpo_trace.diagnosis.learning.reward_names import is_auxiliary, is_task
from grpo_trace_model.observations import JobEnded, StepDigest
from grpo_trace_probe.http_requests import _says_it_failed
from tests.learning.training import Training, varied


def zero(group, member):
    return 0.0


def finished(job, total=None):
    digest = StepDigest(**job.subject(0), step=None, start=0, phases=(), total_steps=total or job.step - 1)
    job.observe(digest, JobEnded(time=job.now, code=0))
    return job


@pytest.mark.parametrize(
    ("rewards", "cause"),
    [
        ({"Judge": zero}, "constant_reward"),
        ({"Judge": lambda group, member: float(group % 2)}, "constant_reward"),
        ({"Judge": zero, "Format": varied}, "constant_reward"),
        ({"Accuracy": lambda *_: 1.0, "Judge": varied}, "constant_reward"),
        ({"Judge": zero, "Format": lambda group, member: min(group / 100, 1) * (member + 6) / 9}, "reward_hacking"),
        ({"Boxed": lambda *_: None, "Format": varied}, "missing_rewards"),
        ({"Boxed": lambda group, member: None if group % 4 else member / 10, "Format": varied}, "missing_rewards"),
    ],
    ids=range(7),
)
def test_what_may_yet_come_right_is_an_alarm_once_the_run_has_finished(rewards, cause):
    job = Training(batch=4).steps(40, rewards=rewards)
    assert job.alarms == []
    assert finished(job).alarm.cause == cause


@pytest.mark.parametrize(
    ("rewards", "steps", "total"),
    [
        pytest.param({"Judge": zero}, 40, 500, id="stopped early"),
        pytest.param({"Judge": zero}, 10, 10, id="a test of the set-up"),
        pytest.param({"Judge": varied, "Format": zero}, 40, 40, id="a format that is never met"),
        pytest.param({"Judge": varied, "Printer": zero, "Format": varied}, 40, 40, id="a function that only prints"),
        pytest.param({"Accuracy": varied, "Format": lambda *_: 1.0}, 40, 40, id="a constant mean"),
    ],
)
def test_a_sound_run_may_end_with_a_flat_reward(rewards, steps, total):
    assert finished(Training(batch=4).steps(steps, rewards=rewards), total).alarms == []


def test_the_only_score_of_the_answer_cannot_skip_every_prompt():
    alarm = Training(batch=4).steps(13, rewards={"Accuracy": lambda *_: None, "Format": varied}).alarm
    assert (alarm.cause, alarm.location.line) == ("missing_rewards", 7)


def test_functions_for_several_tasks_get_no_note_for_each_gap():
    def for_task(is_rare):
        return lambda group, member: member / 10 if (group % 16 == 0) == is_rare else None

    job = finished(Training().steps(80, rewards={"Math": for_task(False), "Code": for_task(True)}))
    assert job.changes == []


@pytest.mark.parametrize(("surprise", "cause"), [(0.2, "reward_collapse"), (1.0, "truncated_completions")])
def test_a_policy_that_its_first_update_broke_is_not_blamed_on_the_limit(surprise, cause):
    job = Training(batch=8).steps(1, {"surprise": 1.5})
    job.steps(70, {"surprise": surprise}, rewards={"Judge": zero}, truncated=True)
    assert (job.alarm.cause, job.alarm.step) == (cause, 2)
    assert ("learning rate" in job.alarm.advice) == (cause == "reward_collapse")


@pytest.mark.parametrize(("solved", "causes"), [(0.5, ["entropy_collapse"]), (0.97, [])])
def test_entropy_that_is_spent_before_the_task_is_solved(solved, causes):
    chance, job = random.Random(0), Training(batch=4)
    job.steps(20, rewards={"Judge": lambda *_: float(chance.random() < 0.25)})
    settled = {"Judge": lambda group, member: float(random.Random(group).random() < solved)}
    job.steps(40, {"surprise": 0.07}, rewards=settled)
    assert [alarm.cause for alarm in job.alarms] == causes


@pytest.mark.parametrize(
    ("name", "requests", "severities"), [("Grader", 0, ["warning"]), ("Grader", 2, []), ("Diversity", 0, [])]
)
def test_scores_that_do_not_follow_the_text(name, requests, severities):
    job = Training().steps(
        10, rewards={name: varied}, text=lambda member: member // 2, column=lambda *_: {"requests": requests}
    )
    assert [each.severity for each in job.findings if each.cause == "misassigned_rewards"] == severities


@pytest.mark.parametrize(
    ("body", "has_failed"),
    [
        (b'{"error": {"code": "rate_limit_exceeded"}}', True),
        (b'{"status": "error", "message": "All workers are busy"}', True),
        (b'{"error": "SyntaxError: invalid syntax"}', False),
        (b'{"error": null, "stdout": "the capacity is 4"}', False),
        (b'{"message": {"content": "The clerk is busy."}}', False),
        (False, False),
    ],
)
def test_an_error_of_the_server_inside_a_good_reply(body, has_failed):
    assert _says_it_failed(SimpleNamespace(_content=body)) == has_failed


def test_a_name_is_read_by_its_words():
    assert not any(map(is_auxiliary, ("countdown_reward", "MathEquivalence", "stage2", "information_gain")))
    assert all(map(is_auxiliary, ("xmlcount_reward_func", "ValidJSON", "len_reward", "tag_count", "FormatORM")))
    assert all(map(is_task, ("countdown_accuracy", "MathAcc", "IoU_acc", "iou_reward", "token_f1")))
