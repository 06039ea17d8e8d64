"""Records in, measurements on a meter out. Who reads the meter is not known here."""

from collections.abc import Sequence

import psutil

from grpo_trace.sinks.exported import Exported
from grpo_trace.sinks.metrics.findings import FindingMetrics
from grpo_trace.sinks.metrics.gpus import GpuMetrics
from grpo_trace.sinks.metrics.instruments import Instruments, Labels
from grpo_trace.sinks.metrics.learning import LearningMetrics, RewardMetrics
from grpo_trace.sinks.metrics.ranks import RankMetrics
from grpo_trace.sinks.metrics.steps import StepMetrics
from grpo_trace_model import observations as seen
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import AgentHealth
from grpo_trace_model.observation import Observation
from grpo_trace_model.peer_comparison import Standing
from grpo_trace_model.restarts import Resumption
from grpo_trace_model.signals import RolloutSeen, UpdateSeen
from grpo_trace_model.traces import JobStep

_RESTARTS_NAMED = 16


class Metrics:
    def __init__(self, make: Instruments) -> None:
        self._shared = make.shared
        self._steps = StepMetrics(make)
        self._learning = LearningMetrics(make)
        self._rewards = RewardMetrics(make)
        self._ranks = RankMetrics(make)
        self._gpus = GpuMetrics(make)
        self._findings = FindingMetrics(make)
        self._memory = make.gauge("grpo.host.memory.usage", "By", "Memory in use in the job's cgroup, else on the node")
        self._memory_limit = make.gauge("grpo.host.memory.limit", "By", "What may be used there")
        self._ended = make.gauge("grpo.job.ended", "", "1 once the job's command has ended on this node")
        self._start = make.gauge("grpo.job.start.time", "s", "Unix time of the first thing that this agent saw")
        self._has_started = False

    def record(self, record: Exported) -> None:
        if not self._has_started and isinstance(record, Observation):
            self._has_started = True
            self._start.set(record.time)
            self._ended.set(0)
        match record:
            case seen.Heartbeat():
                self._ranks.heartbeat(record)
            case seen.ProcessSeen():
                self._ranks.seen(record)
            case seen.ProcessEnded() | seen.ExitSnapshot():
                self._ranks.ended(record.pid)
            case Standing():
                self._ranks.standing(record)
            case seen.StepDigest():
                self._steps.digest(record)
                self._rewards.digest(record)
            case JobStep():
                self._steps.step(record)
                self._learning.step(record)
            case RolloutSeen():
                self._learning.rollout(record)
                self._rewards.rollout(record)
            case UpdateSeen():
                self._learning.update(record)
            case seen.GpuSample():
                self._gpus.sample(record)
            case seen.HostSample():
                self._memory.set(record.memory.used)
                self._memory_limit.set(record.memory.limit)
            case seen.JobEnded(may_restart=False):
                self.finish()
            case Finding():
                self._findings.finding(record)
                self._ranks.finding(record)

    def rename(self, job_id: str, node: str) -> None:
        earlier, names = dict(self._shared), {"grpo.job.id": job_id, "grpo.node": node}
        self._shared.update(names)
        if earlier != names and self._has_started:
            # Else the series that stop here would pass for those of an agent that has gone silent.
            self._ended.set(1, earlier)
            self._ended.set(None, names)
            self._has_started = False

    def finish(self) -> None:
        self._steps.flush()
        self._ended.set(1)


class AgentMetrics:
    """Of the agent itself, which only a live run has."""

    def __init__(self, make: Instruments) -> None:
        self._records = make.counter(
            "grpo.agent.records", "{record}", "Records that the agent has handed on; it stands still if the agent does"
        )
        self._dropped = make.counter("grpo.export.dropped", "{record}", "Spans and readings that were not sent")
        self._cpu = make.counter("grpo.agent.cpu.time", "s", "CPU time of the agent, without its sidecars")
        self._memory = make.gauge("grpo.agent.memory.usage", "By", "Resident memory of the agent")
        self._sidecars = make.gauge("grpo.agent.sidecars", "{sidecar}", "Sidecars that are running")
        self._restarts = make.counter("grpo.agent.sidecar.restarts", "{restart}", "Sidecars that were started again")
        self._connected = make.gauge("grpo.agent.hub.connected", "", "0 while the agent is cut off from the hub")
        self._waiting = make.gauge("grpo.agent.reports.waiting", "{report}", "Reports that are held for the hub")
        self._lost = make.counter("grpo.agent.reports.dropped", "{report}", "Reports that were lost to a full backlog")
        self._job_restarts = make.counter("grpo.job.restarts", "{restart}", "Restarts, by us or by the job's launcher")
        self._restart_time = make.gauge("grpo.restart.time", "s", "Unix time of a restart")
        self._restart_step = make.gauge("grpo.restart.step", "{step}", "The step from which a restart resumed")
        self._kept = make.gauge(
            "grpo.job.kept", "1", "Share of the run's wall time that went into training that is kept"
        )
        self._restart_labels: list[Labels] = []
        self._dropped.set(0, {"grpo.signal": "metrics"})
        self._process = psutil.Process()

    def count(self, records: int, dropped_spans: int) -> None:
        self._records.add(records)
        self._dropped.set(dropped_spans, {"grpo.signal": "traces"})

    def count_dropped_reading(self) -> None:
        self._dropped.add(1, {"grpo.signal": "metrics"})

    def health(self, health: AgentHealth) -> None:
        self._cpu.set(sum(self._process.cpu_times()[:2]))
        self._memory.set(self._process.memory_info().rss)
        self._sidecars.set(health.sidecars)
        self._restarts.set(health.sidecar_restarts)
        self._connected.set(int(health.hub_connected))
        self._waiting.set(health.reports_waiting)
        self._lost.set(health.reports_dropped)
        self._job_restarts.set(len(health.restarts))
        self._kept.set(health.kept_share)
        self._name_restarts(health.restarts[-_RESTARTS_NAMED:])

    def _name_restarts(self, restarts: Sequence[Resumption]) -> None:
        earlier, self._restart_labels = self._restart_labels, []
        for restart in restarts:
            labels = {
                "grpo.attempt": str(restart.attempt),
                "grpo.restart.by": restart.by,
                "grpo.finding.cause": restart.cause,
            }
            self._restart_labels.append(labels)
            self._restart_time.set(restart.time, labels)
            self._restart_step.set(restart.from_step, labels)
        for stale in (labels for labels in earlier if labels not in self._restart_labels):
            self._restart_time.set(None, stale)
            self._restart_step.set(None, stale)
