"""A finding cuts a step's trace in two. The timeline joins the pieces, so that a hang is shown at its whole length."""

from collections.abc import Iterable

from msgspec.structs import replace

from grpo_trace.ui.html.rows import Call, Closeup

# A cut leaves slivers, since a span's times and the sum of its waits are read a moment apart.
_SLIVER_SECONDS, _SLIVER_SHARE = 0.05, 0.01
_TOUCHING_SECONDS = 0.002


def joined(closeups: Iterable[Closeup]) -> list[Closeup]:
    """They are of one rank, and in order."""
    steps: list[Closeup] = []
    for closeup in closeups:
        if steps and steps[-1].step == closeup.step and abs(closeup.start - steps[-1].end) < _TOUCHING_SECONDS:
            steps[-1] = _join(steps[-1], closeup)
        else:
            steps.append(closeup)
    return steps


def _join(first: Closeup, second: Closeup) -> Closeup:
    cut = second.start - first.start
    sliver = min(_SLIVER_SECONDS, _SLIVER_SHARE * (second.end - first.start))
    before, after = list(first.segments), list(second.segments)
    while len(before) > 3 and before[-6] > cut - sliver:
        del before[-3:]
    while len(after) > 3 and after[0] < sliver:
        del after[:3]
    after[::3] = [round(end + cut, 4) for end in after[::3]]
    if before[-2:] == after[1:3]:
        del before[-3:]
    calls = _calls(first.calls, second.calls, cut)
    return replace(second, start=first.start, segments=before + after, calls=calls)


def _calls(before: list[Call], after: list[Call], cut: float) -> list[Call]:
    """A call that was open at the cut goes on in the second piece, which has its outcome."""
    calls = list(before)
    for call in after:
        start = call.start + cut
        begun = [each for each in calls if each.name == call.name and _is_open(each, cut)]
        if begun and call.start < _TOUCHING_SECONDS:
            calls.remove(begun[0])
            start = begun[0].start
        calls.append(replace(call, start=round(start, 4), seconds=round(call.start + cut + call.seconds - start, 4)))
    return calls


def _is_open(call: Call, cut: float) -> bool:
    return not call.outcome and abs(call.start + call.seconds - cut) < _TOUCHING_SECONDS
