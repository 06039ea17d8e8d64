"""A reward runs generated code in a child process, which waits for input."""

import os
import subprocess
import sys

from stage import RANK, plant
from training import steps

for step in steps():
    if step == 4 and RANK == 1:
        plant()
        subprocess.run([sys.executable, "-c", "input()"], stdin=os.pipe()[0], capture_output=True, check=False)
