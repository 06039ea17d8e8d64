"""An alert in words, for people: inert, and cut to what a service takes."""

import bisect
import re
import shlex
import socket
from collections.abc import Callable
from datetime import datetime, timezone

import msgspec
from msgspec.structs import replace

from grpo_trace.console import inert
from grpo_trace.i18n import clauses, reworded, tr
from grpo_trace.i18n.description_text import facts
from grpo_trace.i18n.finding_text import headword, short_path
from grpo_trace.i18n.formats import ranges
from grpo_trace.i18n.restart_text import about_restarting
from grpo_trace.sinks.webhooks.events import Alert

_CUT_FIRST = ("settings", "ruled_out", "dataset", "output_dir", "model", "why", "source")
"""In this order, before any other part is cut."""
_SHORTEST_PART = 24
_GAP = "\n\n"
_LONGEST_DETAIL = 4000
# What opens a mention, a tag or a link with a label, in any of the services.
_MARKUP = re.compile(r"<|[@＠](?=\S)|\](?=\()")  # noqa: RUF001 - the full-width sign is meant
ZERO_WIDTH_SPACE = "\u200b"


def utf8_size(text: str) -> int:
    return len(text.encode())


def json_size(text: str) -> int:
    return len(msgspec.json.encode(text))


def chat_text(alert: Alert, limit: int, size: Callable[[str], int] = len, escape: Callable[[str], str] = str) -> str:
    """The title, then the parts as `escape` leaves them. The verdict and the advice are the last to be cut."""
    alerts = (alert, *alert.along)
    share = limit // len(alerts) - size(_GAP)
    return _GAP.join(_fitted(each, share, size, escape) for each in alerts)


def details(alert: Alert) -> dict[str, str]:
    """For a service that takes named fields."""
    finding = alert.finding
    fields = {"cause": finding.cause, "role": _without_markup(finding.role or "")}
    fields |= {"ranks": ranges(finding.ranks), "waiting": ranges(finding.waiting)}
    fields |= {"phase": _without_markup(finding.phase or ""), "step": "" if finding.step is None else str(finding.step)}
    return {name: cut(text, _LONGEST_DETAIL) for name, text in (_parts(alert) | fields).items() if text}


def timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat(timespec="milliseconds")


def cut(text: str, length: int) -> str:
    """From the middle: a verdict ends in who waits, and a path in its file."""
    if len(text) <= length:
        return text
    tail = length // 3
    return f"{text[: max(length - tail - 3, 0)]} … {text[len(text) - tail :]}"


def _fitted(alert: Alert, limit: int, size: Callable[[str], int], escape: Callable[[str], str]) -> str:
    heading, texts = _title(alert), _parts(alert)

    def written(names: tuple[str, ...], length: int) -> str:
        lines = (_line(name, cut(text, length) if name in names else text) for name, text in texts.items())
        return heading + "\n" + escape("\n".join(lines))

    def longest(names: tuple[str, ...]) -> int:
        return bisect.bisect(range(limit + 1), limit, key=lambda length: size(written(names, length))) - 1

    for name in _CUT_FIRST:
        if (length := longest((name,))) >= _SHORTEST_PART:
            return written((name,), length)
        texts.pop(name, None)
    return written(tuple(texts), longest(tuple(texts)))


def _title(alert: Alert) -> str:
    """Holds no text from the job."""
    severity = alert.severities[-1]
    key = f"alert.title_{severity if alert.event == 'opened' else alert.event}"
    return tr(key, kind=headword(replace(alert.finding, status="open", severity=severity)))


def _parts(alert: Alert) -> dict[str, str]:
    """Each on one line and able to ping nobody, even where an incident service passes it on to a chat."""
    finding = reworded(alert.finding)
    texts = {"summary": finding.summary}
    if alert.event == "resolved":
        texts["summary"] = tr("alert.was", summary=finding.summary)
    else:
        if place := finding.location:
            site = tr("site", file=short_path(place.file), line=place.line, function=place.function)
            texts |= {"where": site, "source": finding.source}
        texts |= {"why": finding.why, "ruled_out": clauses(finding.ruled_out), "next": finding.advice}
        texts["done"] = tr("kill.done") if finding.ended_job else ""
        texts["restart"] = about_restarting(finding)
    if alert.job:
        texts |= {"name": alert.job.name} if alert.event == "resolved" else facts(alert.job)
    if alert.run:
        texts["more"] = tr("alert.report", run=shlex.quote(alert.run), host=socket.gethostname(), id=finding.id)
    return {name: _without_markup(text) for name, text in texts.items() if text.strip()}


def _line(name: str, text: str) -> str:
    if name == "summary":
        return text
    return tr("alert.line", label=tr("alert.source" if name == "source" else f"label.{name}"), text=text)


def _without_markup(text: str) -> str:
    flat = inert(" ".join(text.split())).encode(errors="backslashreplace").decode()
    return _MARKUP.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", flat)
