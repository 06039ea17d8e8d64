"""The first step with a NaN or infinity: where it began, and what became of the update."""

from dataclasses import dataclass, field

from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP
from grpo_trace.diagnosis.learning.rollouts import JobRollout
from grpo_trace.diagnosis.learning.state import LearningState
from grpo_trace.diagnosis.learning.updates import MASK_PADDING, Exponent, JobUpdate, NanEpisode
from grpo_trace.diagnosis.rules.learning.near_overflow import overflow_advice, reached
from grpo_trace.diagnosis.rules.learning.verdicts import verdict
from grpo_trace.diagnosis.verdict import Verdict, message, messages
from grpo_trace_model.findings import Message, Severity, Wording
from grpo_trace_model.signals import NonFinite, Site, Update

# Halving the loss scale so often takes it from 2^32 to 1.
_MOST_SCALED_DOWN = 40
_LOGPROBS = ("old_logprobs", "reference_logprobs", "policy_logprobs")
_EXPONENTIALS = ("ratio", "kl")
_STAGES = (("advantage",), *((name,) for name in _LOGPROBS), _EXPONENTIALS, ("loss",), ("gradient",))
_ORDER = {tensor: stage for stage, tensors in enumerate(_STAGES) for tensor in tensors}


def judge(state: LearningState) -> Verdict | None:
    episode = state.updates.episode
    if episode is None and (streak := state.updates.streaks.of("scaled_down", _MOST_SCALED_DOWN)):
        episode = NanEpisode(streak.last, None, streak.last.step, streak.length)
    if episode is None:
        return None
    first, sample = episode.first, episode.first.sample
    origin = _find_origin(first, episode.rollout)
    why = messages(
        _outcome(episode),
        message("nan.root_norm", norm=sample.grad_norm or 0.0, groups=sample.bad_groups) if sample.bad_groups else None,
        message("nan.hidden_loss") if first.has_bad_loss and not (sample.replicas or sample.logs_nan) else None,
    )
    advice = messages(
        message("nan.stop_now") if episode.ruined_at is not None else None,
        *origin.wording.advice,
        None if "stop-on-nan" in sample.guards or sample.outcome == "stopped" else message("nan.use_stop"),
    )
    evidence = {
        **origin.evidence,
        "outcome": sample.outcome,
        "update_applied": sample.outcome == "applied",
        "ruined_at": episode.ruined_at,
        "grad_norm": sample.grad_norm,
        "steps": episode.count,
    }
    if episode.ruined_at is not None or sample.outcome == "stopped":
        evidence[FIRST_BAD_STEP] = episode.ruined_at or episode.last_step
    wording = Wording(origin.wording.summary, origin.wording.why + why, origin.wording.ruled_out, advice)
    return verdict(
        origin.cause,
        first.step,
        origin.phase,
        origin.ranks,
        wording,
        evidence,
        site=origin.site,
        severity=_severity(episode),
        kind="numerics",
    )


def _outcome(episode: NanEpisode) -> Message:
    first = episode.first
    if episode.ruined_at == first.step:
        return message("nan.applied", step=first.step)
    if episode.ruined_at is not None:
        return message("nan.applied_later", step=episode.ruined_at)
    if not first.has_bad_gradient:
        return message("nan.gradient_finite")
    if first.sample.outcome == "zeroed":
        return message("nan.zeroed")
    if first.sample.outcome == "stopped":
        return message("nan.stopped" if "stop-on-nan" in first.sample.guards else "nan.stopped_by_trainer")
    return message("nan.skipped", count=episode.count)


def _severity(episode: NanEpisode) -> Severity:
    """A supervised batch whose labels are all masked has the loss 0/0, and does no harm."""
    first = episode.first
    if episode.ruined_at is not None or first.sample.outcome == "stopped":
        return "critical"
    return "warning" if first.is_grpo or first.has_bad_gradient else "info"


@dataclass(frozen=True)
class Origin:
    """The ranks and the tensor that were the first not to be finite."""

    cause: str
    ranks: tuple[int, ...]
    phase: str
    wording: Wording
    evidence: dict[str, object] = field(default_factory=dict)
    site: Site | None = None


def _find_origin(job_update: JobUpdate, rollout: JobRollout | None) -> Origin:
    firsts = {rank: entry for rank, update in job_update.non_finite_ranks.items() if (entry := _first_entry(update))}
    if not firsts:
        if job_update.sample.replicas and (ranks := _with_first_bad_block(job_update, None)):
            return _of_model(job_update, ranks, NonFinite("loss", 1))  # The last stage was ended before it reported.
        wording = Wording(
            message("nan.gradient_somewhere"), (), (message("nan.forward_finite"),), (message("nan.anomaly"),)
        )
        return Origin("non_finite_gradient", (), "backward", wording, {"tensor": "gradient"})
    moments = {rank: _moment(job_update.non_finite_ranks[rank], entry) for rank, entry in firsts.items()}
    earliest = min(moments.values())
    ranks = tuple(rank for rank, moment in moments.items() if moment == earliest)
    update, entry = job_update.non_finite_ranks[ranks[0]], firsts[ranks[0]]
    if entry.tensor == "advantage":
        return _of_advantage(ranks, rollout)
    if entry.tensor in _EXPONENTIALS:
        return _of_overflow(ranks, update, entry)
    if entry.tensor in _LOGPROBS or ((update.bad_block or update.bad_input) and entry.tensor == "loss"):
        if not update.replicas:
            return _of_model(job_update, ranks, entry)
        born_on = _with_first_bad_block(job_update, {job_update.non_finite_ranks[rank].replica for rank in ranks})
        if update.bad_input and not born_on:
            return _of_earlier_stage(ranks)
        return _of_model(job_update, born_on or ranks, entry)
    if entry.tensor == "loss":
        finite = message("nan.inputs_finite" if job_update.is_grpo else "nan.blocks_finite")
        wording = Wording(message("nan.loss", ranks=ranks), (), (finite,), (message("nan.mend_loss"),))
        return Origin("non_finite_loss", ranks, "forward", wording, {"tensor": "loss"})
    wording = Wording(
        message("nan.gradient", ranks=ranks), (), (message("nan.forward_finite"),), (message("nan.anomaly"),)
    )
    return Origin("non_finite_gradient", ranks, "backward", wording, {"tensor": "gradient"})


def _first_entry(update: Update) -> NonFinite | None:
    """The guard hides the policy's padding from the loss, but not from the backward pass."""
    is_guarded = MASK_PADDING in update.guards
    entries = (e for e in update.non_finite if e.real or not is_guarded or e.tensor == "policy_logprobs")
    if update.bad_output_gradient:  # Its own gradient has only followed a later stage's.
        entries = (entry for entry in entries if entry.tensor != "gradient")
    return min(entries, key=lambda entry: (entry.micro_step, _ORDER.get(entry.tensor, 0)), default=None)


def _moment(update: Update, entry: NonFinite) -> tuple[int, int, float]:
    """Under sequence parallelism a rank's NaN reaches its partners in a later block, or with the log-probs."""
    position = update.bad_block_position if update.bad_block else float("inf")
    if entry.tensor in _EXPONENTIALS:
        position = 0
    return entry.micro_step, _ORDER.get(entry.tensor, 0), position


def _with_first_bad_block(job_update: JobUpdate, replicas: set[int] | None) -> tuple[int, ...]:
    """In a pipeline a NaN shows in the last stage's log-probs, and was born in the stage whose input was finite."""
    positions = {
        rank: update.bad_block_position
        for rank, update in job_update.non_finite_ranks.items()
        if update.bad_block and (replicas is None or update.replica in replicas)
    }
    return tuple(rank for rank, position in positions.items() if position == min(positions.values()))


def _of_earlier_stage(ranks: tuple[int, ...]) -> Origin:
    wording = Wording(
        message("nan.earlier_stage", ranks=ranks),
        (message("nan.earlier_stage_why"),),
        (message("nan.not_overflow"),),
        (message("nan.use_stop_on_all"),),
    )
    return Origin("non_finite_block", (), "forward", wording, {"tensor": "policy_logprobs", "block": None})


def _is_everywhere(job_update: JobUpdate, ranks: tuple[int, ...]) -> bool:
    """The shards of one replica all work on the same batch."""
    updates = [job_update.non_finite_ranks[rank] for rank in ranks]
    if updates[0].replicas:
        return len({update.replica for update in updates}) == updates[0].replicas > 1
    return len(ranks) == len(job_update.ranks) > 1


def _place(entry: NonFinite) -> dict[str, object]:
    return {
        "tensor": entry.tensor,
        "position": "real" if entry.real else "padded",
        "real_positions": entry.real,
        "padded_positions": entry.padded,
        "micro_step": entry.micro_step,
    }


def _of_advantage(ranks: tuple[int, ...], rollout: JobRollout | None) -> Origin:
    function = next((each for each in rollout.functions if each.non_finite), None) if rollout else None
    if function is None:
        return _of_finite_rewards(ranks, rollout)
    culprits = tuple(function.non_finite) if rollout and rollout.ranks else ()
    wording = Wording(
        message("nan.reward", name=function.name, ranks=culprits),
        (message("nan.reward_spreads", ranks=ranks),),
        (message("nan.not_model"),),
        (message("nan.mend_reward"),),
    )
    evidence: dict[str, object] = {"tensor": "reward", "reward": function.name}
    return Origin("non_finite_reward", culprits, "reward", wording, evidence, function.site)


def _of_finite_rewards(ranks: tuple[int, ...], rollout: JobRollout | None) -> Origin:
    """A trainer keeps a reward of None as NaN, and some ways of scaling let that through."""
    summary, advice = message("nan.advantage", ranks=ranks), message("nan.mend_advantage")
    function = next((each for each in rollout.functions if each.unscored), None) if rollout else None
    if function is None:
        wording = Wording(summary, (), (message("nan.rewards_finite"), message("nan.not_model")), (advice,))
        return Origin("non_finite_advantage", ranks, "reward", wording, {"tensor": "advantage"})
    why = message("nan.unscored", name=function.name, count=function.unscored)
    wording = Wording(summary, (why,), (message("nan.not_model"),), (message("nan.mend_unscored"), advice))
    evidence: dict[str, object] = {"tensor": "advantage", "reward": function.name}
    return Origin("non_finite_advantage", ranks, "reward", wording, evidence, function.site)


def _of_overflow(ranks: tuple[int, ...], update: Update, entry: NonFinite) -> Origin:
    is_padded = not entry.real
    extremes = update.kl_log_ratio if entry.tensor == "kl" else update.policy_log_ratio
    value = extremes and (extremes.padded_high if is_padded else extremes.real_high)
    exponent = Exponent(value or float("inf"), update.overflows_at or 0.0, entry.tensor, is_padded, ranks[0])
    term = message(f"nan.term.{entry.tensor}")
    wording = Wording(
        message("nan.padding_overflow" if is_padded else "nan.real_overflow", term=term, ranks=ranks),
        messages(reached(exponent), message("nan.times_mask") if is_padded else None),
        (message("nan.inputs_finite"),),
        overflow_advice(entry.tensor, is_padded),
    )
    cause = "padding_overflow" if is_padded else "ratio_overflow"
    return Origin(cause, ranks, "forward", wording, {**_place(entry), "log_ratio": value, "limit": exponent.limit})


def _of_model(job_update: JobUpdate, ranks: tuple[int, ...], entry: NonFinite) -> Origin:
    update, is_everywhere = job_update.non_finite_ranks[ranks[0]], _is_everywhere(job_update, ranks)
    tensor, block = message(f"nan.tensor.{entry.tensor}"), update.bad_block
    why = []
    if entry.tensor != "loss":
        why.append(message("nan.positions", tensor=tensor, real=entry.real, padded=entry.padded))
    if block:
        cause, summary = "non_finite_block", message("nan.block", block=block, ranks=ranks)
        why.append(message("nan.block_is_first"))
    else:
        cause, summary = "non_finite_logprobs", message("nan.logprobs", tensor=tensor, ranks=ranks)
        why.append(message("nan.no_block"))
    if is_everywhere:
        why.append(message("nan.on_every_replica" if update.replicas else "nan.on_every_rank"))
    mend = "nan.mend_stage" if update.replicas else "nan.mend_model"
    advice = message("nan.check_weights" if is_everywhere else mend)
    wording = Wording(summary, tuple(why), (message("nan.not_overflow"),), (advice,))
    phase = "forward" if entry.tensor in ("policy_logprobs", "loss") else "logprobs"
    return Origin(cause, ranks, phase, wording, {**_place(entry), "block": block or None})
