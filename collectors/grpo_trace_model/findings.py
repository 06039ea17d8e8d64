"""A finding: one fault, as it is reported to the user."""

from typing import Any, Literal

import msgspec

from grpo_trace_model.base import Record
from grpo_trace_model.numbers import Int64, Rank, Time
from grpo_trace_model.restarts import Prospect, Restart

Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "critical")
Kind = Literal["stall", "crash", "straggler", "learning", "numerics", "divergence", "memory", "gpu", "config"]


class Message(Record, frozen=True):
    """A sentence in no language yet: a message key, and the values for its template."""

    key: str
    values: "dict[str, str | int | float | tuple[int, ...] | Message]" = msgspec.field(default_factory=dict)


class Wording(Record, frozen=True):
    summary: Message
    why: tuple[Message, ...] = ()
    ruled_out: tuple[Message, ...] = ()
    advice: tuple[Message, ...] = ()


class Location(Record, frozen=True):
    file: str
    line: Int64
    function: str


class Finding(Record, frozen=True, omit_defaults=False):
    """A line of `findings.jsonl`.

    The diagnosis leaves `summary`, `why`, `ruled_out` and `advice` empty. `grpo_trace.i18n` writes them from `wording`
    before the finding is shown, stored or sent.
    """

    id: str
    time: Time
    status: Literal["open", "resolved"]
    severity: Severity
    kind: Kind
    cause: str
    ranks: tuple[Rank, ...]
    waiting: tuple[Rank, ...]
    phase: str | None
    step: Int64 | None
    location: Location | None
    summary: str
    advice: str
    evidence: dict[str, Any]
    wording: Wording
    source: str = ""
    """The text of the line at `location`."""
    attempt: Int64 = 0
    why: str = ""
    ruled_out: tuple[str, ...] = ()
    role: str | None = None
    """Within which `ranks` and `waiting` count. None in a job with one world, and for a fault of the whole job."""
    restart_helps: Prospect | None = None
    restart: Restart | None = None
    """What `--restarts` did about it."""
    ended_job: bool = False
    """`--on-stall kill` has ended the job for it."""

    @property
    def is_alarm(self) -> bool:
        return self.severity != "info"

    @property
    def workers(self) -> tuple[tuple[str, int], ...]:
        """The node and pid of each culprit that has no rank."""
        listed = self.evidence.get("workers")
        described = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        return tuple((str(each.get("node")), each["pid"]) for each in described if isinstance(each.get("pid"), int))

    def concerns(self, role: str) -> bool:
        return self.role in (None, role)
