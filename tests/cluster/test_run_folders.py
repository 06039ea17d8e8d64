"""Where the jobs of a cluster that is already up are recorded."""

from dataclasses import replace

import pytest

from grpo_trace.agent.cluster_node.run_folders import RunFolders
from grpo_trace.sources.run_settings import Options, Runtime, Settings
from grpo_trace.store import layout

_SETTINGS = Settings("job", Options(), [], "", 0, 0, 0.0, 0.0)


@pytest.fixture
def command(tmp_path):
    def with_run(name):
        runtime = Runtime(tmp_path / f"{name}-runtime")
        runtime.path.mkdir()
        runtime.save(replace(_SETTINGS, run_dir=str(layout.create(tmp_path / name))))
        return runtime

    return with_run


def test_the_run_of_a_node_stands_for_its_latest_job(tmp_path, command):
    folders = RunFolders(tmp_path / "node", command("node"))
    assert layout.find(tmp_path / "node") == tmp_path / "node"
    assert folders.take("job-1", None) == tmp_path / "node" / "job-1" == layout.find(tmp_path / "node")


def test_nodes_with_a_shared_disk_follow_a_wrapped_driver_into_its_run(tmp_path, command):
    starter = command("node")
    head, second = (RunFolders(tmp_path / "node", starter) for _ in range(2))
    assert head.take("job-1", command("driver")) == second.take("job-1", None) == tmp_path / "driver"
    head.release("job-1", is_used=True)
    assert not (tmp_path / "node" / "job-1").is_symlink()


def test_a_scripts_run_holds_its_first_job_that_had_workers_and_the_later_ones_lie_inside(tmp_path, command):
    script, own = command("script"), tmp_path / "script"
    folders = RunFolders(own, script)
    assert folders.take("check", script) == own
    folders.release("check", is_used=False)
    assert folders.take("first", script) == own
    folders.release("first", is_used=True)
    assert folders.take("second", script) == own / "second"
    assert layout.find(own) == own
