"""Each step of any `Trainer`: its loss, its gradient, and whether the update reached the weights."""

from __future__ import annotations

import math
import sys
import weakref

from grpo_trace_probe import calls, events
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Watch, argument
from grpo_trace_probe.signals import grpo, reference
from grpo_trace_probe.signals.blocks import Pass, earliest_parameter, total
from grpo_trace_probe.signals.weights import WEIGHTS, learning_rates
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import GATE, Hook, optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

_MOST_NON_FINITE = 32


class Step:
    """One optimizer step's figures on the host, added up over its micro-steps as they arrive."""

    def __init__(self) -> None:
        self.micro_steps = 0
        self.fields: dict[str, Any] = {}
        self.is_copy = False
        """A tensor- or context-parallel peer computes the same loss, and reports its means."""
        self._non_finite: list[dict[str, object]] = []
        self._sums: dict[str, tuple[float, float]] = {}
        self._extremes: dict[str, list[float]] = {}

    def add(self, name: str, total: float, count: float = 1) -> None:
        """To a mean."""
        if self.is_copy:
            return
        before = self._sums.get(name, (0.0, 0.0))
        self._sums[name] = before[0] + total, before[1] + count

    def widen(self, name: str, highest: list[float]) -> None:
        """`highest` holds the maxima of minus the values and of the values, at real tokens and then at padding."""
        self._extremes[name] = list(map(max, highest, self._extremes.get(name, highest)))

    def count_non_finite(self, tensor: str, micro_step: int, real: float = 1, padded: float = 0) -> None:
        if (real or padded) and len(self._non_finite) < _MOST_NON_FINITE:
            entry = {"tensor": tensor, "real": int(real), "padded": int(padded), "micro_step": micro_step}
            self._non_finite.append(entry)

    def bad_block(self, name: str, position: int) -> None:
        if "bad_block" not in self.fields:
            self.fields.update(bad_block=name, bad_block_position=position)

    def write(self) -> None:
        means = {name: total / count for name, (total, count) in self._sums.items() if count}
        ranges = {name: _range_of(highest) for name, highest in self._extremes.items()}
        low, high = ranges.pop("advantage", (None, None))[:2]
        events.write(
            "Update",
            **self.fields,
            **means,
            **ranges,
            advantage_low=low,
            advantage_high=high,
            tokens=int(self._sums.get("surprise", (0, 0))[1]),
            non_finite=self._non_finite,
        )


def _range_of(highest: list[float]) -> list[float | None]:
    """A batch without padding has infinite extremes there, which only the slow encoder takes."""
    ends = -highest[0], highest[1], -highest[2], highest[3]
    return [end if math.isfinite(end) else None for end in ends]


class TrainingEngine:
    """A library that wraps the model and takes the optimizer's step itself. Its hook table adds it to `ENGINES`."""

    distributed_type = ""
    """accelerate's name for it."""

    def is_wrapper(self, model: Any) -> bool:
        raise NotImplementedError

    def step_begins(self, wrapper: Any) -> None:
        raise NotImplementedError

    def master_weights(self, wrapper: Any) -> list[Any]:
        """The tensors that its optimizer updates on this rank, which may be a float32 copy of the model's."""
        return []

    def step_ended(self, wrapper: Any, grad_norm: Any) -> None:
        """Calls `UPDATES.finish`."""
        raise NotImplementedError


ENGINES: list[TrainingEngine] = []


class Updates(Hook):
    """Around `compute_loss`."""

    def __init__(self) -> None:
        self.step = Step()
        self.guards: tuple[str, ...] = ()
        self._number = 0
        self._is_in_loss = False
        self._is_first_step = True
        self._trainer: weakref.ref[Any] | None = None
        self._has_gradients = True
        self._gradient_hook: Any = None
        self._own_gradients: list[tuple[int, Any]] = []

    def begin(self, args: Arguments, kwargs: Keywords) -> Pass | None:
        if self._is_in_loss or not TRAINING.step or calls.is_inside(b"evaluate"):
            return None
        trainer, model = args[0], argument(args, kwargs, 1, "model")
        if not model.training:
            return None
        if not self.step.micro_steps:
            self.number_step(trainer.accelerator.num_processes)
            self._watch_gradients(trainer, model)
            attempt("the optimizer's settings", self._read_settings, trainer)
        forward = Pass(model)
        self._is_in_loss = True
        return forward

    def end(self, state: Pass, result: Any) -> None:
        self._is_in_loss = False
        step, micro_step = self.step, self.step.micro_steps
        step.micro_steps += 1
        state.finish(step.bad_block)

        def use(loss: float) -> None:
            step.add("loss", loss)
            step.count_non_finite("loss", micro_step, not math.isfinite(loss))

        loss = result[0] if isinstance(result, tuple) else result
        if type(loss) is sys.modules["torch"].Tensor:
            HOST_COPIES.read(loss.detach().mean() if loss.dim() else loss, use)

    def fail(self, state: Pass, error: BaseException) -> None:
        self._is_in_loss = False
        state.abandon()

    def number_step(self, ranks: int) -> None:
        self._number += 1
        self.step.fields.update(number=self._number, ranks=ranks)

    def training_begins(self, trainer: Any) -> None:
        self._trainer, self._is_first_step = weakref.ref(trainer), True
        WEIGHTS.reset()

    def _read_settings(self, trainer: Any) -> None:
        """Before the step, since an engine moves its schedule on inside the backward pass."""
        self.step.fields.update(learning_rates(trainer.optimizer))
        is_first, self._is_first_step = self._is_first_step, False
        if is_first:
            self.step.fields["begins_training"] = True
            if grpo.methods_of(type(trainer)):
                self.step.fields["reference"] = reference.describe(trainer)

    def _read_effects(self, trainer: Any, engine: TrainingEngine | None) -> None:
        fields = self.step.fields
        if engine:
            WEIGHTS.sample(fields, lambda: engine.master_weights(trainer.model_wrapped))
        else:
            WEIGHTS.sample(fields, WEIGHTS.chosen, trainer.optimizer)
        if grpo.is_known(type(trainer)):
            fields.update(grpo.clipping(trainer, self.step.micro_steps))

    def _watch_gradients(self, trainer: Any, model: Any) -> None:
        if (parameter := earliest_parameter(model)) is not None:
            self._gradient_hook = parameter.register_hook(self.gradient_arrives)
        if engine := _engine_of(trainer):
            engine.step_begins(trainer.model_wrapped)

    def gradient_arrives(self, gradient: Any) -> None:
        """On autograd's thread, before the ranks' gradients are added up."""
        if type(gradient) is sys.modules["torch"].Tensor and not GATE.tracing():
            micro_step = self.step.micro_steps - 1
            attempt("a rank's own gradient", lambda: self._own_gradients.append((micro_step, total(gradient))))

    def optimizer_is_next(self, args: Arguments, kwargs: Keywords) -> None:
        """ms-swift drops the gradients when their norm is NaN."""
        groups = getattr(args[0].optimizer, "param_groups", ())
        self._has_gradients = any(each.grad is not None for group in groups for each in group["params"])
        trainer = self._trainer() if self._trainer else None
        if trainer is not None and groups and not _engine_of(trainer):
            attempt("samples of the weights", WEIGHTS.choose, trainer.model, args[0].optimizer)

    def callbacks_have_run(self, args: Arguments, kwargs: Keywords, result: Any) -> None:
        """A callback may have set another rate for this step."""
        trainer = self._trainer() if self._trainer else None
        if trainer is not None and self.step.micro_steps and not _engine_of(trainer):
            self.step.fields.update(learning_rates(trainer.optimizer))

    def step_ended(self, args: Arguments, kwargs: Keywords) -> None:
        trainer, grad_norm = args[0], argument(args, kwargs, 2, "grad_norm")
        engine = _engine_of(trainer)
        if self.step.micro_steps:
            attempt("samples of the weights", self._read_effects, trainer, engine)
        if engine:
            engine.step_ended(trainer.model_wrapped, grad_norm)
        else:
            scales = bool(trainer.accelerator.scaler and trainer.accelerator.scaler.is_enabled())
            self.finish("applied" if self._has_gradients else "skipped", grad_norm, scales)

    def finish(self, outcome: str, grad_norm: Any, scales_loss: bool = False) -> None:
        step = self.step
        if not step.micro_steps:  # An epoch has ended.
            return
        self.step, gradients, self._own_gradients = Step(), self._own_gradients, []
        if self._gradient_hook is not None:
            self._gradient_hook.remove()
        step.fields.update(step=TRAINING.step, guards=self.guards)
        non_finite: list[float] = []

        def use_own(values: list[float]) -> None:
            for (micro_step, _), value in zip(gradients, values):
                if not math.isfinite(value):
                    step.count_non_finite("gradient", micro_step)
                    non_finite.append(math.nan)
                    return

        def use_norm(norm: float) -> None:
            step.fields.update(grad_norm=norm, bad_gradient=not math.isfinite(norm) or "bad_groups" in step.fields)
            if not math.isfinite(norm):
                non_finite.append(norm)

        def write() -> None:
            step.fields["outcome"] = _outcome(outcome, non_finite, scales_loss)
            step.write()

        if gradients:
            HOST_COPIES.read(sys.modules["torch"].stack([value for _, value in gradients]), use_own)
        read_number(grad_norm, use_norm)
        HOST_COPIES.then(write)


def _outcome(seen: str, non_finite: list[float], scales_loss: bool) -> str:
    """`non_finite` are the gradient's measures that are not finite."""
    if non_finite and scales_loss:  # A fused optimizer skips such a step for the scaler, and tells nobody.
        return "scaled_down"
    return "zeroed" if seen == "applied" and math.inf in non_finite else seen


def _engine_of(trainer: Any) -> TrainingEngine | None:
    return next((engine for engine in ENGINES if engine.is_wrapper(trainer.model_wrapped)), None)


def read_number(number: Any, use: Any) -> None:
    if isinstance(number, (int, float)):
        HOST_COPIES.then(lambda: use(float(number)))
    elif number is not None:
        # FSDP 2 gives a distributed tensor. In older torch that is this shard's norm: the whole needs a collective.
        HOST_COPIES.read(getattr(number, "_local_tensor", number).reshape(()), use)


UPDATES = Updates()
_BEFORE_OPTIMIZER = optional(Watch(before=UPDATES.optimizer_is_next, after=UPDATES.callbacks_have_run))
_STEP_END = Watch(before=UPDATES.step_ended, after=HOST_COPIES.deliver)


def rows(trainer: Any) -> list[tuple[str, Hook]]:
    patch(type(trainer.callback_handler), "on_pre_optimizer_step", _BEFORE_OPTIMIZER, "skipped updates")
    return [("compute_loss", UPDATES), ("_maybe_log_save_evaluate", _STEP_END)]
