"""Which rule lets a string out, by the field that it stands in. A field that is not listed keeps only known words."""

import os
import re
import shlex
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from grpo_trace.privacy import names, paths
from grpo_trace.privacy.exceptions import public_error, public_message
from grpo_trace.privacy.known_job import KnownJob
from grpo_trace.privacy.own_words import REMOVED, is_own
from grpo_trace.privacy.source_lines import public_source
from grpo_trace_model.stacks import Frame, Stack
from grpo_trace_probe.kept_values import kept_name, kept_setting, kept_value, kept_variable
from grpo_trace_probe.keyed_hash import stand_in
from grpo_trace_probe.secret_names import STAND_IN


class Context(NamedTuple):
    """What the records around a string say about it."""

    job: KnownJob
    frames: Stack = ()
    """Where an exception was raised, the innermost first."""
    place: Frame | None = None
    source: str = ""
    """The line at `place`."""
    setting: str = ""

    @property
    def is_generated(self) -> bool:
        return bool(self.place and self.job.code.is_generated(self.place.file))


Rule = Callable[[str, Context], str]

_LONGEST_NAME = 200
_DTYPE_OR_RANGE = re.compile(r"torch\.[a-z]{2,8}\d{0,2}|\d{1,9}-\d{1,9}")


def public_frame(frame: Frame, job: KnownJob) -> Frame:
    context = Context(job, place=frame)
    return Frame(_file(frame.file, context), frame.line, _function(frame.function, context))


def _known(text: str, context: Context) -> str:
    return text if is_own(text) or context.job.names.issuperset(text.split(", ")) else REMOVED


def _raising_code(text: str, context: Context) -> tuple[list[Frame], str]:
    frames = context.job.raised_at.get(text, context.frames)
    written = [frame for frame in frames if not context.job.code.is_generated(frame.file)]
    return written, "" if context.is_generated else context.source


def _exception(text: str, context: Context) -> str:
    return public_message(text, *_raising_code(text, context))


def _error(text: str, context: Context) -> str:
    return public_error(text, *_raising_code(text, context))


def _problem(text: str, _: Context) -> str:
    return text if is_own(text) else public_message(text)


def _source(text: str, context: Context) -> str:
    if context.is_generated:
        return REMOVED
    return public_source(text, context.place.file, context.place.line) if context.place else public_source(text)


def _file(text: str, context: Context) -> str:
    if not context.job.code.is_generated(text) or STAND_IN.search(text):
        return names.code_file(text)
    return paths.public_path(text, context.job.paths) if os.path.isabs(text) else paths.public_path(text, ())


def _function(text: str, context: Context) -> str:
    """One that `exec` has defined, or a file that the job wrote, may be a completion's."""
    is_from_text = context.is_generated or bool(context.place and names.is_string(context.place.file))
    return names.function(text, is_from_text)


def _listed_frame(text: str, context: Context) -> str:
    if (frame := names.frame_of(text)) is None:
        return REMOVED
    frame = public_frame(frame, context.job)
    return f"{frame.file}:{frame.line} in {frame.function}"


def _given_name(text: str, context: Context) -> str:
    """Of a thread, a task, a phase or a group. The hash keeps two of them apart."""
    return text if is_own(text) or names.is_default(text) or context.job.code.gives_name(text) else stand_in(text)


def _role(text: str, context: Context) -> str:
    return text if re.fullmatch(r"[\w.-]{1,200}", text) else REMOVED


def _run_name(text: str, _: Context) -> str:
    """The user chose it in order to see it in alerts, or else it is made of settings that may leave."""
    return text if text.isprintable() and len(text) <= _LONGEST_NAME and "://" not in text else stand_in(text)


def _setting_named(name: str) -> Rule:
    return lambda text, context: _setting(text, context._replace(setting=name))


def _paths(text: str, context: Context) -> str:
    return ", ".join(paths.public_path(path, context.job.paths) for path in text.split(", "))


def _variable(text: str, context: Context) -> str:
    return kept_variable(context.setting, text, context.job.exists)


def _setting(text: str, context: Context) -> str:
    """Its value, or several that spaces or commas part."""
    job, name = context.job, context.setting.lstrip("-").replace("-", "_")
    if text in ("(not given)", REMOVED) or names.is_version(text):
        return text
    words = re.split("(,? )", text)
    for place in range(0, len(words), 2):
        if words[place] in job.hidden_values:
            words[place] = kept_value(name, words[place], exists=job.exists)
        elif not _DTYPE_OR_RANGE.fullmatch(words[place]):
            words[place] = kept_setting(name, words[place], job.exists)
    return "".join(words)


def _flags(text: str, context: Context) -> str:
    """Such as `--beta 0.04 --seed 1`, or `top_k=1, top_p=0.9`."""
    between, sign = (" ", " ") if text.startswith("--") else (", ", "=")
    kept = []
    for flag in re.split(" (?=--)" if sign == " " else between, text):
        name, has_value, value = flag.partition(sign)
        kept.append(kept_name(name) + sign + _setting(value, context._replace(setting=name)) if has_value else REMOVED)
    return between.join(kept)


def _resume_flags(text: str, context: Context) -> str:
    """Such as `--finetune false --model /out/checkpoint-5`, or `resume_mode=resume_path`."""
    kept, name = [], ""
    for word in re.findall(r"'[^']*'|\S+", text):
        if word.startswith("--"):
            name = kept_name(word)
            kept.append(name)
            continue
        option, sign, value = word.strip("'").rpartition("=")
        if value.startswith("/"):
            value = paths.public_path(value, context.job.paths)
        elif not is_own(value):
            value = _setting(value, context._replace(setting=name))
        kept.append(shlex.quote((option and kept_name(option)) + sign + value))
    return " ".join(kept)


def _by_text(rule: Callable[[str], str]) -> Rule:
    remembering = lru_cache(maxsize=1024)(rule)
    return lambda text, _: remembering(text)


def _shaped(pattern: str) -> Rule:
    """For a field that holds names from the code or from the machine, and nothing else."""
    shape = re.compile(rf"(?:{pattern})(?:, (?:{pattern}))*")
    return lambda text, _: text if shape.fullmatch(text) else REMOVED


# By `field`, or by `Owner.field`. The owner is a record's class, a message's key, or the key of an object within the
# evidence. `start.*.field` stands for the messages whose keys begin so.
_FIELDS: dict[Rule, str] = {
    _known: "settings.reached.source",
    _exception: "text message",
    _error: "error",
    _problem: "problem stacks_problem",
    _source: "source SourceLine.text",
    _file: "file filename plugins NodeStarted.directory",
    _function: "function",
    _listed_frame: "stack callers frames site hot",
    _given_name: """phase within outer_phase after until thread description logger ThreadStack.name Task.name
        actor.thread.name actor.thread_of.name mark.inside.name Worker.name actor_name""",
    _paths: "path files checkpoint last_good_checkpoint unloadable moved_to OpenCall.lock",
    _resume_flags: "resume Checkpoint.flags",
    _role: "rank_role Finding.role Facts.role Lag.role role.*.role",
    _run_name: "NodeStarted.name Description.name",
    _setting_named("model"): "Description.model",
    _setting_named("dataset"): "Description.dataset",
    _setting_named("output_dir"): "Description.output_dir",
    _variable: "variable",
    _setting: "value given won lost values",
    _flags: """settings.several_repeated.won settings.reached.flags reached_by setting greedy_rollouts.why.settings
        learning.not_greedy.settings""",
    _by_text(names.setting_name): "setting_name flag divergence.values.name divergence.*.names",
    _by_text(names.program): "command",
    _by_text(names.sender): "sender",
    _by_text(names.notice): "Notice.detail",
    _by_text(names.version): "version fixed fixed_in cuda driver",
    _by_text(public_source): "PythonWait.name blocked.*.name",
    _by_text(paths.public_url): "endpoint url request OpenCall.serving",
    _shaped(r"[\w.]{1,100}(?: \N{MULTIPLICATION SIGN}\d+)?"): "outcomes Span.error Failures.error",
    _shaped(r"\w{1,60}(?:\([\w\[\], ]{0,400}\))?"): "call operation dtypes OpenCall.collective sync_step signal",
    _shaped(r"[a-z][a-z_\d-]{0,60}"): """Finding.cause Restart.cause Resumption.cause Notice.topic blocked_on vendor
        NodeStarted.ignored ignore.why.cause""",
    # Names from the code. Reward functions that share one are numbered, as in `<lambda> #2`.
    _shaped(r"[\w.<>#:/*-]{1,200}(?: #\d+)?"): """type item_type trainer reward rewards RewardSummary.name
        RewardColumn.name block bad_block parameters Fingerprint.names divergence.*.name constant.*.name
        constant.*.names one_flat.*.name one_flat.*.names truncated.*.name truncated.*.names unrewarded.*.name
        unrewarded.*.names swallowed.*.name nan.*.name contract.*.name outcome.*.name hacking.*.name hacking.*.names
        saturated.*.names sparse.*.names never_scores.*.name class_name
        ServedCall.name Raised.call group backend Logged.level callback""",
    # A key that the code looks up, and no sentence or URL.
    _shaped(r"[\w.-]{1,40}"): "column",
    # Addresses and ids.
    _shaped(
        r"(?a:[\w.:%\[\]-]{1,300})"
    ): """id finding job own_job foretold_by merged_into node nodes lost_nodes address
        peer master nodes.*.names ranks_per_node.* Host.name host.name interfaces infiniband uuid gpu_uuid
        actor_id worker_id job_id node_id task tasks inputs finished Task.calls resource
        nodes_expected.* world_sizes.* training""",
    # The machine's description.
    _shaped(r"(?a:[\w ().,/@+:#~-]{1,200})"): """Host.system Host.kernel Host.cpu host.system host.kernel host.cpu
        machine.system machine.kernel GpuState.name gpu.name gpu.card.name machine.gpus.name machine.cards.name
        machine.software.software
        Fingerprint.group""",
}
_RULES = {field: rule for rule, fields in _FIELDS.items() for field in fields.split()}

KEYED_BY_NAME = {
    "differences": "value",
    "flags": "value",
    "settings": "variable",
    "variables": "variable",
    "versions": "version",
    "packages": "version",
    "outcomes": "outcomes",
    "Configured.settings": "value",
    "Described.settings": "value",
    "Description.settings": "value",
}
"""Objects whose keys name settings, variables, packages or exceptions, with the field that their values count as."""


@lru_cache(maxsize=4096)
def rule_of(owner: str, field: str) -> Rule:
    choices = (f"{owner}.{field}", f"{owner.partition('.')[0]}.*.{field}", f"{owner}.*", field)
    return next((_RULES[choice] for choice in choices if choice in _RULES), _known)
