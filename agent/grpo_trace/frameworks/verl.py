"""verl."""

from collections.abc import Sequence
from posixpath import basename

from grpo_trace.frameworks.framework import Flags, Frames, Framework, Log, MainSettings, Remedies, Remedy

# Each stands whole in a string, since only such words may leave the machine.
_ENGINE_MEMORY = "actor_rollout_ref.rollout.gpu_memory_utilization"
_RATE = "actor_rollout_ref.actor.optim.lr"


def _listed(*options: str) -> str:
    return ", ".join(options)


_OFFLOAD = _listed(
    "actor_rollout_ref.actor.fsdp_config.param_offload=true",
    "actor_rollout_ref.actor.fsdp_config.optimizer_offload=true",
)
_REMEDIES = {
    "wake_up_out_of_memory": Remedy(lower=_ENGINE_MEMORY, add=_OFFLOAD),
    "kv_cache_too_small": Remedy(
        "actor_rollout_ref.rollout.max_model_len",
        _listed(_ENGINE_MEMORY, "actor_rollout_ref.rollout.tensor_model_parallel_size"),
    ),
    "engine_out_of_memory": Remedy(lower=_listed(_ENGINE_MEMORY, "actor_rollout_ref.rollout.max_num_seqs")),
    "gpu_out_of_memory": Remedy(
        lower=_listed(
            "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu",
            "actor_rollout_ref.actor.ppo_max_token_len_per_gpu",
            _ENGINE_MEMORY,
        ),
        add=_OFFLOAD,
    ),
    "illegal_access": Remedy(add="actor_rollout_ref.rollout.enforce_eager=true"),
    "shm_full": Remedy(lower="data.dataloader_num_workers"),
    "truncated_completions": Remedy(higher="data.max_response_length"),
    "updates_rounded_away": Remedy(higher=_RATE, add="actor_rollout_ref.actor.fsdp_config.model_dtype=fp32"),
    "entropy_collapse": Remedy(
        _RATE, _listed("actor_rollout_ref.actor.entropy_coeff", "actor_rollout_ref.actor.clip_ratio_high")
    ),
    "tokens_clipped": Remedy(
        _listed(_RATE, "actor_rollout_ref.actor.ppo_epochs"), "actor_rollout_ref.actor.ppo_mini_batch_size"
    ),
}


def _is_checked(module: str, command: Sequence[str]) -> bool:
    """No other trainer is built on it, and it takes long to import."""
    return {"swift", "megatron", "trl"}.isdisjoint(map(basename, command))


FRAMEWORK = Framework(
    package="verl",
    distribution="verl",
    kind="trainer",
    frames=Frames(clone="/verl/verl/"),
    log=Log(
        bar="Training Progress: ",
        save_tag="local_global_step_folder: ",
        save=r"(\S{0,1000}global_step_(\d{1,9}))",
        metric_names={
            "actor/pg_loss": "loss",
            "actor/grad_norm": "grad_norm",
            "actor/lr": "learning_rate",
            # `actor/ppo_kl` is not against the reference model.
            "actor/kl_loss": "kl",
            "actor/reward_kl_penalty": "kl",
            "critic/kl": "kl",
            "actor/entropy": "entropy",
            "actor/entropy_loss": "entropy",
            "actor/pg_clipfrac": "clip_ratio",
            # `critic/rewards` has the KL penalty taken off.
            "critic/score/mean": "reward",
            "critic/rewards/mean": "reward",
            "critic/score/min": "reward_min",
            "critic/score/max": "reward_max",
            "critic/advantages/min": "advantage_min",
            "critic/advantages/max": "advantage_max",
            "response_length/mean": "completion_length",
            "response_length/clip_ratio": "response_clip_ratio",
        },
        evaluation_score=r"val-core/(.+)/mean@\d+|val/test_score/(.+)",
    ),
    flags=Flags(
        script=r"(^|[/.])verl[/.]trainer[/.]",
        for_cost={
            "long_tail": "data.max_response_length",
            "uneven": "trainer.balance_batch",
            "engine": f"{_ENGINE_MEMORY} data.max_response_length",
            "dataset": "data.dataloader_num_workers",
            "checkpoint": "trainer.save_freq",
            "evaluate": "trainer.test_freq",
            "offload": "actor_rollout_ref.rollout.free_cache_engine",
        },
        remedies=(Remedies(_REMEDIES),),
        example="python -m verl.trainer.main_ppo ...",
    ),
    main_settings=MainSettings(
        "actor_rollout_ref.model.path",
        "data.train_files",
        "trainer.default_local_dir",
        """algorithm.adv_estimator actor_rollout_ref.actor.optim.lr actor_rollout_ref.rollout.n data.train_batch_size
        data.max_response_length actor_rollout_ref.rollout.temperature actor_rollout_ref.actor.use_kl_loss
        actor_rollout_ref.actor.kl_loss_coef actor_rollout_ref.rollout.name""",
    ),
    checked_hooks=_is_checked,
    checkpoint_folder="{output_dir}/global_step_{step}",
)
