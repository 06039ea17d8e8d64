"""Who judges this node's reports: the agent itself, or the job's hub while that can be reached."""

import socket
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from grpo_trace.agent.checkpoint_offer import CheckpointOffer
from grpo_trace.agent.hub_host import HubHost, hub_address
from grpo_trace.agent.hub_state import HubState
from grpo_trace.agent.local_diagnosis import LocalDiagnosis
from grpo_trace.agent.node_liveness import check_liveness
from grpo_trace.agent.outage import Outage
from grpo_trace.agent.report_sinks import ReportSinks
from grpo_trace.cluster.backlog import Backlog
from grpo_trace.cluster.link import ClockMoved, Connected, Connection, Disconnected, Event, HubLink
from grpo_trace.cluster.report_filter import filter_report
from grpo_trace.diagnosis.hub import for_the_hub
from grpo_trace.diagnosis.restarts.state import LastHub
from grpo_trace.sources.run_settings import Runtime
from grpo_trace_model import hub_protocol
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Reply, Report, aligned
from grpo_trace_model.nodes import Alignment, Placement
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import Notice
from grpo_trace_model.restarts import Restart

_FINDINGS_HANDED_OVER = 400


class Uplink:
    def __init__(
        self,
        runtime: Runtime,
        state: HubState,
        node: str,
        sinks: ReportSinks,
        act: Callable[[Reply], None],
        emit: Callable[[Observation], None],
    ) -> None:
        """`emit` is called from any thread."""
        self._file, self._settings, self._state, self._node = runtime.uplink, runtime.settings, state, node
        self._sinks, self._act, self._emit = sinks, act, emit
        self.backlog = Backlog()
        self.outage: Outage | None = None
        self._local = LocalDiagnosis(self._settings.job)
        self._offer = CheckpointOffer(runtime)
        self._hub_host: HubHost | None = None
        self._link: HubLink | None = None
        self._connection: Connection | None = None
        """While there is an outage too, we wait for the hub's welcome."""
        self._host, self._sequence = "", 0
        self._is_sender = False
        """The hub has asked this node to send the job's alarms."""
        self._offset = state.alignment.clock_offset if state.alignment else 0.0
        self._flush: hub_protocol.Flush | None = None
        self._has_verdict = False
        if state.alignment:
            self._local.inherit(sinks.findings.latest.values())

    @property
    def is_flushing(self) -> bool:
        is_on_its_way = self._connection is not None or not (self.outage and self.outage.has_failed)
        return self._flush is not None and self._link is not None and is_on_its_way

    @property
    def is_cut_off(self) -> bool:
        """From the hub of a job that has other nodes."""
        return self.outage is not None and not self._is_alone

    @property
    def has_hub_left(self) -> bool:
        return self.is_cut_off and self._link is None

    @property
    def _is_alone(self) -> bool:
        return self._state.placement is None or self._state.placement.is_alone

    @property
    def _node_rank(self) -> int | None:
        return self._state.placement.node_rank if self._state.placement else None

    def catch_up(self, report: Report) -> None:
        """One that an earlier agent stored."""
        self._local.hub.take(report)
        if self._state.alignment is None:
            self._local.hub.judge(report.time)
        self.backlog.add(report, is_awaited=False)

    def place(self, placement: Placement) -> None:
        if self._hub_host and self._is_alone and not placement.is_alone:
            self._leave_the_lone_job()
        settings, state = self._settings, self._state
        if self._hub_host or (placement.is_alone and not settings.options.hub):
            return
        if (address := hub_address(settings, placement)) is None:
            self._notify("no_master", "")
            return
        self._state = state.updated(self._file, placement=placement)
        self._hub_host = HubHost(settings, placement, address, self._notify)
        self._hub_host.may_host &= state.is_host or state.alignment is None
        self._link = HubLink(address, self._hub_host.prepare, settings.clock, self._offset)
        self._begin_outage()
        if state.alignment is None:
            self._sinks.hold_exports()

    def report(self, report: Report) -> None:
        self._sequence = report.sequence
        self._local.hub.take(report)
        self.backlog.add(report, is_awaited=self.outage is not None)
        if self._connection and not self.outage:
            self._connection.send_reports([self._on_the_hubs_clock(report)])
        if not (self._connection or (self.outage and self.outage.is_brief)):
            self._judge(report.time)
        if self._state.alignment:
            self._local.hub.roots.discard()
        self._offer.update(self._local.job.checkpoints)

    def tick(self, now: float) -> None:
        while self._link and not self._link.events.empty():
            self._handle(self._link.events.get())
        if self.outage and not self._has_verdict:
            self.outage.tell_if_due(self._is_alone)
            if self.outage.is_long:
                self._sinks.release_exports()
            self._send_alarms()

    def flush(self, is_last: bool) -> None:
        """Then tick while `is_flushing`, and call `end_flush`."""
        self._flush = hub_protocol.Flush(is_last)
        if self._connection and not self.outage:
            self._connection.send(self._flush)

    def end_flush(self) -> None:
        if self._flush and self._hub_host:  # it got no answer
            self._disconnect()
            self._judge(self._settings.clock())
        self._flush = None

    def note_refusal(self, restart: Restart) -> None:
        """Of a restart. A hub that is there tells the webhooks itself."""
        if not self.is_cut_off:
            return
        alarms = [each for each in self._sinks.findings.latest.values() if each.status == "open" and each.is_alarm]
        failure = max(
            alarms, key=lambda each: (each.id == restart.finding, each.kind in ("stall", "crash")), default=None
        )
        if failure and not (failure.restart and failure.restart.refusal):
            self._sinks.findings.publish(replace(failure, time=self._settings.clock() + self._offset, restart=restart))
            self._send_alarms()

    def _leave_the_lone_job(self) -> None:
        """With --hub, an earlier stage of the script was a job of one node there."""
        self._disconnect()
        self._hub_host = self.outage = None
        self._state = self._state.updated(self._file, alignment=None, nodes=0, rooted=None)

    def _judge(self, now: float) -> None:
        if self._has_verdict:
            return
        job = self._local.job
        job.hub_lost = self.outage.lost if self.outage and not self._is_alone else None
        job.restarts.last_hub = LastHub()
        if job.hub_lost and self._state.alignment:  # we may have been the first at a new hub, and heard of no other
            job.restarts.last_hub = LastHub(max(self._state.nodes, 2), job.hub_lost.time)
        self._apply(self._local.judge(self._node, now, self._state.alignment))
        self._send_alarms()

    def _apply(self, reply: Reply) -> None:
        if reply.launch < self._local.job.restarts.launch:
            reply = replace(reply, kill="")
        self._local.job.is_being_killed |= bool(reply.kill)
        self._act(reply)

    def _send_alarms(self) -> None:
        """A hub that stays away must not keep an alarm from waking anyone."""
        is_due = self._link is None or self._is_alone or (self.outage and self.outage.is_long)
        if self._connection is None and is_due:
            self._sinks.findings.send_alarms(self._is_ours_to_send)

    def _is_ours_to_send(self, finding: Finding) -> bool:
        """The culprit's node sends, and two fixed nodes: one may be dead, and all of a large job would flood a chat."""
        job = self._local.job
        if self._is_alone or self._is_sender or not job.ranks_meant_by(finding).keys().isdisjoint(finding.ranks):
            return True
        if self._node_rank is not None:
            return self._node_rank < 2
        return not job.ranks or 0 in job.ranks or job.world_size - 1 in job.ranks

    def _handle(self, event: Event) -> None:
        match event:
            case Connected():
                self._connection, self._offset = event.connection, event.clock_offset
                event.connection.send(self._hello(event))
            case Disconnected():
                self._begin_outage().note(event, self._host)
            case ClockMoved():
                self._offset = event.clock_offset
                self._realign()
            case hub_protocol.Welcome():
                self._join(event)
            case hub_protocol.Update():
                self._take_update(event)
            case hub_protocol.Flushed():
                self._flush, self._has_verdict = None, True
            case hub_protocol.Refusal():
                self._begin_outage().note_refusal()
            case hub_protocol.AlarmsSent():
                self._sinks.findings.mark_alarms_sent()
            case hub_protocol.Goodbye():
                self._sinks.findings.mark_alarms_sent()
                self._disconnect()

    def _hello(self, connected: Connected) -> hub_protocol.Hello:
        assert self._hub_host
        alignment, sinks = self._state.alignment, self._sinks.findings
        findings = list(sinks.latest.values())[-_FINDINGS_HANDED_OVER:]
        if alignment is None:  # they were made before the hub's clock was known
            findings = [replace(finding, time=finding.time + self._offset) for finding in findings]
        return hub_protocol.Hello(
            node=alignment.node if alignment else self._node,
            own_job=self._settings.job,
            rendezvous=self._hub_host.rendezvous(connected.connection.own_address),
            job=alignment.job if alignment else "",
            is_host=self._hub_host.is_host,
            has_webhooks=sinks.has_webhooks,
            has_otlp=sinks.has_otlp,
            nodes=self._state.nodes,
            attempts=alignment.attempts if alignment else (),
            findings=tuple(findings),
            lessons=self._local.hub.diagnosis.limits.lessons,
            rooted=self._state.rooted,
            node_rank=self._node_rank,
            machine=socket.gethostname(),
            has_waited=bool(self.outage and self.outage.has_failed),
            has_driver=bool(self._settings.driver_pid),
        )

    def _join(self, welcome: hub_protocol.Welcome) -> None:
        if not (self._connection and self._hub_host and self.outage):
            return
        self.outage.end()
        self.outage, self._hub_host.may_host = None, False
        self._state = self._state.updated(self._file, is_host=self._hub_host.is_host)
        self._realign(job=welcome.job, node=welcome.node)
        self._local.hand_over()
        self._connection.send_reports(map(self._on_the_hubs_clock, self.backlog.since(welcome.expects)))
        if self._flush:
            self._connection.send(self._flush)

    def _take_update(self, update: hub_protocol.Update) -> None:
        self._host = "" if self._state.is_host else update.host
        self._is_sender = update.sends_alarms
        self.backlog.acknowledge(update.expects)
        self._realign(attempts=update.attempts)
        self._sinks.release_exports()
        self._state = self._state.updated(
            self._file,
            nodes=update.nodes,
            rooted=update.rooted,
            has_driver=update.has_driver,
            driver_end=update.driver_end,
        )
        self._local.hub.diagnosis.limits.recall(update.lessons)
        self._local.inherit(update.reply.findings)
        offset = self._offset
        steps = (replace(each, start=each.start - offset, end=each.end - offset) for each in update.reply.controlled)
        self._apply(replace(update.reply, controlled=tuple(steps)))
        self._sinks.findings.send_alarms(lambda _: update.sends_alarms)
        for loss in (replace(each, time=each.time - self._offset) for each in update.losses):
            self._emit(loss)  # so that the stored run has it too
            self._notify("node_lost", loss.node)
            check_liveness(loss, Path(self._settings.run_dir), self._emit)

    def _begin_outage(self) -> Outage:
        assert self._link
        had_a_hub, self._connection = self._state.alignment is not None, None
        self._state = self._state.updated(self._file, has_driver=False)
        self.outage = self.outage or Outage(self._link.heard, str(self._link.address), had_a_hub, self._notify)
        return self.outage

    def _disconnect(self) -> None:
        if self._link:
            self._begin_outage()
            self._link.close()
        self._link = None

    def _on_the_hubs_clock(self, report: Report) -> Report:
        """The hub numbers the attempts itself."""
        slim = filter_report(for_the_hub(report), {process.rank for process in self._local.job.all_ranks})
        return aligned(slim, Alignment("", self._node, self._offset))

    def _realign(self, **changes: object) -> None:
        before = self._state.alignment or Alignment("", "")
        if (after := replace(before, clock_offset=self._offset, **changes)) != before and after.job:
            after = replace(after, since=self._sequence + 1)
            self._state = self._state.updated(self._file, alignment=after)
            self._sinks.align(after)

    def _notify(self, topic: str, detail: str) -> None:
        self._emit(Notice(time=self._settings.clock(), topic=topic, detail=detail))
