"""A flame graph for each role and phase, from the stack samples of all its ranks."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from grpo_trace.diagnosis import code
from grpo_trace.ui.stacks import owner, short_file, working_thread
from grpo_trace.ui.summary.figures import RunSummary
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.sections import percent
from grpo_trace_model.base import Record
from grpo_trace_model.observations import StackSample
from grpo_trace_model.phases import BETWEEN_PHASES
from grpo_trace_model.stacks import Frame, Stack

_STACKS_HELD = 6000
_BOXES_SHOWN = 20_000
_NARROWEST = 0.002
_LONGEST_GAP_SECONDS = 5.0
_LONGEST_QUIET_GAP_SECONDS = 25.0

_Place = tuple[str, str, bool]
"""A role, a phase, and whether that is before the first step."""
_StackKey = tuple[_Place, bool, bool, Stack]
"""Where, whether it is the main thread, whether it waits in a collective, and its frames."""


class Flame(Record, frozen=True, omit_defaults=False):
    phase: str
    is_main: bool
    samples: int
    seconds: float
    boxes: list[tuple[int, int, float, float]]
    """Callers first: the depth, the frame's number, its seconds, and those of them in a collective."""
    role: str = ""
    """Empty in a job with one world."""
    share: str = ""
    """The phase's share of a normal step, as measured. The samples are too few to tell it."""


class Flames(Record, frozen=True, omit_defaults=False):
    graphs: list[Flame]
    frames: list[tuple[str, str, str]]
    """A function, its place, and whose code it is."""


@dataclass
class _Box:
    seconds: float = 0.0
    waited: float = 0.0
    callees: "dict[Frame, _Box]" = field(default_factory=lambda: defaultdict(_Box))


class FlameGraphs:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._seconds: dict[_StackKey, float] = {}
        self._samples: Counter[tuple[_Place, bool]] = Counter()
        self._last: dict[tuple[str, int], StackSample] = {}
        reader.on(StackSample, self._add)

    def finish(self, run: RunSummary) -> Flames:
        directory, has_roles = run.environment.directory, self._reader.has_roles
        shares = {(times.role or "", cost.phase): cost.share for times in run.times for cost in times.phases}

        def graph_of(place: _Place) -> tuple[str, str]:
            """Preparing a dataset at start-up has nothing to do with the steps' phase of that name."""
            role, phase, is_start_up = place
            role = role if has_roles else ""
            return role, "startup" if is_start_up and (role, phase) in shares else phase

        roots: dict[tuple[tuple[str, str], bool], _Box] = defaultdict(_Box)
        samples: Counter[tuple[tuple[str, str], bool]] = Counter()
        for (place, is_main), count in self._samples.items():
            samples[graph_of(place), is_main] += count
        for (place, is_main, is_waiting, stack), seconds in self._seconds.items():
            path = [roots[graph_of(place), is_main]]
            for frame in filter(code.has_source, reversed(stack)):
                # A library's function is one box. The user's is split by line, since that is what they can change.
                path.append(path[-1].callees[frame if code.is_users(frame) else Frame(frame.file, 0, frame.function)])
            for box in path:
                box.seconds += seconds
                box.waited += seconds * is_waiting
        numbers: dict[Frame, int] = {}
        graphs = []
        for key in sorted(roots, key=lambda key: (-shares.get(key[0], 0.0), -roots[key].seconds)):
            (role, phase), is_main = key
            boxes = _boxes(roots[key], _BOXES_SHOWN // len(roots), numbers)
            share = percent(shares[role, phase]) if (role, phase) in shares else ""
            graphs.append(Flame(phase, is_main, samples[key], round(roots[key].seconds, 2), boxes, role, share))
        frames = []
        for frame in numbers:
            file = short_file(frame.file, directory)
            frames.append((frame.function, f"{file}:{frame.line}" if frame.line else file, owner(frame)))
        return Flames(graphs, frames)

    def _add(self, sample: StackSample) -> None:
        """A sample counts for the time since the one before. Only a rank that stays in a wait leaves longer gaps."""
        process = self._reader.node, sample.pid
        before, self._last[process] = self._last.get(process), sample
        gap = sample.time - before.time if before else _LONGEST_GAP_SECONDS
        if before and gap > _LONGEST_GAP_SECONDS:
            self._count(before, min(gap, _LONGEST_QUIET_GAP_SECONDS) - _LONGEST_GAP_SECONDS, samples=0)
        self._count(sample, min(max(gap, 0.01), _LONGEST_GAP_SECONDS), samples=1)
        if len(self._seconds) > _STACKS_HELD:
            self._trim()

    def _count(self, sample: StackSample, seconds: float, samples: int) -> None:
        if sample.phase_changed:
            return
        process = self._reader.job.processes.get((self._reader.node, sample.pid))
        is_presumed = process is not None and process.identity is not None and process.identity.presumed
        role = process.role if process and not is_presumed else ""
        # A worker that follows a controller's steps counts none of its own.
        is_start_up = sample.step is None and not (process and process.serves_calls)
        place = role, sample.within or sample.phase or BETWEEN_PHASES, is_start_up
        main = working_thread(sample)
        for thread in sample.threads:
            if thread.frames and not code.is_idle_actor(thread.frames):
                is_main = thread.tid == main
                key = place, is_main, is_main and sample.in_collective, thread.frames
                self._seconds[key] = self._seconds.get(key, 0.0) + seconds
                self._samples[place, is_main] += samples

    def _trim(self) -> None:
        """Rare stacks lose their inner frames. Their time stays with their callers."""
        while len(self._seconds) > _STACKS_HELD // 2:
            rare = [key for key in sorted(self._seconds, key=self._seconds.__getitem__) if key[3]]
            if not rare:
                return
            for key in rare[: _STACKS_HELD // 2]:
                place, is_main, is_waiting, frames = key
                shorter = place, is_main, is_waiting, frames[len(frames) // 4 + 1 :]
                seconds = self._seconds.pop(key)
                self._seconds[shorter] = self._seconds.get(shorter, 0.0) + seconds


def _boxes(root: _Box, most: int, numbers: dict[Frame, int]) -> list[tuple[int, int, float, float]]:
    found: list[tuple[int, Frame, _Box]] = []
    pending = _callees(root, 0)
    while pending:
        depth, frame, box = pending.pop()
        if box.seconds >= root.seconds * _NARROWEST:
            found.append((depth, frame, box))
            pending += _callees(box, depth + 1)
    # A caller is never narrower than its callee, and comes before it, so the widest boxes still form a tree.
    widest = sorted(sorted(range(len(found)), key=lambda place: -found[place][2].seconds)[:most])
    return [
        (depth, numbers.setdefault(frame, len(numbers)), round(box.seconds, 2), round(box.waited, 2))
        for depth, frame, box in map(found.__getitem__, widest)
    ]


def _callees(box: _Box, depth: int) -> list[tuple[int, Frame, _Box]]:
    return sorted(((depth, frame, callee) for frame, callee in box.callees.items()), key=lambda each: each[2].seconds)
