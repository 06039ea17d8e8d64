"""A rank without torch that saves once, and then works as `worker.py` does. Given a checkpoint, it only says which."""

import os
import runpy
import sys
from pathlib import Path

RANK = os.environ.get("RANK", "0")

if path := os.environ.get("GRPO_TRACE_RESUME_FROM"):
    Path(f"resumed-{RANK}").write_text(path)
    sys.exit()
if RANK == "0":
    Path("state-7").write_text("weights")
    sys.grpo_trace_checkpoint("state-7", 7)
runpy.run_path(str(Path(__file__).with_name("worker.py")))
