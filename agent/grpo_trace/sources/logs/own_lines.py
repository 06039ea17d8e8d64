"""What `grpo-trace` itself printed into the log of a job that it traced, in either language."""

import re
from typing import get_args

from msgspec.structs import replace

from grpo_trace.console import PREFIX
from grpo_trace.i18n.catalog import templates
from grpo_trace.language import Language
from grpo_trace.sources.logs.lines import Line
from grpo_trace.sources.logs.printed_ranks import ranks_in
from grpo_trace_collectors.text import shown
from grpo_trace_model.findings import SEVERITIES, Kind
from grpo_trace_model.logs import PrintedFinding
from grpo_trace_model.restarts import Prospect
from grpo_trace_model.stacks import Frame

MARKER = "grpo-trace"
_FIELDS = {"where": "where", "why": "why", "next": "advice", "restart": "restart", "more": "report"}
"""By label."""
_OTHER_LABELS = ("ruled_out", "done", "also")
_STEP = re.compile(r"step (\d{1,9})\b")
_SITE = re.compile(r"(\S+):(\d{1,9})(?: in |\uff08)([^\s\uff09]+)\S* *(.*)")
_CONTINUED = " " * 10
_LONGEST = 2000
_KEPT = 20


class OwnLines:
    def __init__(self) -> None:
        self.alarms: dict[int, PrintedFinding] = {}
        """By position. None of them was resolved."""
        self.killed_at = -1
        self._headwords: dict[str, tuple[Kind, bool]] = {}
        """Each with whether it says that the finding is critical."""
        self._labels: dict[str, str] = {}
        self._prospects: dict[str, Prospect] = {}
        self._resolved: list[str] = []
        self._kills: list[str] = []
        self._open: int | None = None
        self._field = ""
        self._so_far = ""
        """The lines of that field."""
        self._earlier_why = ""

    def learn_the_words(self) -> None:
        """Only for a log that has our name in it, since the texts take a moment to load."""
        for language in () if self._kills else get_args(Language):
            texts = templates(language)
            for kind in get_args(Kind):
                label = texts[f"kind.{kind}"]
                self._headwords[label] = kind, kind == "crash"
                for severity in SEVERITIES:
                    graded = texts["label.graded"].format(label=label, severity=texts[f"severity.{severity}"])
                    self._headwords[graded] = kind, severity == "critical"
            self._labels |= {texts[f"label.{key}"]: _FIELDS.get(key, "") for key in (*_FIELDS, *_OTHER_LABELS)}
            self._prospects |= {texts[f"restart.helps.{prospect}"]: prospect for prospect in get_args(Prospect)}
            self._resolved.append(texts["label.was"].partition("{")[0])
            self._kills += (PREFIX + texts["kill.ending"], PREFIX + texts["restart.ending"])

    def read(self, line: Line) -> None:
        text = line.text[:_LONGEST]
        first, _, rest = text.strip().partition("  ")
        if first in self._headwords and rest:
            self._begin(line.position, *self._headwords[first], shown(rest))
        elif any(kill in text for kill in self._kills):
            self.killed_at = line.position
        elif lead := next(filter(text.startswith, self._resolved), None):
            self._resolve(shown(text.removeprefix(lead)))
        elif self._open in self.alarms and first in self._labels:
            self._field, self._so_far = self._labels[first], ""
            self._add(shown(rest.strip()))
        elif self._open in self.alarms and text.startswith(_CONTINUED):
            self._add(shown(text.strip()))
        else:
            self._open = None

    def _begin(self, position: int, kind: Kind, is_critical: bool, summary: str) -> None:
        step = _STEP.match(summary)
        new = PrintedFinding(kind, is_critical, summary, int(step[1]) if step else None)
        for at, old in list(self.alarms.items()):
            if (old.kind, old.step) == (kind, new.step):  # the same fault, with more evidence
                del self.alarms[at]
                new = replace(old, is_critical=is_critical or old.is_critical, summary=summary)
        ranks, waiting = ranks_in(summary)
        new = replace(new, ranks=ranks, waiting=waiting)
        if len(self.alarms) < _KEPT:
            self.alarms[position], self._open, self._field = new, position, ""
            self._earlier_why = new.why

    def _resolve(self, summary: str) -> None:
        """The times in a summary have grown since it was printed, and its cause may have changed."""
        step = _STEP.match(summary)
        alike = [at for at, old in self.alarms.items() if _without_numbers(old.summary) == _without_numbers(summary)]
        of_the_step = [at for at, old in self.alarms.items() if step and old.step == int(step[1])]
        for at in (alike or of_the_step)[-1:]:
            del self.alarms[at]

    def _add(self, text: str) -> None:
        assert self._open is not None
        finding, field = self.alarms[self._open], self._field
        self._so_far = f"{self._so_far} {text}".strip()[:_LONGEST]
        if field == "where" and (site := _SITE.match(text)):
            finding = replace(finding, frame=Frame(site[1], int(site[2]), site[3]), source=site[4])
        elif field == "restart":
            finding = replace(finding, restart_helps=self._prospects.get(self._so_far))
        elif field == "why" and self._earlier_why.replace(" ", "").startswith(self._so_far.replace(" ", "")):
            pass  # the job's last lines repeat only the first reason
        elif field in ("why", "advice", "report"):
            finding = replace(finding, **{field: self._so_far})
        self.alarms[self._open] = finding


def _without_numbers(text: str) -> str:
    return re.sub(r"[\d.]+ ?\S*", "", text)
