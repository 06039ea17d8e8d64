"""torch 2.4 and newer: what any training script gets."""

from __future__ import annotations

import io
import os
import sys
from time import monotonic

from grpo_trace_probe import (
    calls,
    ddp_waits,
    events,
    forward_passes,
    guards,
    launches,
    own_collectives,
    process_groups,
    stack_access,
)
from grpo_trace_probe.checkpoints import own_loops
from grpo_trace_probe.consistency import data_order, replicas
from grpo_trace_probe.consistency.fingerprints import FINGERPRINTS, watch_wrapper
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.dataset_rows import Fetch
from grpo_trace_probe.device import DEVICE
from grpo_trace_probe.error_boundary import attempt, attempt_until_a_fault
from grpo_trace_probe.hooks import Collective, FileLock, Imported, Phase, Progress, Watch, argument
from grpo_trace_probe.inspector import server
from grpo_trace_probe.integrations.cuda import Cuda
from grpo_trace_probe.process_groups import C10D
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import GATE, Hook, optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords


class _CaptureBegins(Hook):
    def begin(self, args: Arguments, kwargs: Keywords) -> bool:
        DEVICE.capture_begins()
        return True

    def fail(self, state: object, error: BaseException) -> None:
        DEVICE.captures -= 1


class _CaptureEnds(Hook):
    def end(self, state: object, result: object) -> None:
        DEVICE.captures = max(0, DEVICE.captures - 1)
        calls.progress()  # vLLM captures hundreds, and only its first rank shows a bar.

    def fail(self, state: object, error: BaseException) -> None:
        DEVICE.captures = max(0, DEVICE.captures - 1)


def _imported(torch: Any) -> None:
    GATE.tracing = torch.compiler.is_dynamo_compiling
    # Between graph breaks the compiler looks at every frame that runs, and would try to compile the probe.
    GATE.in_compiled_code = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", bool)
    forward_passes.watch(torch.nn.Module, server.start)
    events.facts(versions=[("torch", str(torch.__version__))])
    if toolkit := torch.version.cuda or torch.version.hip:
        DEVICE.backend = Cuda(torch)
        events.facts(versions=[("cuda" if torch.version.cuda else "hip", str(toolkit))])
        if hasattr(torch._C, "_nccl_version"):
            events.facts(versions=[("nccl", ".".join(map(str, torch.cuda.nccl.version())))])


def _compiler_imported(eval_frame: Any) -> None:
    GATE.compiler_imported(eval_frame)


def _compile_requested(args: Arguments, kwargs: Keywords) -> None:
    """The compiler reads the methods of the modules that it traces. It only unwraps a compiled one."""
    forward_passes.watch(sys.modules["torch._dynamo.eval_frame"].OptimizedModule, server.start)


def _launcher_meets(args: Arguments, kwargs: Keywords) -> None:
    parameters = argument(args, kwargs, 0, "params")
    if endpoint := str(parameters.endpoint or ""):
        has_port = endpoint.rpartition(":")[2].isdigit()
        events.facts(master=endpoint if has_port else f"{endpoint}:29400")


def _joined(args: Arguments, kwargs: Keywords, result: object) -> None:
    process_groups.joined(args, kwargs, result)
    attempt("the job's own collectives", own_collectives.watch, sys.modules[C10D])


def _is_outermost_backward(args: Arguments, kwargs: Keywords) -> bool:
    """Gradient checkpointing runs a backward pass per layer, on the engine's threads."""
    return bool(sys.modules["torch"]._C._current_graph_task_id() == -1)


def _backward_begins(args: Arguments, kwargs: Keywords) -> None:
    guards.backward_begins()
    TRAINING.backward_begins()
    attempt_until_a_fault("step counts", SETTINGS.backward_begins)
    attempt_until_a_fault("fingerprints", FINGERPRINTS.backward_begins)


def _update_begins(args: Arguments, kwargs: Keywords) -> None:
    TRAINING.optimizer_calls += 1
    attempt_until_a_fault("fingerprints", FINGERPRINTS.update_begins, args[0])


def _optimizer_ended(*_: object) -> None:
    call = calls.innermost()
    if call is None or call.name != b"optimizer":  # One optimizer can step others.
        TRAINING.optimizer_ended()


def _optimizer_made(args: Arguments, kwargs: Keywords, result: object) -> None:
    patch(type(args[0]), "step", OPTIMIZER, "torch.optim:Optimizer.step")


def _path_of(file: object) -> str:
    """Empty for a buffer: torch also pickles tensors by saving them to one."""
    if isinstance(file, (io.BufferedWriter, io.BufferedReader, io.FileIO)):
        file = file.name
    return os.fsdecode(file) if isinstance(file, (str, bytes, os.PathLike)) else ""


def _is_outside_phases() -> bool:
    call = calls.innermost()
    is_worker = sys.modules["torch"].utils.data.get_worker_info() is not None
    return not is_worker and (call is None or call.name == b"shutdown")


def _is_checkpoint(args: Arguments, kwargs: Keywords) -> bool:
    if not _path_of(argument(args, kwargs, 1, "f")):
        return False
    calls.progress()
    return _is_outside_phases() and not (TRAINING.has_trainer and not TRAINING.step)


def _saved(args: Arguments, kwargs: Keywords, result: object) -> None:
    events.write("Saved", time=monotonic(), path=os.path.abspath(_path_of(argument(args, kwargs, 1, "f"))))


def _state_saved(args: Arguments, kwargs: Keywords, result: object) -> None:
    if path := _path_of(argument(args, kwargs, 1, "f")):
        own_loops.saved(argument(args, kwargs, 0, "obj"), path)


def _state_loaded(args: Arguments, kwargs: Keywords, result: object) -> None:
    if TRAINING.step <= 1:
        own_loops.loaded(result, _path_of(argument(args, kwargs, 0, "f")))


def _watch_states(serialization: Any) -> None:
    """Also inside a phase that the user has marked."""
    patch(serialization, "save", _STATE_SAVED, "checkpoints of a user's own loop")
    patch(serialization, "load", _STATE_LOADED, "checkpoints of a user's own loop")


def _is_resume(args: Arguments, kwargs: Keywords) -> bool:
    is_early = not TRAINING.step and not TRAINING.has_trainer
    return is_early and bool(_path_of(argument(args, kwargs, 0, "f"))) and _is_outside_phases()


_STATE_SAVED, _STATE_LOADED = Watch(after=_state_saved), Watch(after=_state_loaded)
OPTIMIZER = Phase("optimizer", before=_update_begins, after=_optimizer_ended)
_DDP = "torch.nn.parallel.distributed:DistributedDataParallel"
_FSDP = "torch.distributed.fsdp"
_WAITS = (
    *("barrier", "monitored_barrier", "all_gather_object", "gather_object", "broadcast_object_list"),
    *("scatter_object_list", "send_object_list", "recv_object_list"),
)

ROWS: Rows = {
    "torch": Imported(_imported),
    "torch._dynamo.eval_frame": Imported(_compiler_imported),
    "torch._dynamo.eval_frame:OptimizeContext.__init__": Watch(before=_compile_requested),
    "torch.distributed.elastic.rendezvous.registry:get_rendezvous_handler": Phase("rendezvous", before=_launcher_meets),
    "torch.distributed.elastic.agent.server.api:SimpleElasticAgent._rendezvous": Phase("rendezvous"),
    "torch.distributed.elastic.multiprocessing.errors:ChildFailedError.get_first_failure": Watch(
        after=lambda args, kwargs, first: events.facts(blamed=int(first[0]))
    ),
    f"{C10D}:init_process_group": Phase("rendezvous", before=process_groups.joining, after=_joined),
    f"{C10D}:new_group": Collective("new_group", after=process_groups.record_new_groups),
    f"{C10D}:_set_pg_timeout": optional(Watch(after=process_groups.timeout_changed)),
    f"{C10D}:split_group": optional(Collective("split_group", after=process_groups.record_new_groups)),
    f"{C10D}:Work.wait": launches.WORK_WAIT,
    **{f"{C10D}:{name}": Collective(name) for name in _WAITS},
    "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__": Phase("dataset"),
    # A DataLoader worker sets handlers of its own for the fatal signals, which would hide its last line.
    "torch.utils.data._utils.signal_handling:_set_worker_signal_handlers": Watch(
        before=stack_access.release_crashes, after=stack_access.catch_crashes
    ),
    "torch.utils.data._utils.fetch:_MapDatasetFetcher.fetch": Fetch(),
    "torch.utils.data._utils.fetch:_IterableDatasetFetcher.fetch": Progress(),
    "torch.autograd:backward": Phase("backward", when=_is_outermost_backward, before=_backward_begins),
    "torch.optim.optimizer:Optimizer._patch_step_function": Watch(after=_optimizer_made),
    f"{_DDP}.__init__": watch_wrapper(replicas.Ddp()),
    f"{_DDP}._ddp_init_helper": Watch(after=ddp_waits.model_wrapped),
    f"{_DDP}._distributed_broadcast_coalesced": Collective("broadcast"),
    f"{_FSDP}.fully_sharded_data_parallel:FullyShardedDataParallel.__init__": watch_wrapper(replicas.Fsdp1()),
    f"{_FSDP}._fully_shard._fsdp_state:FSDPState.init": watch_wrapper(replicas.Fsdp2()),
    "torch.utils.data.distributed:DistributedSampler.__iter__": Watch(before=data_order.of_torch),
    "torch.serialization:save": Phase("checkpoint", when=_is_checkpoint, after=_saved),
    "torch.serialization:load": Phase("resume", when=_is_resume),
    "torch.serialization": Imported(_watch_states),
    "torch.utils.file_baton:FileBaton.wait": FileLock("lock_file_path"),
    "torch.cuda.graphs:CUDAGraph.capture_begin": _CaptureBegins(),
    "torch.cuda.graphs:CUDAGraph.capture_end": _CaptureEnds(),
    "torch.accelerator.graphs:Graph.capture_begin": optional(_CaptureBegins()),
    "torch.accelerator.graphs:Graph.capture_end": optional(_CaptureEnds()),
    # Stages of torch.compile.
    "torch._dynamo.output_graph:OutputGraph.cleanup": optional(Progress()),
    "torch._inductor.scheduler:Scheduler.__init__": optional(Progress()),
    "torch._inductor.codecache:PyCodeCache.load_by_key_path": optional(Progress()),
}
