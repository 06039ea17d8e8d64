"""Where a node's reports and evidence go: the run directory, OTLP and TensorBoard."""

import os
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from grpo_trace.agent.checkpoint_records import CheckpointRecords
from grpo_trace.diagnosis.restarts.attempt_log import AttemptLog
from grpo_trace.sinks.finding_sinks import FindingSinks
from grpo_trace.sinks.otlp.endpoint import is_configured
from grpo_trace.sources.environment import describe
from grpo_trace.sources.run_settings import Endpoints, Settings
from grpo_trace.store import layout
from grpo_trace.store.alignment import append_alignment, has_alignments
from grpo_trace.store.evidence import ProcessStacks, save_evidence
from grpo_trace.store.findings import FindingsWriter
from grpo_trace.store.segments import SegmentWriter
from grpo_trace.store.writer import Writer
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import Contents
from grpo_trace_model.evidence import Evidence
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import AgentHealth, Reply, Report, aligned
from grpo_trace_model.nodes import Alignment
from grpo_trace_model.observation import DEFAULT_ROLE, Observation
from grpo_trace_model.traces import JobStep

if TYPE_CHECKING:
    from grpo_trace.privacy.outbound import Outbound
    from grpo_trace.sinks.tensorboard import TensorBoard

_REPORTS_HELD = 2000
_EVIDENCE_HELD = 20
_STORE_FLUSH_SECONDS = 3.0
_RoleAndRank = tuple[str, int | None]
_NO_RANK: _RoleAndRank = DEFAULT_ROLE, None


def _outbound_for(settings: Settings, endpoints: Endpoints) -> "Outbound | None":
    """None where nothing leaves the machine, which spares the import."""
    options = settings.options
    if not (
        endpoints.webhooks or options.metrics_port or options.tensorboard or is_configured(endpoints.otlp, os.environ)
    ):
        return None
    from grpo_trace.privacy.outbound import Outbound

    outbound = Outbound(options.keep_text)
    outbound.learn(describe(settings))  # a restarted agent gets no start event
    return outbound


class ReportSinks:
    def __init__(
        self,
        settings: Settings,
        node: str,
        alignment: Alignment | None,
        endpoints: Endpoints,
        notify: Callable[[str, str], None],
    ) -> None:
        self._run_dir, self._node, self._own_job = Path(settings.run_dir), node, settings.job
        self._folder, self._alignment = layout.node_folder(self._run_dir, node), alignment
        self._segments = SegmentWriter(self._folder, settings.job)
        self._reports = Writer(_REPORTS_HELD, partial(notify, "store"))
        self._evidence = Writer(_EVIDENCE_HELD, partial(notify, "store"))
        self._checkpoints = CheckpointRecords(settings, self._folder, self._reports.submit)
        self._file = FindingsWriter(
            self._run_dir, settings.job, alignment.job if alignment else "", settings.lacks_parent
        )
        if settings.lacks_parent:  # only the first trouble is told, and other writers would see just a missing folder
            try:
                self._file.restore()
            except OSError as error:
                notify("store", error.strerror or str(error))
        names = (alignment.job, alignment.node) if alignment else (settings.job, node)
        self._outbound = _outbound_for(settings, endpoints)
        port = settings.options.metrics_port
        self.findings = FindingSinks(self._run_dir, self._file, *names, endpoints, port, notify, self._outbound)
        self._telemetry = self.findings.telemetry
        self._tensorboard: TensorBoard | None = None
        if settings.options.tensorboard and self._outbound:
            from grpo_trace.sinks import tensorboard

            folder = Path(settings.options.tensorboard)
            self._tensorboard = tensorboard.TensorBoard(folder, self._outbound, partial(notify, "tensorboard"))
        self._is_aside = False
        self._held: deque[Report | JobStep] | None = None
        self._ranks: dict[int, _RoleAndRank] = {}
        self._snapshots: dict[_RoleAndRank, ProcessStacks] = {}
        self._gpus: dict[str, seen.GpuSample] = {}

    @property
    def reports_dropped(self) -> int:
        return self._reports.dropped

    def evidence_folder(self, finding: str) -> Path:
        return layout.evidence_folder(self._run_dir, self._node, finding)

    def note(self, observation: Observation) -> None:
        if self._outbound:
            self._outbound.learn(observation)
        if self._tensorboard:
            self._tensorboard.put(observation)
        match observation:
            case seen.ProcessSeen():
                self._ranks[observation.pid] = observation.rank_role, observation.rank
            case Evidence():
                self._snapshots[self._ranks.get(observation.pid, _NO_RANK)] = observation
            case seen.StackSample() if not self._is_same_place(observation):
                self._snapshots[self._ranks.get(observation.pid, _NO_RANK)] = observation
            case seen.GpuSample():
                self._gpus[observation.gpu.uuid] = observation

    def stand_aside(self) -> None:
        if not self._is_aside:
            self._is_aside = True
            self._reports.submit(partial(layout.mark_aside, self._folder, self._own_job))

    def leave_to_the_cluster(self) -> None:
        """The agent of the cluster's job needs the port for metrics."""
        self.stand_aside()
        if self._telemetry:
            self._telemetry.stop_serving()

    def hold_exports(self) -> None:
        """Until the hub has named the job, from which the ids of its traces derive."""
        self._held = self._held or deque(maxlen=_REPORTS_HELD)

    def release_exports(self) -> None:
        held, self._held = self._held or (), None
        for record in held:
            if isinstance(record, Report) or not self._alignment:  # the hub gives the roots
                self.export(record)

    def align(self, alignment: Alignment) -> None:
        if self._telemetry and not (self._alignment and self._alignment.job == alignment.job):
            self._telemetry.rename(alignment.job, alignment.node)
        self._alignment, self._file.shared_job = alignment, alignment.job
        self._reports.submit(partial(append_alignment, self._folder, self._own_job, alignment))

    def store(self, report: Report) -> None:
        """Spans leave only now: an agent that is started again sends all that it does not find in the store."""
        self.findings.restore()
        self._reports.submit(partial(self._write, report, self._alignment))
        self._checkpoints.add_report(report, self._alignment)
        self.export(report)

    def keep_contents(self, path: str, contents: Contents) -> None:
        """For any thread."""
        self._checkpoints.add_contents(path, contents, self._alignment)

    def export(self, record: Report | JobStep) -> None:
        if self._telemetry is None:
            return
        if self._held is not None:
            self._held.append(record)
        elif isinstance(record, JobStep):
            self._telemetry.put(record)
        else:
            for observation in (aligned(record, self._alignment) if self._alignment else record).observations:
                self._telemetry.put(observation)

    def show_health(self, health: AgentHealth, attempts: AttemptLog, now: float) -> None:
        if self._telemetry:
            restarts = tuple(attempts.resumptions())
            self._telemetry.put(replace(health, restarts=restarts, kept_share=attempts.kept_share(now)))

    def publish(self, reply: Reply) -> list[Finding]:
        """Returns the findings that have just become alarms."""
        alarms = [finding for finding in reply.findings if self._publish(finding)]
        if self._telemetry:
            self._telemetry.put(reply.standing)
        for step in reply.steps:
            self.export(step)
        return alarms

    def close(self) -> None:
        self.release_exports()
        self._reports.submit(self._segments.close)
        deadline = time.monotonic() + _STORE_FLUSH_SECONDS
        for writer in (self._reports, self._evidence):
            writer.close(max(deadline - time.monotonic(), 0.1))
        if self._tensorboard:
            self._tensorboard.close(_STORE_FLUSH_SECONDS)
        self.findings.close()

    def _write(self, report: Report, alignment: Alignment | None) -> None:
        if alignment and not has_alignments(self._folder, self._own_job):  # the job has cleared its output folder
            append_alignment(self._folder, self._own_job, alignment)
        self._segments.write(report)

    def _publish(self, finding: Finding) -> bool:
        before = self.findings.latest.get(finding.id)
        self._checkpoints.add_finding(finding, self._alignment)
        self.findings.publish(finding)
        if self._tensorboard and finding != before:
            self._tensorboard.put(finding)
        is_standing = finding.is_alarm and finding.status == "open"
        if is_standing and finding != before:
            snapshots = {
                rank: look
                for (role, rank), look in self._snapshots.items()
                if (not finding.ranks if rank is None else finding.concerns(role))
            }
            self._evidence.submit(
                partial(save_evidence, self.evidence_folder(finding.id), snapshots, [*self._gpus.values()])
            )
        return is_standing and not (before and before.is_alarm)

    def _is_same_place(self, sample: seen.StackSample) -> bool:
        """Then the deep look, which has every thread and the children, still holds."""
        look = self._snapshots.get(self._ranks.get(sample.pid, _NO_RANK))
        threads = look.processes[0].threads if isinstance(look, Evidence) else ()
        return bool(threads and sample.threads) and threads[0].frames == sample.threads[0].frames
