import json
import os
import shutil
import sys
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from grpo_trace.cli.checks import machine, software
from grpo_trace.cli.checks.all_checks import Request, run_checks
from grpo_trace.cli.checks.job_command import read_command
from grpo_trace.cli.checks.job_python import JobPython
from lab.nvml import Card, StandIn
from tests.support.jobs import grpo_trace
from tests.support.otlp import OtlpReceiver
from tests.support.swift import installation
from tests.support.webhook import WebhookReceiver

TORCH = """
from types import SimpleNamespace as Some
__version__, _C, version = "2.4.0", Some(_nccl_version=1), Some(cuda="12.4", hip=None)
cuda = Some(nccl=Some(version=lambda: (2, 20, 5)), is_available=lambda: True, device_count=lambda: 2)
"""


class Environment:
    """One that is not ours. Its `swift` leaves a mark if it is ever run."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.packages, self.swift = next(folder.glob("lib/*/site-packages")), folder / "bin" / "swift"
        self.mark = folder / "trained"
        self.swift.write_text(f"#!{folder}/bin/python\nopen({str(self.mark)!r}, 'w')\n")
        self.swift.chmod(0o755)
        self.path = f"{folder}/bin:{os.defpath}"

    def install(self, name, version, files):
        metadata = {f"{name.replace('-', '_')}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n"}
        for file, text in (files | metadata).items():
            (self.packages / file).parent.mkdir(parents=True, exist_ok=True)
            (self.packages / file).write_text(text)

    def checks(self, **options):
        return {check.name: check for check in run_checks(Request([str(self.swift)], **options)).checks}


@pytest.fixture
def theirs(tmp_path):
    environment = Environment(tmp_path / "env")
    environment.install("torch", "2.4.0", {"torch/__init__.py": TORCH})
    return environment


def doctor(*arguments, **variables):
    done = grpo_trace("doctor", *map(str, arguments), **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) if "--json" in arguments else done.stdout


@pytest.mark.swift
def test_every_hook_matches_the_real_ms_swift_and_its_recorder_answers():
    answer = doctor("--json", "--", installation().executable, "rlhf", "--rlhf_type", "grpo")
    checks = {check["name"]: check for check in answer["checks"]}
    assert [checks[name]["status"] for name in ("python", "recorder", "hooks", "command")] == ["ok"] * 4, checks
    assert {"rollout", "reward", "weight_sync", "backward"} <= set(checks["hooks"]["evidence"]["phases"])
    assert answer["environment"]["versions"]["ms-swift"] == installation().version


def test_a_command_is_checked_in_its_own_environment_and_never_run(theirs):
    theirs.install("ms-swift", "9.0.0", {"swift/utils/utils.py": "def import_external_file(): pass"})
    flags = "--rlhf_type grpo --top_k 1 --seed 1 --seed 2 --hub_token hunter2hunter2 --external_plugins gone.py"
    answer = doctor("--json", "--", "env", f"PATH={theirs.path}", "NPROC_PER_NODE=4", "swift", "rlhf", *flags.split())
    said = " ".join(f"{finding['summary']} {finding['why']}" for finding in answer["findings"])
    for words in ("gone.py", "sees 2 GPUs", "torch 2.4.0", "add_version_to_work_dir", "left for rollout, reward"):
        assert words in said
    assert {"greedy_sampling", "repeated_flag"} <= {finding["cause"] for finding in answer["findings"]}
    assert all(check["fix"] for check in answer["checks"] if check["status"] == "failed")
    assert answer["environment"]["versions"].items() >= {"cuda": "12.4", "nccl": "2.20.5", "ms-swift": "9.0.0"}.items()
    assert "hunter2" not in str(answer)
    assert not theirs.mark.exists()


@pytest.mark.parametrize(
    ("torch", "words", "deadline"),
    [
        ("import time\ntime.sleep(999)", "The import was at __init__.py:2", 4),
        ("import os; os.abort()", "died while importing torch: SIGABRT", 60),
        ("import cudnn", "torch does not import: ModuleNotFoundError: No module named 'cudnn'", 60),
    ],
)
def test_an_import_that_hangs_crashes_or_fails_is_told_with_a_fix(theirs, torch, words, deadline):
    theirs.install("torch", "2.4.0", {"torch/__init__.py": torch})
    check = theirs.checks(deadline=deadline)["python"]
    assert (check.status, words in f"{check.result} {check.why}", bool(check.fix)) == ("failed", True, True), check


def test_webhooks_and_the_endpoint_are_checked_and_a_message_is_sent_only_when_asked(theirs):
    with WebhookReceiver() as webhook, OtlpReceiver() as collector:
        variables = {"PATH": theirs.path, "GRPO_TRACE_WEBHOOK": webhook.url, "GRPO_TRACE_OTLP_ENDPOINT": collector.url}
        text = doctor(**variables, NCCL_DEBUG="INFO")
        assert webhook.alerts == []
        for words in ("ok    webhook", "accepts traces", "2.4.0, CUDA 12.4, NCCL 2.20.5", "NCCL_DEBUG=INFO", "kernel"):
            assert words in text
        assert webhook.SECRET not in text
        assert "项检查失败" in doctor("--send-test", "--lang", "zh", **variables)
        assert len(webhook.alerts) == 1


@pytest.mark.parametrize(
    ("torch", "value", "is_told"), [("2.8.0", "1", True), ("2.8.0", "0", False), ("2.16.0", "1", False)]
)
def test_a_blocking_wait_is_named_where_it_blinds_the_recorder(torch, value, is_told):
    found = JobPython(versions={"torch": torch}, nccl="2.27.3", serves=True, is_done=True)
    job = SimpleNamespace(python="python", words=(), variables={"NCCL_BLOCKING_WAIT": value})
    [check] = (check for check in software.checks(job, found, 1) if check.name == "recorder")
    assert check.status == ("failed" if is_told else "ok")


@pytest.mark.skipif(not shutil.which("gcc"), reason="the stand-in for NVML needs gcc")
def test_the_cards_are_listed_and_a_bad_one_is_a_finding(theirs, tmp_path):
    nvml = StandIn.build(tmp_path / "nvml", [Card(uuid="GPU-a"), Card(uuid="GPU-b", ecc_uncorrected=3)])
    text = doctor(**nvml.environment({"PATH": theirs.path}), TORCH_FR_BUFFER_SIZE="0")
    for words in (
        "2 \N{MULTIPLICATION SIGN} Synthetic GPU (80.0 GiB)",
        "GPU 1 (GPU-b) has had 3",
        "Unset TORCH_FR_BUF",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("size", "free", "fix"), [(64, 64, "doctor.shm.enlarge"), (4096, 1, "doctor.shm.clear"), (4096, 4096, None)]
)
def test_a_small_or_full_shm_fails(monkeypatch, size, free, fix):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(size << 20, 0, free << 20))
    assert [one.key for one in machine.check_shm().fix] == [fix] * bool(fix)


def test_the_python_is_that_of_the_command_or_else_of_swift_on_the_path(theirs, monkeypatch):
    their_python = str(theirs.swift.with_name("python"))
    assert read_command(["bash", "-c", f"A=1 {theirs.swift} rlhf \\\n --top_k 1"]).python == their_python
    assert read_command([sys.executable, "train.py"]).python == sys.executable
    monkeypatch.setenv("PATH", f"{theirs.path}:{Path(sys.executable).parent}")
    assert [read_command(command).python for command in ([], ["bash", "run.sh"])] == [their_python] * 2
    assert read_command(["swfit", "rlhf"]).missing == "swfit"


def test_a_shells_export_and_cd_are_followed(theirs):
    script = f"export PATH={theirs.path}:$PATH; cd project && swift rlhf --external_plugins plugin.py"
    job = read_command(["bash", "-c", script])
    assert (job.python, job.missing) == (str(theirs.swift.with_name("python")), "")
    assert job.variables["PATH"] == f"{theirs.path}:{os.environ['PATH']}"
    assert "plugin.py" not in grpo_trace("doctor", "--", "bash", "-c", script).stdout


def test_no_file_of_the_working_directory_is_run(theirs, tmp_path):
    (tmp_path / "platform.py").write_text("open('ran', 'w')")
    done = grpo_trace("doctor", "--", str(theirs.swift), "rlhf", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "ran").exists()) == (0, False)


@pytest.mark.parametrize("arguments", [["--check-url", "scorer:8000"], ["http://a:s3cret@host"], ["--send-test"]])
def test_bad_usage_exits_2_and_repeats_no_secret(arguments):
    done = grpo_trace("doctor", *arguments)
    assert (done.returncode, done.stderr.count("\n"), "s3cret" in done.stderr) == (2, 1, False)
