"""What others have said of the job: `grpo-trace` while it traced it, and a person in a bug report."""

from collections.abc import Iterator

from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Kind, Wording
from grpo_trace_model.logs import LogsRead, Symptom

_SYMPTOMS: dict[Symptom, Kind] = {
    "identical": "learning",
    "nan": "numerics",
    "flat_reward": "learning",
    "no_gradient": "learning",
    "hang": "stall",
    "out_of_memory": "crash",
    "zero_loss": "learning",
}


def judge(read: LogsRead) -> Iterator[Verdict]:
    yield from _printed(read)
    yield from _reported(read)


def _printed(read: LogsRead) -> Iterator[Verdict]:
    for index, printed in enumerate(read.printed):
        was_killed = read.was_killed and printed.kind in ("stall", "crash")
        why = messages(
            message("logs.printed_why"),
            message("logs.quoted", text=printed.why) if printed.why else None,
            message("logs.killed_why") if was_killed else None,
        )
        advice = messages(
            message("logs.quoted", text=printed.advice) if printed.advice else None,
            message("logs.printed_advice", command=printed.report or "grpo-trace report"),
        )
        yield Verdict(
            printed.kind,
            "traced",
            "critical" if printed.is_critical or was_killed else "warning",
            Wording(message("logs.quoted", text=printed.summary), why, (), advice),
            printed.ranks,
            printed.waiting,
            step=printed.step,
            frame=printed.frame,
            source=printed.source,
            topic=f"printed {index}",
            restart_helps=printed.restart_helps,
        )
    if read.was_killed and not any(printed.kind in ("stall", "crash") for printed in read.printed):
        advice = (message("logs.printed_advice", command="grpo-trace report"),)
        yield Verdict("stall", "traced", "critical", Wording(message("logs.killed"), (), (), advice), topic="printed")


def _reported(read: LogsRead) -> Iterator[Verdict]:
    """One finding of each kind, for the symptom that would explain the others."""
    first_of_kind = {_SYMPTOMS[symptom]: symptom for symptom in reversed(read.symptoms)}
    for kind, symptom in first_of_kind.items():
        checked = message("logs.reported_checked" if read.command else "logs.reported_unchecked")
        why = (message(f"logs.reported_why.{symptom}"), checked)
        wording = Wording(message(f"logs.reported.{symptom}"), why, (), (message(f"logs.reported_advice.{symptom}"),))
        is_normal = symptom == "zero_loss"
        evidence: dict[str, object] = {"symptoms": read.symptoms}
        yield Verdict(
            kind, "reported", "info" if is_normal else "warning", wording, evidence=evidence, topic="reported"
        )
