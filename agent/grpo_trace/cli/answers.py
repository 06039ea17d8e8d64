"""What the commands that answer with findings have in common."""

import json
from collections.abc import Iterable

import click
import msgspec

from grpo_trace_model.findings import SEVERITIES, Finding, Severity

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a list `findings`.")

fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["warning", "critical"]),
    help="Exit 1 if there is an alarm of this severity or a higher one.",
)


def exit_code(findings: Iterable[Finding], fail_on: Severity | None) -> int:
    """An alarm that has been resolved counts too."""
    failing = SEVERITIES[SEVERITIES.index(fail_on) :] if fail_on else ()
    return int(any(finding.severity in failing for finding in findings))


def as_json_text(answer: object) -> str:
    return json.dumps(msgspec.to_builtins(answer), indent=2)
