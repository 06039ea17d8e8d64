"""A driver in another container shares the node's folder, and its pid means another process there."""

import os
import subprocess
import sys
from types import SimpleNamespace

from grpo_trace.agent.supervisor.process_trees import ProcessTrees
from grpo_trace_collectors import procfs
from grpo_trace_probe.cluster_files import NAMESPACE_LINK, SUPERVISOR_LINK
from tests.probe.traced import Job
from tests.support.jobs import in_namespaces


def test_a_driver_is_not_handed_to_a_node_in_another_pid_namespace(tmp_path):
    (tmp_path / SUPERVISOR_LINK).symlink_to("1")  # every namespace has this pid
    (tmp_path / NAMESPACE_LINK).symlink_to(os.readlink("/proc/self/ns/pid"))
    source = f"from grpo_trace_probe.cluster_nodes import is_watched; print(is_watched({str(tmp_path)!r}))"
    prefixes = in_namespaces(), in_namespaces("--pid", "--fork", "--mount-proc")
    answers = [subprocess.check_output([*prefix, sys.executable, "-c", source], text=True) for prefix in prefixes]
    assert answers == ["True\n", "False\n"]


def test_only_the_process_that_writes_the_drivers_journal_may_be_ended(tmp_path):
    def may_be_ended(pid):
        started = procfs.stat(pid).started
        settings = SimpleNamespace(
            cluster_job="01000000", driver_pid=pid, job_pid=pid, job_started_tick=started, supervisor_pid=os.getpid()
        )
        return ProcessTrees(driver, settings).tops() == [pid]

    driver = Job(tmp_path)
    source = "from grpo_trace_probe import events; events.facts(starts_node=False); print(flush=True); input()"
    driver.start([sys.executable, "-c", source]).process.stdout.readline()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        (driver.journals / f"{stranger.pid}.journal").touch()
        assert (may_be_ended(driver.process.pid), may_be_ended(stranger.pid)) == (True, False)
    driver.finish()
