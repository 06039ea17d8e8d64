"""Which Python a command would train with, and with which variables. Nothing of the command is run."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from string import Template

from grpo_trace.cli.checks.config_file import ConfigFile, find_config_file
from grpo_trace.frameworks import TRAINERS, trainer_command
from grpo_trace.sources.process_roles import is_launcher

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PYTHON = re.compile(r"python[\d.]*")
_OPERATOR = re.compile(r"[();<>|&]+")
_DESCRIPTOR = re.compile(r"(?<=\s)\d(?=[<>])")
_SHELLS = ("sh", "bash", "zsh", "dash")


@dataclass(frozen=True)
class JobCommand:
    words: tuple[str, ...]
    """The command's, with a shell's `-c` text split, and then the flags of its file of settings."""
    variables: Mapping[str, str]
    python: str
    missing: str = ""
    """The command's program, where there is none of that name."""
    config: ConfigFile | None = None


def read_command(command: Sequence[str]) -> JobCommand:
    words, variables = _split(command), dict(os.environ)
    is_script = words != tuple(command)
    for word in words:
        if word.startswith("--"):
            break
        if assignment := _ASSIGNMENT.fullmatch(word):
            value = assignment[2]
            variables[assignment[1]] = Template(value).safe_substitute(variables) if is_script else value
    path = variables.get("PATH")
    first = next((word for word in command if not _ASSIGNMENT.fullmatch(word)), "")
    python = _find_python(words, first, path)
    is_found = shutil.which(first, path=path) or (is_script and shutil.which(first))
    if config := find_config_file(words):
        words, variables = (*words, *config.flags_beside(words)), {**config.variables, **variables}
    return JobCommand(words, variables, python, "" if is_found else first, config)


def _find_python(words: Sequence[str], first: str, path: str | None) -> str:
    """That of the command's own program or launcher, or else of a trainer on the path."""
    named = [word for word in words if word == first or is_launcher([word]) or _PYTHON.fullmatch(Path(word).name)]
    trainers = [command for trainer in TRAINERS for command in trainer.programs.commands]
    for name in (*named, *trainers, "python", "python3"):
        program = shutil.which(name, path=path)
        python = _python_of(Path(program), path) if program else None
        if python:
            return python
    return sys.executable


def _split(command: Sequence[str]) -> tuple[str, ...]:
    if len(command) > 2 and Path(command[0]).name in _SHELLS and re.fullmatch(r"-[a-z]*c", command[1]):
        try:
            text = _DESCRIPTOR.sub("", command[2].replace("\\\n", " "))
            lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            return _up_to_the_trainers_end(tuple(lexer))
        except ValueError:
            return tuple(command)
    return tuple(command)


def _up_to_the_trainers_end(words: tuple[str, ...]) -> tuple[str, ...]:
    """Or else a pipe or a redirection would pass for a part of the last flag's value."""
    arguments = found[2] if (found := trainer_command(words)) else ()
    own = tuple(takewhile(lambda word: not _OPERATOR.fullmatch(word), arguments))
    return words[: len(words) - len(arguments)] + own


def _python_of(program: Path, path: str | None) -> str | None:
    """A launcher names its Python in its first line. Where that is too long, and in pyenv, it lies beside it."""
    if _PYTHON.fullmatch(program.name):
        return str(program)
    try:
        with program.open("rb") as file:
            first_line = os.fsdecode(file.readline(4096))
    except OSError:
        return None
    words = first_line[2:].split() if first_line.startswith("#!") else []
    if named := next((word for word in words if _PYTHON.fullmatch(Path(word).name)), None):
        return shutil.which(named, path=path) or named
    beside = program.resolve().with_name("python")
    return str(beside) if is_launcher([str(program)]) and beside.exists() else None
