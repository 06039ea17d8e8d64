"""Python stacks of another process: by py-spy, or by a signal where ptrace is denied. Neither pauses the process."""

from grpo_trace_collectors.stacks.fault_dump import read_crash
from grpo_trace_collectors.stacks.py_spy import parse_py_spy, sample
from grpo_trace_collectors.stacks.signalled import sample_by_signal

__all__ = ["parse_py_spy", "read_crash", "sample", "sample_by_signal"]
