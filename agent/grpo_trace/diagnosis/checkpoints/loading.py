"""A resume that goes wrong: the checkpoint fails to load, or the job does not load it at all."""

import re
from collections.abc import Iterator

from grpo_trace.diagnosis.checkpoints.save import Save
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Wording
from grpo_trace_model.journal import Raised

_OF_DAMAGED_TENSORS = re.compile(r"UnpicklingError|SafetensorError|PytorchStreamReader|CheckpointException")
# A pipe or a server's reply gives these too, so they count only where a file was being loaded.
_OF_A_DAMAGED_FILE = re.compile(r"EOFError|JSONDecodeError|UnicodeDecodeError|\[Errno (5|22)\]")
_LOADERS = ("load", "load_from_json")
# Deaths that a damaged file could bring about. A signal from outside, or a known error, has another cause.
_UNEXPLAINED = ("exception", "exit_code", "segfault", "aborted", "bus_error")


def failed_to_load(job: JobState, verdict: Verdict) -> Save | None:
    """The checkpoint that was handed over, if the error points to it, or two starts in a row have failed."""
    state, save = job.checkpoints, job.checkpoints.handed
    if save is None or verdict.kind != "crash" or verdict.step or verdict.cause not in _UNEXPLAINED:
        return None
    errors = (process.fatal.raised for process in job.all_ranks if process.fatal)
    return save if state.follows_a_failed_start or any(_points_to(save.path, each) for each in errors) else None


def _points_to(path: str, raised: Raised) -> bool:
    text = f"{raised.type}: {raised.message}"
    if _OF_DAMAGED_TENSORS.search(text) or re.search(rf"{re.escape(path)}(?!\w)", text):
        return True
    is_loading = any(frame.function.rpartition(".")[2] in _LOADERS for frame in raised.frames)
    return is_loading and bool(_OF_A_DAMAGED_FILE.search(text))


def not_resumed(job: JobState) -> Iterator[Verdict]:
    """A loop that saves with `torch.save` has begun training without a `torch.load` of the path that it was given."""
    state, save = job.checkpoints, job.checkpoints.handed
    if save is None or save.first.writers or state.resumed_from:
        return
    ranks = job.all_ranks
    if ranks and all(process.history.steps and not process.facts.has_loaded_state for process in ranks):
        wording = Wording(
            message("checkpoint.not_resumed", path=save.path),
            (message("checkpoint.not_resumed_why"),),
            advice=(message("checkpoint.read_the_variable"),),
        )
        yield Verdict("config", "not_resumed", "warning", wording, evidence={"checkpoint": save.path}, topic="resume")
