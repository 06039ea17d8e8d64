"""TRL's own GRPO trainer. Its private methods change often, and ms-swift imports it without using them."""

from __future__ import annotations

import os
from binascii import crc32

from grpo_trace_probe import calls
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.hooks import Phase, Watch, argument, version_of
from grpo_trace_probe.signals import grpo
from grpo_trace_probe.signals.batches import GENERATING, LOG
from grpo_trace_probe.signals.long_prompts import LONG_PROMPTS
from grpo_trace_probe.signals.repetition import repetition
from grpo_trace_probe.signals.rollouts import hash_prompt
from grpo_trace_probe.wrapping import optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords


def is_outside_loss(*_: object) -> bool:
    """The policy's log-probs inside the loss are the forward pass."""
    call = calls.innermost()
    return call is None or call.name != b"forward"


class Trl(grpo.Family):
    score_methods: tuple[str, ...] = ("_calculate_rewards",)
    loss_methods: tuple[str, ...] = ("_compute_loss", "compute_loss")
    logprobs_methods = ("_get_per_token_logps_and_entropies", "_get_per_token_logps")
    engine_logprobs = "sampling_per_token_logps"

    def completions(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        trainer = args[0]
        rows, prompts = argument(args, kwargs, 1, "inputs"), argument(args, kwargs, 2, "prompts")
        token_ids = argument(args, kwargs, 4, "completion_ids_list")
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        ends = (tokenizer.eos_token_id, tokenizer.pad_token_id)
        conversations = [[prompt] if isinstance(prompt, str) else prompt for prompt in prompts]
        return {
            "prompts": list(map(hash_prompt, conversations, rows)),
            "completions": [crc32(repr(ids).encode()) for ids in token_ids],
            "lengths": [len(ids) for ids in token_ids],
            "truncated": [bool(ids) and ids[-1] not in ends for ids in token_ids],
            "repetition": repetition(token_ids),
        }

    def sampling(self, trainer: Any) -> dict[str, object]:
        if not getattr(trainer.args, "use_vllm", False):
            return {}
        return {"engine": "server" if getattr(trainer.args, "vllm_mode", "") == "server" else "vllm"}

    def watch_prompts(self, trainer: Any) -> None:
        if getattr(trainer, "max_prompt_length", None):  # Later releases cut no prompt.
            patch(type(trainer), "_generate", _GENERATED, "long prompts")

    def prompt_keys(self, args: Arguments, kwargs: Keywords) -> list[object]:
        return list(range(len(argument(args, kwargs, 2, "prompts"))))


def _logged(args: Arguments, kwargs: Keywords, result: object) -> None:
    """Newer releases write each logged batch to a file of its own."""
    trainer = args[0]
    if LOG.unlogged and trainer.log_completions and trainer.accelerator.is_main_process:
        path = os.path.join(trainer.args.output_dir, f"completions/completions_{trainer.state.global_step:05d}.parquet")
        if os.path.exists(path):
            LOG.written(os.path.abspath(path), 0, len(trainer._logs["prompt"]))


def _generated(args: Arguments, kwargs: Keywords, result: Any) -> None:
    """The tokenizer or the engine has cut the prompts without a word, so one that just fits counts too."""
    trainer = args[0]
    limit = trainer.max_prompt_length
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    end = "left" if trainer.use_vllm else tokenizer.truncation_side
    for place, token_ids in enumerate(result[0]):
        if len(token_ids) == limit:
            LONG_PROMPTS.add(end, limit, key=place)


def _parsed(args: Arguments, kwargs: Keywords, groups: Any) -> None:
    """From the flags and the YAML file. The group with the output folder is the trainer's own, and is read from it."""
    values = {}
    for group in groups:
        if hasattr(group, "__dataclass_fields__") and not hasattr(group, "output_dir"):
            values.update(vars(group))
    if mixture := [each.path for each in values.get("datasets") or () if hasattr(each, "path")]:
        values["dataset_name"] = mixture
    SETTINGS.describe(values)


_GENERATED = optional(Watch(after=_generated))
grpo.FAMILIES["trl"] = Trl()

_GRPO = "trl.trainer.grpo_trainer:GRPOTrainer"

ROWS: Rows = {
    "trl": version_of("trl"),
    "trl.scripts.utils:TrlParser.parse_args_and_config": optional(Watch(after=_parsed)),
    f"{_GRPO}.__init__": optional(Phase("model_load")),
    f"{_GRPO}.log": optional(Watch(after=_logged)),
    f"{_GRPO}._generate_and_score_completions": GENERATING,
    f"{_GRPO}._generate": optional(Phase("rollout")),
    f"{_GRPO}._tool_call_loop": optional(Phase("tool")),
    f"{_GRPO}._generate_single_turn": optional(Phase("rollout")),  # Also between the calls of tools.
    f"{_GRPO}._calculate_rewards": optional(Phase("reward")),
    f"{_GRPO}._get_per_token_logps_and_entropies": optional(Phase("logprobs", when=is_outside_loss)),
    f"{_GRPO}._move_model_to_vllm": optional(Phase("weight_sync")),  # Before it had a class for vLLM.
    "trl.generation.vllm_generation:VLLMGeneration.sync_weights": optional(Phase("weight_sync")),
}
