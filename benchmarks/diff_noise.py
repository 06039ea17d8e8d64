"""How often `diff` takes noise for a difference, and how often it finds a planted one, on simulated pairs of runs.

python -m benchmarks.diff_noise [--pairs 200] [--seed 0]
"""

import argparse
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from grpo_trace.ui.diff.learning import compare_signal
from grpo_trace.ui.diff.times import compare_times
from grpo_trace.ui.summary.figures import LeftOut, PhaseCost, RoleTimes

LENGTHS = (10, 30, 200, 1000)
SHARES = {"rollout": 0.55, "reward": 0.1, "logprobs": 0.07, "forward": 0.08, "backward": 0.16, "optimizer": 0.04}
_GENERATING = ("rollout", "reward")


@dataclass(frozen=True)
class Job:
    """What two runs of one job share."""

    steps: int
    seconds: float
    memory: float
    """The correlation of the machine's load from step to step."""
    load: float
    cycle: int
    save_every: int
    scorer_tail: float
    factors: dict[str, float] = field(default_factory=dict)
    rate: float = 1.0


def some_job(random: np.random.Generator, steps: int) -> Job:
    cycle = int(random.choice([1, 1, 2, 4])) if steps > 10 else 1
    memory, load = float(random.choice([0, 0.5, 0.9, 0.98])), float(random.choice([0.02, 0.05, 0.15]))
    seconds, tail = float(random.choice([1, 10, 60])), float(random.choice([0, 0.03]))
    return Job(steps, seconds, memory, load, cycle, int(random.choice([20, 50, 100])), tail)


def _wandering(random: np.random.Generator, count: int, memory: float) -> np.ndarray:
    values = random.normal(size=count)
    for place in range(1, count):
        values[place] = memory * values[place - 1] + np.sqrt(1 - memory**2) * values[place]
    return values


def times_of(job: Job, random: np.random.Generator, more_steps: int = 0) -> RoleTimes:
    """Completions grow, the first steps may compile, a few steps are spikes, and the machine's speed wanders."""
    growth, job = 0.5 / job.steps, replace(job, steps=job.steps + more_steps)
    steps = np.arange(1, job.steps + 1)
    machine = np.exp(job.load * _wandering(random, job.steps, job.memory) + random.normal(0, 0.015))
    phases = {}
    for name, share in SHARES.items():
        noise = 0.2 if name in _GENERATING else 0.05
        times = job.seconds * share * machine * np.exp(noise * _wandering(random, job.steps, 0.3))
        times *= job.factors.get(name, 1.0) * np.where(random.random(job.steps) < 0.003, 8, 1)
        if name == "rollout":
            times *= 1 + growth * steps
        if name == "reward":
            times *= np.where(random.random(job.steps) < job.scorer_tail, 10, 1)
        if name == "forward" and random.random() < 0.5:
            times[:2] *= 20
        cycle = job.cycle if name in _GENERATING else 1
        phases[name] = {
            int(step): float(time * cycle) for step, time in zip(steps[::cycle], times[::cycle], strict=True)
        }
    for name, every in (("checkpoint", job.save_every), ("evaluate", 25)):
        at = {*range(every, job.steps + 1, every), job.steps}
        phases[name] = {step: 3 * job.seconds * float(random.lognormal(0, 0.3)) for step in at}
    by_step = {int(step): sum(each.get(step, 0.0) for each in phases.values()) for step in steps}
    costs = [PhaseCost(name, 0.0, 0.0, 0.0, 0.0, each) for name, each in phases.items()]
    return RoleTimes(None, 1, job.steps, None, None, costs, by_step, [], LeftOut())


def curves_of(job: Job, random: np.random.Generator) -> tuple[dict[int, float], dict[int, float]]:
    """The reward and the KL. Each seed learns at a slightly different pace."""
    progress = np.arange(1, job.steps + 1) / job.steps * job.rate * random.lognormal(0, 0.08)
    reward = 0.2 + 0.6 * (1 - np.exp(-2 * progress)) + 0.05 * _wandering(random, job.steps, min(job.memory, 0.9))
    kl = 0.05 * progress**1.5 * np.exp(0.3 * _wandering(random, job.steps, min(job.memory, 0.9)))
    return dict(enumerate(reward.tolist(), 1)), dict(enumerate(kl.tolist(), 1))


def outcomes(job: Job, random: np.random.Generator) -> dict[str, bool]:
    def speed(other: Job) -> tuple[str, str | None]:
        change = compare_times(first, times_of(other, random))
        return change.verdict, change.phase

    def levels(other: Job) -> list[str]:
        pairs = zip(curves, curves_of(other, random), (False, True), strict=True)
        return [compare_signal("", a, b, is_kl).verdict for a, b, is_kl in pairs]

    first, curves = times_of(job, random), curves_of(job, random)
    same = compare_times(first, times_of(job, random, int(random.integers(job.steps))))
    alike, slower = levels(job), levels(replace(job, rate=1 / 3))
    return {
        "same job: slower or faster": same.verdict in ("slower", "faster"),
        "same job: a phase is marked": any(each.differs for each in same.phases + same.occasional),  # type: ignore[operator]
        "same job: not sure": same.verdict == "unclear",
        "same job: the reward differs": alike[0] in ("higher", "lower"),
        "same job: the KL differs": alike[1] in ("higher", "lower"),
        "same job: not sure of the reward": alike[0] == "unclear",
        "same job: not sure of the KL": alike[1] == "unclear",
        "reward twice as slow: named": speed(replace(job, factors={"reward": 2})) == ("slower", "reward"),
        "reward 4 times as slow: named": speed(replace(job, factors={"reward": 4})) == ("slower", "reward"),
        "rollout 30% slower: named": speed(replace(job, factors={"rollout": 1.3})) == ("slower", "rollout"),
        "a save every 3 steps: named": speed(replace(job, save_every=3)) == ("slower", "checkpoint"),
        "all 50% slower: no phase named": speed(replace(job, factors=dict.fromkeys(SHARES, 1.5))) == ("slower", None),
        "a third of the rate: lower reward": slower[0] == "lower",
        "a third of the rate: lower KL": slower[1] == "lower",
    }


def shares(steps: int, pairs: int, seed: int) -> dict[str, float]:
    random = np.random.default_rng([seed, steps])
    counts: Counter[str] = Counter()
    for _ in range(pairs):
        counts.update({name: int(is_so) for name, is_so in outcomes(some_job(random, steps), random).items()})
    return {name: count / pairs for name, count in counts.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    columns = [shares(steps, options.pairs, options.seed) for steps in LENGTHS]
    print(f"{'steps':36}", *(f"{steps:>6}" for steps in LENGTHS))
    for name in columns[0]:
        print(f"{name:36}", *(f"{column[name]:6.1%}" for column in columns))


if __name__ == "__main__":
    main()
