import json
import re
import shutil

import pytest

from tests.support.jobs import grpo_trace, python, starting_jobs

CRASH = python("raise ValueError('no such column')")


@pytest.fixture(scope="module")
def crashed(tmp_path_factory):
    with starting_jobs(tmp_path_factory.mktemp("crashed")) as start:
        job = start(CRASH, variables={"NCCL_DEBUG": "WARN", "UNRELATED": "x"})
        assert job.finish() == 1
    return job.run_dir


@pytest.fixture
def run_dir(crashed, tmp_path):
    return shutil.copytree(crashed, tmp_path / "run")


def rewrite(run_dir, change):
    path = run_dir / "findings.jsonl"
    finding = json.loads(path.read_text().splitlines()[-1])
    change(finding)
    path.write_text(json.dumps(finding) + "\n")


def test_the_verdict_comes_first_and_json_exits_0_whatever_was_found(crashed):
    text, as_json = grpo_trace("report", crashed), grpo_trace("report", crashed, "--json")
    assert re.match("CRASH  .*rank 0 failed with ValueError\n", text.stdout)
    assert (text.returncode, as_json.returncode, text.stderr) == (0, 0, "")
    report = json.loads(as_json.stdout)
    assert [(each["kind"], each["ranks"]) for each in report["findings"]] == [("crash", [0])]
    assert (report["format"], report["exit_code"], report["environment"]["command"]) == (1, 1, CRASH)
    assert report["environment"]["variables"]["NCCL_DEBUG"] == "WARN"
    assert "UNRELATED" not in report["environment"]["variables"]


def test_without_run_dir_the_user_is_told_where_the_run_is_and_report_finds_the_latest(jobs):
    for command, code in ((CRASH, 1), (["true"], 0)):
        job = jobs(command, run_dir=None)
        assert job.finish() == code
    [named] = re.findall(r"^grpo-trace: recording to (grpo-trace-runs/[\d-]+)$", job.stderr, re.MULTILINE)
    latest = grpo_trace("report", cwd=job.folder).stdout
    assert latest.startswith(f"No alarm.\n\nRun\n  {named}\n")
    for same in (named, f"{named}/", f"{named}/findings.jsonl", "grpo-trace-runs"):
        assert grpo_trace("report", same, cwd=job.folder).stdout == latest


def test_in_a_reused_directory_the_verdict_is_the_last_jobs(jobs, run_dir):
    job = jobs(["true"], run_dir=run_dir)
    assert job.finish() == 0
    report = job.report()
    assert (report["findings"], report["earlier_jobs"], report["exit_code"]) == ([], 1, 0)
    assert [each["kind"] for each in report["earlier_findings"]] == ["crash"]
    text = grpo_trace("report", run_dir).stdout
    assert text.startswith("No alarm.")
    assert "Earlier jobs in this directory: 1\n  CRASH" in text


def test_a_failed_command_without_ranks_is_not_called_healthy(jobs):
    job = jobs(["sh", "-c", "exit 3"])
    assert job.finish() == 3
    assert "exit code 3" in grpo_trace("report", job.run_dir).stdout.splitlines()[0]


def test_files_that_went_through_windows_read_the_same(run_dir):
    before = grpo_trace("report", run_dir).stdout
    for path in (run_dir / "run.json", run_dir / "findings.jsonl"):
        path.write_text(path.read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert grpo_trace("report", run_dir).stdout == before


@pytest.mark.parametrize(
    "change",
    [
        lambda finding: finding.update(mood="grim"),
        lambda finding: finding["wording"].update(summary={"key": "crash.of_a_later_release"}),
        lambda finding: finding["wording"].update(why=[{"key": "crash.exception", "values": {"renamed": 1}}]),
    ],
    ids=["a new field", "a new message", "a message with other gaps"],
)
def test_a_finding_of_another_release_is_still_read(run_dir, change):
    rewrite(run_dir, change)
    assert "rank 0 failed with ValueError" in grpo_trace("report", run_dir).stdout.splitlines()[0]


@pytest.mark.parametrize("content", [b"not JSON\n", "{}\n".encode("utf-16"), b'{"id": "whole but wrong"}', None])
def test_findings_that_cannot_be_read_never_pass_for_no_alarm(run_dir, content):
    path = run_dir / "findings.jsonl"
    path.unlink() if content is None else path.write_bytes(content)
    assert grpo_trace("report", run_dir).stdout.startswith("findings.jsonl could not be read in full")
    assert json.loads(grpo_trace("report", run_dir, "--json").stdout)["damaged"] == [str(path)]


def test_a_run_of_which_only_the_findings_were_copied_has_its_verdict(run_dir):
    shutil.rmtree(run_dir / "nodes")
    assert grpo_trace("report", run_dir).stdout.startswith("CRASH")
