"""Compares the fingerprints of replicas, and remembers where they first differed."""

from dataclasses import dataclass, field, replace

from grpo_trace.diagnosis.consistency.majority_vote import Vote, vote_on
from grpo_trace.diagnosis.gathering import InAnyOrder
from grpo_trace_model.consistency import Fingerprint
from grpo_trace_probe.consistency import MODULUS

Sums = tuple[int, int]
# Far above any share's length, and far below what chance would give.
_MOST_PLACES = 1 << 20
# A skipped update changes every share at once.
_UPDATES_TO_SHOW = 2
_HEALED_KEPT = 256


@dataclass(frozen=True)
class BackwardMismatch:
    """The update at which the replicas' counts of backward passes first differed."""

    number: int
    step: int
    backwards: Vote[int]


@dataclass(frozen=True)
class Drift:
    """A share of the parameters on which replicas differ. Each update's fingerprint covers one share, in turn."""

    vote: Vote[Sums]
    step: int
    agreed_step: int | None
    """When that share was last seen to agree."""
    place: int | None
    """The position of the parameter in the share, from 1, if only one differs."""
    names: tuple[str, ...]
    is_frozen: bool
    is_all_changed: bool
    """No two replicas agree, and none holds what they last agreed on."""
    backward_mismatch: BackwardMismatch | None
    """Only if it came just before the drift, and with the same odd ranks."""
    is_bypassed: bool


@dataclass
class _Share:
    names: tuple[str, ...] = ()
    number: int = 0
    agreed: tuple[Fingerprint, ...] = ()
    """The last two, since a rank that reports late can overturn the latest."""
    drift: Drift | None = None


@dataclass
class Replicas:
    _rounds: InAnyOrder[Fingerprint] = field(default_factory=InAnyOrder)
    _shares: dict[tuple[str, int, bool], _Share] = field(default_factory=dict)
    _mismatches: dict[str, BackwardMismatch] = field(default_factory=dict)
    _healed: list[Drift] = field(default_factory=list)

    def take_drifts(self) -> list[Drift]:
        """The earliest first. One that has healed since the last call, as ZeRO's gather heals it, is given once."""
        healed, self._healed = self._healed, []
        standing = (share.drift for share in self._shares.values() if share.drift)
        return sorted((*healed, *standing), key=lambda drift: drift.step)

    def add(self, rank: int, seen: Fingerprint) -> None:
        if seen.names:
            self._share_of(seen).names = seen.names
        for shares in self._rounds.add((seen.group, seen.number, seen.is_frozen), seen.replicas, rank, seen):
            self._compare(shares.by_rank)

    def settle(self, now: float, is_over: bool) -> None:
        for by_rank in self._rounds.overdue(now, is_over):
            self._compare(by_rank)

    def _share_of(self, seen: Fingerprint) -> _Share:
        return self._shares.setdefault((seen.group, seen.share, seen.is_frozen), _Share())

    def _compare(self, by_rank: dict[int, Fingerprint]) -> None:
        alike, *_ = vote_on({rank: (seen.share, seen.layout) for rank, seen in by_rank.items()}).members.values()
        by_rank = {rank: by_rank[rank] for rank in alike}
        first = by_rank[alike[0]]
        share = self._share_of(first)
        if len(by_rank) < 2 or first.number < share.number:
            return
        share.number = first.number
        vote = vote_on({rank: (seen.total, seen.weighted) for rank, seen in by_rank.items()}, first.replicas)
        mismatch = self._backward_mismatch(by_rank, first)
        if share.drift and not by_rank.keys() >= set(share.drift.vote.everyone):
            return  # Those that are missing may be the ones that differ.
        if not vote.is_split:
            if share.drift and len(self._healed) < _HEALED_KEPT:
                self._healed.append(share.drift)
            share.agreed, share.drift = (*share.agreed[-1:], first), None
            return
        agreed = next((seen for seen in reversed(share.agreed) if seen.number < first.number), None)
        before = (agreed.total, agreed.weighted) if agreed else None
        if first.is_frozen and before is not None and before in vote.members:
            vote = Vote({before: vote.members[before], **vote.members}, is_decided=True)
        if share.drift:
            if vote.is_decided:
                share.drift = replace(share.drift, vote=vote)
            return
        majority = next(iter(vote.members.values()))
        share.drift = Drift(
            vote,
            step=by_rank[majority[0]].step,
            agreed_step=agreed.step if agreed else None,
            place=_place_of_difference(vote),
            names=share.names,
            is_frozen=first.is_frozen,
            is_all_changed=len(vote.members) == len(by_rank) and before not in vote.members,
            backward_mismatch=mismatch if mismatch and mismatch.backwards.odd == vote.odd else None,
            is_bypassed=all(seen.is_bypassed for seen in by_rank.values()),
        )

    def _backward_mismatch(self, by_rank: dict[int, Fingerprint], first: Fingerprint) -> BackwardMismatch | None:
        """It is no fault by itself: a rank may run backward passes through another model."""
        backwards = vote_on({rank: seen.backwards for rank, seen in by_rank.items()}, first.replicas)
        if not backwards.is_split:
            self._mismatches.pop(first.group, None)
            return None
        mismatch = self._mismatches.setdefault(first.group, BackwardMismatch(first.number, first.step, backwards))
        return mismatch if first.number - mismatch.number <= _UPDATES_TO_SHOW else None


def _place_of_difference(vote: Vote[Sums]) -> int | None:
    """If one parameter differs, the weighted sum differs by its position times the difference of the plain sum."""
    (total, weighted), *others = vote.members
    if any(other == total for other, _ in others):
        return None
    places = {(theirs - weighted) * pow(other - total, -1, MODULUS) % MODULUS for other, theirs in others}
    return places.pop() if len(places) == 1 and 0 < min(places) < _MOST_PLACES else None
