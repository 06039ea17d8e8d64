"""Errors in a log that no other rule explains. They are shown as they stand."""

from collections.abc import Iterator

from grpo_trace.diagnosis.code import is_users, locate
from grpo_trace.diagnosis.error_causes import cause_of
from grpo_trace.diagnosis.error_texts import ERROR_STATUS, FAILED_REQUEST, text_of
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.progress import progress_of
from grpo_trace.diagnosis.logs.errors import dead_worker, is_in_a_checker, is_passed_on
from grpo_trace.diagnosis.logs.phrasing import current_step, has_run_all_steps
from grpo_trace.diagnosis.phrases import exception_evidence, placed
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Severity, Wording
from grpo_trace_model.logs import LoggedError, LogsRead
from grpo_trace_model.observations import ExceptionSeen

_QUOTED = 3
_MANY_ERRORS = 30


def judge(job: JobState, read: LogsRead, is_end_explained: bool) -> Iterator[Verdict]:
    processes = job.processes.values()
    if job.ended is None or job.logs.waits:
        return
    if fatal := [text_of(process.fatal.raised) for process in processes if process.fatal]:
        if all(map(is_passed_on, fatal)):
            yield from _behind_a_death(read)
        return
    caught = [error for process in processes for error in process.exceptions]
    in_a_checker = next((error for error in caught if is_in_a_checker(error.raised.frames)), None)
    if in_a_checker and not read.step and not read.is_finished and not is_end_explained:
        yield _caught_in_a_reward(in_a_checker)
        return
    if lost := _lost_scores(job, read):
        yield lost
    late = [error for error in read.errors if error.is_late]
    if late and not is_end_explained:
        is_over = has_run_all_steps(read) or job.signalled or any(process.ended for process in processes)
        # Requests are tried again, and the user's code outlives the errors that it catches.
        is_handled = read.step is not None and bool(caught) and all(map(_was_handled, caught))
        may_go_on = in_a_checker or is_handled or all(map(_is_of_a_request, late))
        is_alarm = any(error.ends_the_log for error in late) and not is_over and not may_go_on
        # Whoever ends a job after such an error has found it stuck.
        causes = {cause_of(error.text) for error in late} - {None}
        if not has_run_all_steps(read) and ("disk_full" in causes or (causes and job.signalled)):
            is_alarm = True
        yield _after_the_last_step(read, late, caught, "warning" if is_alarm else "info")
    if outlived := [error for error in read.errors if not error.is_late]:
        why = [message("logs.error_line", text=error.text) for error in outlived[:_QUOTED]]
        more = message("logs.more_errors", count=len(outlived) - _QUOTED) if len(outlived) > _QUOTED else None
        wording = Wording(message("logs.outlived"), messages(*why, more), (), (message("logs.outlived_advice"),))
        evidence: dict[str, object] = {"errors": [error.text for error in outlived]}
        yield Verdict("crash", "logged_error", "info", wording, evidence=evidence, topic="earlier error")


def _lost_scores(job: JobState, read: LogsRead) -> Verdict | None:
    """A retry may have made each failed request good, but then the reward would have a chance to improve."""
    failed = (error for error in read.errors if error.in_rewards >= _MANY_ERRORS and _is_of_a_request(error))
    error = next((error for error in failed if "retry" not in error.text.lower()), None)
    if error is None or progress_of(job.learning.series).verdict not in ("flat", "worse"):
        return None
    why = (message("logs.error_line", text=error.text), message("logs.lost_scores_why", count=error.in_rewards))
    wording = Wording(message("logs.lost_scores"), why, (), (message("logs.lost_scores_advice"),))
    evidence: dict[str, object] = {"errors": [error.text]}
    return Verdict("learning", "scorer_errors_swallowed", "warning", wording, evidence=evidence, topic="logged error")


def _is_of_a_request(error: LoggedError) -> bool:
    return bool(FAILED_REQUEST.search(error.text) or ERROR_STATUS.search(error.text))


def _was_handled(error: ExceptionSeen) -> bool:
    raised = error.raised
    is_users_catch = raised.fate == "handling" and bool(raised.frames) and is_users(raised.frames[-1])
    return is_users_catch and cause_of(text_of(raised)) is None


def _behind_a_death(read: LogsRead) -> Iterator[Verdict]:
    """The error that ended the job only says that another process failed, and that one left no traceback."""
    late = (error.text for error in read.errors if error.is_late)
    text = next((text for text in late if not is_passed_on(text) and dead_worker(text) is None), None)
    if text is not None:
        wording = Wording(message("logs.error_behind", text=text), (), (), (message("logs.read_the_error"),))
        yield Verdict("crash", "logged_error", "info", wording, evidence={"errors": [text]}, topic="logged error")


def _caught_in_a_reward(error: ExceptionSeen) -> Verdict:
    raised = error.raised
    why = (message("crash.exception", type=raised.type, text=raised.message), message("logs.caught_why"))
    summary = placed(message("logs.caught", type=raised.type), None, "reward")
    return Verdict(
        "learning",
        "reward_error_swallowed",
        "warning",
        Wording(summary, why, (), (message("logs.caught_advice"),)),
        phase="reward",
        frame=locate([raised.frames]),
        source=error.source,
        evidence=exception_evidence(raised),
        topic="logged error",
    )


def _after_the_last_step(
    read: LogsRead, errors: list[LoggedError], caught: list[ExceptionSeen], severity: Severity
) -> Verdict:
    known = next((error for error in errors if cause_of(error.text)), None)
    first = known or errors[0]
    traceback = next((error for error in caught if text_of(error.raised)[:40] in first.text), None)
    others = [message("logs.error_line", text=error.text) for error in errors if error is not first]
    step = current_step(read)
    summary = message("logs.error_after_end" if has_run_all_steps(read) else "logs.error_at_end", text=first.text)
    cause = cause_of(first.text) if severity != "info" else None
    return Verdict(
        "crash",
        cause or "logged_error",
        severity,
        Wording(
            placed(summary, step, None),
            (message("logs.error_unjudged"), *others[:_QUOTED]),
            (),
            (message(f"advice.{cause}" if cause else "logs.read_the_error"),),
        ),
        step=step,
        frame=locate([traceback.raised.frames]) if traceback else None,
        source=traceback.source if traceback else "",
        evidence={"errors": [error.text for error in errors], "is_after_last_step": True},
        topic="logged error",
    )
