"""One thread's wait, on its way to becoming a `PythonWait`."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class Wait:
    def __init__(
        self,
        on: str,
        subject: object,
        *,
        threads: Iterable[int] = (),
        pids: Iterable[int] = (),
        certain: bool = True,
        open_to_anyone: bool = False,
    ) -> None:
        self.on = on
        self.subject = subject
        self.name = type(subject).__name__
        self.threads = set(threads)
        self.pids = set(pids)
        self.certain = certain and not open_to_anyone
        self.open_to_anyone = open_to_anyone
        """Any thread that has the object can end the wait; those are looked for last."""
        self.tid = 0
        self.function = ""

    def fields(self) -> dict[str, object]:
        return {
            "tid": self.tid,
            "on": self.on,
            "name": self.name,
            "threads": sorted(self.threads),
            "pids": sorted(self.pids),
            "certain": self.certain,
        }
