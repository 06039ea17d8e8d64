"""One finding for each fault: ids, merging, escalation and resolution."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from grpo_trace.diagnosis.checkpoints.advice import names_another_checkpoint
from grpo_trace.diagnosis.ignoring import is_ignored
from grpo_trace.diagnosis.restarts.prospects import prospect_of
from grpo_trace.diagnosis.verdict import Verdict
from grpo_trace_model.findings import SEVERITIES, Finding, Location
from grpo_trace_model.restarts import Restart

# A loop is sampled at one line and then at another. Such a change updates its finding at most this often.
_MINOR_UPDATE_SECONDS = 30
# For how many seconds an adopted finding may go without a verdict. The rule of a trend must first rebuild its history.
_ADOPTED_LINGERS, _ADOPTED_TREND_LINGERS = 3, 1800
_ANY_TOPIC = "*"
_OF_LONG_PHASES = ("slow_phase", "endless_turns")
MERGED_INTO = "merged_into"
"""In the evidence of a finding that was resolved only because another describes the same fault."""


@dataclass(eq=False)
class _Fault:
    finding: Finding
    verdict: Verdict
    absent_since: float | None = None


class Tracker:
    def __init__(self, job: str) -> None:
        self._job = job
        self._count = 0
        self._open: list[_Fault] = []

    @property
    def open_findings(self) -> tuple[Finding, ...]:
        return tuple(fault.finding for fault in self._open)

    @property
    def standing(self) -> list[tuple[Finding, Verdict]]:
        """The open findings that the latest verdicts confirmed."""
        return [(fault.finding, fault.verdict) for fault in self._open if fault.absent_since is None]

    def count_on_from(self, finding: Finding) -> None:
        job, _, number = finding.id.partition("-")
        if job == self._job and number.isdecimal():
            self._count = max(self._count, int(number))

    def adopt(self, finding: Finding, now: float) -> Finding:
        """Takes over a finding of another tracker. If this one already reports the same fault, it is resolved."""
        self.count_on_from(finding)
        known = next((fault for fault in self._open if fault.finding.id == finding.id), None)
        if known:
            self._open.remove(known)
        if finding.status == "resolved":
            return finding
        duplicate = next((fault.finding for fault in self._open if are_one_fault(fault.finding, finding)), None)
        if duplicate and not known and (duplicate.is_alarm or not finding.is_alarm):
            evidence = {**finding.evidence, MERGED_INTO: duplicate.id}
            return msgspec.structs.replace(finding, status="resolved", time=now, evidence=evidence)
        lingers = _ADOPTED_LINGERS if finding.kind in ("stall", "crash") else _ADOPTED_TREND_LINGERS
        self._open.insert(0, _Fault(finding, replace(_as_verdict(finding), lingers=lingers)))
        return finding

    def forget(self) -> None:
        self._open = []

    def add(self, verdict: Verdict, now: float, attempt: int) -> Finding:
        self._count += 1
        self._open.append(_Fault(_finding(f"{self._job}-{self._count}", verdict, now, attempt), verdict))
        return self._open[-1].finding

    def note_restart(self, restart: Restart, now: float) -> list[Finding]:
        """In the finding that led to it. A failure that costs a restart is an alarm, whatever it was before."""
        fault = next((fault for fault in self._open if fault.finding.id == restart.finding), None)
        if fault is None or fault.finding.restart == restart:
            return []
        is_raised = not fault.finding.is_alarm and fault.finding.restart_helps != "not_needed"
        severity = "warning" if is_raised and restart.refusal != "signal" else fault.finding.severity
        fault.finding = msgspec.structs.replace(fault.finding, time=now, severity=severity, restart=restart)
        return [fault.finding]

    def note_kill(self, finding: str, now: float) -> list[Finding]:
        faults = [fault for fault in self._open if fault.finding.id == finding and not fault.finding.ended_job]
        for fault in faults:
            fault.finding = msgspec.structs.replace(fault.finding, time=now, ended_job=True)
        return [fault.finding for fault in faults]

    def update(self, verdicts: Iterable[Verdict], now: float, job_attempt: int) -> list[Finding]:
        """Returns the findings that are new or have changed."""
        changed = []
        unmatched = list(self._open)
        verdicts = list(verdicts)
        # A fault goes to the verdict with its culprit before one that only shares its waiting ranks.
        verdicts.sort(key=lambda verdict: -max((_match(verdict, f.verdict) for f in unmatched), default=0))
        for verdict in verdicts:
            attempt = job_attempt if verdict.attempt is None else verdict.attempt
            of_attempt = [f for f in unmatched if f.finding.attempt == attempt]
            alike = [f for f in of_attempt if _match(verdict, f.verdict)]
            alike = alike or [f for f in of_attempt if _confirms(verdict, f.verdict)]
            fault = max(alike, key=lambda fault: _match(verdict, fault.verdict), default=None)
            if fault is None:
                changed.append(self.add(verdict, now, attempt))
                continue
            unmatched.remove(fault)
            if not is_ignored(verdict):
                verdict = replace(verdict, severity=max(verdict.severity, fault.finding.severity, key=SEVERITIES.index))
            fault.verdict, fault.absent_since = verdict, None
            actions = {"restart": fault.finding.restart, "ended_job": fault.finding.ended_job}
            latest = msgspec.structs.replace(_finding(fault.finding.id, verdict, now, attempt), **actions)
            if _is_worth_an_update(fault.finding, latest):
                fault.finding = latest
                changed.append(latest)
        for fault in unmatched:
            fault.absent_since = fault.absent_since or now
        return changed

    def resolve(self, now: float, at_once: bool, goes_on: Callable[[Finding], bool]) -> list[Finding]:
        """Resolves the findings that have gone without a verdict for long enough."""
        over = []
        for fault in self._open:
            if fault.absent_since is None:
                continue
            if at_once or (now - fault.absent_since >= fault.verdict.lingers and not goes_on(fault.finding)):
                over.append(fault)
        self._open = [fault for fault in self._open if fault not in over]
        return [msgspec.structs.replace(fault.finding, status="resolved", time=now) for fault in over]


def are_one_fault(one: Finding, other: Finding) -> bool:
    """Whether two findings, made from different views of the job, describe the same fault."""
    if one.attempt != other.attempt or _are_of_two_roles(one, other):
        return False
    if one.kind in ("stall", "crash") and other.kind in ("stall", "crash"):
        is_long = {one.cause in _OF_LONG_PHASES, other.cause in _OF_LONG_PHASES}
        shares_culprit = not (one.ranks and other.ranks) or bool(set(one.ranks) & set(other.ranks))
        return len(is_long) == 1 and (one.cause == other.cause or shares_culprit)
    return one.cause == other.cause and bool(_match(_as_verdict(one), _as_verdict(other)))


def _as_verdict(finding: Finding) -> Verdict:
    verdict = Verdict(finding.kind, finding.cause, finding.severity, finding.wording, finding.ranks, finding.waiting)
    return replace(verdict, topic=_ANY_TOPIC, role=finding.role)


def _are_of_two_roles(one: Finding | Verdict, other: Finding | Verdict) -> bool:
    return bool(one.role and other.role) and one.role != other.role


def _match(new: Verdict, old: Verdict) -> int:
    """2 if they share a culprit, 1 if they may be one fault without sharing one, and 0 if they are two faults."""
    is_same_topic = new.topic == old.topic
    if old.topic == _ANY_TOPIC:
        is_same_topic = not new.topic or new.cause == old.cause
    if new.kind != old.kind or not is_same_topic:
        return 0
    if _are_of_two_roles(new, old):
        return int(old.role in new.waiting_roles)
    if set(new.ranks) & set(old.ranks):
        return 2
    new_ranks, old_ranks = {*new.ranks, *new.waiting}, {*old.ranks, *old.waiting}
    return int(bool(new_ranks & old_ranks) or not new_ranks or not old_ranks)


def _confirms(new: Verdict, old: Verdict) -> bool:
    """A note on learning has its cause as its topic. It becomes the alarm, or else it would be shown as resolved."""
    is_same_cause = new.kind == old.kind == "learning" and new.cause == old.topic
    return is_same_cause and old.severity == "info" and new.severity != "info" and not _are_of_two_roles(new, old)


def _is_worth_an_update(old: Finding, new: Finding) -> bool:
    def main_facts(finding: Finding) -> object:
        return finding.severity, finding.cause, finding.ranks, finding.waiting, finding.phase, finding.location is None

    def reasons(finding: Finding) -> object:
        return [reason.key for reason in finding.wording.why]

    if old.evidence.get("partial_view") != new.evidence.get("partial_view") or old.role != new.role:
        return True
    if old.restart_helps != new.restart_helps:
        return True
    if names_another_checkpoint(old, new):
        return True
    if main_facts(old) != main_facts(new) or (new.kind == "crash" and reasons(old) != reasons(new)):
        return True
    has_moved = old.location != new.location or reasons(old) != reasons(new)
    return len(new.wording.why) > len(old.wording.why) or (has_moved and new.time - old.time >= _MINOR_UPDATE_SECONDS)


def _finding(identifier: str, verdict: Verdict, now: float, attempt: int) -> Finding:
    frame = verdict.frame
    return Finding(
        id=identifier,
        time=now,
        status="open",
        severity=verdict.severity,
        kind=verdict.kind,
        cause=verdict.cause,
        ranks=verdict.ranks,
        waiting=verdict.waiting,
        phase=verdict.phase,
        step=verdict.step,
        location=Location(frame.file, frame.line, frame.function.rpartition(".")[2]) if frame else None,
        summary="",  # The text is written from `wording`, outside the diagnosis.
        advice="",
        evidence=msgspec.json.decode(msgspec.json.encode(verdict.evidence)),
        wording=verdict.wording,
        source=verdict.source,
        attempt=attempt,
        role=verdict.role,
        restart_helps=verdict.restart_helps or prospect_of(verdict),
    )
