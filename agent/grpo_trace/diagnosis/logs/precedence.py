"""Several files can show one fault. This chooses the finding with the best evidence, and changes none."""

from collections.abc import Collection
from posixpath import basename

from grpo_trace_model.findings import SEVERITIES, Finding

_ORDER = ("numerics", "crash", "stall", "learning")
_QUOTED = ("traced", "reported")


def best_of(findings: Collection[Finding]) -> list[Finding]:
    """The most urgent first."""
    findings = _as_traced(findings)
    others = [finding for finding in findings if finding.kind != "stall"]
    if any(map(_doubts_the_training, others)):
        others = [finding for finding in others if finding.cause != "loss_near_zero"]
    if any(finding.kind == "learning" and finding.is_alarm and "logged" in finding.evidence for finding in others):
        others = [finding for finding in others if "truncated_share" not in finding.evidence]  # It says less.
    return sorted([*_without_repeats(others), *_stalls(findings)], key=_urgency)


def _doubts_the_training(finding: Finding) -> bool:
    """Beside it, the note that the loss is normal would read as an all-clear."""
    is_of_training = finding.kind in ("numerics", "learning")
    is_fault = finding.is_alarm or "earlier_runs" in finding.evidence
    return (is_of_training and is_fault) or finding.cause in ("truncated_completions", "reward_hacking")


def _as_traced(findings: Collection[Finding]) -> list[Finding]:
    """What `grpo-trace` saw in the running job tells more than its log, but a crash's error may be only there."""
    traced = {finding.kind for finding in findings if finding.cause == "traced"}
    crash_sites = {_site(finding) for finding in findings if (finding.kind, finding.cause) == ("crash", "traced")}

    def is_a_repeat(finding: Finding) -> bool:
        if finding.cause == "traced" or finding.kind not in traced:
            return False
        return finding.kind != "crash" or (finding.location is not None and _site(finding) in crash_sites)

    return [finding for finding in findings if not is_a_repeat(finding)]


def _site(finding: Finding) -> tuple[str, int] | None:
    """A printed path is relative to the job's folder."""
    return (basename(finding.location.file), finding.location.line) if finding.location else None


def _without_repeats(findings: list[Finding]) -> list[Finding]:
    """Completions tell more of the rewards than their logged means do."""
    if not any(finding.kind == "learning" and "last_rollout" in finding.evidence for finding in findings):
        return findings
    return [f for f in findings if not (f.kind == "learning" and "logged" in f.evidence and f.cause != "no_gradient")]


def _stalls(findings: Collection[Finding]) -> list[Finding]:
    """A death explains where a log ends. Dumps that name a rank tell more than a timeout or the last lines."""
    if traced := [finding for finding in findings if finding.kind == "stall" and finding.cause in _QUOTED]:
        return traced
    if any(finding.kind == "crash" and finding.is_alarm and finding.cause != "terminated" for finding in findings):
        return []
    stalls = [finding for finding in findings if finding.kind == "stall"]
    dumped = [finding for finding in stalls if "wait" in finding.evidence]
    logged = [finding for finding in stalls if "wait" not in finding.evidence]
    if not any(finding.is_alarm for finding in dumped):
        return logged + dumped
    return dumped if any(finding.ranks for finding in dumped) or not logged else logged


def _urgency(finding: Finding) -> tuple[bool, int, bool, bool, int]:
    kind = _ORDER.index(finding.kind) if finding.kind in _ORDER else len(_ORDER)
    return (
        finding.cause != "traced",
        -SEVERITIES.index(finding.severity),
        "earlier_runs" in finding.evidence,
        finding.cause == "terminated" and finding.is_alarm,
        kind,
    )
