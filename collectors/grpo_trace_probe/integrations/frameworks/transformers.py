"""transformers' Trainer and generation."""

from __future__ import annotations

import os
from time import monotonic

from grpo_trace_probe import calls, events, frames, guards, rewards, signals, steering
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Phase, Watch, argument, version_of
from grpo_trace_probe.integrations import transformers_checkpoints
from grpo_trace_probe.signals.sampling import SAMPLER, knobs_of
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords


def _training_begins(args: Arguments, kwargs: Keywords) -> None:
    trainer = args[0]
    kind = type(trainer)
    TRAINING.expect_trainer()
    TRAINING.cancel_shutdown()
    TRAINING.trainer_counts_steps = hasattr(kind, "get_batch_samples")
    events.facts(trainer=kind.__name__)
    for name, hook in OVERRIDDEN.items():
        patch(kind, name, hook, f"transformers.trainer:Trainer.{name}")
    attempt("settings", SETTINGS.training_begins, trainer)
    attempt("reward functions", rewards.watch, trainer)
    attempt("learning signals", signals.watch, trainer)
    attempt("callbacks", steering.watch, trainer.control)
    attempt("guards", guards.watch, trainer)


def _step_begins(args: Arguments, kwargs: Keywords) -> None:
    state = args[0].state
    TRAINING.begin_step(int(state.global_step) + 1, int(state.max_steps))
    attempt("checkpoints", transformers_checkpoints.TRAININGS.step_begins)


def _saved(args: Arguments, kwargs: Keywords, result: object) -> None:
    trainer, call = args[0], calls.innermost()
    if call is None or call.name != b"checkpoint":
        path = os.path.join(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")
        events.write("Saved", time=monotonic(), path=os.path.abspath(path), step=int(trainer.state.global_step))


def _model_saved(args: Arguments, kwargs: Keywords, result: object) -> None:
    """As a script's final save. Inside a checkpoint it is only one part."""
    trainer = args[0]
    if not calls.is_inside(b"checkpoint"):
        path = os.path.abspath(argument(args, kwargs, 1, "output_dir") or trainer.args.output_dir)
        events.write("Saved", time=monotonic(), path=path, step=int(trainer.state.global_step))


def _has_checkpoint(args: Arguments, kwargs: Keywords) -> bool:
    return any(value is not None for value in (*args[1:2], *kwargs.values()))


def _generating(args: Arguments, kwargs: Keywords, result: Any) -> None:
    """The model's own defaults have been merged by now, and some of those are greedy."""
    if SAMPLER.is_rolling_out():
        config = result[0]
        settings = {**knobs_of(config), "engine": "transformers"}
        if not config.do_sample:
            settings["temperature"] = 0.0
        SAMPLER.sampling_begins(settings)


class _Training(Hook):
    def begin(self, args: Arguments, kwargs: Keywords) -> bool:
        _training_begins(args, kwargs)
        rewards.PROXIES.keep()
        return True

    def end(self, state: object, result: object) -> None:
        rewards.PROXIES.drop()
        TRAINING.begin_shutdown()

    def fail(self, state: object, error: BaseException) -> None:
        rewards.PROXIES.drop()
        if isinstance(error, SystemExit) and not error.code:
            steering.exiting(frames.of_error(error))


class _TokenChosen(Hook):
    """The most frequent hook, so it makes as few calls as it can."""

    def begin(self, args: Arguments, kwargs: Keywords) -> None:
        calls.generated(int((args[1] if len(args) > 1 else kwargs["input_ids"]).shape[0]))
        if HOST_COPIES.pending:
            HOST_COPIES.deliver()


# Subclasses override these, often without calling the base, so they are hooked on the class that trains.
OVERRIDDEN: Rows = {
    "get_batch_samples": Phase("dataset", before=_step_begins),
    "compute_loss": Phase("forward"),
    "log": Phase("log"),
    "evaluate": Phase("evaluate"),
    "_save_checkpoint": Phase("checkpoint", after=_saved),
    "save_model": Phase("checkpoint", after=_model_saved),
    "_load_from_checkpoint": Phase("resume"),
    "_load_optimizer_and_scheduler": Phase("resume", when=_has_checkpoint),
}

ROWS: Rows = {
    "transformers": version_of("transformers"),
    "transformers.training_args:TrainingArguments.__post_init__": Watch(lambda *_: TRAINING.expect_trainer()),
    "transformers.trainer:Trainer.train": _Training(),
    "transformers.integrations.deepspeed:deepspeed_load_checkpoint": Phase("resume"),
    "transformers.generation.utils:GenerationMixin._prepare_generation_config": Watch(after=_generating),
    "transformers.generation.stopping_criteria:StoppingCriteriaList.__call__": _TokenChosen(),
    **transformers_checkpoints.ROWS,
}
