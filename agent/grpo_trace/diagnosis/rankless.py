"""Drivers and workers that have no rank. The rules know them by a number, and the user by what they are."""

from dataclasses import replace

from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Message, Wording

_MOST_LISTED = 32
_NUMBERS = ("ranks", "waiting")


def named(job: JobState, verdict: Verdict) -> Verdict:
    """A verdict about such a role names no rank. `evidence["workers"]` lists its culprits."""
    if all(process.has_rank for process in list(job.ranks.values())[:1]):
        return verdict
    # A worker that died may have left its number to its successor.
    node, pid = verdict.evidence.get("node"), verdict.evidence.get("pid")
    known = job.processes.get((node, pid)) if isinstance(node, str) and isinstance(pid, int) else None
    members = dict(job.ranks)
    if known and known.role == job.role and known.rank in verdict.ranks:
        members[known.rank or 0] = known

    def reworded(said: Message) -> Message:
        if "rank_role" in said.values:  # it speaks of another role
            return said
        values = dict(said.values)
        for name, value in values.items():
            if isinstance(value, Message):
                values[name] = reworded(value)
            elif name in _NUMBERS and isinstance(value, tuple) and value and set(value) <= members.keys():
                values[name] = who([members[number] for number in value])
        return Message(said.key, values)

    old = verdict.wording
    parts = (tuple(map(reworded, part)) for part in (old.why, old.ruled_out, old.advice))
    culprits = [members[number] for number in verdict.ranks[:_MOST_LISTED] if number in members]
    evidence = {**verdict.evidence, "workers": list(map(_described, culprits))} if culprits else verdict.evidence
    return replace(verdict, wording=Wording(reworded(old.summary), *parts), ranks=(), waiting=(), evidence=evidence)


def who(members: list[ProcessState]) -> Message:
    """Stands where a sentence would have `rank 1` or `ranks 0-3`."""
    first = members[0]
    assert first.worker
    if len(members) > 1:
        return message("who.actors" if first.worker.kind == "actor" else "who.processes", count=len(members))
    if first.worker.kind == "driver":
        return message("who.driver")
    if first.worker.kind == "tasks":
        task = _task_of(first)
        return message("who.task", function=task, pid=first.pid) if task else message("who.idle", pid=first.pid)
    if first.worker.name:
        return message("who.named_actor", actor_name=first.worker.name, pid=first.pid)
    return message("who.actor", class_name=first.worker.class_name, pid=first.pid)


def _task_of(process: ProcessState) -> str:
    if process.fatal:
        return process.fatal.raised.call
    latest = process.exit_snapshot or process.heartbeat
    return latest.calls[0].name if latest and latest.calls else ""


def _described(process: ProcessState) -> dict[str, object]:
    assert process.worker
    worker = process.worker
    found = {"node": process.node, "pid": process.pid}
    return {**found, "class_name": worker.class_name, "actor_name": worker.name, "actor_id": worker.actor_id}
