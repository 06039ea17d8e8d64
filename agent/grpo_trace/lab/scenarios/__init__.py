"""Every scenario, by family. To add one, write its program and list it in its family's module."""

from grpo_trace.lab.scenario import Scenario
from grpo_trace.lab.scenarios import ms_swift

FAMILIES: dict[str, tuple[Scenario, ...]] = {
    **ms_swift.FAMILIES,
}
SCENARIOS = {scenario.name: scenario for family in FAMILIES.values() for scenario in family}
DEFAULT = "scorer-silent"
