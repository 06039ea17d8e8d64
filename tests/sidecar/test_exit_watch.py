"""The exit code of a process that is reaped at once, as Ray's workers are."""

import os
import signal
import subprocess
import sys

import pytest

from grpo_trace.sources.sidecar.exit_watch import ExitWatch
from grpo_trace.sources.sidecar.traced_process import TracedProcess

KERNEL = tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2])


def test_the_code_of_a_reaped_process_is_read_where_the_kernel_keeps_it():
    child = subprocess.Popen(["sleep", "600"])
    watch = ExitWatch(child.pid)
    assert not watch.has_ended()
    child.kill()
    child.wait()
    assert (watch.has_ended(), watch.code) == (True, -signal.SIGKILL if KERNEL >= (6, 15) else None)
    watch.close()


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE])
def test_a_crashs_signal_is_read_from_its_dump(number, tmp_path):
    source = f"import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); os.kill(os.getpid(), {number:d})"
    with (tmp_path / "1.stderr").open("wb") as log:
        subprocess.run([sys.executable, "-S", "-X", "faulthandler", "-c", source], stderr=log)
    assert TracedProcess(tmp_path, 1).code_from_its_crash() == -number
    assert TracedProcess(tmp_path, 2).code_from_its_crash() is None
