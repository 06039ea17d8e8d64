"""Points a finding to the dataset rows and the logged completions behind it, by number."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import reduce

from grpo_trace.diagnosis.learning.batches import Batch, BatchHistory, Completion
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace_model.findings import Message
from grpo_trace_model.signals import RewardColumn

Evidence = Mapping[str, object]
Selection = Callable[[list[Completion], Evidence], list[Completion]]

_EXTREMES = 4
_MOST_NUMBERS = 64
_MOST_FILES = 3


def _columns(completion: Completion, evidence: Evidence) -> list[RewardColumn]:
    """That of the function which the finding names, or else all."""
    columns = [column for column in completion.share.rewards if completion.place < len(column.values)]
    return [column for column in columns if column.name == evidence.get("reward")] or columns


def _where(holds: Callable[[Completion, RewardColumn, Evidence], object]) -> Selection:
    def select(completions: list[Completion], evidence: Evidence) -> list[Completion]:
        return [
            each for each in completions if any(holds(each, column, evidence) for column in _columns(each, evidence))
        ]

    return select


def _defaulted(completion: Completion, column: RewardColumn, evidence: Evidence) -> bool:
    value = column.values[completion.place]
    has_errors = column.failures or (column.breaches and column.breaches.caught)
    return bool(has_errors) and value == evidence.get("default", value)


def _misassigned(completion: Completion, column: RewardColumn, evidence: Evidence) -> bool:
    found = column.breaches.misordered if column.breaches else None
    return completion.place in found.places if found and found.places else bool(found) or "chance" in evidence


def _truncated(completions: list[Completion], evidence: Evidence) -> list[Completion]:
    return [each for each in completions if any(each.share.truncated[each.place : each.place + 1])]


def _with_a_cut_prompt(completions: list[Completion], evidence: Evidence) -> list[Completion]:
    return [each for each in completions if each.share.long_prompts and each.place in each.share.long_prompts.positions]


def _by_length(sign: int) -> Selection:
    def select(completions: list[Completion], evidence: Evidence) -> list[Completion]:
        measured = [each for each in completions if each.place < len(each.share.lengths)]
        return sorted(measured, key=lambda each: sign * each.share.lengths[each.place])[:_EXTREMES]

    return select


def _by_reward(sign: int) -> Selection:
    def select(completions: list[Completion], evidence: Evidence) -> list[Completion]:
        def reward(each: Completion) -> float:
            return sign * sum(column.weight * (column.values[each.place] or 0.0) for column in _columns(each, evidence))

        return sorted(completions, key=reward)[:_EXTREMES]

    return select


_SELECTIONS: dict[str, Selection] = {
    "every": lambda completions, evidence: completions,
    "truncated": _truncated,
    "cut_prompt": _with_a_cut_prompt,
    "shortest": _by_length(1),
    "longest": _by_length(-1),
    "lowest": _by_reward(1),
    "highest": _by_reward(-1),
    "defaulted": _where(_defaulted),
    "misassigned": _where(_misassigned),
    "misshapen": _where(lambda each, column, _: column.breaches and column.breaches.returned),
    "non_finite": _where(lambda each, column, _: column.non_finite and column.values[each.place] is None),
    "unrewarded": lambda completions, evidence: [
        each for each in completions if all(column.values[each.place] is None for column in _columns(each, evidence))
    ],
}
"""Each has a phrase, `data.NAME`."""

_BEHIND = {
    "constant_reward": "every",
    "identical_completions": "every",
    "entropy_collapse": "every",
    "missing_column": "every",
    "truncated_completions": "truncated",
    "prompts_truncated": "cut_prompt",
    "missing_rewards": "unrewarded",
    "non_finite_reward": "non_finite",
    "scorer_errors_swallowed": "defaulted",
    "reward_error_swallowed": "defaulted",
    "misassigned_rewards": "misassigned",
    "wrong_reward_shape": "misshapen",
    "reward_collapse": "lowest",
    "reward_fell": "lowest",
    "reward_hacking": "highest",
    "evaluation_fell": "highest",
    "empty_completions": "shortest",
    "repetitive_completions": "longest",
}
"""By cause, the completions to point to. Other causes, such as a wrong setting, do not lie in the data."""


def with_pointers(verdict: Verdict, state: LearningState) -> Verdict:
    """To the first batch that shows the fault, from the verdict's step on. One that the trainer logged is preferred."""
    selection, history = _BEHIND.get(verdict.cause), state.batches
    if selection is None or verdict.step is None:
        return verdict
    batches = [batch for batch in history.recent if batch.step >= verdict.step]
    for batch in sorted(batches, key=lambda batch: history.log_of(batch) is None):
        if chosen := _SELECTIONS[selection](list(batch.completions()), verdict.evidence):
            why, data = _pointers(history, batch, chosen, message(f"data.{selection}"))
            return replace(verdict.with_reasons(*why), evidence={**verdict.evidence, "data": data}) if why else verdict
    return verdict


def _pointers(
    history: BatchHistory, batch: Batch, chosen: list[Completion], which: Message
) -> tuple[list[Message], dict[str, object]]:
    places, files = rows_of(history, (each.row for each in chosen if each.row is not None))
    why = []
    if places:
        rows = reduce(lambda first, second: message("data.and", first=first, second=second), places)
        why.append(message("data.from_rows", step=batch.step, which=which, rows=rows))
    data: dict[str, object] = {"step": batch.step, "datasets": files}
    log = history.log_of(batch)
    entries = tuple(
        sorted(each.entry + 1 for each in chosen if log and each.entry is not None and each.entry < log.entries)
    )
    if log and entries:
        entries = entries[:_MOST_NUMBERS]
        key = "data.in_line" if log.line else "data.in_file"
        why.append(message(key, step=batch.step, which=which, entries=entries, line=log.line, path=log.path))
        data["completions"] = {"path": log.path, "line": log.line or None, "entries": entries}
    return why, data


def rows_of(history: BatchHistory, numbers: Iterable[int]) -> tuple[list[Message], list[dict[str, object]]]:
    """A phrase and the evidence for each file. A file's rows count from 1, as its lines do, and a dataset's from 0."""
    places = []
    files: list[dict[str, object]] = []
    for file, found in list(history.by_file(numbers).items())[:_MOST_FILES]:
        rows = tuple(row + bool(file.path) for row in found[:_MOST_NUMBERS])
        if not file.path:
            places.append(message("data.of_dataset", rows=rows))
        elif file.dropped:
            places.append(message("data.of_filtered_file", rows=rows, path=file.path))
        else:
            places.append(message("data.of_file", rows=rows, path=file.path))
        files.append({"path": file.path or None, "rows": rows, "dropped": file.dropped})
    return places, files
