"""A plugin for ms-swift's Megatron trainers that plants a fault at step 4 of rank FLAWED_RANK. FLAW names it."""

import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from stage import RANK, plant
from swift.megatron.trainers.base import BaseMegatronTrainer

_STEP = 4


def _is_due(trainer: Any) -> bool:
    return bool(trainer.state.iteration + 1 == _STEP and torch.is_grad_enabled())


def _mlp(trainer: Any) -> Any:
    return trainer.unwrapped_models[0].decoder.layers[-1].mlp


def _change_output(trainer: Any, change: Callable[[Any], Any]) -> None:
    def hook(module: Any, inputs: Any, output: Any) -> Any:
        if not _is_due(trainer):
            return None
        plant()
        return change(output[0]), *output[1:]

    _mlp(trainer).register_forward_hook(hook)


def hang(trainer: Any) -> None:
    def wait_for_ever(hidden: Any) -> None:
        threading.Event().wait()

    _change_output(trainer, wait_for_ever)


def error(trainer: Any) -> None:
    def wrong_shape(hidden: Any) -> Any:
        return hidden.view(7, 11)

    _change_output(trainer, wrong_shape)


def nan_in_forward(trainer: Any) -> None:
    _change_output(trainer, lambda hidden: hidden * torch.nan)


def nan_in_backward(trainer: Any) -> None:
    _change_output(trainer, lambda hidden: hidden + (hidden * 0).sqrt())


def overflow_at_padding(trainer: Any) -> None:
    loss = type(trainer).loss_func

    def with_unlikely_padding(trainer: Any, output: Any, data: Any) -> Any:
        batch = data["grpo_batch"]
        if _is_due(trainer):
            batch.old_per_token_logps = batch.old_per_token_logps.masked_fill(~batch.completion_mask, -100)
        return loss(trainer, output, data=data)

    trainer.loss_func = lambda output, data: with_unlikely_padding(trainer, output, data)


def odd_weight(trainer: Any) -> None:
    train_step = trainer.train_step

    def after_a_change(batches: Any) -> Any:
        if _is_due(trainer):
            plant()
            _mlp(trainer).linear_fc2.weight.data[0, 0] += 1e-4
        return train_step(batches)

    trainer.train_step = after_a_change


def _flawed_setup(trainer: Any) -> Any:
    if int(os.environ["FLAWED_RANK"]) == RANK:
        globals()[os.environ["FLAW"]](trainer)
    return _setup(trainer)


_setup = BaseMegatronTrainer.setup_model_training
BaseMegatronTrainer.setup_model_training = _flawed_setup
