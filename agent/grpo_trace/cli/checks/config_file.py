"""The settings that a command takes from a YAML or JSON file, read as its trainer would."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from grpo_trace.diagnosis.verdict import message
from grpo_trace.frameworks import trainer_command
from grpo_trace.frameworks.framework import ConfigForm
from grpo_trace.frameworks.settings import parse_flags
from grpo_trace_model.findings import Message
from grpo_trace_probe.redact import redact_text

MOST_BYTES = 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
# A password that begins with `*` or `!` reads as an alias or a tag, and the error names it.
_QUOTED_VALUE = re.compile(r"""\b(alias|tag|handle) ['"].*""", re.DOTALL)


@dataclass(frozen=True)
class ConfigFile:
    path: str
    distribution: str
    form: ConfigForm
    settings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each as the words that would follow its flag."""
    variables: Mapping[str, str] = field(default_factory=dict)
    problem: Message | None = None
    is_out_of_reach: bool = False
    """Only the shell knows where it is."""

    def flags_beside(self, command: Sequence[str]) -> list[str]:
        """To append to the command. A value that the command overrides is left out: that is what the file is for."""
        overridden = {} if self.form.wins else parse_flags(command)
        kept = ((name, words) for name, words in self.settings.items() if name.replace("-", "_") not in overridden)
        return [word for name, words in kept for word in (f"--{name}", *words)]


def is_out_of_reach(path: str, command: Sequence[str]) -> bool:
    return "$" in path or ("cd" in command and not os.path.isabs(os.path.expanduser(path)))


def find_config_file(command: Sequence[str]) -> ConfigFile | None:
    if (found := trainer_command(command)) is None:
        return None
    trainer, subcommand, arguments = found
    if not subcommand:
        return None
    flags = parse_flags(arguments)
    first = next((word for word in arguments[:1] if word.endswith(_SUFFIXES)), "")
    for form in trainer.flags.config_forms:
        path = flags.get(form.flag, [""])[0] if form.flag else first
        if path and (not form.only_with or form.only_with in flags):
            file = ConfigFile(path, trainer.distribution, form, is_out_of_reach=is_out_of_reach(path, command))
            return file if file.is_out_of_reach else _read(file)
    return None


def _read(file: ConfigFile) -> ConfigFile:
    def unread(why: str, **values: str | int) -> ConfigFile:
        return replace(file, problem=message(f"doctor.config.{why}", path=redact_text(file.path), **values))

    path = Path(os.path.expanduser(file.path))
    if not os.path.isfile(path):
        return unread("missing")
    if path.stat().st_size > MOST_BYTES:
        return unread("too_large")
    try:
        text = path.read_text(encoding="utf-8")
        document = json.loads(text) if path.suffix == ".json" and not file.form.flag else yaml.safe_load(text)
    except OSError as error:
        return unread("unreadable", reason=error.strerror or "")
    except UnicodeDecodeError:
        return unread("not_utf8")
    except json.JSONDecodeError as error:
        return unread("malformed", line=error.lineno, reason=error.msg)
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        return unread("malformed", line=line, reason=redact_text(_QUOTED_VALUE.sub(r"\1", error.problem or "")))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:  # as from `!!bool x`
        return unread("unreadable", reason=type(error).__name__)
    if not isinstance(document, dict):
        return unread("no_settings")
    variables = _mapping(document.pop(file.form.variables, None))
    settings = document | _mapping(document.pop(file.form.section, None))
    words = {str(name): _words(value) for name, value in settings.items()}
    return replace(file, settings=words, variables={str(name): _word(value) for name, value in variables.items()})


def _mapping(value: object) -> dict[object, object]:
    return value if isinstance(value, dict) else {}


def _words(value: object) -> list[str]:
    return list(map(_word, value)) if isinstance(value, list) else [_word(value)]


def _word(value: object) -> str:
    """No check reads a nested value, and aliases can make one huge."""
    return "{}" if isinstance(value, dict | list) else str(value)
