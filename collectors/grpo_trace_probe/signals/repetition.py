"""How much completions repeat themselves, as one number from which no text can be recovered."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_COMPLETIONS_READ = 4
# A completion that loops does so at its end.
_LAST_TOKENS = 128
_FEWEST_TOKENS = 8


def repetition(completions: Sequence[Sequence[Any]]) -> float | None:
    """The share of 4-grams of token ids that are repeats, in a few completions. None if all are too short to tell."""
    shares = []
    stride = max(len(completions) // _COMPLETIONS_READ, 1)
    for token_ids in completions[::stride][:_COMPLETIONS_READ]:
        if len(token_ids) and isinstance(token_ids[0], list):  # a conversation has a list for each turn
            token_ids = token_ids[-1]
        end = token_ids[-_LAST_TOKENS:]
        if len(end) >= _FEWEST_TOKENS:
            distinct = len(set(zip(end, end[1:], end[2:], end[3:])))
            shares.append(1 - distinct / (len(end) - 3))
    return round(sum(shares) / len(shares), 2) if shares else None
