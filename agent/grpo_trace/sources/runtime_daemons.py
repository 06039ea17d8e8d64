"""A driver that starts Ray has the whole cluster below it. No wait of the driver is for one of those as its child."""

from collections.abc import Iterable

from grpo_trace import frameworks
from grpo_trace_collectors import process


def without_daemons(pids: Iterable[int]) -> tuple[int, ...]:
    return tuple(pid for pid in pids if not frameworks.RUNTIME_DAEMON.search(process.name(pid).command))


def own_descendants(pid: int) -> list[int]:
    children = without_daemons(process.children(pid))
    return [member for child in children for member in (child, *own_descendants(child))]
