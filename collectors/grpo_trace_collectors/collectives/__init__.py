"""Collective progress from torch's Flight Recorder, which keeps one ring for NCCL and one for gloo.

`server` fetches a ring, `rings` types it, `naming` gives each group a name that its members share, `reading` turns
rings into records, and `analyser` writes them for PyTorch's own tool.
"""

from grpo_trace_collectors.collectives.analyser import save_for_analyser
from grpo_trace_collectors.collectives.reading import parse_dump
from grpo_trace_collectors.collectives.server import FlightRecorder

__all__ = ["FlightRecorder", "parse_dump", "save_for_analyser"]
