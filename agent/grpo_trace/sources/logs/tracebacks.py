"""Python tracebacks, from any number of processes that write at once."""

import re
from collections import deque
from dataclasses import dataclass, field, replace

from grpo_trace import frameworks
from grpo_trace.diagnosis.code import is_framework
from grpo_trace.diagnosis.error_causes import cause_of
from grpo_trace.diagnosis.error_texts import is_about_peers
from grpo_trace.diagnosis.logs.errors import dead_worker, is_passed_on
from grpo_trace.sources.logs.lines import Line
from grpo_trace_collectors import accelerators
from grpo_trace_model.stacks import Frame, Stack

_FRAME = re.compile(r'File "([^"]{1,1000})",\s*line\s*(\d{1,9})(?:,?\s*in\s*(\S{1,200}))?')
# IPython's and rich's, which mark the line of each frame with an arrow.
_DRAWN_FRAME = re.compile(
    r"(?:File |\u2502 )?([/~]\S{1,1000}\.py|<ipython-input-[\w-]+>|Cell In ?\[\d+\])"
    r"(?::(\d{1,9})|, line (\d{1,9}))?(?:,? in (<[^>]+>|[\w.]+)|$)"
)
_ARROW = re.compile(r"(?:-+>|\u2502 \u2771) +(\d{1,9}) [ \u2502]*(.*?)[ \u2502]*$")
_LINK = re.compile(r"\[([^\[\]]{1,1000})\]\(\S{1,1000}\)")  # a paste from a browser has them
_NOTEBOOK_HEADER = re.compile(r"(\w+) +Traceback \(")
# Hydra prints the traceback that ends a program without its outermost frames, between these.
_BEFORE_THE_LAST, _AFTER_THE_LAST = "Error executing job with overrides", "HYDRA_FULL_ERROR=1 for"
# It wraps an error in building a setting's object, and gives that error's `repr` on the next line.
_INSTANTIATION = "hydra.errors.InstantiationException"
_REPR = re.compile(r"""(\w{1,80})\(['"]?(.*?)['"]?\)""")
_WRAPS = frameworks.any_of(log.wraps for log in frameworks.LOGS)
_DETAIL = frameworks.any_of(log.error_detail for log in frameworks.LOGS)
_RAISED = re.compile(r"((?:[A-Za-z_]\w{0,80}\.){0,12}_?[A-Za-z]\w{0,80})(?:\(\w+\))?(?::\s*(.*)|\s*)")
_EXCEPTION_NAME = re.compile(r"(?:Error|Exception|Interrupt|Timeout|Exit|StopIteration)$")
_JOINED_WORDS = re.compile(r"(?:[A-Z][a-z]+){2,8}(?<!Warning): ")
_ENGINE = "|".join(engine.package for engine in frameworks.ENGINES)
_OF_TRAINING = re.compile(
    rf"torch|nccl|gloo|c10d|DataLoader|probability tensor|{_ENGINE}|{accelerators.ERROR.pattern}", re.IGNORECASE
)
_CHAINED = ("During handling of the above", "The above exception was the direct")
_HOOK_FAILED, _HOOKS_ORIGINAL = "Error in sys.excepthook", "Original exception was:"
# The frames, as `file:function`, of code that prints the error that ended a cell or a program, and of any printing.
_PRINTS_THE_LAST = re.compile(r"IPython.core.(?:ultratb\.py:|\w+\.py:showtraceback)|:\w*excepthook$")
_PRINTS = re.compile(r"\btraceback\.py:(?:print|format)_exc|\blogging.__init__\.py:(?:emit|format)")
_MERE_WRAPPER = re.compile(r"(?:Failed to|Could not) import|because of the following error")
_SURVIVED = re.compile(r"Exception in thread|Exception ignored|--- Logging error|exception was never retrieved")
_NCCL_DETAIL = re.compile(r"nccl[A-Z]\w+: |Last error:")
_LONGEST_MESSAGE = 2000
_LONGEST_CAUSE = 300
_LEVEL_REACH = 60
_FRAMES_KEPT = 200
_WRITERS_KEPT = 20_000
_KEPT_PER_WRITER = 8
# A traceback whose writer has said nothing for so many characters has lost its end.
_REACH = 1 << 22


@dataclass(frozen=True)
class Traceback:
    position: int
    type: str
    message: str
    frames: Stack = ()
    sources: dict[Frame, str] = field(default_factory=dict)
    rank: int | None = None
    local_rank: int | None = None
    is_tagged: bool = False
    is_in_thread: bool = False
    has_start: bool = True
    is_crash_dump: bool = False
    """faulthandler's, at a fatal signal."""
    is_the_last: bool = False
    """Whatever printed it says that it ended the program."""
    is_warning: bool = False
    """It was logged as one, so it was caught."""

    @property
    def text(self) -> str:
        return f"{self.type}: {self.message}"

    @property
    def reached_the_top(self) -> bool:
        """One that was caught and logged starts at the frame that caught it."""
        outermost = self.frames[-1].function if self.frames else ""
        is_at_the_top = not self.has_start or outermost in ("<module>", "_run_module_as_main")
        return self.is_the_last or (is_at_the_top and not self.is_in_thread and not self.is_warning)

    @property
    def is_of_training(self) -> bool:
        in_torch = any(is_framework(frame) or "/torch/" in frame.file for frame in self.frames)
        return in_torch or _is_of_training(self.text)


@dataclass
class _Writer:
    rank: int | None
    done: deque[Traceback] = field(default_factory=lambda: deque(maxlen=_KEPT_PER_WRITER))
    frames: deque[Frame] = field(default_factory=lambda: deque(maxlen=_FRAMES_KEPT))
    sources: dict[Frame, str] = field(default_factory=dict)
    begun: int = 0
    """Tracebacks under way. Processes without a prefix can have several at once."""
    last_position: int = 0
    hook_failed_at: int | None = None
    expects_source: bool = False
    is_in_thread: bool = False
    is_chained: bool = False
    is_workers: bool = False
    is_crash_dump: bool = False
    is_the_last: bool = False
    is_warning: bool = False
    announced: str = ""
    """The exception's class, which a notebook names above the frames."""
    last_raw: str = ""
    prefix: re.Pattern[str] | None = None
    """One that we do not know, learned from the lines of frames."""


class Tracebacks:
    def __init__(self) -> None:
        self._writers: dict[str, _Writer] = {}
        self.first_seen: dict[str, int] = {}
        """By the exception's type, its first position."""

    def all(self) -> list[Traceback]:
        return sorted((done for writer in self._writers.values() for done in writer.done), key=lambda t: t.position)

    def cut_off(self, since: int) -> list[int]:
        """The ranks whose last traceback has no end."""
        open_ones = (writer for writer in self._writers.values() if writer.frames and not writer.is_crash_dump)
        return [writer.rank for writer in open_ones if writer.rank is not None and writer.last_position > since]

    def read(self, line: Line) -> None:
        writer = self._writers.get(line.writer)
        if writer is None:
            writer = _Writer(line.rank if line.is_tagged else None)
            if len(self._writers) < _WRITERS_KEPT:
                self._writers[line.writer] = writer
        if abs(line.position - writer.last_position) > _REACH:
            writer.begun = 0
            writer.frames.clear()
        writer.last_position = line.position
        text, before, writer.last_raw = line.text, writer.last_raw, line.raw[:_LEVEL_REACH]
        if frame := _FRAME.search(text):
            _add_frame(writer, frame, line)
        elif "(most recent call last)" in text or ("Current thread" in text and "most recent call first" in text):
            writer.frames.clear()
            writer.sources = {}
            writer.begun, writer.expects_source = writer.begun + 1, False
            writer.is_workers, writer.is_crash_dump = "Original Traceback" in text, "Current thread" in text
            header = _NOTEBOOK_HEADER.match(text)
            writer.is_the_last, writer.announced = writer.is_the_last or bool(header), header[1] if header else ""
            writer.is_warning = "WARNING" in writer.last_raw or (before.startswith("WARNING") and "rror" in before)
        elif _BEFORE_THE_LAST in text:
            writer.is_the_last = True
        elif _AFTER_THE_LAST in text and writer.done:
            writer.done[-1] = replace(writer.done[-1], is_the_last=True)
        elif _HOOK_FAILED in text:
            writer.hook_failed_at = line.position
        elif _HOOKS_ORIGINAL in text and writer.hook_failed_at is not None:
            while writer.done and writer.done[-1].position > writer.hook_failed_at:
                writer.done.pop()
            writer.hook_failed_at = None
        elif _SURVIVED.search(text):
            writer.is_in_thread = True
        elif any(words in text for words in _CHAINED):
            writer.is_chained = True
        elif writer.is_crash_dump:
            writer.is_crash_dump, writer.begun = False, 0
            writer.frames.clear()
        else:
            self._read_other(writer, line)

    def _read_other(self, writer: _Writer, line: Line) -> None:
        known = writer.prefix.match(line.text) if writer.prefix else None
        text = line.text[known.end() if known else 0 :].strip()[:_LONGEST_MESSAGE]
        if not text:
            return
        if writer.begun and _read_drawn_frame(writer, text):
            return
        if writer.done and not writer.frames and _continues(writer.done[-1], text):
            if line.position - writer.done[-1].position < _LONGEST_MESSAGE:
                writer.done[-1] = replace(writer.done[-1], message=f"{writer.done[-1].message} {text}")
            return
        if writer.done and writer.done[-1].type == _INSTANTIATION and not writer.frames:
            writer.done[-1] = _unwrapped(writer.done[-1], text)
        raised = _RAISED.fullmatch(text)
        if raised and _ends_a_traceback(writer, raised[1], line):
            self._close(writer, line, raised[1], raised[2] or "")
        elif writer.expects_source and writer.frames and len(writer.sources) < _FRAMES_KEPT:
            writer.sources[writer.frames[-1]] = text
        writer.expects_source = False

    def _close(self, writer: _Writer, line: Line, kind: str, message: str) -> None:
        frames = tuple(reversed(writer.frames))
        new = Traceback(line.position, kind, message, frames, writer.sources, line.rank, line.local_rank)
        # A child process that fails prints one too.
        is_in_thread = writer.is_in_thread or any(frame.function.startswith("_bootstrap") for frame in frames[-1:])
        new = replace(new, is_tagged=line.is_tagged, is_in_thread=is_in_thread, has_start=writer.begun > 0)
        new = replace(new, is_the_last=writer.is_the_last, is_warning=writer.is_warning)
        if writer.done and not writer.begun and _WRAPS.search(writer.done[-1].type):
            wrapper = writer.done.pop()
            new = replace(_joined(wrapper, new, is_workers=True), type=kind, position=new.position)
        elif writer.done and (writer.is_chained or writer.is_workers):
            earlier = writer.done.pop()
            is_the_last = earlier.is_the_last or new.is_the_last or _is_inside(new, _PRINTS_THE_LAST)
            new = replace(_joined(earlier, new, writer.is_workers), is_the_last=is_the_last)
        writer.done.append(new)
        if len(self.first_seen) < _WRITERS_KEPT:
            self.first_seen.setdefault(new.type, new.position)
        writer.begun = max(writer.begun - 1, 0) if not line.is_tagged else 0
        writer.is_in_thread = writer.is_chained = writer.is_workers = writer.is_the_last = writer.is_warning = False
        writer.frames.clear()
        writer.sources = {}


def _is_of_training(text: str) -> bool:
    # Any program can run out of host memory or of disk, also one that a reward runs.
    is_known = is_passed_on(text) or cause_of(text) not in (None, "host_out_of_memory", "disk_full")
    return is_known or bool(_OF_TRAINING.search(text) or _WRAPS.search(text))


def _unwrapped(wrapper: Traceback, text: str) -> Traceback:
    inner = _REPR.fullmatch(text)
    if inner is None or not _EXCEPTION_NAME.search(inner[1]):
        return wrapper
    target = wrapper.message.partition(":")[0]
    return replace(wrapper, type=inner[1], message=f"{inner[2]} ({target})")


def _continues(last: Traceback, text: str) -> bool:
    return continues_nccl_error(last.message, text) or bool(_DETAIL.match(text) and dead_worker(last.text) is not None)


def _read_drawn_frame(writer: _Writer, text: str) -> bool:
    text = _LINK.sub(r"\1", text)
    if frame := _DRAWN_FRAME.match(text):
        is_cell = not frame[1].endswith(".py") or "ipykernel" in frame[1]
        file = f"<{frame[1].strip('<>')}>" if is_cell else frame[1]
        writer.frames.append(Frame(file, int(frame[2] or frame[3] or 0), frame[4] or "<module>"))
        return True
    if writer.frames and (arrow := _ARROW.match(text)):
        writer.frames[-1] = Frame(writer.frames[-1].file, int(arrow[1]), writer.frames[-1].function)
        if len(writer.sources) < _FRAMES_KEPT:
            writer.sources[writer.frames[-1]] = arrow[2]
        return True
    return False


def continues_nccl_error(message: str, text: str) -> bool:
    """NCCL's own reason is on the line after `Last error:`. It may be empty, and other output may come in its place."""
    if _NCCL_DETAIL.match(text):
        return True
    return message.endswith("Last error:") and cause_of(text) is not None


def _add_frame(writer: _Writer, match: re.Match[str], line: Line) -> None:
    before = line.text[: match.start()].rstrip()
    if 0 < len(before) < 200 and not writer.frames:
        writer.prefix = re.compile(re.sub(r"\d+", r"\\d+", re.escape(before)))
    frame = Frame(match[1], int(match[2]), match[3] or "")
    if writer.is_crash_dump:
        earlier = writer.done.pop().frames if writer.frames and writer.done else ()
        frames = (*earlier, frame)[:_FRAMES_KEPT]
        writer.done.append(Traceback(line.position, "", "", frames, {}, line.rank, line.local_rank, is_crash_dump=True))
    writer.frames.append(frame)
    writer.expects_source = True


def _ends_a_traceback(writer: _Writer, name: str, line: Line) -> bool:
    is_named_so = bool(_EXCEPTION_NAME.search(name)) or (writer.begun > 0 and name == writer.announced)
    if writer.frames:
        is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper() and line.text[:2] != "  "
        # Without a prefix, other output may cut in, and only a dotted name or joined words are sure to be a class.
        is_sure = line.is_tagged or "." in name or bool(_JOINED_WORDS.match(line.text))
        return is_named_so or (is_class and not writer.expects_source and is_sure)
    # A paste may hold nothing but the last line.
    return is_named_so and (writer.begun > 0 or line.is_tagged or _is_of_training(line.text))


def _is_inside(traceback: Traceback, code: re.Pattern[str]) -> bool:
    return any(code.search(f"{frame.file}:{frame.function}") for frame in traceback.frames)


def _joined(earlier: Traceback, later: Traceback, is_workers: bool) -> Traceback:
    """One fault of two tracebacks: a DataLoader worker's inside its rank's, or an exception and the next."""
    if is_workers:
        sources = earlier.sources | later.sources
        frames = (later.frames + earlier.frames)[-_FRAMES_KEPT:]
        return replace(earlier, message=later.message, frames=frames, sources=sources)
    if is_about_peers(later.text) and not is_about_peers(earlier.text) and earlier.is_of_training:
        # It failed, and then could not shut its process group down.
        return replace(earlier, frames=earlier.frames + later.frames[-1:])
    if _is_inside(later, _PRINTS_THE_LAST):
        return replace(earlier, position=later.position)
    if _is_inside(later, _PRINTS) or _MERE_WRAPPER.search(later.message):
        message = f"{earlier.message[:_LONGEST_MESSAGE]} ({later.text[:_LONGEST_CAUSE]})".strip()
        # The earlier one's frames end where it was caught, and the later one's go on to the top.
        callers = later.frames[-1:] if _is_inside(later, _PRINTS) else later.frames
        frames, sources = (earlier.frames + callers)[-_FRAMES_KEPT:], later.sources | earlier.sources
        return replace(earlier, position=later.position, message=message, frames=frames, sources=sources)
    if earlier.message not in later.message and not is_about_peers(later.text):
        later = replace(later, message=f"{later.message[:_LONGEST_MESSAGE]} ({earlier.text[:_LONGEST_CAUSE]})".strip())
    return replace(later, is_in_thread=earlier.is_in_thread)
