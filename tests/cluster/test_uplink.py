"""An agent's uplink, against a hub in this process."""

import os
import socket
import time

import pytest
from msgspec.structs import replace

from grpo_trace.agent import outage
from grpo_trace.agent.hub_state import HubState, load_hub_state
from grpo_trace.agent.report_sinks import ReportSinks
from grpo_trace.agent.uplink import Uplink
from grpo_trace.sources.run_settings import Endpoints, Options, Runtime, Settings
from grpo_trace_model import observations as seen
from grpo_trace_model.hub_protocol import Rendezvous
from grpo_trace_model.messages import Report
from grpo_trace_model.nodes import Placement
from tests.cluster.peers import TOKEN
from tests.diagnosis.simulation import Doing, start_of
from tests.export.records import STALL
from tests.support.programs import free_ports
from tests.support.waiting import wait_for
from tests.support.webhook import WebhookReceiver

ALONE = Placement(is_alone=True)


@pytest.fixture
def node(hub, tmp_path, monkeypatch):
    """Its uplink, and a wait for the name that the hub gives its job."""
    monkeypatch.setenv("GRPO_TRACE_TOKEN", TOKEN.decode())
    runtime, options = Runtime(tmp_path), Options(hub="{}:{}".format(*hub.address))
    runtime.save(Settings("own", options, [], str(tmp_path / "run"), os.getpid(), os.getpid(), 0, 0))
    sinks = ReportSinks(runtime.settings, "a", None, Endpoints(), print)
    uplink = Uplink(runtime, HubState(), "a", sinks, print, print)

    def job():
        uplink.tick(0)
        alignment = load_hub_state(runtime.uplink).alignment
        return alignment and alignment.job

    yield uplink, lambda: wait_for(job, "the hub's welcome")
    uplink.flush(is_last=True)
    uplink.end_flush()
    sinks.close()


@pytest.fixture
def cut_off(tmp_path, monkeypatch):
    """Gives the events that a node of one rank, with no hub, sends of an alarm whose culprit is rank 3 of 5."""
    monkeypatch.setenv("GRPO_TRACE_TOKEN", TOKEN.decode())
    monkeypatch.setattr(outage, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("grpo_trace.agent.hub_host.HubHost._is_our_turn", lambda _: False)

    def events(node_rank, rank):
        runtime, options = Runtime(tmp_path), Options(hub=f"127.0.0.1:{free_ports(1)[0]}")
        runtime.save(Settings("own", options, [], str(tmp_path / "run"), os.getpid(), os.getpid(), 0, 0))
        with WebhookReceiver() as webhook:
            sinks = ReportSinks(runtime.settings, "a", None, Endpoints(webhooks=(webhook.url,)), print)
            uplink = Uplink(runtime, HubState(), "a", sinks, print, print)
            uplink.place(Placement("127.0.0.1:29500", nodes=5, node_rank=node_rank))
            process = seen.ProcessSeen(time=0, pid=1, role="rank", command="", rank=rank, world_size=5)
            uplink.report(Report("a", 0, 0, (process,)))
            sinks.findings.publish(replace(STALL, ranks=(3,)))
            uplink.flush(is_last=True)
            uplink.end_flush()
            sinks.close()
        return webhook.events

    return events


def test_after_a_stage_on_one_node_it_joins_the_job_of_several(hub, node):
    uplink, welcomed = node
    uplink.place(ALONE)
    lone = welcomed()
    rendezvous = Rendezvous((socket.gethostname(),), 29500)
    other = hub.peer().join("b", rendezvous)
    uplink.place(Placement("127.0.0.1:29500", nodes=2, node_rank=1))
    assert (welcomed(), hub.sinks[lone].is_closed) == (other.job, True)


def test_a_node_without_webhooks_leaves_its_findings_for_the_hub_to_send(hub, node):
    uplink, welcomed = node
    uplink.report(Report("a", 0, 200, (*start_of(1), Doing().heartbeat(200, 0, 200, 1), Doing().evidence(200, 0, 200))))
    uplink.place(ALONE)
    changes = hub.sinks[welcomed()].changes
    assert wait_for(lambda: changes, "the finding")[0].kind == "stall"


@pytest.mark.parametrize(("node_rank", "rank", "sends"), [(1, 1, True), (2, 2, False), (2, 3, True)])
def test_without_a_hub_the_culprits_node_and_node_ranks_0_and_1_send(cut_off, node_rank, rank, sends):
    assert cut_off(node_rank, rank) == ["opened"] * sends


@pytest.mark.parametrize(("rank", "sends"), [(0, True), (2, False), (4, True)])
def test_without_a_hub_or_node_ranks_the_nodes_of_the_first_and_the_last_rank_send(cut_off, rank, sends):
    assert cut_off(None, rank) == ["opened"] * sends


def test_under_restarts_a_node_that_was_alone_at_its_hub_still_ends_a_job_that_hangs_without_it(node):
    uplink, welcomed = node
    uplink.place(Placement("127.0.0.1:29500", nodes=2, node_rank=1))
    welcomed()
    uplink.flush(is_last=False)
    uplink.end_flush()  # it gets no answer
    start, *rank = start_of(1, world_size=2, stall_after=3, kill=True)
    uplink.report(Report("a", 0, 0, (replace(start, restarts=1), *rank)))
    now = time.monotonic() + 200
    uplink.report(Report("a", 1, now, (Doing().heartbeat(now, 0, 200, 1), Doing().evidence(now, 0, 200))))
    wait_for(lambda: uplink.report(Report("a", 2, now, ())) or uplink._local.job.is_being_killed, "the kill")
