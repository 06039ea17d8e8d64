"""Every scenario, by family. To add one, write its program and list it in its family's module."""

from lab.scenario import Scenario
from lab.scenarios import (
    collectives,
    consistency,
    deaths,
    gpus,
    healthy,
    learning,
    megatron,
    ms_swift,
    nodes,
    numerics,
    ray_deaths,
    ray_waits,
    reported,
    reward_and_data,
    start_up,
    trends,
    updates,
)

FAMILIES: dict[str, tuple[Scenario, ...]] = {
    **ms_swift.FAMILIES,
    **learning.FAMILIES,
    **updates.FAMILIES,
    **numerics.FAMILIES,
    **consistency.FAMILIES,
    **nodes.FAMILIES,
    "Megatron": megatron.SCENARIOS,
    "Waits across Ray": ray_waits.SCENARIOS,
    "Collectives": collectives.SCENARIOS,
    "Reward and data": reward_and_data.SCENARIOS,
    "Start-up and exit": start_up.SCENARIOS,
    "Deaths": deaths.SCENARIOS,
    "Deaths on Ray": ray_deaths.SCENARIOS,
    "Memory and stragglers": trends.SCENARIOS,
    "GPU (synthetic)": gpus.SCENARIOS,
    "From public reports": reported.SCENARIOS,
    "Healthy": healthy.SCENARIOS,
}
SCENARIOS = {scenario.name: scenario for family in FAMILIES.values() for scenario in family}
