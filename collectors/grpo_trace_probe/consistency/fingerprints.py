"""Fingerprints a rotating share of each replicated model, just before an optimizer changes it.

At that moment the weights are those that the gradient was computed with. After the step they may still wait for a
gather, an average or an offload.

A fingerprint is an exact sum over the bits of parameters, made where they lie and without a copy. Integer sums wrap
around and do not depend on the order of adding, so equal bits give equal sums on any device, and one changed value
always changes its parameter's sum.
"""

from __future__ import annotations

import os
import sys
import weakref
from binascii import crc32
from functools import cache, partial

from grpo_trace_probe import events, layout
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.consistency import MODULUS
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.device import DEVICE
from grpo_trace_probe.hooks import Watch
from grpo_trace_probe.integrations import READABLE_DEVICES
from grpo_trace_probe.process_groups import C10D
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.unpatched import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from grpo_trace_probe.consistency.replicas import Parallelism, Replica

MOST_SHARES = 8
# A model within both of these is read whole at every step.
_SHARE_PARAMETERS = 32
_SHARE_BYTES = 4 << 20
# Under LoRA a step is short beside the weights, so a base this large has its turn in only one round of four.
_LARGE_BYTES, _ROUNDS_WHEN_FROZEN = 256 << 20, 4
_LANES = {8: "int64", 4: "int32", 2: "int16", 1: "int8"}
# Without it, like changes to two parameters would cancel out, or look like a change to the one between them.
_SCATTER = 0x9E3779B97F4A7C15


def add_up(share: list[Replica], use: Callable[[int, int, int], object]) -> None:
    """Calls `use` with the layout's hash, the total and the weighted total, once they have reached the host."""
    torch = sys.modules["torch"]
    shapes, total, weighted = [], 0, 0
    by_device: dict[int, dict[int, Any]] = {}
    for place, replica in enumerate(share, 1):
        bits = _bits_of(torch, replica.tensor())
        if bits is not None:
            shapes.append(f"{replica.name} {bits.element_size()} {bits.numel()}")
            by_device.setdefault(bits.get_device(), {})[place] = bits.sum(dtype=bits.dtype)
    layout, awaited = crc32("".join(shapes).encode("utf-8", "replace")), len(by_device)

    def reader(places: list[int]) -> Callable[[list[int]], None]:
        def arrived(sums: list[int]) -> None:
            nonlocal total, weighted, awaited
            for place, value in zip(places, sums):
                scattered = value * _scatter(place)
                total, weighted = total + scattered, weighted + place * scattered
            awaited -= 1
            if not awaited:
                use(layout, total % MODULUS, weighted % MODULUS)

        return arrived

    for sums in by_device.values():
        HOST_COPIES.read(torch.stack(list(sums.values())), reader(list(sums)))


@cache
def _scatter(place: int) -> int:
    return pow(_SCATTER, place, MODULUS)


def _bits_of(torch: Any, parameter: Any) -> Any:
    """A view as integers, the widest that its alignment allows. None where it has no plain memory to read."""
    if parameter is None:
        return None
    tensor = parameter.detach()
    if type(tensor) is not torch.Tensor or tensor.device.type not in READABLE_DEVICES:
        return None
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_complex():
        return None
    width = tensor.element_size()
    start, size = tensor.storage_offset() * width, tensor.numel() * width
    # Offloading and sharding free a tensor's memory and leave its shape.
    if not size or tensor.untyped_storage().nbytes() < start + size:
        return None
    if tensor.is_contiguous():
        alignment = start | size | tensor.data_ptr() | 8
        tensor, width = tensor.view(-1), alignment & -alignment
    return tensor.view(getattr(torch, _LANES[width]))


class ReplicatedWeights:
    """The parameters of one model that one group of ranks holds alike."""

    def __init__(self, group: str, members: list[int], replicas: list[Replica]) -> None:
        self._fields = {"group": group, "replicas": len(members)}
        self._replicas = replicas
        size = sum(getattr(replica.tensor(), "nbytes", 0) for replica in replicas)
        wanted = max(-(-len(replicas) // _SHARE_PARAMETERS), -(-size // _SHARE_BYTES))
        self._shares = min(wanted, MOST_SHARES, len(replicas))
        self._frozen_rounds = _ROUNDS_WHEN_FROZEN if size > _LARGE_BYTES else 1
        # One rank of each node, since a node that is cut off is judged by itself.
        self._sends_names = sys.modules[C10D].get_rank() == members[0] or os.environ.get("LOCAL_RANK") == "0"

    def fingerprint(self, number: int, backwards: int, is_bypassed: bool) -> None:
        rounds, share = divmod(number - 1, self._shares)
        reads_frozen = not rounds or (rounds + share) % self._frozen_rounds == 0
        fields = {**self._fields, "step": TRAINING.step, "number": number, "share": share, "backwards": backwards}
        if is_bypassed:
            fields["is_bypassed"] = True
        kinds = (False, True) if reads_frozen else (False,)
        for is_frozen in kinds:
            part = [replica for replica in self._replicas[share :: self._shares] if replica.is_frozen == is_frozen]
            if part:
                names = _names(part) if self._sends_names and number <= self._shares else []
                add_up(part, partial(_record, {**fields, "is_frozen": is_frozen, "names": names}))


def _names(part: list[Replica]) -> list[str]:
    names = [replica.name for replica in part]
    while len(events.encode(names)) > layout.LONGEST_MESSAGE - layout.BLOCK:
        del names[len(names) * 3 // 4 :]
    return names


def _record(fields: dict[str, object], layout: int, total: int, weighted: int) -> None:
    events.write("Fingerprint", layout=layout, total=total, weighted=weighted, **fields)


class _Model:
    def __init__(self, wrapper: Any, parallelism: Parallelism) -> None:
        self.wrapper = weakref.ref(wrapper)
        self.parallelism = parallelism
        self.thread = get_ident()
        self.replicated: list[ReplicatedWeights] | None = None
        self.updates = self.backwards = 0
        self.had_backward = self.was_averaged = False
        self._optimizers: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def is_stepped_by(self, optimizer: Any, wrapper: Any) -> bool:
        """A DeepSpeed engine steps itself. Another optimizer may belong to a model that only this rank has."""
        if self.parallelism.has_own_optimizer(optimizer):
            return True
        if optimizer is wrapper or "param_groups" not in vars(optimizer):
            return optimizer is wrapper
        if optimizer not in self._optimizers:
            own = {id(each) for module in self.parallelism.modules(wrapper) for each in module.parameters()}
            self._optimizers[optimizer] = any(
                id(each) in own for group in optimizer.param_groups for each in group["params"]
            )
        return self._optimizers[optimizer]


class Fingerprints:
    def __init__(self) -> None:
        self._models: list[_Model] = []
        self._groups: dict[int, int] = {}

    def watch(self, wrapper: Any, parallelism: Parallelism) -> None:
        self._models.append(_Model(wrapper, parallelism))

    def backward_begins(self) -> None:
        for model in self._models[:]:
            wrapper = model.wrapper()
            if wrapper is None or model.parallelism.is_nested(wrapper):
                self._models.remove(model)
            elif model.thread == get_ident():
                model.had_backward = True
                if model.parallelism.is_averaging(wrapper):
                    model.was_averaged = True
                    model.backwards += 1

    def update_begins(self, optimizer: Any) -> None:
        # An optimizer that runs inside the backward pass changes the weights while others are still in use.
        if not self._models or DEVICE.captures or sys.modules["torch"]._C._current_graph_task_id() != -1:
            return
        has_group = sys.modules[C10D].is_initialized()
        self._models = [model for model in self._models if has_group and self._fingerprint(model, optimizer)]

    def _fingerprint(self, model: _Model, optimizer: Any) -> bool:
        """Says whether the model is to be fingerprinted again."""
        wrapper = model.wrapper()
        if wrapper is None:
            return False
        if model.thread != get_ident() or not model.had_backward or not model.is_stepped_by(optimizer, wrapper):
            return True
        # A step on gradients that were kept from the others is local SGD.
        if not model.was_averaged or model.parallelism.may_differ(wrapper):
            return False
        if model.replicated is None:
            if model.parallelism.spans_the_job(wrapper):
                SETTINGS.model_is_shared()
            model.replicated = self._replicated_weights(wrapper, model.parallelism)
        model.had_backward = model.was_averaged = False
        model.updates += 1
        for weights in model.replicated:
            weights.fingerprint(model.updates, model.backwards, model.parallelism.is_bypassed(wrapper))
        return bool(model.replicated)

    def _replicated_weights(self, wrapper: Any, parallelism: Parallelism) -> list[ReplicatedWeights]:
        by_group: dict[Any, list[Replica]] = {}
        for group, replica in parallelism.replicas(wrapper):
            if group is not None and group.size() > 1:
                by_group.setdefault(group, []).append(replica)
        replicated = []
        for group, replicas in by_group.items():
            members = sys.modules[C10D].get_process_group_ranks(group)
            key = crc32(repr(members).encode())
            self._groups[key] = self._groups.get(key, 0) + 1
            replicated.append(ReplicatedWeights(f"{key:08x}-{self._groups[key]}", members, replicas))
        return replicated


FINGERPRINTS = Fingerprints()


def watch_wrapper(parallelism: Parallelism) -> Watch:
    """The row for a wrapper's constructor."""
    return Watch(after=lambda args, *_: FINGERPRINTS.watch(args[0], parallelism))
