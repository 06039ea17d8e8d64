"""What a new launch waits for: the job's ports and GPU memory to be free, and the servers that it needs to be up."""

import contextlib
import errno
import http.client
import math
import os
import re
import socket
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterable
from urllib.parse import urlsplit

import psutil

from grpo_trace.agent.supervisor.process_trees import ProcessTrees
from grpo_trace.sources.run_settings import Runtime
from grpo_trace_collectors import descriptors, process, procfs
from grpo_trace_collectors.tcp import LISTENING, Endpoint, TcpTable
from grpo_trace_model.gpu import GpuState
from grpo_trace_model.observations import StepDigest

_STARTING_SCAN_SECONDS, _SETTLED_SCAN_SECONDS = 1.0, 30.0
_GPU_SLACK_BYTES = 512 << 20
_ANSWER_SECONDS = 3.0
_LONGEST_PAUSE_SECONDS = 30.0
_DOWN_STATUSES = (502, 503, 504)
_MOST_SERVERS = 200


class Ports:
    """The TCP ports on which the job has listened."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._seen: set[Endpoint] = set()
        self._began, self._next_scan = time.monotonic(), 0.0

    def __contains__(self, port: int | None) -> bool:
        return any(each.port == port for each in self._seen)

    def tick(self, now: float) -> None:
        if now < self._next_scan:
            return
        self._next_scan = now + min(max((now - self._began) / 10, _STARTING_SCAN_SECONDS), _SETTLED_SCAN_SECONDS)
        settings = self._runtime.settings
        tops = ProcessTrees(self._runtime, settings).tops()
        members = [member for top in tops for member in (top, *process.descendants(top))]
        table = TcpTable(os.getpid())
        for target in _descriptors(members) - _descriptors([settings.supervisor_pid]):
            if (found := table.find(target)) and found.state == LISTENING:
                self._seen.add(found.local)

    def taken(self) -> list[int]:
        """Without those that the kernel chose, since it will choose others."""
        low, high = map(int, procfs.read("/proc/sys/net/ipv4/ip_local_port_range").split())
        given = set(re.findall(r"\d+", " ".join([*self._runtime.settings.command, *os.environ.values()])))
        fixed = (each for each in self._seen if str(each.port) in given or not low <= each.port <= high)
        return sorted({each.port for each in fixed if _is_taken(each)})


def _descriptors(pids: Iterable[int]) -> set[str]:
    return {target for pid in pids for target in descriptors.targets(pid).values()}


def _is_taken(endpoint: Endpoint) -> bool:
    """Connections in TIME_WAIT stop this bind only if their server lacked SO_REUSEADDR, and so would be stopped too."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in endpoint.address else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(endpoint)
    except OSError as error:
        return error.errno == errno.EADDRINUSE
    return False


class GpuMemory:
    def __init__(self) -> None:
        self._least: dict[str, float] = {}
        self._latest: dict[str, GpuState] = {}
        self._users: dict[str, set[int]] = {}

    def note(self, gpu: GpuState, ranks: Iterable[int]) -> None:
        """`ranks` are pids."""
        self._latest[gpu.uuid] = gpu
        self._least[gpu.uuid] = min(self._least.get(gpu.uuid, math.inf), gpu.memory_used or 0)
        self._users.setdefault(gpu.uuid, set()).update(ranks)

    def held(self) -> list[int]:
        """The GPUs on which the driver still lists a rank that has ended."""
        listed = ((gpu, {each.pid for each in gpu.processes}) for gpu in self._latest.values())
        return [gpu.index for gpu, pids in listed if not all(map(psutil.pid_exists, pids & self._users[gpu.uuid]))]

    def fuller_than_before(self) -> list[int]:
        """In a container the driver gives other pids than ours. But this memory may also be a neighbour's."""
        used = (gpu for gpu in self._latest.values() if self._users[gpu.uuid])
        return [gpu.index for gpu in used if (gpu.memory_used or 0) > self._least[gpu.uuid] + _GPU_SLACK_BYTES]


class Servers:
    """Only servers that the job itself has called are asked, by `HEAD /`, and only once it has failed on them."""

    def __init__(self) -> None:
        self._answered: set[str] = set()
        self._failed_at: dict[str, float] = {}

    def note(self, digest: StepDigest) -> None:
        for requests in digest.requests:
            origin = origin_of(requests.endpoint.partition(" ")[2])
            if origin and requests.succeeded and len(self._answered) < _MOST_SERVERS:
                self._answered.add(origin)
            if requests.failed and origin in self._answered:
                self._failed_at[origin] = digest.time

    def failing_since(self, moment: float) -> set[str]:
        """One that has never answered is left out: the job has done without it."""
        return {origin for origin, failed_at in self._failed_at.items() if failed_at >= moment}


class ServerWatch:
    """Asks until the servers are up, at growing intervals. A name may take long to resolve, so it has a thread."""

    def __init__(self, origins: Iterable[str]) -> None:
        self.down: list[str] | None = None
        """None until all have been asked."""
        self._is_closed = threading.Event()
        threading.Thread(target=self._run, args=(sorted(origins),), name="servers", daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def _run(self, origins: list[str]) -> None:
        pause = 1.0
        while True:
            self.down = origins = [origin for origin in origins if not _is_up(origin)]
            if not origins or self._is_closed.wait(pause):
                return
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


def origin_of(url: str) -> str:
    """Such as `http://host:8000`, or empty."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    return ""


def _is_up(origin: str) -> bool:
    """Any answer will do but a gateway's. It goes through the job's proxy, and follows no redirect."""
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler(), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler()):
        opener.add_handler(handler)
    try:
        with opener.open(urllib.request.Request(f"{origin}/", method="HEAD"), timeout=_ANSWER_SECONDS) as reply:
            return reply.status not in _DOWN_STATUSES
    except urllib.error.URLError as error:
        return isinstance(error.reason, ssl.SSLCertVerificationError)
    except OSError:
        return False
    except (http.client.HTTPException, ValueError):
        return True
