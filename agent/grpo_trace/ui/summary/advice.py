"""Why a step is slow: what could be changed, and how many seconds of a normal step each change would save.

Ranks wait for the slowest, so a saving is counted on the slowest rank of each step. Each is for that change alone.
"""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import median
from typing import Literal

from grpo_trace import frameworks
from grpo_trace.diagnosis.marks import OUR_PHASES
from grpo_trace.diagnosis.verdict import message
from grpo_trace.i18n import sentences, tr
from grpo_trace.ui.summary.curves import Curve
from grpo_trace.ui.summary.figures import Advice, RoleTimes
from grpo_trace.ui.summary.step_spreads import PhaseSpread, ScorerSpread
from grpo_trace.ui.summary.step_times import StepTimes
from grpo_trace_model.findings import Message
from grpo_trace_model.observations import LATE_FACTOR
from grpo_trace_model.phases import BETWEEN_PHASES, IDLE

_WORTH_ADVICE = 0.03
"""Of a step."""
_MOST_ADVICE = 5
_NEARLY_ALL, _MOST, _FEW = 0.95, 0.8, 0.1
_FEWEST_STEPS, _FEWEST_FOR_A_SPIKE = 8, 3
_PERIODIC = ("checkpoint", "evaluate", "log")
# In these one rank often works for all, which is no imbalance.
_LED_BY_ONE = (*_PERIODIC, "weight_sync", IDLE)
_LENGTH_QUANTILES = (0.99, 0.95, 0.9, 0.8)
# A limit on the length must save this much of the rollout's time, and twice the share of completions that it cuts.
_LONG_TAIL_SHARE, _PRICE_OF_A_CUT = 0.1, 2

Basis = Literal["about", "at_most", "halved"]
_Values = dict[str, str | int | float | Message]


@dataclass(frozen=True)
class Setting:
    """What the advice needs to know of a run, beside its steps."""

    versions: Mapping[str, str]
    uses_server: bool
    has_roles: bool
    longest: Curve
    """The completions' lengths."""
    lengths: Counter[int]


@dataclass(frozen=True)
class _Saving:
    topic: str
    phase: str
    seconds: float
    """Over all normal steps."""
    basis: Basis
    values: _Values = field(default_factory=dict)


def without_advice(times: RoleTimes) -> str:
    longest = times.phases[0]
    key = "page.advice.none_between" if longest.phase == BETWEEN_PHASES else "page.advice.none"
    return tr(key, least=_WORTH_ADVICE, phase=longest.phase, share=longest.share)


def advise(roles: Mapping[str | None, StepTimes], setting: Setting) -> list[Advice]:
    """The first role leads the steps. The largest saving comes first."""
    trainer = frameworks.trainer_among(setting.versions)
    flags = trainer.flags.for_cost if trainer else {}
    step_seconds = next((times.seconds_a_step() for times in roles.values()), None)
    if not step_seconds:
        return []
    advice = []
    for number, (role, times) in enumerate(roles.items()):
        steps = _Steps(times, setting, step_seconds)
        for saving in steps.savings(leads=number == 0):
            seconds = min(saving.seconds / steps.count, step_seconds)
            share = seconds / step_seconds
            # Another role's work may overlap with the leader's.
            basis = "at_most" if number and saving.basis == "about" else saving.basis
            words = [
                Message(f"page.advice.{saving.topic}", {**saving.values}),
                message(f"page.saving.{basis}", seconds=seconds),
            ]
            about = round(seconds, 4), round(share, 4), basis, sentences(words), flags.get(saving.topic, "").split()
            advice.append(Advice(saving.topic, role, saving.phase, *about))
    worthwhile = (each for each in advice if each.share >= _WORTH_ADVICE)
    return sorted(worthwhile, key=lambda each: -each.seconds)[:_MOST_ADVICE]


class _Steps:
    """One role's normal steps."""

    def __init__(self, times: StepTimes, setting: Setting, step_seconds: float) -> None:
        self._times, self._setting = times, setting
        self._steps = times.normal_steps()
        self.count = len(self._steps)
        self._least = _WORTH_ADVICE * step_seconds * self.count
        self._phases: dict[str, list[tuple[PhaseSpread, int]]] = defaultdict(list)
        """With the number of ranks, for each step that has the phase."""
        self._scorers: dict[str, list[ScorerSpread]] = defaultdict(list)
        for step in self._steps.values():
            for name, phase in step.phases.items():
                self._phases[name].append((phase, step.ranks))
            for endpoint, scorer in step.scorers.items():
                self._scorers[endpoint].append(scorer)

    def savings(self, leads: bool) -> list[_Saving]:
        if not self.count:
            return []
        found = [*self._of_scorers(), *self._of_rewards()]
        if leads:
            found += [*self._of_rollouts(), *self._of_periodic_phases(), *self._of_other_phases()]
        # A slow tail makes the ranks uneven too. The tail is the cause.
        tails = {each.phase for each in found if each.topic.endswith("_tail") and each.seconds >= self._least}
        transfers = sorted(self._of_transfers(), key=lambda each: -each.seconds)
        return [*found, *self._of_uneven_ranks(tails), *transfers[:1]]

    def _slowest(self, phase: str) -> float:
        return sum(spread.highest for spread, _ in self._phases.get(phase, ()))

    def _halved(self, topic: str, phase: str, seconds: float, /, **values: str | Message) -> _Saving:
        return _Saving(topic, phase, seconds / 2, "halved", {"seconds": seconds / self.count, **values})

    def _of_scorers(self) -> Iterator[_Saving]:
        for endpoint, steps in self._scorers.items():
            if endpoint.endswith(frameworks.ROLLOUT_ROUTES):
                continue
            busy = sum(step.busy for step in steps)
            serial = busy - sum(step.if_together for step in steps)
            tail = busy - sum(step.if_on_time for step in steps)
            yield _Saving("scorer_serial", "reward", serial, "about", {"endpoint": endpoint})
            values: _Values = {
                "endpoint": endpoint,
                "late": sum(step.late for step in steps),
                "count": sum(step.count for step in steps),
                "factor": LATE_FACTOR,
                "usual": median([step.usual for step in steps if step.usual] or [0.0]),
            }
            yield _Saving("scorer_tail", "reward", tail, "about", values)
            if max(serial, tail) < busy / 2:
                yield self._halved("scorer", "reward", busy, endpoint=endpoint)

    def _of_rewards(self) -> Iterator[_Saving]:
        """The part of the phase that is no wait for a scorer."""
        slowest = self._slowest("reward")
        in_requests = sum(step.busy for steps in self._scorers.values() for step in steps)
        if not self._scorers:
            # Only the sum of the requests' times is known, and not how they overlapped.
            requests = sorted(self._times.request_seconds.items(), key=lambda pair: -pair[1])
            scorers = [each for each in requests if not each[0].endswith(frameworks.ROLLOUT_ROUTES)]
            if scorers and scorers[0][1] > sum(spread.own for spread, _ in self._phases.get("reward", ())) / 2:
                yield self._halved("scorer", "reward", slowest, endpoint=scorers[0][0])
                return
        yield self._halved("reward", "reward", slowest - in_requests)

    def _of_rollouts(self) -> Iterator[_Saving]:
        setting, rollout = self._setting, self._slowest("rollout")
        if not rollout:
            return
        yield from self._of_long_tail(rollout)
        if setting.uses_server:
            training = sum(step.seconds for step in self._steps.values()) - rollout
            yield _Saving("server", "rollout", min(rollout, training), "at_most", {"seconds": rollout / self.count})
        has_engine = any(each.distribution in setting.versions for each in frameworks.ENGINES)
        is_elsewhere = setting.uses_server or setting.has_roles
        yield self._halved("engine" if has_engine or is_elsewhere else "no_engine", "rollout", rollout)

    def _of_long_tail(self, total: float) -> Iterator[_Saving]:
        """A batch is generated token by token until its longest completion ends. The prompt's share is not known."""
        rollouts = []
        for (attempt, number), step in self._steps.items():
            lengths = self._setting.longest.spreads.get(number)
            if lengths and lengths.attempt == attempt and lengths.high > 0 and "rollout" in step.phases:
                rollouts.append((step.phases["rollout"].highest, lengths.high))
        if not rollouts:
            return
        choices = []
        for quantile in _LENGTH_QUANTILES:
            limit, cut = _quantile(self._setting.lengths, quantile)
            saved = sum(seconds * max(1 - limit / longest, 0.0) for seconds, longest in rollouts)
            choices.append((saved / total - _PRICE_OF_A_CUT * cut, saved, limit, cut))
        worth, saved, limit, cut = max(choices)
        if worth >= _LONG_TAIL_SHARE:
            values: _Values = {
                "usual": _quantile(self._setting.lengths, 0.5)[0],
                "longest": round(sum(longest for _, longest in rollouts) / len(rollouts)),
                "limit": limit,
                "cut": cut,
            }
            yield _Saving("long_tail", "rollout", saved, "about", values)

    def _of_periodic_phases(self) -> Iterator[_Saving]:
        """At half the rate. The last one stays, since a trainer ends with it."""
        for phase in _PERIODIC:
            steps = self._phases.get(phase, ())
            passes = [max(each.highest, (each.own + each.waited) / ranks) for each, ranks in steps]
            if passes:
                mean = sum(passes) / len(passes)
                values: _Values = {"count": len(passes), "seconds": mean}
                yield _Saving(phase, phase, len(passes) // 2 * mean, "about", values)

    def _of_other_phases(self) -> Iterator[_Saving]:
        for phase in ("tool", "weight_sync", "offload"):
            yield self._halved(phase, phase, self._slowest(phase))
        for phase in ("dataset", "resample", IDLE):
            seconds = self._slowest(phase)
            yield _Saving(phase, phase, seconds, "at_most", {"seconds": seconds / self.count})
        for phase in sorted(self._phases.keys() - OUR_PHASES - {BETWEEN_PHASES, IDLE}):
            yield self._halved("mark", phase, self._slowest(phase), phase=phase)

    def _of_uneven_ranks(self, explained: set[str]) -> Iterator[_Saving]:
        """By where the work differs. The others often wait for it only in the next phase."""
        ranks = max(step.ranks for step in self._steps.values())
        waited = sum(each.waited / count for steps in self._phases.values() for each, count in steps)
        if ranks == 1 or not waited:
            return
        most = waited * ranks / (ranks - 1)
        left_out = {*_LED_BY_ONE, *explained, *(["rollout"] if self._setting.uses_server else [])}
        by_rank: dict[int, list[tuple[float, str, int, int]]] = defaultdict(list)
        uneven: dict[str, float] = {}
        for phase in sorted(self._phases.keys() - left_out):
            steps = self._phases[phase]
            excess = sum(each.highest - each.own / count for each, count in steps)
            if spike := self._spike(phase, excess, most):
                yield spike
            elif slowest := _always_slowest([each for each, _ in steps], excess):
                rank, lead, count = slowest
                by_rank[rank].append((lead, phase, count, len(steps)))
            else:
                uneven[phase] = excess
        for rank, leads in by_rank.items():
            _, phase, count, among = max(leads)
            seconds = min(sum(lead[0] for lead in leads), most)
            values: _Values = {"where": _where(phase), "rank": rank, "count": count, "steps": among}
            yield _Saving("one_rank", phase, seconds, "about", values)
        if uneven:
            phase = max(uneven, key=uneven.__getitem__)
            yield _Saving("uneven", phase, min(uneven[phase], waited), "at_most", {"where": _where(phase)})

    def _spike(self, phase: str, excess: float, most: float) -> _Saving | None:
        """Most of the imbalance is in a few steps, so a change to every step would not help."""
        spreads = [(number, step) for (_, number), step in self._steps.items() if phase in step.phases]
        spreads.sort(key=lambda pair: pair[1].phases[phase].own / pair[1].ranks - pair[1].phases[phase].highest)
        few = [(number, step.phases[phase], step.ranks) for number, step in spreads[: math.ceil(len(spreads) * _FEW)]]
        in_few = sum(each.highest - each.own / ranks for _, each, ranks in few)
        if len(spreads) < _FEWEST_FOR_A_SPIKE or in_few <= _MOST * excess:
            return None
        number, worst, _ = few[0]
        values: _Values = {"where": _where(phase), "step": number, "rank": worst.highest_rank, "seconds": worst.highest}
        return _Saving(
            "spike", phase, min(sum(each.highest - each.second for _, each, _ in few), most), "about", values
        )

    def _of_transfers(self) -> Iterator[_Saving]:
        """What even the last rank to arrive waits is no other rank's doing."""
        for phase, steps in self._phases.items():
            by_all = sum(each.least_waited for each, _ in steps)
            if phase not in _PERIODIC and by_all > sum(each.waited / ranks for each, ranks in steps) / 2:
                yield self._halved("transfer", phase, by_all, where=_where(phase))


def _always_slowest(steps: list[PhaseSpread], excess: float) -> tuple[int, float, int] | None:
    """A rank, its lead over the next slowest, and in how many steps. By seconds, since it may have slowed down late."""
    leads: dict[int, list[float]] = defaultdict(list)
    for each in steps:
        leads[each.highest_rank].append(each.highest - each.second)
    rank = max(leads, key=lambda rank: sum(leads[rank]))
    lead, count = sum(leads[rank]), len(leads[rank])
    share = _MOST if count >= _MOST * len(steps) else _NEARLY_ALL
    if count >= _FEWEST_STEPS and lead >= max(share * sum(map(sum, leads.values())), excess / 2):
        return rank, lead, count
    return None


def _where(phase: str) -> Message:
    return message("page.advice.between" if phase == BETWEEN_PHASES else "page.advice.in_phase", phase=phase)


def _quantile(counts: Counter[int], quantile: float) -> tuple[int, float]:
    """With the share of values above it."""
    values = sorted(counts)
    below = list(accumulate(counts[value] for value in values))
    place = bisect_left(below, quantile * below[-1])
    return values[place], 1 - below[place] / below[-1]
