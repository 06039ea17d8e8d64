"""The wrapper around an actor's methods and tasks, without Ray: what it lists, and that nothing else changes."""

import pytest

from grpo_trace_model.journal import CallEnded, Raised
from grpo_trace_probe.integrations.ray_errors import origin_in
from tests.probe.traced import other_pythons

PRELUDE = """
import asyncio, os, sys, threading, traceback, weakref

def served(function):
    if "grpo_trace_probe.journal" not in sys.modules:
        return function
    from grpo_trace_probe.served_calls import Method, watched
    return watched(function, Method(function.__name__, b"", lambda: b"0a"), bool(function.__code__.co_flags & 0x80))
"""

EVERY_KIND = """
class Item:
    pass

@served
def plain(value):
    return 1 / value

@served
async def coroutine(value):
    return 1 / value

@served
def stream():
    try:
        print("got", (yield Item()))
        yield 2
    except KeyError:
        yield "handled"
    finally:
        print("closed")
    return "done"

@served
async def async_stream():
    print("got", (yield 1))
    yield 1 / 0

async def drain():
    items = async_stream()
    print(items.__qualname__, await items.asend(None))
    await items.asend("sent")

def attempt(action):
    try:
        print(action())
    except Exception as error:
        print(repr(error), [frame.name for frame in traceback.extract_tb(error.__traceback__)])

for action in (lambda: plain(2), lambda: plain(0), lambda: asyncio.run(coroutine(0)), lambda: asyncio.run(drain())):
    attempt(action)
items = stream()
print("freed", weakref.ref(next(items))() is None, items.send("sent"), items.throw(KeyError()))
attempt(lambda: next(items))
items = stream()
next(items)
items.close()
"""


@pytest.mark.parametrize("python", other_pythons().values(), ids=other_pythons())
def test_results_tracebacks_and_generators_are_as_bare_and_only_errors_leave_an_event(job, python):
    script = job.script(PRELUDE + EVERY_KIND)
    bare = job.start([python, script], traced=False).finish().stdout
    assert (job.start([python, script]).finish().stdout, job.stderr, job.code) == (bare, "", 0)
    recorded = job.recorded()
    errors = [each.call for each in recorded.of(Raised) if each.fate == "call"]
    assert errors == ["plain", "coroutine", "async_stream"]
    calls = [*recorded.state.calls, *(each.call for each in recorded.of(CallEnded))]
    assert [call for call in calls if call.kind == "remote"] == []


def test_a_health_check_beside_a_hung_call_is_no_progress(job):
    recorded = job.run(
        PRELUDE
        + """
entered = threading.Event()

@served
def generate():
    entered.set()
    threading.Event().wait()

@served
def ping():
    pass

threading.Thread().start()  # The probe imports its inspector, and an import is progress.
threading.Thread(target=generate, daemon=True).start()
entered.wait()
ping()
os._exit(0)
"""
    )
    [call] = recorded.state.calls
    assert (call.kind, call.name, call.task) == ("remote", "generate", "0a")
    assert max(time for _, time in recorded.state.progress) == call.start


@pytest.mark.parametrize(
    ("call", "is_beside_another", "marks"),
    [
        ("run(None, 0, 4)", False, "progress"),
        ("run(None, 0, 4)", True, ""),
        ("run(None, 0, 5)", True, "exchange"),
        ("run(None, 0, object())", True, "exchange"),
        ("run(None, 0.3, 5)", False, "progress work exchange"),
        ("run(None, 1, False)", False, "progress"),
        ("run(None, 1, 4)", False, "progress work exchange"),
        ("run(None, 1, 4)", True, "exchange"),
        ("run(None, 1, 5)", True, "progress work exchange"),
    ],
)
def test_a_call_counts_by_its_time_and_by_whether_it_has_news(job, call, is_beside_another, marks):
    state = job.run(
        PRELUDE
        + f"""
from grpo_trace_probe import served_calls
now = served_calls.monotonic()
served_calls.monotonic = served_calls.calls.monotonic = lambda: now

@served
def run(self, seconds, result):
    global now
    now += seconds
    return {{"error": None, "result": result}} if result else False

def main():
    global now
    run(None, 0, 4), run(None, 1, 4)
    now += 10_000
    {call}
    os._exit(0)

served(main)() if {is_beside_another} else main()
"""
    ).state
    times = {"progress": max(time for _, time in state.progress), "work": state.worked, "exchange": state.exchanged}
    assert [name for name, time in times.items() if time > state.started + 5000] == marks.split()


RAISED = "ray::Runner.run() (pid=10, ip=10.0.0.1, actor_id=aa, repr=<Runner>)\n  File ...\n"
DIED = "The actor died unexpectedly before finishing this task.\n\tclass_name: W\n\tactor_id: bb\n\tpid: 20\n"


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        (RAISED + "ray::score() (pid=30, ip=10.0.0.2)\nKeyError: 1", {"failure": "raised", "pid": 30, "actor_id": ""}),
        (RAISED + "ray::score() (pid=30, ip=10.0.0.2)\n" + RAISED, {"failure": "raised", "pid": 30, "actor_id": ""}),
        (RAISED + DIED, {"failure": "died", "pid": 20, "actor_id": "bb"}),
        (DIED + "The actor is dead because it was killed by `ray.kill`.", None),
        ("Get timed out: some object(s) not ready.", None),
    ],
)
def test_an_error_that_passed_through_several_callers_names_the_first_to_fail(text, origin):
    assert origin_in(text) == origin
