"""TRL's own GRPO trainer on a file, with an async reward that returns its scores as they finish."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from broken_rewards import as_they_return
from datasets import load_dataset
from trl import GRPOConfig, GRPOTrainer

folder = Path(f"data-{os.environ['RANK']}")
folder.mkdir()
rows = folder / "rows.jsonl"
rows.write_text("".join(json.dumps({"prompt": f"What is {number} plus 1?"}) + "\n" for number in range(48)))
prompts = load_dataset("json", data_files=str(rows), split="train", cache_dir=str(folder))
on_cpu: dict[str, Any] = {"use_cpu": True, "ddp_backend": "gloo", "bf16": False, "gradient_checkpointing": False}
config = GRPOConfig(
    "out", per_device_train_batch_size=4, num_generations=4, max_completion_length=8, max_steps=12, **on_cpu
)
GRPOTrainer(sys.argv[1], as_they_return, config, prompts).train()
