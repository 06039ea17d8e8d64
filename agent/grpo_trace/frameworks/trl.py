"""TRL."""

from grpo_trace.frameworks.framework import (
    ConfigForm,
    Flags,
    Frames,
    Framework,
    Log,
    MainSettings,
    Programs,
    Remedies,
    Remedy,
)

_SERVER_REMEDIES = {
    "kv_cache_too_small": Remedy("--max_model_len", "--gpu_memory_utilization, --tensor_parallel_size"),
    "engine_out_of_memory": Remedy(lower="--gpu_memory_utilization"),
    "gpu_out_of_memory": Remedy(lower="--gpu_memory_utilization"),
    "illegal_access": Remedy(add="--enforce_eager true"),
}
_REMEDIES = {
    "wake_up_out_of_memory": Remedy(lower="--vllm_gpu_memory_utilization"),
    "kv_cache_too_small": Remedy(
        "--vllm_max_model_length", "--vllm_gpu_memory_utilization, --vllm_tensor_parallel_size"
    ),
    "engine_out_of_memory": Remedy(lower="--vllm_gpu_memory_utilization"),
    "gpu_out_of_memory": Remedy(
        lower="--per_device_train_batch_size, --max_completion_length, --vllm_gpu_memory_utilization",
        add="--vllm_enable_sleep_mode true",
    ),
    "shm_full": Remedy(lower="--dataloader_num_workers"),
    "updates_rounded_away": Remedy(higher="--learning_rate", add="--dtype float32, --deepspeed"),
    "prompts_truncated": Remedy(higher="--max_prompt_length"),
    "prompts_dropped": Remedy(higher="--max_prompt_length"),
    "truncated_completions": Remedy(higher="--max_completion_length"),
    "all_masked": Remedy(higher="--max_completion_length", add="--mask_truncated_completions false"),
    "entropy_collapse": Remedy("--learning_rate", "--beta, --epsilon_high"),
    "reference_dropout": Remedy(add="--disable_dropout true"),
    "tokens_clipped": Remedy("--learning_rate, --num_iterations, --steps_per_generation", "--epsilon, --epsilon_high"),
}

FRAMEWORK = Framework(
    package="trl",
    distribution="trl",
    kind="trainer",
    programs=Programs(commands=("trl",), rollout_route="/generate/"),
    frames=Frames(
        clone="/trl/trl/",
        rollout_client=r"/trl/\w+/vllm_client\.py ",
        weight_group_setup=r"\binit_communicator$",
        rollout_request=r"\b(generate|chat|check_server)$",
    ),
    log=Log(milestones={"server": ("Server is not up yet",)}),
    flags=Flags(
        script=r"(^|[/.])trl[/.](cli|scripts)[/.]",
        implied={"grpo": {"rlhf_type": "grpo"}},
        for_cost={
            "long_tail": "--max_completion_length",
            "uneven": "--steps_per_generation",
            "no_engine": "--use_vllm",
            "engine": "--vllm_gpu_memory_utilization --max_completion_length",
            "dataset": "--dataloader_num_workers",
            "checkpoint": "--save_steps --save_only_model",
            "evaluate": "--eval_steps",
            "log": "--logging_steps --log_completions",
            "weight_sync": "--steps_per_generation",
        },
        remedies=(Remedies(_SERVER_REMEDIES, program=r"/vllm_serve\.py"), Remedies(_REMEDIES)),
        example="trl grpo ...",
        config_forms=(ConfigForm("config", variables="env"),),
    ),
    main_settings=MainSettings("model_name_or_path", "dataset_name", "output_dir", "use_peft"),
    checked_hooks=lambda module, command: not module.endswith(".vllm_generation"),
)
