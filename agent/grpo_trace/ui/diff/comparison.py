"""All that `diff` says. This is also the object that `--json` prints."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from grpo_trace.diagnosis.ignoring import is_ignored
from grpo_trace.i18n import tr
from grpo_trace.store.bundle import origin
from grpo_trace.ui.diff.learning import SignalChange, compare_signal
from grpo_trace.ui.diff.settings import Difference, SettingsComparer, differences, hardware_of, output_change
from grpo_trace.ui.diff.times import TimeChange, compare_times
from grpo_trace.ui.listing import Row, row_of_summary
from grpo_trace.ui.summary import sections
from grpo_trace.ui.summary.figures import Advice
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.run import RunTotals
from grpo_trace.ui.verdict import is_verdict
from grpo_trace_model.findings import Finding
from grpo_trace_probe.secret_names import STAND_IN

REWARD, KL = "reward", "kl"
_NORMAL = "loss_near_zero"


@dataclass(frozen=True)
class Comparison:
    findings: list[Finding]
    """B's that A has not had, or had less severely."""
    gone: list[Finding]
    """Likewise A's."""
    in_both: list[str]
    """The causes of the others."""
    a: Row
    b: Row
    settings: list[Difference]
    variables: list[Difference]
    versions: list[Difference]
    hardware: list[Difference]
    step_time: TimeChange
    advice: list[Advice]
    """B's pieces that A lacks, where its steps may be slower. A tail is too uneven for the test on step times."""
    learning: list[SignalChange]
    notices: list[str]


class _Run:
    def __init__(self, run_dirs: list[Path]) -> None:
        reader = RunReader(run_dirs)
        totals = RunTotals(reader)
        reader.read()
        self.summary, self.describer = totals.summary(), totals.describer
        self.row = row_of_summary(origin(run_dirs[0]).absolute().name, self.summary)
        self.settings = self.describer.settings()
        self.is_own = origin(run_dirs[0]) == run_dirs[0] and run_dirs[0].stat().st_uid == os.getuid()
        self._total_reward = {step: spread.mean for step, spread in totals.learning.total.in_order()}

    def signals(self) -> dict[str, dict[int, float]]:
        functions = {f"{REWARD}/{each.name}": each.by_step for each in self.summary.rewards if each.by_step}
        kl = {each.name: each.by_step for each in self.summary.learning.signals if each.name == KL}
        total: dict[int, float] = defaultdict(float, self._total_reward)
        if not total:  # A loop of the user's own has no weights.
            for step, mean in (pair for by_step in functions.values() for pair in by_step.items()):
                total[step] += mean
        return {REWARD: total} | (functions if len(functions) > 1 else {}) | kl

    def findings(self) -> dict[tuple[str, str | None], Finding]:
        """The first of each cause and role. Waits that ended come and go by chance."""
        findings = (each for each in self.summary.findings if is_verdict(each) or _stands(each))
        first: dict[tuple[str, str | None], Finding] = {}
        for finding in sorted(findings, key=lambda each: (not each.is_alarm, not is_ignored(each))):
            if finding.cause != _NORMAL:
                first.setdefault((finding.cause, finding.role), finding)
        return first


def compare(dirs_a: list[Path], dirs_b: list[Path], portable: Callable[[str], str]) -> Comparison:
    """`portable` writes a home folder as a bundle does."""
    a, b = _Run(dirs_a), _Run(dirs_b)
    environments = a.summary.environment, b.summary.environment
    values = ([*run.settings.values(), *run.summary.environment.variables.values()] for run in (a, b))
    directories = environments[0].directory, environments[1].directory
    comparer = SettingsComparer(next(values), next(values), a.is_own and b.is_own, portable, directories)
    new, gone = _only_in(b, a), _only_in(a, b)
    signals_a, signals_b = a.signals(), b.signals()
    shared = [name for name in signals_a if signals_a[name] and signals_b.get(name)]
    level = abs(a.row.reward or 0.0)
    has_times = a.summary.times and b.summary.times
    step_time = compare_times(a.summary.times[0], b.summary.times[0]) if has_times else TimeChange()
    return Comparison(
        findings=new,
        gone=gone,
        in_both=sorted({cause for cause, _ in a.findings()} - {each.cause for each in new + gone}),
        a=a.row,
        b=b.row,
        settings=_settings(a, b, comparer, portable),
        variables=comparer.compare(environments[0].variables, environments[1].variables),
        versions=_versions(a, b),
        hardware=differences(hardware_of(a.summary), hardware_of(b.summary)),
        step_time=step_time,
        advice=_new_advice(a, b, step_time),
        learning=[compare_signal(name, signals_a[name], signals_b[name], name == KL, level) for name in shared],
        notices=[*_notices("A", a, b), *_notices("B", b, a)],
    )


def _new_advice(a: _Run, b: _Run, time: TimeChange) -> list[Advice]:
    if time.verdict not in ("slower", "unclear") or not time.change or time.change < 0:
        return []
    known = {(each.topic, each.role, each.phase) for each in a.summary.advice}
    new = (each for each in b.summary.advice if (each.topic, each.role, each.phase) not in known)
    return [each for each in new if each.basis != "halved" and each.seconds >= time.change / 2]


def _settings(a: _Run, b: _Run, comparer: SettingsComparer, portable: Callable[[str], str]) -> list[Difference]:
    """Those that both runs have come first, since a new release of the trainer brings many of its own."""
    outputs = a.summary.output_dir or "", b.summary.output_dir or ""
    if STAND_IN.search("".join(outputs)):  # A hash says nothing of where it lies, so it is a setting like any other.
        outputs = "", ""
    only_shared = a.describer.has_settings != b.describer.has_settings
    found = comparer.compare(a.settings, b.settings, outputs, only_shared)
    found = [each for each in found if not _is_the_output(each, outputs)]
    found += output_change(*outputs, portable)
    if not (a.describer.has_settings or b.describer.has_settings):
        found += comparer.compare_words("command", a.describer.other_words(), b.describer.other_words())
    main = a.summary.settings | b.summary.settings
    return sorted(found, key=lambda each: (None in (each.a, each.b), each.name not in main))


def _is_the_output(difference: Difference, outputs: tuple[str, str]) -> bool:
    """As it was given: without the working directory."""
    values = zip((difference.a, difference.b), outputs, strict=True)
    return all(value and output.endswith(f"/{os.path.normpath(value)}") for value, output in values)


def _versions(a: _Run, b: _Run) -> list[Difference]:
    """A package that only one run has imported may be installed for both."""
    packages = (run.describer.packages | run.summary.environment.versions for run in (a, b))
    return differences(next(packages), next(packages), only_shared=True)


def _stands(note: Finding) -> bool:
    """An ignored one may have been an alarm, which counts even when it is resolved."""
    return note.status == "open" or is_ignored(note)


def _only_in(run: _Run, other: _Run) -> list[Finding]:
    """`--ignore` has made the other run's finding a note, and has not cured it."""
    others = other.findings()
    return [
        finding
        for key, finding in run.findings().items()
        if key not in others or (finding.is_alarm and not (others[key].is_alarm or is_ignored(others[key])))
    ]


def _notices(label: str, run: _Run, other: _Run) -> list[str]:
    notices = [sections.unseen(run.summary), *(tr("page.damaged", path=path) for path in run.summary.damaged)]
    if other.describer.has_settings and not run.describer.has_settings:
        notices.append(tr("diff.only_command"))
    if run.summary.started is None:
        notices.append(tr("page.verdict.no_reports"))
    return [tr("alert.line", label=label, text=text) for text in notices if text]
