"""Collects observations of which there is one for each rank and step, and hands them on in batches.

A large run has millions. Summing them up one by one would take minutes, so numpy sums up a batch at a time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby, product
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

from grpo_trace.ui.summary.batches import Batch, Digests, Rollouts
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.signals import RolloutSeen

_Seen = TypeVar("_Seen", bound=RankObservation)

_BATCH_SIZE = 16_000
_BATCHES: dict[type[RankObservation], type[Batch[Any]]] = {StepDigest: Digests, RolloutSeen: Rollouts}


class Batcher:
    def __init__(self) -> None:
        self.pending: dict[type[Any], list[Any]] = {}
        """By kind. Append to these, and flush before the node changes."""
        self._handlers: dict[type[RankObservation], list[Callable[[Any], None]]] = defaultdict(list)

    def on(self, kind: type[RankObservation], handler: Callable[[Any], None]) -> None:
        """Kinds are handled in the order of their first handlers, and a kind's handlers in their own order."""
        self.pending.setdefault(kind, [])
        self._handlers[kind].append(handler)

    def flush_if_full(self) -> None:
        if sum(map(len, self.pending.values())) >= _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        with np.errstate(all="ignore"):  # a sum may overflow, as Python's do without a word
            for kind, records in self.pending.items():
                batches = list(map(_BATCHES.get(kind, Batch), _by_role_and_attempt(records)))
                for handler, batch in product(self._handlers[kind], batches):
                    handler(batch)
                records.clear()


def _by_role_and_attempt(records: list[_Seen]) -> Iterator[list[_Seen]]:
    groups: dict[tuple[str, int], list[_Seen]] = defaultdict(list)
    for key, alike in groupby(records, attrgetter("rank_role", "attempt")):
        groups[key] += alike
    return iter(groups.values())
