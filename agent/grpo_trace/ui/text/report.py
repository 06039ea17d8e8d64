"""`grpo-trace report`: the verdict, then where the time went, what was learned, and the environment."""

from collections.abc import Iterator, Mapping
from typing import Literal

from grpo_trace.i18n import tr
from grpo_trace.i18n.columns import WIDTH, labelled, wrapped
from grpo_trace.i18n.finding_text import describe
from grpo_trace.i18n.formats import duration
from grpo_trace.ui.summary import sections
from grpo_trace.ui.summary.advice import without_advice
from grpo_trace.ui.summary.figures import PhaseCost, RunSummary, Seconds
from grpo_trace.ui.table import Table, section
from grpo_trace.ui.verdict import is_verdict, without_routine_waits
from grpo_trace_model.phases import BETWEEN_PHASES

_RANKS_SHOWN = 8


def render(run: RunSummary) -> str:
    environment = sections.environment(run.environment).items()
    findings = without_routine_waits(run.findings)
    left_out = len(run.findings) - len(findings)
    parts = [
        sections.headline(run),
        *map(describe, findings),
        tr("page.verdict.more_waits", count=left_out) if left_out else "",
        "\n".join(wrapped(sections.progress(run), WIDTH)),
        _run(run),
        section(tr("restart.title"), *sections.restarts(run)),
        section(tr("page.title.nodes"), sections.nodes(run)),
        section(tr("page.time.advice"), *_advice(run)),
        *_times(run),
        section(tr("page.title.rewards"), sections.rewards(run)),
        section(tr("page.title.learning"), sections.learning(run), *sections.non_finite(run)),
        section(tr("page.title.requests"), sections.requests(run)),
        _earlier(run) if run.earlier_jobs else "",
        section(tr("page.title.environment"), *(line for pair in environment for line in labelled(*pair, 10, 118))),
        section(tr("page.title.notices"), *sections.notices(run)),
    ]
    return "\n\n".join(filter(None, parts))


def _run(run: RunSummary) -> str:
    lines = [line for pair in sections.facts(run).items() for line in labelled(*pair, 10, WIDTH - 2)]
    lines += wrapped(sections.overview(run), WIDTH - 2)
    # The checkpoint's line has flags to paste, so it stays whole.
    return section(tr("page.title.run"), run.run, *lines, sections.unseen(run), sections.checkpoint(run))


def _earlier(run: RunSummary) -> str:
    findings = "\n".join(describe(finding) for finding in run.earlier_findings if is_verdict(finding))
    otherwise = tr("page.verdict.damaged" if run.damaged else "page.verdict.none")
    return section(tr("page.title.earlier", count=run.earlier_jobs), findings or otherwise)


def _times(run: RunSummary) -> Iterator[str]:
    by_role = run.ranks_by_role()
    for times in run.times:
        if times.has_work:
            ranks = by_role[times.role]
            if times.phases or times.left_out.interrupted:
                title, table = _phases("in_steps", times.role, times.phases, {rank.rank: rank.normal for rank in ranks})
                about = [sections.step_time(times), sections.left_out(times)] if times is run.times[0] else []
                yield section(title, *(line for each in about for line in wrapped(each, WIDTH - 2)), table)
            if any(cost.phase != BETWEEN_PHASES for cost in times.startup):
                startups = {rank.rank: rank.startup for rank in ranks}
                yield section(*_phases("before_steps", times.role, times.startup, startups))


def _phases(
    when: Literal["in_steps", "before_steps"],
    role: str | None,
    costs: list[PhaseCost],
    by_rank: Mapping[int, Mapping[str, Seconds]],
) -> tuple[str, Table]:
    # The ranks that wait least are the ones that the others wait for.
    waited = {rank: sum(seconds.waited for seconds in phases.values()) for rank, phases in by_rank.items() if phases}
    shown = sorted(sorted(waited, key=waited.__getitem__)[:_RANKS_SHOWN])
    rows = []
    for cost in costs:
        cells = (_cell(by_rank[rank].get(cost.phase, Seconds())) for rank in shown)
        rows.append([cost.phase, sections.percent(cost.share), duration(cost.own + cost.waited), *cells])
    mean = tr("page.column.per_step" if when == "in_steps" else "page.column.mean")
    headers = [tr("page.column.phase"), tr("page.column.share"), mean]
    headers += [sections.name_role(role, [rank]) for rank in shown]
    title = tr("page.times", title=tr(f"page.title.{when}"))
    if len(shown) < len(waited):
        title = tr("page.times_of_some", title=title, shown=len(shown), count=len(waited))
    return title, Table(headers, rows)


def _advice(run: RunSummary) -> Iterator[str]:
    for advice in run.advice:
        text = " ".join([advice.text, tr("page.advice.flags", flags=" ".join(advice.flags)) if advice.flags else ""])
        text = f"{advice.role}: {text}" if advice.role else text
        yield from labelled(sections.percent(advice.share), text.rstrip(), 5, WIDTH - 2)
    if not run.advice and run.times and run.times[0].phases:
        yield from wrapped(without_advice(run.times[0]), WIDTH - 2)


def _cell(seconds: Seconds) -> str:
    return f"{seconds.own:.2f}" + (f" (+{seconds.waited:.2f})" if seconds.waited >= 0.005 else "")
