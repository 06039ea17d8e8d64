"""Copies a run directory through the scrubber. A file whose form is not known is left out."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import zstandard

from grpo_trace.bundle.prompts import REMOVED
from grpo_trace.bundle.scrubbing import Scrubber
from grpo_trace.console import progress
from grpo_trace.diagnosis.catalogue import is_known, reworded, words
from grpo_trace.explain.recorder_dumps import UnsafePickleError, plain_data
from grpo_trace.records.findings import Finding, Wording
from grpo_trace.records.messages import UNREADABLE, encode
from grpo_trace.store import layout, overview
from grpo_trace.store.findings import read_findings
from grpo_trace.store.segments import SUFFIX, read_segment

# In place of what could not be read, so that the bundle's report says so too.
_DAMAGE = b"damaged\n"
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(9, window_log=23)


def copy_scrubbed(run_dir: Path, copy: Path) -> list[Path]:
    """Returns the files that were left out."""
    scrubber = Scrubber()
    layout.furnish(copy)
    ours = (*run_dir.glob("nodes/**/*"), *run_dir.glob(overview.FILE))  # it may be the job's folder too
    files = sorted(path for path in ours if path.is_file() and not path.name.startswith("."))
    left_out = []
    with progress(words("bundle.packing"), sum(path.stat().st_size for path in files), in_bytes=True) as advance:
        for path in files:
            target = copy / path.relative_to(run_dir)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if path.is_symlink():
                    left_out.append(path)
                elif path.name.endswith(SUFFIX):
                    _copy_segment(path, target, scrubber, advance)
                elif (data := _scrubbed_file(path, scrubber)) is None:
                    left_out.append(path)
                else:
                    advance(target.write_bytes(data))
            except FileNotFoundError:  # a job that still runs has dropped its oldest segment
                continue
    _copy_findings(run_dir, copy, scrubber)  # last, when the scrubber has seen the command's prompts
    return left_out


def _scrubbed_file(path: Path, scrubber: Scrubber) -> bytes | None:
    with contextlib.suppress(ValueError, RecursionError, PermissionError, UnsafePickleError):
        if path.name in ("stacks.txt", "ras.txt"):
            return scrubber.text(path.read_text(encoding="utf-8", errors="replace")).encode()
        if path.suffix == ".json":
            return msgspec.json.encode(scrubber.record(msgspec.json.decode(path.read_bytes())))
        if path.suffix == ".jsonl":
            return msgspec.json.Encoder().encode_lines(map(scrubber.record, _whole_lines(path)))
        if path.parent.name == "recorder":
            return pickle.dumps(scrubber.record(plain_data(path.read_bytes())))
    return None


def _whole_lines(path: Path) -> Iterator[object]:
    for line in path.read_bytes().splitlines(keepends=True):
        try:
            yield msgspec.json.decode(line)
        except UNREADABLE:
            if line.strip() and line.endswith(b"\n"):
                yield _DAMAGE.decode().strip()


def _copy_segment(segment: Path, target: Path, scrubber: Scrubber, advance: Callable[[float], None]) -> None:
    """The copy is about as large as the segment, so what has been written tells how far it has got."""
    compressor = zstandard.ZstdCompressor(compression_params=_COMPRESSION)
    damaged: set[Path] = set()
    unknown: set[str] = set()
    with compressor.stream_writer(target.open("wb"), write_size=1 << 14, write_return_read=False) as stream:
        for report in read_segment(segment, damaged.add, unknown.add):
            fields = msgspec.to_builtins(report)
            # A later release's records cannot be scrubbed. Their names stay, so that the bundle's report tells of them.
            fields["observations"] = [*fields["observations"], *({"type": kind} for kind in sorted(unknown))]
            unknown.clear()
            advance(stream.write(msgspec.json.encode(scrubber.record(fields)) + b"\n"))
        advance(segment.stat().st_size - stream.tell())
        stream.write(_DAMAGE * bool(damaged))


def _copy_findings(run_dir: Path, copy: Path, scrubber: Scrubber) -> None:
    damaged: list[Path] = []
    lines = [encode(_scrubbed(finding, scrubber)) for finding in read_findings(run_dir, damaged.append)]
    (copy / layout.FINDINGS).write_bytes(b"".join(lines) + _DAMAGE * bool(damaged))


def _scrubbed(finding: Finding, scrubber: Scrubber) -> Finding:
    """Its sentences are made again from their scrubbed values. Those that only another release knows are lost."""
    said = finding.wording
    known = Wording(said.summary, *(tuple(filter(is_known, part)) for part in (said.why, said.ruled_out, said.advice)))
    wordless = msgspec.structs.replace(finding, summary=REMOVED, advice="", why="", ruled_out=(), wording=known)
    return reworded(msgspec.convert(scrubber.record(msgspec.to_builtins(wordless)), Finding))
