"""One rank's share of a rollout, as it is scored: hashes, lengths and each reward function's values."""

from __future__ import annotations

import math
from binascii import crc32

from grpo_trace_probe import calls, events, layout, rewards
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.error_boundary import attempt
from grpo_trace_probe.signals.batches import LOG, ROWS, record_failure
from grpo_trace_probe.signals.grpo import family_of
from grpo_trace_probe.signals.long_prompts import LONG_PROMPTS
from grpo_trace_probe.signals.reward_checks.contract import Checks
from grpo_trace_probe.signals.sampling import SAMPLER
from grpo_trace_probe.signals.source_lines import site
from grpo_trace_probe.training import TRAINING
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

    Fields = dict[str, Any]

_MEDIA = ("images", "image", "videos", "audios")
_MEDIA_BYTES = 4096
_BYTES_PER_COMPLETION = 56
_BYTES_PER_VALUE = 25
_BYTES_PER_COLUMN = 2048


class Scoring(Hook):
    def __init__(self) -> None:
        self._number = 0
        self._resampled = 0

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Any, list[Any], Fields]:
        trainer = args[0]
        family = family_of(trainer)
        sampling, rng = SAMPLER.take(trainer, family.sampling(trainer))
        rewards.begin_scoring()
        samples = args[1] if len(args) > 1 and type(args[1]) is list else []
        rewards.CHECKS.is_evaluating = calls.is_inside(b"evaluate")
        if rewards.CHECKS.is_evaluating:
            LOG.unlogged = 0
            prompts = family.completions(args, kwargs)["prompts"]
            ranks = family.rank(trainer)[1]
            return trainer, samples, {"step": TRAINING.step, "ranks": ranks, "prompts": prompts}
        self._number += 1
        LOG.unlogged = self._number
        self._resampled = self._resampled + 1 if calls.is_inside(b"resample") else 0
        # Before the reward functions, which may change them.
        completions = family.completions(args, kwargs)
        attempt("dataset rows", lambda: completions.update(rows=ROWS.of(samples)))
        completions["long_prompts"] = LONG_PROMPTS.take(lambda: family.prompt_keys(args, kwargs))
        return (
            trainer,
            samples,
            {
                "step": TRAINING.step,
                "number": self._number,
                "ranks": family.rank(trainer)[1],
                "resampled": self._resampled,
                "sampling": sampling,
                "rng": rng,
                **completions,
            },
        )

    def end(self, state: tuple[Any, list[Any], Fields], result: Any) -> None:
        trainer, _, fields = state
        LONG_PROMPTS.forget()  # Those of an evaluation, or of a reward's own model.
        table, count = result[0] if isinstance(result, tuple) else result, len(fields["prompts"])
        names = rewards.names_of(trainer)
        weights = getattr(trainer.args, "reward_weights", None) or ()
        columns = [
            _column(names, position, float(weights[position]) if position < len(weights) else 1.0, count)
            for position in range(len(names))
        ]
        is_own = tuple(table.shape) == (count, len(columns))  # Some trainers gather it only later.
        is_even = is_own or tuple(table.shape) == (count * fields["ranks"], len(columns))
        if is_even and not all(column["values"] for column in columns):
            # A reward model's values never leave the device, but lie in the table that the trainer has gathered.
            start = 0 if is_own else family_of(trainer).rank(trainer)[0] * count
            HOST_COPIES.read(table[start : start + count].T, lambda values: _record(fields, columns, values))
        else:
            HOST_COPIES.then(lambda: _record(fields, columns, ()))

    def fail(self, state: tuple[Any, list[Any], Fields], error: BaseException) -> None:
        record_failure(error, state[1], **_culprit())


def _culprit() -> Fields:
    """The function that raised, or else the last one whose result no trainer can use."""
    found: Fields = {}
    for name, scores in rewards.scores.items():
        for score in scores:
            function = {"reward": name, "site": site(score.definition)}
            if score.crash is not None:
                return {**function, **score.crash}
            returned = score.breaches.get("returned")
            if returned and (returned.get("count") != 1 or returned["item_type"]):
                found = {**function, "returned": returned}
    return found


def _column(names: list[str], position: int, weight: float, count: int) -> Fields:
    """Functions can share a name, as lambdas do."""
    name, repeats = names[position], names[:position].count(names[position])
    scores = rewards.scores.get(name, [])
    score = scores[repeats] if len(scores) == names.count(name) else rewards.Score(b"")
    return {
        "name": f"{name} #{repeats + 1}" if repeats else name,
        "weight": weight,
        "values": score.values if len(score.values) == count else [],
        "non_finite": score.non_finite,
        "site": site(score.definition),
        "requests": score.requests,
        "failures": score.failure and {"count": score.failures, **score.failure, "site": site(score.failed_at)},
        **({"breaches": score.breaches} if score.breaches else {}),
    }


def _record(fields: Fields, columns: list[Fields], table: Any) -> None:
    for column, values in zip(columns, table):
        if not column["values"]:
            column["values"] = values
            column["non_finite"] = sum(map(math.isinf, values))  # In the table a None has become NaN.
    if "number" not in fields:  # only the rollouts of training are counted
        record_evaluation(fields["step"], len(fields["prompts"]), columns)
        return
    room = layout.LONGEST_MESSAGE - _BYTES_PER_COLUMN * (len(columns) + 1)
    size = _BYTES_PER_COMPLETION + _BYTES_PER_VALUE * len(columns)
    if room < size * len(fields["prompts"]) or any("breaches" in column for column in columns):
        measured = events.encode([{**column, "values": ()} for column in columns])
        room = layout.LONGEST_MESSAGE - _BYTES_PER_COLUMN - len(measured)
    kept = max(room // size, 0)
    for holder in (fields, *columns):
        holder.update({name: value[:kept] for name, value in holder.items() if isinstance(value, list)})
    events.write("Rollout", rewards=columns, **fields)


def record_gathered(fields: Fields, reward: Fields, values: list[float]) -> None:
    """A whole rollout, as a controller has it after other processes have scored it."""
    column = {**reward, "values": values, "non_finite": len(values) - sum(map(math.isfinite, values))}
    _record({**fields, "step": TRAINING.step, "is_gathered": True}, [column], ())


def record_evaluation(step: int, count: int, columns: list[Fields]) -> None:
    means = []
    for column in columns:
        if column["values"]:
            total = sum(value for value in column["values"] if value is not None and math.isfinite(value))
            means.append({"name": column["name"], "weight": column["weight"], "values": [total / count]})
    events.write("Evaluation", step=step, completions=count, rewards=means)


def hash_prompt(messages: Iterable[object], row: Fields) -> int:
    """`row` is the dataset's, and may hold the prompt's media."""
    return hash_data([*messages, *(row[name] for name in _MEDIA if row.get(name) is not None)])


def hash_data(value: object, seed: int = 0) -> int:
    """Of plain data alone: the text of an object such as an image holds its address, which differs between ranks."""
    if isinstance(value, str):
        return crc32(value.encode("utf-8", "replace"), seed)
    if isinstance(value, bytes):
        return crc32(value[-_MEDIA_BYTES:], seed)
    if isinstance(value, int):
        return crc32(b"%d," % value, seed)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        for item in value:
            seed = hash_data(item, seed)
    return seed


SCORING = Scoring()
rewards.CHECKS = Checks()
