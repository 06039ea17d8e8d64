"""Python stacks of another process: by py-spy, or by a signal where ptrace is denied. Neither pauses the process."""

from grpo_trace_collectors.stacks.dump_file import read_crash, read_crash_signal, sample_by_signal
from grpo_trace_collectors.stacks.py_spy import parse_py_spy, sample

__all__ = ["parse_py_spy", "read_crash", "read_crash_signal", "sample", "sample_by_signal"]
