"""What the hub's own process writes and sends for a job. What it does not send, one of the nodes does."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from grpo_trace.console import say
from grpo_trace.i18n import tr
from grpo_trace.privacy.outbound import Outbound
from grpo_trace.sinks.finding_sinks import FindingSinks
from grpo_trace.sources.run_settings import Endpoints
from grpo_trace.store.findings import FindingsWriter
from grpo_trace.store.overview import write_overview
from grpo_trace.store.writer import Writer
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Report
from grpo_trace_model.traces import JobStep

NODE = "hub"
_OVERVIEW_FLUSH_SECONDS = 1.0


class JobSinks:
    """Of a hub inside an agent. That agent gets the findings and steps as any other node does."""

    sends_webhooks = sends_spans = False
    stored: tuple[Finding, ...] = ()
    """What an earlier hub stored of this job, of which the nodes may have heard nothing."""

    def __init__(self, run_dir: Path, notify: Callable[[str, str], None]) -> None:
        self._run_dir = run_dir
        self._overviews = Writer(1, partial(notify, "store"))

    def take(self, report: Report) -> None:
        pass

    def publish(self, changes: Iterable[Finding], steps: Iterable[JobStep]) -> None:
        pass

    def overview(self, reports: list[Report]) -> None:
        self._overviews.submit(partial(write_overview, self._run_dir, reports))

    def close(self) -> None:
        self._overviews.close(_OVERVIEW_FLUSH_SECONDS)


class StandaloneSinks(JobSinks):
    """Of `grpo-trace hub`: also a folder for the job, the terminal, webhooks and root spans."""

    def __init__(
        self, parent: Path, endpoints: Endpoints, notify: Callable[[str, str], None], job: str, keep_text: bool = False
    ) -> None:
        super().__init__(parent / job, notify)
        file = FindingsWriter(self._run_dir, job)
        self._outbound = Outbound(keep_text)
        self._findings = FindingSinks(self._run_dir, file, job, NODE, endpoints, None, notify, self._outbound)
        self.sends_webhooks, self.sends_spans = self._findings.has_webhooks, self._findings.has_otlp
        self.stored = tuple(self._findings.latest.values())
        self._findings.restore()
        say(tr("hub.job_began", job=job, folder=os.path.relpath(self._run_dir)))

    def take(self, report: Report) -> None:
        for observation in report.observations:
            self._outbound.describer.observe(observation)

    def publish(self, changes: Iterable[Finding], steps: Iterable[JobStep]) -> None:
        for finding in changes:
            self._findings.publish(finding)
        self._findings.send_alarms(lambda _: True)
        if self._findings.telemetry:
            for step in steps:
                self._findings.telemetry.put(step)

    def close(self) -> None:
        """A webhook that does not answer must hold up no other job. The process does wait for this thread."""
        say(tr("hub.job_over", job=self._run_dir.name))
        threading.Thread(target=self._flush, name="closing").start()

    def _flush(self) -> None:
        super().close()
        self._findings.close()
