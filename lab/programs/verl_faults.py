"""The faults of a verl job. FAULTS lists them as NAME@STEP. A hang lasts until the file `release-NAME` is there."""

import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from stage import RANK
from transformers.models.qwen2.modeling_qwen2 import Qwen2Attention

_planned = set(os.environ.get("FAULTS", "").split())
_attend = Qwen2Attention.forward
_originals: list[Callable[..., Any]] = []


def is_due(fault: str, step: int) -> bool:
    """Once, over all attempts."""
    mark = Path(__file__).with_name(f"struck-{fault}-{step}")
    if f"{fault}@{step}" not in _planned or mark.exists():
        return False
    mark.touch()
    Path(__file__).with_name(f"begun-{fault}").touch()
    return True


def on_release(fault: str, release: Callable[[], object]) -> None:
    def watch() -> None:
        while not Path(__file__).with_name(f"release-{fault}").exists():
            time.sleep(0.5)
        release()

    threading.Thread(target=watch, daemon=True).start()


def watch_model(step: int) -> None:
    """A worker's faults strike the second layer of rank 1, in the update."""

    def forward(layer: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
        hidden, weights = _attend(layer, *args, **kwargs)
        if layer.layer_idx == 1 and torch.is_grad_enabled():
            hidden = _spoil(hidden, step)
        return hidden, weights

    if RANK == 1:
        Qwen2Attention.forward = forward


def watch_updates(step: int) -> None:
    """As an optimizer that overflows: the step's loss and gradient are finite, and its checkpoint is not."""
    from verl.workers.engine_workers import TrainingWorker

    def train(worker: Any, *args: Any, **kwargs: Any) -> Any:
        result = _originals[0](worker, *args, **kwargs)
        if RANK == 1 and is_due("nan_weights", step):
            list(worker.engine.module.parameters())[-1].data.to_local().fill_(torch.nan)
        return result

    _originals.append(TrainingWorker.train_mini_batch)
    TrainingWorker.train_mini_batch = train


def _spoil(hidden: Any, step: int) -> Any:
    if is_due("rank_hangs", step):
        kernel_done = threading.Event()
        on_release("rank_hangs", kernel_done.set)
        kernel_done.wait()
    if is_due("rank_killed", step):
        os.kill(os.getpid(), signal.SIGKILL)
    if is_due("nan_in_forward", step):
        return hidden * torch.nan
    if is_due("nan_in_backward", step):
        return hidden + (hidden * 0).sqrt()
    return hidden
