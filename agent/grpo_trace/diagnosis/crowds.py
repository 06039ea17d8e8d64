"""What lets one process hold and judge thousands of ranks."""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import TypeVar

_Item = TypeVar("_Item")
_Value = TypeVar("_Value", bound=Hashable)

RANKS_AT_ONCE = 512
_PERIOD_SECONDS, _RANKS_AT_THAT_PACE = 2, 1000
_OVER_ALL_RANKS = 300_000


def room_for(ranks: int, fewest: int, most: int) -> int:
    """How many steps of each rank to keep."""
    return min(max(_OVER_ALL_RANKS // max(ranks, 1), fewest), most)


def period_for(ranks: int) -> float:
    """The seconds between two passes over every rank's history or state."""
    return _PERIOD_SECONDS * max(1, ranks / _RANKS_AT_THAT_PACE)


def shared(value: _Value) -> _Value:
    """One object for the many ranks or steps that have an equal one."""
    return _shared(value)  # type: ignore[return-value]


@lru_cache(maxsize=256)
def _shared(value: Hashable) -> Hashable:
    return value


def batches(ranks: Iterable[_Item]) -> Iterator[list[_Item]]:
    """For a rule about trends, which pauses after each so that no alarm waits for it."""
    rest = iter(ranks)
    while batch := list(islice(rest, RANKS_AT_ONCE)):
        yield batch
