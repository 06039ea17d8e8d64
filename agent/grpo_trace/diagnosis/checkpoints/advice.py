"""Adds the last good checkpoint to the verdicts that end a job or ruin its weights, and warns of its deletion."""

import math
import posixpath
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec

from grpo_trace.diagnosis.checkpoints.loading import failed_to_load, not_resumed
from grpo_trace.diagnosis.checkpoints.save import Save
from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP, UNLOADABLE, CheckpointState
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.checkpoints import Checkpoint, Way
from grpo_trace_model.findings import Finding, Message, Severity, Wording
from grpo_trace_model.phases import is_after_its_step

_TOPIC = "checkpoint"
# Rotation is an alarm of its own once it is at most this many saves away.
_SAVES_AHEAD = 2


def with_checkpoints(job: JobState, verdicts: Iterable[Verdict]) -> list[Verdict]:
    state, verdicts = job.checkpoints, list(verdicts)
    damage = [each for each in verdicts if _first_bad_step(each) < math.inf]
    # A NaN and the death that it causes may be judged at once, before the state has heard of the NaN.
    sure = min((_first_bad_step(each) for each in damage if each.kind == "numerics"), default=math.inf)
    told = [_told(job, each, min(sure, _first_bad_step(each))) if _needs_one(job, each) else each for each in verdicts]
    if damage and not job.ended:
        told += _at_risk(state, min(damage, key=lambda each: (each.severity == "info", _first_bad_step(each))))
    return [*told, *_resumed_from_unfit(state), *not_resumed(job)]


def described(checkpoint: Checkpoint, lost_steps: int | None, lost_seconds: float | None) -> dict[str, Any]:
    """As a finding's evidence and the report have it."""
    return {
        "path": checkpoint.path,
        "step": checkpoint.step,
        "resume": shlex.join(checkpoint.flags),
        "has_optimizer": checkpoint.has_optimizer,
        "lost_steps": lost_steps,
        "lost_seconds": lost_seconds,
    }


def how_to_resume(path: str, way: Way, flags: str, has_optimizer: bool | None) -> tuple[Message, ...]:
    how = None
    if way == "variable":
        how = message("checkpoint.by_variable")
    elif way == "argument" and flags:
        how = message("checkpoint.by_argument", path=path)
    elif way != "unknown":
        how = message("checkpoint.by_flags", resume=flags) if flags else message("checkpoint.no_way")
    return messages(how, message("checkpoint.no_optimizer") if has_optimizer is False else None)


def names_another_checkpoint(old: Finding, new: Finding) -> bool:
    """A job that trains on after a harmless NaN saves many more, and none of them is news."""
    if old.evidence.get(FIRST_BAD_STEP) != new.evidence.get(FIRST_BAD_STEP):
        return new.kind == "numerics"  # The date of a collapse wavers with each new step, and the first one stands.
    if old.evidence.get(UNLOADABLE) != new.evidence.get(UNLOADABLE):
        return True
    is_needed = new.kind in ("stall", "crash") or FIRST_BAD_STEP in new.evidence
    has_changed = old.evidence.get("last_good_checkpoint") != new.evidence.get("last_good_checkpoint")
    return is_needed and has_changed and (new.is_alarm or new.kind == "crash")


def _first_bad_step(verdict: Verdict) -> float:
    step = verdict.evidence.get(FIRST_BAD_STEP)
    return step if isinstance(step, int) else math.inf


def _needs_one(job: JobState, verdict: Verdict) -> bool:
    if verdict.kind == "stall":  # An alarm stays one, whatever its later verdicts say.
        return verdict.severity != "info" or bool(job.stall_alarms)
    if verdict.kind == "numerics":
        return verdict.severity != "info"
    return verdict.kind == "crash" or FIRST_BAD_STEP in verdict.evidence


def _told(job: JobState, verdict: Verdict, before: float) -> Verdict:
    state = job.checkpoints
    failed = failed_to_load(job, verdict)
    save = state.last_good(before, failed)
    evidence = {**verdict.evidence, "last_good_checkpoint": save.path if save else None}
    advice: tuple[Message, ...] = ()
    if save:
        steps, seconds = lost_work(job, save)
        evidence["resume_point"] = described(save.checkpoint, steps, seconds)
        advice = (*_resume_from(save.checkpoint, steps, seconds), *_warnings(state, save, before))
    elif state.is_followed or FIRST_BAD_STEP in verdict.evidence:
        advice = (_none_left(job, before),)
    if failed:
        evidence[UNLOADABLE] = failed.path
        advice = _after_failing_to_load(state, failed, save, advice)
    elif state.handed and state.is_first_stint and not verdict.step:
        evidence["is_first_start"] = True
    if not _is_advised(job, verdict):
        advice = ()
    wording = msgspec.structs.replace(verdict.wording, advice=(*verdict.wording.advice, *advice))
    return replace(verdict, wording=wording, evidence=evidence)


def _after_failing_to_load(
    state: CheckpointState, failed: Save, chosen: Save | None, advice: tuple[Message, ...]
) -> tuple[Message, ...]:
    if any(save.is_unloadable and save is not failed for save in state.good()[:2]):
        return message("checkpoint.neither_loads"), *advice
    if chosen is failed:
        return (message("checkpoint.only_unloadable", path=failed.path),)
    return message("checkpoint.unloadable", path=failed.path), *advice


def _is_advised(job: JobState, verdict: Verdict) -> bool:
    """A job that trains on unharmed needs no checkpoint, and neither does one whose result is whole."""
    if verdict.cause == "traced":  # It quotes the advice of the traced run, which knew more than its log.
        return False
    if verdict.kind == "crash":
        # A death that follows from a NaN has that finding's advice already.
        nans = [finding.id for finding in job.open_findings if finding.kind == "numerics"]
        return not verdict.evidence.get("result_is_whole") and verdict.evidence.get("foretold_by") not in nans
    return verdict.kind == "stall" or (FIRST_BAD_STEP in verdict.evidence and verdict.severity != "info")


def lost_work(job: JobState, save: Save) -> tuple[int | None, float | None]:
    """The steps that have ended since, and the time up to the last progress."""
    beats = [process.heartbeat for process in job.all_ranks if process.heartbeat]
    if not beats or not job.visibility.probe:
        return None, None
    ends = (process.fatal or process.exit_snapshot for process in job.all_ranks)
    moments = (*beats, *filter(None, ends))
    done = max((each.step or 0) - (not is_after_its_step(each.phase, each.within)) for each in moments)
    until = max(beat.time - beat.silence for beat in beats)
    for later in job.checkpoints.of_this_stint()[-1:]:  # it may be newer than any heartbeat
        done, until = max(done, later.step or 0), max(until, later.time)
    seconds = until - save.trained_since
    return None if save.step is None else max(done - save.step, 0), round(max(seconds, 0.0), 1)


def _resume_from(checkpoint: Checkpoint, steps: int | None, seconds: float | None) -> tuple[Message, ...]:
    path = checkpoint.path
    named = message("checkpoint.last_good", path=path)
    if steps and seconds is not None:
        named = message("checkpoint.last_good_loses", path=path, steps=steps, seconds=seconds)
    return named, *how_to_resume(path, checkpoint.way, shlex.join(checkpoint.flags), checkpoint.has_optimizer)


def _warnings(state: CheckpointState, good: Save, before: float) -> Iterator[Message]:
    later = [save for save in state.of_training() if save.time > good.time and not save.is_lost]
    bad = [save for save in later if state.is_unfit(save) or (save.step or 0) >= before]
    if cut := next((save for save in later if not save.is_complete and save not in bad), None):
        yield message("checkpoint.incomplete", path=cut.path)
    if (bad or before < math.inf) and good.first.checkpoint.way == "overrides":
        yield message("checkpoint.own_choice")
    elif bad:
        yield message("checkpoint.damaged", path=bad[-1].path)
    if before < math.inf and (left := _saves_left(state, good)):
        yield message("checkpoint.rotates", saves=left)


def _none_left(job: JobState, before: float) -> Message:
    state = job.checkpoints
    fit = [save for save in state.of_training() if (save.step or 0) < before and not state.is_unfit(save)]
    if gone := [save for save in fit if save.is_complete]:
        return message("checkpoint.deleted", path=gone[-1].path)
    return message("checkpoint.none" if state.is_followed else "outcome.resume_before")


def _saves_left(state: CheckpointState, good: Save) -> int | None:
    """Until the trainer deletes it, counting the save that does. None where it will not."""
    saves = state.of_training()
    newest, folder = saves[-1], posixpath.dirname(good.path)
    is_elsewhere = posixpath.dirname(newest.path) != folder or (newest is good and good is state.resumed_from)
    if newest.rotation is None or is_elsewhere:
        return None
    later = sum(save.time > good.time and not save.is_lost for save in saves)
    return max(newest.rotation.keeps - later, 1)


def _at_risk(state: CheckpointState, damage: Verdict) -> Iterator[Verdict]:
    is_sure = damage.severity != "info"
    good = state.last_good() if is_sure and state.has_damage else state.last_good(_first_bad_step(damage))
    left = good and _saves_left(state, good)
    if good is None or not left or left > _SAVES_AHEAD:
        return
    newest = state.of_training()[-1]
    every = newest.rotation.every if newest.rotation else None
    step = (newest.step or 0) + left * every if every else None
    when = message("checkpoint.at_step", step=step) if step else message("checkpoint.rotates", saves=left)
    wording = Wording(
        message("checkpoint.at_risk", path=good.path),
        (message("checkpoint.only_one" if is_sure else "checkpoint.maybe_only_one"), when),
        advice=(message("checkpoint.copy"),),
    )
    evidence: dict[str, object] = {"last_good_checkpoint": good.path, "saves_left": left, "deleted_at_step": step}
    severity: Severity = "warning" if is_sure else "info"
    yield Verdict("learning", "checkpoint_at_risk", severity, wording, evidence=evidence, topic=_TOPIC)


def _resumed_from_unfit(state: CheckpointState) -> Iterator[Verdict]:
    """Such as the newest, which a trainer or a script has chosen by itself."""
    taken = state.resumed_from
    if taken is None or not state.was_unfit_before(taken):
        return
    good = state.last_good()
    advice = _resume_from(good.checkpoint, None, None) if good else (message("checkpoint.none"),)
    why = message("checkpoint.from_after" if taken.is_finite else "checkpoint.not_finite")
    wording = Wording(message("checkpoint.resumed_bad", path=taken.path), (why,), advice=advice)
    evidence = {"checkpoint": taken.path, "last_good_checkpoint": good.path if good else None}
    yield Verdict(
        "config", "bad_checkpoint", "warning", wording, evidence={**evidence, FIRST_BAD_STEP: taken.step}, topic=_TOPIC
    )
