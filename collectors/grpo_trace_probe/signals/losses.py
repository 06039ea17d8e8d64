"""The tensors of GRPO's loss, reduced to a few numbers for each micro-step."""

from __future__ import annotations

import math
import sys

from grpo_trace_probe import calls
from grpo_trace_probe.async_copy import HOST_COPIES
from grpo_trace_probe.hooks import argument
from grpo_trace_probe.signals import grpo
from grpo_trace_probe.signals.blocks import Pass
from grpo_trace_probe.signals.updates import UPDATES
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.wrapping import Arguments, Keywords

# ms-swift's bounds on the KL term's exponent and value, where it has them.
_KL_EXPONENT, _KL_VALUE = 20, 10
_EXPONENTS = {"ratio": "policy_log_ratio", "kl": "kl_log_ratio"}
_RANGE_NAMES = {**_EXPONENTS, "advantage": "advantage"}


class Loss(Hook):
    """Holds the batch while its loss is computed."""

    batch: grpo.Batch | None = None

    def begin(self, args: Arguments, kwargs: Keywords) -> bool | None:
        if calls.is_inside(b"evaluate"):
            return None
        self.batch = grpo.Batch(args, kwargs)
        return True

    def end(self, state: object, result: object) -> None:
        self.batch = None

    def fail(self, state: object, error: BaseException) -> None:
        self.batch = None


class Logprobs(Hook):
    """Inside the loss these are the policy's. Outside it they are the old or the reference ones, for later steps."""

    def begin(self, args: Arguments, kwargs: Keywords) -> grpo.Batch | Pass | None:
        if LOSS.batch is not None or calls.is_inside(b"evaluate", b"forward"):
            return LOSS.batch
        return Pass(argument(args, kwargs, 1, "model"))

    def end(self, state: grpo.Batch | Pass, result: Any) -> None:
        if isinstance(state, Pass):
            state.finish(UPDATES.step.bad_block)
            return
        LOSS.batch = None
        policy, entropies = result[:2] if isinstance(result, tuple) else (result, None)
        with sys.modules["torch"].no_grad():
            reduce_loss(state, policy, entropies, UPDATES.step.micro_steps)

    def fail(self, state: grpo.Batch | Pass, error: BaseException) -> None:
        if isinstance(state, Pass):
            state.abandon()


def reduce_loss(batch: grpo.Batch, policy: Any, entropies: Any, micro_step: int) -> None:
    """All rows are stacked, so that the number of kernels is small and fixed.

    Their extremes show whether any value is not finite. Only then are such values counted, from a copy on the host.
    """
    torch = sys.modules["torch"]
    real = batch.real_tokens()
    checked, averaged = _rows_of(batch, policy, entropies)
    limit = math.log(torch.finfo(checked["ratio"].dtype).max)
    rows = torch.stack([*checked.values(), *averaged.values(), real]).float()
    padded = ~real
    sums = rows.masked_fill(padded, 0).sum((1, 2))
    step, unbounded = UPDATES.step, batch.unbounded_terms()
    step.fields.update(overflows_at=limit, unbounded=unbounded)
    names, means, ranged = list(checked), list(averaged), rows[: len(checked)]
    left_out = torch.stack([padded, real]).unsqueeze(1)
    lows = ranged.masked_fill(left_out, math.inf).amin((2, 3))
    highs = ranged.masked_fill(left_out, -math.inf).amax((2, 3))

    def use(values: list[float], rows_on_host: Any) -> None:
        count = len(names)
        *totals, tokens = values[4 * count :]
        step.add("surprise", -totals[names.index("policy_logprobs")], tokens)
        for name, total in zip(means, totals[count:]):
            step.add(name, total, tokens)
        for place, name in enumerate(names):
            real_low, padded_low, real_high, padded_high = values[place : 4 * count : count]
            highest = [-real_low, real_high, -padded_low, padded_high]
            is_finite = all(value < math.inf for value in highest)
            if not is_finite:
                highest = _highest_numbers(rows_on_host[place], rows_on_host[-1].bool())
            if name in _RANGE_NAMES:
                step.widen(_RANGE_NAMES[name], highest)
            if name in unbounded and max(highest[1::2]) > limit:
                step.count_non_finite(name, micro_step, *_counts(rows_on_host[place] > limit, rows_on_host[-1]))
            elif not is_finite and name not in _EXPONENTS:
                step.count_non_finite(name, micro_step, *_counts(~rows_on_host[place].isfinite(), rows_on_host[-1]))

    HOST_COPIES.read(torch.cat([lows.view(-1), highs.view(-1), sums]), use, beside=rows)


def _rows_of(batch: grpo.Batch, policy: Any, entropies: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that must be finite, in the order in which the trainer computes them, and those that give a mean."""
    old, reference = batch.fields.get("old_per_token_logps"), batch.fields.get("ref_per_token_logps")
    engine, before = batch.engine_logprobs(), policy if old is None else old
    checked = {
        "advantage": batch.fields["advantages"].reshape(policy.size(0), -1).expand_as(policy),
        "old_logprobs": old,
        "reference_logprobs": reference,
        "policy_logprobs": policy,
        "ratio": policy - before,
    }
    averaged = {"advantage_size": checked["advantage"].abs(), "entropy": entropies}
    if reference is not None:
        checked["kl"] = reference - policy
        averaged["kl"] = _kl(checked["kl"].float(), batch.clamps_kl())
    if engine is not None:
        averaged["rollout_gap"] = (before - engine).abs()
        averaged["reference_gap"] = None if reference is None else (reference - engine).abs()
    return _present(checked), _present(averaged)


def _present(rows: dict[str, Any]) -> dict[str, Any]:
    return {name: row for name, row in rows.items() if row is not None}


def _highest_numbers(row: Any, real: Any) -> list[float]:
    """As `Step.widen` takes them, without the NaNs."""
    is_number = ~row.isnan()
    places = real & is_number, ~real & is_number
    return [signed.masked_fill(~place, -math.inf).max().item() for place in places for signed in (-row, row)]


def _counts(is_bad: Any, real: Any) -> tuple[int, int]:
    """At real tokens, and at padding."""
    at_real = int((is_bad & real.bool()).sum())
    return at_real, int(is_bad.sum()) - at_real


def _kl(exponent: Any, is_clamped: bool) -> Any:
    if not is_clamped:
        return exponent.expm1() - exponent
    exponent = exponent.clamp(-_KL_EXPONENT, _KL_EXPONENT)
    return (exponent.expm1() - exponent).clamp(max=_KL_VALUE)


LOSS = Loss()
LOGPROBS = Logprobs()
