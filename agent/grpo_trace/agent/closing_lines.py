"""The verdict once more as the last lines on the terminal, below whatever the launcher has printed since."""

from pathlib import Path

from grpo_trace.console import PREFIX, show
from grpo_trace.i18n import tr
from grpo_trace.i18n.finding_text import describe_briefly
from grpo_trace.sinks.finding_sinks import FindingSinks
from grpo_trace.sources.run_settings import Settings
from grpo_trace.ui.verdict import by_importance, is_verdict
from grpo_trace_model.observations import JobEnded


def repeat_the_verdict(findings: FindingSinks, ended: JobEnded, settings: Settings) -> None:
    """A script may hide a failure, so an alarm counts with any code."""
    has_failed = bool(ended.code) or ended.killed
    standing = (each for each in findings.latest.values() if each.status == "open")
    verdicts = by_importance(each for each in standing if each.is_alarm or (has_failed and is_verdict(each)))
    if not verdicts or findings.was_shown_last(verdicts[0], since=ended.time - settings.clock_offset):
        return
    others = sum(each.is_alarm for each in verdicts[1:])
    heading = tr("closing.first_of_several", count=others + 1) if others else tr("closing.verdict")
    show(f"\n{PREFIX}{heading}\n{describe_briefly(verdicts[0], Path(settings.run_dir))}")
