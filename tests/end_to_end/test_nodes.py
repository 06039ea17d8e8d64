"""Jobs of two nodes on the loopback, each under its own real `grpo-trace`."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import urllib.request

import psutil
import pytest

from grpo_trace.cluster.address import Address, hub_address_of
from grpo_trace.demo.tiny_training import free_port
from grpo_trace.store.overview import read_overview
from grpo_trace.store.run import open_run
from grpo_trace_model.nodes import NodePlaced
from grpo_trace_model.observations import Heartbeat
from lab.cluster import WITH_A_WRONG_CLOCK
from tests.support.jobs import GRPO_TRACE, PROGRAMS, STALL_AFTER, WORKER, clean_environment, grpo_trace, line_of
from tests.support.otlp import OtlpReceiver
from tests.support.waiting import wait_for
from tests.support.webhook import WebhookReceiver

TOKEN = "the-token-of-this-test"


@pytest.fixture
def master():
    """A port whose hub's port is free too."""
    while True:
        port = free_port()
        with socket.socket() as trial:
            try:
                trial.bind(hub_address_of(Address("127.0.0.1", port)))
            except OSError:
                continue
        return port


@pytest.fixture
def node(jobs, master):
    def start(number, *options, torchrun=(PROGRAMS / "torchrun",), script=WORKER, variables=(), **keywords):
        place = ("--nnodes=2", f"--node-rank={number}", "--nproc-per-node=1")
        command = [sys.executable, *torchrun, *place, "--master-addr=127.0.0.1", f"--master-port={master}", script]
        keywords = {"run_dir": f"run-{number}", "launcher": WITH_A_WRONG_CLOCK if number else GRPO_TRACE, **keywords}
        return jobs(command, *options, variables={"GRPO_TRACE_TOKEN": TOKEN, **dict(variables)}, **keywords)

    return start


@pytest.fixture
def hub_apart(tmp_path):
    address, started = f"127.0.0.1:{free_port()}", []

    def start(*options):
        command = [*GRPO_TRACE, "hub", "--listen", address, "--run-dir", tmp_path / "hub", *options]
        started.append(subprocess.Popen(command, env=clean_environment(GRPO_TRACE_TOKEN=TOKEN), stderr=subprocess.PIPE))
        assert b"listens on" in started[-1].stderr.readline()
        return started[-1]

    start.address = address
    yield start
    for hub in started:
        hub.kill()
        hub.communicate()


def wait_until_whole(job, run_dir):
    def ranks_seen():
        return sum(isinstance(each, Heartbeat) for report in read_overview(run_dir()) for each in report.observations)

    job.wait_for(lambda: ranks_seen() == 2, "the hub to see both ranks")


def finish(*nodes):
    nodes[0].tell("finish")
    return [each.finish() for each in nodes]


def test_a_culprit_is_named_on_both_nodes_and_told_once_though_they_start_in_any_order_with_clocks_apart(node):
    with WebhookReceiver() as webhook:
        second = node(1, *STALL_AFTER, "--webhook", webhook.url)
        second.wait_for_file("pid-1")
        first = node(0, *STALL_AFTER, "--webhook", webhook.url)
        wait_until_whole(first, lambda: first.run_dir)
        first.tell("hang")
        alarm = first.wait_for_alarm(cause="request_silent")
        assert (alarm["ranks"], alarm["location"]["line"]) == ([1], line_of(WORKER, "# the hang"))
        assert second.wait_for_alarm(cause="request_silent")["id"] == alarm["id"]
        first.release()
        webhook.wait_for_alert("resolved")
        assert finish(first, second) == [0, 0]
    assert [event for event in webhook.events if event != "escalated"] == ["opened", "resolved"]
    assert first.changes == second.changes
    assert [each.stderr.count("worker.py:") for each in (first, second)] == [1, 1]

    run = open_run([first.run_dir, second.run_dir])
    assert [round(each.alignments[0].clock_offset) for each in run.nodes] == [0, -300]
    assert len({each.name for each in run.nodes}) == 2
    report = json.loads(grpo_trace("report", first.run_dir, second.run_dir, "--json").stdout)
    assert ([rank["rank"] for rank in report["ranks"]], len(report["findings"])) == ([0, 1], 1)
    assert report["last_seen"] - report["started"] < 290


def test_kill_ends_every_node_and_nodes_that_share_a_directory_write_each_line_once(node):
    first, second = (node(number, *STALL_AFTER, "--on-stall", "kill", run_dir="run") for number in range(2))
    wait_until_whole(first, lambda: first.run_dir)
    first.tell("hang")
    assert [first.finish(), second.finish()] == [124, 124]
    assert [alarm["severity"] for alarm in first.alarms] == ["critical"]
    assert len({(change["time"], change["ended_job"]) for change in first.changes}) == len(first.changes)
    assert first.changes[-1]["ended_job"]
    assert len(list(first.run_dir.glob("nodes/*/evidence/*/stacks.txt"))) == 2
    assert [rank["rank"] for rank in first.report()["ranks"]] == [0, 1]


def test_an_agent_that_is_the_hub_dies_and_its_successor_carries_on_the_same_finding(node):
    with WebhookReceiver() as webhook:
        first, second = (node(number, *STALL_AFTER, "--webhook", webhook.url) for number in range(2))
        wait_until_whole(first, lambda: first.run_dir)
        first.tell("hang")
        alarm = first.wait_for_alarm(severity="critical")
        webhook.wait_for_alert("escalated")
        first.ours("agent").kill()
        first.wait_for_text("being restarted")
        first.release()
        webhook.wait_for_alert("resolved")
        assert finish(first, second) == [0, 0]
    assert webhook.distinct_events == ["opened", "escalated", "resolved"]
    assert {change["id"] for each in (first, second) for change in each.changes} == {alarm["id"]}


class RefusingEscalations(WebhookReceiver):
    is_refusing = True

    def answer(self, post):
        is_refused = self.is_refusing and json.loads(post.body)["event"] == "escalated"
        return (503, {}, b"") if is_refused else super().answer(post)


def test_when_the_hubs_node_dies_before_it_has_delivered_an_alarm_the_other_node_sends_it_with_the_same_id(node):
    with RefusingEscalations() as webhook:
        first = node(0, *STALL_AFTER, "--webhook", webhook.url)
        first.wait_for(lambda: read_overview(first.run_dir), "the first to be the hub and the sender")
        second = node(1, *STALL_AFTER, "--webhook", webhook.url)
        wait_until_whole(first, lambda: first.run_dir)
        first.tell("hang")
        alarm = second.wait_for_alarm(severity="critical")
        first.wait_for(lambda: any(post.status == 503 for post in webhook.posts), "the hub's node to try the alert")
        doomed = first.processes()
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none lives to see another die
            for process in doomed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        assert webhook.events == ["opened"]

        webhook.is_refusing = False
        second.wait_for(lambda: "escalated" in webhook.events, "the other node to send the alert")
        second.release()
        assert finish(second) == [0]
    assert webhook.events == ["opened", "opened", "escalated", "resolved"]
    assert webhook.distinct_events == ["opened", "escalated", "resolved"]
    assert {alert["id"] for alert in webhook.alerts} == {alarm["id"]}


def test_a_fault_that_both_nodes_find_after_the_hub_was_killed_is_sent_by_both_with_one_id(node, hub_apart, tmp_path):
    both_hang = tmp_path / "both_hang.py"
    both_hang.write_text(WORKER.read_text().replace('"hang" if IS_LAST else "never"', '"hang"'))
    with WebhookReceiver() as webhook:
        hub = hub_apart()
        options = (*STALL_AFTER, "--hub", hub_apart.address, "--webhook", webhook.url)
        first, second = (node(number, *options, script=both_hang) for number in range(2))
        folder = first.wait_for(lambda: next(tmp_path.glob("hub/*"), None), "the job's folder")
        wait_until_whole(first, lambda: folder)
        hub.kill()
        first.tell("hang")
        first.wait_for(lambda: webhook.events.count("opened") == 2, "both nodes to send the alarm")
        assert sorted(alert["ranks"] for alert in webhook.alerts if alert["event"] == "opened") == [[0], [1]]

        hub_apart()
        first.wait_for(lambda: first.alarms[0]["ranks"] == [0, 1], "the hub's own verdict")
        first.release()
        webhook.wait_for_alert("resolved")
        assert finish(first, second) == [0, 0]
    [alarm] = first.alarms
    assert {alert["id"] for alert in webhook.alerts} == {alarm["id"]}
    assert (alarm["status"], webhook.events[-1]) == ("resolved", "resolved")


def test_while_the_hub_is_dead_each_agent_says_its_view_is_partial_and_then_nothing_is_lost_or_sent_twice(
    node, hub_apart, tmp_path
):
    with WebhookReceiver() as webhook:
        hub = hub_apart("--webhook", webhook.url)
        first, second = (node(number, *STALL_AFTER, "--hub", hub_apart.address) for number in range(2))
        folder = first.wait_for(lambda: next(tmp_path.glob("hub/*"), None), "the job's folder")
        wait_until_whole(first, lambda: folder)
        hub.kill()
        for each in (first, second):
            each.wait_for_text("view is partial")
        first.tell("hang")
        alarm = second.wait_for_alarm(cause="request_silent")
        assert (alarm["evidence"]["partial_view"], "view is partial" in alarm["why"]) == (True, True)
        assert first.alarms == []

        port = free_port()
        hub = hub_apart("--webhook", webhook.url, "--metrics-port", str(port))
        assert first.wait_for_alarm(cause="request_silent")["id"] == alarm["id"]
        first.wait_for(lambda: "partial_view" not in first.alarms[0]["evidence"], "the hub's own verdict")
        metrics = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics")
        assert f'grpo_hub_nodes{{grpo_job_id="{folder.name}",state="heard"}} 2.0' in metrics.read().decode()
        first.release()
        webhook.wait_for_alert("resolved")
        assert finish(first, second) == [0, 0]
        hub.send_signal(signal.SIGTERM)
        assert hub.wait() == 0
    assert [event for event in webhook.events if event != "escalated"] == ["opened", "resolved"]
    assert list(tmp_path.glob("hub/*")) == [folder]
    assert {each.job for each in open_run([first.run_dir, second.run_dir]).nodes} == {folder.name}


def test_ranks_that_each_have_an_agent_meet_by_their_variables_and_get_over_a_hub_that_was_stopped(jobs, master):
    def task(rank):  # as srun starts them
        place = {
            "RANK": str(rank),
            "LOCAL_RANK": "0",
            "WORLD_SIZE": "2",
            "MASTER_ADDR": "localhost",
            "MASTER_PORT": str(master),
        }
        variables = {"GRPO_TRACE_TOKEN": TOKEN, "GRPO_TRACE_WEBHOOK": webhook.url, **place}
        return jobs([sys.executable, WORKER], *STALL_AFTER, run_dir="run", variables=variables)

    with WebhookReceiver() as webhook:
        first = task(0)
        first.wait_for(lambda: read_overview(first.run_dir), "the first to be the hub")
        second = task(1)
        wait_until_whole(first, lambda: first.run_dir)
        first.ours("agent").suspend()
        second.wait_for_text("view is partial")
        second.tell("hang")
        alarm = second.wait_for_alarm(cause="request_silent")
        first.ours("agent").resume()
        second.wait_for_text("the view is complete")
        first.wait_for_text("worker.py:")
        second.release()
        webhook.wait_for_alert("resolved")
        assert finish(first, second) == [0, 0]
    assert [event for event in webhook.distinct_events if event != "escalated"] == ["opened", "resolved"]
    assert {alert["id"] for alert in webhook.alerts} == {alarm["id"]}
    assert [(each["id"], each["status"]) for each in first.alarms] == [(alarm["id"], "resolved")]


def test_a_death_is_told_on_its_own_node_before_that_exits_and_with_no_hub_it_still_reaches_the_webhook(node, tmp_path):
    dies = tmp_path / "dies.py"
    dies.write_text(f"exec(open({str(WORKER)!r}).read())\nfloat('no answer')\n")
    with WebhookReceiver() as webhook:
        first, second = (
            node(0, "--webhook", webhook.url),
            node(1, "--webhook", webhook.url, script=dies, within="other"),
        )
        wait_until_whole(first, lambda: first.run_dir)
        assert finish(second) == [1]
        assert [(a["cause"], a["ranks"], a["source"]) for a in second.alarms] == [
            ("exception", [1], "float('no answer')")
        ]
        assert finish(first) == [0]
        assert (first.alarms[0]["id"], webhook.events) == (second.alarms[0]["id"], ["opened"])

        alone = node(1, "--webhook", webhook.url, script=dies, within="alone")
        alone.wait_for(lambda: alone.stored(NodePlaced), "it to look for a hub")
        assert finish(alone) == [1]
        assert [alert["evidence"].get("partial_view") for alert in webhook.alerts] == [None, True]


def test_with_tokens_that_differ_or_cannot_be_made_the_job_runs_and_both_sides_say_what_to_do(node, tmp_path):
    (tmp_path / "a-file").touch()
    first, second = node(0), node(1, variables={"GRPO_TRACE_TOKEN": "another"})
    homeless = node(1, run_dir="run-2", variables={"GRPO_TRACE_TOKEN": "", "XDG_CONFIG_HOME": str(tmp_path / "a-file")})
    first.wait_for_text("whose token does not match")
    second.wait_for_text("has a different token")
    homeless.wait_for_text("there is no token for the hub")
    assert finish(first, second, homeless) == [0, 0, 0]
    assert first.alarms + second.alarms + homeless.alarms == []


def test_a_shared_home_is_all_the_set_up_and_one_trace_a_step_holds_both_nodes(node, tmp_path):
    variables = {"GRPO_TRACE_TOKEN": "", "XDG_CONFIG_HOME": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
    real = {"torchrun": ("-m", "torch.distributed.run"), "script": PROGRAMS / "train.py", "variables": variables}
    with OtlpReceiver() as otlp:
        nodes = [node(number, "--otlp-endpoint", otlp.url, **real) for number in range(2)]
        nodes[0].wait_for_file("pid-1")
        assert finish(*nodes) == [0, 0]
    for step in (1, 2, 3):
        (root,) = otlp.find(f"step {step}")
        ranks = [span for span in otlp.trace(root.trace_id) if span.attributes.get("grpo.span") == "rank"]
        assert sorted(span.attributes["grpo.rank"] for span in ranks) == [0, 1]
        assert all(root.start <= span.start and span.end <= root.end + 1_000_000 for span in ranks)
        assert root.end - root.start < 200e9
    assert [each.changes for each in nodes] == [[], []]


def test_a_job_of_one_node_listens_on_no_port(jobs):
    command = [sys.executable, PROGRAMS / "torchrun", "--nnodes=1", "--node-rank=0", "--nproc-per-node=2", WORKER]
    job = jobs(command)
    wait_for(lambda: len({beat.pid for beat in job.stored(Heartbeat)}) >= 2, "the ranks to be watched")
    assert job.ours("agent").net_connections("inet") == []
    assert finish(job) == [0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--hub", "node-0", "--", "true"), "HOST:PORT"),
        (("hub",), "--listen"),
        (("hub", "--listen", "http://node-0:7477"), "HOST:PORT"),
    ],
)
def test_a_bad_address_is_a_usage_error(arguments, cause, tmp_path):
    done = grpo_trace(*arguments, cwd=tmp_path)
    assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (2, True, 1)


def test_a_hub_whose_port_is_taken_says_so(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = grpo_trace("hub", "--listen", f"127.0.0.1:{taken.getsockname()[1]}", cwd=tmp_path, GRPO_TRACE_TOKEN="t")
    assert (done.returncode, "already in use" in done.stderr) == (2, True)
