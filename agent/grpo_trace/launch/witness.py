"""Telling a signal to the front alone from one to its whole process group, which the job has had already.

A repeated SIGINT would break off the checkpoint that the first one began. The kernel does not say how a signal was
addressed, so an idle process in the group keeps all signals blocked: what is pending there went to the group.
"""

import contextlib
import re
import signal
import subprocess
import time
from pathlib import Path

_SENT_BY_KERNEL = 0x80
_DELIVERY_SECONDS = 0.03


class Witness:
    def __init__(self) -> None:
        self._process = self._start()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def saw(self, received: signal.struct_siginfo) -> bool:
        if self._process is None:
            return received.si_code == _SENT_BY_KERNEL
        time.sleep(_DELIVERY_SECONDS)
        pending = None
        with contextlib.suppress(OSError):
            pending = re.search(r"ShdPnd:\s*(\w+)", Path(f"/proc/{self._process.pid}/status").read_text())
        if not pending or not int(pending[1], 16) >> (received.si_signo - 1) & 1:
            return False
        self.close()  # a pending signal cannot be cleared from outside
        self._process = self._start()
        return True

    def close(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None

    @staticmethod
    def _start() -> subprocess.Popen[bytes] | None:
        """It inherits the front's blocked signals, and ends when the front's end of its input closes."""
        try:
            return subprocess.Popen(
                ["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        except OSError:
            return None
