"""`grpo-trace report`: the verdict, then where the time went, then the environment."""

import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from statistics import fmean

from tabulate import tabulate

from grpo_trace.diagnosis.catalogue.formats import duration, ending, ranks, size
from grpo_trace.report.finding import describe
from grpo_trace.report.summary import Environment, RunSummary, Seconds
from grpo_trace.store.layout import FINDINGS

_RANKS_SHOWN = 8
_ENDPOINTS_SHOWN = 10


def render(run: RunSummary) -> str:
    sections = [
        *_verdict(run),
        _overview(run),
        _times("Time in steps", {rank.rank: rank.phases for rank in run.ranks}),
        _times("Time before the first step", {rank.rank: rank.startup for rank in run.ranks}),
        _rewards(run),
        _requests(run),
        _earlier(run) if run.earlier_jobs else "",
        _environment(run.environment),
        _section(
            "Notices", "\n".join([*run.notices, *(f"{path} is damaged, and was read in part" for path in run.damaged)])
        ),
    ]
    return "\n\n".join(filter(None, sections))


def _verdict(run: RunSummary) -> Iterator[str]:
    if any(path.endswith(FINDINGS) for path in run.damaged):
        yield f"{FINDINGS} could not be read in full, so findings may be missing."
    elif not any(finding.is_alarm for finding in run.findings):
        if run.ended and run.exit_code:
            yield f"No fault was seen in a rank, but the command ended with {ending(run.exit_code)}."
        else:
            yield "No alarm." if run.ended else "No alarm so far."
    yield from map(describe, run.findings)


def _overview(run: RunSummary) -> str:
    if run.started is None or run.last_seen is None:
        return _section("Run", f"{run.run}: nothing has been recorded yet")
    if not run.ended:
        outcome = f"last heard from at {datetime.fromtimestamp(run.last_seen):%Y-%m-%d %H:%M:%S}"
    elif run.killed:
        outcome = "ended by --on-stall kill"
    else:
        outcome = "ended" if run.exit_code is None else f"ended with {ending(run.exit_code)}"
    facts = [
        ranks([rank.rank for rank in run.ranks]) if run.ranks else "no ranks",
        f"{max((rank.steps for rank in run.ranks), default=0):,} steps",
        *([f"{run.attempts} attempts"] if run.attempts > 1 else []),
        f"{duration(run.last_seen - run.started)} from {datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M:%S}",
        outcome,
    ]
    return _section("Run", "\n".join([run.run, ", ".join(facts)]))


def _earlier(run: RunSummary) -> str:
    findings = "\n".join(describe(finding) for finding in run.earlier_findings if finding.is_alarm)
    return _section(f"Earlier jobs in this directory: {run.earlier_jobs}", findings or "No alarm.")


def _times(title: str, by_rank: Mapping[int, Mapping[str, Seconds]]) -> str:
    by_rank = {rank: phases for rank, phases in by_rank.items() if phases}
    names = {name for phases in by_rank.values() for name in phases}
    cells = {name: {rank: phases.get(name, Seconds()) for rank, phases in by_rank.items()} for name in names}
    means = {name: fmean(cell.own + cell.waited for cell in row.values()) for name, row in cells.items()}
    if not (total := sum(means.values())):
        return ""
    # The ranks that wait least are the ones that the others wait for.
    shown = sorted(sorted(by_rank, key=lambda rank: sum(s.waited for s in by_rank[rank].values()))[:_RANKS_SHOWN])
    rows = [
        [name, f"{means[name] / total:.0%}", *(_cell(cells[name][rank]) for rank in shown)]
        for name in sorted(names, key=lambda name: (-means[name], name))
        if means[name]
    ]
    scope = f"; the {len(shown)} of {len(by_rank)} ranks that waited least" if len(shown) < len(by_rank) else ""
    table = _table(["phase", "share", *(f"rank {rank}" for rank in shown)], rows)
    return _section(f"{title}, in seconds: own work (+ waiting for other ranks){scope}", table)


def _cell(seconds: Seconds) -> str:
    return f"{seconds.own:.2f}" + (f" (+{seconds.waited:.2f})" if seconds.waited >= 0.005 else "")


def _rewards(run: RunSummary) -> str:
    rows = []
    for reward in run.rewards:
        means: list[float | None] = list(reward.by_step.values()) or [None]
        figures = (reward.mean, reward.low, reward.high, means[0], means[-1])
        numbers = ["-" if figure is None else f"{figure:.4g}" for figure in figures]
        rows.append([reward.name, *numbers, f"{reward.count:,}", f"{reward.missing:,}", duration(reward.seconds)])
    headers = ["function", "mean", "lowest", "highest", "first step", "last step", "values", "missing", "time"]
    return _section("Rewards", _table(headers, rows))


def _requests(run: RunSummary) -> str:
    rows = [
        [
            e.endpoint,
            f"{e.succeeded:,}",
            f"{e.failed:,}",
            duration(e.seconds / max(e.succeeded + e.failed, 1)),
            duration(e.longest),
        ]
        for e in run.requests[:_ENDPOINTS_SHOWN]
    ]
    return _section("Requests", _table(["endpoint", "succeeded", "failed", "mean", "longest"], rows))


def _environment(environment: Environment) -> str:
    if not environment.hosts:
        return ""
    host, driver = environment.hosts[0], environment.driver
    names = list(environment.gpus.values())
    gpus = ", ".join(f"{names.count(name)} \N{MULTIPLICATION SIGN} {name}" for name in dict.fromkeys(names))
    lines = {
        "command": shlex.join(environment.command),
        "host": f"{host.name}: {host.cpu}, {host.cores} cores, {size(host.memory)}",
        "system": f"{host.system}, kernel {host.kernel}",
        "GPUs": f"{gpus}; driver {driver.version}, CUDA {driver.cuda}" if driver else "none found, and no CUDA driver",
        "versions": ", ".join(f"{name} {version}" for name, version in environment.versions.items()),
        "settings": " ".join(f"{name}={shlex.quote(value)}" for name, value in environment.variables.items()),
    }
    wrapped = (
        textwrap.fill(
            text,
            118,
            initial_indent=label.ljust(10),
            subsequent_indent=" " * 10,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in lines.items()
        if text
    )
    return _section("Environment", "\n".join(wrapped))


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return tabulate(rows, headers, tablefmt="plain", disable_numparse=True) if rows else ""


def _section(title: str, body: str) -> str:
    return f"{title}\n{textwrap.indent(body, '  ')}" if body else ""
