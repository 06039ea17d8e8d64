"""`grpo-trace report`: the verdict, then where the time went, what was learned, and the environment."""

import textwrap
from collections.abc import Mapping
from statistics import fmean

from grpo_trace.i18n import tr
from grpo_trace.i18n.columns import WIDTH, labelled, wrapped
from grpo_trace.i18n.description_text import labelled_facts
from grpo_trace.i18n.finding_text import describe
from grpo_trace.ui.summary import sections
from grpo_trace.ui.summary.figures import BETWEEN_PHASES, IDLE, RunSummary, Seconds
from grpo_trace.ui.table import Table
from grpo_trace.ui.verdict import is_verdict, without_routine_waits

_RANKS_SHOWN = 8
# In a job with many roles, a table of only these would say nothing.
_NO_WORK = {BETWEEN_PHASES, IDLE, "shutdown"}


def render(run: RunSummary) -> str:
    environment = sections.environment(run.environment).items()
    findings = without_routine_waits(run.findings)
    left_out = len(run.findings) - len(findings)
    times = []
    for role, ranks in run.ranks_by_role().items():
        times.append(_times(tr("page.title.in_steps"), role, {rank.rank: rank.phases for rank in ranks}))
        times.append(_times(tr("page.title.before_steps"), role, {rank.rank: rank.startup for rank in ranks}))
    parts = [
        sections.headline(run),
        *map(describe, findings),
        tr("page.verdict.more_waits", count=left_out) if left_out else "",
        "\n".join(wrapped(sections.progress(run), WIDTH)),
        _run(run),
        _section(tr("restart.title"), *sections.restarts(run)),
        _section(tr("page.title.nodes"), sections.nodes(run)),
        *times,
        _section(tr("page.title.rewards"), sections.rewards(run)),
        _section(tr("page.title.learning"), sections.learning(run), *sections.non_finite(run)),
        _section(tr("page.title.requests"), sections.requests(run)),
        _earlier(run) if run.earlier_jobs else "",
        _section(tr("page.title.environment"), *(line for pair in environment for line in labelled(*pair, 10, 118))),
        _section(tr("page.title.notices"), *sections.notices(run)),
    ]
    return "\n\n".join(filter(None, parts))


def _run(run: RunSummary) -> str:
    facts = (line for pair in labelled_facts(run.description).items() for line in labelled(*pair, 10, 118))
    lines = (run.run, *facts, sections.overview(run), sections.unseen(run), sections.checkpoint(run))
    return _section(tr("page.title.run"), *lines)


def _earlier(run: RunSummary) -> str:
    findings = "\n".join(describe(finding) for finding in run.earlier_findings if is_verdict(finding))
    otherwise = tr("page.verdict.damaged" if run.damaged else "page.verdict.none")
    return _section(tr("page.title.earlier", count=run.earlier_jobs), findings or otherwise)


def _times(title: str, role: str | None, by_rank: Mapping[int, Mapping[str, Seconds]]) -> str:
    by_rank = {rank: phases for rank, phases in by_rank.items() if phases}
    names = {name for phases in by_rank.values() for name in phases}
    cells = {name: {rank: phases.get(name, Seconds()) for rank, phases in by_rank.items()} for name in names}
    means = {name: fmean(cell.own + cell.waited for cell in row.values()) for name, row in cells.items()}
    total = sum(means.values())
    if not total or (role and names <= _NO_WORK):
        return ""
    # The ranks that wait least are the ones that the others wait for.
    waited = {rank: sum(seconds.waited for seconds in phases.values()) for rank, phases in by_rank.items()}
    shown = sorted(sorted(waited, key=waited.__getitem__)[:_RANKS_SHOWN])
    rows = []
    for name in sorted(names, key=lambda name: (-means[name], name)):
        if means[name]:
            rows.append([name, f"{means[name] / total:.0%}", *(_cell(cells[name][rank]) for rank in shown)])
    headers = [tr("page.column.phase"), tr("page.column.share"), *(sections.name_role(role, [rank]) for rank in shown)]
    title = tr("page.times", title=title)
    if len(shown) < len(by_rank):
        title = tr("page.times_of_some", title=title, shown=len(shown), count=len(by_rank))
    return _section(title, Table(headers, rows))


def _cell(seconds: Seconds) -> str:
    return f"{seconds.own:.2f}" + (f" (+{seconds.waited:.2f})" if seconds.waited >= 0.005 else "")


def _section(title: str, *lines: str | Table) -> str:
    body = "\n".join(filter(None, map(str, lines)))
    return f"{title}\n{textwrap.indent(body, '  ')}" if body else ""
