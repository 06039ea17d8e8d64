"""Finds the first of a model's blocks whose output is not finite, by one sum for each.

The hooks are there only during a pass that feeds the loss, so generation, copying and pickling never meet them.
"""

from __future__ import annotations

import math
import sys
from weakref import WeakKeyDictionary

from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.error_boundary import absorb
from grpo_trace_probe.wrapping import GATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WRAPPERS = ("module", "base_model", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_blocks: WeakKeyDictionary[Any, dict[Any, str]] = WeakKeyDictionary()
_earliest: WeakKeyDictionary[Any, tuple[Any, str]] = WeakKeyDictionary()
"""By model, the module that holds its `earliest_parameter`, and its name there."""


def blocks_of(model: Any) -> dict[Any, str]:
    """The members of its outermost lists of layers, and its embeddings. None, if a hook could change compiled code."""
    if model not in _blocks:
        nn = sys.modules["torch"].nn
        found: dict[Any, str] = {}
        inside = "\0"
        for name, module in model.named_modules():
            if hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None):
                found = {}
                break
            if name.startswith(inside):
                continue
            if isinstance(module, nn.ModuleList):
                inside = f"{name}."
                found.update({block: _plain(f"{name}.{key}") for key, block in module.named_children()})
            elif name and isinstance(module, nn.Embedding):
                found[module] = _plain(name)
        _blocks[model] = found
    return _blocks[model]


def set_blocks(model: Any, blocks: dict[Any, str]) -> None:
    """For a model whose hook table knows its blocks and their names better."""
    _blocks[model] = blocks


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS).replace("model.model.", "model.")


class Pass:
    """One forward pass. `on_gradient` gets the gradient of the first output that has one, which no rank shares."""

    def __init__(self, model: Any, on_gradient: Callable[[Any], None] | None = None) -> None:
        self._on_gradient = on_gradient
        self._torch: Any = sys.modules["torch"]
        self._blocks = blocks_of(model)
        self._names: list[str] = []
        self._sums: list[Any] = []
        self._key, hook = -id(self), self._hook
        for block in self._blocks:  # `register_forward_hook` does the same, and makes a handle at ten times the cost.
            block._forward_hooks[self._key] = hook

    def _hook(self, block: Any, inputs: object, output: object) -> None:
        if GATE.tracing() or GATE.in_compiled_code():
            return
        try:
            self._add(block, output)
        except Exception as fault:  # noqa: BLE001
            absorb("the outputs of the model's blocks", fault)

    def _add(self, block: Any, output: Any) -> None:
        torch = self._torch
        hidden = output[0] if isinstance(output, (tuple, list)) and output else output
        # A sharded tensor's sum would be a collective.
        if type(hidden) is not torch.Tensor or not hidden.dtype.is_floating_point:
            return
        if torch._C._len_torch_dispatch_stack():
            # Selective checkpointing replays operations by their order, and would hand the job our sum for its own.
            with torch._C._DisableTorchDispatch():
                self._sums.append(total(hidden))
        else:
            self._sums.append(total(hidden))
        self._names.append(self._blocks[block])
        if self._on_gradient is not None and hidden.requires_grad:
            hidden.register_hook(self._on_gradient)
            self._on_gradient = None

    def abandon(self) -> None:
        for block in self._blocks:
            block._forward_hooks.pop(self._key, None)

    def finish(self, on_bad_block: Callable[[str, int], object]) -> None:
        self.abandon()
        names, sums = self._names, self._sums

        def use(values: list[float]) -> None:
            for place, value in enumerate(values):
                if not math.isfinite(value):
                    on_bad_block(names[place], place)
                    return

        if sums:
            if len({each.get_device() for each in sums}) > 1:
                sums = [each.to(sums[-1].device, non_blocking=True) for each in sums]
            HOST_COPIES.read(self._torch.stack(sums), use)


def total(tensor: Any) -> Any:
    """Finite where every value is. In float16 the sum itself could overflow."""
    torch = sys.modules["torch"]
    plain = tensor.detach() if tensor.requires_grad else tensor
    return plain.sum(dtype=torch.float32) if plain.dtype is torch.float16 else plain.sum()


def earliest_parameter(model: Any) -> Any:
    """A small one of the first block that trains. A NaN born anywhere in the backward pass flows into its gradient."""
    if model in _earliest:
        holder, name = _earliest[model]
        parameter = holder._parameters.get(name)
        if parameter is not None and parameter.requires_grad:
            return parameter
    for block in blocks_of(model):
        if isinstance(block, sys.modules["torch"].nn.Embedding):
            continue
        trained = [
            (holder, name, parameter)
            for holder in block.modules()
            for name, parameter in holder._parameters.items()
            if parameter is not None and parameter.requires_grad
        ]
        if trained:
            holder, name, parameter = min(trained, key=lambda each: getattr(each[2], "ds_numel", each[2].numel()))
            _earliest[model] = holder, name
            return parameter
    return None
