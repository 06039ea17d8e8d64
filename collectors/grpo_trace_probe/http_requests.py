"""Records each HTTP request as a call."""

from __future__ import annotations

import sys
from time import time

from grpo_trace_probe import calls, events, frames, rewards
from grpo_trace_probe.layout import CALL, REQUEST
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from grpo_trace_probe.calls import Call
    from grpo_trace_probe.wrapping import Arguments, Keywords

    Described = tuple[str, str, object]

FIRST_ERROR_STATUS = 400
_CLIENTS = frozenset({"httpx", "httpx2", "aiohttp", "openai", "requests", "urllib", "grpo_trace_probe"})
_MOST_CALLERS = 12
_MOST_CAUSES = 8
_LONGEST_RETRY_AFTER = 1 << 24
_MOST_CACHED = 1024
_LONGEST_ERROR = 1024
# No completion causes these, as it may a timeout or a syntax error.
_OF_THE_SERVER = b"ratelimit toomanyrequests overload quota unavailable busy capacity tryagain apikey".split()
_names: dict[tuple[str, str], str] = {}
_lines: dict[tuple[int, int], tuple[bytes, CodeType]] = {}


class Request(Hook):
    """`describe` gives the method, URL and timeout; `status` names the reply's attribute."""

    def __init__(self, describe: Callable[[Arguments, Keywords], Described], status: str, awaited: bool = False):
        self._describe = describe
        self._status = status
        self._awaited = awaited

    def begin(self, args: Arguments, kwargs: Keywords) -> Call | None:
        parent = calls.innermost()
        if parent is not None and parent.kind == REQUEST:  # A redirect, or one client built on another.
            return None
        try:
            method, url, timeout = self._describe(args, kwargs)
        except (AttributeError, TypeError, ValueError):  # The client is about to refuse these arguments itself.
            return None
        if url[:4].lower() != "http":
            return None
        seconds = float(timeout) if isinstance(timeout, (int, float)) else -1.0
        call = calls.begin(REQUEST, _name(method, url), seconds, _callers() if self._awaited else b"")
        if call and rewards.is_scoring():
            call.subject = rewards.CHECKS.hash_body(_body(args, kwargs) or url)
        return call

    def end(self, state: Call, result: object) -> None:
        _set_status(state, getattr(result, self._status, 0))
        if state.status >= FIRST_ERROR_STATUS:
            _record_retry_after(state, result)
            self._record_failure(state, str(state.status))
        elif rewards.is_scoring() and _says_it_failed(result):
            self._record_failure(state, "ErrorInReply")
        else:
            rewards.count_request(state)
        state.close(0 < state.status < FIRST_ERROR_STATUS)

    def fail(self, state: Call, error: BaseException) -> None:
        if type(error).__name__ in ("HTTPError", "ClientResponseError"):
            _set_status(state, getattr(error, "status", 0))
            _record_retry_after(state, error)
        name = calls.name_of(_system_error(error) or error)
        self._record_failure(state, str(state.status or name.decode("utf-8", "replace")))
        state.close(False, name)

    def _record_failure(self, call: Call, outcome: str) -> None:
        """A retry loop is mostly seen asleep, and not at the line that fails."""
        if not self._awaited:
            call.record += _callers()
        rewards.count_request(call, outcome, call.record[CALL.size + len(call.name) :])


def _body(args: Arguments, kwargs: Keywords) -> object:
    """Wherever each client keeps it. It tells a retry from another request."""
    request = getattr(args[1], "__dict__", {}) if len(args) > 1 else {}
    places = (request.get("body"), request.get("_content"), request.get("_data"), *args[2:3])
    for body in (*map(kwargs.get, ("json", "data", "params")), *places):
        if isinstance(body, (bytes, str, dict, list)) and body:
            return body
    return None


def _says_it_failed(reply: object) -> bool:
    """Some servers give a good status with an error of their own. Only a body that the client has read is looked at."""
    body = getattr(reply, "__dict__", {}).get("_content")
    if type(body) is not bytes or len(body) > _LONGEST_ERROR:
        return False
    text = body.lower().replace(b" ", b"").replace(b"_", b"")
    has_error = b'"error"' in text and not any(b'"error":' + empty in text for empty in (b"null", b"false", b'""'))
    return has_error and any(words in text for words in _OF_THE_SERVER)


def mark_sent(*_: Any) -> None:
    call = calls.innermost()
    if call is not None and call.kind == REQUEST:
        call.mark_sent()


def _record_retry_after(call: Call, reply: Any) -> None:
    """The header holds seconds or a date."""
    try:
        text = reply.headers.get("Retry-After")
        if text is None:
            return
        if text.strip()[:1].isdecimal():
            seconds = float(text)
        else:
            dates = sys.modules["email.utils"]  # Every client imports it.
            seconds = dates.mktime_tz(dates.parsedate_tz(text)) - time()
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        return
    if 0 < seconds < _LONGEST_RETRY_AFTER:
        events.write("RetryAfter", tid=call.tid, seconds=seconds)


def _system_error(error: BaseException | None) -> BaseException | None:
    """Clients give one name to a refusal, a reset and an unknown host. The system's own error tells them apart."""
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        if isinstance(error, OSError) and type(error).__module__ in ("builtins", "socket"):
            return error if isinstance(error, ConnectionError) or type(error).__name__ == "gaierror" else None
        error = error.__cause__ or error.__context__
    return None


def _set_status(call: Call, status: object) -> None:
    if isinstance(status, int) and 0 < status < 1000:
        call.status, call.sent = status, True


def _name(method: str, url: str) -> str:
    key = method, url if "@" in url else url.partition("?")[0]
    name = _names.get(key)
    if name is None:
        from grpo_trace_probe.redact import redact_url

        if len(_names) >= _MOST_CACHED:
            _names.clear()
        name = _names[key] = f"{method.upper()} {redact_url(key[1]).partition('?')[0]}"
    return name


def _callers() -> bytes:
    """The coroutines that await the request, from the first outside the client to the task's own."""
    lines: list[bytes] = []
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and len(lines) < _MOST_CALLERS:
        key = id(frame.f_code), frame.f_lasti
        known = _lines.get(key)
        if known is None:
            if len(_lines) >= _MOST_CACHED:
                _lines.clear()
            known = _lines[key] = _line(frame), frame.f_code
        if known[0] == b"\n":
            break
        if known[0]:
            lines.append(known[0])
        frame = frame.f_back
    return b"".join(lines)


def _line(frame: FrameType) -> bytes:
    """Empty for a frame to skip; a bare newline for the event loop."""
    module = str(frame.f_globals.get("__name__"))
    if module in ("asyncio.events", "asyncio.runners"):
        return b"\n"
    if module.partition(".")[0] in _CLIENTS:
        return b""
    return frames.pack(*frames.describe(frame))
