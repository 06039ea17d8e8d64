"""The rules on what only a saved log shows. In a live run no log has been read, and they say nothing."""

from collections.abc import Callable, Iterable, Iterator

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.rules.consistency.settings import judge_settings
from grpo_trace.diagnosis.rules.logs import (
    deaths,
    earlier_runs,
    last_lines,
    learning,
    logged_errors,
    numerics,
    overflows,
    quoted,
    timeouts,
)
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace.frameworks import trainer_flags
from grpo_trace.frameworks.settings import Settings


def judge(job: JobState) -> Iterator[Verdict]:
    read = job.logs.read
    if read is None:
        return
    settings = Settings(dict(read.settings))
    yield from numerics.judge(job, settings)
    yield from learning.judge(job, settings)
    yield from earlier_runs.judge(job, settings)
    yield from timeouts.judge(job, read)
    yield from overflows.judge(read)
    yield from quoted.judge(read)
    stalls = list(last_lines.judge(job, read, settings))
    yield from stalls
    yield from logged_errors.judge(job, read, any("stage" not in stall.evidence for stall in stalls))
    yield from deaths.judge(job, read)
    for verdict in judge_settings(settings.values, {read.trainer: read.version}, trainer_flags(read.command)):
        is_unclear = verdict.cause == "repeated_flag" and read.has_output
        yield verdict.with_reasons(message("logs.repeated_or_from_a_file")) if is_unclear else verdict


RULES: tuple[Callable[[JobState], Iterable[Verdict]], ...] = (judge,)
