"""The job's rollouts. The ranks' shares of each are combined into groups of completions, and summarised."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from grpo_trace.diagnosis.learning.series import logged_total
from grpo_trace.diagnosis.learning.streaks import Streaks
from grpo_trace.diagnosis.scale_limits import shared
from grpo_trace_model.logs import LoggedStep
from grpo_trace_model.signals import Failures, Rollout, Sampling, Site

# The trainer holds rewards in float32.
_FLOAT32_PRECISION = 1e-7
_LEVELS_KEPT = 8
_FAILING_SHARE = 0.9
_GREEDY_TEMPERATURE, _GREEDY_TOP_P = 0.011, 0.011

Group = list[tuple[Rollout, int]]
"""Each completion, as a rank's share and a place in it."""
_KEPT = 64
_FIRST_KEPT = 3
COMPLETIONS_A_STEP, GENERATIONS = 8, 4
"""A small batch, for a log that does not give its own."""


@dataclass(frozen=True)
class RewardFunction:
    """One reward function in one rollout."""

    name: str
    site: Site | None
    levels: frozenset[float] | None
    """Its values, if it is flat: within each group, it gave every completion the same value."""
    is_silent: bool = False
    """It gave no completion a value."""
    skipped: int = 0
    """Groups in which it gave none a value."""
    non_finite: Mapping[int, int] = field(default_factory=dict)
    failing: Mapping[int, Failures] = field(default_factory=dict)
    """By rank: where nearly all of its requests failed, and it gave every completion the same."""
    unscored: int = 0
    """Completions for which it returned None."""


@dataclass(frozen=True)
class JobRollout:
    step: int
    completions: int
    truncated: float
    groups: int
    flat: int
    """Groups in which every completion got the same total reward."""
    mean: float
    best: float
    spread: float
    """All three are of the total reward, which is the weighted sum of the functions."""
    functions: tuple[RewardFunction, ...]
    line: LoggedStep | None = None
    """The line of a log that it stands for. That counts as one group, and has none of the fields below."""
    time: float = 0.0
    ranks: tuple[int, ...] = ()
    sampling: Sampling = field(default_factory=Sampling)
    resampled: int = 0
    unrewarded: int = 0
    """Completions to which no function gave a value."""
    identical: int = 0
    """Groups in which all completions are the same text."""
    same_seed_ranks: tuple[int, ...] = ()
    """Ranks that sampled from one random state in separate engines, and got the same completion."""
    rng_differs: bool = False

    @property
    def is_flat(self) -> bool:
        return 0 < self.flat == self.groups

    @property
    def is_mostly_identical(self) -> bool:
        """On a GPU even greedy sampling differs now and then."""
        return 0 < self.groups <= 2 * self.identical

    @property
    def is_greedy(self) -> bool:
        temperature, top_p = self.sampling.temperature, self.sampling.top_p
        is_cold = temperature is not None and temperature < _GREEDY_TEMPERATURE
        return is_cold or self.sampling.top_k == 1 or (top_p is not None and top_p < _GREEDY_TOP_P)


def combine_rollout(shares: Mapping[int, Rollout], time: float) -> JobRollout:
    shares = dict(sorted(shares.items()))
    first = next(iter(shares.values()))
    sampling = first.sampling or Sampling()
    seeded = (share.sampling for share in shares.values() if share.sampling and share.sampling.seeded_at)
    groups = groups_of(shares.values(), sampling.generations)
    is_scored = all(len(column.values) == len(share.prompts) for share in shares.values() for column in share.rewards)
    rows = [(share, place) for share in shares.values() for place in range(len(share.prompts))]
    totals, functions, unrewarded = [], [], 0
    if is_scored and first.rewards and groups:
        totals = [[_total(*member) for member in group] for group in groups]
        functions = [_function(shares, groups, index) for index in range(len(first.rewards))]
        unrewarded = sum(all(column.values[place] is None for column in share.rewards) for share, place in rows)
    return JobRollout(
        step=first.step,
        time=time,
        ranks=() if first.is_gathered else shared(tuple(shares)),
        sampling=next(seeded, sampling),
        resampled=first.resampled,
        completions=len(rows),
        truncated=sum(sum(share.truncated) for share in shares.values()),
        unrewarded=unrewarded,
        groups=len(groups),
        flat=sum(map(_is_flat, totals)),
        identical=sum(len({share.completions[place] for share, place in group}) == 1 for group in groups),
        mean=fmean(map(fmean, totals)) if totals else 0.0,
        best=max(map(max, totals), default=0.0),
        spread=max((max(group) - min(group) for group in totals), default=0.0),
        functions=tuple(functions),
        same_seed_ranks=_same_seed_ranks(shares, sampling.tensor_parallel),
        rng_differs=len({share.rng for share in shares.values()} - {None}) > 1,
    )


def rollout_of(line: LoggedStep, steps: int) -> JobRollout:
    """The line averages so many steps. One that is not flat does not say which functions have varied."""
    mean, is_flat, completions = logged_total(line) or 0.0, line.spread == 0, steps * COMPLETIONS_A_STEP
    means = (line.rewards or {"reward": mean}) if is_flat else {}
    return JobRollout(
        line.step,
        completions,
        truncated=completions * (line.truncated or 0),
        groups=1,
        flat=is_flat,
        mean=mean,
        best=mean,
        spread=line.spread or 0.0,
        functions=tuple(RewardFunction(name, None, frozenset({value})) for name, value in means.items()),
        line=line,
    )


def groups_of(shares: Iterable[Rollout], generations: int | None) -> list[Group]:
    """A prompt's completions are next to each other in rank order. A dataset may hold one prompt many times."""
    by_prompt: dict[int, Group] = defaultdict(list)
    for share in shares:
        for place, prompt in enumerate(share.prompts[: len(share.completions)]):
            by_prompt[prompt].append((share, place))
    groups = []
    for members in by_prompt.values():
        size = generations or len(members)
        groups += [members[start : start + size] for start in range(0, len(members) - size + 1, size)]
    return [group for group in groups if len(group) > 1]


def _total(share: Rollout, place: int) -> float:
    return sum(column.weight * (column.values[place] or 0.0) for column in share.rewards)


def _is_flat(values: list[float]) -> bool:
    return max(values) - min(values) <= _FLOAT32_PRECISION * max(map(abs, values))


def _function(shares: Mapping[int, Rollout], groups: list[Group], index: int) -> RewardFunction:
    columns = {rank: share.rewards[index] for rank, share in shares.items()}
    given = [[share.rewards[index].values[place] or 0.0 for share, place in group] for group in groups]
    levels = None
    if all(map(_is_flat, given)):
        levels = frozenset(sorted({values[0] for values in given})[:_LEVELS_KEPT])
    failing = {}
    for rank, column in columns.items():
        failures = column.failures
        if failures and failures.count >= _FAILING_SHARE * column.requests and len(set(column.values)) == 1:
            failing[rank] = failures
    first = next(iter(columns.values()))
    return RewardFunction(
        first.name,
        first.site,
        levels,
        is_silent=all(value is None for column in columns.values() for value in column.values),
        skipped=sum(all(share.rewards[index].values[place] is None for share, place in group) for group in groups),
        non_finite={rank: column.non_finite for rank, column in columns.items() if column.non_finite},
        failing=failing,
        unscored=sum(column.values.count(None) - column.non_finite for column in columns.values()),
    )


def _same_seed_ranks(shares: Mapping[int, Rollout], tensor_parallel: int) -> tuple[int, ...]:
    """The ranks of one tensor-parallel engine share their random state by design."""
    alike: dict[tuple[int, int, int], list[int]] = defaultdict(list)
    for rank, share in shares.items():
        if share.rng is not None and share.completions:
            alike[share.rng, share.prompts[0], share.completions[0]].append(rank)
    apart = (ranks for ranks in alike.values() if len({rank // max(tensor_parallel, 1) for rank in ranks}) > 1)
    return tuple(sorted(rank for ranks in apart for rank in ranks))


@dataclass
class Resampling:
    """Since dynamic sampling last filled a batch."""

    rounds: int = 0
    groups: int = 0
    discarded: int = 0
    seconds: float = 0.0


@dataclass
class RolloutHistory:
    count: int = 0
    recent: deque[JobRollout] = field(default_factory=lambda: deque(maxlen=_KEPT))
    opening: list[JobRollout] = field(default_factory=list)
    """The first few, to compare later rewards with."""
    streaks: Streaks[JobRollout] = field(default_factory=Streaks)
    best: float = -math.inf
    widest_spread: float = 0.0
    last_with_spread: JobRollout | None = None
    non_finite: tuple[JobRollout, int] | None = None
    """Of the latest series of rollouts with a NaN or infinite reward: the first, and `count` at the last."""
    resampling: Resampling = field(default_factory=Resampling)

    def add(self, rollout: JobRollout) -> None:
        if not rollout.groups:
            return
        previous = self.recent[-1] if self.recent else None
        self.count += 1
        self.recent.append(rollout)
        self.opening = [*self.opening, rollout][:_FIRST_KEPT]
        self.best = max(self.best, rollout.best)
        self.widest_spread = max(self.widest_spread, rollout.spread)
        self.streaks.count(rollout, "flat", rollout.flat, rollout.groups)
        if not rollout.is_flat:
            self.last_with_spread = rollout
        if rollout.line:
            return
        self.streaks.advance(rollout, _traits(rollout))
        self.streaks.count(rollout, "identical", rollout.identical, rollout.groups)
        if any(function.non_finite for function in rollout.functions):
            first = self.non_finite[0] if self.non_finite else rollout
            self.non_finite = first, self.count
        elif self.non_finite and self.count - self.non_finite[1] >= _KEPT:
            self.non_finite = None
        self._follow_resampling(previous, rollout)

    def _follow_resampling(self, previous: JobRollout | None, rollout: JobRollout) -> None:
        """The trainer gives up after its last round, whatever that round brought."""
        most = rollout.sampling.max_resamples
        if previous and not rollout.resampled and previous.resampled < most:
            self.streaks.advance(rollout, {"unfilled": False})
            self.resampling = Resampling()
        self.resampling.groups += rollout.groups
        self.resampling.discarded += rollout.flat
        if previous and rollout.resampled:
            self.resampling.rounds += 1
            self.resampling.seconds += rollout.time - previous.time
        if most and rollout.resampled == most:
            self.streaks.advance(rollout, {"unfilled": True})


def _traits(rollout: JobRollout) -> dict[str, object]:
    shares_seed = rollout.same_seed_ranks or (rollout.sampling.requests_share_seed and rollout.is_mostly_identical)
    traits: dict[str, object] = {
        "greedy": rollout.is_greedy and rollout.is_mostly_identical,
        "shared_seed": shares_seed,
        "unrewarded": 2 * rollout.unrewarded > rollout.completions,
    }
    for function in rollout.functions:
        traits[f"flat {function.name}"] = function.levels is not None
        traits[f"silent {function.name}"] = function.is_silent and not function.non_finite
        traits[f"failing {function.name}"] = function.failing
    return traits
