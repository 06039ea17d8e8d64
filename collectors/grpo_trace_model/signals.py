"""What the probe read from one rank's rollouts and tensors, before any reduction across ranks.

A figure that is not finite is None, and is counted in `NonFinite`.
"""

from typing import Literal

from grpo_trace_model import batches
from grpo_trace_model.base import Record
from grpo_trace_model.numbers import Int64, Rank
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.reward_calls import Breaches
from grpo_trace_model.stacks import Site as Site

Tensor = Literal[
    "reward",
    "advantage",
    "policy_logprobs",
    "old_logprobs",
    "reference_logprobs",
    "ratio",
    "kl",
    "loss",
    "gradient",
]


class Sampling(Record, frozen=True):
    """The settings that reached the engine."""

    engine: str = ""
    """`transformers`, `vllm` or `server`."""
    generations: Int64 | None = None
    temperature: float | None = None
    top_k: Int64 | None = None
    top_p: float | None = None
    max_tokens: Int64 | None = None
    engine_seed: int | None = None
    request_seed: int | None = None
    """Of the first request."""
    requests_share_seed: bool = False
    tensor_parallel: Int64 = 1
    seeded_at: Site | None = None
    """Where the job's own code has seeded torch since the last rollout."""
    sleep_level: Int64 = 0
    lora: bool = False
    resumed: bool = False
    max_resamples: Int64 = 0
    """0 without dynamic sampling."""
    kl_in_reward: bool = False


class Failures(Record, frozen=True):
    """A reward function's failed requests, and the last of them."""

    count: Int64
    endpoint: str
    error: str
    """A status, or an exception's type."""
    site: Site | None = None
    unanswered: Int64 = 0
    """Those that failed, and whose body no later request of the call got a good reply to. Retries count once."""
    are_alike: bool = False
    """All of the call's requests had one body, so a retry cannot be told from the next request."""


class RewardColumn(Record, frozen=True):
    """One reward function's value for each completion."""

    name: str
    values: tuple[float | None, ...]
    weight: float = 1.0
    non_finite: Int64 = 0
    """How many of the Nones were NaN or infinite. The others were None, which a trainer takes for "does not apply"."""
    site: Site | None = None
    """Its `def`."""
    requests: Int64 = 0
    failures: Failures | None = None
    breaches: Breaches | None = None


class LongPrompts(Record, frozen=True):
    """The prompts of one rank's rollout that were over the trainer's limit. Each counts once for each completion."""

    count: Int64
    limit: Int64
    fate: Literal["left", "right", "dropped"]
    """The end that was cut off, or else other prompts were drawn in their place."""
    longest: Int64 | None = None
    """In tokens, where the trainer shows it."""
    positions: tuple[Int64, ...] = ()
    """Of the rollout's completions whose prompt was cut, as far as they are known."""


class Rollout(Record, frozen=True):
    """One rank's share of a scored training rollout. The tuples have an entry for each completion, or are empty."""

    step: Int64
    number: Int64
    """Counts this process's rollouts from 1, so it is alike on all ranks."""
    prompts: tuple[int, ...] = ()
    completions: tuple[int, ...] = ()
    """Both are hashes."""
    lengths: tuple[Int64, ...] = ()
    """In tokens."""
    truncated: tuple[bool, ...] = ()
    rewards: tuple[RewardColumn, ...] = ()
    sampling: Sampling | None = None
    rng: int | None = None
    """A hash of the state of the generator that sampling draws on, before the rollout."""
    resampled: Int64 = 0
    """Which round of dynamic sampling this is; 0 for the step's first rollout."""
    ranks: Rank = 1
    """So many have a share."""
    is_gathered: bool = False
    """It holds the completions of all ranks, as a log does, and does not say which rank made each."""
    long_prompts: LongPrompts | None = None
    repetition: float | None = None
    """The share of 4-grams that are repeats, at the ends of a few completions."""
    rows: tuple[Int64, ...] = ()
    """The number of its dataset row, as in `batches`, or -1."""


class Evaluation(Record, frozen=True):
    """One rank's share of a scored batch of an evaluation."""

    step: Int64
    completions: Int64
    rewards: tuple[RewardColumn, ...] = ()
    """The only value of each is its mean, in which a None counts as 0."""


class Extremes(Record, frozen=True, array_like=True):
    """The lowest and highest of a log-ratio, at real tokens and at padding. None where there is no such position."""

    real_low: float | None
    real_high: float | None
    padded_low: float | None
    padded_high: float | None


class NonFinite(Record, frozen=True):
    tensor: Tensor
    real: Int64
    padded: Int64 = 0
    """Counts of values. A tensor without positions has only `real`."""
    micro_step: Int64 = 0


class WeightSample(Record, frozen=True):
    """A few thousand values of the trained weights, compared on their device with earlier readings."""

    values: Int64
    changed: Int64
    """Since the last reading, which was at least one step ago."""
    changed_ever: Int64
    """Since the first."""
    dtype: Literal["float32", "bfloat16", "float16", "other"] = "other"
    keeps_remainder: bool = False
    """The optimizer keeps what rounding would lose, in a master copy or by another method."""
    trainable: Int64 | None = None
    """The model's tensors that require a gradient."""
    optimized: Int64 | None = None
    """Those of them that the optimizer holds."""
    foreign: Int64 | None = None
    """The optimizer's tensors that are not the model's."""


class Reference(Record, frozen=True):
    """Where the reference log-probs come from."""

    kind: Literal["model", "adapter", "base"]
    """A separate model, another adapter, or the policy with its adapter turned off."""
    is_chosen: bool = False
    """The user has named a model other than the policy's."""
    is_resumed: bool = False
    dropout: float = 0.0
    """The policy's highest rate, outside its adapters."""


class Update(Record, frozen=True):
    """One rank's optimizer step, over its micro-steps."""

    step: Int64
    number: Int64 = 0
    """Counts this process's steps from 1."""
    ranks: Rank = 1
    loss: float | None = None
    kl: float | None = None
    entropy: float | None = None
    """None unless the trainer computes it."""
    surprise: float | None = None
    """The mean of minus the policy's log-prob at real tokens, which estimates the entropy at no cost."""
    grad_norm: float | None = None
    advantage_low: float | None = None
    advantage_high: float | None = None
    advantage_size: float | None = None
    """The mean absolute advantage."""
    tokens: Int64 = 0
    """Real tokens in the loss."""
    kl_log_ratio: Extremes | None = None
    """Reference minus policy, the exponent of the KL term."""
    policy_log_ratio: Extremes | None = None
    """Policy minus old, the exponent of the importance ratio."""
    overflows_at: float | None = None
    """The largest exponent that the log-probs' type can take."""
    unbounded: tuple[Tensor, ...] = ()
    """Of `ratio` and `kl`, those whose exponent this trainer does not clamp."""
    rollout_gap: float | None = None
    """The mean distance between the engine's and the trainer's log-prob of a sampled token."""
    reference_gap: float | None = None
    """The same between the engine and the reference model."""
    non_finite: tuple[NonFinite, ...] = ()
    """In the order in which they were computed. `gradient` is this rank's own, before the ranks' are added up."""
    bad_gradient: bool = False
    """The job's gradient is not finite, whatever `grad_norm` says."""
    bad_groups: Int64 = 0
    """Parameter groups that ZeRO found not finite. It gives each the norm -1."""
    bad_block: str = ""
    """The first of the model's blocks whose output was not finite."""
    bad_block_position: Int64 = 0
    guards: tuple[str, ...] = ()
    outcome: Literal["applied", "skipped", "zeroed", "scaled_down", "stopped", "unknown"] = "unknown"
    """`zeroed` by clipping to an infinite norm; `scaled_down` by fp16 loss scaling; `stopped` by the guard."""
    learning_rate: float | None = None
    """The highest of the optimizer's groups, as this step used it."""
    peak_learning_rate: float | None = None
    """The rate that the schedule scales."""
    clipped: float | None = None
    """The share of tokens whose importance ratio was clipped, as the trainer counts it."""
    clips_sequences: bool = False
    """The ratio is that of a whole completion, as in GSPO."""
    weights: WeightSample | None = None
    """Not at every step."""
    reference: Reference | None = None
    """Only at a training's first step."""
    begins_training: bool = False
    """A script may train more than once."""
    replica: Rank = 0
    replicas: Rank = 0
    """The rank's place among the data-parallel copies of a model that stages or shards may divide. Else both are 0."""
    bad_input: bool = False
    """What the pipeline stage before this one sent was not finite."""
    bad_output_gradient: bool = False
    """The same of the gradient from the stage after it."""
    logs_nan: bool = False
    """The trainer logs a loss that is not finite as it is."""


Event = Rollout | Update | Evaluation | batches.Event


class RolloutSeen(RankObservation, frozen=True, kw_only=True, tag="RolloutSeen"):
    rollout: Rollout


class UpdateSeen(RankObservation, frozen=True, kw_only=True, tag="UpdateSeen"):
    update: Update


class EvaluationSeen(RankObservation, frozen=True, kw_only=True, tag="EvaluationSeen"):
    evaluation: Evaluation


AnySignal = RolloutSeen | UpdateSeen
