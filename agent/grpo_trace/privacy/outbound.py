"""The one filter for all that leaves the machine: webhooks, OTLP, `/metrics`, `export` and bundles.

It copies a record field by field. Numbers pass, and a string passes only by its field's rule. So a new field is private
until `rules` lists it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import replace

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.description import Describer
from grpo_trace.i18n import is_known, reworded
from grpo_trace.privacy.known_job import KnownJob
from grpo_trace.privacy.names import frame_of
from grpo_trace.privacy.own_words import REMOVED, is_own
from grpo_trace.privacy.rules import KEYED_BY_NAME, Context, public_frame, rule_of
from grpo_trace_model import observations as seen
from grpo_trace_model.description import Description
from grpo_trace_model.findings import Finding, Message, Wording
from grpo_trace_model.observation import Observation
from grpo_trace_model.stacks import Frame
from grpo_trace_probe.integrations.known_options import TRAINER_OPTIONS
from grpo_trace_probe.kept_values import kept_arguments, kept_command
from grpo_trace_probe.keyed_hash import stand_in
from grpo_trace_probe.secret_values import mask_secrets

_Record = TypeVar("_Record")

_STRINGS_REMEMBERED = 1 << 14
_WORDLESS_FIELDS = ("id", "time", "status", "severity", "kind", "cause", "ranks", "waiting", "step", "attempt")


class Outbound:
    """One for each job, since it learns the job's code and settings from the records that it is shown.

    With `keep_text` it changes nothing. `last_step` is applied to each string that it lets out.
    """

    def __init__(self, keep_text: bool = False, last_step: Callable[[str], str] = str) -> None:
        self._keep_text = keep_text
        self._job = KnownJob()
        self.describer = Describer()
        self._finished = lru_cache(_STRINGS_REMEMBERED)(lambda text: last_step(mask_secrets(text)))
        self._frame = lru_cache(_STRINGS_REMEMBERED)(self._public_frame)

    def learn(self, observation: Observation) -> None:
        """From one that need not leave itself."""
        self.describer.observe(observation)
        if not self._keep_text:
            self._job.learn(observation)

    def description(self) -> Description:
        return self.public(self.describer.description())

    def public(self, record: _Record) -> _Record:
        """A finding, an observation or any other record, as it may leave."""
        if self._keep_text:
            return record
        copy: _Record = self._value(record, "", "", Context(self._job))
        return copy

    def _value(self, value: Any, owner: str, field: str, context: Context) -> Any:
        match value:
            case str():
                return self._finished(rule_of(owner, field)(value, context)) if value else value
            case None | int() | float():
                return value
            case Frame():
                return self._frame(value)
            case list() | tuple():
                return self._items(value, owner, field, context)
            case dict():
                table = f"{owner}.{field}"
                return self._mapping(value, table if table in KEYED_BY_NAME else field, context)
            case Finding():
                return self._finding(value)
            case Message():
                return self._message(value, context)
            case msgspec.Struct():
                self._job.learn(value)
                return self._struct(value, _context_of(value, context))
        return REMOVED

    def _finding(self, finding: Finding) -> Finding:
        """Its sentences are made again from their public values. Those that only another release knows are lost."""
        said = finding.wording
        known = (tuple(filter(is_known, part)) for part in (said.why, said.ruled_out, said.advice))
        wording = Wording(said.summary, *known)
        evidence = msgspec.to_builtins(finding.evidence, enc_hook=lambda _: REMOVED, str_keys=True)
        place = finding.location and Frame(finding.location.file, finding.location.line, finding.location.function)
        frames = (*_frames_in(evidence), *([place] if place else []))
        for script in _scripts_of_children(evidence.get("chain", ())):
            self._job.code.add_child_script(script)
        self._job.code.add_frames(frames)
        bare = replace(finding, summary="", advice="", why="", ruled_out=(), wording=wording, evidence=evidence)
        copy = self._struct(bare, Context(self._job, frames, place or None, finding.source))
        return reworded(replace(copy, summary=copy.cause))

    def _message(self, said: Message, context: Context) -> Message:
        key = said.key if is_known(Message(said.key)) else REMOVED
        setting = said.values.get("flag") or said.values.get("name")
        context = _placed(said.values, context._replace(setting=setting) if isinstance(setting, str) else context)
        values = {name: self._value(value, key, name, context) for name, value in said.values.items() if is_own(name)}
        return Message(key, values)

    def _struct(self, record: Any, context: Context) -> Any:
        owner, changes = type(record).__name__, {}
        for field in _fields_with_text(record.__class__):
            value = getattr(record, field)
            if (owner, field) == ("Configured", "arguments"):
                kept = tuple(map(self._finished, kept_arguments(value, dict(record.settings), self._job.exists)))
            elif (owner, field) == ("Described", "arguments"):
                kept = tuple(map(self._finished, kept_arguments(value, TRAINER_OPTIONS, self._job.exists)))
            elif (owner, field) == ("NodeStarted", "command"):
                kept = tuple(map(self._finished, kept_command(value, self._job.exists)))
            elif field == "name" and owner in ("Span", "OpenCall"):
                kept = self._value(value, owner, record.kind, context)
            else:
                kept = value and self._value(value, owner, field, context)
            if kept != value:
                changes[field] = kept
        return replace(record, **changes) if changes else record

    def _items(self, items: Sequence[Any], owner: str, field: str, context: Context) -> Any:
        if field in KEYED_BY_NAME and all(map(_is_pair, items)):
            table = f"{owner}.{field}" if f"{owner}.{field}" in KEYED_BY_NAME else field
            kept = [self._named(name, value, table, context) for name, value in items]
        else:
            kept = [self._value(item, owner, field, context) for item in items]
        return kept if isinstance(items, list) else tuple(kept)

    def _mapping(self, fields: dict[Any, Any], owner: str, context: Context) -> dict[str, Any]:
        if owner in KEYED_BY_NAME:
            return dict(self._named(str(name), value, owner, context) for name, value in fields.items())
        context, kept = _placed(fields, context), {}
        for key, value in fields.items():
            name = str(key)
            kept[name if is_own(name) else stand_in(name)] = self._value(value, owner, name, context)
        return kept

    def _named(self, name: str, value: Any, table: str, context: Context) -> tuple[str, Any]:
        kept = self._value(value, table, KEYED_BY_NAME[table], context._replace(setting=name))
        return self._value(name, "", "setting_name", context), kept

    def _public_frame(self, frame: Frame) -> Frame:
        self._job.code.add_frames([frame])
        kept = public_frame(frame, self._job)
        return Frame(self._finished(kept.file), kept.line, self._finished(kept.function))


def without_words(finding: Finding) -> Finding:
    """Its cause and its numbers alone, for when it cannot be filtered."""
    return Finding(
        **{name: getattr(finding, name) for name in _WORDLESS_FIELDS},
        phase=None,
        location=None,
        summary=finding.cause,
        advice="",
        evidence={},
        wording=Wording(Message(REMOVED)),
    )


@cache
def _fields_with_text(kind: Any) -> tuple[str, ...]:
    """Most fields hold numbers or a closed set of words, and need no filtering."""
    return tuple(field.name for field in msgspec.structs.fields(kind) if _may_hold_text(field.type))


def _may_hold_text(annotation: Any) -> bool:
    if get_origin(annotation) is Literal or annotation in (int, float, bool, type(None), ...):
        return False
    if get_origin(annotation) is Annotated:
        return _may_hold_text(get_args(annotation)[0])
    return any(map(_may_hold_text, get_args(annotation))) if get_args(annotation) else True


def _context_of(record: Any, outer: Context) -> Context:
    if isinstance(record, seen.ExceptionSeen):
        return Context(outer.job, record.raised.frames, locate([record.raised.frames]), record.source)
    if isinstance(record, seen.StackSample):
        return Context(outer.job, place=locate(thread.frames for thread in record.threads[:1]))
    if frames := getattr(record, "frames", ()):
        return Context(outer.job, frames, locate([frames]), getattr(record, "source", outer.source))
    if isinstance(record, seen.Turns):
        return Context(outer.job, place=record.site)
    if hasattr(record, "file") and hasattr(record, "line"):
        return Context(outer.job, place=Frame(record.file, record.line, ""))
    return outer


def _placed(fields: dict[str, Any], context: Context) -> Context:
    file, line = fields.get("file"), fields.get("line")
    if isinstance(file, str) and isinstance(line, int):
        return context._replace(place=Frame(file, line, ""))
    return context


def _frames_in(evidence: Any) -> Iterator[Frame]:
    """An exception's come first."""
    if isinstance(evidence, str):
        yield from filter(None, [frame_of(evidence)])
    elif isinstance(evidence, dict):
        for key in sorted(evidence, key=lambda key: key != "exception"):
            if key != "message":
                yield from _frames_in(evidence[key])
    elif isinstance(evidence, list | tuple):
        for item in evidence:
            if not isinstance(item, int | float):
                yield from _frames_in(item)


def _scripts_of_children(chain: Sequence[dict[str, Any]]) -> set[str]:
    """Of the programs that a Python process waits for. A worker that was forked or spawned runs its parent's code."""
    stacks = [(link.get("pid"), list(_frames_in(link.get("stack")))) for link in chain]
    if not stacks or not stacks[0][1]:
        return set()
    parent, own = stacks[0][0], {frame.file for frame in stacks[0][1]}
    outermost = (frames[-1] for pid, frames in stacks if frames and pid != parent)
    return {frame.file for frame in outermost if frame.function == "<module>"} - own


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)
