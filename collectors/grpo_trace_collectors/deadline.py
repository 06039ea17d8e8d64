"""A deadline for calls that take none: a name lookup, or a path on a mount that may hang."""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

# A call on a dead mount never returns, and each keeps its thread.
_threads = threading.Semaphore(16)


def within(seconds: float, call: Callable[[], T]) -> T:
    """The call's result or its `OSError`; `TimeoutError` where it is still running."""
    outcome: SimpleQueue[T | OSError] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put(call())
        except OSError as error:
            outcome.put(error)
        finally:
            _threads.release()

    if not _threads.acquire(blocking=False):
        raise TimeoutError("earlier calls are still stuck")
    threading.Thread(target=run, daemon=True).start()
    try:
        result = outcome.get(timeout=max(seconds, 0))
    except Empty:
        raise TimeoutError(f"no answer in {seconds:g} s") from None
    if isinstance(result, OSError):
        raise result
    return result
