"""Which results of `ray.get` are progress, on a simulated clock."""

import itertools
from types import SimpleNamespace

import pytest

from grpo_trace_probe import remote_calls
from grpo_trace_probe.inspector import objects

SOMETIMES_LATE = (0.01, 0.9, 3.0)


def longest_silence(monkeypatch, answers, waits, pause, lines=1):
    """As a share of the whole time."""
    clock, marks = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(remote_calls, "monotonic", lambda: clock.now)
    monkeypatch.setattr(remote_calls, "thread_time", lambda: 0.0)
    monkeypatch.setattr(remote_calls, "_getters", {})
    monkeypatch.setattr(remote_calls.calls, "progress", lambda: marks.append(clock.now))
    hook = remote_calls.Get()
    callers = [
        lambda *given: hook.end(*given),
        lambda *given: hook.end(*given),
    ][:lines]
    for answer, wait, end in zip(itertools.islice(answers, 100), itertools.cycle(waits), itertools.cycle(callers)):
        state = hook.begin((), {})
        clock.now += wait
        end(state, ([answer], b""))
        clock.now += pause
    return max(later - earlier for earlier, later in itertools.pairwise([0.0, *marks, clock.now])) / clock.now


@pytest.mark.parametrize(
    ("answer", "waits"),
    [(2, SOMETIMES_LATE), ("RUNNING", SOMETIMES_LATE), ({"done": [3, 0]}, SOMETIMES_LATE), (False, (2.0,))],
)
def test_late_answers_to_a_poll_are_no_progress(monkeypatch, answer, waits):
    assert longest_silence(monkeypatch, itertools.repeat(answer), waits, pause=0.5) > 0.9


@pytest.mark.parametrize(
    ("answers", "waits", "pause"),
    [
        (itertools.count(), SOMETIMES_LATE, 0.5),
        (itertools.repeat(None), SOMETIMES_LATE, 0.5),
        (itertools.repeat(object()), SOMETIMES_LATE, 0.5),
        (itertools.repeat(True), (2.0,), 0.5),
        (itertools.repeat(True), (0.05,), 0.0),
        (itertools.repeat(True), (0.01, 60.0), 0.5),
    ],
    ids=["a rising count", "no answer", "a batch", "work that succeeds", "no pause", "work that is often skipped"],
)
def test_results_of_work_are_progress(monkeypatch, answers, waits, pause):
    assert longest_silence(monkeypatch, answers, waits, pause) < 0.3


def test_work_is_progress_though_a_quick_call_at_another_line_has_the_same_answer(monkeypatch):
    assert longest_silence(monkeypatch, itertools.repeat(True), (0.01, 1.5), pause=0.5, lines=2) < 0.3


def test_a_variable_is_looked_up_in_the_frame_of_a_cython_coroutine():
    """Ray's own coroutines have such frames, whose code has variables and no instructions."""
    code = (lambda self: None).__code__.replace(co_code=b"")
    assert objects.local(CythonFrame(code), "self") is None


class CythonFrame:
    f_trace, f_lasti = None, 0

    def __init__(self, code):
        self.f_code, self.f_locals = code, {}
