"""Applies the report's advice to real ms-swift, and compares the predicted saving with the one in the trainer's log.

python -m benchmarks.savings [TOPIC...] [--keep FOLDER]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from grpo_trace.demo.tiny_training import nearest_swift
from grpo_trace.ui.summary.figures import Advice
from grpo_trace.ui.summary.run import summarise
from lab.judged_job import judged_job, logged
from lab.swift_job import tiny_model

STEPS, SAVE_STEPS, JUDGE_SECONDS = 16, 4, 0.5
SLOWNESS = {"scorer_serial": "serial", "scorer_tail": "tail", "one_rank": "rank", "checkpoint": "disk"}
"""By topic of advice. One job has them all, and each is removed by itself."""


def train(work: Path, model: Path, judge_seconds: float, slowness: Sequence[str], extra: Sequence[str]) -> float:
    """Seconds per step, by the trainer's own clock."""
    with judged_job(nearest_swift(), model, work, STEPS, judge_seconds, slowness, extra) as command:
        traced = [Path(sys.executable).with_name("grpo-trace"), "--run-dir", work / "run", "--", *command.argv]
        subprocess.run(traced, env=os.environ | command.environment, check=True, capture_output=True)
    return float(logged(work, "train_runtime")[0]["train_runtime"]) / STEPS


def advice_on(work: Path, topic: str) -> Advice:
    [advice] = (each for each in summarise([work / "run"]).advice if each.topic == topic)
    return advice


def tell(advice: Advice, before: float, after: float) -> None:
    figures = f"predicted {advice.seconds:.2f} s ({advice.basis}), saved {before - after:.2f} s of {before:.2f} s"
    print(f"{advice.topic:14}{figures}", flush=True)


def planted_slowness(folder: Path, model: Path, topics: Sequence[str]) -> None:
    def saving_every(steps: int) -> tuple[str, ...]:
        return "--save_strategy", "steps", "--save_steps", str(steps)

    everything = list(SLOWNESS.values())
    before = train(folder / "slow", model, JUDGE_SECONDS, everything, saving_every(SAVE_STEPS))
    for topic in topics:
        if topic == "checkpoint":
            slowness, flags = everything, saving_every(2 * SAVE_STEPS)
        else:
            slowness, flags = [each for each in everything if each != SLOWNESS[topic]], saving_every(SAVE_STEPS)
        tell(advice_on(folder / "slow", topic), before, train(folder / topic, model, JUDGE_SECONDS, slowness, flags))


def long_tail(folder: Path, model: Path) -> None:
    """With a bias towards the end token, the lengths are geometric. A rate of 0 keeps them so."""
    biased = shutil.copytree(model, folder / "biased")
    path = biased / "generation_config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"sequence_bias": [[[config["eos_token_id"]], 2.0]]}))

    def limited_to(tokens: str) -> tuple[str, ...]:
        sampling = "--per_device_train_batch_size", "16", "--learning_rate", "0", "--top_k", "320", "--top_p", "1"
        return *sampling, "--max_completion_length", tokens

    before = train(folder / "long", biased, 0.0, (), limited_to("380"))
    advice = advice_on(folder / "long", "long_tail")
    limit = advice.text.partition("Limit the length to ")[2].split()[0]
    tell(advice, before, train(folder / "long_tail", biased, 0.0, (), limited_to(limit)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", help=f"of {', '.join(SLOWNESS)} and long_tail; by default all")
    parser.add_argument("--keep", type=Path, help="a new folder in which the runs stay")
    arguments = parser.parse_args()
    topics = arguments.topics or [*SLOWNESS, "long_tail"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).absolute()
        model = tiny_model(nearest_swift(), folder)
        if planted := [topic for topic in topics if topic in SLOWNESS]:
            planted_slowness(folder, model, planted)
        if "long_tail" in topics:
            long_tail(folder, model)


if __name__ == "__main__":
    main()
