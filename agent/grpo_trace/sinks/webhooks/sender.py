"""Delivers alerts to each URL in order, from a thread for each. Nothing here raises, and only `close` waits."""

import threading
import time
from collections.abc import Callable, Iterable
from itertools import count

from msgspec.structs import replace

from grpo_trace.console import describe_error
from grpo_trace.diagnosis.verdict import message
from grpo_trace.i18n import tr
from grpo_trace.privacy.outbound import Outbound, without_words
from grpo_trace.sinks.send_queue import SendQueue
from grpo_trace.sinks.urls import shown_host
from grpo_trace.sinks.webhooks.events import Alert, SentAlerts
from grpo_trace.sinks.webhooks.post import NO_ANSWER, RETRIES, Outcome, send
from grpo_trace.sinks.webhooks.rate_limit import RateLimit
from grpo_trace.sinks.webhooks.url import Webhook, parse_webhook, service_of
from grpo_trace_model.description import Description
from grpo_trace_model.findings import Finding, Message

QUEUED_ALERTS = 256
_ALL_CLEAR_REPEATED_SECONDS = 15 * 60


class Webhooks:
    """Call it from one thread. `on_problem` is called from any."""

    def __init__(
        self, urls: Iterable[str], run: str, on_problem: Callable[[str], None], outbound: Outbound | None = None
    ) -> None:
        self._outbound, self._on_problem = outbound or Outbound(), on_problem
        run = run.encode(errors="backslashreplace").decode()  # A path need not be UTF-8, and JSON must.
        self._senders: dict[Webhook, WebhookSender] = {}
        for url in urls:
            try:
                webhook = parse_webhook(url)
                if webhook not in self._senders:
                    self._senders[webhook] = WebhookSender(webhook, run, on_problem)
            except (ValueError, RuntimeError) as error:  # A bad URL, or no thread to be had.
                on_problem(str(error))

    def finding(self, finding: Finding) -> None:
        finding, job = self._public(finding), self._description()
        for sender in self._senders.values():
            sender.put(finding, job)

    def close(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for sender in self._senders.values():
            sender.finish()
        for sender in self._senders.values():
            sender.wait(deadline - time.monotonic())

    def _public(self, finding: Finding) -> Finding:
        try:
            return self._outbound.public(finding)
        except Exception as error:  # noqa: BLE001 - the alarm must still arrive
            self._on_problem(describe_error(error))
            return without_words(finding)

    def _description(self) -> Description | None:
        try:
            description = self._outbound.description()
        except Exception as error:  # noqa: BLE001 - likewise
            self._on_problem(describe_error(error))
            return None
        return description if description.name else None


class WebhookSender:
    def __init__(self, webhook: Webhook, run: str, on_problem: Callable[[str], None]) -> None:
        self._webhook, self._service = webhook, service_of(webhook)
        self._on_problem = on_problem
        self._sent = SentAlerts(run, "critical" if webhook.critical_only else "warning")
        self._queue: SendQueue[Alert] = SendQueue(QUEUED_ALERTS)
        self._closing = threading.Event()
        self._rate_limit = RateLimit(self._service.rates, self._closing)
        self._lock = threading.Lock()
        self._posting = threading.Lock()
        self._accepted = self._waiting = self._delivered = self._reported = 0
        self._reason = NO_ANSWER
        self._last = Outcome()
        self._thread = threading.Thread(target=self._run, name="webhook", daemon=True)
        self._thread.start()
        if every := self._service.repeat_every:
            threading.Thread(target=self._repeat, args=(every,), name="webhook-repeats", daemon=True).start()

    def put(self, finding: Finding, job: Description | None = None) -> None:
        with self._lock:
            if not (alert := self._sent.note(finding, job)):
                return
            dropped = self._queue.put(alert)
            self._accepted += 1
            self._waiting += 1 - dropped
        if dropped:
            self._lose(message("alert.too_many"))

    def finish(self) -> None:
        self._queue.close()
        self._closing.set()

    def wait(self, timeout: float) -> None:
        self._thread.join(timeout)
        with self._lock:
            if self._thread.is_alive():  # The reason is what holds it up now.
                self._reason = self._last.failure or (message("alert.paced") if self._rate_limit.delay else NO_ANSWER)
            lost = self._accepted - self._delivered
            if lost > self._reported:
                self._report_loss(lost)

    def _run(self) -> None:
        while batch := self._queue.take():
            room = self._service.alerts_per_post - 1 if self._rate_limit.delay else 0
            self._rate_limit.wait()
            with self._lock:
                along = self._queue.take(room) if room and self._waiting > 1 else []
                self._waiting -= 1 + len(along)
            if failure := self._deliver(replace(batch[0], along=tuple(along))):
                self._lose(failure)
            else:
                self._delivered += 1 + len(along)

    def _deliver(self, alert: Alert) -> Message | None:
        for failures in count():
            if self._last.is_final:
                break
            if failures and not self._last.pause:
                self._rate_limit.back_off(failures)
            self._rate_limit.wait()
            with self._posting:
                self._last = send(self._webhook, alert)
            self._rate_limit.posted(self._last.pause)
            is_last_flush = self._closing.is_set() and failures >= RETRIES  # it hardly backs off
            if not self._last.may_retry or failures >= self._last.retries or is_last_flush:
                break
        return self._last.failure

    def _repeat(self, every: float) -> None:
        """A repeat is no news, so one that fails is no loss: the next round makes up for it."""
        while not self._closing.wait(every):
            with self._posting:  # or an alarm could overtake its own all-clear
                with self._lock:
                    alerts = self._sent.current(time.time() - _ALL_CLEAR_REPEATED_SECONDS)
                for alert in alerts:
                    if send(self._webhook, alert).may_retry:
                        break

    def _lose(self, reason: Message) -> None:
        """The first loss is told at once, and the total at the end."""
        with self._lock:
            self._reason = reason
            if not self._reported and not self._closing.is_set():
                self._report_loss(1)

    def _report_loss(self, lost: int) -> None:
        self._reported = lost
        host = shown_host(self._webhook.url)
        self._on_problem(tr("alert.lost", count=lost, host=host, reason=self._reason))
