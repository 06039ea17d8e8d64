"""How one process died, from its exception or signal and what the machine showed at the time."""

import signal
from dataclasses import dataclass, field, replace

from grpo_trace import frameworks
from grpo_trace.diagnosis import cluster_head, error_texts
from grpo_trace.diagnosis.code import is_in_rollout_client, locate
from grpo_trace.diagnosis.error_causes import cause_of
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.logs.errors import dead_worker, is_in_a_checker, missing_columns
from grpo_trace.diagnosis.logs.phrasing import check_the_server, logged_error
from grpo_trace.diagnosis.phrases import exception_evidence, listed, placed, site
from grpo_trace.diagnosis.remedies import flags_to_change
from grpo_trace.diagnosis.verdict import message, messages
from grpo_trace_model.findings import Message
from grpo_trace_model.journal import Raised
from grpo_trace_model.observations import ExceptionSeen
from grpo_trace_model.process import signal_name
from grpo_trace_model.stacks import Frame

_FULL_SHM_BYTES = 1 << 20
_OOM_WINDOW_SECONDS = 5
# The kernel counts an OOM kill at once, but a large process ends only when its memory has been freed.
_TEARDOWN_SECONDS = 10
_SIGNAL_CAUSES: dict[int, str] = {
    signal.SIGSEGV: "segfault",
    signal.SIGABRT: "aborted",
    signal.SIGBUS: "bus_error",
    signal.SIGKILL: "killed",
}
_OUT_OF_MEMORY = ("gpu_out_of_memory", "wake_up_out_of_memory", "host_out_of_memory")
_ENGINE_WORDS = ("engine", *(engine.package for engine in frameworks.ENGINES))


@dataclass(frozen=True)
class Death:
    cause: str
    summary: Message
    why: tuple[Message, ...]
    advice: tuple[Message, ...]
    step: int | None
    phase: str | None
    frame: Frame | None = None
    source: str = ""
    ruled_out: tuple[Message, ...] = ()
    evidence: dict[str, object] = field(default_factory=dict)

    def placed(self, summary: Message) -> Message:
        within = self.evidence.get("within")
        return placed(summary, self.step, self.phase, within if isinstance(within, str) else None)


def describe_death(job: JobState, process: ProcessState) -> Death:
    death = _by_exception(job, process.fatal) if process.fatal else _without_exception(job, process)
    last = process.last_moment
    if last and last.within:
        death = replace(death, evidence={**death.evidence, "within": last.within})
    if process.fatal and (head := cluster_head.unanswered_head(process)):
        death = replace(
            death, cause=cluster_head.CAUSE, summary=head.summary, why=(head.why, *death.why), advice=(head.advice,)
        )
    death = replace(death, advice=(*death.advice, *flags_to_change(job, death.cause, process)))
    return _with_memory_history(job, process, death) if death.cause in _OUT_OF_MEMORY else death


def _by_exception(job: JobState, fatal: ExceptionSeen) -> Death:
    raised, worker = fatal.raised, fatal.worker
    text = error_texts.text_of(raised)
    # The probe would have seen what led to an error. A log has only its text, and the errors before it.
    earlier = None if job.visibility.probe else _earlier_error(job, raised)
    is_passed_on = any(word in text.lower() for word in _ENGINE_WORDS)  # an engine only passes on its worker's error
    known = cause_of(text)
    if known is None and earlier and is_passed_on:
        known = cause_of(error_texts.text_of(earlier))
    cause: str = known or "exception"
    frame, source = locate([raised.frames]), fatal.source
    why = [message("crash.exception", type=raised.type, text=raised.message)]
    if cause == "illegal_access":
        why.append(message("crash.reported_late"))
    if worker:
        if cause == "exception" and worker.pid:
            cause = "worker_died"
        if in_worker := locate([worker.frames]):
            frame, source = in_worker, worker.source
            why.append(message("worker.last_line", site=site(frame)))
        if worker.rows:
            why.append(message("worker.rows", rows=worker.rows))
    summary = message(f"died_of.{known}" if known else "crash.raised", type=raised.type)
    advice = message(f"advice.{cause}")
    if not job.visibility.probe:
        is_rollout = is_in_rollout_client(raised.frames)
        if error_texts.sampled_from_nan(text):
            step = _first_bad_update(job)
            summary = message("logs.sampled_nan")
            why.append(message("logs.nan_sample") if step is None else message("logs.follows_nan", step=step))
            advice = message("logs.trace_numerics" if step is None else "logs.see_numerics")
        elif columns := missing_columns(fatal):
            cause, summary = "missing_column", message("logs.missing_column", columns=columns)
            advice = message("logs.missing_column_advice")
        elif known is None and (name := dead_worker(text)) is not None:
            cause, advice = "worker_died", message("logs.worker_died_advice")
            summary = message("logs.named_worker_died", name=name) if name else message("logs.worker_died")
            why.append(logged_error(earlier) if earlier else message("logs.worker_died_why"))
        elif error_texts.is_about_peers(text):
            cause, summary, advice = "lost_peer", message("crash.lost_peer", ranks=()), message("logs.give_every_log")
            why.append(message("logs.peer_unseen"))
        elif is_rollout or error_texts.FAILED_REQUEST.search(text):
            unexplained = message("logs.rollout_server_failed" if is_rollout else "logs.server_failed")
            why.append(logged_error(earlier) if earlier else unexplained)
            advice = check_the_server(error_texts.address_in(text))
        elif earlier and not is_in_a_checker(earlier.frames):
            why.append(logged_error(earlier))
        if job.logs.read and job.logs.read.is_finished:
            why.append(message("logs.after_training"))
    evidence = exception_evidence(raised)
    return Death(cause, summary, tuple(why), (advice,), fatal.step, fatal.phase, frame, source, evidence=evidence)


def _earlier_error(job: JobState, fatal: Raised) -> Raised | None:
    """One whose cause is known, or else the first of another type."""
    errors = [error.raised for process in job.processes.values() for error in process.exceptions]
    known = [error for error in errors if error.type and cause_of(error_texts.text_of(error))]
    others = [error for error in errors if error.type and error.type != fatal.type]
    return next(iter(known + others), None)


def _first_bad_update(job: JobState) -> int | None:
    broken = [curve.broken.first.step for curve in job.learning.curves if curve.broken]
    alarms = (finding.step for finding in job.open_findings if finding.kind == "numerics" and finding.is_alarm)
    return min(broken) if broken else next(alarms, None)


def _without_exception(job: JobState, process: ProcessState) -> Death:
    assert process.ended
    code, snapshot = process.ended.code or 0, process.exit_snapshot
    cause = "exit_code" if code > 0 else _SIGNAL_CAUSES.get(-code, "signal")
    samples = job.nodes[process.node].memory
    before = [sample.memory for sample in samples if sample.time < process.ended.time - 0.5][-1:]
    after = [sample.memory for sample in samples if 0 <= sample.time - process.ended.time < _OOM_WINDOW_SECONDS]
    why, ruled_out = [], []
    if cause == "killed" and before and after and before[0].oom_kills is not None:
        earlier = [sample for sample in samples if sample.time < process.ended.time - _TEARDOWN_SECONDS]
        baseline = earlier[-1] if earlier else samples[0]
        if (after[-1].oom_kills or 0) > (baseline.memory.oom_kills or 0):
            cause = "host_out_of_memory"
            why.append(message(f"crash.oom_{after[-1].oom_scope}", limit=after[-1].limit))
        else:
            ruled_out.append(message("ruled_out.oom"))
    if cause == "killed" and job.logs.read and job.logs.read.oom_line:
        cause = "host_out_of_memory"
        why.append(message("logs.oom_line", line=job.logs.read.oom_line))
    elif cause == "killed" and not job.visibility.processes:
        why.append(message("logs.maybe_oom"))
    full = [memory for memory in before + after if memory.shm_free is not None and memory.shm_free < _FULL_SHM_BYTES]
    if cause == "bus_error" and full:
        cause = "shm_full"
        why.append(message("crash.shm_full", size=full[0].shm_size or 0))
    frame = locate([snapshot.frames]) if snapshot else None
    advice = message(f"advice.{cause}")
    if cause == "killed" and snapshot and snapshot.exiting and snapshot.exiting.code == code:
        why.append(message("crash.killed_itself"))
        advice = message("advice.killed_itself")
    elif snapshot and frame:
        why.append(message(f"crash.line_from_{snapshot.frames_from}", age=snapshot.frames_age))
    lacks_a_line = frame is None and cause != "host_out_of_memory" and not job.visibility.probe
    return Death(
        cause,
        message("crash.exited", code=code) if code > 0 else message("crash.signalled", signal=code),
        tuple(why),
        messages(advice, message("logs.trace_death") if lacks_a_line else None),
        snapshot.step if snapshot else process.step,
        snapshot.phase if snapshot else process.phase,
        frame,
        snapshot.source if snapshot else "",
        tuple(ruled_out),
        {"exit_code": code, "signal": signal_name(code), "stack": listed(snapshot.frames) if snapshot else []},
    )


def _with_memory_history(job: JobState, process: ProcessState, death: Death) -> Death:
    if not job.visibility.probe:
        return replace(death, advice=(*death.advice, message("logs.trace_memory")))
    is_gpu = death.cause != "host_out_of_memory"
    for finding in job.open_findings:
        # The kernel kills the largest process, which need not be the one that grew.
        is_near = any(job.ranks[rank].node == process.node for rank in finding.ranks if rank in job.ranks)
        is_related = process.rank in finding.ranks or (is_near and not is_gpu)
        if finding.kind == "memory" and finding.cause.startswith("host") != is_gpu and is_related:
            foretold = message("crash.foretold", id=finding.id, what=finding.wording.summary)
            evidence = {**death.evidence, "foretold_by": finding.id}
            return replace(death, why=(*death.why, foretold), advice=finding.wording.advice, evidence=evidence)
    history = process.history
    curves = (history.gpu_allocated, history.gpu_reserved) if is_gpu else (history.host, history.children)
    if curves[0].is_long_enough and not any(curve.is_climbing for curve in curves):
        return replace(death, ruled_out=(*death.ruled_out, message("ruled_out.leak")))
    return death
