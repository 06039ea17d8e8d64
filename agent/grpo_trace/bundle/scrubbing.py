"""Takes secrets, prompts and the home path out of a record, in its JSON form.

A field that is not known here loses its text if that reads as prose, so a new field is private until it is listed.
"""

import contextlib
import os
import pwd
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from grpo_trace.bundle import prompts
from grpo_trace_probe.redact import redact_arguments, redact_text
from grpo_trace_probe.secret_names import MASK, is_secret_name

_RULES: dict[str, Callable[[str], str]] = {
    "message": prompts.of_exception,
    "text": prompts.of_exception,
    "error": prompts.of_error,
    "source": prompts.of_source,
    "command": prompts.of_command_line,
}
# Names of files, code, threads and hardware, and the words of our own collectors.
_NAMES = frozenset(
    {
        "file",
        "filename",
        "files",
        "path",
        "directory",
        "plugins",
        "function",
        "frames",
        "callers",
        "stack",
        "hot",
        "site",
    }
    | {"name", "thread", "cpu", "sender", "problem", "stacks_problem", "detail"}
)
_OPERATING_SYSTEM = (("host", "system"), ("machine", "system"))
_VOCABULARY = frozenset({"type", "kind", "severity", "status", "state", "cause", "phase", "topic"})
_QUOTING_TOPICS = ("internal", "hook_off")
_ANY_HOME = r"/(?:home\d*|Users)/[^/\s\"':,;)]+|(?<![\w.~-])/root"


class Scrubber:
    def __init__(self) -> None:
        homes = "|".join([*map(re.escape, _homes()), _ANY_HOME])
        self._home = re.compile(rf"([\w.-]?)(?:{homes})(?![\w-])")
        self._prompts: set[str] = set()
        self._string = lru_cache(1 << 16)(self._scrub_string)

    def text(self, text: str) -> str:
        """For what cannot hold a prompt, such as a stack."""
        return self._home.sub(lambda match: f"{match[1]}/~" if match[1] else "~", prompts.of_urls(redact_text(text)))

    def record(self, value: Any, field: str = "", owner: str = "") -> Any:
        if isinstance(value, str):
            return self._string(value, field, owner)
        if isinstance(value, dict):
            return self._fields(value, field)
        if not isinstance(value, (list, tuple)):
            return value
        if field == "command" and all(isinstance(word, str) for word in value):
            for name, _, word in prompts.settings_in(value):
                self._remember(name, word)
            return [self.text(word) for word in prompts.of_arguments(redact_arguments(value))]
        if field in ("settings", "variables") and all(_has_form(pair, str, str) for pair in value):
            return [(name, self._setting(name, text)) for name, text in value]
        if field == "sources":
            lines = (each for each in value if _has_form(each, str, int, str))
            return [(self.text(file), line, self._string(text, "source", "")) for file, line, text in lines]
        return [item if isinstance(item, (int, float)) else self.record(item, field, owner) for item in value]

    def _fields(self, fields: dict[Any, Any], owner: str) -> dict[Any, Any]:
        key, values = fields.get("key"), fields.get("values", {})
        is_message = _has_form((key, values), str, dict) and fields.keys() <= {"key", "values"}
        if is_message and owner != "evidence":
            return {"key": key, "values": self._each(values, fields["key"])}
        if fields.get("topic") in _QUOTING_TOPICS and isinstance(fields.get("detail"), str):
            place, colon, quoted = fields["detail"].partition(": ")
            fields = {**fields, "detail": place + colon + prompts.of_error(quoted)}
        return self._each(fields, owner)

    def _each(self, fields: dict[Any, Any], owner: str) -> dict[Any, Any]:
        return {
            self.record(name): item if isinstance(item, (int, float)) else self.record(item, str(name), owner)
            for name, item in fields.items()
        }

    def _setting(self, name: str, value: str) -> str:
        self._remember(name, value)
        return MASK if is_secret_name(name) else self.text(prompts.of_setting(name, value))

    def _remember(self, name: str, value: str) -> None:
        """A finding may quote a setting under any name."""
        if value not in self._prompts and prompts.names_text(name) and prompts.of_setting(name, value) != value:
            self._prompts.add(value)
            self._string.cache_clear()

    def _scrub_string(self, text: str, field: str, owner: str) -> str:
        if field in _RULES:
            return self.text(_RULES[field](text))
        if field in _VOCABULARY and text.isidentifier():
            return text
        if field in _NAMES or (owner, field) in _OPERATING_SYSTEM:
            return self.text(text)
        if is_secret_name(field):
            return MASK
        is_quoted = field and not self._prompts.isdisjoint([text, *text.split(", ")])
        if is_quoted or prompts.reads_as_prose(text) or (text and prompts.names_text(field)):
            return prompts.REMOVED
        return self.text(text)


def _has_form(item: object, *types: type) -> bool:
    return isinstance(item, list | tuple) and tuple(map(type, item)) == types


def _homes() -> list[str]:
    """The longest first. On a cluster a home is often a link, and seldom under /home."""
    given = [os.environ.get("HOME", "")]
    with contextlib.suppress(KeyError):  # a container's user may have no entry
        given.append(pwd.getpwuid(os.getuid()).pw_dir)
    homes = {form.rstrip("/") for home in given if os.path.isabs(home) for form in (home, os.path.realpath(home))}
    return sorted(homes - {"", "/root"}, key=len, reverse=True)
