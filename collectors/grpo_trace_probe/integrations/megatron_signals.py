"""The learning signals of a Megatron step. Every rank runs its stage's blocks, and only the last stage has a loss."""

from __future__ import annotations

import math
import sys
from functools import partial
from types import SimpleNamespace
from weakref import WeakKeyDictionary

from grpo_trace_probe import calls
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Watch, argument
from grpo_trace_probe.integrations import megatron_model, swift_prompts
from grpo_trace_probe.signals import batches, blocks, grpo, rollouts, sampling
from grpo_trace_probe.signals.losses import reduce_loss
from grpo_trace_probe.signals.updates import UPDATES
from grpo_trace_probe.signals.weights import WEIGHTS
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.signals.updates import Step
    from grpo_trace_probe.wrapping import Arguments, Keywords

_CLIPPED = ("clip_ratio/region_mean", "cispo_clip_ratio")


class _Grpo(grpo.Family):
    """It has the samples and the loss of ms-swift's other GRPO trainer."""

    trainer_class = "MegatronGRPOTrainer"
    score_methods = ("_score_completions",)
    loss_methods = ("loss_func",)
    logprobs_methods = ("compute_per_token_logps", "model_forward")
    engine_logprobs = "rollout_per_token_logps"

    def methods(self, trainer_class: type) -> grpo.Methods:
        logprobs = next(name for name in self.logprobs_methods if hasattr(trainer_class, name))
        return super().methods(trainer_class)._replace(logprobs=logprobs)

    def rank(self, trainer: Any) -> tuple[int, int]:
        """Stages and shards divide their replica's rollout among them, so every rank has a share of its own."""
        return trainer.process_index, trainer.world_size

    def completions(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        return grpo.FAMILIES["swift"].completions(args, kwargs)

    def sampling(self, trainer: Any) -> dict[str, object]:
        settings = grpo.FAMILIES["swift"].sampling(trainer)
        return {**settings, "lora": _tuner(trainer) != "full", "resumed": not trainer.args.finetune}

    def loss_inputs(self, args: Arguments, kwargs: Keywords) -> Any:
        data = argument(args, kwargs, 2, "data")
        return vars(data["grpo_batch"]) if "grpo_batch" in data else data

    def prompt_keys(self, args: Arguments, kwargs: Keywords) -> list[object]:
        return grpo.FAMILIES["swift"].prompt_keys(args, kwargs)

    def clamps_kl(self) -> bool:
        return grpo.FAMILIES["swift"].clamps_kl()


grpo.FAMILIES["swift.megatron"] = _Grpo()


def _tuner(trainer: Any) -> str:
    return str(getattr(trainer.args, "tuner_type", None) or trainer.args.train_type)


def _reference(trainer: Any) -> dict[str, object]:
    """The fields of `Reference`. 3.x and 4.x have other names for the weights in Megatron's format."""

    def given(*names: str) -> object:
        return next(filter(None, (getattr(trainer.args, name, None) for name in names)), None)

    kind = "adapter" if given("ref_adapters", "mcore_ref_adapter", "ref_adapter_load") else "base"
    origin = given("mcore_ref_model", "ref_load", "ref_model")
    return {
        "kind": "model" if _tuner(trainer) == "full" else kind,
        "is_chosen": origin not in (None, given("mcore_model", "load"), given("model")),
        "is_resumed": not trainer.args.finetune,
    }


def _is_training() -> bool:
    return bool(TRAINING.step) and not calls.is_inside(b"evaluate")


class _StagePass(Hook):
    """One forward pass through this rank's blocks. `position` is that of the model among the arguments."""

    def __init__(self, position: int, is_micro_step: bool) -> None:
        self._position = position
        self._is_micro_step = is_micro_step
        self._decoders: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[blocks.Pass, Any] | None:
        if not _is_training():
            return None
        model = argument(args, kwargs, self._position, "model")
        if model not in self._decoders:
            blocks.set_blocks(model, megatron_model.blocks_of(model))
            self._decoders[model] = megatron_model.decoder_of(model)
        if self._is_micro_step:
            if not UPDATES.step.micro_steps:
                _open_step(args[0])
            UPDATES.step.micro_steps += 1
        return blocks.Pass(model), self._decoders[model]

    def end(self, state: tuple[blocks.Pass, Any], result: object) -> None:
        forward, decoder = state
        step = UPDATES.step
        _check(getattr(decoder, "input_tensor", None), step, "bad_input")
        forward.finish(partial(_bad_block, step))

    def fail(self, state: tuple[blocks.Pass, Any], error: BaseException) -> None:
        state[0].abandon()


def _bad_block(step: Step, name: str, position: int) -> None:
    if "bad_input" not in step.fields:  # Or the block has only passed on an earlier stage's NaN.
        step.bad_block(name, position)


def _check(received: Any, step: Step, field: str) -> None:
    """Sets the field if a tensor from another stage is not finite."""

    def use(total: float) -> None:
        if not math.isfinite(total):
            step.fields[field] = True

    if type(received) is sys.modules["torch"].Tensor:
        HOST_COPIES.read(blocks.total(received), use)


def _open_step(trainer: Any) -> None:
    groups, step = sys.modules["megatron.core.parallel_state"], UPDATES.step
    UPDATES.number_step(sys.modules["torch"].distributed.get_world_size())
    step.fields.update(replica=groups.get_data_parallel_rank(), replicas=groups.get_data_parallel_world_size())
    step.fields["clips_sequences"] = getattr(trainer, "importance_sampling_level", "token") != "token"
    if step.fields["number"] == 1 and grpo.methods_of(type(trainer)) and getattr(trainer, "beta", 0):
        step.fields["reference"] = _reference(trainer)
    # GRPO gathers the parts of a sequence before its loss.
    is_further_part = grpo.methods_of(type(trainer)) is not None and groups.get_context_parallel_rank() > 0
    step.is_copy = is_further_part or groups.get_tensor_model_parallel_rank() > 0


def backward_begins(args: Arguments, kwargs: Keywords) -> None:
    if UPDATES.step.micro_steps:
        received = argument(args, kwargs, 2, "output_tensor_grad")
        _check(received[0] if isinstance(received, list) else received, UPDATES.step, "bad_output_gradient")


class _Loss(Hook):
    """Around `loss_func`, which returns the loss and the metrics, with perhaps a count of tokens between them."""

    def begin(self, args: Arguments, kwargs: Keywords) -> bool | None:
        if not (UPDATES.step.micro_steps and _is_training()):
            return None
        if grpo.methods_of(type(args[0])):
            data, batch = argument(args, kwargs, 2, "data"), grpo.Batch(args, kwargs)
            policy = data.get("per_token_logps", args[1])  # 3.x has them in the batch.
            with sys.modules["torch"].no_grad():
                reduce_loss(batch, policy, data.get("per_token_entropy"), UPDATES.step.micro_steps - 1)
        return True

    def end(self, state: object, result: Any) -> None:
        step, micro_step = UPDATES.step, UPDATES.step.micro_steps - 1
        *figures, metrics = result

        def use(values: list[float]) -> None:
            step.add("loss", *values)
            step.count_non_finite("loss", micro_step, not math.isfinite(values[0]))

        HOST_COPIES.read(sys.modules["torch"].stack([each.detach().float().sum() for each in figures]), use)
        for name in _CLIPPED:
            if name in metrics:
                HOST_COPIES.read(metrics[name], partial(step.add, "clipped"))


class _OptimizerStep(Hook):
    """It returns whether it was taken, and the norm of the whole model's gradient."""

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Any, list[Any]] | None:
        if not UPDATES.step.micro_steps:
            return None
        groups = [group for group in args[0].param_groups if group["params"]]
        if groups:
            UPDATES.step.fields["learning_rate"] = float(max(group["lr"] for group in groups))
            UPDATES.step.fields["peak_learning_rate"] = float(args[0].config.lr)
        return getattr(args[0], "chained_optimizers", args)[0], groups

    def end(self, state: tuple[Any, list[Any]], result: Any) -> None:
        optimizer, groups = state
        was_taken, grad_norm = result[:2]
        main_weights = (each for group in groups for each in group["params"])
        attempt("samples of the weights", WEIGHTS.sample, UPDATES.step.fields, lambda: main_weights, optimizer)
        UPDATES.finish("applied" if was_taken else "scaled_down", grad_norm)


class GradientCheck(Hook):
    """Megatron raises on a rank whose own gradient is not finite, before the ranks' gradients are added up."""

    def fail(self, state: object, error: BaseException) -> None:
        if is_of_gradient_check(error) and UPDATES.step.micro_steps:
            UPDATES.step.count_non_finite("gradient", UPDATES.step.micro_steps - 1)


def is_of_gradient_check(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "in local grad norm" in str(error)


class TrainStep(Watch):
    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Arguments, Keywords]:
        super().begin(args, kwargs)
        optimizer = getattr(args[0], "optimizer", None) or argument(args, kwargs, 4, "optimizer")
        patch(type(optimizer), "step", _OPTIMIZER_STEP, "signals of Megatron's optimizer")
        return args, kwargs

    def end(self, state: object, result: object) -> None:
        HOST_COPIES.deliver()

    def fail(self, state: object, error: BaseException) -> None:
        if is_of_gradient_check(error):  # It has waited for the device, so every figure has arrived.
            UPDATES.finish("stopped", math.nan)


_OPTIMIZER_STEP = _OptimizerStep()
_ROWS = {"forward_step": _StagePass(2, is_micro_step=True), "loss_func": _Loss()}
_LOGPROBS = _StagePass(1, is_micro_step=False)


def watch_updates(kind: type) -> None:
    rows = dict(_ROWS)
    if methods := grpo.methods_of(kind):
        rows[methods.logprobs] = _LOGPROBS
    for name, hook in rows.items():
        patch(kind, name, hook, f"signals of {kind.__name__}.{name}")


def watch(trainer: Any, train_dataset: object, eval_dataset: object) -> None:
    kind = type(trainer)
    watch_updates(kind)
    if methods := grpo.methods_of(kind):
        patch(kind, methods.score, rollouts.SCORING, f"signals of {kind.__name__}.{methods.score}")
        sampling.watch(sys.modules["torch"].device(trainer.device))
        patch(kind, "_generate_completions", batches.GENERATING, "dataset rows")
        # Each stage and shard would count the same dropped prompts again.
        if getattr(trainer, "truncation_strategy", None) != "delete":
            attempt("long prompts", swift_prompts.watch, trainer.template)
        datasets = SimpleNamespace(train_dataset=train_dataset, eval_dataset=eval_dataset)
        attempt("dataset rows", batches.ROWS.watch, datasets)
