"""`--ignore` and `--fail-on`."""

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from grpo_trace.cli import doctor, report
from grpo_trace.diagnosis.hub import Hub
from grpo_trace.i18n import rendered
from grpo_trace.privacy.outbound import Outbound
from grpo_trace_model.observations import NodeStarted
from lab.recording import SUFFIX, recorded_reports
from tests.diagnosis.simulation import SCORER, Doing, Simulation
from tests.restarts.test_decision import Cluster
from tests.support.jobs import grpo_trace, python
from tests.support.recorded import RECORDINGS
from tests.support.stored_runs import Node, stall


def replies(recording, ignored, on_nodes=slice(None)):
    reports = recorded_reports(RECORDINGS / f"{recording}{SUFFIX}")
    nodes = list(dict.fromkeys(each.node for each in reports))[on_nodes]
    hub = Hub("job")
    for each in reports:
        options = {"kill_on_stall": True, "restarts": 3, "ignored": ignored if each.node in nodes else ()}
        observations = (replace(o, **options) if isinstance(o, NodeStarted) else o for o in each.observations)
        yield hub.receive(replace(each, observations=tuple(observations)))


@pytest.mark.parametrize("recording", ["lock-order", "sigkill", "kl-overflow", "constant-reward", "ray-cycle"])
def test_an_ignored_cause_is_a_note_and_neither_kills_nor_restarts(recording):
    causes = tuple({each.cause for reply in replies(recording, ()) for each in reply.findings if each.is_alarm})
    ignoring = list(replies(recording, causes))
    findings = [rendered(each) for reply in ignoring for each in reply.findings if each.cause in causes]
    assert {each.cause for each in findings} == set(causes) != set()
    for finding in findings:
        assert (finding.severity, finding.evidence["ignored"]) == ("info", True)
        assert f"--ignore {finding.cause}" in Outbound().public(finding).why
        assert "becomes an alarm" not in finding.why
    assert not any(reply.kill or (reply.restart and reply.restart.action != "leave") for reply in ignoring)


def test_the_hub_ignores_what_any_node_names():
    findings = [each for reply in replies("unequal-nodes", ()) for each in reply.findings if each.is_alarm]
    causes = tuple({each.cause for each in findings})
    assert causes
    assert not any(each.is_alarm for reply in replies("unequal-nodes", causes, slice(1)) for each in reply.findings)


def test_other_causes_still_alarm_and_kill():
    job = Simulation(stall_after=10, kill=True)
    job.diagnosis.job.ignored = frozenset({"scorer_silent"})
    job.train(3)
    job.spend(40, {1: Doing(request=SCORER)})
    assert ([each.cause for each in job.findings], job.alarms, job.killed_at) == (["scorer_silent"], [], None)
    job.train(3)
    job.spend(40, {1: Doing()})
    assert job.alarms
    assert job.killed_at


def test_an_alarm_whose_cause_turns_out_to_be_ignored_falls_to_a_note():
    job = Simulation(stall_after=10)
    job.diagnosis.job.ignored = frozenset({"scorer_silent"})
    job.train(3)
    began = job.spend(15, {1: Doing()})
    assert job.alarms
    job.now = began
    job.spend(30, {1: Doing(request=SCORER)}, every=30)
    assert [(each.cause, each.severity) for each in job.findings] == [("scorer_silent", "info")]


def test_a_node_whose_failure_is_ignored_does_not_wait_for_the_others():
    cluster = Cluster(restarts=(5, 5))
    cluster.hub.diagnosis.job.ignored = frozenset({"killed"})
    cluster.die(step=7)
    cluster.wait(3, cluster.nodes[1:])
    assert (cluster.order.action, cluster.refusal, cluster.reply.kill) == ("leave", None, "")


def test_the_variable_keeps_a_live_job_from_being_restarted(jobs):
    crash = python("print('began'); raise ConnectionError")
    job = jobs(crash, "--restarts", "2", variables={"GRPO_TRACE_IGNORE": "straggler,exception"})
    assert (job.finish(), job.stdout) == (1, b"began\n")
    assert {(each["cause"], each["severity"]) for each in job.changes} == {("exception", "info")}
    assert "because of --ignore exception" in " ".join(job.stderr.split())


@pytest.mark.parametrize(
    ("given", "said"), [("stragler", "did you mean straggler"), ("scorer", "scorer_silent"), ("x", "findings.md")]
)
def test_an_unknown_cause_is_refused_with_the_nearest_names(given, said, tmp_path):
    done = grpo_trace("--ignore", given, "--", "touch", "ran", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert said in done.stderr


@pytest.mark.parametrize("output", [[], ["--json"], ["--html", "-"]])
@pytest.mark.parametrize(("severity", "codes"), [("info", [0, 0, 0]), ("warning", [0, 1, 0]), ("critical", [0, 1, 1])])
def test_report_fails_on_an_alarm_even_if_it_was_resolved(severity, codes, output, tmp_path):
    Node(tmp_path).end(100)
    stall(tmp_path, 1, [0], 3, severity=severity, status="resolved")
    choices = [], ["--fail-on", "warning"], ["--fail-on", "critical"]
    results = [
        CliRunner().invoke(report.command, [str(tmp_path), *output, *choice], standalone_mode=False)
        for choice in choices
    ]
    assert [each.return_value for each in results] == codes
    assert all(each.stdout for each in results)


def test_doctor_fails_on_a_failed_check():
    arguments = ["--fail-on", "warning", "--", "no-such-program"]
    assert CliRunner().invoke(doctor.command, arguments, standalone_mode=False).return_value == 1
