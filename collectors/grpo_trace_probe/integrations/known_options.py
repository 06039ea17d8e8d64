"""The programs, options and variables that are known to hold no free text.

This is the one list of what may be kept by value. A trainer that it lacks is traced all the same, and the text values
of its options become hashes.
"""

from __future__ import annotations

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRAINERS = _names("""
    swift megatron trl vllm
""")

TRAINERS_SCRIPT = re.compile(r"(^|[/.])((swift|trl|vllm)[/.](cli|scripts|entrypoints)|verl[/.]trainer)[/.]")

CONFIG_FILE_VARIABLE = "SWIFT_CONFIG_FILE"
"""Set by a launcher that has put a file's settings in front of the command's own flags."""

PROCESS_TITLE = re.compile(r"(ray|VLLM|sglang)::")

JOBS_TITLE = "ray::"
"""What follows may be a name that the job has made up for a task."""

LAUNCHERS = _names("""
    torchrun torch.distributed.run torch.distributed.launch accelerate accelerate-launch accelerate.commands.launch
    deepspeed deepspeed.launcher.launch
""")

PROGRAMS = _names("""
    apptainer bash conda docker env exec gcs_server micromamba mpirun nice nohup numactl nsys pixi poetry ray raylet
    setsid sh singularity srun stdbuf taskset time timeout uv zsh
""")
"""Beside the trainers, the launchers and Python."""

SUBCOMMANDS = _names("""
    deploy dpo eval export grpo infer job launch pt rlhf rloo rollout run sample serve sft start submit vllm-serve
""")

LAUNCHER_OPTIONS = _names("""
    distributed_type dynamo_backend exclude include launcher local_addr main_process_ip master_addr mixed_precision
    nnodes nproc_per_node rdzv_backend rdzv_endpoint start_method
""")

TRAINER_OPTIONS = _names("""
    acc_strategy adapters advantage_estimator agent_template attn_impl attn_implementation bnb_4bit_compute_dtype
    bnb_4bit_quant_storage bnb_4bit_quant_type cache_implementation cached_dataset cached_val_dataset callbacks
    chord_sft_dataset completion_length_limit_scope context_manager custom_register_path
    dataloader_multiprocessing_context dataset dataset_name ddp_backend deepspeed device_map download_mode dtype
    eval_metric eval_strategy experts_impl external_plugins freeze_parameters fsdp gym_env half_precision_backend
    host hub_strategy importance_sampling_level infer_backend init_strategy init_weights load log_level
    log_level_replica logging_dir logging_strategy lora_bias lora_dtype lora_modules_to_save lora_target_modules
    lora_task_type loss_scale loss_type lr_decay_style lr_scheduler_type max_shard_size mcore_model
    metric_for_best_model model model_name_or_path model_revision model_type modules_to_save
    multi_objective_aggregation multi_turn_scheduler optim optimizer output_dir packing_strategy padding_side
    problem_type quant_method quantization recompute_granularity ref_adapters ref_model ref_model_type report_to
    resume_from_checkpoint reward_adapters reward_funcs reward_model reward_model_plugin reward_model_type
    reward_template rlhf_type rollout_importance_sampling_mode save save_strategy scale_rewards stopping_strategy
    swift_version target_modules task_type teacher_deepspeed teacher_model teacher_model_server teacher_model_type
    template template_backend torch_compile_backend torch_compile_mode torch_dtype train_sampling_strategy
    train_type trainable_parameters truncation_strategy tuner_backend tuner_type val_dataset
    vllm_importance_sampling_mode vllm_mode vllm_model_impl vllm_quantization vllm_reasoning_parser
    vllm_server_base_url vllm_server_host
""")
"""Each takes a choice, a name from the code, or the name of a model, dataset, file or host. Numbers need no entry."""

NESTED_OPTIONS = _names("""
    actor.kl_loss_type actor.loss_agg_mode actor.strategy agent.agent_loop_config_path agent.default_agent_loop
    algorithm.adv_estimator algorithm.kl_penalty backend.storage_backend checkpoint.load_contents
    checkpoint.save_contents checkpoint_engine.backend critic.loss_agg_mode critic.strategy custom_cls.name
    custom_cls.path custom_reward_function.name custom_reward_function.path custom_sampler.name custom_sampler.path
    data.train_files data.truncation data.val_files distillation_loss.loss_mode filter_groups.metric fsdp.dtype
    fsdp.model_dtype fsdp_config.dtype fsdp_config.model_dtype fsdp_config.strategy fused_kernel_options.impl_backend
    global_profiler.tool kl_ctrl.type lora.target_modules lora.type megatron.dtype model.exclude_modules
    model.external_lib model.lora_adapter_path model.path model.target_modules model.tokenizer_path multi_turn.format
    multi_turn.tool_config_path optim.lr_decay_style optim.lr_scheduler_type optim.optimizer optim.optimizer_impl
    optim.warmup_style override_config.attn_implementation override_transformer_config.attention_backend
    override_transformer_config.recompute_granularity override_transformer_config.recompute_method
    policy_loss.loss_mode ref.strategy reward_manager.name reward_manager.source reward_model.model_path
    reward_model.reward_manager rollout.dtype rollout.load_format rollout.logprobs_mode rollout.mode rollout.name
    rollout.quantization rollout_correction.loss_type rollout_correction.rollout_is rollout_correction.rollout_rs
    router_replay.mode run.dir sampler.max_off_policy_strategy sandbox_fusion.url teacher_model.model_path
    trainer.default_local_dir trainer.device trainer.logger trainer.resume_from_path trainer.resume_mode
    trainer.rollout_data_dir trainer.validation_data_dir v1.trainer_mode
""")
"""The same for Hydra's `a.b.c=value`, as verl takes it. Each is the last two parts of a name."""

VARIABLES = _names("""
    ACCELERATE_DYNAMO_BACKEND ACCELERATE_MIXED_PRECISION CUDA_DEVICE_ORDER CUDA_MODULE_LOADING CUDA_VERSION
    CUDA_VISIBLE_DEVICES DS_ACCELERATOR FI_PROVIDER GLOO_DEVICE_TRANSPORT GLOO_SOCKET_IFNAME HTTP_PROXY HTTPS_PROXY
    MASTER_ADDR NCCL_ALGO NCCL_DEBUG NCCL_DEBUG_FILE NCCL_DEBUG_SUBSYS NCCL_IB_ADDR_FAMILY NCCL_IB_HCA NCCL_NET
    NCCL_NET_GDR_LEVEL NCCL_NET_PLUGIN NCCL_P2P_LEVEL NCCL_PROTO NCCL_RAS_ADDR NCCL_SOCKET_FAMILY NCCL_SOCKET_IFNAME
    NCCL_VERSION NO_PROXY OMP_PLACES OMP_PROC_BIND OMP_WAIT_POLICY PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF
    PYTORCH_VERSION TORCH_CPP_LOG_LEVEL TORCH_CUDA_ARCH_LIST TORCH_DISTRIBUTED_DEBUG TORCH_LOGS UCX_NET_DEVICES
    UCX_TLS VLLM_ATTENTION_BACKEND VLLM_HOST_IP VLLM_LOGGING_LEVEL VLLM_TARGET_DEVICE VLLM_WORKER_MULTIPROC_METHOD
""")
