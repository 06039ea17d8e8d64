"""Records in, measurements on a meter out. Who reads the meter is not known here."""

from typing import get_args

from opentelemetry.metrics import Meter

from grpo_trace.export.gpu_metrics import GpuMetrics
from grpo_trace.export.rank_metrics import RankMetrics
from grpo_trace.export.series import Gauge
from grpo_trace.export.step_metrics import StepMetrics
from grpo_trace.records.findings import Finding, Kind, Severity
from grpo_trace.records.observations import GpuSample, Heartbeat, LastWords, ProcessEnded, ProcessSeen, StepDigest
from grpo_trace.records.traces import JobStep

Measured = Heartbeat | StepDigest | GpuSample | ProcessSeen | ProcessEnded | LastWords | JobStep | Finding


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self._steps = StepMetrics(meter)
        self._ranks = RankMetrics(meter)
        self._gpus = GpuMetrics(meter)
        self._findings = Gauge(meter, "grpo.findings.open", "{finding}", "Findings that are not resolved")
        self._open: dict[str, tuple[Kind, Severity]] = {}
        self._count_findings()

    def record(self, record: Measured) -> None:
        match record:
            case Heartbeat():
                self._ranks.heartbeat(record)
            case ProcessSeen():
                self._ranks.seen(record)
            case ProcessEnded() | LastWords():
                self._ranks.ended(record.pid)
            case StepDigest():
                self._steps.digest(record)
            case JobStep():
                self._steps.step(record)
            case GpuSample():
                self._gpus.sample(record.gpu)
            case Finding():
                self._open.pop(record.id, None)
                if record.status == "open":
                    self._open[record.id] = (record.kind, record.severity)
                self._count_findings()

    def flush(self) -> None:
        self._steps.flush()

    def _count_findings(self) -> None:
        """Zeros too, so that an alert rule can tell a healthy job from a silent agent."""
        now = list(self._open.values())
        for kind in get_args(Kind):
            for severity in get_args(Severity):
                labels = {"grpo.finding.kind": kind, "grpo.finding.severity": severity}
                self._findings.set(now.count((kind, severity)), labels)
