"""The updates of a trainer that has its own methods for a forward pass and for the optimizer's step."""

from __future__ import annotations

import math
import sys

from grpo_trace_probe import calls
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.signals.blocks import Pass
from grpo_trace_probe.signals.updates import UPDATES
from grpo_trace_probe.signals.weights import WEIGHTS, learning_rates
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

_WEIGHTS = "samples of the weights"


def _is_module(model: object) -> bool:
    """A pipeline's list of stages is none."""
    return isinstance(model, sys.modules["torch"].nn.Module)


class ForwardPass(Hook):
    """One micro-batch: a part of the next update, or else a pass for log-probs. `model_of` takes the method's owner."""

    def __init__(self, model_of: Callable[[Any], Any]) -> None:
        self._model_of = model_of

    def begin(self, args: Arguments, kwargs: Keywords) -> Pass | None:
        if not TRAINING.step:
            return None
        model, step = self._model_of(args[0]), UPDATES.step
        is_training = not calls.is_inside(b"logprobs")
        if is_training:
            if not step.micro_steps:
                UPDATES.number_step(sys.modules["torch"].distributed.get_world_size())
            step.micro_steps += 1
        return Pass(model, UPDATES.gradient_arrives if is_training else None) if _is_module(model) else None

    def end(self, state: Pass, result: object) -> None:
        state.finish(UPDATES.step.bad_block)

    def fail(self, state: Pass, error: BaseException) -> None:
        state.abandon()


def add_loss(loss: Any) -> None:
    """Of a micro-batch, scaled so that the step's loss is their sum."""
    step, micro_step = UPDATES.step, UPDATES.step.micro_steps - 1

    def use(value: float) -> None:
        step.fields["logs_nan"] = True
        step.add("loss", value, 0 if micro_step else 1)
        step.count_non_finite("loss", micro_step, not math.isfinite(value))

    HOST_COPIES.read(loss.detach(), use)


class OptimizerStep(Hook):
    """The method returns the gradient's norm, and may skip the step. `parts_of` gives a model, optimizer and scaler."""

    def __init__(self, parts_of: Callable[[Any], tuple[Any, Any, Any]]) -> None:
        self._parts_of = parts_of

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Any, Any, int] | None:
        if not UPDATES.step.micro_steps:
            return None
        model, optimizer, scaler = self._parts_of(args[0])
        UPDATES.step.fields.update(learning_rates(optimizer))
        if _is_module(model):
            attempt(_WEIGHTS, WEIGHTS.choose, model, optimizer)
        return optimizer, scaler, TRAINING.optimizer_calls

    def end(self, state: tuple[Any, Any, int], result: object) -> None:
        optimizer, scaler, calls_before = state
        attempt(_WEIGHTS, WEIGHTS.sample, UPDATES.step.fields, WEIGHTS.chosen, optimizer)
        outcome = "applied" if TRAINING.optimizer_calls > calls_before else "skipped"
        UPDATES.finish(outcome, result, scales_loss=scaler is not None)
