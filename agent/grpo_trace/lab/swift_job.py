"""Scenarios' jobs that train the tiny model with real ms-swift."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from grpo_trace.lab.needs import installation
from grpo_trace.lab.scenario import Job
from grpo_trace.lab.tiny.command import Command, Swift, ensure_model, training_command

MODELS_VARIABLE = "GRPO_TRACE_TEST_MODELS"


def tiny_model(swift: Swift, work: Path, width: int = 32) -> Path:
    """Made anew for each run, unless a variable names a folder to keep it in."""
    name = f"model-{hashlib.sha256(bytes(swift.executable)).hexdigest()[:8]}-{width}"
    return ensure_model(swift, Path(os.environ.get(MODELS_VARIABLE, work)) / name, width)


def grpo(
    plugins: Sequence[str] = ("reward",),
    rewards: Sequence[str] = ("scorer",),
    *,
    need: str = "swift",
    steps: int = 8,
    ranks: int = 2,
    extra: Sequence[str] = (),
) -> Job:
    """`plugins` are the names of programs."""

    @contextmanager
    def job(work: Path) -> Iterator[Command]:
        swift = installation(need)
        files = [work / f"{plugin}.py" for plugin in plugins]
        model = tiny_model(swift, work)
        yield training_command(
            swift, work, model=model, plugins=files, rewards=rewards, steps=steps, ranks=ranks, extra=extra
        )

    return job
