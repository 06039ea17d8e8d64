"""Whether an update reaches the weights: a few of their values are compared with earlier readings, on their device.

The fingerprints cannot tell. They read only replicas, and a checksum does not say how many values changed.
"""

from __future__ import annotations

import sys

from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.consistency.replicas import parameters_of
from grpo_trace_probe.device import DEVICE
from grpo_trace_probe.integrations import READABLE_DEVICES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from grpo_trace_probe.consistency.replicas import Replica

_TENSORS, _VALUES_EACH = 8, 256
_FIRST_STEPS, _THEN_EVERY = 10, 8
_DTYPES = ("float32", "bfloat16", "float16")
# In the names of an optimizer's state or options.
_KEEPS_REMAINDER = ("master", "kahan", "compensation", "stochastic", "remainder")


class Weights:
    def __init__(self) -> None:
        self.reset()

    def reset(self, *_: object) -> None:
        self._steps = 0
        self._is_still = False
        self._chosen: list[Replica] = []
        self._optimizer_facts: dict[str, object] = {}
        self._layout: object = None
        self._first: Any = None
        self._last: Any = None

    @property
    def is_due(self) -> bool:
        return self._is_still or self._steps < _FIRST_STEPS or self._steps % _THEN_EVERY == 0

    def choose(self, model: Any, optimizer: Any) -> None:
        """Before the optimizer's step, when the gradients show what trains. That changes under LISA, for example."""
        if not self.is_due:
            return
        is_stale = not self._chosen or any(getattr(each, "grad", None) is None for each in self.chosen())
        if not (is_stale or self._is_still):
            return
        held = {id(each) for group in optimizer.param_groups for each in group["params"]}
        own = list(parameters_of(model, lambda _: True))
        trainable = [each for each in own if not each.is_frozen]
        self._optimizer_facts = {
            "trainable": len(trainable),
            "optimized": sum(id(each.tensor()) in held for each in trainable),
            "foreign": len(held - {id(each.tensor()) for each in own}),
        }
        reached = [each for each in trainable if each.tensor().grad is not None]
        stepped = [each for each in reached if id(each.tensor()) in held]
        candidates = stepped or reached or self._chosen or trainable or own
        # Norms start at 1, where a 16-bit type has its widest gaps.
        matrices = [each for each in candidates if each.tensor().dim() > 1]
        chosen = _spread(matrices or candidates)
        if [each.name for each in chosen] != [each.name for each in self._chosen]:
            self._chosen, self._layout = chosen, None

    def chosen(self) -> list[Any]:
        return [each.tensor() for each in self._chosen]

    def sample(self, fields: dict[str, Any], tensors: Callable[[], Iterable[Any]], optimizer: Any = None) -> None:
        """After the optimizer's step. Adds `weights` to the step's fields, where a reading is due."""
        is_due = self.is_due
        self._steps += 1
        if not is_due or DEVICE.captures:
            return
        torch = sys.modules["torch"]
        parts = _values_of(torch, list(tensors()))
        if not parts:
            return
        values, last = torch.cat(parts), self._last
        layout = values.shape, values.dtype, values.device
        self._last = values
        if layout != self._layout:
            self._layout, self._first = layout, values
            return
        dtype = str(values.dtype).rpartition(".")[2]
        facts = {
            **self._optimizer_facts,
            "values": len(values),
            "dtype": dtype if dtype in _DTYPES else "other",
            "keeps_remainder": dtype != "float32" and _keeps_remainder(optimizer),
        }

        def use(counts: list[int]) -> None:
            self._is_still = not counts[0]
            fields["weights"] = {**facts, "changed": counts[0], "changed_ever": counts[1]}

        HOST_COPIES.read((torch.stack([last, self._first]) != values).sum(1), use)


def _spread(items: list[Any]) -> list[Any]:
    """Evenly, and with the last, which is nearest to the loss."""
    count = min(len(items), _TENSORS)
    return [items[place * len(items) // count - 1] for place in range(1, count + 1)]


def _values_of(torch: Any, tensors: list[Any]) -> list[Any]:
    """Views that span each tensor, all of one type and on one device. Of a sharded tensor, this rank's part."""
    parts = []
    for each in _spread(tensors):
        local = getattr(each, "_local_tensor", each)
        tensor = None if local is None else local.detach()
        if tensor is not None and is_readable(torch, tensor):
            count = min(tensor.numel(), _VALUES_EACH)
            stride = tensor.numel() // count
            # An odd stride does not stay in one column.
            parts.append(tensor.as_strided((count,), (stride if stride % 2 else stride - 1,)))
    kinds = [(part.dtype, part.device) for part in parts]
    commonest = max(kinds, key=kinds.count, default=None)
    return [part for part, kind in zip(parts, kinds) if kind == commonest]


def is_readable(torch: Any, tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor or tensor.device.type not in READABLE_DEVICES:
        return False
    if tensor.layout is not torch.strided or not (tensor.is_floating_point() and tensor.is_contiguous()):
        return False
    # Offloading and sharding free a tensor's memory and leave its shape.
    end = (tensor.storage_offset() + tensor.numel()) * tensor.element_size()
    return bool(tensor.numel()) and tensor.untyped_storage().nbytes() >= end


def _keeps_remainder(optimizer: Any) -> bool:
    if optimizer is None:
        return False
    inner = vars(optimizer).get("optimizer", optimizer)
    state: dict[str, object] = next(iter(getattr(inner, "state", {}).values()), {})
    for named in (vars(inner), *getattr(inner, "param_groups", ())[:1], state):
        for name, value in named.items():
            if value is not None and value is not False and any(word in str(name) for word in _KEEPS_REMAINDER):
                return True
    return False


def learning_rates(optimizer: Any) -> dict[str, float]:
    """A rate that is a tensor may lie on the device, and is not read."""
    groups = getattr(optimizer, "param_groups", ())
    rates = {}
    for field, key in (("learning_rate", "lr"), ("peak_learning_rate", "initial_lr")):
        values = [group.get(key) for group in groups]
        if values and all(isinstance(value, (int, float)) for value in values):
            rates[field] = float(max(values))
    return rates


WEIGHTS = Weights()
