"""Advice in the flags of the job's own trainer."""

from dataclasses import replace

import msgspec

from grpo_trace import frameworks
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message


def with_remedy(verdict: Verdict, job: JobState) -> Verdict:
    flags = flags_to_change(job, verdict.cause if verdict.remedy is None else verdict.remedy)
    return replace(verdict, wording=msgspec.structs.replace(verdict.wording, advice=(*verdict.wording.advice, *flags)))


def flags_to_change(job: JobState, cause: str, process: ProcessState | None = None) -> tuple[Message, ...]:
    process = process or next(iter(job.ranks.values()), None)
    distributions = [job.logs.read.trainer] if job.logs.read else []
    code = []
    if process:
        distributions += [name for name, _ in process.facts.versions]
        frames = process.fatal.raised.frames if process.fatal else ()
        code = [process.facts.trainer, *(frame.file for frame in frames)]
    remedy = frameworks.remedy_for(cause, distributions, code)
    return messages(
        message("remedy.lower", options=remedy.lower) if remedy.lower else None,
        message("remedy.higher", options=remedy.higher) if remedy.higher else None,
        message("remedy.add", options=remedy.add) if remedy.add else None,
    )
