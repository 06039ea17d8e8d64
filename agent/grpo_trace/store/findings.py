"""`findings.jsonl`: a line for each change of a finding. A checksum of each is kept beside it, so that a loss shows."""

import contextlib
import fcntl
import os
import re
import time
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec

from grpo_trace.store.layout import FINDINGS, OnDamage, initialise, is_initialised
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import UNREADABLE, encode

CHECKSUMS = "findings.crc.txt"

_CHECKSUM_LINE = re.compile(r"^(\S+) ([0-9a-f]{8})$", re.MULTILINE)
_DAMAGE = b"damaged\n"
# A node that does not hold the claim gives the one that does this long to write a line.
_CLAIM_WAIT_SECONDS = 1.5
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
            while time.monotonic() < made + _CLAIM_WAIT_SECONDS and not (self._is_hurried or self._is_there(finding)):
                time.sleep(_PAUSE_SECONDS * 5)
        self._add(finding)
        self.latest[finding.id] = finding

    def hurry(self) -> None:
        """Stops waiting for the node that holds the claim. Any thread may call it."""
        self._is_hurried = True

    def restore(self) -> None:
        if self._lacks_parent:
            self._run_dir.parent.mkdir(parents=True, exist_ok=True)
            self._lacks_parent = False
        if not is_initialised(self._run_dir):
            self._is_emptied = True
            initialise(self._run_dir)
        if not (self._run_dir / CHECKSUMS).exists():
            (self._run_dir / CHECKSUMS).touch()
        self._is_emptied |= not (self._run_dir / FINDINGS).stat().st_size  # another writer may have initialised it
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
                _append_finding(self._run_dir, file, finding)

    def _is_there(self, finding: Finding) -> bool:
        lines = [each for each in read_changes(self._run_dir) if each.id == finding.id]
        if not lines:
            return False
        # A line of our own may be from before we knew the hub's clock.
        is_later = lines[-1].time > finding.time and lines[-1] != self.latest.get(finding.id)
        return is_later or encode(finding) in map(encode, lines)  # one moment may have several lines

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
        _append_finding(run_dir, file, finding)


def write_findings(run_dir: Path, findings: Iterable[Finding], is_damaged: bool) -> None:
    """Into a copy of a run. The copy of a damaged file gets a line that cannot be read, so that it says so too."""
    (run_dir / FINDINGS).write_bytes(_DAMAGE if is_damaged else b"")
    (run_dir / CHECKSUMS).write_bytes(b"")
    for finding in findings:
        append_finding(run_dir, finding)


def _append_finding(run_dir: Path, file: BinaryIO, finding: Finding) -> None:
    """The checksum is written after its line and read before it, so a reader never misses a line that is on its way."""
    line = encode(finding)
    _append(file, line)
    # A line without a checksum is still read, while an error here would have it written twice.
    with contextlib.suppress(OSError), (run_dir / CHECKSUMS).open("a+b", buffering=0) as checksums:
        os.fsync(file.fileno())  # else, on NFS, other machines see the checksum first
        _append(checksums, f"{finding.id} {_checksum(line.decode())}\n".encode())


def _append(file: BinaryIO, line: bytes) -> None:
    size = file.seek(0, os.SEEK_END)
    # A full disk may have torn the last line.
    is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
    rest = (b"\n" if is_torn else b"") + line
    while rest:
        rest = rest[file.write(rest) :]


def _checksum(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()):08x}"


@dataclass
class FindingsFile:
    path: Path
    changes: list[Finding] = field(default_factory=list)
    has_checksums: bool = False
    """The runs of release 0.1 have none."""
    whole: set[str] = field(default_factory=set)
    lost: set[str] = field(default_factory=set)
    """The ids whose last line is as it was written, and those whose last line is not."""
    has_bad_lines: bool = False
    is_torn: bool = False
    """It ends within a line, which may be being written."""


def read_file(run_dir: Path) -> FindingsFile:
    file, checksums, lines = FindingsFile(run_dir / FINDINGS), {}, []
    with contextlib.suppress(OSError):
        checksums = dict(_CHECKSUM_LINE.findall((run_dir / CHECKSUMS).read_text(encoding="utf-8", errors="replace")))
        file.has_checksums = True
    try:
        lines = file.path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError:
        file.has_bad_lines = True
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                file.changes.append(msgspec.json.decode(line, type=Finding))
        except UNREADABLE as error:
            is_begun = line.startswith("{") and "\0" not in line and not isinstance(error, msgspec.ValidationError)
            if is_begun and number == len(lines):
                file.is_torn = True
            else:
                file.has_bad_lines = True
    present = set(map(_checksum, lines))
    file.whole = {name for name, checksum in checksums.items() if checksum in present}
    file.lost = checksums.keys() - file.whole
    return file


def read_findings(run_dir: Path, on_damage: OnDamage = lambda _: None) -> list[Finding]:
    """The latest line of each finding, in the order in which they began. `StoredRun.findings` adds the lost ones."""
    return list({finding.id: finding for finding in read_changes(run_dir, on_damage)}.values())


def read_changes(run_dir: Path, on_damage: OnDamage = lambda _: None) -> list[Finding]:
    file = read_file(run_dir)
    if file.has_bad_lines or file.lost:
        on_damage(file.path)
    return file.changes
