"""The last good checkpoint: complete on every rank, still on disk, and from before the first NaN, drift or collapse."""

from typing import TYPE_CHECKING

from grpo_trace_model.checkpoints import Checkpoint

if TYPE_CHECKING:  # It holds the state of this package.
    from grpo_trace.diagnosis.job_state import JobState


def last_good(job: "JobState") -> Checkpoint | None:
    """Of the training that ran last."""
    save = job.checkpoints.last_good()
    return save.checkpoint if save else None


def resume_points(job: "JobState") -> tuple[Checkpoint, ...]:
    """The last good one of each training of the command, in their order."""
    return tuple(save.checkpoint for save in job.checkpoints.resume_points())
