"""Small faults of the lab, live and side by side on one real Ray cluster."""

import json
import re
import zipfile
from pathlib import Path

import pytest
import zstandard

import grpo_trace_probe
from grpo_trace.store.findings import read_findings
from grpo_trace.ui.top import text as top_text
from grpo_trace.ui.top.follower import Follower
from grpo_trace_model import observations as seen
from lab.network import lone_machine
from lab.ray_cluster import JOB_SERVER, WITH_JOB_SERVER, job_server_packages, traced_cluster
from lab.ray_job import ray_environment, ray_python
from lab.runner import copy_programs
from lab.scenarios import SCENARIOS
from lab.scoring import score
from tests.support.jobs import PROGRAMS, clean_environment, grpo_trace, starting_jobs
from tests.support.ray import require_ray

HANGS = ("ray-cycle", "ray-group", "ray-poll")
DEATHS = ("ray-scorer-raises", "ray-rank-segfault")
ATTACHED, SUBMITTED = "ray-poll", "ray-monitor"
STALL_AFTER = ("--stall-after", "8")
# A name that comes from outside the job's code.
JUDGE = "quokka"


class Cluster:
    def __init__(self, folder, start, variables):
        self.folder, self._start, self._variables = folder, start, variables
        self.jobs = {}

    def command_of(self, name):
        copy_programs(self.folder / name)
        with SCENARIOS[name].job(self.folder / name) as command:
            return command.argv

    def run(self, name, command, *options, variables=(), **keywords):
        variables = {**self._variables, "JUDGE": JUDGE, **dict(variables)}
        self.jobs[name] = self._start(command, *options, within=name, variables=variables, **keywords)
        return self.jobs[name]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_ray()
    folder = tmp_path_factory.mktemp("ray")
    with lone_machine() as machine, machine.entered(), ray_environment() as environment:
        environment = clean_environment(**environment, GRPO_TRACE_TOKEN="0" * 64)
        with (
            traced_cluster([machine], folder, environment, WITH_JOB_SERVER) as variables,
            starting_jobs(folder) as start,
        ):
            cluster = Cluster(folder, start, variables)
            for name in HANGS:
                cluster.run(name, cluster.command_of(name), *STALL_AFTER)
            for name in DEATHS:
                cluster.run(name, cluster.command_of(name))
            yield cluster


def wait_for_the_right_alarm(job, name):
    """On a busy machine a worker's start may outlast the short limit, and such an alarm is resolved."""

    def is_diagnosed():
        standing = [finding for finding in read_findings(job.run_dir) if finding.status == "open"]
        return score(SCENARIOS[name].expected, standing, None).is_as_expected

    job.wait_for_file("fault-time")
    job.wait_for(is_diagnosed, "one alarm with the right role, line and cause")


@pytest.mark.parametrize("name", HANGS)
def test_the_far_end_of_the_wait_gets_the_only_alarm(cluster, name):
    wait_for_the_right_alarm(cluster.jobs[name], name)
    if name != ATTACHED:
        cluster.jobs[name].end()


def test_the_first_to_die_gets_the_only_alarm_and_the_job_fails_as_it_would_bare(cluster):
    job = cluster.jobs["ray-rank-segfault"]
    assert (job.finish(), len(job.alarms)) == (1, 1)
    wait_for_the_right_alarm(job, "ray-rank-segfault")


@pytest.fixture(scope="module")
def raised(cluster):
    """Two worlds, actors without a rank and tasks. An actor's method has raised."""
    job = cluster.jobs["ray-scorer-raises"]
    assert (job.finish(), "grpo_trace_probe" in job.stderr) == (1, False)
    return job


def test_every_process_of_a_job_has_its_role(raised):
    members = {each.pid: each for each in raised.stored(seen.ProcessSeen) if each.worker}.values()
    assert sorted((each.rank_role, each.rank, each.has_rank) for each in members) == [
        ("Critic", 0, True),
        ("Critic", 1, True),
        ("Scorer", 0, False),
        ("Scorer", 1, False),
        ("actor", 0, True),
        ("actor", 1, True),
        ("driver", 0, False),
        ("tasks", 0, False),
    ]
    assert {"hook_off", "internal"}.isdisjoint(each.topic for each in raised.stored(seen.Notice))


def test_a_method_that_raises_is_named_with_its_actor_in_the_finding_and_in_top(raised):
    [alarm] = raised.alarms
    assert (alarm["cause"], alarm["role"], alarm["ranks"]) == ("exception", "Scorer", [])
    assert (f"actor {JUDGE} 1" in alarm["summary"], "SCORES[" in alarm["source"]) == (True, True)
    snapshot = Follower(raised.run_dir).refresh()
    assert re.match(rf"\s*Scorer \d \({JUDGE} 1\)\s+culprit", top_text.table(snapshot.rows, snapshot)[1])


def test_an_actors_name_that_the_code_does_not_spell_out_stays_on_the_machine(raised, tmp_path):
    assert grpo_trace("bundle", raised.run_dir, cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.zip"))) as bundle:
        files = {name: bundle.read(name) for name in bundle.namelist()}
    for name, data in files.items():
        if name.endswith(".zst"):
            files[name] = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True).read()
    sent = b"".join(files.values()).decode(errors="replace")
    assert [word for word in (JUDGE, "Scorer", "Critic") if word in sent] == ["Scorer", "Critic"]


def test_attach_finds_the_actors_of_that_job_alone_and_names_the_hung_one(cluster):
    job = cluster.jobs[ATTACHED]
    job.wait_for_file("fault-time")
    [driver] = [
        each for each in job.processes() if each.info["cmdline"][1:] == [str(job.folder / "ray_waits.py"), "poll"]
    ]
    answer = json.loads(grpo_trace("attach", str(driver.pid), "--for", "3", "--json").stdout)
    [finding] = answer["findings"]
    assert (finding["role"], finding["source"]) == ("Server", "await self.reply")
    assert {member["role"] for member in answer["ranks"]} == {"driver", "Server", "AgentLoop", "Trainer"}
    job.end()


def test_a_submitted_job_is_the_commands_run_and_a_kill_ends_it(cluster):
    submit = [ray_python(), "-m", "ray.scripts.scripts", "job", "submit", "--", *cluster.command_of(SUBMITTED)]
    variables = {"RAY_ADDRESS": JOB_SERVER, **job_server_packages()}
    job = cluster.run(SUBMITTED, submit, *STALL_AFTER, "--on-stall", "kill", variables=variables)
    assert job.finish() == 124
    [alarm] = job.alarms
    assert (alarm["role"], alarm["source"]) == ("Producer", "await self.resumed.wait()")
    assert alarm["source"] in job.stderr


def test_the_task_is_read_from_every_way_of_waiting_for_it(cluster):
    probe = {"PYTHONPATH": str(Path(grpo_trace_probe.__file__).parents[1])}
    job = cluster.run("awaits", [ray_python(), PROGRAMS / "ray_awaits.py"], variables=probe, launcher=None)
    assert job.finish() == 0, job.stderr
    found = json.loads(job.stdout.splitlines()[-1])
    assert (len(found), [way for way, is_found in found.items() if not is_found]) == (14, [])
