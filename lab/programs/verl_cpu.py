"""Lets verl train on a CPU. It is installed beside the job, and verl imports it in every process, as a plugin."""

import importlib
from typing import Any

import torch
from verl.plugin.platform import platform_manager
from verl.plugin.platform.platform_cuda import PlatformCUDA

_ONLY_ON_CUDA = (
    *("empty_cache", "ipc_collect", "manual_seed", "manual_seed_all", "memory_allocated", "memory_reserved"),
    *("max_memory_allocated", "max_memory_reserved", "reset_peak_memory_stats"),
)


def _nothing(*_: object, **__: object) -> int:
    return 0


class Cpu(PlatformCUDA):  # type: ignore[misc]
    """It still asks Ray for GPUs, so that the placement groups are the real ones."""

    device_name = vendor_name = "cpu"
    device_module = torch.cpu
    set_device = synchronize = set_allocator_settings = empty_cache = manual_seed = manual_seed_all = _nothing

    def is_available(self) -> bool:
        return True

    def current_device(self) -> Any:
        return torch.device("cpu")

    def communication_backend_name(self) -> str:
        return "gloo"


def _replace_cuda() -> None:
    for name in _ONLY_ON_CUDA:
        setattr(torch.cpu, name, _nothing)
    torch.cpu.mem_get_info = lambda device=None: (1 << 30, 1 << 30)
    torch.cpu.get_device_name = lambda device=None: "CPU"
    torch.cpu.get_rng_state, torch.cpu.set_rng_state = torch.get_rng_state, torch.set_rng_state
    platform_manager._current_platform = Cpu()
    fsdp: Any = importlib.import_module("torch.distributed.fsdp")
    fsdp.CPUOffloadPolicy = lambda **_: fsdp.OffloadPolicy()  # It pins memory, which takes an accelerator.
    # verl asks for "cpu:gloo,DEVICE:BACKEND", and torch refuses a device that is named twice.
    join = torch.distributed.init_process_group
    torch.distributed.init_process_group = lambda backend=None, **options: join("gloo", **options)


def _register_engine() -> None:
    rollout = importlib.import_module("verl.workers.rollout")
    rollout.base._ROLLOUT_REGISTRY["plain", "async"] = "verl_rollout.Adapter"
    rollout.replica.RolloutReplicaRegistry.register("plain", lambda: importlib.import_module("verl_rollout").Replica)


_replace_cuda()
_register_engine()
