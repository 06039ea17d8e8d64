"""What the findings say of each rank, in a word. Only the leading fault has culprits."""

from grpo_trace.i18n import tr
from grpo_trace.ui.summary.reader import RankKey, RunReader
from grpo_trace.ui.verdict import is_verdict
from grpo_trace_model.findings import Finding

_OF_THE_WHOLE_JOB = ("learning", "config")


class Blame:
    def __init__(self, reader: RunReader) -> None:
        """The run must have been read."""
        self._named_in: dict[RankKey, int] = {}
        """The number of the first fault that names the rank."""
        self._parts: dict[RankKey, str] = {}
        self.leading: Finding | None = None
        faults = []
        for number, finding in enumerate(reader.findings, 1):
            if is_verdict(finding) and finding.kind not in _OF_THE_WHOLE_JOB:
                faults.append(finding)
                for rank in reader.culprits_of(finding):
                    self._named_in.setdefault(rank, number)
        if not faults:
            return
        worst, cause = faults[0], _cause_of(faults[0], faults)
        self.leading = worst
        others = [(worst.role or reader.job.role, rank) for rank in worst.waiting]
        if worst.kind == "crash":
            self._parts |= dict.fromkeys([*others, *reader.culprits_of(worst)], "followed")
        elif worst.status == "open":
            self._parts |= dict.fromkeys(others, "waiting")
        self._parts |= dict.fromkeys(reader.culprits_of(cause), "culprit")

    def part_of(self, rank: RankKey) -> str:
        """`culprit`, `waiting`, `followed`, or empty."""
        return self._parts.get(rank, "")

    def note_on(self, rank: RankKey) -> str:
        if rank in self._parts:
            return tr(f"page.role.{self._parts[rank]}")
        return tr("page.lane.named", number=self._named_in[rank]) if rank in self._named_in else ""

    def named(self, role: str) -> list[int]:
        """The role's ranks that some fault names, the culprits first."""
        ranks = [rank for rank in self._named_in if rank[0] == role]
        return [number for _, number in sorted(ranks, key=lambda rank: self.part_of(rank) != "culprit")]


def _cause_of(worst: Finding, faults: list[Finding]) -> Finding:
    """One rank's NaN ends every rank."""
    earlier = (each for each in faults if each.id == worst.evidence.get("foretold_by") and each.ranks)
    return next(earlier, worst)
