"""Resumes that go wrong, or that the job's own launcher makes, on jobs that really run."""

import shutil
import sys
from pathlib import Path

import pytest

from grpo_trace_model.observations import ProcessSeen
from lab.ray_job import ray_python
from tests.end_to_end.test_ray_cluster import cluster_in
from tests.support.ray import on_loopback

PROGRAMS = Path(__file__).with_name("programs")
LOOP = [sys.executable, PROGRAMS / "pickled_loop.py"]
SPOILS = {"DIE_AT": "3", "SPOILS": "1"}


def starts(job):
    return job.stdout.decode().split()


def test_a_restart_falls_back_from_a_checkpoint_that_fails_to_load_and_says_so(jobs):
    job = jobs(LOOP, "--restarts", "2", variables=SPOILS)
    assert (job.finish(), starts(job)) == (0, ["0", "2"])
    assert (
        f"Restart 2 of 2, after exception. The job failed to start from {job.folder}/step-3.pickle, which may be "
        f"damaged. The job resumes from step 2, in {job.folder}/step-2.pickle."
    ) in job.stderr


@pytest.mark.parametrize("options", [(), ("--restarts", "1")])
def test_so_does_a_resume_in_its_next_run_or_attempt(jobs, options):
    assert jobs(LOOP, "--resume", variables=SPOILS).finish() != 0
    job = jobs(LOOP, "--resume", *options, run_dir="second")
    if not options:
        assert job.finish() == 1
        assert job.report()["checkpoint"]["step"] == 2
        job = jobs(LOOP, "--resume", run_dir="third")
    assert (job.finish(), starts(job)) == (0, ["2"])
    assert ("failed to start from" in job.stderr, "step-3.pickle" in job.stderr) == (True, True)


def test_a_loop_that_torchrun_restarts_gets_what_it_has_saved_since_the_launch(jobs):
    command = [Path(sys.executable).with_name("torchrun"), "--standalone", "--max-restarts=2", LOOP[1]]
    job = jobs(command, "--resume", variables={"DIE_AT": "2 4"})
    assert (job.finish(), starts(job)) == (0, ["0", "2", "4"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "alarms"),
    [({}, []), ({"WARMS_UP": "1"}, []), ({"READS_IT_FIRST": "1"}, []), ({"IGNORES_THE_PATH": "1"}, ["not_resumed"])],
)
def test_a_loop_that_begins_again_in_spite_of_its_checkpoint_is_an_alarm(jobs, variables, alarms):
    job = jobs([sys.executable, PROGRAMS / "torch_loop.py"], "--restarts", "1", variables={"DIE_AT": "6", **variables})
    job.finish()
    assert [each["cause"] for each in job.alarms if each["kind"] == "config"] == alarms


@pytest.mark.slow
def test_a_driver_passes_its_checkpoint_to_the_workers_of_a_cluster_that_is_already_up(tmp_path):
    with cluster_in(tmp_path) as cluster:
        assert cluster.run(0, cluster.ray_start(0)).finish() == 0
        driver = [ray_python(), shutil.copy(PROGRAMS / "ray_loop.py", cluster.folder)]
        for number, resumed in enumerate(("nothing", "step-1", "step-2")):
            job = cluster.run(0, driver, "--resume", run_dir=f"run-{number}")
            assert (job.finish(), starts(job)[-1]) == (0, resumed), job.stderr


@pytest.mark.slow
def test_the_dead_actors_of_a_restarted_ray_job_are_no_part_of_its_next_attempt(jobs):
    with on_loopback() as ray:
        job = jobs(
            [ray.python, PROGRAMS / "ray_loop.py"], "--restarts", "1", variables={**ray.environment, "FAILS": "1"}
        )
        assert (job.finish(), starts(job)[-1]) == (0, "step-1"), job.stderr
    assert [(each["attempt"], each["status"]) for each in job.alarms] == [(0, "resolved")]
    before, after = ({each.pid for each in job.stored(ProcessSeen) if each.attempt == number} for number in (0, 1))
    assert (before & after, job.report()["attempts"]) == (set(), 2)
