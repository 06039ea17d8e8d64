"""`doctor` on a command whose settings are in a file."""

import json
import os
from pathlib import Path

import pytest

from grpo_trace.cli.checks import command
from grpo_trace.cli.checks.config_file import MOST_BYTES
from grpo_trace.cli.checks.job_command import read_command
from grpo_trace.cli.checks.job_python import JobPython
from grpo_trace.i18n import sentence

GREEDY = "rlhf_type: grpo\ntop_k: 1  # for a test\nreward_funcs:\n  - accuracy\n  - format\nhub_token: hunter2hunter2\n"


@pytest.fixture(autouse=True)
def trainers_on_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    monkeypatch.delenv("NPROC_PER_NODE", raising=False)
    for name in ("swift", "megatron", "trl"):
        Path(name).touch(0o755)


def checked(words, content, version="4.6.0", name="job.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    job = read_command(words.split() if isinstance(words, str) else words)
    checks = list(command.checks(job, JobPython(versions={"ms-swift": version}, devices=2)))
    assert "hunter2" not in repr(checks)
    return checks


def causes(checks):
    return [check.cause for check in checks if check.status != "ok"]


@pytest.mark.parametrize(
    ("words", "content", "version"),
    [
        ("swift rlhf job.yaml", GREEDY, "4.6.0"),
        ("swift rlhf job.yaml", "\ufeff" + GREEDY.replace("\n", "\r\n"), "4.1.0.dev0"),
        ("swift rlhf job.yaml --top_k 1", "rlhf_type: grpo\ntop_k: 50\n", "4.6.0"),
        ("swift rlhf --config job.yaml --beta 0", GREEDY, "3.12.6"),
        ("megatron rlhf --use_ray true --config job.yaml", "rlhf_type: grpo\ntop_k: 9\ntrain: {top_k: 1}\n", "4.6.0"),
        (["bash", "-c", "trl grpo --config job.yaml 2>&1 | tee log"], GREEDY, "4.6.0"),
        (["bash", "-c", "swift rlhf job.yaml --top_k 1 > log"], "rlhf_type: grpo\n", "4.6.0"),
        ("trl grpo --config job.yaml", "temperature: 0.0\n", "4.6.0"),
    ],
)
def test_the_files_settings_are_judged(words, content, version):
    assert causes(checked(words, content, version)) == ["greedy_sampling"]


def test_json_is_read_too():
    content = json.dumps({"rlhf_type": "grpo", "top_k": 1}, indent="\t")
    assert causes(checked("swift rlhf job.json", content, name="job.json")) == ["greedy_sampling"]


@pytest.mark.parametrize("words", ["swift rlhf job.yaml --top-k=50", "trl grpo --top_k 50 --config job.yaml"])
def test_the_command_line_overrides_the_file_without_a_note(words):
    assert [check.status for check in checked(words, GREEDY)] == ["ok"]


def test_a_flag_typed_twice_is_still_a_note():
    (check,) = checked("swift rlhf job.yaml --top_k 20 --top_k 50", GREEDY)
    assert sentence(check.result) == "--top_k is given 2 times, and 50 overrides 20"


def test_where_the_file_wins_the_lost_flag_is_told():
    checks = checked("swift rlhf --config job.yaml --top_k 50 --beta 0", GREEDY, "3.12.6")
    assert causes(checks) == ["greedy_sampling", "repeated_flag"]
    assert sentence(checks[1].result).endswith("1 overrides 50")


def test_its_variables_and_plugins_are_checked_and_the_environment_wins():
    content = "ENV:\n  NPROC_PER_NODE: 4\nexternal_plugins: [gone.py]\n"
    said = [sentence(check.result) for check in checked("swift rlhf job.yaml", content)]
    assert said == ["the plugin gone.py does not exist", "NPROC_PER_NODE is 4, but torch sees 2 GPUs"]
    assert len(checked("env NPROC_PER_NODE=2 swift rlhf job.yaml", content)) == 1


@pytest.mark.parametrize(
    ("words", "content", "version", "says"),
    [
        ("swift rlhf other.yaml", GREEDY, "4.6.0", "other.yaml does not exist"),
        ("swift rlhf job.yaml", "seed: 1\nhub_token: hunter2hunter2: x\n", "4.6.0", "syntax error in line 2"),
        ("swift rlhf job.yaml", "seed: 1\n\ttop_k: 2\n", "4.6.0", "syntax error in line 2"),
        ("swift rlhf job.yaml", "seed: !!python/object/apply:os.abort []\n", "4.6.0", "syntax error in line 1"),
        ("swift rlhf job.yaml", "hub_token: *hunter2\n", "4.6.0", "line 1: found undefined alias"),
        ("swift rlhf job.yaml", "hub_token: !hunter2\n", "4.6.0", "syntax error in line 1"),
        ("swift rlhf job.yaml", "hub_token: !hunter2!x\n", "4.6.0", "syntax error in line 1"),
        ("swift rlhf job.yaml", "use_vllm: !!bool hunter2\n", "4.6.0", "cannot be read"),
        ("swift rlhf job.yaml", "day: !!timestamp hunter2\n", "4.6.0", "cannot be read"),
        ("swift rlhf job.yaml", GREEDY.encode("utf-16"), "4.6.0", "not saved as UTF-8"),
        ("swift rlhf job.yaml", "--top_k 1\n", "4.6.0", "holds no settings"),
        ("swift rlhf job.yaml", "", "4.6.0", "holds no settings"),
        ("swift rlhf job.yaml", "day: 2026-13-45\n", "4.6.0", "cannot be read"),
        pytest.param("swift rlhf job.yaml", "#" * (MOST_BYTES + 1), "4.6.0", "larger than 1 MiB", id="large"),
        ("swift rlhf job.yaml", "seed: 1\n", "3.12.6", "ms-swift 3.12.6 does not read job.yaml"),
        ("swift rlhf --config job.yaml", "seed: 1\n", "4.6.0", "ms-swift 4.6.0 does not read job.yaml"),
    ],
)
def test_a_file_that_the_trainer_would_not_read_fails_with_its_cause(words, content, version, says):
    (check,) = checked(words, content, version)
    assert (check.status, bool(check.fix)) == ("failed", True)
    assert says in sentence(check.result)


def test_a_file_that_only_the_shell_can_find_is_said_to_be_unchecked():
    (check,) = checked(["bash", "-c", "cd project && swift rlhf job.yaml --seed 1"], GREEDY)
    assert (check.status, check.result.key) == ("note", "doctor.config.out_of_reach")


def test_aliases_are_not_expanded():
    levels = [f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, 30)]
    assert causes(checked("swift rlhf job.yaml", "\n".join(["l0: &l0 1", *levels, GREEDY]))) == ["greedy_sampling"]
