"""The phases that every report and export treats in a way of their own."""

from collections.abc import Iterable

BETWEEN_PHASES = "other"
"""Time that is in none of a trainer's phases."""
IDLE = "idle"
"""A worker's time with no call to run."""
SHUTDOWN = "shutdown"
ENCLOSING = ("evaluate", "resample", SHUTDOWN)
"""The phases inside these count as them, as in a trainer's log: an evaluation's rewards are not a step's."""
_AFTER_A_STEP = ("log", "evaluate", "checkpoint")


def enclosing(outer_phases: Iterable[str]) -> str | None:
    """Of the phases around another, outermost first."""
    return next((phase for phase in outer_phases if phase in ENCLOSING), None)


def is_after_its_step(phase: str | None, within: object = None) -> bool:
    """It has the number of a step whose update is done."""
    return (within or phase) in _AFTER_A_STEP
