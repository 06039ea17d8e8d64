"""One job at a hub of several nodes: who is there, when it is judged, and what each node is told."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from grpo_trace.cluster.job_sinks import JobSinks
from grpo_trace.diagnosis.hub import Hub
from grpo_trace.diagnosis.restarts.state import LastHub
from grpo_trace.i18n import reworded
from grpo_trace.store.overview import Overview
from grpo_trace.store.run import unique_name
from grpo_trace_model import hub_protocol
from grpo_trace_model.findings import Finding
from grpo_trace_model.hub_protocol import Flush, FromHub, Hello
from grpo_trace_model.messages import Reply, Report
from grpo_trace_model.nodes import ContactLost, Lesson, Loss
from grpo_trace_model.observations import JobEnded
from grpo_trace_model.traces import JobStep

_IDLE_SECONDS = 0.5
_JUDGING_SHARE = 0.5
# A hub that has started anew sees the job whole before it judges, unless a node stays away.
RETURN_SECONDS = 6.0
# For the first death to settle, and its finding to reach the node where it happened.
_VERDICT_SECONDS = 2.5
_LAST_NODES_SECONDS = 5.0
_MUTE_SECONDS = 6.0


@dataclass(eq=False)
class Member:
    """A node at the hub: its connection, and what it has been told."""

    name: str
    hello: Hello
    connection: Callable[[FromHub], None] | None = None
    heard: float = 0.0
    changes_told: int = 0
    attempts_told: int = 0
    lessons_told: tuple[Lesson, ...] = ()
    has_reported: bool = False
    knows_drivers_end: bool = False
    flush: Flush | None = None
    flushing_since: float = 0.0
    has_left: bool = False

    def has_the_place_of(self, newcomer: Hello) -> bool:
        if self.hello.node_rank is not None and newcomer.node_rank is not None:
            return self.hello.node_rank == newcomer.node_rank
        return self.hello.machine == newcomer.machine

    def send(self, message: FromHub) -> None:
        if self.connection:
            self.connection(message)


class HostedJob:
    def __init__(self, name: str, first: Hello, sinks: JobSinks, now: float) -> None:
        self.name, self.rendezvous, self.sinks = name, first.rendezvous, sinks
        self.hub = Hub(name)
        self.state = self.hub.diagnosis.job
        self.state.restarts.last_hub = LastHub(first.nodes, now)
        self.members: dict[str, Member] = {}
        """By the names of their own jobs."""
        self._changes: list[Finding] = []
        """Every change of a finding, in order, whoever made it."""
        self._latest: dict[str, Finding] = {}
        self._overview = Overview(self.state)
        self._published = 0
        self._host: Member | None = None
        self._driver: Member | None = None
        self._sender: Member | None = None
        """The node that sends the alarms and the root spans, unless the hub's own process does."""
        self._unsent_steps: list[JobStep] = []
        self._unsent_losses: list[ContactLost] = []
        self._orders = Reply()
        self._returning, self._returns_until = first.nodes, now + RETURN_SECONDS
        self._judged, self.judgement_seconds, self._has_changed = -math.inf, 0.0, False
        for finding in sinks.stored:
            self._adopt(finding, now)

    @property
    def present(self) -> list[Member]:
        return [member for member in self.members.values() if member.connection and not member.has_left]

    @property
    def _driver_end(self) -> JobEnded | None:
        node = self.state.nodes.get(self._driver.name) if self._driver else None
        return node.ended if node else None

    def is_open_to(self, newcomer: Hello) -> bool:
        """One that comes as the job ends, or in the place of a node that is done with it, belongs to the next."""
        host, end = self._host, self.state.ended
        if self.state.is_being_killed or (end and not end.may_restart) or (host and (host.flush or host.has_left)):
            return False
        return not any(each.has_the_place_of(newcomer) and self._is_done(each) for each in self.members.values())

    def _is_done(self, member: Member) -> bool:
        """Not one that may be started again: it ended before it had ranks, or failed with restarts left."""
        node = self.state.nodes.get(member.name)
        if not (node and node.ended):
            return False
        ranks = [process.identity for process in self.state.all_ranks if process.node == member.name]
        return bool(ranks) and not (node.ended.code and any(rank and rank.restarts_left for rank in ranks))

    def join(self, hello: Hello, send: Callable[[FromHub], None], now: float) -> Member:
        if hello.own_job not in self.members:
            name = unique_name(hello.node, self.hub.attempts.of_node)
            self.members[hello.own_job] = Member(name, hello)
            self.hub.attempts.of_node[name].update(hello.attempts)
        if hello.rendezvous.resolved and not self.rendezvous.resolved:
            self.rendezvous = replace(self.rendezvous, resolved=hello.rendezvous.resolved)
        member = self.members[hello.own_job]
        member.hello, member.connection, member.heard = hello, send, now
        member.lessons_told, member.has_left = (), False
        self._host = member if hello.is_host else self._host
        self._driver = member if hello.has_driver else self._driver
        self.hub.diagnosis.limits.recall(hello.lessons)
        self.hub.roots.carry_on_from(hello.rooted)
        for finding in hello.findings:
            self._adopt(finding, now)
        send(hub_protocol.Welcome(self.name, member.name, self.hub.expects(member.name)))
        self.send_update(member, is_new=True)
        return member

    def take(self, member: Member, report: Report) -> None:
        report = replace(report, node=member.name)
        member.has_reported = self._has_changed = True
        if self.hub.take(report):
            self.sinks.take(report)

    def flush(self, member: Member, flush: Flush, now: float) -> None:
        member.flush, member.flushing_since, self._has_changed = flush, now, True

    def lose(self, member: Member, how: Loss, now: float) -> None:
        member.connection, node = None, self.state.nodes.get(member.name)
        if node and not node.ended:
            loss = ContactLost(
                time=max(now if how == "closed" else member.heard, node.heard),
                node=member.name,
                how=how,
                own_job=member.hello.own_job,
            )
            self.hub.diagnosis.observe(member.name, loss)
            self._unsent_losses.append(loss)
            self._has_changed = True

    def tick(self, now: float) -> tuple[str, ...]:
        """Returns the rules' own faults."""
        if not self._is_due(now):
            return ()
        began = time.thread_time()
        reply = self.hub.judge(now)
        for finding in reply.findings:
            self._record(reworded(finding))
        self.sinks.publish(self._changes[self._published :], reply.steps)
        self._published = len(self._changes)
        if not self.sinks.sends_spans:
            self._unsent_steps += reply.steps

        before = self._orders
        is_same = (reply.launch, reply.restart) == (before.launch, before.restart)
        kill = (before.kill if is_same else "") or reply.kill
        self._orders = replace(reply, findings=(), steps=(), problems=(), kill=kill)
        are_orders_new = kill != before.kill or not is_same
        self._choose_sender(now)
        for member in self.present:
            if are_orders_new or self._has_more_for(member):
                self.send_update(member)
        if self._overview.is_due(now):  # only now, since writing it would hold up the alarms
            self.sinks.overview(self._overview.reports(now))
        self._answer_flushes(now)
        self._judged, self.judgement_seconds, self._has_changed = now, time.thread_time() - began, False
        return reply.problems

    def send_update(self, member: Member, is_new: bool = False) -> None:
        findings = self._latest.values() if is_new else self._changes[member.changes_told :]
        reply = replace(self._orders, findings=tuple(findings), standing=self.hub.standing(member.name))
        attempts, lessons = self.hub.attempts.of_node[member.name], self.hub.diagnosis.limits.lessons
        losses: tuple[ContactLost, ...] = ()
        if member is self._sender:
            reply, losses = replace(reply, steps=tuple(self._unsent_steps)), tuple(self._unsent_losses)
            self._unsent_steps, self._unsent_losses = [], []
        update = hub_protocol.Update(
            reply,
            expects=self.hub.expects(member.name),
            nodes=max(len(self.members), self._returning),
            host=self._host.name if self._host else "",
            sends_alarms=member is self._sender and not self.sinks.sends_webhooks,
            attempts=tuple(attempts.items()),
            lessons=lessons if lessons != member.lessons_told else (),
            rooted=self.hub.roots.last,
            losses=losses,
            has_driver=bool(self._driver and self._driver.connection),
            driver_end=self._driver_end,
        )
        member.knows_drivers_end = update.driver_end is not None
        member.changes_told, member.lessons_told, member.attempts_told = len(self._changes), lessons, len(attempts)
        member.send(update)

    def _is_due(self, now: float) -> bool:
        if now < self._returns_until and sum(each.has_reported for each in self.members.values()) < self._returning:
            return False
        pause = 0.0 if self._has_changed else _IDLE_SECONDS
        return now >= self._judged + max(self.judgement_seconds / _JUDGING_SHARE, pause)

    def _record(self, finding: Finding) -> None:
        self._changes.append(finding)
        self._latest[finding.id] = finding

    def _adopt(self, finding: Finding, now: float) -> None:
        """A line from an earlier hub, or from an agent that was cut off."""
        known = self._latest.get(finding.id)
        if known is None or (known.time < finding.time and known.status == "open"):
            self._record(self.hub.diagnosis.tracker.adopt(finding, now))
            self.state.checkpoints.note(finding)

    def _choose_sender(self, now: float) -> None:
        """Every node has every finding, so a new sender needs no hand-over: it sends the open alarms again."""

        def fitness(member: Member) -> tuple[bool, ...]:
            hello = member.hello
            is_heard = hello.is_host or now - member.heard < _MUTE_SECONDS
            return is_heard, hello.has_webhooks, hello.has_otlp, member is self._sender, hello.is_host

        before, self._sender = self._sender, max(self.present, key=fitness, default=None)
        if self._sender and self._sender is not before:
            self.send_update(self._sender)

    def _has_more_for(self, member: Member) -> bool:
        if member is self._sender and (self._unsent_steps or self._unsent_losses):
            return True
        if self._driver_end and not member.knows_drivers_end:
            return True
        attempts = self.hub.attempts.of_node[member.name]
        return member.changes_told < len(self._changes) or member.attempts_told < len(attempts)

    def _answer_flushes(self, now: float) -> None:
        # The host last, since the hub ends with it.
        for member in sorted(self.present, key=lambda each: (each is self._host, each is self._sender)):
            if not (member.flush and self._may_go(member, member.flush, now - member.flushing_since)):
                continue
            self.send_update(member)
            member.send(hub_protocol.Flushed())
            member.has_left, member.flush = member.flush.is_last, None
            if member.has_left and member in (self._host, self._sender):
                for other in self.present:
                    other.send(hub_protocol.Goodbye() if member is self._host else hub_protocol.AlarmsSent())

    def _may_go(self, member: Member, flush: Flush, waited: float) -> bool:
        state = self.state
        if not flush.is_last:
            is_well = not (state.failed_end or state.before_failure or state.open_findings)
            return is_well or state.ended is not None or waited >= _VERDICT_SECONDS
        is_needed = member is self._host or (member is self._sender and state.ended is not None)
        return not is_needed or len(self.present) == 1 or waited >= _LAST_NODES_SECONDS
