import os
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from grpo_trace.agent.restart_waits import GpuMemory, Ports, Servers
from grpo_trace.sources.run_settings import Options, Settings
from grpo_trace_collectors import procfs
from grpo_trace_model.gpu import GpuProcess, GpuState
from grpo_trace_model.observations import RequestSummary, StepDigest

SERVER = """
import socket, sys
server = socket.socket()
server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, int(sys.argv[1]))
server.bind(("127.0.0.1", 0))
server.listen()
server.settimeout(120)
print(server.getsockname()[1], flush=True)
server.accept()[0].close()
"""


@pytest.mark.parametrize("reuses", [True, False])
def test_a_port_in_time_wait_is_taken_only_for_a_server_that_could_not_bind_it_again(reuses, tmp_path):
    with subprocess.Popen([sys.executable, "-c", SERVER, str(int(reuses))], stdout=subprocess.PIPE) as server:
        port, started = int(server.stdout.readline()), procfs.stat(server.pid).started
        settings = Settings("job", Options(), [f"--port={port}"], "", os.getpid(), server.pid, 0, 0, started)
        ports = Ports(SimpleNamespace(settings=settings, journals=tmp_path))
        ports.tick(time.monotonic())
        assert ports.taken() == [port]
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.recv(1)
    assert ports.taken() == ([] if reuses else [port])


def test_gpu_memory_is_free_once_the_driver_has_let_go_of_the_rank():
    with subprocess.Popen(["true"]) as rank:
        pass
    gpus = GpuMemory()
    gpus.note(GpuState("GPU-0", 0, memory_used=1 << 20), [])
    gpus.note(GpuState("GPU-1", 1, memory_used=1 << 20), [])
    gpus.note(GpuState("GPU-1", 1, memory_used=1 << 35), [])  # a neighbour's
    gpus.note(GpuState("GPU-0", 0, memory_used=1 << 35, processes=(GpuProcess(rank.pid, None),)), [rank.pid])
    assert (gpus.held(), gpus.fuller_than_before()) == ([0], [0])
    gpus.note(GpuState("GPU-0", 0, memory_used=1 << 21), [rank.pid])
    assert (gpus.held(), gpus.fuller_than_before()) == ([], [])


def test_only_a_server_that_has_answered_before_is_waited_for():
    servers = Servers()
    for moment, scorer in ((1, (1, 0)), (2, (0, 1))):
        requests = (
            RequestSummary("POST http://scorer:80/a", *scorer, 0, 0),
            RequestSummary("GET http://hub/", 0, 1, 0, 0),
        )
        servers.note(StepDigest(time=moment, pid=1, rank=0, step=moment, start=0, phases=(), requests=requests))
    assert (servers.failing_since(2), servers.failing_since(3)) == ({"http://scorer:80"}, set())
