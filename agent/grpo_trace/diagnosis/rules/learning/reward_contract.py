"""A reward function whose result is not one score for each completion in their order, or which lacks a column."""

from collections.abc import Iterator

from grpo_trace.diagnosis.learning.contracts import Contract
from grpo_trace.diagnosis.learning.reward_names import is_relative
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.rules.learning.verdicts import graded, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Wording
from grpo_trace_model.reward_calls import MissingColumn, Returned

# Each pattern gets a new chance in every rollout of a long run.
_UNUSUAL, _BEYOND_CHANCE = 1e-7, 1e-10
_FLAT_ROLLOUTS, _FLAT_COMPLETIONS = 3, 64
_CALLS_WITHOUT_PROOF = 3
_SPLIT_TWINS, _MOSTLY_NOISE = 2, 0.5


def judge(state: LearningState) -> Verdict | None:
    found = [each for contract in state.contracts.values() for each in _verdicts(state, contract) if each]
    return min(found, key=lambda each: each.severity == "info", default=None)


def _verdicts(state: LearningState, contract: Contract) -> Iterator[Verdict | None]:
    yield _wrong_shape(contract)
    yield _missing_column(state, contract)
    yield _misordered(contract)
    yield _follows_position(contract)


def wrong_shape(name: str, returned: Returned) -> Message:
    if returned.count is None:
        return message("contract.not_a_list", name=name, type=returned.type, expected=returned.expected)
    if returned.item_type:
        return message("contract.not_numbers", name=name, type=returned.item_type)
    return message("contract.count", name=name, count=returned.count, expected=returned.expected)


def _wrong_shape(contract: Contract) -> Verdict | None:
    breach = contract.returned
    if breach is None:
        return None
    returned = breach.evidence
    effect = message("contract.broadcast" if returned.count == 1 else "contract.iterated")
    wording = Wording(
        wrong_shape(contract.name, returned),
        (effect, message("contract.calls", calls=breach.calls)),
        (message("swallowed.not_raised"),),
        (message("advice.wrong_reward_shape"),),
    )
    evidence: dict[str, object] = {"reward": contract.name, "returned": returned.count, "expected": returned.expected}
    ranks = tuple(sorted(breach.ranks))
    return verdict("wrong_reward_shape", breach.step, "reward", ranks, wording, evidence, site=returned.site)


def why_missing(missing: MissingColumn) -> Message:
    if missing.is_in_dataset:
        return message("contract.column_removed", column=missing.column)
    if missing.similar:
        return message("contract.column_similar", column=missing.column, similar=missing.similar)
    return message("contract.column_absent", column=missing.column)


def column_advice(missing: MissingColumn) -> Message:
    return message("contract.rename_column" if missing.is_in_dataset else "contract.add_column", column=missing.column)


def _missing_column(state: LearningState, contract: Contract) -> Verdict | None:
    """A function may read a key that it does not need. So an alarm needs a real column, and scores that never vary."""
    breach = contract.missing
    if breach is None:
        return None
    missing = breach.evidence[0]
    flat = state.rollouts.streaks.of(f"flat {contract.name}", _FLAT_ROLLOUTS)
    if flat and not flat.is_from_the_start:
        flat = None
    if not (missing.is_in_dataset or (missing.similar and flat)) or state.rollouts.count < _FLAT_ROLLOUTS:
        return None
    is_sure = False
    if flat and missing.is_in_dataset:
        function = next(each for each in flat.last.functions if each.name == contract.name)
        may_be_sparse = function.levels == frozenset({0.0}) and not function.is_silent
        is_sure = not may_be_sparse or flat.length * flat.last.completions >= _FLAT_COMPLETIONS
    why = messages(
        why_missing(missing),
        message("contract.never_varied", name=contract.name, rollouts=flat.length) if flat else None,
        None if is_sure else message("contract.column_not_sure"),
    )
    summary = message("contract.column", name=contract.name, column=missing.column)
    wording = Wording(summary, why, (message("swallowed.not_raised"),), (column_advice(missing),))
    evidence: dict[str, object] = {"reward": contract.name, "column": missing.column}
    ranks, severity = tuple(sorted(breach.ranks)), graded(is_sure)
    return verdict(
        "missing_column", breach.step, "reward", ranks, wording, evidence, site=missing.site, severity=severity
    )


def _misordered(contract: Contract) -> Verdict | None:
    breach = contract.misordered
    if breach is None:
        return None
    found = breach.evidence
    is_sure = found.seen_in != "submitted"
    if not is_sure and breach.calls < _CALLS_WITHOUT_PROOF:
        return None
    wording = Wording(
        message("contract.misassigned" if is_sure else "contract.maybe_misassigned", name=contract.name),
        (message(f"contract.seen_{found.seen_in}"), message("contract.by_position")),
        (message("swallowed.not_raised"),),
        (message("advice.misassigned_rewards"),),
    )
    evidence: dict[str, object] = {"reward": contract.name, "seen_in": found.seen_in, "calls": breach.calls}
    ranks, severity = tuple(sorted(breach.ranks)), graded(is_sure)
    return verdict(
        "misassigned_rewards", breach.step, "reward", ranks, wording, evidence, site=found.site, severity=severity
    )


def _follows_position(contract: Contract) -> Verdict | None:
    runs = contract.positions.runs
    pattern = min(runs, key=lambda name: runs[name].chance, default=None)
    if pattern is None or runs[pattern].chance > _UNUSUAL:
        return None
    run = runs[pattern]
    is_sure = run.chance < _BEYOND_CHANCE
    wording = Wording(
        message("contract.misassigned" if is_sure else "contract.maybe_misassigned", name=contract.name),
        (message(f"contract.{pattern}", groups=run.groups), message("contract.not_chance")),
        (message("swallowed.not_raised"),),
        (message("advice.misassigned_rewards"),),
    )
    evidence: dict[str, object] = {"reward": contract.name, "seen_in": pattern, "chance": run.chance}
    ranks, severity = tuple(sorted(run.ranks)), graded(is_sure)
    return verdict(
        "misassigned_rewards", run.step, "reward", ranks, wording, evidence, site=contract.site, severity=severity
    )


def ignores_the_text(state: LearningState) -> Verdict | None:
    """Whatever mixes up the scores, equal completions then fare as differently as any others."""
    for contract in state.contracts.values():
        split, noise = contract.twins.noise()
        # A judge on a server may sample its verdict.
        if split < _SPLIT_TWINS or noise < _MOSTLY_NOISE or contract.asks_a_scorer or is_relative(contract.name):
            continue
        wording = Wording(
            message("contract.twins_differ", name=contract.name),
            (message("contract.twins_why", sets=split, share=min(noise, 1)), message("contract.twins_not_sure")),
            (message("swallowed.not_raised"),),
            (message("advice.misassigned_rewards"),),
        )
        evidence: dict[str, object] = {"reward": contract.name, "seen_in": "twins", "noise": noise}
        step, severity = contract.twins.first_split, graded(split >= 2 * _SPLIT_TWINS)
        return verdict(
            "misassigned_rewards", step, "reward", (), wording, evidence, site=contract.site, severity=severity
        )
    return None
