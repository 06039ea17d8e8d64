"""The GPUs' state, and the collectives between them."""

from grafana_foundation_sdk.models.common import TableSortByFieldState

from dashboards.generator.board import Board
from dashboards.generator.panels import figure, lines, rows
from dashboards.generator.queries import ON_NODES, ONE_RANK, RANK, Query, highest, lowest, series

_GPU = "{{grpo_node}} {{hw_name}}"
_CARD = "grpo_node, hw_name, hw_id"


def _gpus(name: str, *matchers: str) -> str:
    return f"max by ({_CARD}) ({series(f'gpu_{name}', ON_NODES, *matchers)})"


_XIDS = series("gpu_xids_total", ON_NODES)
_HEALTH = (
    figure("GPUs", "That NVML shows.", "none", f"count({_gpus('lost')})"),
    figure("Lost", "GPUs that have fallen off the bus.", "none", f"sum({_gpus('lost')})", red=1),
    figure("Uncorrected ECC errors", "Since the driver was loaded.", "none", f"sum({_gpus('ecc_uncorrected')})", red=1),
    figure(
        "Slowed down",
        "GPUs whose clock is held down by heat or the power brake. The ordinary power cap is not counted.",
        "none",
        "sum(" + _gpus("slowdown", 'grpo_gpu_reason!="power_cap"') + f") or 0 * count({_gpus('lost')})",
        orange=1,
    ),
)

_LOAD = (
    lines(
        "Utilisation",
        "Of the least busy GPUs. One that waits in NCCL shows 100%, so in a hang it is the idle one that is suspect.",
        "percent",
        Query(lowest(_gpus("utilization_percent")), _GPU),
    )
    .min(0)
    .max(100),
    lines(
        "Memory",
        "The share in use of the fullest GPUs, by all processes.",
        "percentunit",
        Query(highest(f"{_gpus('memory_usage_bytes')} / {_gpus('memory_limit_bytes')}"), _GPU),
    )
    .min(0)
    .max(1),
)

_PHYSICS = (
    lines("Power", "Of the GPUs that draw least.", "watt", Query(lowest(_gpus("power_watts")), _GPU)).min(0),
    lines("GPU temperature", "Of the hottest.", "celsius", Query(highest(_gpus("temperature_celsius")), _GPU)),
    lines("Clock", "Of the slowest GPUs.", "hertz", Query(lowest(_gpus("clock_hertz")), _GPU)).min(0),
)

_TABLES = (
    rows(
        "Xid events",
        "13, 31 and 43 also follow from errors in the program.",
        f"max by ({_CARD}, grpo_gpu_xid) (last_over_time({_XIDS}[$__range]))",
        {"grpo_node": "Node", "hw_name": "GPU", "hw_id": "UUID", "grpo_gpu_xid": "Xid", "Value": "Events"},
        TableSortByFieldState("Events", desc=True),
    ).no_value("None"),
    rows(
        "Which rank has which GPU",
        "NVML's index need not be CUDA's, so they are matched by UUID.",
        f"max by ({_CARD}, grpo_role, grpo_rank) (last_over_time({series('gpu_used_by', ON_NODES)}[$__range]))",
        {"grpo_role": "Role", "grpo_rank": "Rank", "grpo_node": "Node", "hw_name": "GPU", "hw_id": "UUID"},
        TableSortByFieldState("Node"),
    ),
)

_COLLECTIVES = (
    lines(
        "Collective lag",
        "Collectives in which ranks of any node have waited some seconds for this one, which holds them up.",
        "none",
        Query(f"max({series('collective_lag', ON_NODES)})", "any rank"),
        Query(
            highest(f"max by (grpo_role, grpo_rank, grpo_collective_group) ({series('collective_lag', ON_NODES)}) > 0"),
            RANK + " in group {{grpo_collective_group}}",
        ),
    ).min(0),
    lines(
        "Collectives completed",
        "Each second, by process group. 0 is the default group.",
        "short",
        Query(
            highest(
                f"max by (grpo_collective_group) (rate({series('collective_completed', ON_NODES)}[$__rate_interval]))"
            ),
            "group {{grpo_collective_group}}",
        ),
    ).min(0),
    lines(
        "Time in collectives",
        "Of the ranks that waited least in their last step. The one that the others wait for hardly waits.",
        "s",
        Query(lowest(f"sum by ({ONE_RANK}) ({series('phase_last_waited_seconds', ON_NODES)})"), RANK),
    ).min(0),
)

BOARD = Board(
    "gpus",
    "GPUs and collectives",
    "The GPUs' state, and the collectives between them.",
    [_HEALTH, _LOAD, _PHYSICS, _TABLES, "Collectives", _COLLECTIVES],
    by_node=True,
)
