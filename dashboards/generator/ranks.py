"""What each rank is doing, and which ones stand out."""

from grafana_foundation_sdk.models.common import TableSortByFieldState
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from dashboards.generator.board import Board
from dashboards.generator.panels import lines, rows, timeline
from dashboards.generator.queries import ON_NODES, ONE_RANK, RANK, Query, by_rank, highest, series
from grpo_trace.sinks.metrics.ranks import STATES

# Warm colours are kept for trouble and for waits.
_COLOURS = {
    "waiting": "yellow",
    "stalled": "dark-red",
    "stopped": "dark-orange",
    "ended": "transparent",
    "idle": "#d8d9da",
    "rollout": "blue",
    "tool": "super-light-blue",
    "resample": "light-blue",
    "weight_sync": "dark-blue",
    "offload": "#5fb3b3",
    "reward": "purple",
    "evaluate": "super-light-purple",
    "checkpoint": "dark-purple",
    "logprobs": "super-light-green",
    "forward": "light-green",
    "backward": "semi-dark-green",
    "optimizer": "dark-green",
    "update": "green",
    "dataset": "#2f7f7f",
}


def _in_order_of_rank(values: str) -> str:
    """Prometheus sorts series by their labels as text, which would put rank 10 before rank 2."""
    padded = f'label_replace({values}, "a", "00000$1", "grpo_rank", "(.*)")'
    numbered = f'label_replace({padded}, "a", "$1", "a", ".*(.{{6}})")'
    return f'label_join({numbered}, "a", " ", "grpo_role", "a")'


def _work(*matchers: str) -> str:
    return f"sum by ({ONE_RANK}) (max by ({ONE_RANK}, grpo_phase) ({series('phase_last_own_seconds', *matchers)}))"


def _mean_work(*matchers: str) -> str:
    own = series("phase_last_own_seconds", *matchers)
    return f"max by ({ONE_RANK}, grpo_phase) (avg_over_time({own}[$__range]))"


_MEDIAN = f"quantile by (grpo_role, grpo_phase) (0.5, {_mean_work()})"

_TIMELINE = timeline(
    "What each rank is doing",
    "Sampled at each scrape, so short phases are missed. A rank that a stall names is red; those held up are yellow.",
    Query(_in_order_of_rank(by_rank("rank_state", ON_NODES)), RANK),
    [(state, _COLOURS.get(state, "#8e8e8e")) for state in STATES],
)

_OUTLIERS = (
    rows(
        "Slowest against their peers",
        "How much longer a rank's own work in a phase took than its role's median, as a mean over the time range.",
        highest(f"{_mean_work(ON_NODES)} - on (grpo_role, grpo_phase) group_left {_MEDIAN}"),
        {"grpo_role": "Role", "grpo_rank": "Rank", "grpo_node": "Node", "grpo_phase": "Phase", "Value": "Longer by"},
        TableSortByFieldState("Longer by", desc=True),
    ).override_by_name("Longer by", [DynamicConfigValue("unit", "s")]),
    lines(
        "Own work in the last step",
        "The busiest ranks, without their waits. A straggler stays above the median; a long tail moves between ranks.",
        "s",
        Query(highest(_work(ON_NODES)), RANK),
        Query(f"quantile by (grpo_role) (0.5, {_work()})", "{{grpo_role}} median"),
    ).min(0),
)

_PROGRESS = (
    lines(
        "Silence",
        "Time since the last progress, of the most silent ranks. One that waits for another is silent too.",
        "s",
        Query(highest(by_rank("rank_silence_seconds", ON_NODES)), RANK),
    ).min(0),
    lines(
        "Steps",
        "Nodes are scraped at different moments, so on short steps these differ a little.",
        "none",
        Query(f"max({series('rank_step', ON_NODES)})", "furthest"),
        Query(f"min({series('rank_step', ON_NODES)})", "last"),
    ),
)

_MEMORY = (
    lines(
        "Host memory of a rank",
        "At the end of each step, of the ranks that use most. A leak climbs steadily.",
        "bytes",
        Query(highest(by_rank("rank_memory_usage_bytes", ON_NODES)), RANK),
    ),
    lines(
        "Host memory of a node",
        "The share in use of the job's cgroup, else of the machine. The page cache is not counted.",
        "percentunit",
        Query(
            highest(f"{series('host_memory_usage_bytes', ON_NODES)} / {series('host_memory_limit_bytes')}"),
            "{{grpo_node}}",
        ),
    ).min(0),
)

BOARD = Board(
    "ranks",
    "ranks",
    "What each rank is doing, and which ones stand out.",
    [[_TIMELINE], "Outliers", _OUTLIERS, _PROGRESS, "Memory", _MEMORY],
    by_node=True,
)
