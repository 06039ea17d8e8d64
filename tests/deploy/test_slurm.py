import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.files import DEPLOY, tool, training
from tests.support import slurm
from tests.support.jobs import PROGRAMS, WORKER, line_of, scorer
from tests.support.programs import free_ports
from tests.support.waiting import wait_for
from tests.support.webhook import WebhookReceiver

pytestmark = pytest.mark.server
SCRIPT = DEPLOY / "slurm" / "grpo-trace.sbatch"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def test_the_script_is_clean_and_says_how_it_is_used():
    tool("shellcheck", SCRIPT)
    done = subprocess.run(["bash", SCRIPT, "swift"], env={}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "grpo-trace.sbatch: usage: sbatch [OPTIONS] grpo-trace.sbatch COMMAND...\n",
    )


def test_a_stall_on_the_second_node_is_told_once_ends_the_job_and_requeues_it_from_its_checkpoint(tmp_path):
    with slurm.cluster() as cluster, scorer() as scorer_url, WebhookReceiver() as webhook:
        variables = {
            "PATH": PATH,
            "SCORER_URL": scorer_url,
            "MASTER_PORT": str(free_ports(1)[0]),
            "GRPO_TRACE_STALL_AFTER": "3",
            "GRPO_TRACE_ON_STALL": "kill",
            "GRPO_TRACE_WEBHOOK": webhook.url,
            "RESTARTS": "1",
        }
        command = ["--parsable", "--nodes=2", SCRIPT, *training(PROGRAMS / "saving_worker.py")]
        number = cluster.run("sbatch", *command, cwd=tmp_path, **variables).strip()
        wait_for(lambda: (tmp_path / "pid-0").exists() and (tmp_path / "pid-1").exists(), "both ranks")
        (tmp_path / "hang").touch()
        wait_for(lambda: cluster.job(number)["Restarts"] == "1", "the requeue")
        wait_for(lambda: cluster.job(number)["JobState"] == "COMPLETED", "the second run")
    log = (tmp_path / f"slurm-{number}.out").read_text()
    assert log.count("Exited with exit code 124") == 2, log
    assert "restart 1 of 1" in log
    assert [(tmp_path / f"resumed-{rank}").read_text() for rank in (0, 1)] == [str(tmp_path / "state-7")] * 2
    assert webhook.events.count("opened") == 1
    runs = tmp_path / "grpo-trace-runs"
    assert sorted(run.name for run in runs.iterdir()) == [f"slurm-{number}-0", f"slurm-{number}-1"]
    finding = json.loads((runs / f"slurm-{number}-0" / "findings.jsonl").read_text().splitlines()[-1])
    assert (finding["ranks"], finding["location"]["line"]) == ([1], line_of(WORKER, "# the hang"))
