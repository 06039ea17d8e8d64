"""`findings.jsonl`: a line for each change of a finding."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import msgspec

from grpo_trace.records.findings import Finding
from grpo_trace.records.messages import UNREADABLE, encode
from grpo_trace.store.layout import FINDINGS, furnish, is_furnished

# A node that does not hold the claim gives the one that does this long to write a line.
_DEFERENCE_SECONDS = 1.5
_LOCK_SECONDS = 1.0
_PAUSE_SECONDS = 0.05


class FindingsWriter:
    """One job's findings. Jobs often clear their output folder as they start, so a deleted file is put back.

    Of nodes that share the directory, the first to claim it writes the hub's findings. Another adds a line only if
    that one has not, or if it was cut off and made the finding itself.
    """

    def __init__(self, run_dir: Path, job: str, shared_job: str = "", lacks_parent: bool = False) -> None:
        self._run_dir, self._job, self.shared_job = run_dir, job, shared_job
        self._lacks_parent = lacks_parent
        self.latest = {each.id: each for each in read_findings(run_dir) if job_of_finding(each) in (job, shared_job)}
        self._is_hurried = self._is_emptied = False

    def append(self, finding: Finding, made: float = 0.0) -> None:
        """`made` is on the monotonic clock."""
        self.restore()
        if self.shared_job and job_of_finding(finding) != self._job and not self._holds_the_claim():
            while time.monotonic() < made + _DEFERENCE_SECONDS and not (self._is_hurried or self._is_there(finding)):
                time.sleep(_PAUSE_SECONDS * 5)
        self._add(finding)
        self.latest[finding.id] = finding

    def hurry(self) -> None:
        """For any thread."""
        self._is_hurried = True

    def restore(self) -> None:
        if self._lacks_parent:
            self._run_dir.parent.mkdir(parents=True, exist_ok=True)
            self._lacks_parent = False
        if not is_furnished(self._run_dir):
            self._is_emptied = True
            furnish(self._run_dir)
        self._is_emptied |= not (self._run_dir / FINDINGS).stat().st_size  # another writer may have furnished it
        if self._is_emptied:  # until all is back, which a full disk may put off
            for finding in self.latest.values():
                if not self._is_there(finding):
                    self._add(finding)
            self._is_emptied = False

    def _add(self, finding: Finding) -> None:
        if self.shared_job and self._is_there(finding):
            return
        with (self._run_dir / FINDINGS).open("a+b", buffering=0) as file:
            _lock(file)
            if not (self.shared_job and self._is_there(finding)):
                _append(file, finding)

    def _is_there(self, finding: Finding) -> bool:
        last = next((each for each in read_findings(self._run_dir) if each.id == finding.id), None)
        # A line of our own may be from before we knew the hub's clock.
        is_later = last is not None and last.time > finding.time and last != self.latest.get(finding.id)
        return is_later or (last is not None and encode(last) == encode(finding))

    def _holds_the_claim(self) -> bool:
        claim = self._run_dir / f".{self.shared_job}.writer"
        with contextlib.suppress(FileExistsError), claim.open("x") as file:
            file.write(self._job)
        return claim.read_text() == self._job


def _lock(file: BinaryIO) -> None:
    """Until the file is closed. On NFS that makes an append safe. A holder that is stopped must not stop us."""
    deadline = time.monotonic() + _LOCK_SECONDS
    with contextlib.suppress(OSError):  # some file systems have no locks
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_PAUSE_SECONDS)


def job_of_finding(finding: Finding) -> str:
    return finding.id.partition("-")[0]


def append_finding(run_dir: Path, finding: Finding) -> None:
    with (run_dir / FINDINGS).open("a+b", buffering=0) as file:
        _append(file, finding)


def _append(file: BinaryIO, finding: Finding) -> None:
    size = file.seek(0, os.SEEK_END)
    # A full disk may have torn the last line.
    is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
    rest = (b"\n" if is_torn else b"") + encode(finding)
    while rest:
        rest = rest[file.write(rest) :]


def read_findings(run_dir: Path, on_damage: Callable[[Path], None] = lambda _: None) -> list[Finding]:
    """The latest line of each finding, in the order in which they began."""
    return list({finding.id: finding for finding in read_changes(run_dir, on_damage)}.values())


def read_changes(run_dir: Path, on_damage: Callable[[Path], None] = lambda _: None) -> list[Finding]:
    path = run_dir / FINDINGS
    changes = []
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError:
        on_damage(path)
        return []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                changes.append(msgspec.json.decode(line, type=Finding))
        except UNREADABLE as error:
            # A last line that is not whole is being written, or its writer was killed.
            if number < len(lines) or isinstance(error, msgspec.ValidationError):
                on_damage(path)
    return changes
