"""Every scenario of the lab, replayed from what its real run showed, through the pure diagnosis."""

import re
from pathlib import Path

import pytest
import zstandard

from grpo_trace.lab.recording import SUFFIX, replay_recording
from grpo_trace.lab.scenarios import SCENARIOS
from grpo_trace.lab.scoring import alarms_among, score
from grpo_trace.report.finding import describe

RECORDINGS = Path(__file__).parents[1] / "data" / "lab"
FAULTS = [name for name, scenario in SCENARIOS.items() if scenario.expected]


def replayed(name):
    return replay_recording(RECORDINGS / f"{name}{SUFFIX}")


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_one_finding_with_the_right_rank_line_and_cause(name):
    changes = replayed(name)
    assert score(SCENARIOS[name].expected, changes, None).is_right, "\n".join(map(describe, alarms_among(changes)))
    for alarm in alarms_among(changes):
        assert (bool(alarm.advice), bool(alarm.ruled_out), set(alarm.ranks) & set(alarm.waiting)) == (True, True, set())


@pytest.mark.parametrize("name", [name for name in SCENARIOS if name not in FAULTS])
def test_a_healthy_look_alike_raises_no_alarm(name):
    assert alarms_among(replayed(name)) == []


def test_every_recording_belongs_to_a_scenario_and_holds_no_path_of_the_machine_that_made_it():
    assert {file.name.removesuffix(SUFFIX) for file in RECORDINGS.iterdir()} == SCENARIOS.keys()
    for file in RECORDINGS.iterdir():
        roots = set(re.findall(r'(?<=[" ])/(\w+)/[\w.]', zstandard.decompress(file.read_bytes()).decode()))
        assert roots <= {"job", "venv", "usr", "bin", "dev", "v1"}, file.name
