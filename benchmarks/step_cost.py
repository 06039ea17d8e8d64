"""What tracing adds to a step of real ms-swift GRPO, and what the sidecar and the run directory take meanwhile.

Bare and traced runs alternate. There is one rank, so that a core is left for us, as on a GPU node.

python benchmarks/step_cost.py [--pairs N] [--steps N] [--tokens N]
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from grpo_trace.lab import programs
from grpo_trace.lab.needs import installation
from grpo_trace.lab.scorer import answers, serving
from grpo_trace.lab.swift_job import tiny_model
from grpo_trace.lab.tiny.command import Command, training_command

WARM_UP_STEPS = 3
BYTES_A_STEP, BYTES_AN_HOUR = 2_000, 200_000


@dataclass(frozen=True)
class Sample:
    time: float
    cpu: float
    memory: int


@dataclass(frozen=True)
class Run:
    step: float
    """The median, in seconds."""
    samples: dict[str, list[Sample]]
    seconds: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=200, help="of a completion, which sets the length of a step")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        shutil.copytree(Path(programs.__file__).parent, work, dirs_exist_ok=True)
        swift = installation("swift")
        extra = ("--max_completion_length", str(arguments.tokens), "--max_length", "512", "--learning_rate", "0")
        options = {"plugins": [work / "reward.py"], "rewards": ["scorer"], "steps": arguments.steps, "ranks": 1}
        command = training_command(swift, work, model=tiny_model(swift, work, 128), extra=extra, **options)
        pairs = []
        for number in range(arguments.pairs):
            tracer = [sys.executable, "-m", "grpo_trace", "--run-dir", str(work / f"run{number}"), "--"]
            order = ([], tracer) if number % 2 else (tracer, [])
            runs = {bool(prefix): _run(prefix, command) for prefix in order}
            pairs.append((runs[False], runs[True]))
        stored = median(_size(work / f"run{number}") for number in range(arguments.pairs))
    _print(pairs, stored, arguments.steps)


def _run(prefix: list[str], command: Command) -> Run:
    """The scorer's clock times the steps, the same way with and without tracing."""
    requests: list[float] = []
    samples: dict[str, list[Sample]] = {"sidecar": [], "agent": []}

    def behaviour(rank, count):
        requests.append(time.monotonic())
        return answers(rank, count)

    began = time.monotonic()
    with serving(behaviour, lambda: None) as url:
        environment = {**os.environ, **command.environment, "SCORER_URL": url}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        job = subprocess.Popen([*prefix, *command.argv], env=environment, **quiet)
        while job.poll() is None:
            time.sleep(1)
            if len(requests) > WARM_UP_STEPS and time.monotonic() - requests[-1] < 2:
                _sample(job.pid, samples)
    if job.returncode:
        sys.exit(f"the job ended with {job.returncode}")
    return Run(median(b - a for a, b in pairwise(requests[WARM_UP_STEPS:])), samples, time.monotonic() - began)


def _sample(root: int, samples: dict[str, list[Sample]]) -> None:
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(root).children(recursive=True):
            for role in samples.keys() & process.cmdline():
                # With the children that it has reaped, which are its py-spy runs.
                cpu = sum(process.cpu_times()[: 4 if role == "sidecar" else 2])
                samples[role].append(Sample(time.monotonic(), cpu, process.memory_info().rss))


def _size(run_dir: Path) -> int:
    return sum(file.stat().st_size for file in run_dir.rglob("*") if file.is_file())


def _print(pairs: list[tuple[Run, Run]], stored: float, steps: int) -> None:
    ratios = sorted(traced.step / bare.step for bare, traced in pairs)
    bare_steps = sorted(bare.step for bare, _ in pairs)
    print(f"bare step         {median(bare_steps):.3f} s ({bare_steps[0]:.3f} to {bare_steps[-1]:.3f})")
    print(f"traced / bare     {median(ratios):.4f} ({ratios[0]:.4f} to {ratios[-1]:.4f}), {len(pairs)} pairs")
    for role in ("sidecar", "agent"):
        series = [traced.samples[role] for _, traced in pairs if len(traced.samples[role]) > 1]
        share = median((s[-1].cpu - s[0].cpu) / (s[-1].time - s[0].time) for s in series)
        memory = max(sample.memory for s in series for sample in s)
        print(f"{role:18}{share:.2%} of a core, {memory / 1e6:.0f} MB resident")
    seconds = median(traced.seconds for _, traced in pairs)
    budget = BYTES_A_STEP * steps + BYTES_AN_HOUR * seconds / 3600
    print(f"run directory     {stored:,.0f} bytes, {steps} steps, {seconds:.0f} s: {stored / budget:.2f} of its budget")


if __name__ == "__main__":
    main()
