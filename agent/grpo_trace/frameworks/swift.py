"""ms-swift, with its `megatron` command."""

from collections.abc import Sequence

from grpo_trace.frameworks.framework import (
    ConfigForm,
    Flags,
    Frames,
    Framework,
    KnownFault,
    Log,
    MainSettings,
    Programs,
    Remedies,
    Remedy,
)
from grpo_trace.frameworks.megatron import is_megatron_command
from grpo_trace.frameworks.settings import Settings

_ENGINE_REMEDIES = {
    "wake_up_out_of_memory": Remedy(
        lower="--vllm_gpu_memory_utilization", add="--offload_model true, --offload_optimizer true"
    ),
    "kv_cache_too_small": Remedy("--vllm_max_model_len", "--vllm_gpu_memory_utilization, --vllm_tensor_parallel_size"),
    "engine_out_of_memory": Remedy(lower="--vllm_gpu_memory_utilization, --vllm_max_num_seqs"),
    "illegal_access": Remedy(add="--vllm_enforce_eager true"),
    "shm_full": Remedy(lower="--dataloader_num_workers"),
}
_SERVER_REMEDIES = {**_ENGINE_REMEDIES, "gpu_out_of_memory": _ENGINE_REMEDIES["engine_out_of_memory"]}
_LEARNING_REMEDIES = {
    "prompts_truncated": Remedy(higher="--max_length", add="--truncation_strategy delete"),
    "prompts_dropped": Remedy(higher="--max_length"),
    "truncated_completions": Remedy(higher="--max_completion_length"),
    "all_masked": Remedy(higher="--max_completion_length", add="--overlong_filter false"),
    "entropy_collapse": Remedy("--learning_rate", "--beta, --epsilon_high"),
    "resampling_exhausted": Remedy(higher="--num_generations, --max_resample_times", add="--dynamic_sample false"),
    "reference_base": Remedy(add="--ref_adapters"),
    "tokens_clipped": Remedy("--learning_rate, --num_iterations, --steps_per_generation", "--epsilon, --epsilon_high"),
}
_MEGATRON_REMEDIES = {
    **_ENGINE_REMEDIES,
    **_LEARNING_REMEDIES,
    "entropy_collapse": Remedy("--lr", "--beta, --epsilon_high"),
    "tokens_clipped": Remedy("--lr, --num_iterations, --steps_per_generation", "--epsilon, --epsilon_high"),
    "gpu_out_of_memory": Remedy(
        lower="--micro_batch_size, --max_completion_length, --vllm_gpu_memory_utilization",
        higher="--tensor_model_parallel_size, --pipeline_model_parallel_size",
        add="--sleep_level 1, --offload_model true, --offload_optimizer true",
    ),
}
_REMEDIES = {
    **_ENGINE_REMEDIES,
    **_LEARNING_REMEDIES,
    "zero_learning_rate": Remedy(add="--resume_only_model true, --ignore_data_skip true"),
    "updates_rounded_away": Remedy(higher="--learning_rate", add="--deepspeed zero2, --torch_dtype float32"),
    "gpu_out_of_memory": Remedy(
        lower="--per_device_train_batch_size, --max_completion_length, --vllm_gpu_memory_utilization",
        add="--deepspeed zero3, --sleep_level 1, --offload_model true, --offload_optimizer true",
    ),
    "gpu_ecc": Remedy(add="--resume_from_checkpoint"),
    "gpu_link_error": Remedy(add="--resume_from_checkpoint"),
}


def _accuracy_reward(settings: Settings) -> str:
    return "--reward_funcs accuracy" if "accuracy" in settings.text("reward_funcs").split() else ""


def _colocated_tensor_parallel(settings: Settings) -> str:
    size = settings.number("vllm_tensor_parallel_size") or 1
    # These releases set the mode by whether a server is named, whatever --vllm_mode says.
    is_colocated = settings.is_on("use_vllm") and not settings.text("vllm_server_host")
    return f"--vllm_tensor_parallel_size {size:g}" if is_colocated and size > 1 else ""


def _kl_in_loss(settings: Settings) -> str:
    beta = settings.number("beta")
    if beta == 0 or settings.is_on("kl_in_reward") or settings.is_on("use_liger_kernel"):
        return ""
    return f"--beta {beta or 0.04:g}"


def _is_checked(module: str, command: Sequence[str]) -> bool:
    if module.startswith("swift.ray."):
        return "--use_ray" in command and ".rollout." not in module
    if "megatron" in module:
        return is_megatron_command(command)
    return not module.endswith(".infer.rollout")  # It imports vLLM.


FRAMEWORK = Framework(
    package="swift",
    distribution="ms-swift",
    kind="trainer",
    programs=Programs(
        commands=("swift", "megatron"),
        launcher=r"(^|/)(swift|megatron)$|^swift\.cli\.main$",
        trainer=r"/swift/cli/(sft|rlhf|pt)\.py$",
        server=r"/swift/cli/(rollout|deploy)\.py$",
        rollout_route="/infer/",
        role_variable="RAY_SWIFT_GROUP",
    ),
    frames=Frames(
        clone=(
            r"/swift/(cli|llm|trainers|rlhf_trainers|rl_core|pipelines|arguments|infer_engine|rollout|rewards"
            r"|megatron|utils|dataset|template|model|tuners|sequence_parallel)/"
        ),
        launcher=r"/swift/cli/main\.py ",
        rollout_client=r"vllm_client\.py ",
        weight_group_setup=r"\binit_communicator$",
        rollout_request=r"\b(infer|check_server)$",
    ),
    log=Log(
        tag=":swift]",
        version=r"swift.__version__: (\S{1,40})",
        ranks=r"rank: (-?\d{1,5}), local_rank: (-?\d{1,5}), world_size: (\d{1,5}), local_world_size: (\d{1,3})",
        settings=r"args: .{0,200}?Arguments\(",
        server_connected="Connected to vLLM server",
        download_begins="Downloading the model",
        download_ends="Loading the model using",
        plugins_imported="imported external_plugins",
        command="run sh: `",
        training_command=r"\b(?:rlhf|sft|pt)\.py",
        finished="End time of running main",
        passed_on=r"Server \d+ failed: 5\d\d|Multiple errors: ",
        bar="Train: ",
        restart_signs=("local_world_size",),
        milestones={
            "imports": ("run sh: `", "Successfully registered `", "args.remove_unused_columns"),
            "server": ("Start connecting to vLLM server", "Server is not up yet"),
            "config": ("Successfully imported external_plugins", "local_world_size: "),
            "rendezvous": ("args.lazy_tokenize", "Using deepspeed: ", "Using FSDP2: "),
            "model": ("swift] output_dir: ", "swift] model_kwargs: ", "swift] Global seed set", "swift] args: "),
            "dataset": ("Start time of running main",),
            "trainer": ("model_parameter_info: ", "Arguments will be saved in", "logging file will be saved in"),
            "first_step": ("Train:   0%", "Train: 0%"),
        },
    ),
    flags=Flags(
        script=r"(^|[/.])swift[/.]cli[/.]",
        version="swift_version",
        shape_training=r"(train|tuner|rlhf)_type|template|system|split_dataset_ratio|dynamic_sample|overlong_filter",
        for_cost={
            "long_tail": "--max_completion_length",
            "uneven": "--steps_per_generation",
            "no_engine": "--use_vllm",
            "server": "--async_generate",
            "engine": "--vllm_gpu_memory_utilization --max_completion_length",
            "tool": "--max_turns",
            "dataset": "--dataloader_num_workers",
            "checkpoint": "--save_steps --save_only_model",
            "evaluate": "--eval_steps",
            "log": "--logging_steps --log_completions",
            "weight_sync": "--steps_per_generation --move_model_batches",
            "offload": "--sleep_level --offload_model --offload_optimizer",
            "resample": "--max_resample_times",
        },
        remedies=(
            Remedies(_SERVER_REMEDIES, program=r"/swift/cli/(rollout|deploy)\.py|/infer/rollout\.py"),
            Remedies(_MEGATRON_REMEDIES, program="^Megatron|/swift/megatron/"),
            Remedies(_REMEDIES),
        ),
        example="swift rlhf ...",
        config_forms=(
            ConfigForm(versions=">=4.1.0.dev0", variables="ENV"),
            ConfigForm("config", only_with="use_ray", wins=True, section="train"),
            ConfigForm("config", versions="<4.1", wins=True),
        ),
    ),
    main_settings=MainSettings(
        "model mcore_model",
        "dataset cached_dataset",
        "output_dir save",
        """rlhf_type tuner_type train_type learning_rate lr beta num_generations max_completion_length temperature
        per_device_train_batch_size gradient_accumulation_steps global_batch_size reward_funcs use_vllm""",
        launch_folder=r"/v\d+-\d{8}-\d{6}$",
    ),
    checked_hooks=_is_checked,
    # Each was read in its first and last faulty release, and in the one that fixed it.
    known_faults=(
        KnownFault("unparsed_answer", "3.1.1", "3.3.0", "info", "plugin/orm.py: MathAccuracy", _accuracy_reward),
        KnownFault(
            "one_seed", "3.5.0", "3.5.3", "warning", "grpo_trainer.py: _get_request_config", _colocated_tensor_parallel
        ),
        KnownFault("unclamped_kl", "3.1.1", "4.0.4", "info", "grpo_trainer.py: per_token_kl", _kl_in_loss),
    ),
)
