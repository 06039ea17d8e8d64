"""A job that takes signals and `faulthandler` into its own hands, and counts every signal that it gets."""

import ctypes
import faulthandler
import functools
import os
import signal
import sys
import time
from pathlib import Path

import pacing

received = []


def count(number, _frame):
    received.append(number)


def in_child(*actions):
    sys.stdout.flush()
    if not os.fork():
        for action in actions:
            action()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.wait()[1])


def crash():
    ctypes.string_at(0)


def abort_softly():
    signal.raise_signal(signal.SIGABRT)
    print(received, flush=True)


def take_aborts():
    signal.signal(signal.SIGABRT, count)


pacing.wait_for("begin")
# From Python 3.14 a dump also has the C stack, with addresses that differ from run to run.
enable = functools.partial(faulthandler.enable, **({"c_stack": False} if sys.version_info >= (3, 14) else {}))
print("disabled:", in_child(lambda: print(faulthandler.disable(), flush=True), crash))
print("enabled:", in_child(enable, crash))
print("a handler, then enabled:", in_child(take_aborts, enable, abort_softly))
print("a handler, then disabled:", in_child(take_aborts, faulthandler.disable, abort_softly))
print("a handler, inherited:", in_child(take_aborts, lambda: in_child(abort_softly)))
print("on SIGURG:", in_child(lambda: faulthandler.register(signal.SIGURG), lambda: signal.raise_signal(signal.SIGURG)))

for number in (signal.SIGURG, signal.SIGUSR1, signal.SIGTERM, signal.SIGCONT, signal.SIGPROF):
    print(signal.signal(number, count))
print("SIGURG, inherited:", in_child(lambda: signal.raise_signal(signal.SIGURG), lambda: print(received, flush=True)))

ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE. Without ptrace, the last way to a stack is a signal.
Path("ready").write_text(str(os.getpid()))
pacing.wait_for("finish")
while len(received) < 3:
    time.sleep(0.02)
faulthandler.dump_traceback()
print(sorted(received))
