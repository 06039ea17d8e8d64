"""The scores that one reward function gave to twins: equal completions within a group."""

from collections import defaultdict, deque
from collections.abc import Mapping
from itertools import chain

from grpo_trace.diagnosis.learning.rollouts import groups_of
from grpo_trace_model.signals import RewardColumn, Rollout

_SETS_KEPT = 128


class Twins:
    def __init__(self) -> None:
        self._sets: deque[list[float | None]] = deque(maxlen=_SETS_KEPT)
        self._gaps: deque[tuple[float, float]] = deque(maxlen=_SETS_KEPT)
        """For each set, the variance of its scores and that of its group's."""
        self.first_split: int | None = None

    def add(self, calls: Mapping[int, tuple[Rollout, RewardColumn]]) -> None:
        shares = [calls[rank][0] for rank in sorted(calls)]
        texts = [text for share in shares for text in zip(share.prompts, share.completions, strict=False)]
        if len(set(texts)) == len(texts) or any(len(col.values) != len(share.prompts) for share, col in calls.values()):
            return
        values = {id(share): column.values for share, column in calls.values()}
        for group in groups_of(shares, shares[0].sampling.generations if shares[0].sampling else None):
            by_text = defaultdict(list)
            for share, place in group:
                by_text[share.completions[place]].append(values[id(share)][place])
            for scores in (scores for scores in by_text.values() if len(scores) > 1):
                self._sets.append(scores)
                if len(by_text) > 1:
                    self._gaps.append((_variance(scores), _variance([*chain(*by_text.values())])))
                if len(set(scores)) > 1 and self.first_split is None:
                    self.first_split = shares[0].step

    def noise(self) -> tuple[int, float]:
        """How many sets got several scores, and the share of a group's variance that the text does not explain."""
        within, overall = (sum(each) for each in zip((0, 0), *self._gaps, strict=True))
        return sum(gap > 0 for gap, _ in self._gaps), within / (overall or 1)

    def split_by(self, default: float | None) -> tuple[int, float]:
        """How many sets got both that value and another, and the chance of it for the twin of one that got another."""
        split = defaulted = pairs = 0
        for scores in self._sets:
            defaults = scores.count(default)
            others = len(scores) - defaults
            split += bool(defaults and others)
            defaulted += others * defaults
            pairs += others * (len(scores) - 1)
        return split, defaulted / max(pairs, 1)


def _variance(scores: list[float | None]) -> float:
    gaps = [(score or 0.0) - (scores[0] or 0.0) for score in scores]
    return (sum(gap * gap for gap in gaps) - sum(gaps) * sum(gaps) / len(gaps)) / (len(gaps) - 1)
