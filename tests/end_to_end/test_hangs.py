"""A silent scorer, in jobs without torch."""

import json
import sys

import pytest

from grpo_trace_model.messages import encode
from grpo_trace_model.observations import WarningLogged
from lab.recording import replay
from tests.harmless.comparison import unprivileged
from tests.probe.traced import other_pythons
from tests.support.jobs import GRPO_TRACE, STALL_AFTER, WORKER, grpo_trace, line_of, python, two_ranks
from tests.support.otlp import OtlpReceiver
from tests.support.tensorboard import read_events, texts
from tests.support.webhook import WebhookReceiver

LOCATION = {"file": str(WORKER), "line": line_of(WORKER, "# the hang"), "function": "score"}


def hang(job):
    job.wait_for_file("pid-0")
    job.wait_for_file("pid-1")
    job.tell("hang")
    return job.wait_for_alarm(kind="stall", location=LOCATION)  # on a busy machine the line follows the alarm


def test_a_hang_is_shown_posted_resolved_and_replayed(jobs):
    with WebhookReceiver(replies=[(503, {}, b"")]) as webhook:
        job = jobs(two_ranks(), *STALL_AFTER, "--webhook", webhook.url)
        alarm = hang(job)
        assert (alarm["ranks"], alarm["location"], alarm["status"]) == ([1], LOCATION, "open")
        assert alarm["evidence"]["silence_seconds"] >= alarm["evidence"]["limit_seconds"] == 3
        assert webhook.wait_for_alert("opened")["id"] == alarm["id"]
        assert grpo_trace("report", job.run_dir).stdout.startswith("STALL  ")
        job.release()
        assert webhook.wait_for_alert("resolved")["id"] == alarm["id"]
        job.tell("finish")
        assert job.finish() == 0
    assert (webhook.events[0], webhook.events[-1], webhook.events.count("opened")) == ("opened", "resolved", 1)
    assert [(each["id"], each["status"]) for each in job.alarms] == [(alarm["id"], "resolved")]
    causes = {change["cause"] for change in job.changes if change["severity"] != "info"}
    assert job.stderr.count("\nSTALL  ") == len(causes)
    assert job.stderr.count("\nRESOLVED  ") == 1
    assert "the job is over" not in job.stderr
    assert "  more       grpo-trace report run\n" in job.stderr
    replayed = replay(alarm["id"].partition("-")[0], job.reports())
    assert b"".join(map(encode, replayed)) == (job.run_dir / "findings.jsonl").read_bytes()


def test_every_option_works_as_a_variable(jobs):
    with WebhookReceiver() as first, WebhookReceiver() as second, OtlpReceiver() as otlp:
        variables = {
            "GRPO_TRACE_RUN_DIR": "run",
            "GRPO_TRACE_STALL_AFTER": "3",
            "GRPO_TRACE_ON_STALL": "kill",
            "GRPO_TRACE_WEBHOOK": f"{first.url} {second.url}",
            "GRPO_TRACE_OTLP_ENDPOINT": otlp.url,
            "GRPO_TRACE_KEEP_TEXT": "true",
            "GRPO_TRACE_TENSORBOARD": "events",
        }
        source = f"import logging, runpy; logging.warning('a completion'); runpy.run_path({str(WORKER)!r})"
        job = jobs(two_ranks(*python(source)), variables=variables, run_dir=None)
        job.run_dir, runtime = job.folder / "run", job.runtime
        hang(job)
        assert job.finish() == 124
    assert (job.processes(), runtime.exists()) == ([], False)
    [alarm] = job.alarms
    assert (alarm["status"], alarm["severity"], alarm["evidence"]["limit_seconds"]) == ("open", "critical", 3)
    assert first.events == second.events
    assert (first.events[0], first.alerts[-1]["severity"]) == ("opened", "critical")
    assert (first.events[-2:], alarm["ended_job"]) == (["escalated", "killed"], True)
    closing = job.stderr.rpartition("grpo-trace: the job is over. The verdict:\n")[2]
    assert [line.split()[0] for line in closing.splitlines() if line[2] != " "] == [
        *("STALL", "where", "why", "next", "done", "restart", "more")
    ]
    (job.folder / "job.log").write_text(job.stderr)
    [explained] = json.loads(grpo_trace("explain", job.folder / "job.log", "--json").stdout)["findings"]
    assert (explained["ranks"], explained["location"]["line"]) == ([1], LOCATION["line"])
    assert "grpo-trace report run" in explained["advice"]
    assert "worker.py" in texts(read_events(job.folder / "events"), "alarms")[-1]
    assert otlp.find(attributes={"grpo.span": "request", "grpo.rank": 1, "grpo.finding.id": alarm["id"]})
    assert "a completion" in repr(job.stored(WarningLogged))
    assert "ended by --on-stall kill" in grpo_trace("report", job.run_dir).stdout


def test_a_flag_overrides_its_variable_and_an_empty_variable_is_unset(jobs):
    variables = {"GRPO_TRACE_RUN_DIR": "other", "GRPO_TRACE_STALL_AFTER": "", "GRPO_TRACE_WEBHOOK": ""}
    job = jobs(["true"], variables=variables)
    assert (job.finish(), [path.name for path in job.folder.iterdir()]) == (0, ["run"])


def test_a_rank_without_the_probe_is_watched_from_outside_and_the_user_told(jobs):
    job = jobs(two_ranks(sys.executable, "-I", WORKER), *STALL_AFTER)
    job.wait_for_text("the probe did not start in rank")
    job.tell("hang")
    job.wait_for(lambda: any(c["ranks"] == [1] and c["location"] == LOCATION for c in job.changes), "the line")
    assert job.stderr.count("the probe did not start") == 1


def test_a_job_on_python_3_9_needs_none_of_our_dependencies(jobs):
    old = other_pythons().get("3.9") or pytest.skip("Python 3.9 is not installed")
    job = jobs(two_ranks(old, "-s", WORKER), *STALL_AFTER)
    alarm = hang(job)
    assert (alarm["ranks"], alarm["location"]) == ([1], LOCATION)
    job.wait_for_text("/score")


@pytest.mark.parametrize("flags", [[], ["--undumpable"]], ids=["ptrace allowed", "ptrace denied"])
def test_an_ordinary_user_gets_the_line(jobs, tmp_path, flags):
    launcher = [*unprivileged(tmp_path, "job"), *GRPO_TRACE]
    job = jobs(two_ranks(sys.executable, WORKER, *flags), *STALL_AFTER, launcher=launcher)
    alarm = hang(job)
    assert (alarm["ranks"], alarm["location"]) == ([1], LOCATION)
    if flags:
        assert job.stderr.count("so stacks are collected from inside the job's processes") == 1
    job.process.terminate()
    assert (job.finish(), job.processes()) == (-15, [])
