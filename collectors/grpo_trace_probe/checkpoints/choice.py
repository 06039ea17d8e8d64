"""Which of the checkpoints that the supervisor has handed over belongs to a training.

Only the trainer's process knows its model, dataset and folder, since the command may be a script.
"""

from __future__ import annotations

import os
from _blake2 import blake2b
from collections import Counter
from contextlib import suppress

from grpo_trace_probe.checkpoints import HANDED_OVER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    Identity = dict[str, str]
    Point = dict[str, Any]

# Parts of the names of settings that differ between ranks, or between two starts of one command.
_VOLATILE = frozenset(("rank", "local", "port", "host", "url", "dir", "name", "project", "token", "resume", "id"))
_STEPS = ("max_steps", "train_iters", "total_training_steps")
_EPOCHS = ("num_train_epochs", "max_epochs", "total_epochs")
_WEIGHT_FILES = (".safetensors", ".bin", ".pt", ".distcp")
_SAMPLES, _SAMPLE_BYTES = 8, 256
_trainings: Counter[str] = Counter()


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def located(names: object) -> list[str]:
    """Each is a local path, which becomes absolute, or a name on a hub. `#` begins a count of samples."""
    given = names if isinstance(names, (list, tuple)) else [names]
    texts = [os.path.expanduser(str(name)) for name in given if name]
    return [os.path.abspath(text) if os.path.exists(text.partition("#")[0]) else text for text in texts]


def sizes(paths: Iterable[str]) -> list[int]:
    files = (path.partition("#")[0] for path in paths)
    return [os.path.getsize(file) for file in files if os.path.isfile(file)]


def weights_in(folders: Iterable[str]) -> list[bytes]:
    """A few bytes of each local model. Its files' times say nothing, since a job may copy it at every start."""
    samples = []
    for folder in folders:
        with suppress(OSError, IndexError):
            names = sorted(name for name in os.listdir(folder) if name.endswith(_WEIGHT_FILES))
            names = [name for name in names if name.endswith(_WEIGHT_FILES[0])] or names
            with open(os.path.join(folder, names[(len(names) - 1) // 2]), "rb", buffering=0) as file:
                gap = os.fstat(file.fileno()).st_size // (_SAMPLES + 1)
                samples += [os.pread(file.fileno(), _SAMPLE_BYTES, gap * (place + 1)) for place in range(_SAMPLES)]
    return samples


def identify(source: object, folder: str, settings: Mapping[str, object], content: object, start: str) -> Identity:
    """Two trainings of one process that are alike in all else differ by their order."""
    steady = sorted((name, str(value)) for name, value in settings.items() if _is_plain(value) and _is_steady(name))
    alike = digest(source, folder, steady, content)
    _trainings[alike] += 1
    return {
        "source": digest(source),
        "folder": digest(folder),
        "settings": digest(steady, _trainings[alike]),
        "content": digest(content),
        "start": digest(start) if start else "",
        "steps": _length(settings, _STEPS),
        "epochs": _length(settings, _EPOCHS),
    }


def _length(settings: Mapping[str, object], names: Iterable[str]) -> str:
    values = (settings.get(name) for name in names)
    return next((str(value) for value in values if isinstance(value, (int, float)) and value > 0), "")


def _is_plain(value: object) -> bool:
    """Its text is the same in every process. Two trainings may differ only in a list, such as that of their rewards."""
    items = value if isinstance(value, (list, tuple)) else [value]
    return all(isinstance(item, (bool, int, float, str)) for item in items)


def _is_steady(name: str) -> bool:
    return name.endswith("lora_rank") or not (name.startswith("_") or _VOLATILE.intersection(name.split("_")))


def handed_over() -> list[Point]:
    if not os.environ.get(HANDED_OVER):
        return []
    import json

    points: list[Point] = json.loads(os.environ[HANDED_OVER])
    return points


def is_exact(point: Point, identity: Identity) -> bool:
    return _same(point, identity) >= {"source", "folder", "settings", "content"}


def choose(identity: Identity, finds_its_own: bool) -> Point | None:
    """`finds_its_own` means that, left alone, it decides by what is in its folder."""
    points = _likeliest([point for point in handed_over() if _may_be_of(point, identity)], identity)
    for point in points:
        is_of_use = point["flags"] and (is_exact(point, identity) or _has_steps_left(point, identity))
        is_there = os.path.exists(point["path"])  # A script may clear its output folder.
        if is_of_use and is_there and not _is_outdated(point, identity, finds_its_own):
            is_free = _claim(point, identity)
            if is_free or is_exact(point, identity):
                return point
    return None


def _same(point: Point, identity: Identity) -> set[str]:
    return {part for part, value in identity.items() if point["identity"].get(part, "") == value}


def _may_be_of(point: Point, identity: Identity) -> bool:
    same = _same(point, identity)
    if "source" not in same:
        return False
    if point["from"] == "attempt":  # The command is the same, but it may make up a folder or a seed at each start.
        return bool(same & {"folder", "settings"})
    is_users_choice = bool(identity["start"]) and "start" not in same
    return "content" in same and ("folder" in same or point["from"] == "named_run") and not is_users_choice


def _likeliest(points: list[Point], identity: Identity) -> list[Point]:
    """A sweep's trainings differ only in their settings or folders, and none may go on from another's weights.

    So one whose settings have changed takes a checkpoint only if the latest run had no other that could be its own.
    """
    if alike := [point for point in points if "settings" in _same(point, identity)]:
        return sorted(alike, key=lambda point: not is_exact(point, identity))
    points = [point for point in points if "folder" in _same(point, identity)] or points
    latest = [point for point in points if point.get("run") == points[0].get("run")]
    return latest if len(latest) == 1 else []


def _has_steps_left(point: Point, identity: Identity) -> bool:
    """A trainer that resumes at its end takes one more step, and saves that over its result."""
    if point["is_final"] and (point["from"] == "attempt" or "folder" not in _same(point, identity)):
        return False  # What follows in the script looks for its result in the new folder.
    if identity["steps"]:
        return bool(float(identity["steps"]) > point["step"])
    return not point["is_final"] or float(identity["epochs"] or 0) > float(point["identity"].get("epochs") or "inf")


def note_newer_save(point: Point) -> None:
    with suppress(OSError):
        os.symlink(point["path"], _mark_of(point, "outdated"))


def _is_outdated(point: Point, identity: Identity, finds_its_own: bool) -> bool:
    """A launcher, a script or a cluster has started the training again, and going back would overwrite later saves."""
    names_another = identity["start"] not in ("", point["identity"].get("start"))
    has_saved_since = os.path.islink(_mark_of(point, "outdated"))
    return has_saved_since and (finds_its_own or names_another)


def _mark_of(point: Point, kind: str) -> str:
    """A name that begins with a digit would be swept away, like the files of a dead process."""
    return os.path.join(os.environ["GRPO_TRACE_JOURNALS"], f"checkpoint-{point['claim']}.{kind}")


def _claim(point: Point, identity: Identity) -> bool:
    """The ranks of one training share the claim."""
    link = _mark_of(point, "claim")
    owner = digest(identity["folder"], identity["settings"], identity["content"])
    with suppress(OSError):
        os.symlink(owner, link)
    return not os.path.islink(link) or os.readlink(link) == owner
