"""ms-swift's Megatron trainers, 4.6 and 3.12, which are not transformers' trainers.

Only 4.6 has been run, on a CPU. A test holds these rows against the source of both versions.
"""

from __future__ import annotations

import os
import sys
from time import monotonic

from grpo_trace_probe import events, guards, rewards
from grpo_trace_probe.consistency import data_order
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Phase, Watch, argument
from grpo_trace_probe.integrations import megatron_guards, megatron_signals, swift_turns
from grpo_trace_probe.integrations.swift_checkpoints import MEGATRON
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

_TRAINERS = "swift.megatron.trainers"
_BASE = f"{_TRAINERS}.base:BaseMegatronTrainer"
_GRPO = f"{_TRAINERS}.grpo_trainer:MegatronGRPOTrainer"
_ROLLOUT = f"{_TRAINERS}.rollout_mixin:MegatronRolloutMixin"
_SAMPLER = "MegatronPretrainingRandomSampler.__iter__"
FORWARD = Phase("forward")
_ASYNC_SAVERS = ("swift.megatron.utils.megatron_lm_utils", "megatron.training.async_utils")
_OFFLOADS = (
    *("offload_megatron_model_to_cpu", "load_megatron_model_to_gpu"),
    *("offload_megatron_optimizer", "load_megatron_optimizer"),
)


def _training_begins(args: Arguments, kwargs: Keywords) -> None:
    trainer = args[0]
    kind = type(trainer)
    TRAINING.expect_trainer()
    TRAINING.cancel_shutdown()
    TRAINING.trainer_counts_steps = True
    events.facts(trainer=kind.__name__)
    guards.watch(trainer, megatron_guards.INSTALLERS)  # Inside the signals, which see what a guard keeps from the loss.
    patch(kind, "forward_step", FORWARD, f"{_BASE}.forward_step")  # Each trainer has its own.
    attempt("reward functions", rewards.watch, trainer)
    datasets = argument(args, kwargs, 1, "train_dataset"), argument(args, kwargs, 2, "val_dataset")
    attempt("learning signals", megatron_signals.watch, trainer, *datasets)
    swift_turns.watch_scheduler(getattr(trainer, "multi_turn_scheduler", None))


def _begin_step(trainer: object, step: int, total: int) -> None:
    if not TRAINING.step:
        SETTINGS.scheduled(step, total)
    TRAINING.begin_step(step, total)
    attempt("checkpoints", MEGATRON.step_begins, trainer, step, total)


def step_begins_in_4(args: Arguments, kwargs: Keywords) -> None:
    _begin_step(args[0], int(args[0].state.iteration) + 1, int(args[0].args.train_iters))


def _step_begins_in_3(args: Arguments, kwargs: Keywords) -> None:
    """3.x leaves the loop to Megatron-LM, which counts in its global arguments."""
    if get_args := getattr(sys.modules[f"{_TRAINERS}.base"], "get_args", None):
        _begin_step(args[0], int(get_args().curr_iteration) + 1, int(get_args().train_iters))


def _shard_begins(args: Arguments, kwargs: Keywords) -> None:
    """All stages and shards of a replica read the same rows. 3.x has no seed but the epoch."""
    sampler = args[0]
    epoch = sampler.consumed_samples // (sampler.total_samples - sampler.last_batch_size)
    seed = getattr(sampler, "seed", 0) + epoch if sampler.shuffle else None
    data_order.record(sampler.data_parallel_rank, sampler.data_parallel_size, sampler.total_samples, seed)


class _Saves:
    """With `--async_save` a checkpoint is whole only once the trainer has finalized it, perhaps some steps later."""

    def __init__(self) -> None:
        self._unfinished: list[tuple[str, int]] = []

    def are_unfinished(self, *_: object) -> bool:
        return bool(self._unfinished)

    def returned(self, args: Arguments, kwargs: Keywords, result: object) -> None:
        trainer, iteration = args[0], argument(args, kwargs, 1, "iteration")
        if iteration is None:
            path, iteration = trainer.state.last_model_checkpoint, trainer.state.iteration
        else:
            path = os.path.join(trainer.args.save, f"checkpoint-{iteration}")
        self._unfinished.append((os.path.abspath(path), int(iteration)))
        self._record(_writing() if trainer.args.async_save else 0)
        if self._unfinished:
            events.facts(background_save=int(iteration))

    def finalized(self, *_: object) -> None:
        self._record(_writing())

    def _record(self, writing: int) -> None:
        """They are finalized in their order."""
        while len(self._unfinished) > writing:
            path, step = self._unfinished.pop(0)
            events.write("Saved", time=monotonic(), path=path, step=step)
            attempt("checkpoints", MEGATRON.written, path, step)


def _writing() -> int:
    module = next(sys.modules[name] for name in _ASYNC_SAVERS if name in sys.modules)
    return int(module._async_calls_queue.get_num_unfinalized_calls())


_SAVES = _Saves()
FINALIZING = Phase("checkpoint", when=_SAVES.are_unfinished, after=_SAVES.finalized)

BOTH: Rows = {
    f"{_BASE}.__init__": Phase("model_load"),
    f"{_BASE}.train": Watch(_training_begins, lambda *_: TRAINING.begin_shutdown()),
    f"{_BASE}.train_step": megatron_signals.TrainStep(before=_step_begins_in_3),
    f"{_BASE}.get_batch": Phase("dataset"),
    f"{_BASE}.evaluate": Phase("evaluate"),
    f"{_BASE}.save_checkpoint": Phase("checkpoint", inside=MEGATRON.save_begins, after=_SAVES.returned),
    f"{_ROLLOUT}._init_rollout_engine": Phase("model_load"),
    f"{_ROLLOUT}._generate_completions": Phase("rollout"),
    f"{_ROLLOUT}._move_model_to_vllm": Phase("weight_sync"),
    f"{_GRPO}._score_completions": Phase("reward"),
    f"{_GRPO}._dynamic_sampling": Phase("resample"),
    f"{_GRPO}._maybe_compute_logps": Phase("logprobs"),
    **{f"{_TRAINERS}.utils:{name}": Phase("offload") for name in _OFFLOADS},
}
ONLY_4: Rows = {
    f"{_BASE}._load_checkpoint": Phase("resume", when=lambda args, kwargs: not args[0].args.finetune),
    f"{_BASE}.run_train_step": Watch(before=step_begins_in_4),
    f"{_BASE}.on_log": Phase("log"),
    f"{_TRAINERS}.batch_sampler:{_SAMPLER}": Watch(before=_shard_begins),
    f"{_ASYNC_SAVERS[0]}:maybe_finalize_async_save": FINALIZING,
}
ONLY_3: Rows = {
    f"{_BASE}.setup_model_and_optimizer": Phase("model_load"),
    f"{_TRAINERS}.rlhf_mixin:MegatronRLHFTrainer.setup_model_and_optimizer": Phase("model_load"),
    f"{_BASE}.training_log": Phase("log"),
    f"{_TRAINERS}.utils:{_SAMPLER}": Watch(before=_shard_begins),
    f"{_GRPO}._generate_completions": BOTH[f"{_ROLLOUT}._generate_completions"],  # 4.x only inherits it.
}
ROWS: Rows = {**BOTH, **{target: optional(hook) for target, hook in {**ONLY_4, **ONLY_3}.items()}}
