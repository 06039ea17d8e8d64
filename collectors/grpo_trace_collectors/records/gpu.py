"""GPU state. A field is None where the card or driver does not give it."""

from grpo_trace_collectors.records.base import Record


class GpuProcess(Record, frozen=True, array_like=True):
    pid: int
    """May be the host's number for it, not the container's."""
    memory: int | None


class GpuState(Record, frozen=True):
    uuid: str
    """As NVML writes it: `GPU-...`."""
    index: int
    name: str = ""
    lost: bool = False
    utilization: int | None = None
    """Per cent."""
    memory_used: int | None = None
    memory_total: int | None = None
    power_watts: int | None = None
    power_limit_watts: int | None = None
    temperature: int | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    slowdown: tuple[str, ...] = ()
    """Of `power_cap`, `hw_slowdown`, `sw_thermal`, `hw_thermal` and `power_brake`."""
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    """Since the driver was loaded."""
    remap_pending: bool = False
    remap_failed: bool = False
    xids: tuple[int, ...] = ()
    """Seen since the previous reading."""
    processes: tuple[GpuProcess, ...] = ()
