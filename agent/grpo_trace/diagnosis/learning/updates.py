"""The job's optimizer steps, each combined from the ranks' updates."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import fmean, median

from msgspec import Struct

from grpo_trace.diagnosis.learning.rollouts import JobRollout
from grpo_trace.diagnosis.learning.streaks import Streaks
from grpo_trace.diagnosis.scale_limits import shared
from grpo_trace_model.signals import Sampling, Tensor, Update

MASK_PADDING = "mask-padding"
_KEPT = 64
_NEAR_OVERFLOW_SHARE = 0.7
# In nats per token. Engines and trainers differ by about 0.01 in bfloat16, and by up to 0.1 with quantised weights.
_LARGE_GAP = 0.3
_VISIBLE_GAP = 0.03


class Exponent(Struct, frozen=True):
    """The largest log-ratio that the trainer passes to `exp` as it is."""

    value: float
    limit: float
    tensor: Tensor
    is_padded: bool
    rank: int


@dataclass(frozen=True)
class JobUpdate:
    step: int
    ranks: tuple[int, ...]
    sample: Update
    """One rank's, for what all share: the gradient's norm, the outcome and the guards."""
    loss: float | None
    tokens: int
    advantage_size: float | None
    surprise: float | None
    rollout_gap: float | None
    reference_gap: float | None
    exponent: Exponent | None
    guarded: Exponent | None
    """The same, at the padding that the guard has filled."""
    non_finite_ranks: Mapping[int, Update]
    """The update of each rank that had a value that is not finite. An early pipeline stage has only its blocks'."""

    @property
    def is_grpo(self) -> bool:
        return self.sample.overflows_at is not None

    @property
    def has_bad_loss(self) -> bool:
        return self._has("loss")

    @property
    def has_bad_gradient(self) -> bool:
        return self.sample.bad_gradient or self._has("gradient")

    @property
    def is_bad(self) -> bool:
        """Loss scaling probes for an overflow of the gradient by design."""
        return self.has_bad_loss or (self.has_bad_gradient and self.sample.outcome != "scaled_down")

    @property
    def ruins_weights(self) -> bool:
        """Clipping turns a huge gradient into 0, but an infinite one into NaN."""
        if self.sample.outcome == "applied":
            return self.has_bad_gradient
        return self.sample.outcome == "zeroed" and self._has("gradient")

    @property
    def shows_ruined_weights(self) -> bool:
        spoiled = (
            any(e.tensor == "policy_logprobs" for e in update.non_finite) for update in self.non_finite_ranks.values()
        )
        return sum(spoiled) == len(self.ranks)

    def _has(self, tensor: Tensor) -> bool:
        return any(entry.tensor == tensor for update in self.non_finite_ranks.values() for entry in update.non_finite)


def combine_update(shares: Mapping[int, Update]) -> JobUpdate:
    updates = list(shares.values())
    sample = max(updates, key=_significance)
    is_guarded = MASK_PADDING in sample.guards
    exponents = [exponent for rank, update in shares.items() for exponent in _exponents(rank, update)]
    losses = [update.loss for update in updates if update.loss is not None]

    def per_token(figure: Callable[[Update], float | None]) -> float | None:
        known = [(value, update.tokens) for update in updates if (value := figure(update)) is not None]
        tokens = sum(count for _, count in known)
        return sum(value * count / tokens for value, count in known) if tokens else None

    return JobUpdate(
        step=sample.step,
        ranks=shared(tuple(sorted(shares))),
        sample=sample,
        loss=fmean(losses) if losses else None,
        tokens=sum(update.tokens for update in updates),
        advantage_size=per_token(lambda update: update.advantage_size),
        surprise=per_token(lambda update: update.surprise),
        rollout_gap=per_token(lambda update: update.rollout_gap),
        reference_gap=per_token(lambda update: update.reference_gap),
        exponent=_largest(each for each in exponents if not (is_guarded and each.is_padded)),
        guarded=_largest(each for each in exponents if is_guarded and each.is_padded),
        non_finite_ranks={rank: each for rank, each in sorted(shares.items()) if each.non_finite or each.bad_block},
    )


def _significance(update: Update) -> tuple[bool, ...]:
    """Only the last stage of a pipeline has a loss, and only one of its shards counts the tokens."""
    return update.outcome == "scaled_down", update.bad_gradient, update.overflows_at is not None, update.tokens > 0


def _exponents(rank: int, update: Update) -> Iterable[Exponent]:
    for tensor in update.unbounded:
        extremes = update.kl_log_ratio if tensor == "kl" else update.policy_log_ratio
        if not extremes or not update.overflows_at:
            continue
        for value, is_padded in ((extremes.real_high, False), (extremes.padded_high, True)):
            if value is not None:
                yield Exponent(value, update.overflows_at, tensor, is_padded, rank)


def _largest(exponents: Iterable[Exponent]) -> Exponent | None:
    return max(exponents, key=lambda exponent: exponent.value, default=None)


@dataclass
class NanEpisode:
    """A series of steps with a NaN or infinity, each soon after the one before."""

    first: JobUpdate
    rollout: JobRollout | None
    """The rollout that the first of them trained on."""
    last_step: int
    count: int = 1
    ruined_at: int | None = None


@dataclass
class UpdateHistory:
    recent: deque[JobUpdate] = field(default_factory=lambda: deque(maxlen=_KEPT))
    first: JobUpdate | None = None
    streaks: Streaks[JobUpdate] = field(default_factory=Streaks)
    episode: NanEpisode | None = None
    near_overflow: JobUpdate | None = None
    first_guarded: JobUpdate | None = None
    """The first step at which the guard prevented an overflow."""
    gaps: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=_KEPT))
    """The step and the log-prob gap between the engine and the policy, for each rollout."""
    usual_gap: float | None = None
    """The median gap before it grew large."""

    def add(self, job_update: JobUpdate, rollout: JobRollout | None) -> None:
        self.recent.append(job_update)
        self.first = self.first or job_update
        traits: dict[str, object] = {
            "all_masked": job_update.is_grpo and not job_update.tokens,
            "scaled_down": job_update.sample.outcome == "scaled_down",
        }
        self.streaks.advance(job_update, traits)
        self._follow_episode(job_update, rollout)
        self._follow_exponents(job_update)
        if rollout and rollout.step == job_update.step and job_update.rollout_gap is not None and not rollout.is_greedy:
            self._follow_gap(job_update, job_update.rollout_gap, rollout)

    def _follow_episode(self, job_update: JobUpdate, rollout: JobRollout | None) -> None:
        episode = self.episode
        if not job_update.is_bad:
            if episode and episode.ruined_at is None and job_update.step - episode.last_step >= _KEPT:
                self.episode = None
            return
        # An episode with finite gradients did no harm, so a bad gradient is not its consequence.
        if episode is None or (job_update.has_bad_gradient and not episode.first.has_bad_gradient):
            episode = self.episode = NanEpisode(job_update, rollout, job_update.step)
        else:
            seemed_harmless = episode.ruined_at is None and episode.first.sample.outcome == "zeroed"
            if seemed_harmless and job_update.shows_ruined_weights:
                episode.ruined_at = episode.last_step
            episode.last_step = job_update.step
            episode.count += 1
        if job_update.ruins_weights and episode.ruined_at is None:
            episode.ruined_at = job_update.step

    def _follow_exponents(self, job_update: JobUpdate) -> None:
        if job_update.exponent and job_update.exponent.value > _NEAR_OVERFLOW_SHARE * job_update.exponent.limit:
            self.near_overflow = job_update
        elif self.near_overflow and job_update.step - self.near_overflow.step >= _KEPT:
            self.near_overflow = None
        if not self.first_guarded and job_update.guarded and job_update.guarded.value > job_update.guarded.limit:
            self.first_guarded = job_update

    def _follow_gap(self, job_update: JobUpdate, gap: float, rollout: JobRollout) -> None:
        if self.gaps and not self.streaks.of("large_gap"):
            self.usual_gap = median(earlier for _, earlier in self.gaps)
        if self.usual_gap is not None:
            is_large = gap > max(self.usual_gap + _LARGE_GAP, 3 * self.usual_gap)
        else:
            is_large = gap > _LARGE_GAP + _explained_by(rollout.sampling, (job_update.surprise or 0.0) - gap)
        reference = job_update.reference_gap
        is_at_reference = reference is not None and gap > max(_VISIBLE_GAP, 3 * reference)
        self.streaks.advance(job_update, {"large_gap": is_large, "engine_at_reference": is_at_reference})
        self.gaps.append((job_update.step, gap))


def _explained_by(sampling: Sampling, entropy: float) -> float:
    """The gap that sampling causes. An engine renormalises after top-p and top-k; old ones omit the temperature."""
    by_top_k = max(entropy, 0.0) / 2 if (sampling.top_k or 0) > 0 else 0.0
    return by_top_k - math.log(sampling.top_p or 1) + abs(math.log(sampling.temperature or 1))
