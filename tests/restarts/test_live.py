"""The toy training under the real `--restarts`."""

import os
import re
import signal
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from grpo_trace.demo.tiny_training import free_port
from lab.network import two_machines
from tests.restarts import toy
from tests.restarts.campaign import run_seed
from tests.support.jobs import GRPO_TRACE, grpo_trace, python
from tests.support.programs import skip_for_want
from tests.support.webhook import WebhookReceiver


@pytest.fixture
def root():
    if os.geteuid() != 0:
        skip_for_want("network namespaces need root")


def test_a_death_in_a_save_and_a_nan_are_each_undone_and_every_output_tells(jobs, tmp_path):
    faults = (0, 3, "skipped_nan"), (1, 10, "torn_save"), (0, 14, "nan")
    toy.order(tmp_path / "job", *faults)
    for name in ("wants-daemon", "hold"):
        (tmp_path / "job" / name).touch()
    port, variables = free_port(), {"GRPO_TRACE_RESTARTS": "2", "STEPS": "30", "STEP_SECONDS": "0.1"}
    with WebhookReceiver() as webhook:
        job = jobs(toy.command(free_port()), "--webhook", webhook.url, "--metrics-port", str(port), variables=variables)

        def metrics():
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()

        toy.release(job)
        job.wait_for_text("Restart 1 of 2")
        job.wait_for(lambda: re.search(r'grpo_restart_step{.*"killed".*} 5', metrics()), "the restart's series")
        assert "grpo_job_kept" in metrics()
        assert job.finish() == 0
    assert toy.launches(job.folder) == ["", "step-5-launch-0", "step-10-launch-1"]
    assert toy.has_the_right_result(job.folder, 30)
    assert toy.harm(job.folder) == []
    assert webhook.events.count("restarted") == 2

    report = job.report()
    told = [(each["attempt"], each["cause"], each["failed_at"], each["from_step"]) for each in report["restarts"]]
    assert told == [(1, "killed", 11, 5), (2, "non_finite_gradient", 14, 10)]
    assert (report["attempts"], report["exit_code"], report["killed"], report["gave_up"]) == (3, 0, False, None)
    assert 0 < report["kept_share"] < 1
    assert {finding["status"] for finding in report["findings"]} == {"resolved"}
    [loss] = (signal["by_step"] for signal in report["learning"]["signals"] if signal["name"] == "loss")
    assert list(loss.values()) == [1.0] * 5 + [2.0] * 5 + [3.0] * 20  # each launch has a loss of its own
    grpo_trace("report", job.run_dir, "--html", tmp_path / "page.html")
    texts = [grpo_trace(command, job.run_dir).stdout for command in ("report", "top")]
    for text in (*texts, (tmp_path / "page.html").read_text()):
        assert "Restart 2 of 2, after non_finite_gradient" in text
        assert "3 attempts" in text


def test_the_same_failure_is_tried_once_more_with_the_same_streams_and_ends_as_the_command_did(jobs):
    job = jobs(python("import sys; print('launched'); sys.exit(7)"), "--restarts", "5")
    assert job.finish() == 7
    assert job.stdout == b"launched\n" * 2
    assert "so the job begins again" in job.stderr
    assert job.report()["gave_up"]["refusal"] == "repeats"


def test_it_waits_while_the_scorer_is_down_and_a_signal_then_ends_it_as_it_would_the_job(jobs):
    class Scorer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Scorer) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        job = jobs(toy.command(free_port()), "--restarts", "3", variables={"TOY_SCORER": url, "STEPS": "10000"})
        job.wait_for_file("saved")
        server.shutdown()
    job.wait_for_text(f"waits for {url} to answer")
    job.process.terminate()
    assert job.finish() == -signal.SIGTERM
    assert "No restart: the job was told to end" in job.stderr
    assert len(toy.launches(job.folder)) == 1
    assert not job.processes()


@pytest.mark.parametrize("fault", ["deaf_hang", "raise"])
def test_a_job_that_fails_after_its_supervisor_was_killed_leaves_no_rank_and_no_server(jobs, tmp_path, fault):
    toy.order(tmp_path / "job", (1, 3, fault))
    (tmp_path / "job" / "hold").touch()
    job = jobs(
        ["sh", "-c", 'sleep 600 & "$@"', "sh", *toy.command(free_port())], "--restarts", "2", "--stall-after", "2"
    )
    job.ours("agent")
    job.process.kill()
    job.finish()
    toy.release(job)
    job.wait_for(lambda: not job.processes(), "every process to end", timeout=60)
    assert "No restart: grpo-trace on" in job.stderr


@pytest.mark.usefixtures("root")
def test_two_nodes_restart_together_whichever_has_the_fault(jobs, tmp_path):
    toy.order(tmp_path / "job", (1, 12, "sigkill"), (0, 17, "raise"))
    (tmp_path / "job" / "hold").touch()
    with two_machines() as machines:
        nodes = [
            jobs(
                toy.command(29500, number, 2, machines[0].address),
                *("--restarts", "3"),
                variables=toy.TOKEN,
                launcher=(*machine.prefix, *GRPO_TRACE),
            )
            for number, machine in enumerate(machines)
        ]
        toy.release(nodes[0])
        assert [node.finish() for node in nodes] == [0, 0]
    folder = nodes[0].folder
    assert toy.launches(folder, 0) == toy.launches(folder, 1) == ["", "step-10-launch-0", "step-15-launch-1"]
    assert toy.has_the_right_result(folder, 20)
    assert toy.harm(folder) == []
    report = nodes[0].report()
    assert [(each["cause"], each["from_step"]) for each in report["restarts"]] == [("killed", 10), ("exception", 15)]
    assert [finding["ranks"] for finding in report["findings"]] == [[0], [1]]


@pytest.mark.usefixtures("root")
@pytest.mark.parametrize("seed", [39, 50])
def test_a_seeded_run_with_faults_in_our_own_processes(seed, tmp_path):
    result = run_seed(seed, tmp_path)
    assert result["harm"] == []
    assert result["struck"]
    assert result["restarts"]
