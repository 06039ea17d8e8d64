"""The sentences and tables that the text report and the HTML page share."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from grpo_trace.diagnosis.checkpoints.advice import how_to_resume
from grpo_trace.diagnosis.job_state import LOST_SECONDS
from grpo_trace.i18n import clauses, sentences, tr
from grpo_trace.i18n.description_text import labelled_facts
from grpo_trace.i18n.formats import date_and_time, duration, listing, ranges, ranks
from grpo_trace.i18n.restart_text import describe_restart
from grpo_trace.ui import verdict
from grpo_trace.ui.progress import describe_progress
from grpo_trace.ui.summary.figures import Environment, NodeSummary, RankSummary, RoleTimes, RunSummary
from grpo_trace.ui.table import Table
from grpo_trace_model.findings import Message
from grpo_trace_model.restarts import Resumption
from grpo_trace_model.workers import DRIVER

_LONGEST_ACTOR_NAME = 40
_ENDPOINTS_SHOWN = 10
_HOSTS_NAMED = 4
_ROLES_NAMED = 2


def name_role(role: str | None, numbers: Sequence[int]) -> str:
    """Such as `ranks 0-3`, or `critic 0-3` in a job with several roles."""
    if role == DRIVER and len(numbers) == 1:
        return role
    return f"{role} {ranges(numbers)}" if role else ranks(numbers)


def name_worker(role: str, number: int, name: str) -> str:
    """For one without a rank, such as `Scorer 1 (judge)`."""
    return name_role(role, [number]) + (f" ({name[:_LONGEST_ACTOR_NAME]})" if name else "")


def name_ranks(summaries: Iterable[RankSummary]) -> str:
    """They must be in the order of their roles."""
    roles = groupby(summaries, lambda each: each.role)
    return listing(name_role(role, [each.rank for each in members]) for role, members in roles)


def status(run: RunSummary) -> verdict.RunStatus:
    if run.started is None or run.last_seen is None:
        return "unknown"
    if run.ended:
        return "ended"
    return "stale" if time.time() - run.last_seen > LOST_SECONDS else "live"


def headline(run: RunSummary) -> str:
    return verdict.headline(
        run.findings, run.damaged, status(run), run.exit_code, run.learning.verdict, bool(run.ranks)
    )


def progress(run: RunSummary) -> str:
    return describe_progress(run.learning, run.findings)


def checkpoint(run: RunSummary) -> str:
    if (last := run.checkpoint) is None:
        return ""
    named = Message("checkpoint.of_run", {"path": last.path})
    if not last.lost_steps and run.ended and run.exit_code == 0:
        return sentences([named])
    since = [Message("checkpoint.since", {"steps": last.lost_steps})] if last.lost_steps else []
    return sentences([named, *since, *how_to_resume(last.path, last.way, last.resume, last.has_optimizer)])


def step_time(times: RoleTimes) -> str:
    if times.seconds is None or times.median is None:
        return tr("page.time.none")
    return tr("page.time.summary", seconds=times.seconds, median=times.median, count=times.steps)


def left_out(times: RoleTimes) -> str:
    out = times.left_out
    seconds = {"warm_up": out.warm_up, "interrupted": out.interrupted, "shutdown": out.shutdown}
    parts = [tr(f"page.left_out.{name}", seconds=each) for name, each in seconds.items() if each]
    return tr("page.time.left_out", parts=clauses(parts)) if parts else ""


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.005 or not share else "<1%"


def rewards(run: RunSummary) -> Table:
    rows = []
    for reward in run.rewards:
        means: list[float | None] = list(reward.by_step.values()) or [None]
        numbers = map(_number, (reward.mean, reward.low, reward.high, means[0], means[-1]))
        rows.append([reward.name, *numbers, f"{reward.count:,}", f"{reward.missing:,}", duration(reward.seconds)])
    return Table(_headers("function", "mean", "lowest", "highest", "first", "last", "values", "missing", "time"), rows)


def learning(run: RunSummary) -> Table:
    rows = []
    for signal in run.learning.signals:
        if "log_ratio" in signal.name and signal.low == signal.high == 0:  # as on-policy
            continue
        values = list(signal.by_step.values())
        numbers = map(_number, (values[0], values[-1], signal.low, signal.high))
        rows.append([tr(f"page.signal.{signal.name}"), *numbers])
    return Table(_headers("signal", "first", "last", "lowest", "highest"), rows)


def non_finite(run: RunSummary) -> list[str]:
    found = sorted(run.learning.non_finite.items(), key=lambda pair: pair[1])
    return [tr("page.non_finite", tensor=tensor, steps=tuple(steps)) for tensor, steps in found]


def requests(run: RunSummary) -> Table:
    """The last column is there only if a request was never answered."""
    rows = []
    for each in run.requests[:_ENDPOINTS_SHOWN]:
        ended = each.succeeded + each.failed
        times = [duration(each.seconds / ended), duration(each.longest)] if ended else ["-", "-"]
        unanswered = tr("page.unanswered", count=each.unanswered, seconds=each.unanswered_seconds)
        counts = f"{each.succeeded:,}", f"{each.failed:,}"
        rows.append([each.endpoint, *counts, *times, unanswered if each.unanswered else ""])
    headers = _headers("endpoint", "succeeded", "failed", "mean", "longest", "unanswered")
    if any(each.unanswered for each in run.requests):
        return Table(headers, rows)
    return Table(headers[:-1], [row[:-1] for row in rows])


def nodes(run: RunSummary) -> Table:
    """Nodes whose ends are alike share a row, so that one that differs stands out among hundreds."""
    groups: dict[str, list[NodeSummary]] = defaultdict(list)
    if len(run.nodes) > 1:
        for node in run.nodes:
            groups[_node_state(node, run)].append(node)
    rows = []
    for state, group in sorted(groups.items(), key=lambda pair: len(pair[1])):
        names = dict.fromkeys(node.node for node in group)
        members = [rank for rank in run.ranks if rank.node in names]
        has_roles = any(rank.role for rank in members)
        numbers = name_ranks(members) if has_roles else ranges([rank.rank for rank in members])
        rows.append([_some(list(names)), numbers or "-", state])
    return Table(_headers("node", "ranks", "state"), rows)


def _node_state(node: NodeSummary, run: RunSummary) -> str:
    if node.ended:
        return verdict.describe_end(node.exit_code)
    if run.last_seen and not run.ended and node.last_seen > run.last_seen - LOST_SECONDS:
        return _last_heard(run.last_seen)  # one time for all that still report, so that they share a row
    return _last_heard(node.last_seen)


def _last_heard(timestamp: float) -> str:
    return tr("page.outcome.heard", time=date_and_time(timestamp))


def overview(run: RunSummary) -> str:
    if run.started is None or run.last_seen is None:
        return tr("page.run.empty")
    parts = [
        _members(run),
        tr("page.run.nodes", count=len(run.nodes)) if len(run.nodes) > 1 else "",
        tr("page.run.steps", count=run.steps),
        tr("page.run.attempts", count=run.attempts) if run.attempts > 1 else "",
        tr("page.run.span", seconds=run.last_seen - run.started, start=date_and_time(run.started)),
        _end(run) if run.ended else _last_heard(run.last_seen),
    ]
    return tr("page.comma").join(filter(None, parts))


def _members(run: RunSummary) -> str:
    if _has_many_roles(run):
        return tr("page.run.roles", count=len(run.ranks_by_role()))
    return name_ranks(run.ranks) if run.ranks else tr("page.run.no_ranks")


def facts(run: RunSummary) -> dict[str, str]:
    """By label: its description, and the roles if the overview only counts them."""
    roles = {tr("page.run.roles_label"): name_ranks(run.ranks)} if _has_many_roles(run) else {}
    return labelled_facts(run.description) | roles


def _has_many_roles(run: RunSummary) -> bool:
    return len(run.ranks_by_role()) > _ROLES_NAMED


def _end(run: RunSummary) -> str:
    return tr("restart.killed") if run.killed and run.gave_up else verdict.describe_end(run.exit_code, run.killed)


def restarts(run: RunSummary) -> list[str]:
    lines = list(map(_resumption, run.restarts))
    if run.gave_up:
        lines.append(describe_restart(run.gave_up))
    if run.restarts and run.kept_share is not None:
        lines.append(tr("restart.kept_in_all", share=run.kept_share))
    return lines


def _resumption(restart: Resumption) -> str:
    values: dict[str, str | int | float] = {"time": restart.time, "attempt": restart.attempt, "cause": restart.cause}
    parts = [
        tr("restart.by_launcher" if restart.by == "launcher" else "restart.by_us", **values),
        tr("restart.failed_at", step=restart.failed_at) if restart.failed_at else "",
        tr("restart.went_on", step=restart.from_step) if restart.from_step else "",
        tr("restart.began_again") if restart.from_step == 0 else "",
        restart.checkpoint if restart.from_step else "",
        tr("restart.lost", count=restart.lost_steps) if restart.lost_steps else "",
    ]
    return clauses(filter(None, parts))


def unseen(run: RunSummary) -> str:
    return tr("page.run.unseen", ranks=tuple(run.unseen_ranks)) if run.unseen_ranks else ""


def environment(seen: Environment) -> dict[str, str]:
    """By label. Hosts that are alike are listed once."""
    if not seen.hosts:
        return {}
    machines: dict[str, list[str]] = {}
    for host in seen.hosts:
        machine = tr("page.machine", cpu=host.cpu, cores=host.cores, memory=host.memory)
        machines.setdefault(machine, []).append(host.name)
    systems = dict.fromkeys(tr("page.system", system=host.system, kernel=host.kernel) for host in seen.hosts)
    cards = listing(f"{count} \N{MULTIPLICATION SIGN} {name}" for name, count in Counter(seen.gpus.values()).items())
    driver_key = "page.driver" if seen.driver and seen.driver.cuda else "page.driver_alone"
    driver = seen.driver and tr(driver_key, version=seen.driver.version, cuda=seen.driver.cuda)
    lines = {
        "command": shlex.join(seen.command),
        "host": clauses(f"{_some(names)}: {machine}" for machine, names in machines.items()),
        "system": clauses(systems),
        "gpus": clauses(filter(None, [cards, driver])) if driver else tr("page.no_gpus"),
        "versions": ", ".join(f"{name} {version}" for name, version in seen.versions.items()),
        "settings": " ".join(f"{name}={shlex.quote(value)}" for name, value in seen.variables.items()),
    }
    return {tr(f"page.environment.{label}"): text for label, text in lines.items() if text}


def notices(run: RunSummary) -> list[str]:
    return [*run.notices, *(tr("page.damaged", path=path) for path in run.damaged)]


def _some(names: Sequence[str]) -> str:
    if len(names) <= _HOSTS_NAMED:
        return listing(names)
    return tr("page.some", names=listing(names[: _HOSTS_NAMED - 1]), count=len(names))


def _headers(*names: str) -> list[str]:
    return [tr(f"page.column.{name}") for name in names]


def _number(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.4g}"
