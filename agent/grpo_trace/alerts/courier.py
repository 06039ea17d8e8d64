"""Delivers alerts to one URL, in order, from a thread of its own."""

import pkgutil
import threading
from collections.abc import Callable

import msgspec
import requests
from requests.adapters import HTTPAdapter

from grpo_trace.alerts.events import Alert
from grpo_trace.alerts.retry import retry_policy
from grpo_trace.alerts.url import SERVICES, split_service
from grpo_trace.export.address import shown_host
from grpo_trace.export.failures import NO_ANSWER, describe
from grpo_trace.export.outbox import Outbox

QUEUED_ALERTS = 256
TIMEOUT_SECONDS = 10


class Courier:
    def __init__(self, url: str, on_problem: Callable[[str], None]) -> None:
        service, self._url = split_service(url)
        self._payload: Callable[[Alert], object] = pkgutil.resolve_name(SERVICES[service])
        self._on_problem = on_problem
        self._outbox: Outbox[Alert] = Outbox(QUEUED_ALERTS)
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._accepted = self._delivered = self._told = 0
        self._reason = NO_ANSWER
        self._thread = threading.Thread(target=self._run, name="webhook", daemon=True)
        self._thread.start()

    def put(self, alert: Alert) -> None:
        self._accepted += 1
        if self._outbox.put(alert):
            self._lose("too many are waiting")

    def finish(self) -> None:
        self._outbox.close()
        self._closing.set()

    def wait(self, timeout: float) -> None:
        self._thread.join(timeout)
        with self._lock:
            lost = self._accepted - self._delivered
            if lost > self._told:
                self._tell(lost)

    def _run(self) -> None:
        with requests.Session() as session:
            adapter = HTTPAdapter(max_retries=retry_policy(self._closing))
            session.mount("http://", adapter)
            session.mount("https://", adapter)
            while batch := self._outbox.take():
                try:
                    status = self._post(session, batch[0])
                except Exception as error:  # noqa: BLE001 - a border: one failed alert must not stop the next
                    self._lose(describe(error))
                    continue
                if 200 <= status < 300:
                    self._delivered += 1
                else:
                    self._lose(f"HTTP {status}")

    def _post(self, session: requests.Session, alert: Alert) -> int:
        with session.post(
            self._url,
            data=msgspec.json.encode(self._payload(alert)),
            headers={"Content-Type": "application/json", "User-Agent": "grpo-trace"},
            timeout=TIMEOUT_SECONDS,
            allow_redirects=False,  # Only the address that the user gave is contacted.
            stream=True,  # The reply's body is of no use, and may never end.
        ) as response:
            return response.status_code

    def _lose(self, reason: str) -> None:
        """The first loss is told at once, and the total at the end."""
        with self._lock:
            self._reason = reason
            if not self._told and not self._closing.is_set():
                self._tell(1)

    def _tell(self, lost: int) -> None:
        self._told = lost
        alerts = "1 alert" if lost == 1 else f"{lost} alerts"
        self._on_problem(f"{alerts} did not reach the webhook at {shown_host(self._url)}: {self._reason}")
