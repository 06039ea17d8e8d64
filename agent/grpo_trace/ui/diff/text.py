"""`grpo-trace diff` in words: the answer first, then the tables."""

from collections.abc import Sequence
from dataclasses import replace

from grpo_trace.i18n import tr
from grpo_trace.i18n.columns import WIDTH, labelled, wrapped
from grpo_trace.i18n.finding_text import headword
from grpo_trace.i18n.formats import duration, listing
from grpo_trace.ui import listing as rows
from grpo_trace.ui.diff.comparison import KL, REWARD, Comparison
from grpo_trace.ui.diff.learning import SignalChange
from grpo_trace.ui.diff.settings import Difference
from grpo_trace.ui.diff.times import Occasions, TimeChange
from grpo_trace.ui.table import Table, section
from grpo_trace_model.findings import Finding
from grpo_trace_probe.secret_names import STAND_IN

_ROWS_SHOWN = 30
_NAMES_SHOWN = 4
_LONGEST_VALUE = 60
_SHORTEST_SECONDS = 0.001
_MARK = "*"
_LEVELS = {"higher": "diff.level.higher", "lower": "diff.level.lower", "unclear": "diff.level.unclear"}


def render(diff: Comparison) -> str:
    tables = {"settings": diff.settings, "variables": diff.variables, "versions": diff.versions}
    tables["hardware"] = diff.hardware
    parts = [
        "\n".join(line for sentence in _answer(diff) for line in wrapped(sentence, WIDTH)),
        rows.render([replace(row, id=f"{label}  {row.id}") for label, row in (("A", diff.a), ("B", diff.b))]),
        *(section(tr(f"diff.title.{name}"), *_differences(found)) for name, found in tables.items()),
        _times(diff.step_time),
        section(tr("diff.title.learning"), _learning(_telling(diff.learning))),
        section(tr("diff.title.findings"), *_findings(diff)),
        section(tr("page.title.notices"), *diff.notices),
    ]
    return "\n\n".join(filter(None, parts))


def _answer(diff: Comparison) -> list[str]:
    alarms = dict.fromkeys(f"{headword(each)} {each.cause}" for each in diff.findings if each.is_alarm)
    return [
        _what_changed(diff),
        _speed(diff.step_time),
        *_other_phases(diff.step_time),
        _largest_change(diff.step_time),
        *(tr("diff.time.advice", text=each.text) for each in diff.advice),
        tr("diff.time.plain") if _quotes_plain_steps(diff.step_time) else "",
        *map(_level, _telling(diff.learning)),
        tr("diff.new_alarms", alarms=listing(alarms)) if alarms else "",
    ]


def _telling(signals: Sequence[SignalChange]) -> list[SignalChange]:
    """A single reward function only if it differs."""
    return [each for each in signals if each.name in (REWARD, KL) or each.differs]


def _what_changed(diff: Comparison) -> str:
    found = [*diff.settings, *diff.variables, *diff.versions, *diff.hardware]
    names = [each.name for each in found if each.changed == "yes"]
    if not names:
        return tr("diff.nothing_known_changed" if found or diff.notices else "diff.nothing_changed")
    shown = listing(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        shown = tr("format.more", shown=shown, hidden=len(names) - _NAMES_SHOWN)
    return tr("diff.changed", names=shown)


def _speed(time: TimeChange) -> str:
    if time.a is None or time.b is None:
        return tr("diff.time.too_few")
    values = {"a": _seconds(time.a), "b": _seconds(time.b)}
    if time.verdict == "same":
        return tr("diff.time.same", **values, margin=_seconds(time.uncertainty or 0.0))
    if time.verdict == "unclear":
        return tr("diff.time.unclear", **values)
    if rare := next((each for each in time.occasional if each.phase == time.phase), None):
        how = {"a": _occasions(rare.a), "b": _occasions(rare.b), "change": _seconds(abs(rare.change))}
        key = "diff.time.slower_at_times" if time.verdict == "slower" else "diff.time.faster_at_times"
        return tr(key, phase=rare.phase, **how)
    share = abs(time.b - time.a) / time.a if time.a else 0.0
    why = tr("diff.time.alike")
    if phase := next((each for each in time.phases if each.phase == time.phase), None):
        is_most = abs(phase.change) >= abs(time.b - time.a) / 2
        why = tr(
            "diff.time.because" if is_most else "diff.time.partly",
            phase=phase.phase,
            a=_seconds(phase.a),
            b=_seconds(phase.b),
        )
    return tr("diff.time.slower" if time.verdict == "slower" else "diff.time.faster", **values, share=share, why=why)


def _other_phases(time: TimeChange) -> list[str]:
    changes = [(each.phase, _seconds(each.a), _seconds(each.b)) for each in time.phases if each.differs]
    changes += [(each.phase, _occasions(each.a), _occasions(each.b)) for each in time.occasional if each.differs]
    return [tr("diff.time.also", phase=phase, a=a, b=b) for phase, a, b in changes if phase != time.phase]


def _largest_change(time: TimeChange) -> str:
    """Where to look, though it may be noise."""
    largest = max(time.phases, key=lambda each: abs(each.change), default=None)
    if time.verdict != "unclear" or largest is None or largest.differs:
        return ""
    return tr("diff.time.largest", phase=largest.phase, a=_seconds(largest.a), b=_seconds(largest.b))


def _quotes_plain_steps(time: TimeChange) -> bool:
    """The table of the two runs has the report's longer time a step, with saves and evaluations."""
    return bool(time.occasional) and all(each.phase != time.phase for each in time.occasional)


def _level(signal: SignalChange) -> str:
    name = {REWARD: tr("diff.signal.reward"), KL: tr("diff.signal.kl")}.get(signal.name, signal.name)
    if (where := signal.where) is None:
        return tr("diff.level.same" if signal.verdict == "same" else "diff.level.too_few", name=name)
    return tr(_LEVELS[signal.verdict], name=name, a=where.a, b=where.b, first=where.first_step, last=where.last_step)


def _differences(found: Sequence[Difference]) -> list[str | Table]:
    cells = [[each.name, _value(each.a), _value(each.b), _remark(each)] for each in found[:_ROWS_SHOWN]]
    more = tr("diff.more", count=len(found) - _ROWS_SHOWN) if len(found) > _ROWS_SHOWN else ""
    return [Table(["", "A", "B", ""], cells), more]


def _value(value: str | None) -> str:
    if not value:
        return "-"
    return value if len(value) <= _LONGEST_VALUE else f"{value[:15]}...{value[18 - _LONGEST_VALUE :]}"


def _remark(difference: Difference) -> str:
    if difference.changed == "unknown":
        return tr("diff.other_key")
    return tr("diff.hash_changed") if STAND_IN.search(f"{difference.a} {difference.b}") else ""


def _times(time: TimeChange) -> str:
    if time.a is None or time.b is None or time.steps_a is None or time.steps_b is None:
        return ""
    cells = [
        [each.phase, _seconds(each.a), _seconds(each.b), _signed(each.change), _MARK * each.differs]
        for each in time.phases
        if max(each.a, each.b) >= _SHORTEST_SECONDS
    ]
    cells.append([tr("diff.time.sum"), _seconds(time.a), _seconds(time.b), _signed(time.b - time.a), ""])
    for rare in time.occasional:
        cells.append([rare.phase, _occasions(rare.a), _occasions(rare.b), _signed(rare.change), _MARK * rare.differs])
    spans = ["-".join(map(str, steps)) for steps in (time.steps_a, time.steps_b)]
    title = tr("diff.title.time", steps=spans[0])
    if spans[0] != spans[1]:
        title = tr("diff.title.time_at_other_steps", a=spans[0], b=spans[1])
    return section(title, Table([tr("page.column.phase"), "A", "B", tr("diff.column.change"), ""], cells))


def _occasions(occasions: Occasions) -> str:
    if occasions.seconds is None:
        return tr("diff.never")
    if occasions.every is None:
        return tr("diff.once", seconds=_seconds(occasions.seconds))
    return tr("diff.every", seconds=_seconds(occasions.seconds), steps=occasions.every)


def _seconds(seconds: float) -> str:
    """With three digits, since a change of a twentieth must show."""
    if seconds < 1:
        return duration(seconds)
    return tr("format.seconds", count=f"{seconds:.{2 if seconds < 10 else 1}f}")


def _signed(seconds: float) -> str:
    return "0" if abs(seconds) < _SHORTEST_SECONDS else "+-"[seconds < 0] + _seconds(abs(seconds))


def _learning(signals: Sequence[SignalChange]) -> Table:
    cells = []
    for signal in signals:
        where = signal.where if signal.differs else None
        for number, each in enumerate(signal.stretches):
            differs = where and where.first_step <= each.first_step <= where.last_step
            steps = "-".join(map(str, dict.fromkeys((each.first_step, each.last_step))))
            cells.append(
                ["" if number else signal.name, steps, f"{each.a:.4g}", f"{each.b:.4g}", _MARK * bool(differs)]
            )
    return Table(["", tr("list.column.steps"), "A", "B", ""], cells)


def _findings(diff: Comparison) -> list[str]:
    def lines(label: str, findings: Sequence[Finding]) -> list[str]:
        texts = (f"{headword(each)} {each.cause}: {each.summary}" for each in findings)
        return [line for text in texts for line in labelled(label, text, 12, WIDTH - 2)]

    both = labelled(tr("diff.in_both"), listing(diff.in_both), 12, WIDTH - 2)
    return [*lines(tr("diff.only_in", run="B"), diff.findings), *lines(tr("diff.only_in", run="A"), diff.gone), *both]
