"""An ms-swift plugin that plants each fault of `FAULTS` once, such as `hang@3 kill@5`, and writes down every loss.

A fault that has struck leaves a file in the working directory, so the next attempt passes its step.
"""

import json
import os
import signal
import threading
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer

RANK, LAST_RANK = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1")) - 1
_STEPS = dict(fault.split("@") for fault in os.environ.get("FAULTS", "").split())
_training_step, _save_optimizer = Trainer.training_step, Trainer._save_optimizer_and_scheduler
_end_of_step = Trainer._maybe_log_save_evaluate


def strikes(fault: str, step: int) -> bool:
    mark = Path(f"struck-{fault}-{RANK}")
    if _STEPS.get(fault) != str(step) or mark.exists():
        return False
    mark.touch()
    return True


def training_step(trainer: Any, *args: Any, **kwargs: Any) -> Any:
    step = trainer.state.global_step + 1
    if RANK == LAST_RANK and strikes("hang", step):
        threading.Event().wait()  # the hang
    if RANK == LAST_RANK and strikes("kill", step):
        os.kill(os.getpid(), signal.SIGKILL)
    return _training_step(trainer, *args, **kwargs)


def save_optimizer(trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """The weights are written by now, and the other ranks' files too."""
    if RANK == 0 and strikes("cut", trainer.state.global_step):
        os.kill(os.getpid(), signal.SIGKILL)
    return _save_optimizer(trainer, *args, **kwargs)


def end_of_step(trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """As an optimizer that overflows: the step's loss and gradient are finite, and its checkpoint is not."""
    step, trained = trainer.state.global_step, [each for each in trainer.model.parameters() if each.requires_grad]
    if strikes("nan", step):
        with torch.no_grad():
            trained[-1].fill_(float("nan"))
    _end_of_step(trainer, *args, **kwargs)
    if RANK == 0 and strikes("rot", step):
        spoil(Path(trainer.args.output_dir, f"checkpoint-{step}"))
    row = trainer.state.log_history[-1] if trainer.state.log_history else {}
    if RANK == 0 and row.get("step") == step and "loss" in row:
        with open("losses.jsonl", "a") as file:
            figures = {name: row.get(name) for name in ("loss", "grad_norm", "kl", "reward", "learning_rate")}
            print(json.dumps({"pid": os.getpid(), "step": step, "figures": figures}), file=file)


def spoil(checkpoint: Path) -> None:
    """As a disk that has lost a block: the optimizer's files keep their sizes."""
    for file in filter(Path.is_file, [*checkpoint.glob("optimizer*"), *checkpoint.glob("optimizer*/*.distcp")]):
        file.write_bytes(bytes(file.stat().st_size))


Trainer.training_step, Trainer._save_optimizer_and_scheduler = training_step, save_optimizer
Trainer._maybe_log_save_evaluate = end_of_step
