import os
import shutil
import signal

import psutil
import pytest

from grpo_trace_collectors import procfs
from lab.nvml import Card, StandIn
from tests.attach.conftest import answer_on, attach, wait_until_asleep
from tests.support.waiting import wait_for

SCORES = """
    import socket, http.client
    server = socket.create_server(("127.0.0.1", 0))
    def reward():
        connection = http.client.HTTPConnection(*server.getsockname()); connection.request("GET", "/")
        say(RANK, os.getpid()); return connection.getresponse(), dict(api_key="hunter2hunter2")
    reward() if RANK == 1 else (say(RANK, os.getpid()), barrier())
"""


def test_a_stall_is_a_warning_with_its_rank_its_line_and_the_length_of_the_watch(launch):
    answer = attach(launch(SCORES, ranks=3).pid, "--json")
    (finding,) = answer["findings"]
    assert (answer["verdict"], finding["severity"], finding["cause"]) == ("stalled", "warning", "request_silent")
    assert (finding["ranks"], finding["waiting"], finding["location"]["function"]) == ([1], [0, 2], "reward")
    assert f"watched for {answer['watched_seconds']:.1f} s" in finding["summary"]
    assert "getresponse" in finding["source"]
    assert "hunter2" not in str(answer)
    assert [rank["state"] for rank in answer["ranks"]] == ["waiting", "quiet", "waiting"]
    assert any("collectives' sequence numbers" in line for line in answer["unseen"])


def test_it_never_wakes_the_job_nor_writes_a_file_and_speaks_chinese(launch, tmp_path):
    shell = launch(SCORES)
    pids = [pid for _, pid in shell.ranks]
    wait_for(lambda: all(psutil.Process(pid).status() == "sleeping" for pid in pids), "the ranks to block")

    def traces():
        return [procfs.switches(pid, pid) for pid in pids], sorted(tmp_path.rglob("*"))

    before = traces()
    text = attach(shell.pid, "--lang", "zh", cwd=tmp_path)
    assert traces() == before
    assert text.startswith("卡住")
    assert "从外部看不到" in text


def test_a_blocked_worker_is_found_among_many_on_one_of_eight_ranks(launch):
    shell = launch(
        """
        from multiprocessing import Pool
        def decode(row):
            if (row, RANK) == (20, 5):
                say(); os.read(os.pipe()[0], 1)
        Pool(12).map(decode, range(24), chunksize=1) if RANK == 5 else (pool := Pool(4))
        say(); barrier()
        """,
        ranks=8,
    )
    (finding,) = answer_on(shell.pid, 6).findings
    assert (finding.cause, finding.ranks, finding.location.function) == ("worker_blocked", (5,), "decode")


@pytest.mark.parametrize(
    "work",
    [
        "while True: RANK += 0; str(RANK); time.sleep(0.2)",
        "for _ in range(999): time.sleep(0.4)",
        "import asyncio\nasync def turn(): await asyncio.sleep(0.3)\nwhile True: asyncio.run(turn())",
        "import subprocess\nwhile True: subprocess.run(['sleep', '0.3'])",
    ],
)
def test_work_that_is_always_seen_at_one_line_is_healthy(launch, work):
    answer = answer_on(launch(f"say()\nif RANK: barrier()\n{work}").pid, 3)
    assert (answer.verdict, answer.findings) == ("healthy", ())


def test_a_wait_for_another_node_blames_nobody_and_says_where_to_look(launch):
    answer = answer_on(launch("say(); barrier()", world=4).pid)
    (finding,) = answer.findings
    assert (answer.verdict, finding.is_alarm, finding.ranks, finding.waiting) == ("unsure", False, (), (0, 1))
    assert "attach on the nodes of ranks 2-3" in finding.advice
    assert answer.unseen[0].startswith("ranks 2-3, on other nodes")


def test_a_rank_that_left_before_the_watch_is_named(launch):
    shell = launch("say(RANK, os.getpid()); RANK or barrier()")
    wait_for(lambda: not psutil.pid_exists(shell.ranks[1][1]) or procfs.stat(shell.ranks[1][1]).state == "dead", "exit")
    (finding,) = answer_on(shell.pid).findings
    assert (finding.cause, finding.ranks) == ("rank_left_early", (1,))


def test_a_suspended_job_is_left_suspended_and_is_no_stall(launch):
    shell = launch("say(os.getpid()); barrier()")
    for (pid,) in shell.ranks:
        os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: all(procfs.stat(pid).state == "stopped" for (pid,) in shell.ranks), "the ranks to stop")
    answer = answer_on(shell.pid)
    assert (answer.verdict, answer.findings) == ("paused", ())
    assert [procfs.stat(pid).state for (pid,) in shell.ranks] == ["stopped"] * 2


@pytest.mark.skipif(not shutil.which("gcc"), reason="the stand-in for NVML needs gcc")
def test_a_faulty_gpu_is_named_with_its_rank_and_a_driver_that_hangs_delays_nothing(launch, tmp_path):
    shell = launch("say(RANK, os.getpid())\nfor _ in range(999): time.sleep(0.1)")
    nvml = StandIn.build(tmp_path / "nvml", [Card(remap_failed=True, processes=((shell.ranks[1][1], 1),))])
    answer = attach(shell.pid, "--json", **nvml.environment({}))
    assert (answer["verdict"], [(f["cause"], f["ranks"]) for f in answer["findings"]]) == (
        "faulty",
        [("gpu_row_remap", [1])],
    )
    nvml.show(0, Card(hangs=True))
    answer = attach(shell.pid, "--json", **nvml.environment({}))
    assert answer["verdict"] == "healthy"
    assert any("NVML does not answer" in line for line in answer["unseen"])


@pytest.mark.parametrize(
    ("thread", "visible", "ranks"),
    [("pt_nccl_watchdg", "0,1", [1]), ("pt_nccl_watchdg", "GPU-b,GPU-a", [0]), ("pt_gloo_runloop", "0,1", [])],
)
def test_a_gpu_whose_pids_are_the_hosts_goes_to_its_local_rank(launch, tmp_path, monkeypatch, thread, visible, ranks):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    named = f"open('/proc/self/comm', 'w', 1).write({thread!r} + '\\n')"
    shell = launch(f"{named}\nsay(RANK, os.getpid())\nfor _ in range(999): time.sleep(0.1)")
    cards = [Card("GPU-a", processes=((4_000_000, 1),)), Card("GPU-b", remap_failed=True, processes=((4_000_001, 1),))]
    answer = attach(shell.pid, "--json", **StandIn.build(tmp_path / "nvml", cards).environment({}))
    assert [(finding["cause"], finding["ranks"]) for finding in answer["findings"]] == [("gpu_row_remap", ranks)]


@pytest.mark.parametrize(("engine", "verdict"), [("step()", "healthy"), ("threading.Event().wait()", "stalled")])
def test_a_rollout_server_on_this_node_is_watched_too(launch, start, tmp_path, engine, verdict):
    script = tmp_path / "swift" / "cli" / "rollout.py"
    script.parent.mkdir(parents=True)
    script.write_text(
        "import socket, threading, time\nserver = socket.create_server(('127.0.0.1', 0))\n"
        "print([server.getsockname()[1]], flush=True); client = server.accept()\n"
        f"def step():\n    time.sleep(0.3)\n    time.sleep(0.4)\nwhile True: {engine}"
    )
    server = start(f"os.execv(sys.executable, [sys.executable, {str(script)!r}])")
    (port,) = server.first
    (tmp_path / "vllm_client.py").write_text(
        "import http.client\ndef infer(port):\n"
        "    line = http.client.HTTPConnection('127.0.0.1', port); line.request('POST', '/infer/'); line.getresponse()"
    )
    shell = launch(f"import vllm_client; say(); barrier() if RANK else vllm_client.infer({port})")
    wait_until_asleep(shell.pid, server.pid)
    answer = answer_on(shell.pid, 4)
    assert answer.verdict == verdict
    assert [(f.cause, "rollout.py:7" in f.why) for f in answer.findings] in ([], [("rollout_server_silent", True)])


def test_a_long_backward_pass_is_healthy_while_autograds_threads_call_into_python(launch, tmp_path):
    (tmp_path / "site-packages/torch/autograd").mkdir()
    (tmp_path / "site-packages/torch/autograd/graph.py").write_text(
        "import _thread\ndef _engine_run_backward(hook):\n"
        "    _thread.start_new_thread(hook, ()); lock = _thread.allocate_lock(); lock.acquire(); lock.acquire()"
    )
    shell = launch("""
        from torch.autograd.graph import _engine_run_backward
        def recompute():
            say()
            for layer in range(999): time.sleep(0.3)
        _engine_run_backward(recompute)
    """)
    assert answer_on(shell.pid, 3).verdict == "healthy"


def test_under_nccl_ranks_that_spin_without_the_gil_wait_for_the_one_that_does_not(launch):
    shell = launch(
        """
        import ctypes
        open("/proc/self/comm", "w").write("pt_nccl_watchdg")
        libc, lock = ctypes.CDLL(None), ctypes.c_int()
        libc.pthread_spin_init(ctypes.byref(lock), 0); libc.pthread_spin_lock(ctypes.byref(lock)); say()
        threading.Event().wait() if RANK else libc.pthread_spin_lock(ctypes.byref(lock))
    """,
        sleeps=False,
    )
    (finding,) = answer_on(shell.pid).findings
    assert (finding.ranks, finding.waiting) == ((1,), (0,))


def test_a_loop_that_spins_over_several_lines_is_a_stall(launch):
    shell = launch("say()\nRANK or barrier()\nx = y = 0\nwhile True:\n    x += 1\n    y -= x % 3", sleeps=False)
    (finding,) = answer_on(shell.pid).findings
    assert (finding.severity, finding.ranks) == ("warning", (1,))
