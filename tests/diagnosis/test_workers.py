"""A driver and its actors: whose failure is one, and how those without a rank are told apart."""

import signal

import pytest

from grpo_trace.diagnosis.hub import Hub
from grpo_trace.i18n import rendered
from grpo_trace_model import observations as seen
from grpo_trace_model.journal import Exiting, Raised
from grpo_trace_model.messages import Report
from grpo_trace_model.workers import Origin, ServedCall, Worker
from tests.diagnosis.simulation import USER_FRAME

DRIVER, FIRST, SECOND = 1, 10, 11
CALL = (ServedCall("0a", "score", 2.0, 0),)
KILL = -signal.SIGKILL


class RayJob:
    """Two actors of one class: ranks of a world, or else each the first worker of its own node."""

    def __init__(self, has_ranks=False):
        self.hub, self.now, self.changes = Hub("job"), 0.0, []
        self.nodes = {DRIVER: "a", FIRST: "a", SECOND: "a" if has_ranks else "b"}
        self.joins(DRIVER, "driver", 0, False, Worker("driver"))
        for rank, pid in enumerate((FIRST, SECOND)):
            self.joins(pid, "Scorer", rank * has_ranks, has_ranks, Worker("actor", "Scorer", actor_id=f"{pid:x}"))

    def then(self, kind, pid, seconds=0.1, **fields):
        self.now += seconds
        node = self.nodes.setdefault(pid, "a")
        report = Report(node, self.hub.expects(node), self.now, (kind(time=self.now, pid=pid, **fields),))
        reply = self.hub.receive(report)
        assert reply.problems == ()
        self.changes += map(rendered, reply.findings)
        return self

    def joins(self, pid, role, rank, has_rank, worker):
        place = {"rank_role": role, "rank": rank, "has_rank": has_rank, "worker": worker}
        return self.then(seen.ProcessSeen, pid, role="rank", command="", **place)

    def raises(self, pid, fate="call", origin=None, kind="KeyError"):
        raised = Raised(0, pid, fate, kind, "no such key", (USER_FRAME,), origin)
        return self.then(seen.ExceptionSeen, pid, raised=raised)

    def ends(self, pid, code, **snapshot):
        return self.then(seen.ExitSnapshot, pid, **snapshot).then(seen.ProcessEnded, pid, code=code)

    def beats(self, pid, seconds, silence=0.0, **beat):
        return self.then(seen.Heartbeat, pid, seconds, silence=silence, **beat)

    def findings_after(self, seconds):
        self.beats(FIRST, seconds, at_rest=True)
        return list({finding.id: finding for finding in self.changes}.values())


def test_the_first_workers_of_two_nodes_are_two_and_the_right_one_is_blamed():
    job = RayJob().raises(FIRST).raises(SECOND).raises(DRIVER, "fatal", Origin("raised", f"{SECOND:x}", SECOND))
    [finding] = job.findings_after(3)
    assert (finding.role, finding.ranks, finding.workers) == ("Scorer", (), (("b", SECOND),))
    assert finding.summary == "[Scorer] actor Scorer (pid 11) failed with KeyError"


def test_an_error_that_the_driver_prints_before_it_exits_is_followed_too():
    job = RayJob().raises(SECOND).raises(DRIVER, "handling", Origin("raised", pid=SECOND))
    [finding] = job.ends(DRIVER, 1, exiting=Exiting(job.now, 1, ())).findings_after(3)
    assert finding.workers == (("b", SECOND),)


def test_a_driver_that_fails_by_itself_is_not_excused_by_an_error_that_it_caught():
    job = RayJob().raises(SECOND).raises(DRIVER, "fatal", kind="ValueError").ends(SECOND, KILL, calls=CALL)
    [finding] = job.findings_after(10)
    assert finding.summary == "[driver] the driver failed with ValueError"


def test_the_error_of_a_worker_that_is_not_seen_stays_with_the_driver():
    [finding] = RayJob().raises(DRIVER, "fatal", Origin("raised", "ff", 99)).findings_after(3)
    assert (finding.role, finding.severity) == ("driver", "critical")


@pytest.mark.parametrize(("code", "calls"), [(1, CALL), (1, ()), (KILL, ()), (0, ()), (None, CALL)])
@pytest.mark.parametrize("has_ranks", [False, True])
def test_a_worker_that_ray_is_done_with_has_not_died(code, calls, has_ranks):
    assert RayJob(has_ranks).ends(SECOND, code, calls=calls).findings_after(10) == []


def test_a_death_that_the_job_outlives_is_a_note_and_becomes_the_alarm_if_the_driver_fails_of_it():
    job = RayJob().ends(SECOND, KILL, calls=CALL)
    [note] = job.findings_after(10)
    [alarm] = job.raises(DRIVER, "fatal", Origin("died", f"{SECOND:x}")).findings_after(3)
    assert [(each.id, each.cause, each.severity) for each in (note, alarm)] == [
        (note.id, "killed", "info"),
        (note.id, "killed", "critical"),
    ]


def test_a_death_whose_code_was_missed_is_told_without_a_guess():
    job = RayJob().ends(SECOND, None, calls=CALL).raises(DRIVER, "fatal", Origin("died", f"{SECOND:x}"))
    [finding] = job.findings_after(3)
    assert (finding.cause, "running score" in finding.why) == ("worker_died", True)


def test_a_rank_that_raised_and_keeps_its_peer_waiting_has_failed_until_it_is_called_again():
    job = RayJob(has_ranks=True).raises(SECOND).beats(SECOND, 7, silence=7, at_rest=True)
    job.beats(FIRST, 0.1, silence=7, in_collective=True)
    assert [(each.ranks, each.severity) for each in job.changes] == [((1,), "critical")]
    [finding] = job.beats(SECOND, 1).beats(FIRST, 0.1).findings_after(3)
    assert finding.status == "resolved"
