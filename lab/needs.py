"""What a scenario needs beyond torch, and where that is found."""

import importlib.util
import os
import shutil
from pathlib import Path

from grpo_trace.demo.tiny_training import Swift, nearest_swift
from lab.confinement import own_memory_cgroup
from lab.scenario import Scenario

_VARIABLES = {need: f"GRPO_TRACE_TEST_{need.upper()}" for need in ("swift3", "swift33", "vllm", "megatron", "verl")}
_MADE_BY_SETUP = {need: Path(__file__).parents[1] / f".venv-{need}" for need in ("swift3", "verl")}
_WANTED = {
    "torch": "torch; in a clone of grpo-trace, run pip install -e '.[swift]'",
    "swift": "ms-swift; in a clone of grpo-trace, run pip install -e '.[swift]'",
    "swift3": f"an environment with ms-swift 3.12, named by {_VARIABLES['swift3']}",
    "swift33": f"an environment with ms-swift 3.3, named by {_VARIABLES['swift33']}",
    "vllm": f"an environment with ms-swift and vLLM, named by {_VARIABLES['vllm']}",
    "megatron": f"an environment with ms-swift, vLLM and Megatron Core, named by {_VARIABLES['megatron']}",
    "verl": f"root, and an environment with Ray and verl, made by `make setup` or named by {_VARIABLES['verl']}",
    "ray": f"root, and an environment with Ray, made by `make setup` or named by {_VARIABLES['verl']}",
    "gcc": "gcc",
    "root": "root, to mount a file system",
    "cgroup": "root and cgroup v1, to set a memory limit",
}


def installation(need: str) -> Swift:
    """`swift` is the one beside us, or else on PATH; the others are environments that a variable names."""
    if need in _VARIABLES:
        folder = os.environ.get(_VARIABLES[need]) or _MADE_BY_SETUP.get(need, "/nonexistent")
        return Swift(Path(folder).absolute() / "bin" / "swift")
    return nearest_swift()


def missing(scenario: Scenario) -> str | None:
    needs = scenario.needs if {"swift", "ray", *_VARIABLES}.intersection(scenario.needs) else ("torch", *scenario.needs)
    return next((_WANTED[need] for need in needs if not _is_met(need)), None)


def _is_met(need: str) -> bool:
    if need == "torch":
        return importlib.util.find_spec("torch") is not None
    if need == "cgroup":
        return own_memory_cgroup() is not None
    if need in ("ray", "verl"):
        return installation("verl").python.with_name("ray").exists() and os.geteuid() == 0
    if need == "gcc":
        return shutil.which("gcc") is not None
    return os.geteuid() == 0 if need == "root" else installation(need).executable.exists()
