"""What one look at a process has found."""

from dataclasses import dataclass

from grpo_trace.diagnosis.chain import Chain
from grpo_trace.records.evidence import PortAnswer, ProcessEvidence, SourceLine
from grpo_trace_collectors.records.collectives import Recorder
from grpo_trace_collectors.records.stacks import ThreadStack


@dataclass(frozen=True)
class Look:
    time: float
    threads: tuple[ThreadStack, ...] = ()
    source: str = ""
    """The text of the main thread's line."""
    step: int | None = None
    phase: str | None = None
    in_collective: bool = False
    problem: str = ""
    """Why stacks cannot be had."""
    error: str = ""
    """A fault of our own."""
    processes: tuple[ProcessEvidence, ...] = ()
    chain: Chain | None = None
    recorder: Recorder | None = None
    sources: tuple[SourceLine, ...] = ()
    port: PortAnswer | None = None
    child_memory: tuple[tuple[int, int], ...] = ()
    """Bytes by pid."""
