"""Scenarios' jobs of real verl on the CPU: its `main_ppo`, two FSDP2 ranks on gloo, and a stand-in for vLLM."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from grpo_trace.demo.tiny_training import Command
from lab import site_packages
from lab.needs import installation
from lab.ray_job import ray_environment, ray_python
from lab.scenario import Job
from lab.swift_job import tiny_model

COMPLETIONS_PER_STEP = 16
_TRAINING_ROWS, _EVALUATION_ROWS = 64, 4
_ACTOR_ROLLOUT = {
    "model.use_remove_padding": "false",
    "model.enable_gradient_checkpointing": "false",
    "actor.strategy": "fsdp2",
    "actor.optim.lr": 3e-3,
    "actor.ppo_mini_batch_size": 2,
    "actor.ppo_micro_batch_size_per_gpu": 2,
    "actor.use_kl_loss": "true",
    "ref.log_prob_micro_batch_size_per_gpu": 8,
    "rollout.name": "plain",
    "rollout.n": 4,
    "rollout.log_prob_micro_batch_size_per_gpu": 8,
    # Each actor imports torch and verl, so there is one of each kind.
    "rollout.tensor_model_parallel_size": 2,
    "rollout.agent.num_workers": 1,
}
_ALWAYS = {
    **{f"actor_rollout_ref.{name}": value for name, value in _ACTOR_ROLLOUT.items()},
    "+actor_rollout_ref.model.override_config.attn_implementation": "sdpa",
    "+ray_kwargs.ray_init.include_dashboard": "false",
    "algorithm.adv_estimator": "grpo",
    "data.train_batch_size": 4,
    "data.max_prompt_length": 96,
    "data.max_response_length": 8,
    "data.dataloader_num_workers": 0,
    "data.seed": 0,
    "reward.num_workers": 1,
    "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
    "trainer.device": "cpu",
    "trainer.nnodes": 1,
    "trainer.n_gpus_per_node": 2,
    "trainer.logger": "[console,file]",
    "trainer.val_before_train": "false",
}
_ENVIRONMENT = {
    "VERL_USE_EXTERNAL_MODULES": "verl_cpu",
    "VERL_ENGINE_DEVICE": "cuda",  # verl lists its FSDP engine for accelerators alone.
    "TORCHDYNAMO_DISABLE": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
METRICS_FILE = "metrics.jsonl"


def grpo(
    faults: str = "",
    *,
    steps: int = 6,
    reward: str = "ask_scorer",
    is_repeatable: bool = False,
    options: Mapping[str, object] | None = None,
) -> Job:
    """`faults` are those of the program `verl_faults`, and `reward` is of `verl_rewards`. `options` override ours."""

    @contextmanager
    def job(work: Path) -> Iterator[Command]:
        chosen = {
            **_ALWAYS,
            "actor_rollout_ref.model.path": tiny_model(installation("swift"), work),
            "data.train_files": _dataset(work / "train.jsonl", _TRAINING_ROWS),
            "data.val_files": _dataset(work / "validation.jsonl", _EVALUATION_ROWS),
            "reward.custom_reward_function.path": work / "verl_rewards.py",
            "reward.custom_reward_function.name": reward,
            "trainer.total_training_steps": steps,
            "trainer.default_local_dir": work / "out",
            "hydra.run.dir": work / "hydra",
            **(options or {}),
        }
        if is_repeatable:
            chosen["trainer.v1.sampler.custom_sampler.path"] = work / "verl_sampler.py"
            chosen["trainer.v1.sampler.custom_sampler.name"] = "InOrder"
        argv = (str(ray_python()), "-m", "verl.trainer.main_ppo", *(f"{name}={each}" for name, each in chosen.items()))
        own = {
            "FAULTS": faults,
            "HF_DATASETS_CACHE": str(work / "cache"),
            "VERL_FILE_LOGGER_PATH": str(work / METRICS_FILE),
        }
        site_packages.install_for_actors(work)
        with ray_environment() as ray:
            yield Command(argv, {**ray, **_ENVIRONMENT, **site_packages.install(work, "verl_cpu"), **own})

    return job


def _dataset(path: Path, rows: int) -> Path:
    with path.open("w") as file:
        for index in range(rows):
            left, right = divmod(index, 8)
            row = {
                "data_source": "sums",
                "prompt": [{"role": "user", "content": f"What is {left} plus {right}?"}],
                "reward_model": {"ground_truth": str(left + right)},
                "extra_info": {"index": index},
            }
            print(json.dumps(row), file=file)
    return path
