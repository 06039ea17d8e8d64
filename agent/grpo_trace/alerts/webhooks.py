"""The hub's one door to webhooks. Nothing here raises, and only `close` waits."""

import logging
import time
from collections.abc import Callable, Iterable

from grpo_trace.alerts.courier import Courier
from grpo_trace.alerts.events import Alert, Ledger
from grpo_trace.alerts.url import check_webhook
from grpo_trace.records.findings import Finding


class Webhooks:
    """Call it from one thread. `on_problem` is called from any."""

    def __init__(self, urls: Iterable[str], run: str, on_problem: Callable[[str], None]) -> None:
        logging.getLogger("urllib3").propagate = False  # Its lines on retries quote the URL.
        self._run = run
        self._ledger = Ledger()
        self._couriers: list[Courier] = []
        for url in dict.fromkeys(urls):
            try:
                check_webhook(url)
                self._couriers.append(Courier(url, on_problem))
            except (ValueError, RuntimeError) as error:  # A bad URL, or no thread to be had.
                on_problem(str(error))

    def already_sent(self, findings: Iterable[Finding]) -> None:
        """The findings of the agent before this one, oldest first."""
        for finding in findings:
            self._ledger.note(finding)

    def finding(self, finding: Finding) -> None:
        if event := self._ledger.note(finding):
            for courier in self._couriers:
                courier.put(Alert(event, self._run, finding))

    def close(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for courier in self._couriers:
            courier.finish()
        for courier in self._couriers:
            courier.wait(deadline - time.monotonic())
