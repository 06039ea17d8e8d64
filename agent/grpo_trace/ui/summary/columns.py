"""Sums and extremes of many values at once, by key."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def floats(values: Sequence[float | None]) -> Floats:
    """None becomes NaN, which no stored value is."""
    return np.fromiter(values, np.float64, len(values))


def ints(values: Sequence[int]) -> Ints:
    return np.fromiter(values, np.int64, len(values))


def in_rows(*columns: NDArray[Any]) -> Iterator[Any]:
    """As Python's own numbers."""
    return zip(*(column.tolist() for column in columns), strict=True)


class Table:
    """Rows of numbers. Add them to `cells`, one after the other."""

    def __init__(self, width: int) -> None:
        self.cells: list[float | None] = []
        self._width, self._packed = width, list[Floats]()

    def pack(self) -> None:
        """Frees the Python objects."""
        self._packed.append(floats(self.cells))
        self.cells.clear()

    def columns(self) -> Floats:
        self.pack()
        return np.concatenate(self._packed).reshape(-1, self._width).T.copy()


class Numbering(dict[str, int]):
    """Gives each name the next number when it is first asked for."""

    def __missing__(self, name: str) -> int:
        number = self[name] = len(self)
        return number


class Groups:
    """The rows that have equal keys, in the order of the keys. Each method gives a value for each group."""

    def __init__(self, keys: Ints) -> None:
        self._order = _sorting(keys)
        ordered = keys[self._order]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = ordered[1:] != ordered[:-1]
        self._starts = np.flatnonzero(is_first)
        self.keys: Ints = ordered[self._starts]
        self.sizes: Ints = np.diff(self._starts, append=len(keys))
        self.first_rows: Ints = self._order[self._starts]

    def sum(self, values: Floats | Ints) -> Floats:
        return np.add.reduceat(values[self._order], self._starts, dtype=np.float64)

    def min(self, values: Floats) -> Floats:
        return np.fmin.reduceat(values[self._order], self._starts)

    def max(self, values: Floats) -> Floats:
        return np.fmax.reduceat(values[self._order], self._starts)

    def row_of_max(self, values: Floats) -> Ints:
        """The first, where several are equal."""
        is_lower = values[self._order] < np.repeat(self.max(values), self.sizes)
        return np.minimum.reduceat(np.where(is_lower, len(values), self._order), self._starts)

    def row_of_min(self, values: Floats) -> Ints:
        return self.row_of_max(-values)

    def rows(self) -> list[Ints]:
        return np.split(self._order, self._starts[1:]) if len(self.keys) else []

    def numbers(self) -> Ints:
        """For each row, the number of its group."""
        numbers = np.empty_like(self._order)
        numbers[self._order] = np.repeat(np.arange(len(self.keys)), self.sizes)
        return numbers


def _sorting(keys: Ints) -> Ints:
    """Stable. On 16 bits or fewer numpy sorts by radix, which is several times as fast."""
    if not len(keys):
        return keys
    offsets = (keys - keys.min()).view(np.uint64)
    return np.argsort(offsets.astype(np.min_scalar_type(offsets.max())), kind="stable")
