"""The rows of runs that have stopped changing, so that `list` reads each run once. It holds none of their findings."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import msgspec

import grpo_trace
from grpo_trace.language import get_language
from grpo_trace.store import layout
from grpo_trace.store.catalog import Entry
from grpo_trace.ui.listing import Row

_MAY_CHANGE = ("running", "empty", "unreadable")


class RowCache:
    """One file for each folder of runs."""

    def __init__(self, folder: Path) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._file = Path(home, "grpo-trace", f"list-{_digest(os.path.realpath(folder))}.json")
        self._rows: dict[str, Row] = {}
        with contextlib.suppress(OSError, msgspec.DecodeError):
            self._rows = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Row])

    def get(self, key: str) -> Row | None:
        return self._rows.get(key)

    def keep_only(self, rows: Iterable[tuple[str, Row]]) -> None:
        kept = {
            key: replace(row, findings=[], verdict="" if row.findings else row.verdict)
            for key, row in rows
            if row.state not in _MAY_CHANGE
        }
        if kept != self._rows and self._file.is_absolute():
            with contextlib.suppress(OSError, UnicodeError):
                self._file.parent.mkdir(layout.OWNER_ONLY, parents=True, exist_ok=True)
                layout.replace_file(self._file, msgspec.json.encode(kept))


def key_of(entry: Entry) -> str:
    """It changes with any file that a row is made from."""
    states = []
    for run_dir in entry.directories:
        for path in (*run_dir.glob("findings.*"), *run_dir.glob("nodes/*/*")):
            with contextlib.suppress(OSError):
                stat = path.stat()
                states.append((str(path), stat.st_size, stat.st_ctime_ns))
    return _digest(repr((_installed_at(), get_language(), entry.directories, sorted(states))))


@cache
def _installed_at() -> int:
    """When our code or its sentences last changed. An upgrade from a clone keeps the version number."""
    return max(path.stat().st_ctime_ns for path in Path(grpo_trace.__file__).parent.rglob("*.p[yo]"))


def _digest(text: str) -> str:
    return hashlib.blake2b(os.fsencode(text), digest_size=12).hexdigest()
