"""What an agent makes of its own ranks: the whole verdict on one node, and a partial one when it is cut off."""

import hashlib
from collections.abc import Iterable

from msgspec.structs import replace

from grpo_trace.diagnosis.hub import Hub
from grpo_trace.diagnosis.lost_nodes import last_step_began
from grpo_trace.diagnosis.restarts.missing_nodes import most_restarts
from grpo_trace.diagnosis.rules.crash import survivors_hang
from grpo_trace.diagnosis.tracker import are_one_fault
from grpo_trace.i18n import reworded
from grpo_trace_model.findings import SEVERITIES, Finding
from grpo_trace_model.messages import Reply
from grpo_trace_model.nodes import Alignment


class LocalDiagnosis:
    def __init__(self, own_job: str) -> None:
        self.hub = Hub(own_job)
        self.job = self.hub.diagnosis.job
        self.inherited: dict[str, Finding] = {}
        """The hub's findings, each at its latest line."""
        self._published: dict[str, str] = {}
        """Our own findings since the hub was lost: the id here, and the id under which each was published."""

    def inherit(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.inherited[finding.id] = finding
            self.hub.diagnosis.tracker.count_on_from(finding)

    def hand_over(self) -> None:
        """The hub has taken our findings for its own."""
        self.job.hub_lost = None
        self.hub.diagnosis.tracker.forget()
        self._published.clear()

    def judge(self, node: str, now: float, alignment: Alignment | None) -> Reply:
        reply = self.hub.judge(now)
        reply = replace(reply, findings=tuple(map(reworded, reply.findings)), standing=self.hub.standing(node))
        if alignment is None:
            return reply
        kill, changes = reply.kill, []
        for own in reply.findings:
            time = round(own.time + alignment.clock_offset, 2)
            in_job_terms = replace(own, time=time, attempt=_of_the_job(own.attempt, alignment))
            changes += self._unless_known(in_job_terms, alignment.job)
        changes += self._outlived(now, alignment.clock_offset)
        attempt = _of_the_job(self.job.attempt, alignment)
        standing = [f for f in self.inherited.values() if f.status == "open" and f.is_alarm and f.attempt == attempt]
        if kill in self._published:
            kill = self._published[kill]
        elif kill:
            kill = next((finding.id for finding in standing if finding.kind in ("stall", "crash")), kill)
        if self.job.kill_on_stall and survivors_hang(self.job):  # on a rank that died on a node which has since left
            kill = next((f.id for f in standing if (f.kind, f.severity) == ("crash", "critical")), kill)
        if (known := self.inherited.get(kill)) and not (known.ended_job or self.job.ended or most_restarts(self.job)):
            self.inherited[kill] = replace(known, time=round(now + alignment.clock_offset, 2), ended_job=True)
            changes.append(self.inherited[kill])
        # The root spans are left to the hub, which gets the steps when it is back.
        return replace(reply, findings=tuple(changes), steps=(), kill=kill)

    def _unless_known(self, own: Finding, job: str) -> list[Finding]:
        """The hub saw more, so its finding stands. Only the culprit's node can say that it is worse, or over."""
        standing = (finding for finding in self.inherited.values() if finding.status == "open")
        known = next((f for f in standing if are_one_fault(f, own) and (f.is_alarm or not own.is_alarm)), None)
        if own.id not in self._published and known is None and own.status == "open":
            self._published[own.id] = self._shared_id(own, job)
        if own.id in self._published:
            return [replace(own, id=self._published[own.id])]
        if known is None or not (own.ranks and known.ranks):
            return []
        if not set(known.ranks) <= self.job.ranks_meant_by(known).keys():
            return []
        severity = max(known.severity, own.severity, key=SEVERITIES.index)
        if (own.status, severity) == (known.status, known.severity):
            return []
        self.inherited[known.id] = replace(known, time=own.time, status=own.status, severity=severity)
        return [self.inherited[known.id]]

    def _shared_id(self, own: Finding, job: str) -> str:
        """Nodes that are cut off give one fault the same id without talking, so that a receiver knows the duplicate."""
        ranks = () if own.kind in ("stall", "crash") else own.ranks  # each node sees only its part of a hang
        fault = repr((own.attempt, own.step, own.kind, own.cause, own.role, ranks))
        shared = f"{job}-x{hashlib.blake2b(fault.encode(), digest_size=3).hexdigest()}"
        if shared in self._published.values() or shared in self.inherited:
            return own.id
        return shared

    def _outlived(self, now: float, offset: float) -> list[Finding]:
        """A stall or a crash is over, wherever its culprit is, once our ranks have made a whole step since."""
        stops = [f for f in self.inherited.values() if f.kind in ("stall", "crash") and f.status == "open"]
        ended_well = self.job.ended is not None and self.job.ended.code == 0 and not self.job.signalled
        stepped = last_step_began(self.job) + offset if stops else 0.0
        over = [each for each in stops if (ended_well and each.kind == "stall") or stepped > each.time]
        resolved = [replace(finding, status="resolved", time=round(now + offset, 2)) for finding in over]
        self.inherit(resolved)
        return resolved


def _of_the_job(attempt: int, alignment: Alignment) -> int:
    """Those that began since the hub last spoke follow the last that it numbered."""
    own, jobs = max((pair for pair in alignment.attempts if pair[0] <= attempt), default=(0, 0))
    return jobs + attempt - own
