"""What a rule returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import msgspec

from grpo_trace_model.findings import Kind, Message, Severity, Wording
from grpo_trace_model.restarts import Prospect
from grpo_trace_model.stacks import Frame


def message(key: str, **values: str | int | float | tuple[int, ...] | Message) -> Message:
    return Message(key, values)


def with_defaults(said: Message, /, **values: str | int | float | tuple[int, ...] | Message) -> Message:
    """Adds the values that only the caller knows. The message's own take precedence."""
    return Message(said.key, {**values, **said.values})


def messages(*candidates: Message | None) -> tuple[Message, ...]:
    return tuple(candidate for candidate in candidates if candidate)


def without(ranks: Iterable[int], culprits: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted(set(ranks) - set(culprits)))


@dataclass(frozen=True)
class Verdict:
    """A fault as it looks at this moment. The tracker turns a run of these into one finding."""

    kind: Kind
    cause: str
    severity: Severity
    wording: Wording
    ranks: tuple[int, ...] = ()
    waiting: tuple[int, ...] = ()
    phase: str | None = None
    step: int | None = None
    frame: Frame | None = None
    source: str = ""
    evidence: dict[str, object] = field(default_factory=dict)
    topic: str = ""
    """Verdicts of one kind and topic that involve the same ranks are about one fault."""
    lingers: float = 1.0
    """For how many seconds it must be absent before the fault counts as over."""
    may_kill: bool = False
    wants_samples: bool = False
    role: str | None = None
    attempt: int | None = None
    """Both are set only in a job with several roles, each of which can restart alone."""
    waiting_roles: frozenset[str] = frozenset()
    """Those that wait for it. Until that showed, the fault may have been reported as theirs."""
    remedy: str | None = None
    """The trainer's remedy to advise, where it is not the cause's. Empty for none."""
    restart_helps: Prospect | None = None
    """Where that does not follow from the cause."""

    def with_reasons(self, *more: Message) -> "Verdict":
        """They follow its own."""
        return replace(self, wording=msgspec.structs.replace(self.wording, why=(*self.wording.why, *more)))
