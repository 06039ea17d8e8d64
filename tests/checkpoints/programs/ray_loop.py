"""A driver whose actor resumes, saves one more step, and says where it began. With `FAILS` its first step fails."""

import os
import sys
from pathlib import Path

import ray


@ray.remote
class Trainer:
    def train(self, folder):
        path = os.environ.get("GRPO_TRACE_RESUME_FROM")
        step = int(Path(path).read_text()) + 1 if path else 1
        saved = Path(folder, f"step-{step}")
        saved.write_text(str(step))
        sys.grpo_trace_checkpoint(saved, step)
        if os.environ.get("FAILS") and not path:
            raise RuntimeError("a kernel failed")
        return os.path.basename(path or "nothing")


ray.init(include_dashboard=None if "RAY_ADDRESS" in os.environ else False, runtime_env={})
trainer = Trainer.remote()
print(ray.get(trainer.train.remote(os.getcwd())))
