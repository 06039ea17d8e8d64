import json
import sys

from tests.chaos.arena import PROGRAMS


def test_a_fault_on_any_way_into_the_probe_leaves_the_work_as_it_was(jobs):
    job = jobs([sys.executable, PROGRAMS / "every_hook.py"])
    assert job.finish() == 0, job.stderr
    outcomes = json.loads(job.stdout)
    assert isinstance(outcomes["untouched"], list)
    assert len(outcomes["faulty"]) > 5
    assert {site: outcome for site, outcome in outcomes["faulty"].items() if outcome != outcomes["untouched"]} == {}
    assert [line for line in job.stderr.splitlines() if not line.startswith("grpo-trace: ")] == []
