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
    }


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
    return all(point["identity"].get(part) == identity[part] for part in ("source", "folder", "settings", "content"))


def choose(identity: Identity, finds_its_own: bool) -> Point | None:
    """A training whose settings have changed takes a checkpoint only if no other training of the command has.

    `finds_its_own` means that, left alone, it decides by what is in its folder.
    """
    points = [point for point in handed_over() if _may_take(point, identity)]
    points = [point for point in points if not _is_outdated(point, identity, finds_its_own)]
    points.sort(key=lambda point: not is_exact(point, identity))
    for point in points:
        is_free = _claim(point, identity)
        if is_free or is_exact(point, identity):
            return point
    return None


def _may_take(point: Point, identity: Identity) -> bool:
    theirs = point["identity"]
    same = {part for part, value in identity.items() if theirs.get(part, "") == value}
    if "source" not in same or not point["flags"]:
        return False
    if point["from"] == "attempt":  # The command is the same, but it may make up a folder or a seed at each start.
        return is_exact(point, identity) or (not point["is_final"] and bool(same & {"folder", "settings"}))
    is_users_choice = bool(identity["start"]) and "start" not in same
    is_at_home = "folder" in same or (point["from"] == "named_run" and not point["is_final"])
    return "content" in same and is_at_home and not is_users_choice


def note_newer_save(point: Point) -> None:
    with suppress(OSError):
        os.symlink(point["path"], _mark_of(point, "outdated"))


def _is_outdated(point: Point, identity: Identity, finds_its_own: bool) -> bool:
    """A launcher, a script or a cluster has started the training again, and going back would overwrite later saves."""
    names_another = identity["start"] not in ("", point["identity"].get("start"))
    has_saved_since = os.path.islink(_mark_of(point, "outdated"))
    return has_saved_since and (finds_its_own or names_another or not os.path.exists(point["path"]))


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
