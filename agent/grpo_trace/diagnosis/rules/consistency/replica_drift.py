"""Replicas whose weights differ."""

from collections.abc import Iterator

from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP
from grpo_trace.diagnosis.consistency.replicas import Drift
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.phrases import placed
from grpo_trace.diagnosis.rules.consistency.sides import sides, sides_evidence, undecided
from grpo_trace.diagnosis.verdict import Verdict, message, messages, without
from grpo_trace_model.findings import Message, Wording

_NAMES_STORED = 16
# A difference that is made and healed at every step is one fault.
_LINGERS_SECONDS = 60


def judge(job: JobState) -> Iterator[Verdict]:
    replicas = job.consistency.replicas
    replicas.settle(job.now, job.ended is not None)
    drifts = replicas.take_drifts()
    # A frozen parameter that changes on every rank is per-rank state, such as a running average.
    faults = [drift for drift in drifts if not (drift.is_frozen and drift.is_all_changed)]
    if faults:
        yield _verdict(faults, is_fault=True)
    elif drifts:
        yield _verdict(drifts, is_fault=False)


def _verdict(drifts: list[Drift], is_fault: bool) -> Verdict:
    first, mismatch = drifts[0], drifts[0].backward_mismatch
    decided = [drift for drift in drifts if drift.vote.is_decided] if first.vote.is_decided else []
    ranks = tuple(sorted({rank for drift in decided or drifts for rank in drift.vote.odd}))
    others = without(first.vote.everyone, ranks)
    is_all_apart = len(first.vote.members) == len(first.vote.everyone) > 2
    if mismatch:
        cause, step, resume_before = "step_count_mismatch", mismatch.step, mismatch.step
        summary = "divergence.updates" if decided else "divergence.updates_undecided"
        why = [message("divergence.backwards", count=mismatch.number, sides=sides(mismatch.backwards), step=first.step)]
        advice = [message("divergence.updates_advice")]
    else:
        # A checkpoint is written after its step's update, which the fingerprint of that step has not seen.
        cause, step, resume_before = "replica_drift", first.step, first.agreed_step or 0
        summary = "divergence.weights" if decided else "divergence.weights_undecided"
        why = [_what(first), _when(first)]
        advice = [message("divergence.unaveraged_advice" if is_all_apart else "divergence.weights_advice")]
        if first.is_bypassed and first.is_all_changed and is_fault:
            summary, advice = "divergence.bypassed", [message("divergence.bypassed_advice")]
        elif len(first.vote.everyone) == 2 and not first.place:  # Two replicas cannot show that all differ.
            advice.insert(0, message("divergence.unaveraged_advice"))
    if len(others) > 1:
        why.append(message("divergence.others_agree", ranks=others))
    if not first.is_bypassed:
        why += messages(message("divergence.all_apart") if is_all_apart else undecided(first.vote))
    if not is_fault:
        advice = [message("divergence.frozen_advice")]
    elif resume_before > 1:
        advice.append(message("divergence.resume_before", step=resume_before))
    ruled_out = (message("divergence.weights_ruled_out"),)
    names = list(dict.fromkeys(filter(None, map(_name_of, drifts))))
    return Verdict(
        "divergence",
        cause,
        "warning" if is_fault else "info",
        Wording(placed(message(summary, ranks=ranks), step, None), tuple(why), ruled_out, tuple(advice)),
        ranks,
        step=step,
        evidence={
            "first_seen_step": first.step,
            "last_agreed_step": first.agreed_step,
            "parameters": names[:_NAMES_STORED],
            "camps": [side["ranks"] for side in sides_evidence(first.vote)],
            **({FIRST_BAD_STEP: resume_before} if is_fault else {}),
        },
        topic="replicas",
        lingers=_LINGERS_SECONDS,
    )


def _name_of(drift: Drift) -> str:
    return drift.names[drift.place - 1] if drift.place and drift.place <= len(drift.names) else ""


def _what(drift: Drift) -> Message:
    if name := _name_of(drift):
        return message("divergence.frozen_parameter" if drift.is_frozen else "divergence.parameter", name=name)
    return message("divergence.one_parameter" if drift.place else "divergence.several_parameters")


def _when(drift: Drift) -> Message:
    if drift.agreed_step is None:
        return message("divergence.never_agreed", step=drift.step)
    return message("divergence.last_agreed", agreed=drift.agreed_step, step=drift.step)
