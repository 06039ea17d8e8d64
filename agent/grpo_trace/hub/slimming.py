"""What a node leaves out of its reports to a hub on the network."""

from collections.abc import Container

from msgspec.structs import replace

from grpo_trace.diagnosis.agreement.profiles import without_own_values
from grpo_trace.diagnosis.history import main_line
from grpo_trace.records.agreement import SettingsSeen
from grpo_trace.records.base import Observation
from grpo_trace.records.evidence import Evidence
from grpo_trace.records.messages import Report
from grpo_trace.records.observations import ProcessFacts, StackSample
from grpo_trace_collectors.records.collectives import Group
from grpo_trace_collectors.records.stacks import ThreadStack

_LARGE = 64


def slimmed(report: Report, own_ranks: Container[int]) -> Report:
    """The members of a large group are told only by the node of its first, and of a stack sample only one line."""

    def groups(known: tuple[Group, ...]) -> tuple[Group, ...]:
        return tuple(
            replace(g, ranks=()) if len(g.ranks) > _LARGE and g.ranks[0] not in own_ranks else g for g in known
        )

    def slim(each: Observation) -> Observation:
        if isinstance(each, StackSample) and each.threads:
            line = main_line(each)
            return replace(each, threads=(ThreadStack(each.threads[0].tid, (line,) if line else ()),))
        if isinstance(each, SettingsSeen):
            return replace(each, configured=without_own_values(each.configured))
        if isinstance(each, ProcessFacts):
            return replace(each, facts=replace(each.facts, groups=groups(each.facts.groups)))
        if isinstance(each, Evidence) and each.recorder:
            return replace(each, recorder=replace(each.recorder, groups=groups(each.recorder.groups)))
        return each

    return replace(report, observations=tuple(map(slim, report.observations)))
