"""How ms-swift resumes. Its arguments are changed before it has looked at them, whether they came from a command line,
a YAML file or a script, so the result is that of a resume by hand.
"""

from __future__ import annotations

import os
import re
from functools import partial

from grpo_trace_probe.checkpoints import choice
from grpo_trace_probe.checkpoints.trainers import Plan, world_size
from grpo_trace_probe.hooks import Watch
from grpo_trace_probe.integrations.transformers_checkpoints import TRAININGS, saves
from grpo_trace_probe.wrapping import optional

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

    Given = Mapping[str, Any]

_VERSION_FOLDER = re.compile(r"/v\d+-\d{8}-\d{6}$")
# A resume takes these from the checkpoint, whatever the arguments say.
_OF_AN_ADAPTER = ("lora_rank", "lora_alpha", "target_modules", "target_regex")
_MEGATRON_STARTS = ("mcore_adapter", "adapter_load", "mcore_model", "load")


def _tuner(given: Given) -> str:
    return str(given.get("train_type") or given.get("tuner_type"))


def trainer_changes(given: Given, path: str, has_optimizer: bool) -> dict[str, object]:
    """`--resume_only_model` puts the checkpoint in the place of `--model`, which is the default reference too."""
    changes: dict[str, object] = {"resume_from_checkpoint": path}
    was_only_model = bool(given.get("resume_only_model"))
    is_only_model = not has_optimizer and bool(given.get("deepspeed") or given.get("fsdp"))
    if is_only_model != was_only_model:
        changes["resume_only_model"] = is_only_model
    if given.get("ignore_data_skip") and (is_only_model or was_only_model):  # Together they start at step 0.
        changes["ignore_data_skip"] = False
    kind = given.get("rlhf_type")
    has_reference = kind in ("dpo", "kto", "ppo") or (kind == "grpo" and given.get("beta") != 0)
    start = given.get("resume_from_checkpoint") if was_only_model else None
    if has_reference and _tuner(given) == "full" and not given.get("ref_model") and (start or is_only_model):
        changes["ref_model"] = start or given["model"]
    return changes


def megatron_changes(given: Given, path: str, has_optimizer: bool) -> dict[str, object]:
    """Without optimizer state, and with safetensors, a checkpoint holds no weights in Megatron's own format."""
    is_version_3, is_full = "adapter_load" in given, _tuner(given) == "full"
    model, adapter = ("load", "adapter_load") if is_version_3 else ("mcore_model", "mcore_adapter")
    lacks_reference = is_full and given.get("rlhf_type") not in (None, "rm", "gkd")
    lacks_reference = lacks_reference and not any(map(given.get, ("ref_model", "mcore_ref_model", "ref_load")))
    changes: dict[str, object] = {}
    if has_optimizer or not given.get("save_safetensors"):
        changes[model if is_full else adapter] = path
        if has_optimizer == bool(given.get("no_load_optim")):
            changes["no_load_optim"] = not has_optimizer
        if is_version_3 and lacks_reference:  # Its reference is `--load`, unless that is named.
            if not given.get("load"):
                return {}
            changes["ref_load"] = given["load"]
    elif given.get(model if is_full else adapter):  # It would be loaded over the checkpoint's weights.
        return {}
    elif is_full:
        changes["model"] = path
        if lacks_reference:
            changes["ref_model"] = given["model"]
    elif _tuner(given) == "lora" and not (is_version_3 and given.get("merge_lora")):
        changes["adapters"] = [path]
    else:
        return {}
    return {**changes, "finetune": False}  # Or it starts again at step 0.


def _identity(given: Given, folder: object, weights: list[object], start: object) -> choice.Identity:
    datasets = choice.located(given.get("dataset")) + choice.located(given.get("cached_dataset"))
    models = [choice.located(each) for each in (given.get("model"), given.get("adapters"), *weights)]
    adapter = () if _tuner(given) == "full" else [given.get(name) for name in _OF_AN_ADAPTER]
    source = models, datasets, _tuner(given), adapter, given.get("rlhf_type")
    content = choice.sizes(datasets), choice.weights_in(path for paths in models for path in paths)
    folder = _VERSION_FOLDER.sub("", os.path.abspath(os.path.expanduser(str(folder or ""))))
    settings = {name: value for name, value in given.items() if name not in ("save", "model", *_MEGATRON_STARTS)}
    start = os.path.abspath(os.path.expanduser(str(start))) if start else ""
    return choice.identify(source, folder, settings, content, start)


def _trainer_parsed(args: Arguments, kwargs: Keywords) -> None:
    given = dict(vars(args[0]))
    start = given.get("resume_from_checkpoint")
    is_new_model = given.get("resume_only_model") and given.get("ignore_data_skip")
    identity = _identity(given, given.get("output_dir"), [start] if is_new_model else [], start)
    plan = TRAININGS.ahead = Plan(identity, "flags", partial(trainer_changes, given), saves=saves(args[0]))
    args[0].__dict__.update(plan.resuming())
    if plan.point and plan.is_finished:
        # It saves nothing more, and a new, empty folder would hide its result from a script that takes the newest.
        folder = os.path.dirname(plan.point["path"])
        args[0].__dict__.update(output_dir=folder, add_version=False, create_checkpoint_symlink=False)


class Megatron:
    def __init__(self) -> None:
        self._plan: Plan | None = None
        self._resumed: str | None = None
        self._has_optimizer = True
        self._total = 0

    def parsed(self, args: Arguments, kwargs: Keywords) -> None:
        given = dict(vars(args[0]))
        folder_option = "save" if "adapter_load" in given else "output_dir"
        identity = _identity(given, given.get(folder_option), [given.get(name) for name in _MEGATRON_STARTS], None)
        self._plan = Plan(identity, "flags", partial(megatron_changes, given))
        now = args[0].__dict__
        now.update(self._plan.resuming())
        starts = [*map(now.get, _MEGATRON_STARTS[:2]), *choice.located(now.get("adapters"))]
        starts += [*map(now.get, _MEGATRON_STARTS[2:]), now.get("model")]
        self._resumed = None if now.get("finetune") else next(filter(None, starts), None)
        self._has_optimizer = not now.get("no_save_optim")

    def step_begins(self, trainer: Any, step: int, total: int) -> None:
        self._total = total
        if self._plan:
            self._plan.rotates(getattr(trainer.args, "save_total_limit", None), getattr(trainer.args, "save_steps", 0))
            self._plan.step_begins(self._resumed, step - 1, self._has_optimizer, _weights(trainer))

    def save_begins(self, args: Arguments, kwargs: Keywords) -> None:
        if self._plan:
            self._plan.save_begins(_weights(args[0]))

    def written(self, path: str, step: int) -> None:
        if self._plan:
            self._plan.written(path, step, self._total, self._has_optimizer, world_size())


def _weights(trainer: Any) -> Iterator[Any]:
    for model in getattr(trainer, "unwrapped_models", ()):
        yield from (each for each in model.parameters() if each.requires_grad)


MEGATRON = Megatron()
_TRAINER = optional(Watch(before=_trainer_parsed))
_MEGATRON = optional(Watch(before=MEGATRON.parsed))

ROWS: Rows = {
    "swift.arguments.sft_args:SftArguments.__post_init__": _TRAINER,
    "swift.llm.argument.train_args:TrainArguments.__post_init__": _TRAINER,
    "swift.megatron.arguments.sft_args:MegatronSftArguments.__post_init__": _MEGATRON,
    "swift.megatron.argument.train_args:MegatronTrainArguments.__post_init__": _MEGATRON,
}
