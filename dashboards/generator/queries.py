"""Pieces of PromQL. Each selects the job that the dashboard's variable names."""

from typing import NamedTuple


class Query(NamedTuple):
    expression: str
    legend: str = ""


RANK = "{{grpo_role}} rank {{grpo_rank}}"
ONE_RANK = "grpo_role, grpo_rank, grpo_node"
"""Each role has a rank 0, and each node numbers its own workers that have no rank."""
ON_NODES = 'grpo_node=~"$node"'
_MOST_LINES = 16


def series(name: str, *matchers: str) -> str:
    """Of the metric `grpo_<name>`."""
    return "grpo_" + name + "{" + ", ".join(('grpo_job_id="$job"', *matchers)) + "}"


def across_ranks(values: str) -> tuple[Query, ...]:
    """Three lines, however many ranks there are."""
    return Query(f"max({values})", "highest"), Query(f"avg({values})", "mean"), Query(f"min({values})", "lowest")


def highest(values: str) -> str:
    return f"topk({_MOST_LINES}, {values})"


def lowest(values: str) -> str:
    return f"bottomk({_MOST_LINES}, {values})"


def by_rank(name: str, *matchers: str) -> str:
    return f"max by ({ONE_RANK}) ({series(name, *matchers)})"
