"""Whether the weights that go into a checkpoint are finite.

An update whose gradient is finite can still ruin them, and that shows only in the step after the save.
"""

from __future__ import annotations

import sys
from time import monotonic

from grpo_trace_probe import events
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.signals.weights import is_readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any


class Check:
    """Never waits for the device, so its answer may come after the save has ended."""

    def __init__(self, weights: Iterable[Any]) -> None:
        self._is_finite = True
        self._tell: Callable[[], None] | None = None
        torch: Any = sys.modules.get("torch")
        extremes: dict[object, list[Any]] = {}
        for weight in weights:
            shard = getattr(weight, "ds_tensor", getattr(weight, "_local_tensor", weight)).detach()
            if is_readable(torch, shard) and shard.element_size() > 1:
                extremes.setdefault((shard.device, shard.dtype), []).extend(torch.aminmax(shard))
        for values in extremes.values():
            HOST_COPIES.read(torch.stack(values).isfinite().all(), self._read)

    def report(self, written: dict[str, object]) -> None:
        HOST_COPIES.deliver()  # The update before the save is then recorded ahead of it.
        self._tell = lambda: events.write("Written", **written, is_finite=False)
        events.write("Written", **written, is_finite=self._is_finite)

    def report_if_not_finite(self, path: str) -> None:
        """For a worker, whose controller reports the checkpoint."""
        HOST_COPIES.deliver()
        self._tell = lambda: events.write("NotFinite", time=monotonic(), path=path)
        if not self._is_finite:
            self._tell()

    def _read(self, is_finite: bool) -> None:
        if self._is_finite and not is_finite:
            self._is_finite = False
            if self._tell:
                self._tell()
