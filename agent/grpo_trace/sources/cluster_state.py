"""Asks a Ray cluster what it has and what is pending, from a process of its own, so that the job cannot be held up."""

import os
import subprocess
from pathlib import Path

import msgspec
import psutil

from grpo_trace import frameworks
from grpo_trace_model.base import Unavailable
from grpo_trace_model.clusters import ClusterAddress, ClusterState

_SCRIPT = Path(frameworks.__file__).with_name(frameworks.RUNTIME_NODE.script)


def read_cluster(cluster: ClusterAddress, pid: int, seconds: float) -> ClusterState | Unavailable:
    """With the environment of the job's process `pid`, which says how Ray connects. Without ours it gets no probe."""
    try:
        member = psutil.Process(pid)
        environment, user, group = member.environ(), member.uids().real, member.gids().real
        is_anothers = user != os.geteuid()  # Then its Python must not run with our rights.
        done = subprocess.run(
            [cluster.python, "-c", _SCRIPT.read_text(), cluster.address],
            env={name: value for name, value in environment.items() if not name.startswith("GRPO_TRACE_")},
            cwd="/",
            user=user if is_anothers else None,
            group=group if is_anothers else None,
            extra_groups=() if is_anothers else None,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
            check=True,
        )
        return msgspec.json.decode(done.stdout.rstrip().rpartition(b"\n")[2], type=ClusterState)
    except subprocess.TimeoutExpired:
        return Unavailable("timeout")
    except (psutil.Error, OSError, subprocess.CalledProcessError, msgspec.DecodeError) as error:
        return Unavailable("failed", type(error).__name__)
