"""`--resume` and `--name`, on jobs that really run."""

import contextlib
import sys
from pathlib import Path

import psutil

from grpo_trace.agent.supervisor.resume import loop_digest
from tests.support.jobs import python

PROGRAMS = Path(__file__).with_name("programs")
LOOP = (sys.executable, str(PROGRAMS / "named_loop.py"))


def resumed_from(jobs, *arguments, options=("--resume",), **variables):
    job = jobs([*LOOP, *arguments], *options, run_dir=None, variables=variables)
    assert job.finish() == 0, job.stderr
    return job.stdout.decode().strip()


def kill_everything_once_stored(job, name):
    def is_stored():
        """The save and the listing of its files, which come in either order."""
        logs = job.folder.glob("*/*/nodes/*/*.checkpoints.jsonl")
        lines = [line for log in logs for line in log.read_text().splitlines() if f'{name}"' in line]
        return all(any(f'"{kind}":' in line for line in lines) for kind in ("observation", "on_disk"))

    job.wait_for(is_stored, "the last save to be stored")
    everyone = job.processes()
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for each in everyone:
            with contextlib.suppress(psutil.Error):
                act(each)
    job.finish()


def test_a_job_goes_on_after_all_its_processes_were_killed_and_another_job_does_not(jobs):
    first = jobs([*LOOP, "--to", "3", "--wait"], "--resume", run_dir=None)
    kill_everything_once_stored(first, "step-3")
    assert first.stdout == b"nothing\n"
    assert resumed_from(jobs) == "step-3"
    assert resumed_from(jobs, "--model", "large") == "nothing"
    assert resumed_from(jobs, options=("--resume", "--name", "other")) == "nothing"
    assert resumed_from(jobs, options=()) == "nothing"
    # None of those has saved anything.
    (first.folder / "out/step-3/weights").unlink()
    assert resumed_from(jobs, options=(), GRPO_TRACE_RESUME="1") == "step-2"


def test_without_the_options_the_job_has_the_environment_that_the_user_gave(jobs):
    show = python("import os; print(os.getenv('GRPO_TRACE_RESUME_FROM'), os.getenv('GRPO_TRACE_CHECKPOINTS'))")
    job = jobs(show, variables={"GRPO_TRACE_RESUME_FROM": "/mine", "GRPO_TRACE_CHECKPOINTS": "[]"})
    assert (job.finish(), job.stdout) == (0, b"/mine None\n")


def test_what_a_loop_gives_to_torch_save_is_followed_through_its_renaming(jobs):
    command = [sys.executable, PROGRAMS / "torch_loop.py"]
    first = jobs(command, variables={"DIE_AT": "6"})
    assert first.finish() == -9
    latest = str(first.folder / "latest.pt")
    point = first.wait_for_alarm(kind="crash")["evidence"]["resume_point"]
    assert (point["path"], point["step"], point["has_optimizer"], point["lost_steps"]) == (latest, 4, True, 2)
    second = jobs(command, "--resume", run_dir="second")
    assert (second.finish(), second.stdout) == (0, b"4\n")
    checkpoint = second.report()["checkpoint"]
    assert (checkpoint["path"], checkpoint["step"], checkpoint["lost_steps"]) == (latest, 8, 0)


def test_a_loop_is_known_by_its_script_model_data_and_folder_and_not_by_its_node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / "train.py"
    script.write_text("one")

    def digest(flags="", node=0, is_named=False):
        launcher = f"torchrun --node_rank {node} --rdzv-id={node} --standalone train.py"
        return loop_digest(f"{launcher} --model a --data-path=b --output_dir c {flags}".split(), is_named)

    same, named = digest(), digest(is_named=True)
    assert digest(node=1) == digest("--lr 3 --save_steps 5 --dropout 0.1 --dataloader_num_workers 2") == same
    assert same not in (digest("--model b"), digest("--dataset=b"), digest("--out d"), digest("model.path=b"))
    assert digest("--train-file a") != digest("--train-file b")
    script.write_text("another")
    assert digest() != same
    assert digest("--out d", is_named=True) == named != digest("--model b", is_named=True)
    monkeypatch.setenv("MODEL", "b")
    assert digest(is_named=True) != named
