"""`--ignore`: a verdict of such a cause is a note, whatever its evidence."""

from collections.abc import Container
from dataclasses import replace

from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Finding

IGNORED = "ignored"
"""In the evidence of such a verdict, and of its finding."""


def is_ignored(fault: Verdict | Finding) -> bool:
    return bool(fault.evidence.get(IGNORED))


def unless_ignored(verdict: Verdict, causes: Container[str]) -> Verdict:
    if verdict.cause not in causes or is_ignored(verdict):
        return verdict
    evidence = {**verdict.evidence, IGNORED: True}
    evidence |= {limit: None for limit in ("alarm_seconds", "kill_seconds") if limit in evidence}
    explained = verdict.with_reasons(message("ignore.why", cause=verdict.cause))
    return replace(explained, severity="info", may_kill=False, evidence=evidence)
