"""Faults that a log shows in other ways than by a curve or a rank's traceback, and their healthy look-alikes."""

import re

import pytest
from msgspec.structs import replace

from grpo_trace.console import PREFIX
from grpo_trace.i18n import reworded, tr
from grpo_trace.i18n.finding_text import describe, describe_briefly, describe_change
from lab.recording import SUFFIX, replay_recording
from tests.explain.answers import alarm, alarms, said
from tests.explain.log_lines import SITE, healthy, start_up, summary, traceback
from tests.support.language import in_language
from tests.support.stored import RECORDINGS

FINISHED = "{'train_runtime': 9.1, 'train_loss': 0.1}\n"
UNKNOWN = "2026-12-25 10:00:00,123 - ERROR - the sandbox pool is exhausted\n"
SIGTERM = "W1225 10:50:00.000 1 api.py:7] Received 15 death signal, shutting down\n"
IN_THE_SCRIPT = traceback(None, "TypeError: bool_ is not JSON serializable", [("/job/train.py", 90, "save")])
IN_A_CHECKER = traceback(None, "TimeoutError: too slow", [(f"{SITE}/math_verify/grader.py", 7, "compare")], top=())
IN_THE_ENGINE = [(f"{SITE}/vllm/v1/engine/core.py", 70, "run_engine_core")]
ENGINE_START = "INFO 12-25 10:00:00 [core.py:61] Initializing a V1 LLM engine (v0.11.0) with config\n"


@pytest.mark.parametrize("rest", [FINISHED + IN_THE_SCRIPT, IN_THE_SCRIPT + FINISHED], ids=["in order", "buffered"])
def test_a_traceback_after_training(ask, rest):
    finding = alarm(ask(healthy(3, total=3) + rest))
    assert (finding.location.line, "Training had finished" in finding.why) == (90, True)


@pytest.mark.parametrize("line", [UNKNOWN, "TimeoutError: no reply\n", "fatal error: ring buffer is full\n"])
def test_an_unknown_error_is_an_alarm_at_the_end_and_otherwise_a_note(ask, line):
    words = line.split()[-1]
    finding = alarm(ask(healthy(2) + line))
    assert (finding.cause, finding.step, words in finding.summary) == ("logged_error", 3, True)
    for log in (line + healthy(2), line + healthy(2) + line, healthy(2) + FINISHED + line):
        [note] = ask(log).findings
        assert (note.severity, words in said(note)) == ("info", True)
    assert "No fault" not in ask(healthy(2) + FINISHED + line).summary


@pytest.mark.parametrize(
    "line",
    [
        "/x/y.py:3: UserWarning: Error: this option is deprecated",
        "WARNING 12-25 10:00:00 [cuda.py:9] Failed to import a kernel: ImportError: no such module",
        "E0000 00:00:1.2 7 cuda_dnn.cc:8] Unable to register cuDNN factory: one has already been registered",
        "So the standard error is 0.3, and the ERROR in my sum was a sign.",
        "ddp_timeout=1800,",
    ],
)
def test_a_harmless_line_is_no_finding(ask, line):
    assert ask(healthy(2) + line + "\n").findings == ()


def test_an_unknown_error_is_shown_beside_an_exit_that_has_no_traceback(ask):
    answer = ask(healthy(2) + UNKNOWN + summary([-15, 3], first=1))
    assert (alarm(answer).cause, "sandbox pool" in answer.findings[1].summary) == ("exit_code", True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("subprocess.CalledProcessError: Command '['python', 'grpo.py']' died with <Signals.SIGKILL: 9>.", "killed"),
        ("srun: error: gpu1: task 0: Exited with exit code 1", "logged_error"),
        ("run.sh: line 9: torchrun: command not found", "logged_error"),
    ],
)
def test_a_launchers_or_a_shells_last_word(ask, line, cause):
    assert alarm(ask(f"{healthy(2)}{line}\n")).cause == cause


def test_a_start_that_failed_is_only_a_note_once_another_has_trained(ask):
    [note] = ask(traceback(0, "KeyError: 'path'") + healthy(5, trainer="trl")).findings
    assert (note.severity, "KeyError" in note.why) == ("info", True)


def test_a_checkers_caught_error_is_a_note_once_there_are_steps(ask):
    [note] = ask(healthy(2) + IN_A_CHECKER).findings
    assert (note.severity, "too slow" in note.summary) == ("info", True)
    assert alarm(ask(IN_A_CHECKER)).kind == "learning"


def test_an_error_that_the_users_code_caught_in_the_first_step_is_a_note(ask):
    caught = traceback(None, "TypeError: no action", [("/job/env.py", 47, "update")], top=())
    stall, note = ask("Training Progress:   0%|   | 0/9 [00:00<?, ?it/s]\n" + caught).findings
    assert (stall.kind, note.severity, note.location.line) == ("stall", "info", 47)


def test_a_traceback_that_was_logged_as_a_warning_is_no_crash(ask):
    lines = traceback(None, "ImportError: no vllm._C", IN_THE_ENGINE, top=()).splitlines()
    assert alarms(ask("".join(f"WARNING 12-25 10:00:00 [cuda.py:9] {line}\n" for line in lines))) == []


def test_the_engines_own_error_is_named_and_not_its_clients(ask):
    own = traceback(None, "KeyError: 'lm_head.weight'", IN_THE_ENGINE, top=())
    passed_on = traceback(0, "RuntimeError: Engine core initialization failed. See root cause above.")
    finding = alarm(ask(own + passed_on))
    assert ("KeyError" in finding.summary, finding.location.line, finding.ranks) == (True, 70, (0,))


def test_a_dead_workers_last_line_is_shown_beside_its_callers_error(ask):
    died = traceback(None, "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.")
    crash, note = ask(healthy(2) + "(Worker pid=7) Fatal Python error: Segmentation fault\n" + died).findings
    assert (crash.cause, "Segmentation fault" in note.summary) == ("worker_died", True)


def test_a_remote_tasks_error_is_named_through_ray_and_hydra(ask):
    wrapper = "ray.exceptions.RayTaskError(ValueError): ray::TaskRunner.run() (pid=7, ip=192.0.2.1)"
    outer = traceback(None, wrapper, [(f"{SITE}/verl/trainer/main_ppo.py", 30, "main")], top=())
    inner = '  File "/job/reward.py", line 8, in compute_score\n    int(text)\nValueError: invalid literal\n'
    finding = alarm(ask(healthy(2) + "Error executing job with overrides: []\n" + outer + inner))
    assert (finding.summary.endswith("failed with ValueError"), finding.location.line) == (True, 8)


def test_a_key_that_a_reward_looks_up_is_a_missing_column(ask):
    log = traceback(1, "KeyError: 'gold'").replace("line_41()", 'kwargs["gold"]')
    assert (alarm(ask(log)).cause, alarm(ask(traceback(1, "KeyError: 'gold'"))).cause) == (
        "missing_column",
        "exception",
    )


@pytest.mark.parametrize(
    ("first", "count", "severities"), [(65536, 2, []), (65536, 6, ["info"]), (65536, 15, ["warning"])]
)
def test_a_loss_scale_may_fall_at_the_start_but_not_to_nothing(ask, first, count, severities):
    line = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {}, reducing to {}\n"
    falls = "".join(line.format(first >> n, first >> n + 1) * 2 for n in range(count))
    assert [finding.severity for finding in ask(falls + healthy(2)).findings] == severities


@pytest.mark.parametrize(("drawn", "is_alarm"), [("2:03:00", True), ("0:03:40", False)])
def test_the_bar_that_is_drawn_at_ctrl_c_shows_how_long_it_stood(ask, drawn, is_alarm):
    last = f"Train:   1%|▏    | 3/500 [{drawn}<9:00:00, 60s/it]\n"
    found = alarms(ask(healthy(3) + traceback(0, "KeyboardInterrupt") + last))
    assert [(finding.kind, finding.step, "2.0 h" in finding.summary) for finding in found] == [
        ("stall", 4, True)
    ] * is_alarm


def test_a_time_of_day_before_the_last_step_shows_no_silence(ask):
    line = "INFO 12-25 08:00:00 [worker.py:1] Sleep mode freed 20 GiB\n"
    assert alarm(ask(line + healthy(3) + SIGTERM)).cause == "terminated"
    assert alarm(ask(healthy(3) + line + SIGTERM)).kind == "stall"


def test_an_engine_that_has_come_up_is_no_hang(ask):
    assert alarm(ask(ENGINE_START)).evidence["stage"] == "engine"
    assert (
        alarms(ask(ENGINE_START + "INFO init engine (profile, create kv cache, warmup model) took 9 seconds\n")) == []
    )


@pytest.fixture(scope="module")
def stall():
    findings = replay_recording(RECORDINGS / f"scorer-silent{SUFFIX}")
    return replace(next(each for each in findings if each.kind == "stall"), severity="warning", status="open")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_our_own_verdict_and_kill_are_taken_over(ask, tmp_path, stall, language):
    with in_language(language):
        printed = f"\n{describe_change(None, stall, tmp_path)}\n{PREFIX}{tr('kill.ending')}\n"
        words = reworded(stall).summary
    [finding] = ask(start_up() + healthy(2) + printed + SIGTERM + summary([-15, -15], first=0)).findings
    assert (finding.kind, finding.severity, finding.summary, finding.step) == ("stall", "critical", words, stall.step)
    assert (finding.location.line, finding.source) == (stall.location.line, stall.source)
    assert (finding.ranks, finding.waiting) == (stall.ranks, stall.waiting)
    assert "--on-stall kill" in finding.why
    assert f"grpo-trace report {tmp_path}" in finding.advice


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_jobs_last_lines_take_nothing_from_our_own_verdict(ask, tmp_path, stall, language):
    wording = replace(stall.wording, why=stall.wording.why * 2, ruled_out=stall.wording.why)
    ended = replace(stall, wording=wording, severity="critical", ended_job=True, restart_helps="yes")
    with in_language(language):
        in_full, in_brief = f"\n{describe(ended, tmp_path)}\n", f"\n{describe_briefly(ended, tmp_path)}\n"
        labels = [tr(f"label.{name}") for name in ("where", "why", "ruled_out", "next", "done", "restart", "more")]
        kill = f"{PREFIX}{tr('kill.ending')}\n"
    assert re.findall(r"^  (\S.*?)  ", in_full, re.MULTILINE) == labels
    log = start_up() + healthy(2) + in_full + kill + SIGTERM + summary([-15, -15], first=0)
    [once], [twice] = ask(log).findings, ask(log + in_brief).findings
    assert said(twice) == said(once)
    assert f"grpo-trace report {tmp_path}" in once.advice


def test_our_own_verdict_is_dropped_once_it_was_resolved(ask, tmp_path, stall):
    resolved = tr("label.was", summary=reworded(stall).summary)
    assert ask(healthy(2) + f"{describe_change(None, stall, tmp_path)}\n{resolved}\n").findings == ()


def test_a_reports_command_is_checked_against_its_version(ask):
    command = (
        "swift rollout --model m\n\nswift rlhf \\\n  --rlhf_type grpo \\\n  # --top_k 1 \\\n  --use_vllm true \\\n"
    )
    report = f"Is this right?\n```\n{command}  --vllm_tensor_parallel_size 2\n```\nName: ms_swift\nVersion: 3.5.1\n"
    assert alarm(ask(report)).evidence["fault"] == "one_seed"
    assert "only its command and version were checked" in ask(report.replace("3.5.1", "4.6.0")).summary


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("My GRPO run hangs after five hours.", [("stall", "warning")]),
        ("GRPO 训练中 grad_norm 一直为 0", [("learning", "warning")]),
        ("With GRPO the reward is always 0.", [("learning", "warning")]),
        ("With GRPO the loss is always 0.", [("learning", "info")]),
        ("With GRPO the reward is 0.4, and there is no NaN.", []),
        ("My browser hangs.", []),
    ],
)
def test_a_reports_words_are_passed_on_as_unconfirmed(ask, words, found):
    assert [(finding.kind, finding.severity) for finding in ask(words).findings] == found
    assert ask(words + "\n" + healthy(2)).findings == ()
