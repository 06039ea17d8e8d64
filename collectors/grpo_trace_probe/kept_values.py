"""The first line of defence: which arguments, settings and variables are kept by value.

A number, a boolean, an existing path and a known option's value are kept. Any other becomes its length and a hash.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator

from grpo_trace_probe.integrations import known_options as known
from grpo_trace_probe.keyed_hash import stand_in
from grpo_trace_probe.secret_names import MASK, STAND_IN, is_secret_name
from grpo_trace_probe.secret_values import mask_secrets

Exists = Callable[[str], bool]

_NUMBER = r"[-+]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:e[-+]?\d{1,3})?"
_BOOLEAN = r"true|false|yes|no|on|off|none|null|auto"
_PLAIN = re.compile(rf"(?ai)|{_BOOLEAN}|-?inf|nan|\*\*\*|\[?{_NUMBER}(?:(?:, ?|:){_NUMBER}){{0,63}}\]?")
_CHOICE = re.compile(r"(?a)[\w./:#%=,^+*~\[\]-]{1,500}")
_ADDRESS = re.compile(r"(?a)([a-z][a-z0-9]{1,9}://)(?:\S*@)?([\w.-]+(?::\d+)?|\[[\da-f:]+\](?::\d+)?)(/\S*)?")
# A value may begin with a dash or hold `=` too. Keys have more digits and capitals than a programmer's names.
_WORD = r"(?:[A-Z]?[a-z]{1,24}(?:[A-Z][a-z]{2,24}){0,4}|[A-Z]{1,24})(?:\d{1,3}[a-zA-Z]{0,8})?|\d{1,3}[a-z]{0,8}"
_NAME_PART = re.compile(_WORD, re.ASCII)
_SHORT_FLAG = re.compile(r"-[A-Za-z]|-[a-z]{2,3}|--?")
_MODULE = re.compile(r"(?a)[A-Za-z_][\w.]{0,200}")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


def path_exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path) if path.startswith("~/") else path)


def is_name(text: str) -> bool:
    """Whether it reads as the name of a flag, a variable or a field."""
    parts = re.split(r"[_.-]+", text.lstrip("+-_"))
    return len(text) <= 200 and all(map(_NAME_PART.fullmatch, parts))


def kept_name(text: str) -> str:
    return text if is_name(text) or STAND_IN.fullmatch(text) else stand_in(text)


def kept_value(name: str, value: str, is_known: bool = False, exists: Exists = path_exists) -> str:
    """`is_known` says that `name` is an option that holds no free text."""
    if is_secret_name(name):
        return MASK
    if _PLAIN.fullmatch(value) or all(map(STAND_IN.fullmatch, value.split("/"))):
        return value
    if is_known and (address := _ADDRESS.fullmatch(value)):
        path = address[3] or ""
        return address[1] + address[2] + (path if _is_empty_or_hidden(path[1:]) else "/" + stand_in(path))
    if (is_known and "://" not in value and _CHOICE.fullmatch(value)) or exists(value):
        return mask_secrets(value)
    folder, _, file = value.rstrip("/").rpartition("/")
    if folder and value.split() == [value]:  # Nodes may keep the same file in different folders.
        return f"{stand_in(folder)}/{stand_in(file)}"
    return stand_in(value)


def kept_setting(name: str, value: str, exists: Exists = path_exists) -> str:
    """Of a known trainer."""
    return kept_value(name, value, name in known.TRAINER_OPTIONS or _is_nested_option(name), exists)


def _is_nested_option(name: str) -> bool:
    return ".".join(name.lstrip("+").split(".")[-2:]) in known.NESTED_OPTIONS


def kept_variable(name: str, value: str, exists: Exists = path_exists) -> str:
    if name.upper() == "NO_PROXY":
        value = value.replace(", ", ",")
    elif name.upper().endswith("_PROXY") and "://" not in value:
        value = value.rpartition("@")[2]
    return kept_value(name, value, name.upper() in known.VARIABLES, exists)


def kept_command(command: Iterable[str], exists: Exists = path_exists) -> Iterator[str]:
    """A whole command line, whose first word is its program."""
    reader = _Reader(frozenset(), exists)
    for position, word in enumerate(command):
        yield reader.read(word) if position else reader.read_program(word)


def kept_arguments(arguments: Iterable[str], settings: Iterable[str], exists: Exists = path_exists) -> Iterator[str]:
    """A script's own. `settings` names those that a known trainer has parsed."""
    return map(_Reader(known.TRAINER_OPTIONS.intersection(settings), exists).read, arguments)


def _is_empty_or_hidden(text: str) -> bool:
    return not text or bool(STAND_IN.fullmatch(text))


class _Reader:
    """Follows a command from program to program, as in `env A=1 torchrun --nnodes 2 train.py --lr 1`."""

    def __init__(self, options: frozenset[str], exists: Exists) -> None:
        self._options, self._exists = options, exists
        self._program = ""
        self._flag = ""
        self._values = 0
        """Of that flag, so far."""

    def read_program(self, word: str) -> str:
        self._enter(word)
        return mask_secrets(word) if _CHOICE.fullmatch(word) and "=" not in word else self._value("", word)

    def read(self, word: str) -> str:
        name, equals, value = word.partition("=")
        is_first_value = bool(self._flag) and not self._values
        is_taken = is_first_value and is_secret_name(self._flag) and not word.startswith("--")
        if not is_taken and (_SHORT_FLAG.fullmatch(word) or (name.startswith("--") and is_name(name))):
            self._flag, self._values = "" if equals else word, 0
            return f"{name}={self._value(name, value)}" if equals else word
        self._values += 1
        if is_first_value and self._flag == "-m" and self._runs_modules() and _MODULE.fullmatch(word):
            self._enter(word)
            return word
        is_wrapped = self._program in known.PROGRAMS or self._program in known.LAUNCHERS
        is_a_value = is_taken or (is_first_value and self._flag.startswith("--") and not is_wrapped)
        if not is_a_value and self._is_program(word):
            self._enter(word)
            return mask_secrets(word)
        if not is_a_value and word.endswith(".py") and (script := known.TRAINERS_SCRIPT.search(word)):
            self._enter(word)  # It is gone, as in a log from another machine, but still says whose options follow.
            tail = word[script.start() :].lstrip("/")
            return tail if is_name(tail.replace("/", ".")) else self._value("", word)
        if word in known.SUBCOMMANDS and self._program and not self._flag:
            return word
        if not is_first_value and self._program in known.LAUNCHERS:  # its script, whose arguments are its own
            self._enter(word)
        if not is_first_value and equals and value.strip("=") and is_name(name) and not is_secret_name(self._flag):
            kept = kept_variable(name, value, self._exists) if name.isupper() else self._override(name, value)
            return f"{name}={MASK if is_secret_name(name) else kept}"
        return self._value(self._flag, word)

    def _value(self, flag: str, value: str) -> str:
        name = flag.lstrip("-").replace("-", "_")
        return kept_value(name, value, name in self._options, self._exists)

    def _override(self, name: str, value: str) -> str:
        is_known = self._options == known.TRAINER_OPTIONS and _is_nested_option(name)
        return kept_value("", value, is_known, self._exists)

    def _runs_modules(self) -> bool:
        return self._program in known.LAUNCHERS or bool(_PYTHON.fullmatch(self._program))

    def _is_program(self, word: str) -> bool:
        if self._options == known.TRAINER_OPTIONS:
            return False
        if not self._program and self._flag.lstrip("-").replace("-", "_") in self._options:
            return False  # One more value of a trainer's option, as in `--external_plugins a.py b.py`.
        if word.endswith((".py", ".sh")):
            return self._exists(word)
        name = os.path.basename(word)
        is_known = name in known.TRAINERS or name in known.LAUNCHERS or name in known.PROGRAMS
        return (is_known or bool(_PYTHON.fullmatch(name))) and (name == word or self._exists(word))

    def _enter(self, program: str) -> None:
        self._program, self._flag = os.path.basename(program), ""
        if self._program in known.TRAINERS or known.TRAINERS_SCRIPT.search(program):
            self._options = known.TRAINER_OPTIONS
        else:
            self._options = known.LAUNCHER_OPTIONS if self._program in known.LAUNCHERS else frozenset()
