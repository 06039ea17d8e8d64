"""The files under deploy/, and their own tools."""

import subprocess
import sys
from pathlib import Path

from tests.support.jobs import PROGRAMS, WORKER
from tests.support.programs import require

DEPLOY = Path(__file__).parents[2] / "deploy"
PINNED_IMAGE = r".+:(v?\d+\.\d+\.\d+.*|.*swift\d+\.\d+\.\d+)"
_TORCHRUN = (
    '"$0" "$1" --nnodes $NNODES --node-rank $NODE_RANK --nproc-per-node 1 '
    '--master-addr $MASTER_ADDR --master-port $MASTER_PORT "$2"'
)


def training(worker=WORKER):
    """Starts a node's rank from the same variables as ms-swift does."""
    return ["sh", "-c", f"exec {_TORCHRUN}", sys.executable, str(PROGRAMS / "torchrun"), str(worker)]


def tool(name, *arguments, **variables):
    """Its output. It must succeed."""
    done = subprocess.run([require(name), *arguments], env=variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
