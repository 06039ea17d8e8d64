"""DDP's wait for the other ranks' gradients, which is native code at the end of the backward pass.

The reducer waits in a final callback of autograd. Those run in the order in which they were queued, so one that is
queued at the root of the graph runs just before it. No gradient and no collective passes through our hands.
"""

from __future__ import annotations

import sys
import weakref

from grpo_trace_probe import calls, journal
from grpo_trace_probe.device import DEVICE
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.layout import COLLECTIVE
from grpo_trace_probe.wrapping import Hook, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

_TARGET = "torch.autograd.graph:_engine_run_backward"


class _Pass:
    """One run of the engine. Reentrant checkpointing nests them, and the reducer waits in whichever ends its work."""

    def __init__(self, root: Any, engine: _Engine, is_outermost: bool) -> None:
        self.is_outermost = is_outermost
        self._engine = engine
        self._call: calls.Call | None = None
        self._timed: object = None
        self._handle = root.register_prehook(self._root_reached)

    def _root_reached(self, gradients: object) -> None:
        attempt(_TARGET, sys.modules["torch"].autograd.Variable._execution_engine.queue_callback, self._graph_done)

    def _graph_done(self) -> None:
        attempt(_TARGET, self._wait_begins)

    def _wait_begins(self) -> None:
        self._engine.mark_launches()
        self._timed = DEVICE.wait_begins()
        writer = journal.opened
        if writer is not None and writer.this_thread()[0] == writer.main_tid:
            self._call = calls.begin(COLLECTIVE, "gradients")

    def end(self, error: BaseException | None) -> None:
        self._handle.remove()
        if self._call is not None:
            self._call.close(error is None, b"" if error is None else calls.name_of(error))
        if self._timed is not None:
            DEVICE.wait_ended(self._timed)


class _Engine(Hook):
    def __init__(self) -> None:
        self.models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._marked: dict[Any, int] = {}
        """During a backward pass on a GPU, by group: the last collective that has a mark."""

    def begin(self, args: Arguments, kwargs: Keywords) -> _Pass | None:
        groups = [model.process_group for model in self.models if model.require_backward_grad_sync]
        if not kwargs.get("accumulate_grad") or not groups or _is_compiling_autograd():
            return None
        roots = (getattr(output, "grad_fn", None) for output in args[0])
        root = next((root for root in roots if root is not None), None)
        if root is None:
            return None
        is_outermost = sys.modules["torch"]._C._current_graph_task_id() == -1
        if is_outermost and DEVICE.card is not None:
            on_gpus = [group for group in groups if group._get_backend_name() == "nccl"]
            self._marked = {group: group._get_sequence_number_for_group() for group in on_gpus}
            DEVICE.card.launching_unmarked = self.unmarked
        return _Pass(root, self, is_outermost)

    def end(self, state: _Pass, result: object, error: BaseException | None = None) -> None:
        state.end(error)
        if state.is_outermost:
            self._marked = {}

    def fail(self, state: _Pass, error: BaseException) -> None:
        self.end(state, None, error)

    def unmarked(self) -> list[tuple[str, int]]:
        marked = list(self._marked.items())
        return [(str(group.group_name), group._get_sequence_number_for_group() - last) for group, last in marked]

    def mark_launches(self) -> None:
        """The reducer's collectives do not hold up the compute stream, so one mark behind them can stand for all."""
        for group, last in list(self._marked.items()):
            self._marked[group] = group._get_sequence_number_for_group()
            if self._marked[group] > last:
                DEVICE.mark(str(group.group_name), self._marked[group] - last)


_ENGINE = _Engine()


def model_wrapped(args: Arguments, kwargs: Keywords, result: object) -> None:
    if args[0].process_group.size() > 1:
        _ENGINE.models.add(args[0])
        patch(sys.modules["torch.autograd.graph"], "_engine_run_backward", _ENGINE, _TARGET)


def _is_compiling_autograd() -> bool:
    """It would trace our hook."""
    return bool(getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "compiled_autograd_enabled", False))
