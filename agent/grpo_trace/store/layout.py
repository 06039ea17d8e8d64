"""Where things lie in a run directory, and how one is made and found. The supervisor imports it: keep it light."""

import contextlib
import errno
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from grpo_trace.errors import RunDirectoryError

FORMAT_VERSION = 1
DEFAULT_PARENT = Path("grpo-trace-runs")
FINDINGS = "findings.jsonl"
_MARKER = "run.json"
_CLUSTER_MARK = ".cluster"
OWNER_ONLY = 0o700
"""Of each run directory and folder of runs that we make. One that the user has made keeps its rights."""

OnDamage = Callable[[Path], None]
"""Is called with each file that can be read only in part."""


def node_folder(run_dir: Path, node: str) -> Path:
    return run_dir / "nodes" / node


def make_node_folder(folder: Path) -> None:
    """The marker comes first, so that whatever is stored there opens."""
    if not folder.is_dir():
        initialise(folder.parents[1])
        for each in (folder.parent, folder):
            each.mkdir(exist_ok=True)


def aside_mark(folder: Path, job: str) -> Path:
    """Of a `grpo-trace` that left the watching to one within its job, which shares its run directory. Empty."""
    return folder / f"{job}.aside.jsonl"


def mark_aside(folder: Path, job: str) -> None:
    make_node_folder(folder)
    aside_mark(folder, job).touch()


def mark_as_cluster(run_dir: Path) -> None:
    """The run of a cluster's node holds the runs of its jobs, and stands for the latest of them."""
    with contextlib.suppress(OSError):
        (run_dir / _CLUSTER_MARK).touch()


def evidence_folder(run_dir: Path, node: str, finding: str) -> Path:
    return node_folder(run_dir, node) / "evidence" / finding


def make_evidence_folder(folder: Path) -> None:
    make_node_folder(folder.parents[1])
    for each in (folder.parent, folder):
        each.mkdir(exist_ok=True)


def create(requested: Path | None) -> Path:
    """A directory that holds a run already is added to, as when a scheduler starts the same command again.

    A full disk is no reason to refuse a job that may have queued for hours: the agent reports it, and tries again.
    """
    run_dir = requested or DEFAULT_PARENT / _stamp()
    try:
        run_dir = requested or _new_folder()
        if (run_dir / _MARKER).exists():
            check(run_dir)
            os.utime(run_dir / _MARKER)  # it is the latest run again
            (run_dir / _CLUSTER_MARK).unlink(missing_ok=True)
        run_dir.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
        initialise(run_dir)
        tempfile.TemporaryFile(dir=run_dir).close()
        return run_dir.absolute()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return run_dir.absolute()
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise RunDirectoryError(
            f"cannot write to the run directory {requested or DEFAULT_PARENT}: {reason}; choose another with --run-dir"
        ) from error


def is_initialised(run_dir: Path) -> bool:
    return all((run_dir / name).exists() for name in (_MARKER, FINDINGS))


def initialise(run_dir: Path) -> None:
    """Not its parents: a job that has deleted its output folder may fail if it finds one there."""
    run_dir.mkdir(OWNER_ONLY, exist_ok=True)
    if not (run_dir / _MARKER).exists():
        replace_file(run_dir / _MARKER, json.dumps({"format": FORMAT_VERSION}).encode() + b"\n")
    (run_dir / FINDINGS).open("ab").close()


def replace_file(path: Path, content: bytes) -> None:
    """A reader, or a disk that fills, finds the old content or the new, and never half of it."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def discard(run_dir: Path) -> None:
    """Of a job that never started, which must not pass for the latest run."""
    with contextlib.suppress(OSError):
        for name in (_MARKER, FINDINGS):
            (run_dir / name).unlink()
        run_dir.rmdir()


def find(given: Path | None) -> Path:
    """The run itself, or the latest in a folder of runs."""
    try:
        return _find(given)
    except OSError as error:
        raise RunDirectoryError(f"cannot read {given or DEFAULT_PARENT}: {error.strerror}") from error


def _find(given: Path | None) -> Path:
    folder = given or DEFAULT_PARENT
    if given and not given.exists():
        raise RunDirectoryError(f"{given} does not exist")
    if folder.is_file() and folder.name not in (FINDINGS, _MARKER):
        from grpo_trace.store.bundle import unpack  # the supervisor is spared zipfile

        folder = unpack(folder)
    if folder.name in (FINDINGS, _MARKER):
        folder = folder.parent
    if not (folder / _MARKER).exists() or ((folder / _CLUSTER_MARK).exists() and any(folder.glob(f"*/{_MARKER}"))):
        markers = sorted(folder.glob(f"*/{_MARKER}"), key=lambda marker: marker.stat().st_mtime_ns)
        if not markers and not given:
            raise RunDirectoryError(f"there is no run in ./{folder}; name one")
        if not markers:
            raise RunDirectoryError(f"{folder} is not a grpo-trace run directory: it has no {_MARKER}")
        folder = markers[-1].parent
    check(folder)
    return folder


def runs_in(folder: Path) -> list[Path]:
    """The folder itself if it is a run, and else those in it, with any folder that is closed to us."""
    if os.path.exists(folder / _MARKER):
        jobs = os.path.exists(folder / _CLUSTER_MARK) and sorted(each.parent for each in folder.glob(f"*/{_MARKER}"))
        return jobs or [folder]
    found = []
    with contextlib.suppress(OSError):
        for child in folder.iterdir():
            if os.path.exists(child / _MARKER):
                found += runs_in(child)
            elif os.path.isdir(child) and not os.access(child, os.X_OK):
                found.append(child)
    return found


def check(run_dir: Path) -> None:
    try:
        version = json.loads((run_dir / _MARKER).read_bytes())["format"]
        is_newer = version > FORMAT_VERSION
    except OSError as error:
        raise RunDirectoryError(f"cannot read {run_dir / _MARKER}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise RunDirectoryError(
            f"{run_dir} is not a grpo-trace run directory: its {_MARKER} names no format version"
        ) from error
    if is_newer:
        raise RunDirectoryError(f"{run_dir} has format {version}, which is newer than this release; upgrade grpo-trace")


def _stamp() -> str:
    return time.strftime("%m%d-%H%M%S")


def _new_folder() -> Path:
    stamp = _stamp()
    DEFAULT_PARENT.mkdir(OWNER_ONLY, exist_ok=True)
    for name in candidate_names(stamp, "-"):
        with contextlib.suppress(FileExistsError):
            (DEFAULT_PARENT / name).mkdir(OWNER_ONLY)
            break
    return DEFAULT_PARENT / name


def candidate_names(name: str, separator: str = ".") -> Iterator[str]:
    """For nodes that have one host name, and runs that start in one second."""
    yield name
    yield from (f"{name}{separator}{number}" for number in count(2))
