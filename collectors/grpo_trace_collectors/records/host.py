"""The machine, as a bug report needs it."""

from grpo_trace_collectors.records.base import Record


class Host(Record, frozen=True):
    name: str
    system: str
    """The distribution."""
    kernel: str
    cpu: str
    cores: int
    memory: int
    shm_size: int | None = None
    interfaces: tuple[str, ...] = ()
    """Network interfaces that are up."""
    infiniband: tuple[str, ...] = ()


class Driver(Record, frozen=True):
    version: str
    cuda: str
    """The newest CUDA that the driver supports."""
