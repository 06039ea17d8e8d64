"""Turns message keys and their values into English or Chinese text.

The templates are in `en/*.po` and `zh/*.po`. `formats` lists the formats that a template may give its values.
"""

import contextlib
import string
from collections.abc import Iterable

import msgspec

from grpo_trace.i18n.catalog import template, templates
from grpo_trace.i18n.formats import formatted
from grpo_trace.i18n.spacing import joined
from grpo_trace.language import get_language
from grpo_trace_model.findings import Finding, Message

# Formats that give words of ours, not text from the job.
_WORDED_FORMATS = ("ranks", "ranges", "duration", "ending", "process")


def sentence(message: Message) -> str:
    if not template(message.key):  # stored by a later release
        return " ".join([message.key, *(each for each in message.values.values() if each and isinstance(each, str))])
    text, is_ours = "", True
    for literal, name, specification, _ in string.Formatter().parse(template(message.key)):
        text = _joined(text, literal, is_ours)
        if name:
            value = message.values[name]
            is_ours = isinstance(value, Message) or specification in _WORDED_FORMATS
            text = _joined(text, _filling(value, specification or ""), is_ours)
    return text


def _filling(value: object, specification: str) -> str:
    if not isinstance(value, Message):
        return formatted(value, specification)
    # In the place of ranks, a message names workers that have none. Several have a `count`.
    if "|" in specification:
        return formatted(value.values.get("count", 1), specification)
    return formatted(sentence(value), "" if specification in ("ranks", "ranges") else specification)


def tr(key: str, /, **values: str | int | float | tuple[int, ...] | Message) -> str:
    """For what is shown at once and never stored: a heading, a label, a line on the terminal."""
    return sentence(Message(key, values))


def sentences(messages: Iterable[Message]) -> str:
    if get_language() == "zh":
        return "".join(map(sentence, messages))
    return " ".join(map(_capitalised, messages))


def clauses(parts: Iterable[str]) -> str:
    return template("format.clause_separator").join(parts)


def rendered(finding: Finding) -> Finding:
    """The finding with its text fields written from `wording`, in the current language."""
    wording = finding.wording
    return msgspec.structs.replace(
        finding,
        summary=sentence(wording.summary),
        why=sentences(wording.why),
        ruled_out=tuple(map(sentence, wording.ruled_out)),
        advice=sentences(wording.advice),
    )


def reworded(finding: Finding) -> Finding:
    """Like `rendered`, but it never raises, so that a faulty message cannot cost an alarm.

    Another release may have stored the finding with messages that ours lack or fill differently. It then keeps the
    text that it was stored with.
    """
    wording = finding.wording
    if all(map(is_known, (wording.summary, *wording.why, *wording.ruled_out, *wording.advice))):
        with contextlib.suppress(ArithmeticError, AttributeError, LookupError, OSError, TypeError, ValueError):
            return rendered(finding)
    return msgspec.structs.replace(finding, summary=finding.summary or finding.cause)


def is_known(message: Message) -> bool:
    inner = (value for value in message.values.values() if isinstance(value, Message))
    return message.key in templates("en") and all(map(is_known, inner))


def _capitalised(message: Message) -> str:
    """A full sentence that begins with a name, such as `torchrun`, keeps the name's spelling."""
    text, pattern = sentence(message), template(message.key)
    if text.startswith("grpo-trace") or (pattern.endswith(".") and not pattern.startswith("{")):
        return text
    return text[:1].upper() + text[1:]


def _joined(left: str, right: str, is_ours: bool) -> str:
    return joined(left, right, is_ours) if get_language() == "zh" else left + right
