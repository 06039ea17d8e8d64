"""Copies a run directory through the outbound filter. A file whose form is not known is left out."""

import contextlib
import os
import pickle
import pwd
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from grpo_trace.console import progress
from grpo_trace.i18n import tr
from grpo_trace.privacy.key import load_key
from grpo_trace.privacy.outbound import Outbound
from grpo_trace.privacy.own_words import REMOVED
from grpo_trace.sources.logs.recorder_dumps import UnsafePickleError, plain_data
from grpo_trace.store import checkpoint_log, layout, overview
from grpo_trace.store.alignment import read_alignments
from grpo_trace.store.evidence import (
    GPUS,
    PROCESSES,
    STACKS,
    ProcessStacks,
    decode_stacks,
    encode_stacks,
    grouped_stacks,
)
from grpo_trace.store.findings import write_findings
from grpo_trace.store.layout import OnDamage
from grpo_trace.store.run import open_run
from grpo_trace.store.segments import SUFFIX, read_segment
from grpo_trace_model.messages import UNREADABLE, encode
from grpo_trace_model.observations import GpuSample
from grpo_trace_model.stacks import Frame

# In place of what could not be read, so that the bundle's report says so too.
_DAMAGE = b"damaged\n"
_COMPRESSION = zstandard.ZstdCompressionParameters.from_level(9, window_log=23)
# The strings of a Flight Recorder dump that torch itself words.
_TORCHS_FIELDS = frozenset(
    {"version", "name", "desc", "ranks", "process_group", "profiling_name", "state", "input_dtypes", "output_dtypes"}
)
_ANY_HOME = r"/(?:home\d*|Users)/[^/\s\"':,;)]+|(?<![\w.~-])/root"


def copy_scrubbed(run_dir: Path, copy: Path, on_damage: OnDamage = lambda _: None) -> list[Path]:
    """Returns the files that were left out. `on_damage` hears of findings that had to be recovered."""
    load_key()
    outbound = Outbound(last_step=home_remover())
    layout.initialise(copy)
    ours = (*run_dir.glob("nodes/**/*"), *run_dir.glob(overview.FILE))  # it may be the job's folder too
    files = sorted(path for path in ours if path.is_file() and not path.name.startswith("."))
    files = [path for path in files if not path.name.endswith(checkpoint_log.SUFFIX)]  # the segments hold the same
    left_out = []
    with progress(tr("bundle.packing"), sum(path.stat().st_size for path in files), in_bytes=True) as advance:
        for path in files:
            target = copy / path.relative_to(run_dir)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                if path.is_symlink():
                    left_out.append(path)
                elif path.name.endswith(SUFFIX):
                    _copy_segment(path, target, outbound, advance)
                elif (data := _public_file(path, outbound)) is None:
                    left_out.append(path)
                else:
                    advance(target.write_bytes(data))
            except FileNotFoundError:  # a job that still runs has dropped its oldest segment
                continue
    # Last, when the filter knows the job.
    damaged: list[Path] = []
    findings = open_run([run_dir]).findings(damaged.append)
    write_findings(copy, map(outbound.public, findings), is_damaged=run_dir / layout.FINDINGS in damaged)
    for path in dict.fromkeys(damaged):
        on_damage(path)
    return left_out


def _public_file(path: Path, outbound: Outbound) -> bytes | None:
    with contextlib.suppress(ValueError, TypeError, LookupError, PermissionError, UnsafePickleError, *UNREADABLE):
        if path.name == PROCESSES:
            return encode_stacks(_public_stacks(path, outbound))
        if path.name == STACKS:
            return grouped_stacks(_public_stacks(path.with_name(PROCESSES), outbound)).encode()
        if path.name == GPUS:
            return msgspec.json.encode(outbound.public(msgspec.json.decode(path.read_bytes(), type=list[GpuSample])))
        if path.name == "ras.txt":  # NCCL's own words, numbers and addresses
            return path.read_bytes()
        if path.name.endswith(".aside.jsonl"):
            return b""
        if path.name.endswith(".joined.jsonl"):
            return _public_alignments(path, outbound)
        if path.parent.name == "recorder":
            return pickle.dumps(_public_dump(plain_data(path.read_bytes()), "", outbound))
    return None


def _public_stacks(path: Path, outbound: Outbound) -> dict[int | None, ProcessStacks]:
    return {rank: outbound.public(stacks) for rank, stacks in decode_stacks(path.read_bytes()).items()}


def _public_alignments(path: Path, outbound: Outbound) -> bytes:
    damaged: list[Path] = []
    alignments = read_alignments(path.parent, path.name.partition(".")[0], damaged.append)
    return b"".join(map(encode, outbound.public(alignments))) + _DAMAGE * bool(damaged)


def _public_dump(value: Any, field: str, outbound: Outbound) -> Any:
    if isinstance(value, dict) and field == "frames":
        frame = outbound.public(Frame(str(value["filename"]), int(value.get("line", 0)), str(value.get("name", ""))))
        return {"name": frame.function, "filename": frame.file, "line": frame.line}
    if isinstance(value, dict):
        named = {key: each for key, each in value.items() if re.fullmatch(r"[a-z\d_:]{1,64}", str(key))}
        return {key: _public_dump(each, key, outbound) for key, each in named.items()}
    if isinstance(value, list | tuple):
        return type(value)(_public_dump(each, field, outbound) for each in value)
    if isinstance(value, str) and (field in _TORCHS_FIELDS or value.isdecimal()):
        return value
    return value if value is None or isinstance(value, int | float) else REMOVED


def _copy_segment(segment: Path, target: Path, outbound: Outbound, advance: Callable[[float], None]) -> None:
    """The copy is about as large as the segment, so what has been written tells how far it has got."""
    compressor = zstandard.ZstdCompressor(compression_params=_COMPRESSION)
    damaged: set[Path] = set()
    unknown: set[str] = set()
    with compressor.stream_writer(target.open("wb"), write_size=1 << 14, write_return_read=False) as stream:
        for report in read_segment(segment, damaged.add, unknown.add):
            public = outbound.public(report)
            # A later release's records cannot be filtered. Their names stay, so that the bundle's report lists them.
            names = outbound.public([{"type": kind} for kind in sorted(unknown)])
            unknown.clear()
            advance(stream.write(encode(msgspec.structs.replace(public, observations=(*public.observations, *names)))))
        advance(segment.stat().st_size - stream.tell())
        stream.write(_DAMAGE * bool(damaged))


def home_remover() -> Callable[[str], str]:
    """Takes the user's name out of paths, which a bundle makes public."""
    homes = "|".join([*map(re.escape, _homes()), _ANY_HOME])
    pattern = re.compile(rf"([\w.-]?)(?:{homes})(?![\w-])")
    return partial(pattern.sub, lambda match: f"{match[1]}/~" if match[1] else "~")


def _homes() -> list[str]:
    """The longest first. On a cluster a home is often a link, and seldom under /home."""
    given = [os.environ.get("HOME", "")]
    with contextlib.suppress(KeyError):  # a container's user may have no entry
        given.append(pwd.getpwuid(os.getuid()).pw_dir)
    homes = {form.rstrip("/") for home in given if os.path.isabs(home) for form in (home, os.path.realpath(home))}
    return sorted(homes - {"", "/root"}, key=len, reverse=True)
