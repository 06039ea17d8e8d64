"""One console log, read in bounded time and memory.

Every block is searched for metrics. Only a block with a marker of something else, such as `Traceback`, is read line by
line. Each marker has a budget of blocks. Once that is spent, only the last few of its blocks are read.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator

from grpo_trace.diagnosis.error_causes import cause_of
from grpo_trace.diagnosis.error_texts import FAILED_REQUEST
from grpo_trace.frameworks import LOGS
from grpo_trace.sources.logs import own_lines
from grpo_trace.sources.logs.bug_report import BugReport, read_report
from grpo_trace.sources.logs.error_lines import ErrorLines
from grpo_trace.sources.logs.launchers import Launchers
from grpo_trace.sources.logs.lines import Line, lines, mentions
from grpo_trace.sources.logs.loss_scale import LossScale
from grpo_trace.sources.logs.metrics import Logged, Metrics
from grpo_trace.sources.logs.saves import Saves
from grpo_trace.sources.logs.stack_dumps import StackDumps
from grpo_trace.sources.logs.start_up import RESTART_MARKERS, StartUp
from grpo_trace.sources.logs.tracebacks import Traceback, Tracebacks
from grpo_trace.sources.logs.trainable import TrainableCounts
from grpo_trace.sources.logs.watchdog import Watchdog

# Each with its budget of blocks. A thousand ranks that fail fill many.
_MARKERS = {
    "Traceback (most": 4,
    "]: Traceback (": 32,
    "ProcessGroupNCCL": 32,
    "[TC][rank=": 32,
    "exitcode": 8,
    **{log.tag: 4 for log in LOGS if log.tag},
    **{marker: 16 for log in LOGS for marker in (*log.restart_signs, log.command) if marker},
    own_lines.MARKER: 32,
    "slurmstepd": 4,
    "Assertion `": 2,
    "Fatal Python error": 4,
    "Python v3.": 32,
}
_LAST_BLOCKS_KEPT = 8
_PLAIN_BLOCKS_KEPT = 2
_LEAD = 1 << 16
"""So much is read before a marker, and before the end."""
_FILE_RANK = re.compile(r"((?:node|machine|lora)[_.-]?)?rank[_-]?(\d{1,5})(?!\d)(?=[^/]*$)", re.IGNORECASE)
_WRITERS_RANK = re.compile(r"rank(?:(?<=\[rank)|\s*:\s*)(-?\d{1,5})(?:\]:|, local_rank| \(local_rank)")
_FILE_LOCAL_RANK = re.compile(r"attempt_\d+/(\d{1,2})/[^/]+$")
_ASSERTION = re.compile(r"thread: ?\[[\d, ]+\] ?(Assertion `.{1,300}` failed)")
_BACKGROUND = re.compile(r"Error in async_generate_rollout callback: (.{0,1000})")
_REQUEST_MARKERS = ("onnect", "HTTP", "imed out", "Retrying")
_TRACKERS = re.compile(r"wandb|swanlab|\bc10d\b|gloo|nccl|TCPStore", re.IGNORECASE)
_ANSWERED = re.compile(r'(?<!health )(?<!health/ )(?<!metrics )HTTP/[\d.]+"? 2\d\d\b')


def rank_in_name(name: str) -> int | None:
    return next((int(found[2]) for found in _FILE_RANK.finditer(name) if not found[1]), None)


class ConsoleLog:
    def __init__(self, name: str) -> None:
        self.name = name
        self.metrics = Metrics()
        self.start_up = StartUp()
        self.tracebacks = Tracebacks()
        self.watchdog = Watchdog()
        self.launchers = Launchers()
        self.dumps = StackDumps(name)
        self.errors = ErrorLines()
        self.loss_scale = LossScale()
        self.saves = Saves()
        self.trainable = TrainableCounts()
        self.own_lines = own_lines.OwnLines()
        self.report = BugReport()
        self.last_blocks: deque[str] = deque(maxlen=2)
        self._is_traced = False
        self._tagged: set[int] = set()
        self.assertion = ""
        """A CUDA kernel's, which has no prefix."""
        self.nccl_warning: Traceback | None = None
        """The last that names a cause. The error that torch then raises may lack it."""
        self.failed_rollout: Traceback | None = None
        self.failed_requests: deque[Traceback] = deque(maxlen=3)
        self.first_failed_request = -1
        self.answered_at = -1
        """Where a request last succeeded."""
        self.false_rank: int | None = None
        """The file's name has it, but other ranks wrote the file."""
        self.is_empty = True
        self.length = 0
        self.skimmed = 0
        """Characters that were searched for metrics only, since their marker's budget was spent."""
        self._rank = rank_in_name(name)
        local_rank = _FILE_LOCAL_RANK.search(name)
        self._local_rank = int(local_rank[1]) if local_rank else None

    @property
    def ranks(self) -> set[int]:
        """Those named by a prefix, or by the file."""
        return self._tagged if self._rank is None else {*self._tagged, self._rank}

    @property
    def tells_of_a_job(self) -> bool:
        report = self.report
        return bool(
            self.has_output or report.command or report.symptoms or (report.is_of_training and self.errors.found)
        )

    @property
    def has_output(self) -> bool:
        """Of the job, and not only a person's words about it."""
        if self.own_lines.alarms or self.own_lines.killed_at >= 0 or self.loss_scale.falls:
            return True
        has_begun = self.metrics.step is not None or self.metrics.finished_at >= 0 or self.start_up.reached_at >= 0
        launchers, watchdog = self.launchers, self.watchdog
        has_ended = launchers.exits or launchers.signal or launchers.oom_line or self.tracebacks.first_seen
        return bool(has_begun or has_ended or watchdog.timeouts or watchdog.counts or watchdog.errors or self.ranks)

    def read(self, blocks: Iterable[str]) -> Iterator[Logged]:
        position = 0
        spent: Counter[str] = Counter()
        unread: deque[tuple[int, str]] = deque()
        plain: deque[tuple[int, str]] = deque(maxlen=_PLAIN_BLOCKS_KEPT)
        earlier: list[str] = []
        for block in blocks:
            self.is_empty = self.is_empty and (not block or block.isspace())
            yield self.metrics.read(block, position)
            self.errors.read(block, position)
            self.loss_scale.read(block, position)
            self.saves.read(block, position)
            self.trainable.read(block, position)
            self.last_blocks.append(block)
            # One character is ruled out many times faster than a word.
            present = [marker for marker in _MARKERS if marker[0] in block and marker in block]
            # What a marker announces may lie in the next block.
            markers, earlier = {*present, *earlier}, present
            if any(spent[marker] < _MARKERS[marker] for marker in markers):
                spent.update(markers)
                for start, text in (*_just_before(position, plain), (position, block)):
                    self._read_lines(start, text)
                plain.clear()
            elif markers:
                unread.append((position, block))
                if len(unread) > _LAST_BLOCKS_KEPT:
                    self.skimmed += len(unread.popleft()[1])
            else:
                plain.append((position, block))
            self.length = position = position + len(block)
        yield self.metrics.finish(position)
        for start, block in sorted([*unread, *_just_before(position, plain)]):
            self._read_lines(start, block)
        self.report = read_report("".join(self.last_blocks))

    def _read_lines(self, position: int, block: str) -> None:
        readers = [self.tracebacks.read, self.watchdog.read, self.launchers.read, self._read_logged_error]
        if self._rank is not None and any(int(rank) != self._rank for rank in _WRITERS_RANK.findall(block)):
            self._rank, self.false_rank = None, self._rank
        has_restarted = self.start_up.restarted_at > self.metrics.progressed_at
        if not 0 <= self.metrics.began_at < position or has_restarted or mentions(block, RESTART_MARKERS):
            readers.append(self.start_up.read)
        if self.dumps.is_in_thread or mentions(block, ("Process ", "Thread ")):
            readers.append(self.dumps.read)
        self._is_traced = self._is_traced or own_lines.MARKER in block
        if self._is_traced:
            self.own_lines.learn_the_words()
            readers.append(self.own_lines.read)
        for line in lines(block, position):
            if line.rank is not None:
                self._tagged.add(line.rank)
            elif self._rank is not None or self._local_rank is not None:
                line = line._replace(rank=self._rank, local_rank=self._local_rank)
            for read in readers:
                read(line)

    def _read_logged_error(self, line: Line) -> None:
        """Errors that are logged without a traceback."""
        raw = line.raw
        if "Assertion" in raw and (assertion := _ASSERTION.search(raw)):
            self.assertion = self.assertion or assertion[1]
        elif "NCCL WARN " in raw and cause_of(warning := raw.partition("NCCL WARN ")[2].strip()[:300]):
            self.nccl_warning = Traceback(line.position, "", warning)
        elif "async_generate" in raw and (failed := _BACKGROUND.search(raw)):
            self.failed_rollout = Traceback(line.position, "Exception", failed[1], rank=line.rank)
        elif mentions(raw, _REQUEST_MARKERS) and FAILED_REQUEST.search(raw) and not _TRACKERS.search(raw):
            self.failed_requests.append(Traceback(line.position, "", line.text[:1000], rank=line.rank))
            if self.first_failed_request < 0:
                self.first_failed_request = line.position
        elif "HTTP/" in raw and _ANSWERED.search(raw) and not _TRACKERS.search(raw):
            self.answered_at = max(self.answered_at, line.position)


def _just_before(position: int, blocks: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for start, block in blocks:
        if start + len(block) > position - _LEAD:
            cut = block.rfind("\n", 0, max(position - _LEAD - start, 0)) + 1
            yield start + cut, block[cut:]
