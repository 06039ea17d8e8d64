"""The share of a step of real ms-swift GRPO that the training thread spends in the probe's hooks, counted directly.

Both are taken in that thread's CPU time, so a busy machine changes little, and waits make no step look longer.

python benchmarks/hook_time.py [--pretrained] [--steps N] [--tokens N] [--ranks N]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

from grpo_trace.lab import programs
from grpo_trace.lab.signal_jobs import pretrained, rewarded, with_plugin

WARM_UP_STEPS = 8  # The first round of fingerprints reads every weight.
SHOWN = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pretrained", action="store_true", help="a 135M model with LoRA, not the tiny one")
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--tokens", default="8", help="of a completion, which sets the length of a step")
    parser.add_argument("--ranks", default="2")
    arguments = parser.parse_args()
    steps, flags = arguments.steps, ("--max_completion_length", arguments.tokens, "--max_length", "512")
    job = pretrained(steps, flags) if arguments.pretrained else rewarded("letters", flags=flags, steps=steps)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        shutil.copytree(Path(programs.__file__).parent, work, dirs_exist_ok=True)
        timer = shutil.copy(Path(__file__).with_name("hook_timer.py"), work)
        with job(work) as command:
            traced = [sys.executable, "-m", "grpo_trace", "--", *with_plugin(command, Path(timer)).argv]
            environment = os.environ | command.environment | {"NPROC_PER_NODE": arguments.ranks}
            subprocess.run(traced, cwd=work, env=environment, check=True, capture_output=True)
        lines = (work / "hook-times.jsonl").read_text().splitlines()
    _print([json.loads(line) for line in lines[WARM_UP_STEPS:]])


def _print(steps: list[dict[str, Any]]) -> None:
    totals = [sum(step["spent"].values()) for step in steps]
    lengths = [step["step"] for step in steps]
    shares = sorted(total / length for total, length in zip(totals, lengths, strict=True))
    print(f"a step        {fmean(lengths) * 1000:8.2f} ms, {len(steps)} steps")
    print(f"in hooks      {fmean(totals) * 1000:8.2f} ms", end=": ")
    print(f"{sum(totals) / sum(lengths):.3%} ({shares[0]:.3%} to {shares[-1]:.3%})")

    def mean(column: str, name: str) -> float:
        return fmean(step[column].get(name, 0) for step in steps)

    names = {name for step in steps for name in step["spent"]}
    for name in sorted(names, key=lambda name: -mean("spent", name))[:SHOWN]:
        print(f"  {mean('spent', name) * 1000:6.3f} ms  {mean('calls', name):6.1f} calls  {name}")


if __name__ == "__main__":
    main()
