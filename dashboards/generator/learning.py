"""Whether the job learns, from each rank's own figures before any reduction."""

from dashboards.generator.board import Board
from dashboards.generator.panels import figure, lines
from dashboards.generator.queries import Query, across_ranks, series


def _by_reward(how: str, name: str) -> Query:
    return Query(f"{how} by (grpo_role, grpo_reward_name) ({series(name)})", "{{grpo_role}} {{grpo_reward_name}}")


def _of_groups(name: str) -> str:
    return f"max({series(name)}) / max({series('groups')})"


_SETTINGS = tuple(
    figure(title, "As it reached the engine.", "none", f"max({series(f'sampling_{name}')})")
    for title, name in (
        ("Temperature", "temperature"),
        ("top_k", "top_k"),
        ("top_p", "top_p"),
        ("Generations in a group", "generations"),
        ("Most tokens", "max_tokens"),
    )
)
_SEEDS = figure(
    "Distinct RNG states",
    "Among the ranks, before their last rollout. Those of a tensor-parallel group share one by design.",
    "none",
    f'count(count_values("state", {series("rng_fingerprint")}))',
)

_REWARDS = (
    lines("Reward", "Each function's mean over the ranks.", "none", _by_reward("avg", "reward_mean")),
    lines(
        "Reward's spread",
        "The standard deviation within a rank's rollout, as a mean over the ranks.",
        "none",
        _by_reward("avg", "reward_std"),
    ).min(0),
    lines(
        "Missing rewards",
        "Values that were None or not finite, so far.",
        "none",
        _by_reward("sum", "reward_missing_total"),
    ).min(0),
)

_GROUPS = (
    lines(
        "Groups that teach nothing",
        "Put together across ranks. Up to 90% flat is common in a healthy run; identical ones point to sampling.",
        "percentunit",
        Query(_of_groups("groups_flat"), "rewards have no spread"),
        Query(_of_groups("groups_identical"), "completions are identical"),
    )
    .min(0)
    .max(1),
    lines(
        "Completion length",
        "In tokens.",
        "none",
        Query(f"max({series('completion_length_max')})", "longest"),
        Query(f"avg({series('completion_length_mean')})", "mean"),
    ).min(0),
    lines(
        "Completions",
        "The share that were cut off at the limit, and the share that are distinct on their rank.",
        "percentunit",
        Query(f"avg({series('completion_truncated')})", "truncated"),
        Query(f"avg({series('completion_distinct')})", "distinct"),
    )
    .min(0)
    .max(1),
)

_UPDATE = (
    lines("Loss", "Near 0 is normal in GRPO, since advantages sum to 0.", "none", *across_ranks(series("loss"))),
    lines(
        "KL", "From the reference model. A rank whose KL is not finite has none.", "none", *across_ranks(series("kl"))
    ),
    lines("Gradient norm", "Before clipping.", "none", *across_ranks(series("grad_norm"))).min(0),
)

_POLICY = (
    lines(
        "Advantages",
        "When these are all 0, the step teaches nothing.",
        "none",
        Query(f"max({series('advantage_max')})", "highest"),
        Query(f"avg({series('advantage_size')})", "mean size"),
        Query(f"min({series('advantage_min')})", "lowest"),
    ),
    lines(
        "Entropy",
        "The trainer's own where it computes one, else minus the mean log-prob of the sampled tokens.",
        "none",
        Query(f"avg({series('entropy')}) or avg({series('surprise')})", "entropy"),
    ).min(0),
    lines(
        "Gap between vLLM and the trainer",
        "The mean distance between their log-probs of a sampled token. It grows when the engine's weights are stale.",
        "none",
        *across_ranks(series("rollout_gap")),
    ).min(0),
)

_NUMERICS = (
    lines(
        "Highest log-ratio",
        "The exponents of the KL term and of the importance ratio. At the limit, exp() overflows, at padding too.",
        "none",
        *(
            Query(f"max({series(f'log_ratio_{name}_{position}_max')})", f"{label}, {position}")
            for name, label in (("kl", "KL term"), ("policy", "ratio"))
            for position in ("real", "padded")
        ),
        Query(f"min({series('log_ratio_limit')})", "limit"),
    ),
    lines(
        "NaN and infinite values",
        "So far, by tensor and position.",
        "none",
        Query(
            f"sum by (grpo_tensor, grpo_position) ({series('non_finite_total')})", "{{grpo_tensor}}, {{grpo_position}}"
        ),
    ).min(0),
    lines(
        "Updates",
        "So far, by what became of them. `scaled_down` is a skip by fp16 loss scaling, which is normal.",
        "none",
        Query(f"max by (grpo_update_outcome) ({series('updates_total')})", "{{grpo_update_outcome}}"),
    ).min(0),
)

BOARD = Board(
    "learning",
    "rewards and learning",
    "Whether the job learns, from each rank's own figures before any reduction.",
    [_REWARDS, _GROUPS, "Updates", _UPDATE, _POLICY, "Numerics", _NUMERICS, "Sampling", (*_SETTINGS, _SEEDS)],
)
