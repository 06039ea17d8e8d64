"""Message keys into words. A language is one module of templates; `formats` lists what a template may ask for."""

from collections.abc import Iterable

from grpo_trace.diagnosis.catalogue.en import TEMPLATES
from grpo_trace.diagnosis.catalogue.formats import Formatter
from grpo_trace.records.findings import Message


def sentence(message: Message) -> str:
    template = TEMPLATES.get(message.key)
    if template is None:  # stored by a later release
        return message.key
    values = {name: sentence(value) if isinstance(value, Message) else value for name, value in message.values.items()}
    return Formatter().format(template, **values)


def sentences(messages: Iterable[Message]) -> str:
    return " ".join(_capitalised(sentence(message)) for message in messages)


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
