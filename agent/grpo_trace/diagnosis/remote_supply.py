"""What the rest of a job says of a silent process: that the work goes on, or that a producer has failed."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from grpo_trace.diagnosis.failures import failed_at
from grpo_trace.diagnosis.job_state import ProcessState
from grpo_trace.diagnosis.limits import PROOF_SECONDS, SHORTEST_LIMIT
from grpo_trace.diagnosis.worker_failures import died_by_itself, rests_since
from grpo_trace_model.observations import ExceptionSeen

# A few heartbeats. Once it has passed, the ladder counts the silence from then.
_LATELY_SECONDS = 10.0


class FailedProducer(NamedTuple):
    process: ProcessState
    error: ExceptionSeen
    has_stopped_the_work: bool
    """Its thread or task died just as the job did its last work."""


def has_gone_on(silent: ProcessState, working: Iterable[ProcessState], exchanging: Iterable[ProcessState]) -> bool:
    """Lately, and well into this silence, one of the first has done work or one of the second has exchanged data."""
    last = max(_last(working, "since_work"), _last(exchanging, "since_exchange"))
    return last > max(silent.heard - _LATELY_SECONDS, _fell_silent_at(silent) + PROOF_SECONDS)


def dead_producer(consumer: ProcessState, workers: Iterable[ProcessState]) -> ProcessState | None:
    """An actor that died about when the consumer ran out of work, or later. The job may have ended it."""
    began = _fell_silent_at(consumer)
    dead = (each for each in workers if each.worker and each.worker.kind == "actor" and died_by_itself(each, math.inf))
    return min((each for each in dead if failed_at(each) > began - SHORTEST_LIMIT), key=failed_at, default=None)


def failed_producer(
    consumer: ProcessState, workers: Sequence[ProcessState], reads_a_queue: bool
) -> FailedProducer | None:
    """The first worker at rest whose last error came about when the consumer ran out of work, or later.

    The caller of a method may well have dealt with its error, so that counts only for the reader of a queue.
    """
    began = _fell_silent_at(consumer)
    errors = [(worker, worker.exceptions[-1]) for worker in workers if worker.is_resting and worker.exceptions]
    suspects = [
        (worker, error)
        for worker, error in errors
        if worker is not consumer and error.time > began - SHORTEST_LIMIT
        if _is_unheard(error) or (reads_a_queue and error.raised.fate == "call" and rests_since(worker, error))
    ]
    if not suspects:
        return None
    worker, error = min(suspects, key=lambda suspect: suspect[1].time)
    is_at_the_stop = abs(error.time - max(began, _last(workers, "since_exchange"))) < SHORTEST_LIMIT
    return FailedProducer(worker, error, is_at_the_stop and _is_unheard(error))


def age_of(error: ExceptionSeen, witness: ProcessState) -> float:
    """By that process's last heartbeat, since one at rest sends few."""
    return max(witness.heard - error.time, 0.0)


def _is_unheard(error: ExceptionSeen) -> bool:
    return error.raised.fate in ("thread", "task")


def _last(workers: Iterable[ProcessState], age: Literal["since_work", "since_exchange"]) -> float:
    ages = ((worker.heard, getattr(worker.heartbeat, age, None)) for worker in workers)
    return max((heard - since for heard, since in ages if since is not None), default=-math.inf)


def _fell_silent_at(process: ProcessState) -> float:
    return process.heard - process.silence
