"""Findings as annotations and as a table. Both link to the trace of the finding's step."""

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.models.common import TableSortByFieldState
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from dashboards.generator import panels
from dashboards.generator.queries import series

_COLUMNS = {
    "Value": "Time",
    "grpo_finding_severity": "Severity",
    "grpo_finding_status": "Status",
    "grpo_finding_cause": "Cause",
    "grpo_role": "Role",
    "grpo_finding_ranks": "Ranks",
    "grpo_finding_summary": "Summary",
    "grpo_trace_id": "Trace",
}
_NAMING = "grpo_finding_id, grpo_finding_cause, grpo_role, grpo_finding_ranks, grpo_finding_summary, grpo_trace_id"
# Links go to Jaeger's own pages. Grafana's trace view is closed to a viewer, and its data source searches by an API
# that Jaeger drops after 2.20.
_JAEGER = "${jaeger:raw}"
_COLOURS = {"critical": "red", "warning": "orange", "info": "blue"}


def annotations() -> list[dashboard.AnnotationQuery]:
    return [_annotation(severity, colour) for severity, colour in _COLOURS.items()]


def _annotation(severity: str, colour: str) -> dashboard.AnnotationQuery:
    times = series("finding_time_seconds", f'grpo_finding_severity="{severity}"')
    # A crash is in one scrape alone, which must not fall between two steps of the query.
    found = f"1000 * min by ({_NAMING}) (last_over_time({times}[$__rate_interval]))"
    return (
        dashboard.AnnotationQuery()
        .name(f"{severity.capitalize()} findings")
        .datasource(panels.PROMETHEUS)
        .enable(severity != "info")
        .icon_color(colour)
        # Its text is filled from labels, and not from the dashboard's variables.
        .expr(f'label_replace({found}, "jaeger", "{_JAEGER}", "", "")')
        .step("15s")
        .use_value_for_time(True)
        .title_format("{{grpo_finding_summary}}")
        .tag_keys("grpo_finding_cause")
        .text_format('<a href="{{jaeger}}/trace/{{grpo_trace_id}}">Open the trace</a>')
    )


def findings_table() -> table.Panel:
    def latest(times: str) -> str:
        rows = f"min by ({_NAMING}, grpo_finding_severity, grpo_finding_status) ({times})"
        return f"topk by (grpo_finding_id) (1, {rows})"

    resolved = series("finding_time_seconds", 'grpo_finding_status="resolved"')
    now = series("finding_time_seconds")
    # Each change of a finding is a series of its own, and a job that has ended has none at present.
    choices = (now, f"last_over_time({resolved}[$__range])", f"last_over_time({now}[$__range])")
    link = {"title": "Open the trace", "url": _JAEGER + "/trace/${__value.raw}", "targetBlank": True}
    return (
        panels.rows(
            "Findings",
            "What grpo-trace has found in this job. `grpo-trace report` has the evidence and the advice.",
            "1000 * (" + " or on (grpo_finding_id) ".join(map(latest, choices)) + ")",
            _COLUMNS,
            TableSortByFieldState("Time", desc=True),
        )
        .no_value("None")
        .override_by_name("Time", [DynamicConfigValue("unit", "dateTimeAsIso")])
        .override_by_name("Summary", [DynamicConfigValue("custom.minWidth", 600)])
        .override_by_name("Trace", [DynamicConfigValue("links", [link])])
    )
