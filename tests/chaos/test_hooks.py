import json
import sys

from grpo_trace_collectors.records.agreement import Fingerprint
from tests.chaos.arena import PROGRAMS
from tests.probe.traced import Job


def test_a_fault_on_any_way_into_the_probe_leaves_the_work_as_it_was(jobs):
    job = jobs([sys.executable, PROGRAMS / "every_hook.py"])
    assert job.finish() == 0, job.stderr
    outcomes = json.loads(job.stdout)
    assert isinstance(outcomes["untouched"], list)
    assert len(outcomes["faulty"]) > 5
    assert {site: outcome for site, outcome in outcomes["faulty"].items() if outcome != outcomes["untouched"]} == {}
    assert [line for line in job.stderr.splitlines() if not line.startswith("grpo-trace: ")] == []


def test_a_fault_may_end_the_fingerprints_but_puts_none_out_of_step(tmp_path):
    job = Job(tmp_path)
    job.start([sys.executable, PROGRAMS / "every_hook_of_a_replica.py"], GLOO_SOCKET_IFNAME="lo").finish()
    assert job.code == 0, job.stderr
    noted = {
        site: {(each.number, each.backwards, each.total) for each in job.recorded(pid).of(Fingerprint)}
        for site, pid in json.loads(job.stdout).items()
    }
    assert [site for site, own in noted.items() if not own <= noted["untouched"]] == []
    assert (len(noted["untouched"]), len(noted["fingerprints.py:backward_begins"])) == (5, 1)
