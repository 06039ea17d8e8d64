"""The format specifications of the templates, such as `{silence:duration}` and `{ranks:has|have}`."""

import signal
import string
from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

_RANGES_SHOWN = 8
_EXCERPT_LENGTH = 300


def ranges(numbers: Sequence[int]) -> str:
    runs = [[number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda p: p[1] - p[0])]
    shown = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RANGES_SHOWN]]
    hidden = sum(map(len, runs[_RANGES_SHOWN:]))
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


def ranks(numbers: Sequence[int]) -> str:
    return f"rank{'s' if len(numbers) > 1 else ''} {ranges(numbers)}" if numbers else "the job"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.00095 or not seconds else "under 1 ms"
    if seconds < 180:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(count: float) -> str:
    if count >= 1 << 30:
        return f"{count / (1 << 30):.1f} GiB"
    return f"{count / (1 << 20):.0f} MiB" if count >= 1 << 20 else f"{count / 1024:.0f} KiB"


def signal_name(code: int) -> str | None:
    return next((number.name for number in signal.Signals if number == -code), None)


def ending(code: int) -> str:
    if code >= 0:
        return f"exit code {code}"
    return signal_name(code) or f"signal {-code}"


def excerpt(text: str) -> str:
    """Text from the job, on one line."""
    flat = " ".join(text.split()).rstrip(".") or "(no message)"
    return flat if len(flat) <= _EXCERPT_LENGTH else flat[:_EXCERPT_LENGTH] + "..."


_FORMATS: dict[str, Callable[[Any], str]] = {
    "ranks": ranks,
    "ranges": ranges,
    "duration": duration,
    "size": size,
    "ending": ending,
    "excerpt": excerpt,
    "clock": lambda time: datetime.fromtimestamp(time).strftime("%H:%M:%S"),
}


class Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if "|" in format_spec:
            one, _, many = format_spec.partition("|")
            return many if (len(value) > 1 if isinstance(value, Sequence) else value != 1) else one
        return _FORMATS[format_spec](value) if format_spec in _FORMATS else format(value, format_spec)
