"""A reward function that turns a share of its failed requests, or an exception of its own, into a constant score."""

import re

from grpo_trace.diagnosis.learning.contracts import Contract, Losses
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.phrases import listed, site
from grpo_trace.diagnosis.rules.learning.reward_contract import why_missing
from grpo_trace.diagnosis.rules.learning.verdicts import graded, verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Wording
from grpo_trace_model.reward_calls import Caught
from grpo_trace_model.stacks import Frame

_NOTE_SHARE, _ALARM_SHARE = 0.02, 0.1
_ROLLOUTS, _REQUESTS = 3, 6
_TRACED_ROLLOUTS, _EXCEPTIONS = 2, 3
# Equal completions are rare, and a judge that samples scores some of them differently too.
_SPLIT_TWINS, _NOISE_OF_A_JUDGE = 3, 0.25
# A server may answer so to a completion that is malformed or too long.
_OF_THE_COMPLETION = ("400", "413", "422")

# No text that a model writes causes these.
_OF_THE_SETUP = re.compile(
    r"^(Import|ModuleNotFound|Name|Permission|Pickling|OutOfMemory|RateLimit|Authentication|\w*Connect\w*|\w*Rpc)Error:"
    r"|^Broken\w+Pool:|main thread|event loop|out of memory|same device|api[_ ]key|too many open files|no space left"
    r"|^TypeError:.*(required \S+ argument|unexpected keyword|positional arguments? but|pickle|'coroutine')"
    r"|^AttributeError: module |daemonic processes|after shutdown",
    re.IGNORECASE,
)
# These are how code finds that an answer is missing, malformed or wrong. A weak model may earn them every time.
_OF_THE_ANSWER = re.compile(
    r"^(Value|Index|Assertion|UnboundLocal|ZeroDivision|Overflow|Recursion|Indentation|Operational|CalledProcess)Error:"
    r"|^\w*(Syntax|Pars|Decode|Valid|Invalid|Format|Token|Scanner|Sympify|Timeout)\w*:|NoneType"
)


def failed_requests(state: LearningState) -> Verdict | None:
    found = filter(None, map(_failed_requests, state.contracts.values()))
    return min(found, key=lambda each: each.severity == "info", default=None)


def _failed_requests(contract: Contract) -> Verdict | None:
    losses = contract.lost_requests
    if losses is None or losses.evidence is None or not losses.defaults:
        return None
    if losses.rollouts < _ROLLOUTS or losses.lost < _REQUESTS or losses.share < _NOTE_SHARE:
        return None
    failures, value = losses.evidence, _value(losses.defaults[0])
    may_be_meant = failures.error in _OF_THE_COMPLETION
    wording = Wording(
        message("swallowed.share", name=contract.name, share=losses.share, value=value),
        messages(
            message(
                "swallowed.lost", endpoint=failures.endpoint, error=failures.error, lost=losses.lost, total=losses.total
            ),
            message("swallowed.may_be_meant") if may_be_meant else message("swallowed.noise"),
        ),
        (message("swallowed.not_retried"), message("swallowed.not_raised")),
        (message("swallowed.retry", url=failures.endpoint.partition(" ")[2]),),
    )
    evidence = {
        "reward": contract.name,
        "endpoint": failures.endpoint,
        "error": failures.error,
        "share": losses.share,
        "default": losses.defaults[0],
    }
    ranks, place = tuple(sorted(losses.ranks)), failures.site or contract.site
    severity = graded(losses.share >= _ALARM_SHARE and not may_be_meant)
    return verdict(
        "scorer_errors_swallowed", losses.step, "reward", ranks, wording, evidence, site=place, severity=severity
    )


def _value(default: float | None) -> Message:
    return message("swallowed.none") if default is None else message("swallowed.number", number=default)


def exceptions(state: LearningState) -> Verdict | None:
    found = (_exception(state, contract, each) for contract in state.contracts.values() for each in contract.swallowed)
    return min(filter(None, found), key=lambda each: each.severity == "info", default=None)


def _exception(state: LearningState, contract: Contract, losses: Losses[Caught]) -> Verdict | None:
    caught = losses.evidence
    if caught is None or not _costs_scores(losses, caught):
        return None
    if _is_a_fault(losses, caught):
        return _swallowed(state, contract, losses, caught)
    if losses.sent_calls < losses.calls:
        return None
    # A scorer's reply to a bad completion may lack the score too. But then equal completions would fare alike.
    split, chance = contract.twins.split_by(losses.defaults[0])
    is_sure = split >= _SPLIT_TWINS and chance >= max(losses.share / 2, _NOISE_OF_A_JUDGE)
    proof = message("swallowed.twins", sets=split) if is_sure else message("swallowed.may_be_the_answer")
    return _swallowed(state, contract, losses, caught, (message("swallowed.in_reply"), proof), is_sure)


def _costs_scores(losses: Losses[Caught], caught: Caught) -> bool:
    if losses.rollouts < _TRACED_ROLLOUTS or losses.errors < _EXCEPTIONS or losses.share < _ALARM_SHARE:
        return False
    return bool(losses.defaults) and (caught.fallback != "nothing" or losses.flat_calls == losses.calls)


def _is_a_fault(losses: Losses[Caught], caught: Caught) -> bool:
    text = f"{caught.type}: {caught.message}"
    if _OF_THE_SETUP.search(text):
        return True
    is_raised_on_purpose = caught.site is not None and caught.site.source.startswith("raise ")
    # Once for each completion, or once for each whole batch.
    is_always = losses.lost == losses.total and (losses.errors >= losses.total or losses.errors == losses.calls)
    return (
        is_always and losses.rollouts > _TRACED_ROLLOUTS and not (is_raised_on_purpose or _OF_THE_ANSWER.search(text))
    )


def _swallowed(
    state: LearningState,
    contract: Contract,
    losses: Losses[Caught],
    caught: Caught,
    more: tuple[Message, ...] = (),
    is_sure: bool = True,
) -> Verdict:
    missing = contract.missing.evidence if contract.missing else ()
    wording = Wording(
        message("swallowed.exception", name=contract.name, type=caught.type, value=_value(losses.defaults[0])),
        (
            _caught(contract, caught),
            message("swallowed.traced", lost=losses.lost, total=losses.total),
            *more,
            *(why_missing(each) for each in missing if repr(each.column) == caught.message),
        ),
        (message("swallowed.not_raised"),),
        (message("swallowed.check_reply" if more else "advice.reward_error_swallowed"),),
    )
    evidence = {
        "reward": contract.name,
        "exception": {"type": caught.type, "message": caught.message, "stack": listed(caught.frames)},
        "share": losses.share,
        "default": losses.defaults[0],
    }
    flat = state.rollouts.streaks.of(f"flat {contract.name}")
    step, ranks = min(losses.step, flat.first.step if flat else losses.step), tuple(sorted(losses.ranks))
    return verdict(
        "reward_error_swallowed", step, "reward", ranks, wording, evidence, site=caught.site, severity=graded(is_sure)
    )


def _caught(contract: Contract, caught: Caught) -> Message:
    place = site(Frame(caught.site.file, caught.site.line, caught.site.function) if caught.site else None)
    return message("swallowed.caught", name=contract.name, type=caught.type, text=caught.message, site=place)


def with_leads(found: Verdict, state: LearningState) -> Verdict:
    """Adds to a finding on flat rewards what may explain them, though it is often harmless."""
    names = found.evidence.get("rewards")
    if not isinstance(names, list):  # A finding on the series names only the function to blame.
        is_stuck = found.cause in ("constant_reward", "reward_hacking")
        names = [name for name in state.contracts if is_stuck and state.rollouts.streaks.of(f"flat {name}", _ROLLOUTS)]
    leads = []
    for contract in state.contracts.values():
        if contract.name not in names:
            continue
        if contract.missing:
            leads.append(
                message("contract.column_lead", name=contract.name, column=contract.missing.evidence[0].column)
            )
        for losses in contract.swallowed[:1]:
            if losses.evidence and losses.lost == losses.total:
                leads += _caught(contract, losses.evidence), message("swallowed.may_be_normal")
    if not leads:
        return found
    return found.with_reasons(*leads)
