import json
import re
import shutil
import sys

import pytest
from wcwidth import width

from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.text.report import render
from grpo_trace_model import observations as seen
from grpo_trace_model.signals import Extremes, NonFinite, Update, UpdateSeen
from tests.support.jobs import grpo_trace, python, starting_jobs
from tests.support.stored_runs import START, Node, hung_job, stall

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
    assert (report["format"], report["exit_code"], report["environment"]["command"][:2]) == (1, 1, CRASH[:2])
    assert report["environment"]["variables"]["NCCL_DEBUG"] == "WARN"
    assert "UNRELATED" not in report["environment"]["variables"]


def test_without_run_dir_the_user_is_told_where_the_run_is_and_report_finds_the_latest(jobs):
    for command, code in ((CRASH, 1), (python("pass"), 0)):
        job = jobs(command, run_dir=None)
        assert job.finish() == code
    [named] = re.findall(r"^grpo-trace: recording to (grpo-trace-runs/[\d-]+)$", job.stderr, re.MULTILINE)
    latest = grpo_trace("report", cwd=job.folder).stdout
    assert latest.startswith("No alarm.\n\nTraining: no reward was recorded")
    assert f"\n\nRun\n  {named}\n" in latest
    for same in (named, f"{named}/", f"{named}/findings.jsonl", "grpo-trace-runs"):
        assert grpo_trace("report", same, cwd=job.folder).stdout == latest


def test_in_a_reused_directory_the_verdict_is_the_last_jobs(jobs, run_dir):
    job = jobs(python("pass"), run_dir=run_dir)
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
    (run_dir / "findings.crc.txt").unlink()  # that release would have written other checksums
    assert "rank 0 failed with ValueError" in grpo_trace("report", run_dir).stdout.splitlines()[0]


@pytest.mark.parametrize("content", [b"not JSON\n", "{}\n".encode("utf-16"), b'{"id": "whole but wrong"}', None])
def test_findings_that_cannot_be_read_never_pass_for_no_alarm(run_dir, content):
    path = run_dir / "findings.jsonl"
    path.unlink() if content is None else path.write_bytes(content)
    assert grpo_trace("report", run_dir).stdout.startswith("findings.jsonl is damaged")
    assert json.loads(grpo_trace("report", run_dir, "--json").stdout)["damaged"] == [str(path)]


def test_a_run_of_which_only_the_findings_were_copied_has_its_verdict(run_dir):
    shutil.rmtree(run_dir / "nodes")
    assert grpo_trace("report", run_dir).stdout.startswith("CRASH")


@pytest.mark.parametrize("folders", [("shared", "shared"), ("a", "b")])
def test_nodes_whose_ranks_have_the_same_pids_are_one_run(tmp_path, folders):
    for number, folder in enumerate(folders):
        node = Node(tmp_path / folder, f"node-{number}", [2 * number, 2 * number + 1], world=4)
        node.train(3)
        node.write(*(node.beat(rank, 45, step=4, phase=f"phase-{rank}") for rank in node.ranks))
        node.end(50, code=1 - number)
    run = summarise([tmp_path / folder for folder in set(folders)])
    assert [(rank.rank, rank.node, rank.steps, rank.last_phase) for rank in run.ranks] == [
        (rank, f"node-{rank // 2}", 3, f"phase-{rank}") for rank in range(4)
    ]
    assert (run.ended, run.exit_code, run.rewards[0].count) == (True, 1, 48)
    assert "ranks 0-3, 2 nodes, 3 steps" in render(run)
    assert re.search(r"node-0 +0-1 +ended with exit code 1\n +node-1 +2-3 +ended with exit code 0", render(run))


@pytest.mark.parametrize(("other_heard", "has_ended"), [(499, False), (100, True)])
def test_a_job_has_ended_once_every_node_has_or_was_lost(tmp_path, other_heard, has_ended):
    Node(tmp_path, "first", [0]).end(500)
    other = Node(tmp_path, "other", [1])
    other.write(other.beat(1, other_heard))
    run = summarise([tmp_path])
    assert run.ended == has_ended
    assert re.search("other +1 +last report at", render(run))


def test_one_nodes_directory_says_which_ranks_it_lacks(tmp_path):
    Node(tmp_path, ranks=[0, 1], world=8)
    assert "No data from ranks 2-7 is stored here" in render(summarise([tmp_path]))


def test_a_nan_stands_before_the_crash_that_it_led_to(tmp_path):
    Node(tmp_path)
    stall(tmp_path, 0, [], 7, kind="numerics", severity="critical")
    stall(tmp_path, 0, [], 9, id="job-2", kind="crash", severity="critical", evidence={"foretold_by": "job-1"})
    assert [finding.kind for finding in summarise([tmp_path]).findings] == ["numerics", "crash"]


def test_learning_is_summed_up_over_the_ranks_and_a_step_that_is_run_again_counts_once(tmp_path):
    node = Node(tmp_path)
    for attempt, step, rank, kl in ((0, 1, 0, 0.1), (0, 1, 1, 0.3), (1, 2, 0, 0.5), (0, 2, 1, 99.0), (1, 3, 0, None)):
        broken = (NonFinite("kl", 0, 2),) if kl is None else ()
        update = Update(step, kl=kl, kl_log_ratio=Extremes(-1, 1, None, 30.0 * step), non_finite=broken)
        node.write(UpdateSeen(time=START, pid=100, rank=rank, attempt=attempt, update=update))
    learning = json.loads(grpo_trace("report", tmp_path, "--json").stdout)["learning"]
    assert learning["signals"][0] == {"name": "kl", "low": 0.1, "high": 0.5, "by_step": {"1": 0.2, "2": 0.5}}
    assert learning["non_finite"] == {"kl": [3]}
    text = " ".join(render(summarise([tmp_path])).split())
    assert "KL 0.2 0.5 0.1 0.5" in text
    assert "reference to policy, at padding 30 90 30 90 kl was not finite at step 3" in text


def test_chinese_columns_align(tmp_path):
    [node] = hung_job(tmp_path)
    rewards = (seen.RewardSummary("格式", 1, 1, 0, 0.25, 0.25, 0.25),)
    node.write(*node.step(0, 6, START + 60, {"reward": (1.0, 0.0)}, rewards=rewards))
    text = grpo_trace("report", tmp_path, "--lang", "zh").stdout
    assert text.startswith("卡住")
    table = text.partition("奖励函数\n")[2].splitlines()[:3]
    assert len({width(re.match(r" +\S+ +\S+ +", row)[0]) for row in table}) == 1


def test_html_writes_one_file_and_says_so(crashed, tmp_path):
    result = grpo_trace("report", crashed, "--html", "page.html", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.startswith("grpo-trace: wrote page.html")
    assert re.search("<h1>.*rank 0 failed with ValueError</h1>", (tmp_path / "page.html").read_text())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--html", "no/page.html"], "there is no folder no"),
        (["--html", "run"], "is a directory"),
        (["--html", "run/findings.jsonl"], "is not replaced"),
        (["--html", "/dev/full"], "No space left"),
        (["--html", "page.html", "--json"], "cannot be given together"),
    ],
)
def test_a_page_that_cannot_be_written_is_one_line_and_harms_nothing(run_dir, arguments, cause):
    before = (run_dir / "findings.jsonl").read_bytes()
    result = grpo_trace("report", "run", *arguments, cwd=run_dir.parent)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert (run_dir / "findings.jsonl").read_bytes() == before


def test_a_job_in_which_no_rank_was_seen_is_not_called_healthy(jobs):
    worker = f'exec -a ray::Trainer {sys.executable} -I -c "$0"'
    waits = "import os, time\nwhile not os.path.exists('finish'): time.sleep(0.1)"
    job = jobs(["bash", "-c", f"({worker}); true", waits])
    job.wait_for_text("the probe did not start in Ray's workers")
    job.tell("finish")
    assert job.finish() == 0
    assert grpo_trace("report", job.run_dir).stdout.startswith("No training process was seen")
