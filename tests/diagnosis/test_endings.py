"""Deaths after the end of training, and workers that their driver is done with."""

import signal

import pytest

from grpo_trace_model import observations as seen
from grpo_trace_model.journal import Exiting, Facts, Raised
from grpo_trace_model.process import HostMemory
from tests.diagnosis.simulation import USER_FRAME, Doing, Simulation, pid_of

DRIVER = 99
EXIT = Exiting(5, 3, ())
ABORT, TERM, KILL = -signal.SIGABRT, -signal.SIGTERM, -signal.SIGKILL


class Ending(Simulation):
    """Two ranks that have trained for 5 steps. A plain script has then begun its sixth."""

    def __init__(self, total_steps=5, **options):
        super().__init__(2, **options)
        self.last = 5 if total_steps else 6
        for rank in self.ranks:
            self.observe(seen.ProcessFacts(time=0, pid=pid_of(rank), facts=Facts(trainer="T" if total_steps else "")))
        self.train(4, more=lambda *_: {"total_steps": total_steps})
        self.observe(*(Doing(None).heartbeat(self.now, rank, 0, self.last) for rank in self.ranks))

    def then(self, kind, seconds=0.1, **fields):
        self.now += seconds
        self.observe(kind(time=self.now, **fields))
        return self

    def saves(self, *ranks, step=None, path="/out/final"):
        for rank in ranks:
            self.then(seen.CheckpointSaved, pid=pid_of(rank), path=path, step=step or self.last)
        return self

    def raises(self, pid, phase=None, fate="fatal", text="no such key"):
        raised = Raised(0, pid, fate, "KeyError", text, (USER_FRAME,))
        return self.then(seen.ExceptionSeen, pid=pid, raised=raised, step=self.last, phase=phase)

    def misses_its_peer(self, rank):
        return self.raises(pid_of(rank), "backward", "phase", "gloo: Connection reset by peer")

    def ends(self, rank, code, phase="shutdown", **words):
        self.then(seen.ExitSnapshot, pid=pid_of(rank), step=self.last, phase=phase, **words)
        return self.then(seen.ProcessEnded, pid=pid_of(rank), code=code)

    def finding(self, code=1):
        [finding] = self.then(seen.JobEnded, code=code).findings
        return finding


@pytest.mark.parametrize("code", [ABORT, -signal.SIGSEGV, KILL])
@pytest.mark.parametrize("peer", [0, TERM])
def test_a_signal_after_the_final_save_is_a_note_that_calls_the_result_whole(code, peer):
    finding = Ending().saves(0, 1).ends(1, code).ends(0, peer).finding()
    assert (finding.severity, finding.ranks, finding.evidence["checkpoint"]) == ("info", (1,), "/out/final")
    assert finding.summary.endswith("the result is intact")


def test_an_exception_after_it_is_a_warning_that_calls_the_result_whole():
    finding = Ending().saves(0, 1).raises(pid_of(1)).ends(1, 1).ends(0, TERM).finding()
    assert (finding.severity, finding.cause, finding.evidence["result_is_whole"]) == ("warning", "exception", True)


def test_the_verdict_waits_for_the_rank_that_still_saves():
    job = Ending().saves(1).ends(1, ABORT)
    job.now += 10
    assert job.saves(0).ends(0, 0).finding().evidence["result_is_whole"]
    assert job.alarms == []


@pytest.mark.parametrize("phase", ["shutdown", None])
def test_a_plain_script_is_over_when_a_rank_has_run_to_its_end(phase):
    assert Ending(None).saves(0).ends(1, ABORT, phase).ends(0, 0).finding().evidence["result_is_whole"]


def test_a_trainer_that_stops_early_is_over_too():
    assert Ending(100).saves(0, 1).ends(1, ABORT).ends(0, 0).finding().evidence["result_is_whole"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda: Ending().ends(1, ABORT).ends(0, 0), "no checkpoint was seen"),
        (lambda: Ending().saves(0, 1, step=4).ends(1, ABORT).ends(0, 0), "does not include the last steps"),
        (lambda: Ending().saves(1).ends(1, ABORT).ends(0, TERM, "checkpoint"), "still being written"),
        (lambda: Ending().saves(0, 1).raises(pid_of(0), "checkpoint").ends(0, 1).ends(1, 0), "still being written"),
        (lambda: Ending().saves(0).ends(1, ABORT, None).ends(0, 0), "not every rank"),
        (lambda: Ending(world_size=4).saves(0, 1).ends(1, ABORT).ends(0, 0), "not every rank"),
        (lambda: Ending(100).saves(0, 1).ends(1, ABORT, None).ends(0, TERM, None), ""),
        (lambda: Ending().saves(0, 1).ends(1, KILL, "model_load").ends(0, TERM), ""),
        (lambda: Ending(None).saves(0).ends(1, ABORT, None).ends(0, TERM, None), "cannot tell"),
        (lambda: Ending(None).saves(0).raises(pid_of(1)).ends(1, 1).ends(0, TERM, None), "cannot tell"),
        (lambda: Ending(None).ends(1, ABORT, None).saves(0).ends(0, 0), "cannot tell"),
        (lambda: Ending(None).saves(0).ends(0, 3, exiting=EXIT).ends(1, 3, exiting=EXIT), "cannot tell"),
        (lambda: Ending(None).saves(0).ends(1, ABORT, None).misses_its_peer(0).ends(0, 0), "cannot tell"),
        (lambda: Ending(None).saves(0, step=5).ends(1, ABORT).ends(0, 0), "does not include the last steps"),
        (lambda: Ending(None).saves(0).ends(0, ABORT, None).ends(1, 0), "not every rank"),
        (lambda: Ending(None).saves(0, path="/out/part-0.pt").ends(1, ABORT, None).ends(0, 0), "not every rank"),
    ],
)
def test_a_save_that_is_absent_cut_or_not_final_is_never_called_whole(ending, words):
    finding = ending().finding()
    assert (finding.severity, words in finding.why, "whole" in finding.summary) == ("critical", True, False)


def with_a_driver():
    return Ending(None).then(seen.ProcessSeen, pid=DRIVER, role="launcher", command="python")


@pytest.mark.parametrize("code", [1, KILL, TERM])
@pytest.mark.parametrize("goes_on", [0.1, 600])
def test_idle_workers_that_nobody_misses_are_no_crash(code, goes_on):
    job = with_a_driver().ends(0, code, None).ends(1, code, None)
    job.now += goes_on
    job.observe()
    assert job.then(seen.JobEnded, code=0).findings == []


def test_a_rank_that_raises_system_exit_is_no_idle_worker_though_the_script_hides_its_code():
    finding = with_a_driver().ends(0, 1).ends(1, TERM, None).finding(code=0)
    assert (finding.cause, finding.ranks) == ("exit_code", (0,))


def test_workers_that_go_with_a_failed_driver_leave_the_blame_to_its_error():
    finding = with_a_driver().raises(DRIVER).ends(0, 1, None).ends(1, 1, None).finding()
    assert (finding.cause, finding.ranks, "KeyError" in finding.summary) == ("exception", (), True)


def killed_for_memory(job):
    job.then(seen.HostSample, memory=HostMemory(1, 2, oom_kills=0)).now += 1
    return job.ends(1, KILL, None).then(seen.HostSample, memory=HostMemory(1, 2, oom_kills=1))


def test_an_oom_kill_is_found_though_the_process_is_slow_to_end():
    job = Ending(total_steps=100).then(seen.HostSample, memory=HostMemory(1, 2, oom_kills=0))
    job.then(seen.HostSample, 20, memory=HostMemory(1, 2, oom_kills=1)).now += 3
    job.ends(1, KILL, "forward").then(seen.HostSample, memory=HostMemory(1, 2, oom_kills=1))
    assert job.finding().cause == "host_out_of_memory"


def left_waiting(job):
    job.ends(1, KILL, None).spend(8, {0: Doing("backward"), 1: Doing(None)})
    return job


@pytest.mark.parametrize(
    "death",
    [
        lambda job: job.ends(1, ABORT, None),
        lambda job: job.ends(1, 1, "forward"),
        lambda job: job.ends(1, KILL, None, frames=(USER_FRAME,), frames_from="sample"),
        lambda job: job.ends(1, 1, None, exiting=EXIT),
        lambda job: job.ends(1, KILL, None).raises(DRIVER),
        lambda job: job.ends(1, KILL, None).misses_its_peer(0),
        killed_for_memory,
        left_waiting,
    ],
)
def test_a_workers_true_death_is_a_crash_though_the_job_exits_with_0(death):
    finding = death(with_a_driver()).finding(code=0)
    assert (finding.kind, finding.severity, finding.ranks) == ("crash", "critical", (1,))


@pytest.mark.parametrize(
    ("code", "advice"), [(KILL, "advice.killed_itself"), (3, "advice.killed")], ids=["os.kill", "killed in sys.exit"]
)
def test_only_a_sigkill_from_outside_has_a_sender_to_find(code, advice):
    exiting = Exiting(5, code, (USER_FRAME,))
    job = Ending(100).ends(1, KILL, "reward", frames=exiting.frames, frames_from="exit", exiting=exiting)
    finding = job.finding(code=1)
    assert (finding.cause, finding.location.line) == ("killed", USER_FRAME.line)
    assert [each.key for each in finding.wording.advice] == [advice]


def test_a_rank_without_a_driver_is_never_taken_for_an_idle_worker():
    assert Ending(None).ends(1, KILL, None).ends(0, KILL, None).finding(code=0).severity == "critical"
