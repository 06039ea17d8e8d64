"""Weights that a save has shown not to be finite, though no step's loss or gradient has."""

from collections.abc import Iterator, Sequence

from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.rules.learning.verdicts import verdict
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Wording


def judge(job: JobState, others: Sequence[Verdict]) -> Iterator[Verdict]:
    if any(each.kind == "numerics" and FIRST_BAD_STEP in each.evidence for each in others):
        return
    saves = job.checkpoints.of_this_stint()
    first = next((save for save in saves if not save.is_finite), None)
    if first is None or first is job.checkpoints.resumed_from or not first.step:
        return
    updates = job.learning.updates.recent
    if updates and updates[-1].step < first.step and not job.ended:
        return  # That step's update may yet tell where the NaN began.
    # A model may have a weight that is never set, so only a change is proof.
    is_ruined = first is not saves[0]
    why = message("checkpoint.maybe_never_finite")
    evidence: dict[str, object] = {"checkpoint": first.path}
    if is_ruined:
        why = message("checkpoint.was_finite", step=saves[saves.index(first) - 1].step or 0)
        evidence |= {"outcome": "applied", "ruined_at": first.step, FIRST_BAD_STEP: first.step}
    summary, advice = message("checkpoint.saved_nan", path=first.path), message("checkpoint.find_the_nan")
    wording = Wording(summary, (why,), advice=(advice,))
    yield verdict(
        "non_finite_weights",
        first.step,
        None,
        (),
        wording,
        evidence,
        severity="critical" if is_ruined else "info",
        kind="numerics",
    )
