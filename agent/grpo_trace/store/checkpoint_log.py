"""`JOB.checkpoints.jsonl` in a node's folder: the few records that `--resume` needs.

Each is appended as it comes, so the file is of use after every process has been killed. It outlasts the dropping of
old segments, and is quick to read.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from grpo_trace.store import layout
from grpo_trace_model.base import Record
from grpo_trace_model.checkpoints import Contents
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import UNREADABLE, AnyObservation, encode

SUFFIX = ".checkpoints.jsonl"


class Owner(Record, frozen=True):
    job: str
    """The hub's name for the run, which all of its nodes have."""
    name: str = ""
    """As `--name` gave it."""
    command: str = ""
    """A digest, by which a user's own loop is known again."""


class OnDisk(Record, frozen=True):
    time: float
    path: str
    contents: Contents


class Line(Record, frozen=True):
    """It has one of the three."""

    owner: Owner
    observation: AnyObservation | None = None
    finding: Finding | None = None
    on_disk: OnDisk | None = None


def append(folder: Path, own_job: str, line: Line) -> None:
    layout.make_node_folder(folder)
    with (folder / f"{own_job}{SUFFIX}").open("ab") as file:
        file.write(b"\n" + encode(line))  # The last line may be torn.


def logs_in(run_dirs: Path, pattern: str) -> Iterator[Path]:
    """Only the user's own: loading a checkpoint can run the code in it."""
    with contextlib.suppress(OSError):
        for log in run_dirs.glob(f"{pattern}nodes/*/*{SUFFIX}"):
            with contextlib.suppress(OSError):
                if log.stat().st_uid == os.getuid():
                    yield log.resolve()


def read(log: Path) -> Iterator[Line]:
    decoder = msgspec.json.Decoder(Line)
    with contextlib.suppress(OSError), log.open("rb") as file:
        for text in file:
            with contextlib.suppress(*UNREADABLE):
                yield decoder.decode(text)
