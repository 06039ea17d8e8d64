import contextlib
import json
import os
import textwrap

import psutil
import pytest

from grpo_trace.cli.attach import judge
from grpo_trace.sources.attach.job import find_job
from grpo_trace.sources.attach.watching import watch
from tests.collectors.conftest import PRELUDE, starter
from tests.support.jobs import grpo_trace
from tests.support.waiting import wait_for

# It has the name and the variables of torchrun, and its ranks find a `barrier` where torch has its own.
LAUNCHER = """
import os, subprocess, sys
script, ranks, world, port = sys.argv[1:]
place = {"WORLD_SIZE": world, "LOCAL_WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
started = [
    subprocess.Popen([sys.executable, "-S", script], env=os.environ | place | {"RANK": str(n), "LOCAL_RANK": str(n)})
    for n in range(int(ranks))
]
[rank.wait() for rank in started]
"""
C10D = "import threading\ndef barrier():\n    lock = threading.Lock(); lock.acquire(); lock.acquire()\n"
RANK = "from torch.distributed.distributed_c10d import barrier\nRANK = int(os.environ['RANK'])\n"


@pytest.fixture
def start(tmp_path):
    with starter(tmp_path) as start:
        yield start


@pytest.fixture
def launch(tmp_path, start):
    """Starts a shell, a launcher below it and the ranks, and returns once each rank has called `say` and is asleep."""
    library = tmp_path / "site-packages" / "torch" / "distributed"
    library.mkdir(parents=True)
    (library / "distributed_c10d.py").write_text(C10D)
    (tmp_path / "torchrun").write_text(LAUNCHER)

    def launch(source, ranks=2, world=None, ports=(29500,), sleeps=True):
        (tmp_path / "train.py").write_text(PRELUDE + RANK + textwrap.dedent(source))
        jobs = " & ".join(f'"$0" -S ./torchrun train.py {ranks} {world or ranks} {port}' for port in ports)
        shell = start(
            f"os.execv('/bin/sh', ['sh', '-c', {jobs + '; wait'!r}, sys.executable])",
            ready=False,
            env=os.environ | {"PYTHONPATH": str(tmp_path / "site-packages")},
        )
        shell.ranks = sorted(shell.said() for _ in range(ranks * len(ports)))
        if sleeps:
            wait_until_asleep(shell.pid)
        return shell

    return launch


def wait_until_asleep(*tops):
    """A process that is still on its way to its wait would be seen to make progress."""

    def threads():
        roots = list(map(psutil.Process, tops))
        members = [*roots, *(child for root in roots for child in root.children(recursive=True))]
        found = [psutil.Process(thread.id) for member in members for thread in member.threads()]
        return [(each.status(), each.num_ctx_switches()) for each in found]

    def is_asleep():
        with contextlib.suppress(psutil.NoSuchProcess):
            before = threads()
            return before == threads() and all(state not in ("running", "disk-sleep") for state, _ in before)

    wait_for(is_asleep, "the job to fall asleep")


def answer_on(pid, seconds=2):
    return judge(watch(find_job(pid), seconds))


def attach(pid, *options, **variables):
    done = grpo_trace("attach", str(pid), "--for", "2", *options, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if "--json" in options else done.stdout
