"""ms-swift 4.6, 3.12 and 3.3. Steps, the loss, logging and saving come from the table for transformers."""

from __future__ import annotations

import os
import sys
from functools import cache

from grpo_trace_probe import events, rewards, serving
from grpo_trace_probe.consistency.settings import SETTINGS
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.hooks import Phase, Progress, Watch, argument, version_of
from grpo_trace_probe.inspector import server
from grpo_trace_probe.integrations import swift_checkpoints, swift_megatron, swift_prompts, swift_ray, swift_turns
from grpo_trace_probe.integrations.frameworks.trl import Trl, is_outside_loss
from grpo_trace_probe.signals import grpo
from grpo_trace_probe.signals.batches import GENERATING, LOG
from grpo_trace_probe.signals.dataset_files import FILES
from grpo_trace_probe.signals.repetition import repetition
from grpo_trace_probe.signals.rollouts import hash_data, hash_prompt
from grpo_trace_probe.signals.sampling import SAMPLER, knobs_of
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import optional, patch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

_OFFLOADS = ("offload_model", "load_model", "offload_optimizer", "load_optimizer")
_FIRST_TO_CLAMP_KL = (4, 0, 4)


class _Swift(Trl):
    """Its trainer derives from TRL's, and uses few of that one's methods."""

    score_methods = ("_score_completions",)
    loss_methods = ("_compute_loss_and_metrics", "_compute_loss", "compute_loss")
    engine_logprobs = "rollout_per_token_logps"

    def methods(self, trainer_class: type) -> grpo.Methods:
        methods = super().methods(trainer_class)
        if "_rollout_samples" in vars(trainer_class):  # 4.6, where `_score_completions` returns no rewards.
            return methods._replace(score="_compute_rewards_per_func")
        return methods

    def completions(self, args: Arguments, kwargs: Keywords) -> dict[str, Any]:
        trainer, samples, *_ = *args, *kwargs.values()
        rows = [sample if isinstance(sample, dict) else vars(sample) for sample in samples]
        has_turns = any(getattr(trainer, name, None) for name in ("multi_turn_scheduler", "enable_server_multi_turn"))
        prompts, completions = [], []
        for row in rows:
            messages = row["messages"]
            replies = (place for place, message in enumerate(messages) if message["role"] == "assistant")
            border = next(replies, -1) if has_turns else -1
            prompts.append(hash_prompt(messages[:border], row))
            completions.append(hash_data(messages[border:]))
        token_ids = [row.get("response_token_ids") or [] for row in rows]
        return {
            "prompts": prompts,
            "completions": completions,
            "lengths": [_length(ids) for ids in token_ids] if all(token_ids) else [],
            "truncated": [bool(row.get("is_truncated") or row.get("finish_reason") == "length") for row in rows],
            "repetition": repetition(token_ids),
        }

    def sampling(self, trainer: Any) -> dict[str, object]:
        args = trainer.args
        return {
            **super().sampling(trainer),
            "sleep_level": getattr(args, "sleep_level", 0) or 0,
            "max_resamples": args.max_resample_times if getattr(args, "dynamic_sample", False) else 0,
            "kl_in_reward": bool(getattr(args, "kl_in_reward", False)),
        }

    def loss_inputs(self, args: Arguments, kwargs: Keywords) -> Any:
        """4.x passes an object with the same names."""
        inputs = argument(args, kwargs, 3, "grpo_batch")
        if not hasattr(inputs, "completion_mask"):
            inputs = super().loss_inputs(args, kwargs)
        if isinstance(inputs, list):
            inputs = inputs[0]
        return inputs if hasattr(inputs, "get") else vars(inputs)

    def clamps_kl(self) -> bool:
        return _release(str(sys.modules["swift"].__version__)) >= _FIRST_TO_CLAMP_KL

    def watch(self, kind: type) -> None:
        patch(kind, "_engine_infer", _ASKED_OF_ENGINE, "sampling settings")
        patch(kind, "_generate_completions", GENERATING, "dataset rows")

    def watch_prompts(self, trainer: Any) -> None:
        swift_prompts.watch(trainer.template)

    def prompt_keys(self, args: Arguments, kwargs: Keywords) -> list[object]:
        _, samples, *_ = *args, *kwargs.values()
        rows = [sample if isinstance(sample, dict) else vars(sample) for sample in samples]
        return [swift_prompts.key_of(row["messages"]) for row in rows]


@cache
def _release(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:3] if part.isdecimal())


def _length(token_ids: list[Any]) -> int:
    """A conversation has a list for each turn."""
    return sum(map(len, token_ids)) if isinstance(token_ids[0], list) else len(token_ids)


def _asked_of_engine(args: Arguments, kwargs: Keywords) -> None:
    if config := argument(args, kwargs, 2, "request_config"):
        SAMPLER.update({**knobs_of(config), "request_seed": config.seed})


_ASKED_OF_ENGINE = optional(Watch(before=_asked_of_engine))
grpo.FAMILIES["swift"] = _Swift()
rewards.SETUP_FUNCTIONS["swift"] = ("__init__", "_prepare_rewards")


def _parsing_arguments(args: Arguments, kwargs: Keywords) -> None:
    pipelines = {kind.__name__ for kind in type(args[0]).__mro__}
    if "SwiftRolloutDeploy" in pipelines:
        TRAINING.expect_server()
    elif "SwiftSft" in pipelines:
        TRAINING.expect_trainer()
        attempt("settings", SETTINGS.parsing)
    server.start_if_threaded()
    # 3.x loads its version only after the rendezvous, and a hang there should name it too.
    getattr(sys.modules["swift"], "__version__", None)


def _arguments_parsed(args: Arguments, kwargs: Keywords, parsed: object) -> None:
    if any(kind.__name__ == "SwiftSft" for kind in type(args[0]).__mro__):
        SETTINGS.parsed(parsed)


def _has_plugins(args: Arguments, kwargs: Keywords) -> bool:
    return bool(args[0].external_plugins or getattr(args[0], "custom_register_path", None))


def _plugin_imported(args: Arguments, kwargs: Keywords, result: object) -> None:
    events.facts(plugins=[os.path.abspath(os.path.expanduser(argument(args, kwargs, 0, "file_path")))])


def _appending(args: Arguments, kwargs: Keywords) -> None:
    """One line holds a whole batch, as a list for each column."""
    path, table = args[0].fpath, argument(args, kwargs, 1, "obj")
    if path and path.endswith("completions.jsonl") and isinstance(table, dict):
        LOG.appending(path, len(table.get("prompt", ())))


def _gym_totals(args: Arguments, kwargs: Keywords) -> None:
    if getattr(args[0], "use_gym_env", False) and len(args) > 1:
        infos = [row.get("rollout_infos") if isinstance(row, dict) else row.rollout_infos for row in args[1]]
        rewards.report("gym_reward", [(info or {}).get("total_reward") for info in infos])


def _rows(*, pipeline: str, train: str, rollout_server: str, arguments: str, dataset: str, trainers: str) -> Rows:
    """What 4.6 and 3.12 have, each in its own modules."""
    trainer = f"{trainers}.grpo_trainer:GRPOTrainer"
    rollout = f"{trainers}.rollout_mixin:RolloutTrainerMixin"
    return {
        f"{pipeline}:SwiftPipeline._parse_args": Watch(_parsing_arguments, _arguments_parsed),
        f"{arguments}:BaseArguments._import_external_plugins": Phase("plugin_import", when=_has_plugins),
        f"{train}.sft:SwiftSft._prepare_model_tokenizer": Phase("model_load"),
        f"{train}.rlhf:SwiftRLHF._prepare_model_tokenizer": Phase("model_load"),
        f"{train}.sft:SwiftSft._prepare_dataset": Phase("dataset"),
        # The progress bar of `map` ticks only once in 1,000 rows.
        f"{dataset}.preprocessor.core:RowPreprocessor._check_messages": Progress(),
        f"{dataset}.preprocessor.core:RowPreprocessor.safe_rename_columns": optional(Watch(before=FILES.renaming)),
        f"{dataset}.preprocessor.core:RowPreprocessor.__call__": optional(Watch(after=FILES.preprocessed)),
        f"{dataset}.loader:DatasetLoader._load_dataset_path": optional(Watch(FILES.loading, FILES.loaded)),
        f"{dataset}.loader:DatasetLoader._load_repo_dataset": optional(Watch(FILES.loading, FILES.loaded)),
        f"{rollout}._prepare_vllm": Phase("model_load"),
        f"{rollout}._prepare_scheduler": Watch(
            after=lambda args, *_: swift_turns.watch_scheduler(args[0].multi_turn_scheduler)
        ),
        f"{rollout}._infer_single_or_multi_turn": Phase("rollout"),  # All that a background rollout calls.
        f"{rollout}._wait_queue": Phase("rollout", polling=True),
        f"{rollout}._move_model_to_vllm": Phase("weight_sync"),
        **{f"{rollout}.{name}": Phase("offload") for name in _OFFLOADS},
        f"{trainer}._generate_completions": Phase("rollout"),
        f"{trainer}._prepare_rewards": Watch(after=lambda args, *_: rewards.watch(args[0])),
        f"{trainer}._dynamic_sampling": Phase("resample"),
        f"{trainer}._get_per_token_logps_and_entropies": Phase("logprobs", when=is_outside_loss),
        f"{rollout_server}:SwiftRolloutDeploy.run": Watch(before=serving.watch),
        f"{rollout_server}:SwiftRolloutDeploy.get_infer_engine": Phase("model_load", before=TRAINING.expect_engine),
        f"{rollout_server}:get_rollout_engine_type": Watch(
            after=lambda args, kwargs, engine: swift_turns.watch_scheduler(engine)
        ),
    }


_GRPO_3 = "swift.trainers.rlhf_trainer.grpo_trainer:GRPOTrainer"
_MIXIN_3 = "swift.trainers.rlhf_trainer.rollout_mixin:RolloutTrainerMixin"
_SFT_3 = "swift.llm.train.sft:SwiftSft"

_ALL: Rows = {
    "swift.version": version_of("ms-swift"),
    "swift.utils.io_utils:JsonlWriter.append": optional(Watch(before=_appending)),
    "swift.utils.utils:import_external_file": Phase("plugin_import", after=_plugin_imported),
    "swift.utils.utils:add_version_to_work_dir": Phase("rendezvous"),  # The first collective.
}
_4: Rows = {
    **_rows(
        pipeline="swift.pipelines.base",
        train="swift.pipelines.train",
        rollout_server="swift.pipelines.infer.rollout",
        arguments="swift.arguments.base_args.base_args",
        dataset="swift.dataset",
        trainers="swift.rlhf_trainers",
    ),
    "swift.rlhf_trainers.grpo_trainer:GRPOTrainer._compute_rewards_per_func": Phase("reward", inside=_gym_totals),
}
_3: Rows = {
    **_rows(
        pipeline="swift.llm.base",
        train="swift.llm.train",
        rollout_server="swift.llm.infer.rollout",
        arguments="swift.llm.argument.base_args.base_args",
        dataset="swift.llm.dataset",
        trainers="swift.trainers.rlhf_trainer",
    ),
    f"{_GRPO_3}._score_completions": Phase("reward", inside=_gym_totals),
}
ONLY_3_3: Rows = {
    f"{_SFT_3}._get_dataset": Phase("dataset"),
    f"{_SFT_3}._encode_dataset": Phase("dataset"),
    f"{_GRPO_3}.__init__": Watch(after=lambda args, *_: swift_turns.watch_function(args[0])),
    f"{_GRPO_3}.prepare_vllm": Phase("model_load"),
    f"{_GRPO_3}._infer_multi_turn": Phase("rollout"),
    f"{_GRPO_3}._move_model_to_vllm_lmdeploy": Phase("weight_sync"),
    f"{_GRPO_3}._get_per_token_logps": Phase("logprobs", when=is_outside_loss),
    # HostCopies a mixin has these. With the mixin's own hook, the trainer that inherits them is left as it is.
    **{f"{_GRPO_3}.{name}": _3[f"{_MIXIN_3}.{name}"] for name in ("_wait_queue", *_OFFLOADS)},
}
_NOT_IN_3_3 = (
    f"{_SFT_3}._prepare_dataset",
    f"{_GRPO_3}._prepare_rewards",
    f"{_GRPO_3}._get_per_token_logps_and_entropies",
)

ROWS: Rows = {
    **_ALL,
    **_4,
    **_3,
    **{target: optional(_3[target]) for target in _NOT_IN_3_3},
    **{target: optional(hook) for target, hook in ONLY_3_3.items()},
    **swift_megatron.ROWS,
    **swift_checkpoints.ROWS,
    **swift_ray.ROWS,
}
