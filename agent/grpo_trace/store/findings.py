"""`findings.jsonl`: a line for each change of a finding."""

import os
from collections.abc import Callable
from pathlib import Path

import msgspec

from grpo_trace.records.findings import Finding
from grpo_trace.records.messages import encode
from grpo_trace.store.layout import FINDINGS, furnish


class FindingsWriter:
    """One job's findings. Jobs often clear their output folder as they start, so a deleted file is put back."""

    def __init__(self, run_dir: Path, job: str) -> None:
        self._run_dir = run_dir
        self.latest = {finding.id: finding for finding in read_findings(run_dir) if job_of_finding(finding) == job}

    def append(self, finding: Finding) -> None:
        self.restore()
        append_finding(self._run_dir, finding)
        self.latest[finding.id] = finding

    def restore(self) -> None:
        if not (self._run_dir / FINDINGS).exists():
            furnish(self._run_dir)
            for finding in self.latest.values():
                append_finding(self._run_dir, finding)


def job_of_finding(finding: Finding) -> str:
    return finding.id.partition("-")[0]


def append_finding(run_dir: Path, finding: Finding) -> None:
    with (run_dir / FINDINGS).open("a+b", buffering=0) as file:
        size = file.tell()
        # A full disk may have torn the last line.
        is_torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        rest = (b"\n" if is_torn else b"") + encode(finding)
        while rest:
            rest = rest[file.write(rest) :]


def read_findings(run_dir: Path, on_damage: Callable[[Path], None] = lambda _: None) -> list[Finding]:
    """The latest line of each finding, in the order in which they began."""
    path = run_dir / FINDINGS
    latest: dict[str, Finding] = {}
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    except OSError:
        on_damage(path)
        return []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                finding = msgspec.json.decode(line, type=Finding)
                latest[finding.id] = finding
        except msgspec.DecodeError as error:
            # A last line that is not whole is being written, or its writer was killed.
            if number < len(lines) or isinstance(error, msgspec.ValidationError):
                on_damage(path)
    return list(latest.values())
