"""Every line that reports an error, so that one which no parser understands is still shown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from grpo_trace import frameworks
from grpo_trace.diagnosis.error_texts import ERROR_STATUS
from grpo_trace.diagnosis.logs.errors import dead_worker
from grpo_trace.sources.logs.lines import Line, lines

_MARKERS = (
    "rror",
    "ERROR",
    "Exception",
    "FATAL",
    "CRITICAL",
    "imed out",
    "imeout",
    "worker died",
    "command not found",
    "No such file or",
)
_LEVEL = re.compile(r"(?:^|[\s\[(|:])(?:ERROR|FATAL|CRITICAL)(?:[\]:|]|\s+[-|\d\[]| {2})|^\[?[EF]\d{3,4} \d\d:")
_LEVEL_REACH = 120
_ERROR = re.compile(
    r"(?:[\w.]*[a-z]|OS|IO|EOF|[A-Z]{3,5})(?:Error|Exception|Timeout)(?:\(\w+\))?(?:: |$)"
    r"|(?:[\w./-]+: )?(?:[Ff]atal )?(?:[Ee]rror|Exception|ERROR)(?:: | (?:in|while|during|when|executing|occurred) )"
    r"|.{1,200}(?:: command not found|: (?:\[Errno 2\] )?No such file or directory)$"
    r"|(?:\w+ ){1,4}error: |.{0,200}(?:\berror: ['`]|报错[:\uff1a] ?\w)"
    r"|\[[\w .-]{1,40}\]:? (?:[Ee]rror|Exception)(?:: | (?:in|while|during|when|on|for|at) | \w+=\w+: )"
)
# Libraries log these at any level, also where the wait then goes on.
_WAITS = tuple(log.waiting for log in frameworks.LOGS if log.waiting)
_WRAPS = frameworks.any_of(log.wraps for log in frameworks.LOGS)
_TIMEOUT = frameworks.any_of((r"\b[Tt]imed out (?:after|waiting|while)", *map(re.escape, _WAITS)))
_LESSER_LEVEL = re.compile(r"\b(?:WARN|WARNING|INFO|DEBUG)\b|Warning: |^\[?[WI]\d{3,4} ")
# What only frames another error, and what libraries print at every start.
_IGNORED = re.compile(
    r'Traceback \(most|File "|Error executing job with overrides|Exception in thread'
    r"|Unable to register cu\w+ factory|pip's dependency resolver|computation placer already"
)
_OF_A_REWARD = re.compile(r"reward|scor|judge|grad(?:er|ing)|verifier|sandbox", re.IGNORECASE)
_WORDS = re.compile(r"[A-Za-z_]{3,}")
_WORDS_COMPARED = 3
_LINES_A_MARKER = 40
"""At each end of a block."""
_LONGEST = 1000
_KEPT = 200


@dataclass
class ErrorLine:
    """Lines that begin with the same words."""

    text: str
    first_at: int
    last_at: int
    is_warning: bool
    in_rewards: int = 0
    """How many speak of a reward, at least: not every line of a block is read."""


class ErrorLines:
    def __init__(self) -> None:
        self.found: dict[tuple[str, ...], ErrorLine] = {}

    def read(self, block: str, position: int) -> None:
        for start in sorted({start for marker in (*_MARKERS, *_WAITS) for start in _line_starts(block, marker)}):
            whole = block[start : start + _LONGEST].partition("\n")[0]
            for line in lines(whole, position + start):
                text = line.text.strip()
                if _is_error(line.raw, text):
                    self._add(text, line, is_warning=False)
                elif _TIMEOUT.search(text) and not _IGNORED.search(text):
                    self._add(text, line, bool(_LESSER_LEVEL.search(line.raw, 0, _LEVEL_REACH)))

    def _add(self, text: str, line: Line, is_warning: bool) -> None:
        words = tuple(_WORDS.findall(text)[:_WORDS_COMPARED])
        if words not in self.found and len(self.found) >= _KEPT:
            del self.found[list(self.found)[_KEPT // 2]]
        found = self.found.setdefault(words, ErrorLine(text, line.position, line.position, is_warning))
        found.last_at = line.position
        found.in_rewards += bool(_OF_A_REWARD.search(line.raw))


def _is_error(raw: str, text: str) -> bool:
    if dead_worker(text) is not None:
        return True
    if (
        _WRAPS.search(text)
        or _IGNORED.search(raw)
        or len(_WORDS.findall(text[:200])) < (1 if _ERROR.match(text) else 2)
    ):
        return False
    lesser = _LESSER_LEVEL.search(raw, 0, _LEVEL_REACH)
    if level := _LEVEL.search(raw, 0, _LEVEL_REACH):
        is_source_line = bool(re.search(r"\d\] {3}", raw[:_LEVEL_REACH]))  # of a traceback that is logged
        return not is_source_line and (lesser is None or level.start() < lesser.start())
    return lesser is None and bool(_ERROR.match(text) or ERROR_STATUS.search(text))


def _line_starts(block: str, marker: str) -> Iterator[int]:
    start, end = 0, len(block)
    for _ in range(_LINES_A_MARKER):
        first = block.find(marker, start, end)
        if first < 0:
            return
        last = block.rfind(marker, start, end)
        start, end = first + len(marker), last
        for at in (first, last):
            earliest = max(at - _LONGEST // 2, 0)
            line_start = block.rfind("\n", earliest, at) + 1
            if line_start or not earliest:
                yield line_start
