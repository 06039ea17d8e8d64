"""Records exceptions, logged warnings and exits."""

from __future__ import annotations

import _thread
import os
import sys
from time import monotonic

from grpo_trace_probe import events, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from logging import LogRecord

_WARNING, _ERROR = 30, 40
_LONGEST_TEXT = 2000
_NOT_FAILURES = (StopIteration, StopAsyncIteration, GeneratorExit, SystemExit)


class RateLimit:
    """Limits events per place and in all, so that a loop that fails cannot flush the ring."""

    WINDOW = 10.0

    def __init__(self, each: int = 5, in_all: int = 100) -> None:
        self._each, self._in_all = each, in_all
        self._since = 0.0
        self._counts: dict[object, int] = {}

    def grants(self, place: object) -> bool:
        if (now := monotonic()) - self._since > self.WINDOW:
            self._since, self._counts = now, {}
        counts = self._counts
        if counts.get(place, 0) >= self._each or counts.get(None, 0) >= self._in_all:
            return False
        counts[place] = counts.get(place, 0) + 1
        counts[None] = counts.get(None, 0) + 1
        return True


_errors = RateLimit()
_logs = RateLimit()
_fatal = 0
origin_readers: list[Callable[[BaseException], object]] = []
"""Each tells of an exception which other process's failure it passes on, or gives None."""


def is_failure(error: BaseException) -> bool:
    return not isinstance(error, _NOT_FAILURES)


def raised(error: BaseException, fate: str, **more: object) -> None:
    if is_failure(error):
        stack = frames.of_error(error)
        if _errors.grants((fate, type(error).__name__, *stack[:1])):
            events.write("Raised", **describe(error, fate, _thread.get_native_id(), stack), **more)


def fatal(error: BaseException | None) -> None:
    global _fatal
    if isinstance(error, BaseException) and is_failure(error) and id(error) != _fatal:
        _fatal = id(error)
        frames.unlink_ours(error)
        events.write("Raised", **describe(error, "fatal", _thread.get_native_id(), frames.of_error(error)))


def describe(error: BaseException, fate: str, tid: int, stack: list[frames.Frame]) -> dict[str, object]:
    message = _text_of(error)
    cause = error.__cause__
    because = "" if cause is None else _text_of(cause)
    if because not in message:
        message += f" (caused by {type(cause).__name__}: {because})"
    fields = {"fate": fate, "type": type(error).__name__, "message": _redacted(message), "frames": stack}
    origins = (read(error) for read in origin_readers)
    return {"time": monotonic(), "tid": tid, **fields, "origin": next(filter(None, origins), None)}


def logged(record: LogRecord) -> None:
    if record.levelno < _WARNING or not _logs.grants((record.pathname, record.lineno)):
        return
    events.write(
        "Logged",
        time=monotonic(),
        logger=str(record.name),
        level=str(record.levelname),
        file=str(record.pathname),
        line=record.lineno or 0,
        text=_redacted(_text_of_record(record)) if os.environ.get("GRPO_TRACE_KEEP_TEXT") == "1" else "",
    )
    # Rollout workers catch an error, log it and carry on; their client then waits for ever.
    error = sys.exc_info()[1]
    if record.levelno >= _ERROR and error is not None:
        raised(error, "handling")


def exiting(code: object) -> None:
    error = sys.exc_info()[1]
    if error is not None and code:
        raised(error, "handling")
    number = code if isinstance(code, int) else 1
    events.write("Exiting", time=monotonic(), code=int(number), frames=frames.stack(sys._getframe()))


def _text_of(error: BaseException) -> str:
    try:
        return _without_arguments(str(error), error)
    except Exception:  # noqa: BLE001 - the job's own __str__
        return "<unprintable>"


def _without_arguments(text: str, error: BaseException) -> str:
    """An error of `subprocess` quotes the child's command, whose arguments are kept as any others are."""
    command = getattr(error, "cmd", None) if type(error).__module__ == "subprocess" else None
    if not command:
        return text
    from grpo_trace_probe.redact import redact_arguments

    if isinstance(command, (list, tuple)):
        return text.replace(str(command), str(redact_arguments(map(os.fsdecode, command))))
    return text.replace(str(command), " ".join(redact_arguments(os.fsdecode(command).split(maxsplit=1))))


def _text_of_record(record: LogRecord) -> str:
    try:
        return record.getMessage()
    except Exception:  # noqa: BLE001 - logging itself reports arguments that do not fit
        return "<unprintable>"


def _redacted(text: str) -> str:
    from grpo_trace_probe.redact import redact_text

    # Both ends matter: an error from a worker holds that worker's traceback, and ends with its message.
    return _both_ends(redact_text(_both_ends(text, 10 * _LONGEST_TEXT)), _LONGEST_TEXT)


def _both_ends(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest // 2]}\n...\n{text[-longest // 2 :]}"
