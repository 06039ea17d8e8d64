"""The formats that a template may give its values, such as `{silence:duration}` and `{ranks:has|have}`.

Their words are in `formats.po`.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

from grpo_trace.i18n.catalog import template
from grpo_trace_model.process import signal_name
from grpo_trace_model.rank_ranges import runs_of

_RANGES_SHOWN = 8
_EXCERPT_LENGTH = 300


def listing(items: Iterable[str]) -> str:
    return template("format.list_separator").join(items)


def ranges(numbers: Sequence[int]) -> str:
    """Such as `0-2, 7`."""
    runs = runs_of(sorted(numbers))
    shown = listing(f"{first}-{last}" if last > first else str(first) for first, last in runs[:_RANGES_SHOWN])
    hidden = sum(last - first + 1 for first, last in runs[_RANGES_SHOWN:])
    if hidden:
        return template("format.more").format(shown=shown, hidden=hidden)
    return shown


def ranks(numbers: Sequence[int]) -> str:
    if not numbers:
        return template("format.job")
    return template("format.ranks" if len(numbers) > 1 else "format.rank").format(numbers=ranges(numbers))


def duration(seconds: float) -> str:
    if seconds and seconds < 0.00095:
        return template("format.instant")
    if seconds < 0.9995:
        key, count = "format.milliseconds", f"{seconds * 1000:.0f}"
    elif seconds < 9.95:
        key, count = "format.seconds", f"{seconds:.1f}"
    elif seconds < 180:
        key, count = "format.seconds", f"{seconds:.0f}"
    elif seconds < 7200:
        key, count = "format.minutes", f"{seconds / 60:.0f}"
    else:
        key, count = "format.hours", f"{seconds / 3600:.1f}"
    return template(key).format(count=count)


def zone(time: float) -> str:
    """This machine's, such as `UTC+8` or `UTC-3:30`. An abbreviation would not do: CST is in China and in America."""
    offset = f"{datetime.fromtimestamp(time).astimezone():%z}"
    sign, hours, minutes = offset[0], int(offset[1:3]), offset[3:5]
    if minutes != "00":
        return f"UTC{sign}{hours}:{minutes}"
    return f"UTC{sign}{hours}" if hours else "UTC"


def clock(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%H:%M:%S} {zone(time)}"


def date_and_time(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d} {clock(time)}"


def size(count: float) -> str:
    if count >= 1 << 30:
        return f"{count / (1 << 30):.1f} GiB"
    if count >= 1 << 20:
        return f"{count / (1 << 20):.0f} MiB"
    return f"{count / 1024:.0f} KiB"


def ending(code: int) -> str:
    """Such as `exit code 1` or `SIGKILL`."""
    if code >= 0:
        return template("format.exit_code").format(code=code)
    return signal_name(code) or template("format.signal").format(number=-code)


def excerpt(text: str) -> str:
    """Text from the job, on one line."""
    flat = " ".join(text.split()).rstrip(".。") or template("format.no_message")
    return flat if len(flat) <= _EXCERPT_LENGTH else flat[:_EXCERPT_LENGTH] + "..."


def _process(english: str) -> str:
    if english.startswith("process "):
        return template("format.process").format(process=english.removeprefix("process "))
    if english == "a process outside the container":
        return template("format.outside_process")
    return english


def _fraction(english: str) -> str:
    return english.replace(" of ", template("format.fraction_bar"))


_FORMATS: dict[str, Callable[[Any], str]] = {
    "ranks": ranks,
    "ranges": ranges,
    "duration": duration,
    "size": size,
    "ending": ending,
    "excerpt": excerpt,
    # Runs store the values of these two in English.
    "process": _process,
    "fraction": _fraction,
    "clock": clock,
}


def formatted(value: Any, specification: str) -> str:
    if "|" in specification:
        singular, _, plural = specification.partition("|")
        is_plural = len(value) > 1 if isinstance(value, Sequence) else value != 1
        return plural if is_plural else singular
    if specification in _FORMATS:
        return _FORMATS[specification](value)
    return format(value, specification)
