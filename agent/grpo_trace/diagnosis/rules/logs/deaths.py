"""Deaths that a log gives without a rank, and those of an attempt before the last."""

from collections.abc import Iterator

from grpo_trace.diagnosis.deaths import describe_death
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.logs.phrasing import current_step
from grpo_trace.diagnosis.phrases import placed
from grpo_trace.diagnosis.verdict import Verdict, message, with_defaults
from grpo_trace_model.findings import Wording
from grpo_trace_model.logs import LogsRead


def judge(job: JobState, read: LogsRead) -> Iterator[Verdict]:
    if read.earlier_failure:
        why = (message("logs.earlier_why", text=read.earlier_failure),)
        wording = Wording(message("logs.earlier"), why, (), (message("logs.earlier_advice"),))
        yield Verdict("crash", "exception", "info", wording, topic="earlier attempt")
    if job.ended is None:
        return
    if any(process.has_failed for process in job.ranks.values()) or any(process.fatal for process in job.launchers):
        return
    if ended := next((process for process in job.launchers if process.ended), None):
        death = describe_death(job, ended)
        summary = death.placed(with_defaults(death.summary, ranks=()))
        wording = Wording(summary, death.why, (), death.advice)
        yield Verdict("crash", death.cause, "critical", wording, (), (), death.phase, death.step, death.frame)
    elif read.cut_off and not job.logs.waits and not job.signalled:
        step = current_step(read)
        summary = placed(message("logs.cut_off", ranks=read.cut_off), step, None)
        wording = Wording(summary, (message("logs.cut_off_why"),), (), (message("logs.give_every_log"),))
        yield Verdict("crash", "exception", "critical", wording, step=step, evidence={"failed": read.cut_off})
    elif read.oom_line and not read.is_finished:
        step = current_step(read)
        why = (message("logs.oom_line", line=read.oom_line),)
        advice = (message("advice.host_out_of_memory"), message("logs.trace_memory"))
        wording = Wording(placed(message("logs.oom"), step, None), why, (), advice)
        yield Verdict("crash", "host_out_of_memory", "critical", wording, step=step)
