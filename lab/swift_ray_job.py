"""Scenarios' jobs of `megatron rlhf --use_ray true` on the CPU, with Megatron Core and vLLM in actors."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import yaml

from grpo_trace.demo.tiny_training import Command, training_command
from grpo_trace.frameworks.settings import parse_flags
from lab import site_packages, vllm_job
from lab.megatron_job import COMPLETIONS_PER_RANK, ON_A_CPU, ONLY_TRANSFORMERS
from lab.needs import installation
from lab.ray_job import ray_environment
from lab.scenario import Job
from lab.swift_job import tiny_model

_OF_TORCHRUN = ("NPROC_PER_NODE", "MASTER_ADDR", "MASTER_PORT", "CUDA_VISIBLE_DEVICES")


def grpo(
    *, ranks: int = 1, steps: int = 6, plugins: tuple[str, ...] = (), variables: Mapping[str, str] | None = None
) -> Job:
    """Each rank shares its place with an engine. The reward asks the scorer."""

    @contextmanager
    def job(work: Path) -> Iterator[Command]:
        swift = installation("megatron")
        original = tiny_model(swift, work, vllm_job.NARROWEST_WIDTH)
        model = shutil.copytree(original, work / "Qwen2-0.5B-Instruct")  # An engine knows its type only by this name.
        engine = vllm_job.environment(work, original)
        site_packages.install(work, "megatron_cpu")
        site_packages.install_for_actors(work, "megatron_start", "swift_ray_start")
        usual = training_command(swift, work, model=model)
        flags = {name: yaml.safe_load(values[-1]) for name, values in parse_flags(usual.argv).items()}
        flags |= {name: yaml.safe_load(str(value)) for name, value in ON_A_CPU.items() if name != "vllm_mode"}
        output_dir = flags.pop("output_dir")
        config = {
            **{name: value for name, value in flags.items() if name not in ONLY_TRANSFORMERS},
            "external_plugins": [str(work / f"{plugin}.py") for plugin in ("reward", *plugins)],
            "reward_funcs": ["scorer"],
            "train_iters": steps,
            "global_batch_size": 2 * COMPLETIONS_PER_RANK,
            "use_vllm": True,
            "colocate_groups": [["train", "rollout"]],
            "sleep_level": 0,
            "offload_model": False,
            "train": {"gpus": ranks, "output_dir": output_dir, "save_steps": 3},
            "rollout": {"gpus": ranks, "vllm_enforce_eager": True, "vllm_max_model_len": 512},
        }
        (work / "ray.yaml").write_text(json.dumps(config))
        argv = (
            str(swift.executable.with_name("megatron")),
            "rlhf",
            "--use_ray",
            "true",
            "--config",
            f"{work}/ray.yaml",
        )
        own = {name: value for name, value in usual.environment.items() if name not in _OF_TORCHRUN}
        own |= {"PYTORCH_JIT": "0", "SWIFT_RAY_WEIGHT_BUCKET_MB": "8", **(variables or {})}
        with ray_environment(ranks) as ray:
            yield Command(argv, {**own, **engine, **ray})

    return job
