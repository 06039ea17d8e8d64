"""From text as a terminal or a container saved it to blocks of plain, whole lines."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import msgspec

from grpo_trace.sources.logs.lines import prefix_shape

_LONGEST_LINE = 1 << 19
# Some viewers show the escape character as a picture or as text, and a paste keeps that.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,400}(?:\x07|\x1b\\)|[()][0-9A-Z]|[=>78M])")
_SHOWN_ESCAPES = re.compile(r"(?:\^\[|\N{SYMBOL FOR ESCAPE}|\N{REPLACEMENT CHARACTER}|#033)\[[\d;]{0,20}[mKA]")
_SUBSTITUTES = {"\0": "", "\r\n": "\n", "\ufeff": "", "\N{NO-BREAK SPACE}": " "}
_DOCKER = '{"log":'
_WIDTHS = range(40, 401)
_SAMPLE = 1 << 14
_LINES_SAMPLED = 2000
_STARTS_A_LINE = re.compile(
    r"""\[rank\d+\]:|\[[A-Z]+:\w+\]|\[?[EWI]\d{3,4} \d\d:|Traceback \(| {2}File "|\{["']\w+["']: """
    r"|Train: |Thread \w+ \("
)
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception|Interrupt)\b")
_TABLE_ROW = re.compile(r"[| ]{0,9}\d{1,9}(?:[\t |,;]{1,20}-?\d{1,9}\.\d{1,20}){2}")
_WORD = re.compile(r"\S*")


class _Wrapping(NamedTuple):
    width: int
    is_hard: bool
    """At that column, and not between words."""
    full_lines: int


class _DockerLine(msgspec.Struct):
    log: str


def blocks(pieces: Iterable[str]) -> Iterator[str]:
    """Each ends at the end of a line, unless that line has no end in sight."""
    rest = ""
    for piece in pieces:
        text = rest + piece
        end = _last_line_end(text)
        if not end and len(text) > _LONGEST_LINE:
            end = len(text)
        rest = text[end:]
        if end:
            yield _cleaned(text[:end])
    if rest:
        yield _cleaned(rest)


def _last_line_end(text: str) -> int:
    """Preferably one before a line that is sure to be no continuation, so that no wrapped line is parted."""
    last = end = text.rfind("\n") + 1 or text.rfind("\r") + 1
    for _ in range(40):
        if not end or _STARTS_A_LINE.match(text, end):
            break
        end = text.rfind("\n", 0, end - 1) + 1
    else:
        return last
    return end or last


def _cleaned(text: str) -> str:
    if _DOCKER in text[:_SAMPLE]:
        text = "".join(map(_from_docker, text.split("\n")))
    for old, new in _SUBSTITUTES.items():
        if old[0] in text:
            text = text.replace(old, new)
    plain = _plain(text)
    # A terminal wraps what it shows, but a program such as `fold` counts the codes too.
    shown = _wrapping(plain)
    written = None if plain is text else _wrapping(text)
    if written and (shown is None or written.full_lines > shown.full_lines):
        return _plain(_unwrapped(text, written))
    return _unwrapped(plain, shown) if shown else plain


def _from_docker(line: str) -> str:
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(line.lstrip("\ufeff"), type=_DockerLine).log
    return line + "\n"


def _plain(text: str) -> str:
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    elif "[0m" in text[:_SAMPLE]:
        text = _SHOWN_ESCAPES.sub("", text)
    return text.replace("\r", "\n") if "\r" in text else text


def _wrapping(text: str) -> _Wrapping | None:
    """Wrapped text has many lines of about one length, and next to none that is longer."""
    sample = text[:_SAMPLE] + "\n" + text[-_SAMPLE:] if len(text) > 2 * _SAMPLE else text
    lines = sample.split("\n")[:_LINES_SAMPLED]
    lengths, longer, total = Counter(map(len, lines)), 0, len(lines)
    # Lines of one kind only happen to be of one length, and start alike.
    pairs = (pair for pair in pairwise(lines) if pair[0][:6] != pair[1][:6] and not any(map(_TABLE_ROW.match, pair)))
    continued = Counter(len(line) for line, _ in pairs)
    for width in sorted(lengths, reverse=True):
        near = sum(continued[width - short] for short in range(8))
        if width in _WIDTHS and near >= max(3, 4 * longer, total // 50) and lengths[width] > longer:
            # A paste may have gained a character at its start.
            column = width - 1 if lengths[width] == 1 else width
            is_hard = 3 * continued[column] > 2 * near
            return _Wrapping(column if is_hard else width, is_hard, near + continued[column])
        longer += lengths[width]
        if longer > total // 20:
            break
    return None


def _unwrapped(text: str, wrapping: _Wrapping) -> str:
    width, is_hard, _ = wrapping
    parts: list[str] = []
    first = last = ""
    for line in text.split("\n"):
        joint = _joint(last, line, width, is_hard) if width >= len(last) >= width // 3 else None
        if joint is None or _starts_a_line(line, first):
            joint, first = "\n", line
        parts += (joint, line)
        last = line
    return "".join(parts[1:])


def _joint(last: str, line: str, width: int, is_hard: bool) -> str | None:
    """What stood between two lines if they were one, which they were not if the second's start had fitted."""
    if is_hard:
        is_full = len(last) == width or (not last.isascii() and len(last.encode(errors="replace")) >= width)
        return "" if is_full else None
    word = _WORD.match(line)
    if not word or not word[0] or len(last) + 1 + word.end() <= width:
        return None
    is_one_word = len(last) == width and len(last.rpartition(" ")[2]) + word.end() > width
    return "" if is_one_word or last.endswith(("-", " ")) else " "


def _starts_a_line(line: str, first: str) -> bool:
    if _STARTS_A_LINE.match(line) or (first.startswith(" ") and _EXCEPTION.match(line)):
        return True
    shape = prefix_shape(line)
    return bool(shape) and shape == prefix_shape(first)
