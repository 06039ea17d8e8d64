import os
import socket

import psutil

from grpo_trace_collectors import cgroups, host

GB = 1 << 30


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"memory.{name}").write_text(f"{text}\n")


def test_the_machine_is_described():
    described = host.describe()

    assert (described.name, described.kernel) == (socket.gethostname(), os.uname().release)
    assert (described.cores, described.memory) == (len(os.sched_getaffinity(0)), psutil.virtual_memory().total)
    assert "lo" in described.interfaces


def test_memory_is_read_for_a_live_process_and_for_one_that_was_killed(gone):
    live, dead = host.memory(os.getpid()), host.memory(gone)

    assert 0 < live.used < live.limit <= psutil.virtual_memory().total
    assert (dead.limit, dead.oom_scope) == (live.limit, live.oom_scope)
    assert live.shm_free <= live.shm_size


def test_version_2_takes_the_ancestor_with_least_room_and_leaves_out_page_cache(tmp_path):
    stat = f"file {9 * GB}\nshmem {GB}\nactive_file {3 * GB}\ninactive_file {5 * GB}"
    write(tmp_path / "job", {"max": 16 * GB, "current": 15 * GB, "stat": stat, "events": "oom 9\noom_kill 5"})
    write(tmp_path / "job/step", {"max": 12 * GB, "current": GB, "stat": "active_file 0"})
    write(tmp_path / "job/step/task", {"max": "max", "current": GB, "events": "oom 1\noom_kill 2"})

    cgroup = cgroups.locate("0::/job/step/task\n", f"30 20 0:26 / {tmp_path} rw shared:4 - cgroup2 cgroup2 rw\n")

    assert cgroup.tightest(64 * GB) == (7 * GB, 16 * GB)
    assert cgroup.oom_kills() == 2


def test_version_1_is_found_in_a_container_that_mounts_only_its_own_cgroup(tmp_path):
    stat = f"active_file 1\ntotal_active_file {GB}\ntotal_inactive_file {2 * GB}"
    write(
        tmp_path / "a b",
        {"limit_in_bytes": 8 * GB, "usage_in_bytes": 5 * GB, "stat": stat, "oom_control": "oom_kill 1"},
    )
    mounts = (
        "29 20 0:25 / /unified rw - cgroup2 cgroup2 rw\n"
        "30 20 0:26 /docker/1 /cpu rw - cgroup cgroup rw,cpu\n"
        f"31 20 0:27 /docker/1 {tmp_path}/a\\040b rw - cgroup cgroup rw,memory\n"
    )

    cgroup = cgroups.locate("5:cpu:/docker/1\n4:memory:/docker/1\n0::/\n", mounts)

    assert (cgroup.tightest(64 * GB), cgroup.oom_kills()) == ((2 * GB, 8 * GB), 1)
    assert cgroup.tightest(4 * GB) is None


def test_without_a_cgroup_the_figures_are_the_machines(monkeypatch):
    monkeypatch.setattr(cgroups, "memory_cgroup", lambda pid: cgroups.locate("0::/\n", ""))

    memory = host.memory(os.getpid())

    assert (memory.limit, memory.oom_scope) == (psutil.virtual_memory().total, "host")
    assert memory.oom_kills >= 0
