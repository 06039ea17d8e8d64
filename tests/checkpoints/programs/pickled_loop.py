"""A loop without torch that saves each step in a pickle, and waits until the agent has stored its last save.

`DIE_AT` lists the steps after which it dies, each once. With `SPOILS` it first damages that save where nobody sees it.
"""

import os
import pickle
import signal
import sys
import time
from pathlib import Path

from grpo_trace_probe.training import TRAINING


def wait_until(condition):
    while not condition():
        sys.grpo_trace_progress()
        time.sleep(0.05)


done = 0
if path := os.environ.get("GRPO_TRACE_RESUME_FROM"):
    with open(path, "rb") as file:
        done = pickle.load(file)
print(done, flush=True)
for step in range(done + 1, 7):
    TRAINING.begin_step(step + 1)
    saved, mark = Path(f"step-{step}.pickle"), Path(f"died-at-{step}")
    saved.write_bytes(pickle.dumps(step))
    sys.grpo_trace_checkpoint(saved, step)
    if str(step) in os.environ.get("DIE_AT", "").split() and not mark.exists():
        mark.touch()
        offer = Path(os.environ["GRPO_TRACE_JOURNALS"], "last-good-checkpoint.json")
        wait_until(lambda: offer.exists() and saved.name in offer.read_text())  # noqa: B023
        if os.environ.get("SPOILS"):
            status = saved.stat()
            saved.write_bytes(b"?" * status.st_size)
            os.utime(saved, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.kill(os.getpid(), signal.SIGKILL)
