"""The toy training under `--restarts`, on one or two nodes, and what must hold of it afterwards."""

import fcntl
import hashlib
import sys
from collections import defaultdict
from pathlib import Path

from grpo_trace_model.observations import Heartbeat
from grpo_trace_model.restarts import JobRestarted

PROGRAMS = Path(__file__).with_name("programs")
TOKEN = {"GRPO_TRACE_TOKEN": "the-token-of-this-test"}


def command(port, node=0, nodes=1, address="127.0.0.1"):
    """Two ranks in all."""
    place = (f"--nnodes={nodes}", f"--node-rank={node}", f"--nproc-per-node={2 // nodes}")
    master = (f"--master-addr={address}", f"--master-port={port}")
    return [sys.executable, PROGRAMS / "torchrun", *place, *master, PROGRAMS / "train.py"]


def order(folder, *faults):
    """Each is a rank, a step and a fault."""
    (folder / "orders").mkdir(parents=True, exist_ok=True)
    for number, (rank, step, fault) in enumerate(faults):
        (folder / "orders" / f"{number}-{rank}-{step}-{fault}").touch()


def release(*nodes):
    """While the file `hold` exists, the job stays in step 2. On a busy machine it could end before it is watched."""

    def watched():
        return {beat.pid for node in nodes for beat in node.stored(Heartbeat) if beat.step}

    nodes[0].wait_for(lambda: len(watched()) == 2, "both ranks")
    (nodes[0].folder / "hold").unlink()


def launches(folder, node=0):
    """The name of the checkpoint that each was given."""
    files = sorted(folder.glob(f"launch-*-node-{node}"), key=lambda file: int(file.name.split("-")[1]))
    return [Path(file.read_text()).name for file in files]


def has_the_right_result(folder, steps):
    weights = bytes(16)
    for step in range(1, steps + 1):
        weights = hashlib.md5(weights + bytes([step % 256])).digest()
    return [file.read_bytes() for file in folder.glob("result-*")] == [weights] * 2


def seconds_to_launch(job):
    """From each decision, on the clock of a node that is the hub."""
    return [each.time - each.plan.restart.decided for each in job.stored(JobRestarted)]


def harm(folder):
    """What must never happen, whatever else does."""
    found = [file.name for file in folder.glob("overlap-*")]
    found += [f"a process of {file.name} is left" for file in folder.glob("launch-*") if _is_held(file)]
    lines = (folder / "saved").read_text().splitlines() if (folder / "saved").exists() else []
    saved = {Path(path).name: bytes.fromhex(weights) for path, weights in map(str.split, lines)}
    for name, weights in saved.items():
        if [file.read_bytes() for file in (folder / "checkpoints" / name).iterdir()] != [weights] * 2:
            found.append(f"{name} was changed")
    given = defaultdict(set)
    for file in folder.glob("launch-*"):
        given[file.name.split("-")[1]].add(Path(file.read_text()).name)
    found += [f"the nodes resumed from {names}" for names in given.values() if len(names) > 1]
    unfit = (name for names in given.values() for name in names if name and saved.get(name, b"nan").startswith(b"nan"))
    return found + [f"it resumed from the unfit {name}" for name in unfit]


def _is_held(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
