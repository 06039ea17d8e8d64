"""A loop without torch that names its checkpoints. `--to N` saves up to step N, and `--wait` then never ends."""

import argparse
import os
import sys
import threading
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="small")
parser.add_argument("--to", type=int, default=0)
parser.add_argument("--wait", action="store_true")
told = parser.parse_args()

path = os.environ.get("GRPO_TRACE_RESUME_FROM")
print(os.path.basename(path or "nothing"), flush=True)
for step in range(int(Path(path, "step").read_text()) + 1 if path else 1, told.to + 1):
    folder = Path(f"out/step-{step}")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "step").write_text(str(step))
    (folder / "weights").write_text(told.model)
    sys.grpo_trace_checkpoint(folder, step)
if told.wait:
    threading.Event().wait()
