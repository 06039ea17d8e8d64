"""verl's checkpoints, as its controller sees them. By default it resumes from the newest, good or not."""

from __future__ import annotations

import os

from grpo_trace_probe.checkpoints import choice, finite_weights
from grpo_trace_probe.checkpoints.trainers import Plan
from grpo_trace_probe.hooks import Imported, Watch, argument
from grpo_trace_probe.wrapping import patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords


def _changes(path: str, has_optimizer: bool) -> dict[str, object]:
    return {"trainer.resume_mode": "resume_path", "trainer.resume_from_path": path}


def _folder(trainer: Any) -> str:
    return os.path.abspath(f"{trainer.config.trainer.default_local_dir}/global_step_{trainer.global_steps}")


def _has_optimizer(config: Any) -> bool:
    return "optimizer" in config.actor_rollout_ref.actor.get("checkpoint", {}).get("save_contents", ["optimizer"])


class _Controller:
    def __init__(self) -> None:
        self._plan: Plan | None = None

    def loading(self, args: Arguments, kwargs: Keywords) -> None:
        config = args[0].config
        options, files = config.trainer, config.data.train_files
        datasets = choice.located(files if isinstance(files, str) else list(files))
        model = config.actor_rollout_ref.model
        models = choice.located(model.path)
        source = models, model.get("lora_rank"), datasets, str(config.algorithm.adv_estimator)
        content = choice.sizes(datasets), choice.weights_in(models)
        settings = {**options, **config.actor_rollout_ref.actor.optim}
        start = os.path.abspath(options.resume_from_path) if options.resume_mode == "resume_path" else ""
        folder = os.path.abspath(options.default_local_dir)
        identity = choice.identify(source, folder, settings, content, start)
        self._plan = Plan(identity, "overrides", _changes, saves=options.save_freq > 0, finds_its_own=True)
        self._plan.rotates(options.get("max_actor_ckpt_to_keep"), options.save_freq)
        for name, value in self._plan.resuming().items():
            options[name.partition(".")[2]] = value

    def loaded(self, args: Arguments, kwargs: Keywords, result: object) -> None:
        trainer, options = args[0], args[0].config.trainer
        path = options.resume_from_path if options.resume_mode == "resume_path" else _folder(trainer)
        if self._plan:
            self._plan.step_begins(path, int(trainer.global_steps), _has_optimizer(trainer.config), ())

    def saved(self, args: Arguments, kwargs: Keywords, result: object) -> None:
        """The controller has waited for every worker, unless they save in the background."""
        trainer, config = args[0], args[0].config
        if self._plan and not config.actor_rollout_ref.actor.get("checkpoint", {}).get("async_save"):
            step, total = int(trainer.global_steps), int(trainer.total_training_steps)
            self._plan.written(_folder(trainer), step, total, _has_optimizer(config), writers=1)


def worker_saves(args: Arguments, kwargs: Keywords) -> None:
    """Before the save, since an offload may still be copying after it. Megatron's engine has a list of modules."""
    modules = args[0].engine.module
    modules = modules if isinstance(modules, list) else [modules]
    weights = (each for module in modules for each in module.parameters() if each.requires_grad)
    folder = os.path.dirname(os.path.abspath(argument(args, kwargs, 1, "local_path")))
    finite_weights.Check(weights).report_if_not_finite(folder)


_CONTROLLER = _Controller()
_LOAD, _SAVE = Watch(_CONTROLLER.loading, _CONTROLLER.loaded), Watch(after=_CONTROLLER.saved)


def _watching(trainer: str) -> Imported:
    """verl's table has rows of its own for these methods."""

    def watch(module: Any) -> None:
        patch(module, f"{trainer}._load_checkpoint", _LOAD, "checkpoints")
        patch(module, f"{trainer}._save_checkpoint", _SAVE, "checkpoints")

    return Imported(watch)


ROWS: Rows = {
    "verl.trainer.ppo.v1.trainer_base": _watching("PPOTrainer"),
    "verl.trainer.ppo.ray_trainer": _watching("RayPPOTrainer"),
}
