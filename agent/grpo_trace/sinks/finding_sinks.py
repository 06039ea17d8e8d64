"""Where findings go: `findings.jsonl`, the terminal, OTLP and webhooks."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from grpo_trace.console import show
from grpo_trace.diagnosis.tracker import MERGED_INTO
from grpo_trace.i18n.finding_text import describe, describe_change
from grpo_trace.sinks.otlp.endpoint import is_configured
from grpo_trace.sinks.unsent_alarms import UnsentAlarms
from grpo_trace.sources.run_settings import Endpoints
from grpo_trace.store.findings import FindingsWriter, read_changes
from grpo_trace.store.writer import Writer
from grpo_trace_model.findings import Finding

if TYPE_CHECKING:
    from grpo_trace.privacy.outbound import Outbound
    from grpo_trace.sinks.telemetry import Telemetry
    from grpo_trace.sinks.webhooks.sender import Webhooks

_FINDINGS_HELD = 1000
_STORE_FLUSH_SECONDS = 3.0
_WEBHOOK_FLUSH_SECONDS = 5.0
_OTLP_FLUSH_SECONDS = 3.0


class FindingSinks:
    def __init__(
        self,
        run_dir: Path,
        file: FindingsWriter,
        job: str,
        node: str,
        endpoints: Endpoints,
        metrics_port: int | None,
        notify: Callable[[str, str], None],
        outbound: "Outbound | None" = None,
    ) -> None:
        self._run_dir, self._file = run_dir, file
        self._writer = Writer(_FINDINGS_HELD, partial(notify, "store"))
        self.latest = dict(file.latest)
        self._last_shown: tuple[str, float] | None = None
        self.has_otlp, self.has_webhooks = is_configured(endpoints.otlp, os.environ), bool(endpoints.webhooks)
        self.telemetry: Telemetry | None = None
        self._webhooks: Webhooks | None = None
        self._unsent: UnsentAlarms | None = None
        # Each of these costs tens of megabytes to import.
        if self.has_otlp or metrics_port:
            from grpo_trace.sinks import telemetry

            self.telemetry = telemetry.Telemetry(
                job, node, endpoints.otlp, partial(notify, "export"), metrics_port, outbound
            )
            for finding in self.latest.values():
                self.telemetry.put(finding)
        if self.has_webhooks:
            from grpo_trace.sinks.webhooks import sender

            self._webhooks = sender.Webhooks(endpoints.webhooks, str(run_dir), partial(notify, "export"), outbound)
            stored = [change for change in read_changes(run_dir) if change.id in self.latest]
            self._unsent = UnsentAlarms(self._webhooks.finding, stored)

    def restore(self) -> None:
        if self._writer.is_idle:
            self._writer.submit(self._file.restore)

    def publish(self, finding: Finding) -> None:
        before, self.latest[finding.id] = self.latest.get(finding.id), finding
        if finding == before:
            return
        self._writer.submit(partial(self._file.append, finding, time.monotonic()))
        if self.telemetry:
            self.telemetry.put(finding)
        if self._unsent:
            self._unsent.add(finding)
        was_open = before is not None and before.status == "open" and MERGED_INTO not in finding.evidence
        if (finding.status == "open" or was_open) and (text := describe_change(before, finding, self._run_dir)):
            show("\n" + text)  # a progress bar has usually left the cursor in mid-line
            is_in_full = text == describe(finding, self._run_dir)
            self._last_shown = (finding.id, time.monotonic()) if is_in_full else None

    def was_shown_last(self, finding: Finding, since: float) -> bool:
        """In full, and later than that time of the monotonic clock."""
        return self._last_shown is not None and self._last_shown[0] == finding.id and self._last_shown[1] > since

    def send_alarms(self, is_ours: Callable[[Finding], bool]) -> None:
        """Of a job's nodes, which all publish every finding, only some send it to the webhooks."""
        if self._unsent:
            self._unsent.send(is_ours)

    def mark_alarms_sent(self) -> None:
        if self._unsent:
            self._unsent.clear()

    def close(self) -> None:
        self._file.hurry()
        self._writer.close(_STORE_FLUSH_SECONDS)
        if self._webhooks:
            self._webhooks.close(_WEBHOOK_FLUSH_SECONDS)
        if self.telemetry:
            self.telemetry.close(_OTLP_FLUSH_SECONDS)
