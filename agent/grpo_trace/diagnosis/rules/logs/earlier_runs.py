"""A log or a notebook may hold several runs. The other rules judge its last, and this one those before it."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.learning.state import LoggedRun
from grpo_trace.diagnosis.rules.learning import outcome
from grpo_trace.diagnosis.rules.logs import learning, numerics
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace.frameworks.settings import Settings


def judge(job: JobState, settings: Settings) -> Iterator[Verdict]:
    """One finding for each kind of fault, on the first run that has it."""
    alike: dict[tuple[str, bool], dict[int, Verdict]] = {}
    for *earlier, _ in job.learning.logs.values():
        for run in earlier:
            for found in filter(None, (numerics.judge_curve(job, settings, run.curve), _of_learning(run, settings))):
                graded = found if run.has_finished else _given_up(found)
                alike.setdefault((found.cause, graded.severity == "info"), {}).setdefault(run.number, graded)
    for by_run in alike.values():
        yield _of_runs(by_run, max(run.number for run in job.learning.last_runs))


def _of_learning(run: LoggedRun, settings: Settings) -> Verdict | None:
    """Notes on the trend of a run that is not the last would be noise."""
    heading = None if run.curve.is_ruined else outcome.judge(run)
    return heading if heading and heading.severity != "info" else learning.fault_of(run, settings)


def _given_up(found: Verdict) -> Verdict:
    """Whoever began the run again has noticed its fault. One that finished passes for a result."""
    return replace(found, severity="info", evidence={**found.evidence, "was_given_up": found.severity != "info"})


def _of_runs(by_run: dict[int, Verdict], runs: int) -> Verdict:
    first, *others = by_run
    found = by_run[first]
    why = [*found.wording.why, message("logs.earlier_run_why")]
    if others:
        why.append(message("logs.earlier_run_others", runs=", ".join(map(str, others))))
    summary = message("logs.earlier_run", run=first, runs=runs, what=found.wording.summary)
    wording = msgspec.structs.replace(found.wording, summary=summary, why=tuple(why))
    evidence = {**found.evidence, "earlier_runs": list(by_run)}
    return replace(found, wording=wording, evidence=evidence, topic=f"run {first}")
