"""What a death at the end of training has left of its result."""

import re
from dataclasses import dataclass

from grpo_trace.diagnosis.failures import failed_at, has_missed_a_peer
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.verdict import message
from grpo_trace.frameworks import TRAINERS, trainer_among
from grpo_trace.frameworks.settings import Settings
from grpo_trace_model.findings import Message
from grpo_trace_model.logs import LogsRead
from grpo_trace_model.observations import CheckpointSaved

# A file that is named for its rank is one shard of several.
_SHARD = re.compile(r"rank|shard|(?<![0-9])0+(?![0-9])", re.IGNORECASE)


@dataclass(frozen=True)
class Result:
    why: Message
    is_trained: bool = True
    whole: str | None = None
    """The path of the final save, where training and that save are both known to be complete."""
    is_unsaved: bool = False
    """Training is over, and was never seen to save."""


def result_of(job: JobState) -> Result | None:
    """None where training was not over. Whatever is not known counts against the result."""
    if job.logs.read:
        return _logged_result(job, job.logs.read)
    ranks = list(job.ranks.values())
    last_step = max(filter(None, map(_last_step, ranks)), default=None)
    saves = [process.checkpoint for process in ranks if process.checkpoint]
    episode = job.learning.updates.episode
    if last_step is None or (episode and episode.ruined_at is not None):
        return None
    final = [save for save in saves if (save.step or 0) >= last_step]
    is_saving = any(map(_is_saving, ranks))
    if not _is_training_over(ranks, last_step, final):
        # Only a trainer's script says how long it is. Any other may have ended here.
        may_be_over = not any(process.history.total_steps for process in ranks)
        if may_be_over and final and len(final) == len(saves) and not is_saving:
            return Result(message("result.saved_so_far", path=final[0].path), is_trained=False)
        return None
    if is_saving:
        return Result(message("result.save_cut"))
    if not saves:
        return Result(message("result.not_saved"), is_unsaved=True)
    if not final:
        latest = max(saves, key=lambda save: save.time)
        return Result(message("result.not_final", path=latest.path))
    is_complete = all(_has_done_its_part(process, last_step, final) for process in ranks)
    if not is_complete or len(ranks) < job.world_size:
        return Result(message("result.not_sure", path=final[0].path))
    return Result(message("result.whole", path=final[0].path), whole=final[0].path)


def _logged_result(job: JobState, read: LogsRead) -> Result | None:
    """A Trainer that saves at all saves its last step, on every rank, before it logs its run time."""
    is_over = read.is_finished and read.step is not None and read.step == read.total_steps
    is_at_work = any(_last_phase(process) not in (None, "shutdown") for process in job.failed_ranks)
    if not is_over or is_at_work or any(curve.broken for curve in job.learning.curves):
        return None
    settings = Settings(dict(read.settings))
    if settings.text("save_strategy").lower() not in ("steps", "epoch"):
        return Result(message("result.not_saved"))
    trainer = trainer_among([read.trainer]) or TRAINERS[0]
    path = trainer.checkpoint_folder.format(output_dir=settings.text("output_dir") or ".", step=read.step)
    return Result(message("result.whole", path=path), whole=path)


def _last_step(process: ProcessState) -> int | None:
    """In a plain script the next step begins as the optimizer returns, so a final save bears its number too."""
    moments = (process.exit_snapshot, process.fatal, process.heartbeat)
    return max((moment.step for moment in moments if moment and moment.step), default=None)


def _last_phase(process: ProcessState) -> str | None:
    moment = process.last_moment
    return moment.phase if moment else None


def _is_saving(process: ProcessState) -> bool:
    """Or was, when it ended. A thread may be at it while the main one exits."""
    beat, save = process.heartbeat, process.checkpoint
    is_in_background = beat is not None and beat.saving and not (save and save.time >= beat.time)
    has_ended_well = process.ended is not None and process.ended.code == 0
    return not has_ended_well and (_last_phase(process) == "checkpoint" or is_in_background)


def _has_finished(process: ProcessState) -> bool:
    """Its trainer has returned, or its script has run to its end."""
    exiting = process.exit_snapshot.exiting if process.exit_snapshot else None
    if (exiting and exiting.code) or (process.fatal and not process.facts.trainer):
        return False
    return _last_phase(process) == "shutdown"


def _is_training_over(ranks: list[ProcessState], last_step: int, final: list[CheckpointSaved]) -> bool:
    if any(_last_phase(process) not in (None, "shutdown", "checkpoint") and process.has_failed for process in ranks):
        return False
    finished = [process for process in ranks if _has_finished(process)]
    if total := max(process.history.total_steps or 0 for process in ranks):
        has_stopped_early = len(finished) == len(ranks)
        return has_stopped_early or (last_step >= total and bool(final or finished))
    # A script may save and exit because its peer has died, in a handler for the error or for the launcher's SIGTERM.
    deaths = [failed_at(process) for process in ranks if process.has_failed and not _has_finished(process)]
    if deaths and any(has_missed_a_peer(process, min(deaths)) for process in finished):
        return False
    if deaths and any(save.time > min(deaths) for save in final):
        return False
    return any(_last_step(process) == last_step for process in finished)


def _has_done_its_part(process: ProcessState, last_step: int, final: list[CheckpointSaved]) -> bool:
    save = process.checkpoint
    if save:
        # A trainer's save is told once all of its files are written. A script may have had another to write.
        return (save.step or 0) >= last_step and (bool(process.facts.trainer) or _has_finished(process))
    is_one_ranks_work = len(final) == 1 and not _SHARD.search(final[0].path.rpartition("/")[2])
    return _has_finished(process) or (is_one_ranks_work and not process.facts.trainer)
