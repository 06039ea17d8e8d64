"""verl."""

from collections.abc import Sequence
from posixpath import basename

from grpo_trace.frameworks.framework import Flags, Frames, Framework, Log, Remedies, Remedy

_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_ENGINE_MEMORY = f"{_ROLLOUT}.gpu_memory_utilization"
_OFFLOAD = f"{_ACTOR}.fsdp_config.param_offload=true, {_ACTOR}.fsdp_config.optimizer_offload=true"
_REMEDIES = {
    "wake_up_out_of_memory": Remedy(lower=_ENGINE_MEMORY, add=_OFFLOAD),
    "kv_cache_too_small": Remedy(
        f"{_ROLLOUT}.max_model_len", f"{_ENGINE_MEMORY}, {_ROLLOUT}.tensor_model_parallel_size"
    ),
    "engine_out_of_memory": Remedy(lower=f"{_ENGINE_MEMORY}, {_ROLLOUT}.max_num_seqs"),
    "gpu_out_of_memory": Remedy(
        lower=f"{_ACTOR}.ppo_micro_batch_size_per_gpu, {_ACTOR}.ppo_max_token_len_per_gpu, {_ENGINE_MEMORY}",
        add=_OFFLOAD,
    ),
    "illegal_access": Remedy(add=f"{_ROLLOUT}.enforce_eager=true"),
    "shm_full": Remedy(lower="data.dataloader_num_workers"),
    "truncated_completions": Remedy(higher="data.max_response_length"),
    "updates_rounded_away": Remedy(higher=f"{_ACTOR}.optim.lr", add=f"{_ACTOR}.fsdp_config.model_dtype=fp32"),
    "entropy_collapse": Remedy(f"{_ACTOR}.optim.lr", f"{_ACTOR}.entropy_coeff, {_ACTOR}.clip_ratio_high"),
    "tokens_clipped": Remedy(f"{_ACTOR}.optim.lr, {_ACTOR}.ppo_epochs", f"{_ACTOR}.ppo_mini_batch_size"),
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
            "engine": f"{_ENGINE_MEMORY} data.max_response_length",
            "dataset": "data.dataloader_num_workers",
            "checkpoint": "trainer.save_freq",
            "evaluate": "trainer.test_freq",
            "offload": f"{_ROLLOUT}.free_cache_engine",
        },
        remedies=(Remedies(_REMEDIES),),
        example="python -m verl.trainer.main_ppo ...",
    ),
    checked_hooks=_is_checked,
    checkpoint_folder="{output_dir}/global_step_{step}",
)
