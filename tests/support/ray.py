"""Real Ray, in a network namespace with loopback alone."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from lab.network import lone_machine
from lab.ray_job import ray_environment, ray_python
from tests.support.programs import skip_for_want


class Ray(NamedTuple):
    python: Path
    environment: dict[str, str]
    """To add to a job's own."""


def require_ray():
    if os.geteuid() != 0 or not ray_python().with_name("ray").exists():
        skip_for_want("Ray needs root, and .venv-verl or the environment named by GRPO_TRACE_TEST_VERL")


@contextlib.contextmanager
def on_loopback():
    """Meanwhile this thread is in the namespace, and so are the sockets and the processes that it makes."""
    require_ray()
    with lone_machine() as machine, machine.entered(), ray_environment() as environment:
        yield Ray(ray_python(), environment)
