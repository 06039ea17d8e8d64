"""Collects observations of which there is one for each rank and step, and hands them on in batches.

A large run has millions. Summing them up one by one would take minutes, so numpy sums up a batch at a time.
"""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby, product
from operator import attrgetter
from typing import Any

import numpy as np

from grpo_trace.ui.summary.batches import Batch, Digests, Records, Rollouts, Updates
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.observations import StepDigest
from grpo_trace_model.signals import RolloutSeen, UpdateSeen

_BATCH_SIZE = 16_000
_ADDED_AT_ONCE = 40
_BATCHES: dict[type[Any], type[Batch[Any]]] = {StepDigest: Digests, RolloutSeen: Rollouts, UpdateSeen: Updates}


class Batcher:
    def __init__(self) -> None:
        self.pending: dict[type[Any], list[Any]] = {}
        """By kind. Append to these, and flush before the node changes."""
        self._batches: dict[type[Any], dict[tuple[str, int], Batch[Any]]] = defaultdict(dict)
        """By kind, and by role and attempt."""
        self._size = 0
        self._handlers: dict[type[RankObservation], list[Callable[[Any], None]]] = defaultdict(list)

    def on(self, kind: type[RankObservation], handler: Callable[[Any], None]) -> None:
        """Kinds are handled in the order of their first handlers, and a kind's handlers in their own order."""
        self.pending.setdefault(kind, [])
        self._handlers[kind].append(handler)

    def flush_if_full(self) -> None:
        if sum(map(len, self.pending.values())) >= _ADDED_AT_ONCE:
            self._add_pending()
        if self._size >= _BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        self._add_pending()
        with np.errstate(all="ignore"):  # a sum may overflow, as Python's do without a word
            for kind, handlers in self._handlers.items():
                batches = self._batches.pop(kind, {}).values()
                for batch in batches:
                    batch.close()
                for handler, batch in product(handlers, batches):
                    handler(batch)
        self._size = 0

    def _add_pending(self) -> None:
        for kind, records in self.pending.items():
            batches = self._batches[kind]
            for key, alike in _by_role_and_attempt(records).items():
                if key not in batches:
                    batches[key] = _BATCHES.get(kind, Records)(*key)
                batches[key].add(alike)
            self._size += len(records)
            records.clear()


def _by_role_and_attempt(records: list[RankObservation]) -> dict[tuple[str, int], list[RankObservation]]:
    groups: dict[tuple[str, int], list[RankObservation]] = defaultdict(list)
    for key, alike in groupby(records, attrgetter("rank_role", "attempt")):
        groups[key] += alike
    return groups
