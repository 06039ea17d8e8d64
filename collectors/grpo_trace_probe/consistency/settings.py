"""What this rank was started with, and the steps that its trainer means to take."""

from __future__ import annotations

import os
import sys
import weakref
from enum import Enum

from grpo_trace_probe import events, layout, roles
from grpo_trace_probe.hooks import DISTRIBUTIONS
from grpo_trace_probe.integrations.known_options import CONFIG_FILE_VARIABLE, TRAINER_OPTIONS, TRAINERS_SCRIPT
from grpo_trace_probe.kept_values import kept_arguments, kept_name, kept_setting
from grpo_trace_probe.keyed_hash import stand_in
from grpo_trace_probe.process_groups import C10D
from grpo_trace_probe.secret_names import is_secret_name
from grpo_trace_probe.training import TRAINING

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    Pair = tuple[str, str]

_MOST_ITEMS = 32
_LONGEST_LIST = 800
_LONGEST_VERSION = 100
_DEEPEST, _DEEPEST_DESCRIBED = 3, 8
_PAIRS_IN_AN_EVENT = 200
_SAMPLING = ("temperature", "top_k", "top_p", "do_sample")

_SETTINGS_BYTES = layout.LONGEST_MESSAGE // 2
_OTHER_BYTES = layout.LONGEST_MESSAGE // 8


class Settings:
    def __init__(self) -> None:
        self._number = 0
        self._is_recorded_ahead = False
        self._trainer: weakref.ref[Any] | None = None
        self._described: set[str] = set()

    def parsing(self) -> None:
        """ms-swift meets its peers and loads the plugins while it parses, and may hang in either."""
        events.write("Described", arguments=_fitting(_arguments(()), _OTHER_BYTES))

    def describe(self, values: dict[Any, object]) -> None:
        """For settings that no trainer's arguments hold, or that ranks need not agree on."""
        pairs = list(_flattened("", values, _DEEPEST_DESCRIBED))
        self._described.update(name for name, value in pairs if value not in ("", "None"))
        for start in range(0, len(pairs), _PAIRS_IN_AN_EVENT):
            events.write("Described", settings=_fitting(pairs[start : start + _PAIRS_IN_AN_EVENT], _SETTINGS_BYTES))

    def parsed(self, arguments: object) -> None:
        """ms-swift's arguments hold all of its trainer's, and are known long before there is one."""
        self._record(vars(arguments), is_alone=os.environ.get("WORLD_SIZE", "1") == "1")
        self._is_recorded_ahead = True

    def training_begins(self, trainer: Any) -> None:
        self._trainer = weakref.ref(trainer)
        if self._is_recorded_ahead:
            self._is_recorded_ahead = False
            return
        values = dict(vars(trainer.args))
        if any(kind.__name__ == "GRPOTrainer" for kind in type(trainer).__mro__):
            overrides = values.get("generation_kwargs") or {}
            values.update({name: overrides[name] for name in _SAMPLING if name in overrides}, rlhf_type="grpo")
        self._record(values, is_alone=not _has_peers())
        self.describe({name: value for name, value in _sources(trainer) if value and name not in self._described})

    def model_is_shared(self) -> None:
        """A plain script's ranks have to agree only once they train one model."""
        if not self._number and not TRAINING.has_trainer:
            self._record({}, is_alone=False)

    def backward_begins(self) -> None:
        """By now a trainer has resumed, and has counted its batches."""
        trainer = self._trainer() if self._trainer else None
        self._trainer = None
        if trainer is not None:
            self.scheduled(int(trainer.state.global_step) + 1, int(trainer.state.max_steps))

    def scheduled(self, first: int, total: int) -> None:
        if _has_peers():
            events.write("Scheduled", number=self._number, first_step=first, total_steps=total)

    def _record(self, values: dict[str, object], is_alone: bool) -> None:
        self._number += 1
        events.write(
            "Configured",
            settings=_fitting(_flattened("", values, _DEEPEST), _SETTINGS_BYTES),
            arguments=_fitting(_arguments(values), _OTHER_BYTES),
            packages=_fitting(_packages(), _OTHER_BYTES),
            number=self._number,
            is_alone=is_alone,
            has_config_file=CONFIG_FILE_VARIABLE in os.environ,
        )
        if isinstance(folder := values.get("output_dir"), (str, os.PathLike)):
            self.describe({"output_dir": os.path.abspath(folder)})


def _arguments(parsed: Iterable[str]) -> Iterator[str]:
    # A trainer's own script parses more options than reach the trainer, such as the names of the rewards.
    is_trainers = bool(sys.argv) and TRAINERS_SCRIPT.search(str(sys.argv[0]))
    given = [] if roles.runs_a_worker_script() else sys.argv[1:]  # A runtime gives each worker other ids.
    return kept_arguments(map(str, given), TRAINER_OPTIONS if is_trainers else parsed)


def _sources(trainer: Any) -> Iterator[tuple[str, object]]:
    """Where the model and the dataset that a script has handed to its trainer came from."""
    yield "model_name_or_path", getattr(getattr(trainer.model, "config", None), "_name_or_path", None)
    if info := getattr(trainer.train_dataset, "__dict__", {}).get("_info"):
        files = [path for path in getattr(info, "download_checksums", None) or () if os.path.isabs(path)]
        name = getattr(info, "dataset_name", None)
        yield "dataset_name", files or (name if name != getattr(info, "builder_name", None) else None)


def _has_peers() -> bool:
    c10d = sys.modules.get(C10D)
    return bool(c10d and c10d.is_initialized() and c10d.get_world_size() > 1)


def _flattened(prefix: str, values: dict[Any, object], levels: int) -> Iterator[Pair]:
    for name, value in list(values.items()):
        if not isinstance(name, str) or name.startswith("_") or is_secret_name(name):
            continue
        path = prefix + kept_name(name)
        if isinstance(value, dict) and levels > 1:
            yield from _flattened(f"{path}.", value, levels - 1)
        elif (text := _text(path, value)) is not None:
            yield path, text


def _text(name: str, value: object) -> str | None:
    """None for an object, whose text may hold its address."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, (str, os.PathLike)):
        return kept_setting(name, os.fsdecode(value))
    if value is None or isinstance(value, (bool, int, float)) or type(value).__name__ == "dtype":
        return str(value)
    if isinstance(value, (list, tuple, set)):
        items = [_text(name, item) or type(item).__name__ for item in value]
        # Nodes may keep the same files in different folders, or lack them, so neither decides the form.
        files = [os.path.basename(item) if isinstance(item, str) else text for item, text in zip(value, items)]
        if isinstance(value, set):
            items, files = sorted(items), sorted(files)
        if len(items) > _MOST_ITEMS or sum(map(len, files)) > _LONGEST_LIST:
            return stand_in(" ".join(files))
        return " ".join(items)
    return None


def _packages() -> Iterator[Pair]:
    for name, module in sorted(sys.modules.copy().items()):
        if name.isidentifier() and not name.startswith("_") and isinstance(module, type(sys)):
            # Asking a lazy module for an attribute would import it.
            version = object.__getattribute__(module, "__dict__").get("__version__")
            if isinstance(version, str):
                yield DISTRIBUTIONS.get(name, name), str(version)[:_LONGEST_VERSION]


def _fitting(items: Iterable[Any], room: int) -> list[Any]:
    kept = []
    for item in items:
        room -= len(events.encode(item)) + 1
        if room < 0:
            break
        kept.append(item)
    return kept


SETTINGS = Settings()
