"""Faults that the driver reports of a GPU."""

from collections.abc import Iterator
from itertools import islice

from grpo_trace.diagnosis.history import GpuHistory
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace.diagnosis.view import JobView
from grpo_trace.records.findings import Message, Severity, Wording

THROTTLES = {"hw_slowdown", "sw_thermal", "hw_thermal", "power_brake"}
# These also follow from a program's own errors, or from its being killed.
_PROGRAM_XIDS = {13, 31, 43, 45}
_SLOW_READINGS = 3


def judge(job: JobView) -> Iterator[Verdict]:
    for gpu in job.gpus:
        faults = list(_faults(gpu))
        if not faults:
            continue
        cause, severity, what = faults[0]
        state = gpu.state
        others = [other for other in job.gpus if other is not gpu and other.ranks]
        key = "gpu.summary" if gpu.ranks else "gpu.unused"
        process = job.ranks.get(gpu.ranks[0]) if gpu.ranks else None
        yield Verdict(
            "gpu",
            cause,
            severity if gpu.ranks else "info",
            Wording(
                message(key, index=state.index, ranks=gpu.ranks, what=what),
                (message("gpu.card", name=gpu.first.name, uuid=state.uuid), *(_also(fault[2]) for fault in faults[1:])),
                messages(
                    message("ruled_out.other_faults") if len(faults) == 1 and not state.lost else None,
                    message("ruled_out.other_gpus") if others and all(map(is_healthy, others)) else None,
                ),
                (message("advice.program_xid" if severity == "info" and gpu.xids else f"advice.{cause}"),),
            ),
            gpu.ranks,
            step=process.step if process else None,
            evidence={"uuid": state.uuid, "gpu": state, "xids": sorted(gpu.xids)},
            topic=state.uuid,
            lingers=60,
        )


def is_healthy(gpu: GpuHistory) -> bool:
    return next(_faults(gpu), None) is None


def ruled_out_gpus(job: JobView) -> Message | None:
    used = [gpu for gpu in job.gpus if gpu.ranks]
    return message("ruled_out.gpus") if used and all(map(is_healthy, used)) else None


def _also(what: Message) -> Message:
    return message("gpu.also", what=what)


def _faults(gpu: GpuHistory) -> Iterator[tuple[str, Severity, Message]]:
    """The gravest first."""
    state = gpu.state
    if state.lost:
        yield "gpu_lost", "critical", message("gpu.lost")
    if (new_errors := (state.ecc_uncorrected or 0) - (gpu.first.ecc_uncorrected or 0)) > 0:
        yield "gpu_ecc", "critical", message("gpu.ecc", count=new_errors)
    if hardware := sorted(set(gpu.xids) - _PROGRAM_XIDS):
        yield "gpu_xid", "critical", message("gpu.xid", xids=", ".join(map(str, hardware)))
    if state.remap_failed or state.remap_pending:
        what = message("gpu.remap_failed" if state.remap_failed else "gpu.remap_pending")
        yield "gpu_row_remap", "critical" if state.remap_failed else "warning", what
    last = [THROTTLES.intersection(sample.gpu.slowdown) for sample in islice(reversed(gpu.recent), _SLOW_READINGS)]
    if len(last) == _SLOW_READINGS and all(last):
        clocks = {"clock": state.clock_mhz or 0, "most": state.max_clock_mhz or 0, "heat": state.temperature or 0}
        yield "gpu_slowdown", "warning", message("gpu.slowdown", reasons=", ".join(sorted(last[0])), **clocks)
    if gpu.xids and not hardware:
        yield "gpu_xid", "info", message("gpu.xid", xids=", ".join(map(str, sorted(gpu.xids))))
