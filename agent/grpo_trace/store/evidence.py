"""The full evidence of a finding: every stack, grouped by likeness, and the state of the GPUs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec

from grpo_trace.console import inert
from grpo_trace.diagnosis.catalogue.formats import ranks
from grpo_trace.records.evidence import Evidence
from grpo_trace.records.observations import GpuSample, StackSample
from grpo_trace_collectors.records.stacks import Stack, ThreadStack

Look = Evidence | StackSample


def save_evidence(folder: Path, looks: Mapping[int | None, Look], gpus: Iterable[GpuSample]) -> None:
    """`looks` has the latest look at each rank; None stands for the command, before any rank exists."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "stacks.txt").write_text(grouped_stacks(looks), encoding="utf-8")
    (folder / "processes.json").write_bytes(msgspec.json.encode({str(rank): look for rank, look in looks.items()}))
    (folder / "gpus.json").write_bytes(msgspec.json.encode(list(gpus)))


def grouped_stacks(looks: Mapping[int | None, Look]) -> str:
    """Main threads first, and among those the rarest stack, which is most often the culprit's."""
    groups: dict[tuple[str, Stack], set[int]] = defaultdict(set)
    for rank, look in looks.items():
        for pid, thread in _threads(look):
            who = "child process" if pid != look.pid else "main thread" if thread.tid == pid else "other thread"
            groups[who, thread.frames].update(() if rank is None else (rank,))
    ordered = sorted(groups.items(), key=lambda group: (group[0][0] != "main thread", len(group[1])))
    paragraphs = [
        "\n".join([f"{ranks(sorted(numbers))}, {who}", *(f"  {f.file}:{f.line} in {f.function}" for f in stack)])
        for (who, stack), numbers in ordered
        if stack
    ]
    return inert("\n\n".join(paragraphs)) + "\n"


def _threads(look: Look) -> list[tuple[int, ThreadStack]]:
    if isinstance(look, StackSample):
        return [(look.pid, thread) for thread in look.threads]
    return [(process.pid, thread) for process in look.processes for thread in process.threads]
