"""The ranks are found, whatever starts them."""

import os
import signal
import sys
from pathlib import Path

import pytest

from grpo_trace_model.observations import ProcessSeen, StepDigest
from tests.support.jobs import PROGRAMS, python, two_ranks
from tests.support.programs import free_ports
from tests.support.swift import installation, tiny_training

TRAIN = PROGRAMS / "train.py"
BIN = Path(sys.executable).parent
CPU = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def port():
    return str(free_ports(1)[0])


def torchrun():
    return [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port()}", TRAIN]


def assert_watched_to_a_quiet_end(job, ranks):
    pids = {(rank, int(job.wait_for_file(f"pid-{rank}"))) for rank in ranks}
    job.wait_for(lambda: {(each.rank, each.pid) for each in job.stored(StepDigest) if each.step} == pids, "the steps")
    job.tell("finish")
    assert job.finish() == 0, job.stderr
    report = job.report()
    assert (job.alarms, report["attempts"], [rank["rank"] for rank in report["ranks"]]) == ([], 1, ranks)
    assert len({rank["steps"] for rank in report["ranks"]}) == 1
    assert all(rank["steps"] >= 3 and {"backward", "optimizer"} <= set(rank["phases"]) for rank in report["ranks"])
    assert job.stderr.count("this trainer is not supported") == 1
    assert "internal error" not in job.stderr


def test_plain_python_is_rank_0_though_the_scheduler_gave_the_node_a_rank(jobs):
    job = jobs([sys.executable, TRAIN], variables={**CPU, "RANK": "3", "WORLD_SIZE": "4"})
    assert_watched_to_a_quiet_end(job, [0])


def test_ranks_that_the_script_spawns_itself(jobs):
    assert_watched_to_a_quiet_end(jobs([sys.executable, TRAIN, "--spawn"], variables=CPU), [0, 1])


@pytest.mark.swift
@pytest.mark.slow
def test_accelerate_launch(jobs):
    # Its multi-CPU mode needs MPI; the multi-GPU one starts the same workers as torchrun, on any machine.
    options = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={port()}"]
    job = jobs([installation().executable.with_name("accelerate"), "launch", *options, TRAIN], variables=CPU)
    assert_watched_to_a_quiet_end(job, [0, 1])


@pytest.mark.swift
@pytest.mark.slow
def test_deepspeed_in_an_environment_without_us(jobs):
    folder = installation("3").executable.parent
    options = ["--num_accelerators=2", "--master_addr=127.0.0.1", f"--master_port={port()}", "--hostfile=none"]
    variables = {**CPU, "DS_ACCELERATOR": "cpu", "PATH": f"{folder}:{os.defpath}"}
    assert_watched_to_a_quiet_end(jobs([folder / "deepspeed", *options, TRAIN], variables=variables), [0, 1])


def test_a_stopped_rank_under_a_script_and_torchrun_is_named_and_the_whole_job_killed(jobs):
    scheduler = {"RANK": "1", "LOCAL_RANK": "0", "WORLD_SIZE": "8"}
    script = ["bash", "-c", '"$@" 2>&1 | tee log; echo the script went on', "bash", *torchrun()]
    job = jobs(script, "--on-stall", "kill", variables={**CPU, **scheduler})
    runtime = job.runtime
    job.wait_for_file("pid-0")
    os.kill(int(job.wait_for_file("pid-1")), signal.SIGSTOP)
    assert job.finish() == 124
    [alarm] = job.alarms
    assert (alarm["kind"], alarm["severity"], alarm["ranks"], alarm["waiting"]) == ("stall", "critical", [1], [0])
    assert (job.processes(), runtime.exists(), b"went on" in job.stdout) == ([], False, False)
    [evidence] = job.run_dir.glob(f"nodes/*/evidence/{alarm['id']}")
    assert "train.py" in (evidence / "stacks.txt").read_text()
    assert len(list((evidence / "recorder").iterdir())) >= 1
    assert (job.report()["attempts"], [rank["rank"] for rank in job.report()["ranks"]]) == (1, [0, 1])


@pytest.mark.swift
def test_sigterm_to_ms_swift_3_leaves_none_of_the_ranks_that_it_would_orphan(jobs, tmp_path):
    command = tiny_training("3", tmp_path / "job", method="sft", steps=100_000)
    job = jobs(command.argv, variables=command.environment)
    job.wait_for(lambda: {each.rank for each in job.stored(StepDigest) if each.step} == {0, 1}, "steps", timeout=280)
    runtime = job.runtime
    job.process.terminate()
    assert (job.finish(), job.processes(), runtime.exists()) == (-signal.SIGTERM, [], False)
    assert [(alarm["cause"], alarm["ranks"]) for alarm in job.alarms] == [("terminated", [])]
    assert job.report()["environment"]["versions"]["ms-swift"].startswith("3.")


def test_a_scripts_second_job_is_a_second_attempt_and_no_alarm(jobs):
    job = jobs(["sh", "-c", '"$@"; rm finish; "$@"', "sh", *two_ranks()])
    for attempt in (0, 1):
        job.wait_for(
            lambda attempt=attempt: {p.rank for p in job.stored(ProcessSeen) if p.attempt == attempt} >= {0, 1},
            "both ranks",
        )
        job.tell("finish")
    assert (job.finish(), job.changes, job.report()["attempts"]) == (0, [], 2)


def test_a_rank_that_fails_in_its_first_moment_is_still_named(jobs):
    job = jobs(two_ranks(*python("import os; assert os.environ['RANK'] == '0', 'no such device'")))
    assert job.finish() == 1
    assert [(alarm["kind"], alarm["ranks"]) for alarm in job.alarms] == [("crash", [1])]
