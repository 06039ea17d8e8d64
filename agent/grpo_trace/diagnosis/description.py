"""A run's name, model, dataset, output folder and settings.

They are those of its last training, as the trainer parsed them, so a YAML file or a shell script makes no difference.
Until a trainer has done that, they are read from the command line.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from grpo_trace.frameworks import TRAINERS, any_of
from grpo_trace.frameworks.settings import Settings, parse_flags
from grpo_trace_model.consistency import Configured, Described, DescriptionSeen, SettingsSeen
from grpo_trace_model.description import Description
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import NodeStarted
from grpo_trace_probe.secret_names import MASK, STAND_IN

KINDS = (NodeStarted, SettingsSeen, DescriptionSeen)

_MAIN = [trainer.main_settings for trainer in TRAINERS]
_MODEL = [name for each in _MAIN for name in each.model.split()]
_DATASET = [name for each in _MAIN for name in each.dataset.split()]
_OUTPUT = [name for each in _MAIN for name in each.output_dir.split()]
_OTHERS = [name for each in _MAIN for name in each.others.split()]
_LAUNCH_FOLDER = any_of(each.launch_folder for each in _MAIN)
_ASSIGNMENT = re.compile(r"\+{0,2}([A-Za-z_][\w.]*)=(.*)", re.DOTALL)
_HUB_SNAPSHOT = re.compile(r"/models--[^/]+--([^/]+)/snapshots/[^/]+$")


@dataclass
class _Process:
    rank: int
    time: float = 0.0
    arguments: Sequence[str] = ()
    parsed: dict[str, str] = field(default_factory=dict)
    described: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)

    @property
    def has_settings(self) -> bool:
        return bool(self.parsed or self.described)


class Describer:
    def __init__(self) -> None:
        self._output_dirs: dict[str, None] = {}
        self._start: NodeStarted | None = None
        self._processes: dict[tuple[str, int], _Process] = {}
        """Of the lowest rank that has been seen."""

    def observe(self, observation: Observation) -> None:
        match observation:
            case NodeStarted() if self._start is None or (observation.name and not self._start.name):
                self._start = observation
            case SettingsSeen():
                self._add(observation, observation.configured)
            case DescriptionSeen():
                self._add(observation, observation.described)

    @property
    def has_settings(self) -> bool:
        """All of a trainer's, and not only those on a command line."""
        return self._leader.has_settings

    @property
    def directory(self) -> str:
        """In which the job was started."""
        return self._start.directory if self._start else ""

    @property
    def packages(self) -> dict[str, str]:
        return self._leader.packages

    def settings(self) -> dict[str, str]:
        leader = self._leader
        given = _given(leader.arguments)
        if self._start and not (leader.arguments or leader.has_settings):
            given = _given(self._start.command)
        return given | leader.parsed | leader.described

    def other_words(self) -> list[str]:
        """The program and its arguments ahead of any flag, which are no settings by name."""
        command = self._start.command if self._start else ()
        arguments = (word for word in _leading(self._leader.arguments) if word not in command)
        return [*_leading(command), *arguments]

    def output_dirs(self) -> list[str]:
        """Of every training and attempt."""
        return list(filter(None, [*self._output_dirs, self.description().output_dir]))

    def description(self) -> Description:
        settings = Settings(self.settings())
        model, output_dir = _first(settings, _MODEL), self._output_dir(settings)
        name = (self._start and self._start.name) or _default_name(model, output_dir) or self._program()
        main = {name: value for name in _OTHERS if (value := settings.text(name))}
        return Description(name, model, _first(settings, _DATASET), output_dir, main)

    @property
    def _leader(self) -> _Process:
        processes = self._processes.values()
        return max(processes, key=lambda each: (each.has_settings, -each.rank, each.time), default=_Process(0))

    def _add(self, seen: SettingsSeen | DescriptionSeen, record: Configured | Described) -> None:
        leader = self._leader
        if not (record.settings or record.arguments) or (leader.has_settings and seen.rank > leader.rank):
            return
        process = self._processes.setdefault((seen.rank_role, seen.pid), _Process(seen.rank))
        process.rank, process.time = min(process.rank, seen.rank), seen.time
        process.arguments = record.arguments or process.arguments
        if isinstance(record, Configured):
            process.parsed, process.packages = dict(record.settings), dict(record.packages)
        else:
            process.described.update(record.settings)
        if folder := self._output_dir(Settings(dict(record.settings))):
            self._output_dirs[folder] = None

    def _output_dir(self, settings: Settings) -> str | None:
        folder = _first(settings, _OUTPUT)
        if folder is None or self._start is None or not _is_readable(folder) or folder.startswith("~"):
            return folder
        return posixpath.normpath(posixpath.join(self._start.directory, folder))

    def _program(self) -> str:
        command = self._start.command if self._start else ()
        scripts = [word for word in command if word.endswith((".py", ".sh")) and _is_readable(word)]
        return posixpath.basename(next(iter(scripts or command), ""))


def without_launch_folder(output_dir: str) -> str:
    """As the user gave it."""
    return _LAUNCH_FOLDER.sub("", output_dir)


def _given(words: Sequence[str]) -> dict[str, str]:
    """Both `--name value` and Hydra's `name=value`."""
    assignments = [match for word in words if (match := _ASSIGNMENT.fullmatch(word))]
    flags = parse_flags([word for word in words if not _ASSIGNMENT.fullmatch(word)])
    return {match[1]: match[2] for match in assignments} | {name: values[-1] for name, values in flags.items()}


def _leading(words: Sequence[str]) -> list[str]:
    return [word for word in takewhile(lambda word: word[:2] != "--", words) if not _ASSIGNMENT.fullmatch(word)]


def _first(settings: Settings, names: Sequence[str]) -> str | None:
    return next(filter(None, map(settings.text, names)), None)


def _is_readable(value: str) -> bool:
    return not (STAND_IN.search(value) or MASK in value)


def _default_name(model: str | None, output_dir: str | None) -> str:
    """Such as `Qwen2.5-7B-Instruct@gsm8k`."""
    paths = _HUB_SNAPSHOT.sub(r"/\1", model or ""), without_launch_folder(output_dir or "")
    parts = (posixpath.basename(path.rstrip("/")) for path in paths)
    return "@".join(dict.fromkeys(part for part in parts if part and _is_readable(part)))
