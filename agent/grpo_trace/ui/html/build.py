"""Reading a run, and filling the page's template."""

import base64
import hashlib
import re
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from grpo_trace.console import inert
from grpo_trace.i18n import clauses, formats, tr
from grpo_trace.i18n.catalog import templates
from grpo_trace.i18n.finding_text import headword
from grpo_trace.i18n.restart_text import about_restarting
from grpo_trace.language import get_language
from grpo_trace.store.run import StoredRun
from grpo_trace.ui.html import plots
from grpo_trace.ui.html.blame import Blame
from grpo_trace.ui.html.colours import PhaseColours
from grpo_trace.ui.html.flames import FlameGraphs, Flames
from grpo_trace.ui.html.rows import Row, RowEncoder
from grpo_trace.ui.html.stack_groups import StackGrouper
from grpo_trace.ui.html.timeline import Timeline
from grpo_trace.ui.stacks import short_file
from grpo_trace.ui.summary import sections
from grpo_trace.ui.summary.advice import without_advice
from grpo_trace.ui.summary.columns import Numbering
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.run import RunTotals
from grpo_trace.ui.summary.step_times import StepTimes
from grpo_trace.ui.verdict import is_reassuring, is_verdict
from grpo_trace_model.base import Record
from grpo_trace_model.findings import Finding

_ASSETS = files(__package__) / "assets"
_STYLES = ("theme.css", "layout.css", "parts.css")
_SCRIPTS = ("base.js", "tip.js", "axes.js", "lanes.js", "cursor.js", "timeline.js", "flames.js", "plots.js", "main.js")
_SCRIPT_WORDS = "page.script."
_FINDINGS_SHOWN = 100
_FLAG = re.compile(r"((?<![\w-])--[a-z][a-z_-]{0,38})", re.ASCII)


class Mark(Record, frozen=True, omit_defaults=False):
    """A finding, on the timeline and the plots."""

    number: int
    time: float
    step: int | None
    phase: str | None
    severity: str
    is_stop: bool
    """It is an alarm that the job stood still or died."""
    text: str


class ScriptData(Record, frozen=True, omit_defaults=False):
    """All that the scripts draw."""

    words: dict[str, str]
    origin: float
    """The run's start, in seconds after midnight where the page was made, which is also the findings' time zone."""
    duration: float
    phases: list[tuple[str, str]]
    """Those of the timeline, each with the class that gives it its colour."""
    hues: dict[str, str]
    """That class for the phases of the flame graphs."""
    calls: list[str]
    rows: list[Row]
    marks: list[Mark]
    flames: Flames
    plots: dict[str, list[plots.Plot]]


def build_page(stored: list[Path] | StoredRun) -> str:
    reader = RunReader(stored)
    totals = RunTotals(reader, may_fork=True)
    steps = totals.steps
    timeline = Timeline(reader, steps)
    flames = FlameGraphs(reader)
    gauges = plots.Gauges(reader, steps)
    stack_grouper = StackGrouper(reader)
    reader.read()

    run = totals.summary()
    directory, origin = run.environment.directory, run.started or 0.0
    blame = Blame(reader)
    stacks = stack_grouper.finish(blame, directory)
    encoder = RowEncoder(origin, timeline.phases, Numbering(), reader.damaged.add)
    rows = timeline.rows(run, blame, encoder)
    run.damaged = reader.damaged_files()  # evidence and spans are read only as they are drawn
    findings = run.findings[:_FINDINGS_SHOWN]
    marks = []
    for number, finding in enumerate(findings, 1):
        if is_verdict(finding) or finding.step:
            marks.append(_mark(number, finding, steps[finding.role or reader.job.role], origin))
    flame_graphs = flames.finish(run)
    sampled = [graph.phase for graph in flame_graphs.graphs]
    colours = PhaseColours([*timeline.phases, *sampled])
    step_plots = {}
    for number, times in enumerate(run.times):
        step_plots[f"steps-{number}"] = plots.of_steps(steps[times.role or reader.job.role])
    data = ScriptData(
        words=_script_words(),
        origin=_seconds_of_day(origin),
        duration=(run.last_seen or origin) - origin,
        phases=[(phase, colours.class_of(phase)) for phase in timeline.phases],
        hues={phase: colours.class_of(phase) for phase in sampled},
        calls=list(encoder.calls),
        rows=rows,
        marks=marks,
        flames=flame_graphs,
        plots={
            **step_plots,
            "scorers": gauges.of_scorers(),
            "learning": plots.of_learning(totals),
            "hardware": gauges.of_hardware(origin),
        },
    )
    style, script = _joined(_STYLES) + colours.style(), _joined(_SCRIPTS)
    return _template(colours).render(
        run=run,
        findings=findings,
        verdict=next(filter(is_verdict, run.findings), None),
        directory=directory,
        stacks=stacks,
        without_advice=without_advice,
        data=data,
        # With no `<` in it, nothing that the job said can end the element or begin another.
        data_as_json=Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c")),
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
    )


def _mark(number: int, finding: Finding, steps: StepTimes, origin: float) -> Mark:
    """A finding's own time is that of its last change, such as its resolution, so it serves only as a last resort."""
    time = finding.time
    if finding.id in steps.cut_at:
        time = steps.cut_at[finding.id]
    elif finding.kind == "crash" and finding.status == "resolved":
        time = min(time, steps.end(finding.attempt, finding.step) or time)
    elif finding.kind != "crash" and finding.step:
        time = min(time, steps.middle(finding.attempt, finding.step) or time)
    is_stop = is_verdict(finding) and finding.kind in ("stall", "crash")
    text = f"{headword(finding)}  {finding.summary}"
    return Mark(number, time - origin, finding.step, finding.phase, finding.severity, is_stop, text)


def _seconds_of_day(time: float) -> float:
    local = datetime.fromtimestamp(time)
    return (local - local.replace(hour=0, minute=0, second=0, microsecond=0)).total_seconds()


def _template(colours: PhaseColours) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: inert(value) if type(value) is str else value,
    )
    environment.globals |= {"tr": tr, "sections": sections, "formats": formats, "language": get_language()}
    environment.globals |= {"headword": headword, "clauses": clauses, "hue": colours.class_of, "short_file": short_file}
    environment.globals |= {
        "is_verdict": is_verdict,
        "is_reassuring": is_reassuring,
        "about_restarting": about_restarting,
    }
    environment.filters["readable"] = lambda value: msgspec.json.format(msgspec.json.encode(value)).decode()
    environment.filters["around_flags"] = _FLAG.split
    return environment.get_template("page.html")


def _script_words() -> dict[str, str]:
    texts = templates(get_language())
    return {key.removeprefix(_SCRIPT_WORDS): text for key, text in texts.items() if key.startswith(_SCRIPT_WORDS)}


def _joined(names: tuple[str, ...]) -> str:
    return "\n".join((_ASSETS / name).read_text(encoding="utf-8") for name in names)


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
