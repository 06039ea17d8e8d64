"""Which parameters other ranks hold alike, and which ranks, as each kind of data parallelism has it.

Anything that a wrapper does not promise to keep equal is left out, and so is a model that has no wrapper.
"""

from __future__ import annotations

import sys
import weakref

from grpo_trace_probe.process_groups import C10D

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_AVERAGING_HOOKS = ("default_hooks", "powerSGD_hook", "quantization_hooks", "mixed_precision_hooks")


class Replica:
    """One parameter. Only its holder is referred to: torch refuses to swap a tensor that has a weak reference."""

    def __init__(self, name: str, holder: object, path: tuple[str, ...], is_frozen: bool) -> None:
        self.name = name
        self.is_frozen = is_frozen
        self._holder = weakref.ref(holder)
        self._path = path

    def tensor(self) -> Any:
        found = self._holder()
        for attribute in self._path:
            found = getattr(found, attribute, None)
        return found


class Parallelism:
    """How to read one kind of wrapper."""

    def modules(self, wrapper: Any) -> list[Any]:
        return [wrapper.module]

    def is_nested(self, wrapper: Any) -> bool:
        """FSDP wraps each block, and learns at the first forward pass which wrapper is the root."""
        return vars(wrapper).get("_is_root") is False

    def replicas(self, wrapper: Any) -> Iterator[tuple[Any, Replica]]:
        """Each with the process group that holds it."""
        raise NotImplementedError

    def spans_the_job(self, wrapper: Any) -> bool:
        """Whether all ranks train this one model. Groups of ranks may each have their own."""
        return bool(wrapper.process_group.size() == sys.modules[C10D].get_world_size())

    def has_own_optimizer(self, optimizer: Any) -> bool:
        """Whether this is an optimizer of the wrapper's own library, which need not hold the model's parameters."""
        return False

    def is_averaging(self, wrapper: Any) -> bool:
        """Whether the backward pass that begins is meant to average gradients."""
        return True

    def may_differ(self, wrapper: Any) -> bool:
        return False

    def is_bypassed(self, wrapper: Any) -> bool:
        """DDP averages only after its own forward pass, whose first run sets this."""
        return vars(wrapper).get("_lazy_init_ran") is False


class Ddp(Parallelism):
    def replicas(self, wrapper: Any) -> Iterator[tuple[Any, Replica]]:
        ignored = wrapper.parameters_to_ignore
        for replica in parameters_of(wrapper.module, lambda _: True):
            # DDP itself spells a parameter of the root with a leading dot in one place, and without in another.
            if replica.name not in ignored and f".{replica.name}" not in ignored:
                yield wrapper.process_group, replica

    def is_averaging(self, wrapper: Any) -> bool:
        return bool(wrapper.require_backward_grad_sync)

    def may_differ(self, wrapper: Any) -> bool:
        """Under `join` ranks take unequal numbers of steps. A hook can do anything, such as local SGD."""
        hooks = (getattr(hook, "func", hook) for hook, _ in getattr(wrapper, "_comm_hooks", ()))
        modules = (str(getattr(hook, "__module__", "")) for hook in hooks)
        is_known = all(module.startswith("torch.") and module.endswith(_AVERAGING_HOOKS) for module in modules)
        return wrapper._join_config.enable or not is_known


class Fsdp1(Parallelism):
    def modules(self, wrapper: Any) -> list[Any]:
        return [wrapper] if wrapper._is_root else []

    def replicas(self, wrapper: Any) -> Iterator[tuple[Any, Replica]]:
        for path, unit in wrapper.named_modules():
            if isinstance(unit, type(wrapper)) and unit._handle is not None and not unit._comm_hook:
                handle = unit._handle
                is_whole = unit.sharding_strategy.name == "NO_SHARD"
                group = unit.process_group if is_whole else vars(unit).get("_inter_node_pg")
                name = f"{path.replace('_fsdp_wrapped_module.', '')}.*".lstrip(".")
                yield group, Replica(name, handle, ("flat_param", "_local_shard"), not handle.flat_param.requires_grad)

    def is_averaging(self, wrapper: Any) -> bool:
        return bool(wrapper._sync_gradients)


class Fsdp2(Parallelism):
    """The wrapper is the state that `fully_shard` gives a module. Only a hybrid mesh has replicas."""

    def modules(self, wrapper: Any) -> list[Any]:
        return list(wrapper._modules) if wrapper._is_root else []

    def replicas(self, wrapper: Any) -> Iterator[tuple[Any, Replica]]:
        for unit in self._units(wrapper):
            for held in unit.fsdp_params:
                is_frozen = not held.sharded_param.requires_grad
                replica = Replica(str(held._param_fqn), held, ("sharded_param", "_local_tensor"), is_frozen)
                yield getattr(held.mesh_info, "replicate_process_group", None), replica

    def spans_the_job(self, wrapper: Any) -> bool:
        return any(unit.mesh_info.mesh.size() == sys.modules[C10D].get_world_size() for unit in self._units(wrapper))

    def is_averaging(self, wrapper: Any) -> bool:
        return all(unit.all_reduce_grads for unit in self._units(wrapper))

    def may_differ(self, wrapper: Any) -> bool:
        return any(getattr(unit, "_all_reduce_hook", None) for unit in self._units(wrapper))

    def _units(self, wrapper: Any) -> Iterator[Any]:
        for state in wrapper._state_ctx.all_states:
            yield from filter(None, getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group])


def parameters_of(model: Any, is_wanted: Callable[[Any], bool]) -> Iterator[Replica]:
    seen = set()
    for path, module in model.named_modules():
        for name, parameter in module._parameters.items():
            if parameter is not None and id(parameter) not in seen and is_wanted(parameter):
                seen.add(id(parameter))
                yield Replica(f"{path}.{name}".lstrip("."), module, (name,), not parameter.requires_grad)
