"""What the probe adds to one call of a Ray actor, in the caller and in the actor. It needs root and `.venv-verl`.

usage: python -m benchmarks.remote_call_cost [--pairs 200]

One traced job makes real calls, each with its `ray.get`. Turns with and without the hooks alternate, and each side is
timed by the CPU time of its working thread. The figure is the median difference between the two turns of a pair.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

from grpo_trace.demo.traced_job import GRPO_TRACE
from lab.network import lone_machine
from lab.ray_job import ray_environment, ray_python

JOB = Path(__file__).with_name("remote_call_job.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    pairs = parser.parse_args().pairs
    with lone_machine() as machine, machine.entered(), ray_environment() as ray, tempfile.TemporaryDirectory() as work:
        command = [*GRPO_TRACE, "--", ray_python(), JOB, str(pairs)]
        subprocess.run(command, cwd=work, env={**os.environ, **ray}, check=True)


if __name__ == "__main__":
    main()
