"""Flight Recorder dumps: the pickles that torch writes at a timeout, and its JSON."""

import contextlib
import io
import pickle
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import msgspec
import psutil

from grpo_trace.explain.stack_dumps import FRAMES_KEPT
from grpo_trace_collectors.collectives import parse_dump
from grpo_trace_collectors.records.collectives import Recorder
from grpo_trace_collectors.records.stacks import Frame, Stack

_MEMORY_FOR_A_PICKLE = 1 << 30
_OF_DAMAGED_PICKLES = (
    pickle.UnpicklingError,
    ArithmeticError,
    AttributeError,
    BufferError,
    EOFError,
    LookupError,
    MemoryError,
    RecursionError,
    TypeError,
)


class UnsafePickleError(Exception):
    pass


@dataclass(frozen=True)
class RecorderDump:
    source: str
    recorder: Recorder
    frames: Stack
    """From where the first collective that has not finished was called."""


class _Caller(msgspec.Struct):
    name: str
    filename: str
    line: int


class _Entry(msgspec.Struct):
    """What torch 2.4 and later have in common."""

    profiling_name: str
    pg_id: int
    process_group: tuple[str, str]
    collective_seq_id: int
    p2p_seq_id: int = 0
    is_p2p: bool = False
    retired: bool = False
    state: str = ""
    input_sizes: tuple[tuple[int, ...], ...] = ()
    input_dtypes: tuple[str, ...] = ()
    frames: Any = ()


class _Ring(msgspec.Struct):
    version: str
    pg_config: dict[str, dict[str, str]] = {}
    pg_status: dict[str, dict[str, int]] = {}
    entries: list[_Entry] = []


class _DataUnpickler(pickle.Unpickler):
    """Without a global there is nothing that a pickle could call."""

    def find_class(self, module_name: str, global_name: str) -> NoReturn:
        raise UnsafePickleError


def read_pickle(data: bytes, source: str) -> RecorderDump:
    """Raises `UnsafePickleError` for one that names any code, and `ValueError` for what is not a dump."""
    with _bounded():
        return _read(plain_data(data), source)


def plain_data(data: bytes) -> object:
    """What a pickle holds, with nothing executed. Raises as `read_pickle` does."""
    with _bounded():
        return _DataUnpickler(io.BytesIO(data)).load()


def read_json(data: bytes, source: str) -> RecorderDump:
    return _read(msgspec.json.decode(data), source)


def _read(whole: object, source: str) -> RecorderDump:
    rings = msgspec.convert(whole if isinstance(whole, list) else [whole], list[_Ring], strict=False)
    entries = [entry for ring in rings for entry in ring.entries]
    pending = next((entry.frames for entry in entries if not entry.retired and entry.state != "completed"), ())
    callers = msgspec.convert(pending or (), list[_Caller])[:FRAMES_KEPT]
    for entry in entries:
        entry.frames = ()
    frames = tuple(Frame(caller.filename, caller.line, caller.name) for caller in callers)
    return RecorderDump(source, parse_dump(msgspec.json.encode(rings)), frames)


@contextlib.contextmanager
def _bounded() -> Iterator[None]:
    """One wrong byte can make the unpickler fill tens of gigabytes, and raise almost anything."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MEMORY_FOR_A_PICKLE, hard))
    try:
        yield
    except _OF_DAMAGED_PICKLES as error:
        raise ValueError(type(error).__name__) from error
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
