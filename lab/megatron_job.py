"""Scenarios' jobs of `megatron rlhf`: real Megatron Core and colocated vLLM, on the CPU."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from grpo_trace.demo.tiny_training import Command, training_command
from grpo_trace.frameworks.settings import parse_flags
from lab import site_packages, vllm_job
from lab.learning_jobs import with_plugin
from lab.needs import installation
from lab.scenario import Job
from lab.swift_job import tiny_model

COMPLETIONS_PER_RANK = 4
ONLY_TRANSFORMERS = (
    *("max_steps", "use_cpu", "per_device_train_batch_size", "gradient_accumulation_steps", "gradient_checkpointing"),
    *("learning_rate", "save_strategy", "report_to", "use_vllm"),
)
_NEED_A_GPU = (
    *("padding_free", "masked_softmax_fusion", "bias_dropout_fusion", "bias_activation_fusion"),
    *("gradient_accumulation_fusion", "cross_entropy_loss_fusion"),
)
ON_A_CPU = {
    **dict.fromkeys(_NEED_A_GPU, "false"),
    "attention_backend": "unfused",
    "recompute_granularity": "none",
    "dataset_num_proc": 1,
    "vllm_mode": "colocate",
    "micro_batch_size": 2,
    "steps_per_generation": 1,
    "lr": 1e-3,
    "no_save_optim": "true",
    "no_save_rng": "true",
}


def grpo(
    *, tensor: int = 1, pipeline: int = 1, data: int = 1, reward: str = "letters", flags: Sequence[str] = ()
) -> Job:
    """With these sizes of parallelism, and a reward of the program `swift_rewards`. `flags` override ours."""

    @contextmanager
    def job(work: Path) -> Iterator[Command]:
        swift, ranks = installation("megatron"), tensor * pipeline * data
        model = tiny_model(swift, work, vllm_job.NARROWEST_WIDTH)
        variables = vllm_job.environment(work, model)
        site_packages.install_for_ranks(work, "megatron_start")
        shutil.move(work / "megatron_cpu.py", site_packages.folder(work))
        plugins = [site_packages.folder(work) / "vllm_cpu.py", work / "swift_rewards.py"]
        plugins.append(work / "megatron_collectives.py")
        usual = training_command(swift, work, model=model, plugins=plugins, rewards=[f"lab_{reward}"], ranks=ranks)
        given = parse_flags((*usual.argv, *vllm_job.ENGINE_FLAGS))
        chosen = {
            **{name: values[-1] for name, values in given.items() if name not in ONLY_TRANSFORMERS},
            **ON_A_CPU,
            "train_iters": 6,
            "tensor_model_parallel_size": tensor,
            "pipeline_model_parallel_size": pipeline,
            "global_batch_size": COMPLETIONS_PER_RANK * ranks,
            **{name: values[-1] for name, values in parse_flags(flags).items()},
        }
        argv = [str(swift.executable.with_name("megatron")), "rlhf"]
        for name, value in chosen.items():
            argv += f"--{name}", *str(value).split()
        yield Command(tuple(argv), {**usual.environment, **variables, "PYTORCH_JIT": "0"})

    return job


def flawed(flaw: str, rank: int, job: Job) -> Job:
    """`flaw` names a function of the program `megatron_flaws`."""

    @contextmanager
    def changed(work: Path) -> Iterator[Command]:
        with job(work) as command:
            yield with_plugin(command, work / "megatron_flaws.py", FLAW=flaw, FLAWED_RANK=str(rank))

    return changed
