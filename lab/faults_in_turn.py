"""Jobs that take minutes to start, so that one run has several faults. A hang is released once it has been reported.

python -m lab.faults_in_turn NAME WORK [--record FOLDER]
"""

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from grpo_trace.demo.expected import Expected, alarms_among
from grpo_trace.demo.scorer import Answer, Behaviour
from grpo_trace.i18n.finding_text import describe
from grpo_trace.store.findings import read_changes, read_findings
from grpo_trace_model.findings import Finding
from lab import recording, runner, swift_ray_job, verl_job
from lab.needs import missing
from lab.scenario import Scenario

# A second finding for the same fault would come within this time.
_AFTERMATH_SECONDS = 3
_LONGEST_HANG_SECONDS = 90
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Fault:
    name: str
    step: int
    role: str
    expected: Expected

    def is_told_by(self, alarm: Finding) -> bool:
        text, expected = " ".join(describe(alarm).split()), self.expected
        is_placed = (alarm.role, alarm.ranks, alarm.step) == (self.role, expected.ranks, self.step)
        has_words = all(words in text for words in expected.mentions)
        return is_placed and expected.has_cause_of(alarm) and expected.has_line_of(alarm) and has_words


@dataclass(frozen=True)
class Series:
    scenario: Scenario
    faults: tuple[Fault, ...]
    hung_request: int | None = None
    """The scorer holds this one back, as the fault `scorer_hangs`."""

    def is_told_by(self, changes: Sequence[Finding]) -> bool:
        """There is one alarm for each fault, and no other."""
        alarms = alarms_among(changes)
        return len(alarms) == len(self.faults) and all(any(map(each.is_told_by, alarms)) for each in self.faults)


_VERL_FAULTS = (
    Fault("server_hangs", 3, "Server", Expected("stall", "unknown", (), "await free_slot.wait()")),
    Fault(
        "scorer_hangs",
        4,
        "RewardLoopWorker",
        Expected("stall", "scorer_silent", (), "requests.post(", ("ask_scorer", "/v1/score")),
    ),
    Fault(
        "rank_hangs",
        5,
        "actor_rollout_ref",
        Expected("stall", "unknown", (1,), "time.sleep(0.5)", ("forward", "in _spoil")),
    ),
    Fault(
        "nan_in_forward",
        6,
        "actor_rollout_ref",
        Expected("numerics", "non_finite_block", (1,), None, ("model.layers.1 ",)),
    ),
    Fault("rank_killed", 8, "actor_rollout_ref", Expected("crash", "killed", (1,), None, ("SIGKILL", "forward"))),
)
_SWIFT_FAULTS = (
    Fault("scorer_hangs", 3, "driver", Expected("stall", "scorer_silent", (), "requests.post(", ("/v1/score",))),
    Fault("error", 4, "default-train", Expected("crash", "exception", (0,), "hidden.view(7, 11)", ("RuntimeError",))),
)
_CONSTANT_REWARD = Expected("learning", "constant_reward", (), "async def has_no_error")
_EVALUATING_AND_SAVING = {"trainer.test_freq": 3, "trainer.save_freq": 3, "trainer.val_before_train": "true"}
_KILL = ("--on-stall", "kill")

SERIES = {
    "verl": Series(
        Scenario(
            "verl-faults",
            "a server, a scorer and a rank hang in turn; then a layer gives NaN, and a rank is killed",
            verl_job.grpo(
                " ".join(f"{fault.name}@{fault.step}" for fault in _VERL_FAULTS),
                steps=9,
                options={
                    "trainer.test_freq": 2,
                    "trainer.save_freq": 2,
                    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": 4,
                },
            ),
            _VERL_FAULTS[-1].expected,
            stall_after=30,
            needs=("verl", "swift"),
        ),
        _VERL_FAULTS,
        hung_request=int(3.5 * verl_job.COMPLETIONS_PER_STEP),
    ),
    "swift-ray": Series(
        Scenario(
            "swift-ray-faults",
            "the driver's scorer hangs; then a method of a training rank raises",
            swift_ray_job.grpo(plugins=("megatron_flaws",), variables={"FLAW": "error", "FLAWED_RANK": "0"}),
            _SWIFT_FAULTS[-1].expected,
            stall_after=60,
            needs=("megatron", "ray"),
        ),
        _SWIFT_FAULTS,
        hung_request=2,
    ),
    "verl-slow": Series(
        Scenario(
            "verl-slow",
            "healthy: the engine takes 150 s to start, and one rollout takes 5 minutes",
            verl_job.grpo("slow_start@0 slow_rollout@5", is_repeatable=True, options=_EVALUATING_AND_SAVING),
            None,
            stall_after=None,
            needs=("verl", "swift"),
            options=_KILL,
        ),
        (),
    ),
    "verl-older": Series(
        Scenario(
            "verl-older",
            "the older trainer, with a reward that is always 1",
            verl_job.grpo(
                steps=8, reward="has_no_error", options={**_EVALUATING_AND_SAVING, "trainer.use_v1": "false"}
            ),
            _CONSTANT_REWARD,
            stall_after=None,
            needs=("verl", "swift"),
        ),
        (Fault("constant_reward", 1, "actor_rollout_ref", _CONSTANT_REWARD),),
    ),
    "swift-ray-slow": Series(
        Scenario(
            "swift-ray-slow",
            "healthy: vLLM takes 150 s more to start, and one rollout takes 5 minutes",
            swift_ray_job.grpo(variables={"SLOW_ENGINE": "1"}),
            None,
            stall_after=None,
            needs=("megatron", "ray"),
            options=_KILL,
        ),
        (),
    ),
}


def run(series: Series, work: Path, stall_after: float | None = None) -> runner.Outcome:
    run_dir = work / "run"

    def release() -> None:
        time.sleep(_POLL_SECONDS)
        for begun in work.glob("begun-*_hangs"):
            alarms = [alarm.time for alarm in alarms_among(read_findings(run_dir))]
            since = begun.stat().st_mtime
            reported = min((moment for moment in alarms if moment > since), default=since + _LONGEST_HANG_SECONDS)
            if time.time() > reported + _AFTERMATH_SECONDS:
                begun.rename(work / begun.name.replace("begun", "release"))

    scenario = replace(series.scenario, scorer=_holding_back(series.hung_request, work))
    return runner.run(scenario, work, run_dir, stall_after or scenario.stall_after, release)


def _holding_back(request: int | None, work: Path) -> Behaviour:
    begun = work / "begun-scorer_hangs"
    numbers = iter(range(sys.maxsize))

    def behaviour(rank: int, count: int) -> Answer:
        if next(numbers) == request:
            begun.touch()
            while begun.exists():
                time.sleep(0.2)
        return Answer()

    return behaviour


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SERIES)
    parser.add_argument("work", type=Path, help="a new folder for the job and its run")
    parser.add_argument("--record", type=Path, help="save the run there, for replay")
    parser.add_argument("--stall-after", type=float, help="a longer limit, for a busy machine")
    arguments = parser.parse_args()
    series, work = SERIES[arguments.name], arguments.work.absolute()
    if wanted := missing(series.scenario):
        parser.error(f"it needs {wanted}")
    outcome = run(series, work, arguments.stall_after)
    changes = read_changes(outcome.run_dir)
    alarms = alarms_among(changes)
    print(*map(describe, alarms), sep="\n\n")
    for fault in series.faults:
        print(f"{fault.name:20}{'right' if any(map(fault.is_told_by, alarms)) else 'WRONG'}")
    if arguments.record:
        recording.record(outcome.run_dir, work, arguments.record / f"{series.scenario.name}{recording.SUFFIX}")
    print(f"{len(alarms)} alarms, exit code {outcome.exit_code}")
    return int(not series.is_told_by(changes) or (not series.faults and outcome.exit_code != 0))


if __name__ == "__main__":
    sys.exit(main())
