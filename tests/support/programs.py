"""Finds and runs the server programs that some tests need."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_for

TOOLS = Path(__file__).parents[2] / ".tools"


def require(name, also_in=()):
    """The program's path. Without it the test skips, or fails where GRPO_TRACE_TEST_REQUIRE_ALL is set."""
    folders = [*sorted(TOOLS.glob("*/bin")), Path(sys.executable).parent, *also_in, *os.get_exec_path()]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return Path(path)
    return skip_for_want(f"{name} is not in .tools/*/bin, the virtual environment or PATH")


def skip_for_want(reason):
    if os.environ.get("GRPO_TRACE_TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_ports(count, kind=socket.SOCK_STREAM):
    """Different loopback ports on which nothing listens."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket(type=kind)) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def serving(command, ports, variables=()):
    """Runs a server, with none of the caller's variables, from when those ports listen to the end of the block."""
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, env=dict(variables), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def listens():
            if server.poll() is not None:
                log.seek(0)
                pytest.fail(f"{command[0]} ended:\n{log.read().decode(errors='replace')}")
            connections = psutil.Process(server.pid).net_connections("tcp")
            return set(ports) <= {each.laddr.port for each in connections if each.status == psutil.CONN_LISTEN}

        try:
            wait_for(listens, f"{command[0]} to listen")
            yield server
        finally:
            server.kill()
            server.wait()
