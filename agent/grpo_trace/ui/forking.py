"""Reading in another process.

A pool would need room in /dev/shm, which a failed job may have filled, and an executor's worker outlives a parent that
is killed.
"""

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def forked_map(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """Begins at once. What `function` raises is raised here."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us as it exits
        receiver.close()
        with contextlib.suppress(BrokenPipeError):
            try:
                for item in items:
                    sender.send(function(item))
            except Exception as error:  # noqa: BLE001
                sender.send(error)

    def results() -> Iterator[_Result]:
        for number in range(1, len(items) + 1):
            result = receiver.recv()
            if number == len(items):
                child.join()
            if isinstance(result, Exception):
                raise result
            yield result

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    sender.close()
    return results()
