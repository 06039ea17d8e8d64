"""A driver and its actors on a simulated clock, under the default limits and `--on-stall kill`."""

from collections.abc import Container
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from grpo_trace_model import observations as seen
from grpo_trace_model.clusters import Shortage
from grpo_trace_model.evidence import Evidence, OpenCall, ProcessEvidence, Timer
from grpo_trace_model.inspection import PythonWait, RemoteWait, Task
from grpo_trace_model.journal import Raised
from grpo_trace_model.process import KernelWait
from grpo_trace_model.stacks import Frame, ThreadStack
from grpo_trace_model.workers import ServedCall, Worker
from tests.diagnosis.simulation import SCORER, Simulation

ROLES = ("driver", "Trainer", "Rollout", "Queue")
MAIN_LOOP = Frame("/venv/site-packages/ray/_private/worker.py", 1, "main_loop")
GET = Frame("/venv/site-packages/ray/_private/worker.py", 2, "get_objects")
QUEUE_GET = Frame("/venv/site-packages/ray/util/queue.py", 7, "get")
IDLE_LOOP = (
    Frame("/usr/lib/python3.11/selectors.py", 5, "select"),
    Frame("/usr/lib/python3.11/asyncio/base_events.py", 6, "_run_once"),
)
IN_ASYNCIO = {
    "poll": (Frame("/usr/lib/python3.11/asyncio/tasks.py", 3, "sleep"),),
    "queue": (Frame("/usr/lib/python3.11/asyncio/queues.py", 4, "get"),),
}
TOO_FEW_GPUS = Shortage("group", "cluster", "GPU", 16, 8)


def pid(role):
    return 100 * (1 + ROLES.index(role))


def actor_id(role):
    return f"{pid(role):032x}" if role in ROLES else "e" * 32


def call(role, number=1):
    return f"{number:016x}{actor_id(role)}"


@dataclass
class Does:
    """What one process does for a stretch of time. Each has a line of its own."""

    how: str = "event"
    awaits: tuple = ()
    timeout: float | None = None
    earlier: float = 0
    """For how long it has been silent already."""
    is_async: bool = False
    finished: tuple = ()
    shortages: tuple = ()
    through: tuple = ()
    """A library's frames."""
    answers: Container = range(10_000)
    """The seconds in which its probe does."""
    works_until: float = -1
    """Until then it finishes a call that does work each second."""
    exchanges: bool = False
    """It answers a brief call with new data each second."""
    fails: tuple = ()
    """When and how: the fate of the exception."""

    def observations(self, role, now, seconds):
        silence = 0 if self.how in ("moving", "answering") else seconds + self.earlier
        age, own = seconds + self.earlier + 2 * (len(ROLES) - ROLES.index(role)), pid(role)
        tid, is_resting = own + self.is_async, self.how in ("answering", "resting")
        calls = () if role == "driver" or is_resting else (ServedCall(call(role), "run", age, tid),)
        since_work = max(now - self.works_until, 0.5) if self.works_until >= 0 else None
        if self.fails and now == self.fails[0]:
            raised = Raised(0, own, self.fails[1], "ValueError", "too long", (Frame("/job/train.py", own, "run"),))
            yield seen.ExceptionSeen(time=now, pid=own, raised=raised)
        ages = {"since_work": since_work, "since_exchange": 0.5 if self.exchanges else since_work}
        if self.how == "dead":
            yield seen.ExitSnapshot(time=2, pid=own)
            yield seen.ProcessEnded(time=2, pid=own, code=-9)
            return
        yield seen.Heartbeat(time=now, pid=own, silence=silence, calls=calls, at_rest=is_resting, **ages)
        if silence >= 5 and not is_resting:
            processes = (self._process(role, tid, calls, silence),)
            if now not in self.answers:
                processes = (replace(processes[0], waits=(), tasks=()),)
            yield Evidence(time=now, pid=own, processes=processes, shortages=self.shortages)

    def _process(self, role, tid, served, silence):
        line = (*self.through, Frame("/job/train.py", pid(role), "run"))
        remote = RemoteWait(self.awaits, (), self.timeout, silence, self.finished) if self.how == "get" else None
        threads, tasks = (ThreadStack(tid, (GET, *line) if remote else line),), ()
        waits = (PythonWait(tid, "remote" if remote else self.how, remote=remote),)
        if self.is_async:
            threads = ThreadStack(pid(role), (MAIN_LOOP,)), ThreadStack(tid, IDLE_LOOP)
            awaits = (*IN_ASYNCIO.get(self.how, ()), *line)
            tasks = (Task(tid, "Task-1", awaits, remote=remote, calls=(call(role),), age=silence),)
            waits = (PythonWait(tid, "event_loop"),)
        calls = [OpenCall(tid, "remote", "run", each.age, task=each.task) for each in served]
        kernel = {"poll": "sleep", "computing": "running", "request": "socket"}.get(self.how, "futex")
        has_timer = self.how == "poll" or self.timeout is not None
        return ProcessEvidence(
            pid(role),
            probed=True,
            threads=threads,
            kernel=(KernelWait(tid, kernel, timeout=2.0 if self.how == "poll" else None),),
            waits=waits if self.is_async or self.how in ("get", "event", "queue") else (),
            tasks=tasks,
            calls=(*calls, *[OpenCall(tid, "request", SCORER, silence)] * (self.how == "request")),
            timers=(Timer(tid, silence > (self.timeout or 2), True),) if has_timer else (),
            computing=(tid,) if self.how == "computing" else (),
        )


def gets(*roles, number=1, **more):
    return Does("get", tuple(call(role, number) for role in roles), **more)


def play(seconds, **doing):
    """Each process is on a node of its own."""
    job = Simulation(ranks=0, kill=True)
    for role in doing:
        worker = Worker("driver") if role == "driver" else Worker("actor", role, actor_id=actor_id(role))
        place = {"rank": 0, "rank_role": role, "worker": worker, "has_rank": False}
        job.diagnosis.observe(role, seen.ProcessSeen(time=0.0, pid=pid(role), role="rank", command="", **place))
    for job.now in (*range(1, 10), *range(10, seconds + 1, 10)):
        for role, does in doing.items():
            for observation in does.observations(role, job.now, job.now):
                job.diagnosis.observe(role, observation)
        job.observe()
    return job


def blamed(job):
    return [(alarm.cause, alarm.location.line) for alarm in job.alarms]


@pytest.mark.parametrize(
    "waiters",
    [
        {"driver": gets("Rollout")},
        {"driver": gets("Rollout", number=2)},
        {"driver": gets("Trainer"), "Trainer": gets("Rollout", is_async=True)},
        {"driver": gets("Trainer"), "Trainer": Does("poll"), "Queue": Does("answering")},
        {"driver": gets("Trainer"), "Trainer": gets("Queue"), "Queue": Does("queue", is_async=True)},
        {"driver": gets("Rollout", timeout=1)},
        {"driver": gets("Trainer", "Rollout"), "Trainer": Does(earlier=500)},
        {"driver": gets("Rollout"), "Trainer": Does("answering")},
    ],
    ids=["get", "queued", "await", "poll", "queue", "timed loop", "beside a service", "beside brief calls"],
)
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_hung_actor_is_one_finding_on_the_second_row_however_it_is_waited_for(waiters, is_async):
    job = play(650, **waiters, Rollout=Does(is_async=is_async))
    assert (blamed(job), len(job.findings)) == ([("unknown", pid("Rollout"))], 1)
    assert (job.first("warning").time, job.killed_at) == pytest.approx((125, 605), abs=15)
    assert job.alarms[0].evidence["remote_chain"][0]["rank_role"] == "driver"


@pytest.mark.parametrize(
    "doing",
    [
        {"driver": gets("Rollout"), "Rollout": Does("computing")},
        {"driver": gets("Rollout"), "Rollout": Does("poll", is_async=True)},
        {"driver": gets("Rollout", timeout=900), "Rollout": Does()},
        {"driver": gets("Trainer"), "Trainer": Does("poll"), "Rollout": Does("computing")},
        {"driver": gets("Trainer", "Rollout"), "Trainer": Does(), "Rollout": Does("computing")},
        {"driver": gets("Queue"), "Queue": Does(is_async=True), "Rollout": Does("computing")},
    ],
    ids=["computing", "sleeps in a loop", "the caller's timeout", "polled", "beside a service", "behind a buffer"],
)
def test_a_rollout_of_five_minutes_that_shows_no_progress_is_only_a_note(doing):
    job = play(300, **doing)
    assert (job.alarms, job.killed_at) == ([], None)
    assert pid("Rollout") in [note.location.line for note in job.findings]


@pytest.mark.parametrize("driver", [gets("Rollout"), gets("Rollout", number=2), Does("poll"), Does()])
def test_progress_at_the_far_end_is_progress(driver):
    assert play(700, driver=driver, Rollout=Does("moving")).findings == []


@pytest.mark.parametrize(
    "driver", [gets("untraced"), gets("untraced", through=(QUEUE_GET,)), Does("poll"), Does("get")]
)
def test_a_wait_for_what_is_not_traced_is_a_note_for_an_hour_and_never_a_kill(driver):
    job = play(4000, driver=driver)
    assert (job.first("warning").time, job.alarms[0].severity, job.killed_at) == (3600, "warning", None)


@pytest.mark.parametrize("is_async", [False, True], ids=["get", "await"])
def test_a_wait_that_the_probe_has_not_explained_is_a_note_that_says_so(is_async):
    job = play(700, driver=gets("Trainer"), Trainer=gets("untraced", is_async=is_async, answers=()))
    [note] = job.findings
    assert (note.role, note.severity, note.why.startswith("Not sure"), job.killed_at) == ("Trainer", "info", True, None)


@pytest.mark.parametrize("answers", [range(6), range(0, 700, 30)], ids=["once", "now and then"])
def test_late_answers_neither_hide_nor_delay_a_hang_that_an_earlier_one_has_shown(answers):
    job = play(160, driver=gets("Rollout", answers=answers), Rollout=Does(is_async=True, answers=answers))
    assert (blamed(job), len(job.findings)) == ([("unknown", pid("Rollout"))], 1)


def test_a_caller_that_has_not_answered_does_not_hide_a_hung_actor():
    job = play(130, driver=gets("Rollout", answers=()), Rollout=Does(is_async=True))
    assert (blamed(job), len(job.findings)) == ([("unknown", pid("Rollout"))], 1)


def test_a_reader_of_rays_queue_that_no_traced_actor_fills_is_an_alarm():
    job = play(130, driver=gets("untraced", through=(QUEUE_GET,)), Rollout=Does("answering"))
    assert blamed(job) == [("unknown", pid("driver"))]


SHORT_STEPS = Does("answering", works_until=10_000)


@pytest.mark.parametrize(
    "doing",
    [
        {"driver": Does("poll"), "Trainer": SHORT_STEPS, "Rollout": Does()},
        {"driver": Does("poll"), "Trainer": SHORT_STEPS, "Rollout": Does("request")},
        {"driver": Does("poll"), "Trainer": SHORT_STEPS},
        {"driver": Does("moving"), "Rollout": Does("request")},
        {"driver": Does(), "Trainer": SHORT_STEPS},
        {"driver": gets("Queue"), "Queue": Does(is_async=True), "Trainer": SHORT_STEPS},
        {"driver": Does("poll"), "Trainer": Does("answering", exchanges=True, fails=(2, "thread"))},
        {"driver": gets("Queue"), "Queue": Does("queue", is_async=True, exchanges=True)},
        {"driver": gets("Queue"), "Queue": Does("poll", is_async=True, exchanges=True)},
        {"driver": gets("Queue"), "Queue": Does("queue", is_async=True, exchanges=True), "Rollout": Does("poll")},
    ],
    ids=[
        "polled steps beside a service",
        "polled steps beside a request that was given up",
        "polled steps",
        "steps beside a request that was given up",
        "callbacks",
        "a wait for the end of a pipeline",
        "a poll that gets results after a thread was replaced",
        "a queue that fills",
        "a buffer that fills",
        "a queue and its producer",
    ],
)
def test_a_job_whose_calls_keep_doing_work_gets_no_alarm(doing):
    job = play(4000, **doing)
    assert (job.alarms, job.killed_at) == ([], None)


def test_once_the_work_stops_the_silence_counts_from_then():
    job = play(1700, driver=Does("poll"), Trainer=Does("answering", works_until=1000), Rollout=Does())
    assert blamed(job) == [("unknown", pid("Rollout"))]
    assert (job.first("warning").time, job.killed_at) == pytest.approx((1125, 1605), abs=15)


@pytest.mark.parametrize(
    ("rollout", "other"),
    [
        (Does(works_until=10_000), SHORT_STEPS),
        (Does("request"), SHORT_STEPS),
        (Does(is_async=True), Does("answering", exchanges=True)),
    ],
)
def test_other_calls_do_not_excuse_a_hung_call_that_is_waited_for(rollout, other):
    job = play(130, driver=gets("Rollout"), Trainer=other, Rollout=rollout)
    assert [line for _, line in blamed(job)] == [pid("Rollout")]


QUEUE_READER = {"driver": gets("Trainer"), "Trainer": gets("untraced", through=(QUEUE_GET,))}


@pytest.mark.parametrize(
    ("waiters", "fate", "alarm_at"),
    [({"driver": Does("poll")}, "thread", 605), (QUEUE_READER, "thread", 125), (QUEUE_READER, "call", 125)],
)
def test_a_producer_that_has_failed_is_named_and_not_those_who_wait_for_it(waiters, fate, alarm_at):
    job = play(650, **waiters, Rollout=Does("resting", fails=(2, fate)))
    assert (blamed(job), len(job.findings)) == ([("producer_failed", pid("Rollout"))], 1)
    assert job.first("warning").time == pytest.approx(alarm_at, abs=15)
    assert ("ValueError" in job.alarms[0].why, "failed" in " ".join(job.alarms[0].ruled_out)) == (True, False)


@pytest.mark.parametrize("fails", [(2, "call"), (300, "thread")], ids=["a call's error", "long after the poll began"])
def test_an_error_that_need_not_concern_a_poll_makes_no_alarm_of_it(fails):
    assert play(2500, driver=Does("poll"), Rollout=Does("resting", fails=fails)).alarms == []


def test_a_poll_tells_of_an_actor_that_has_died_meanwhile():
    [note] = play(130, driver=Does("poll"), Rollout=Does("dead")).findings
    assert f"Actor Rollout (pid {pid('Rollout')}) has died" in note.why
    assert "failed" not in " ".join(note.ruled_out)


def test_an_earlier_error_does_not_take_the_blame_from_a_hung_call():
    job = play(130, driver=Does("poll"), Trainer=Does("resting", fails=(2, "thread")), Rollout=Does())
    assert blamed(job) == [("unknown", pid("Rollout"))]


@pytest.mark.parametrize(("second", "is_told"), [("Engine", True), ("Trainer", False)])
def test_a_role_of_several_classes_says_which_rank_is_of_which(second, is_told):
    job = Simulation(ranks=0)
    for rank, (role, name) in enumerate({"Trainer": "Trainer", "Rollout": second}.items()):
        place = {"rank": rank, "world_size": 2, "rank_role": second, "worker": Worker("actor", name)}
        job.diagnosis.observe(role, seen.ProcessSeen(time=0.0, pid=pid(role), role="rank", command="", **place))
    for job.now in range(10, 131, 10):
        for role in ("Trainer", "Rollout"):
            for observation in Does().observations(role, job.now, job.now):
                job.diagnosis.observe(role, observation)
        job.observe()
    assert ("Rank 0 is of the class Trainer. Rank 1 is of the class Engine." in job.alarms[0].why) == is_told


def test_two_faults_are_two_findings():
    job = play(130, driver=gets("Trainer", "Rollout"), Trainer=Does("request"), Rollout=Does())
    assert sorted(blamed(job)) == [("request_silent", pid("Trainer")), ("unknown", pid("Rollout"))]


def cycle(trainer=None, rollout=None):
    doing = {"Trainer": gets("Rollout", **trainer or {}), "Rollout": gets("Trainer", number=2, **rollout or {})}
    return play(130, driver=gets("Trainer"), **doing)


def test_a_cycle_of_actors_is_proof():
    job = cycle()
    assert (blamed(job), job.killed_at <= 10) == ([("call_cycle", pid("Rollout"))], True)


@pytest.mark.parametrize(
    "way_out",
    [{"rollout": {"timeout": 60}}, {"trainer": {"is_async": True}}, {"trainer": {"finished": (call("Trainer", 2),)}}],
    ids=["a timeout", "an actor that takes other calls", "a result that is on its way"],
)
def test_a_cycle_with_a_way_out_is_no_proof(way_out):
    job = cycle(**way_out)
    assert ([cause for cause, _ in blamed(job)], job.killed_at) == (["call_cycle"], None)
    assert job.first("warning").time >= 120


def test_what_can_never_be_placed_is_named_with_the_amounts():
    [alarm] = play(130, driver=Does("get", shortages=(TOO_FEW_GPUS,))).alarms
    assert (alarm.cause, alarm.ranks) == ("unschedulable", ())
    assert "A placement group asks for 16 GPU, and the cluster has 8." in alarm.why


def test_what_an_autoscaler_may_yet_place_is_a_note():
    growing = Shortage("group", "cluster", "GPU", 16, 8, may_grow=True)
    job = play(700, driver=Does("get", shortages=(growing,)))
    assert [(note.cause, note.severity) for note in job.findings] == [("unschedulable", "info")]


def test_an_actor_that_waits_for_the_resources_of_a_working_one_waits_its_turn():
    held = Shortage("actor", "held", "GPU", 1, 1, 1, actor_id("Trainer"), "Trainer")
    job = play(700, driver=gets("Trainer", "Rollout", shortages=(held,)), Rollout=Does("moving"))
    assert job.findings == []
