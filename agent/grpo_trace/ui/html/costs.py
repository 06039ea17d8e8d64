"""Where an ordinary step's time goes, how much of it leaves the GPUs idle, and what could be done about it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from grpo_trace import frameworks
from grpo_trace.diagnosis.verdict import message
from grpo_trace.i18n import tr
from grpo_trace.ui.html.steps import SHUTDOWN, StepTimes
from grpo_trace.ui.summary.figures import BETWEEN_PHASES, IDLE, RankSummary, RunSummary, Seconds

_OFF_THE_GPU = {"reward", "tool", "dataset", "checkpoint", "log"}
_WORTH_ADVICE = 0.05
_MOST_ADVICE = 4
_ALWAYS_THE_SAME, _FEWEST_STEPS = 0.8, 8
_ADVISED_PHASES = {*_OFF_THE_GPU, "rollout", "evaluate", "weight_sync", "offload", "resample"}


@dataclass(frozen=True)
class Cost:
    """Seconds are summed over all ranks."""

    phase: str
    own: float
    waited: float
    idle: float


@dataclass(frozen=True)
class Advice:
    share: float
    text: str
    flags: list[str]


@dataclass(frozen=True)
class Costs:
    phases: list[Cost]
    """The longest first."""
    passes: int
    """How many steps, or start-ups, of single ranks they are the sums of."""

    @property
    def total(self) -> float:
        return sum(cost.own + cost.waited for cost in self.phases)

    @property
    def idle(self) -> float:
        return sum(cost.idle for cost in self.phases)

    @property
    def waited(self) -> float:
        return sum(cost.waited for cost in self.phases)


@dataclass(frozen=True)
class RoleCosts:
    role: str | None
    ranks: int
    steps: Costs
    start_up: Costs
    interrupted: float
    """The seconds of all its ranks in steps that a stall or crash broke into."""
    advice: list[Advice]


def of_role(run: RunSummary, role: str | None, ranks: list[RankSummary], steps: StepTimes) -> RoleCosts:
    sums = _summed(rank.phases for rank in ranks)
    for phase, seconds in steps.interrupted.items():
        sums[phase].add(-seconds.own, -seconds.waited)
    sums.pop(SHUTDOWN, None)
    idle = {*_OFF_THE_GPU, IDLE}
    if _uses_a_server(run):
        idle.add("rollout")
    in_steps = Costs(_costs(sums, idle) if steps.passes else [], steps.passes)
    started = [rank.startup for rank in ranks if rank.startup]
    start_up = Costs(_costs(_summed(started), set()), len(started))
    return RoleCosts(role, len(ranks), in_steps, start_up, steps.lost_seconds, _advise(run, steps, in_steps))


def _advise(run: RunSummary, steps: StepTimes, costs: Costs) -> list[Advice]:
    trainer = frameworks.trainer_among(run.environment.versions)
    flags = trainer.flags.for_cost if trainer else {}
    advice = [
        Advice(share, text, flags.get(topic, "").split())
        for share, topic, text in (*_advice_on_waits(steps, costs), *_advice_on_work(run, costs))
        if share >= _WORTH_ADVICE
    ]
    return sorted(advice, key=lambda each: -each.share)[:_MOST_ADVICE]


def _advice_on_waits(steps: StepTimes, costs: Costs) -> Iterator[tuple[float, str, str]]:
    """On the phase with the most waiting. What even the last rank to arrive waits there is no other rank's doing."""
    work = steps.work.spreads
    if not (costs.waited and work):
        return
    longest = max(costs.phases, key=lambda cost: cost.waited)
    share, phase = longest.waited / costs.total, longest.phase
    where = message("page.advice.between" if phase == BETWEEN_PHASES else "page.advice.in_phase", phase=phase)
    waits = steps.waits[phase].spreads
    by_all = sum(wait.low * wait.weight for step, wait in waits.items() if wait.weight == work[step].weight)
    [(rank, count)] = Counter(spread.high_rank or 0 for spread in work.values()).most_common(1)
    if by_all > longest.waited / 2:
        yield share, "", tr("page.advice.transfer", where=where)
    elif count >= max(_ALWAYS_THE_SAME * len(work), _FEWEST_STEPS):
        yield share, "", tr("page.advice.one_rank", where=where, rank=rank, count=count, steps=len(work))
    elif max(costs.phases, key=lambda cost: cost.own).phase == "rollout" and phase in ("rollout", "reward"):
        yield share, "long_tail", tr("page.advice.long_tail", where=where)
    else:
        yield share, "", tr("page.advice.uneven", where=where)


def _advice_on_work(run: RunSummary, costs: Costs) -> Iterator[tuple[float, str, str]]:
    scorers = [each for each in run.requests if not each.endpoint.endswith(frameworks.ROLLOUT_ROUTES)]
    for cost in costs.phases:
        topic = cost.phase
        if topic == "rollout" and _uses_a_server(run):
            topic = "server"
        elif topic == "rollout":
            has_engine = any(engine.distribution in run.environment.versions for engine in frameworks.ENGINES)
            topic = "engine" if has_engine else "no_engine"
        elif topic == "reward" and sum(each.seconds for each in scorers) > cost.own / 2:
            topic = "scorer"
        if cost.phase in _ADVISED_PHASES:
            yield cost.own / costs.total, topic, tr(f"page.advice.{topic}")


def _uses_a_server(run: RunSummary) -> bool:
    return any(each.endpoint.endswith(frameworks.ROLLOUT_ROUTES) for each in run.requests)


def _summed(by_rank: Iterable[Mapping[str, Seconds]]) -> dict[str, Seconds]:
    sums: dict[str, Seconds] = defaultdict(Seconds)
    for phases in by_rank:
        for phase, seconds in phases.items():
            sums[phase].add(seconds.own, seconds.waited)
    return sums


def _costs(sums: Mapping[str, Seconds], idle: set[str]) -> list[Cost]:
    costs = []
    for phase, seconds in sums.items():
        own, waited = (max(round(each, 3), 0.0) for each in (seconds.own, seconds.waited))
        if own or waited:
            costs.append(Cost(phase, own, waited, waited + own * (phase in idle)))
    return sorted(costs, key=lambda cost: -cost.own - cost.waited)
