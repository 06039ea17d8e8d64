"""The checkpoints of transformers' `Trainer`, and so of TRL and ms-swift."""

from __future__ import annotations

import os

from grpo_trace_probe import calls
from grpo_trace_probe.checkpoints import choice
from grpo_trace_probe.checkpoints.trainers import Plan, world_size
from grpo_trace_probe.hooks import Imported, Watch, argument
from grpo_trace_probe.wrapping import Hook, optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

_OPTION = "resume_from_checkpoint"
_ROWS_SAMPLED = 4


class Trainings(Hook):
    """Around `train()`. A trainer whose arguments decide more than that call does has made its plan `ahead`."""

    def __init__(self) -> None:
        self.ahead: Plan | None = None
        self._plan: Plan | None = None
        self._trainer: Any = None
        self._resumed: object = None
        self._is_positional = False
        self.rewrite = self._with_checkpoint

    def begin(self, args: Arguments, kwargs: Keywords) -> bool | None:
        trainer, self._is_positional = args[0], False
        plan, self.ahead = self.ahead, None
        if argument(args, kwargs, 2, "trial") is not None or getattr(trainer.args, "use_flash_ckpt", False):
            return None
        self._resumed = argument(args, kwargs, 1, _OPTION)
        if plan is None:
            plan = _plan_of(trainer, self._resumed)
            if changes := plan.resuming():
                self._resumed, self._is_positional = changes[_OPTION], len(args) > 1
                if not self._is_positional:
                    kwargs[_OPTION] = self._resumed
        if plan.is_finished and self._resumed:
            _skip_epochs(trainer)
        self._plan, self._trainer = plan, trainer
        patch(type(trainer), "_save_checkpoint", _SAVE, "checkpoints")
        patch(type(trainer), "_load_from_checkpoint", _LOAD, "checkpoints")
        return True

    def _with_checkpoint(self, args: Arguments) -> Arguments:
        return (args[0], self._resumed, *args[2:]) if self._is_positional else args

    def end(self, state: object, result: object) -> None:
        self._plan = self._trainer = None

    def fail(self, state: object, error: BaseException) -> None:
        self.end(state, None)

    def loading(self, args: Arguments, kwargs: Keywords) -> None:
        """Where the script has asked for the newest checkpoint, this is the one that was found."""
        if self._resumed is True:
            self._resumed = argument(args, kwargs, 1, _OPTION)

    def step_begins(self) -> None:
        if self._plan:
            args, state = self._trainer.args, self._trainer.state
            is_by_steps = str(args.save_strategy).lower().endswith("steps")
            self._plan.rotates(args.save_total_limit, is_by_steps and getattr(state, "save_steps", args.save_steps))
            resumed = os.fspath(self._resumed) if isinstance(self._resumed, (str, os.PathLike)) else None
            has_optimizer = not (getattr(args, "resume_only_model", False) or args.save_only_model)
            self._plan.step_begins(resumed, int(state.global_step), has_optimizer, _weights(self._trainer))

    def save_begins(self, *_: object) -> None:
        if self._plan:
            self._plan.save_begins(_weights(self._trainer))

    def written(self, *_: object) -> None:
        """Told before the old ones are deleted and before any barrier, so that a death there does not hide it."""
        if self._plan:
            args, state = self._trainer.args, self._trainer.state
            path = os.path.join(args.output_dir, f"checkpoint-{state.global_step}")
            self._plan.written(path, int(state.global_step), state.max_steps, not args.save_only_model, world_size())

    def rotating(self, *_: object) -> None:
        if calls.is_inside(b"checkpoint"):
            self.written()


def _plan_of(trainer: Any, given: object) -> Plan:
    args, config = trainer.args, getattr(trainer.model, "config", None)
    model = choice.located(getattr(config, "_name_or_path", ""))
    is_sharded = bool(trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled)
    start = os.path.abspath(given) if isinstance(given, (str, os.PathLike)) else ""
    source = type(trainer).__name__, model or type(trainer.model).__name__, _adapters_of(trainer.model)
    content = _content_of(trainer.train_dataset), choice.weights_in(model)

    def changes(path: str, has_optimizer: bool) -> dict[str, object]:
        return {_OPTION: path} if has_optimizer or not is_sharded else {}

    identity = choice.identify(source, os.path.abspath(args.output_dir), vars(args), content, start)
    return Plan(identity, "argument", changes, saves=saves(args), finds_its_own=given is True)


def _adapters_of(model: Any) -> list[object]:
    adapters: list[object] = []
    for config in getattr(model, "peft_config", {}).values():
        rank, alpha, targets = (getattr(config, name, None) for name in ("r", "lora_alpha", "target_modules"))
        adapters += type(config).__name__, rank, alpha, sorted(targets) if isinstance(targets, set) else targets
    return adapters


def saves(args: Any) -> bool:
    return str(getattr(args.save_strategy, "value", args.save_strategy)).lower() != "no"


def _content_of(dataset: Any) -> object:
    """From the Arrow table: asking the dataset for a row would run the job's own transforms."""
    table = getattr(vars(dataset).get("_data"), "table", None) if hasattr(dataset, "__dict__") else None
    if table is None:
        return type(dataset).__name__, len(dataset) if isinstance(dataset, list) else None
    count = table.num_rows
    places = {count * place // _ROWS_SAMPLED for place in range(_ROWS_SAMPLED)} | {max(count - 1, 0)}
    return len(dataset), table.column_names, [table.slice(place, 1).to_pylist() for place in sorted(places)]


def _weights(trainer: Any) -> Iterator[Any]:
    yield from (each for each in trainer.model.parameters() if each.requires_grad)


def _skip_epochs(trainer: Any) -> None:
    """A trainer that resumes from its last step would take one more."""
    count = getattr(trainer, "set_initial_training_values", None)

    def without_epochs(*args: object, **kwargs: object) -> tuple[object, ...]:
        del trainer.set_initial_training_values
        return (0, *count(*args, **kwargs)[1:])  # type: ignore[misc]

    if count:
        trainer.set_initial_training_values = without_epochs


TRAININGS = Trainings()
_SAVE = Watch(before=TRAININGS.save_begins, after=TRAININGS.written)
_WRITTEN = Watch(after=TRAININGS.written)
_LOAD = optional(Watch(before=TRAININGS.loading))
_ROTATION = optional(Watch(before=TRAININGS.rotating))


def _watch(module: Any) -> None:
    """The table for transformers has rows of its own for `train`, which lie inside these."""
    patch(module.Trainer, "train", TRAININGS, "checkpoints")
    patch(module.Trainer, "_save_checkpoint", _WRITTEN, "checkpoints")


ROWS: Rows = {
    "transformers.trainer": Imported(_watch),
    "transformers.trainer:Trainer._rotate_checkpoints": _ROTATION,
    "transformers.trainer_utils:rotate_checkpoints": _ROTATION,
}
