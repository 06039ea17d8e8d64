"""Prints the name of each signal that it gets, and ends at SIGUSR2."""

import os
import signal
from pathlib import Path

AWAITED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGTSTP, signal.SIGCONT}

signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
Path("ready").write_text(f"{os.getpid()} {[os.isatty(descriptor) for descriptor in range(3)]}")
while (number := signal.sigwait(AWAITED)) != signal.SIGUSR2:
    with open("signals", "a") as log:
        print(signal.Signals(number).name, file=log)
