"""Takes the ranks' rollouts and updates, and keeps the job's. Each run in a log has a state of the same kind."""

import math
from collections import deque

from grpo_trace.diagnosis.gathering import InOrder
from grpo_trace.diagnosis.learning.batches import BatchHistory
from grpo_trace.diagnosis.learning.contracts import Contracts
from grpo_trace.diagnosis.learning.gradients import Gradients
from grpo_trace.diagnosis.learning.progress import progress_of
from grpo_trace.diagnosis.learning.rollouts import RolloutHistory, combine_rollout, rollout_of
from grpo_trace.diagnosis.learning.series import FEWEST_POINTS, KINDS, Series
from grpo_trace.diagnosis.learning.updates import UpdateHistory, combine_update
from grpo_trace.diagnosis.logs.curve import Curve, begins_again
from grpo_trace.diagnosis.verdict import Verdict
from grpo_trace_model.logs import LoggedStep, StepsLogged
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import ProcessSeen
from grpo_trace_model.signals import Rollout, RolloutSeen, Update, UpdateSeen

_COUNTS_KEPT = 2048
_RUNS_KEPT = 33
_LINES_BEFORE_THINNING = 20_000


class LearningState:
    def __init__(self) -> None:
        self._counts: dict[tuple[int, int | None], tuple[int, int, int]] = {}
        self._series = Series()
        self.logs: dict[tuple[str, bool], deque[LoggedRun]] = {}
        """By file, and apart for its history: a console and its `logging.jsonl` cover the same steps."""
        self.has_finished = False
        """It has run all of its steps, so what it has not learned, it never will."""
        self.outcome: Verdict | None = None
        """The latest verdict on the series, which outlasts a restart as the series does."""
        self.outcome_at: int | None = None
        """The step that it was worked out at. None makes it due."""
        self.at_the_limit: Verdict | None = None
        self._has_improved = False
        self._asked_at: int | None = None
        self._begin_attempt(0)

    @property
    def series(self) -> Series:
        """The one that reaches furthest, among those that are long enough to judge. A log has more than completions."""

        def worth(series: Series) -> tuple[int, int, int]:
            return min(len(series.reward), FEWEST_POINTS), series.reward.last_step, len(series.grad_norm)

        return max((*(run.series for run in self.last_runs), self._series), key=worth) if self.logs else self._series

    @property
    def last_runs(self) -> "list[LoggedRun]":
        return [runs[-1] for runs in self.logs.values()]

    @property
    def curves(self) -> list[Curve]:
        return [run.curve for run in self.last_runs]

    def has_improved(self) -> bool:
        """Whether the verdict on training was "improving" at any step at which this was asked."""
        step = self.series.reward.last_step
        if not self._has_improved and step != self._asked_at:
            self._asked_at, self._has_improved = step, progress_of(self.series).verdict == "improving"
        return self._has_improved

    def observe(self, observation: Observation) -> None:
        if type(observation) in KINDS:
            self._series.observe(observation)
        if isinstance(observation, (ProcessSeen, RolloutSeen, UpdateSeen)) and observation.attempt > self._attempt:
            self._begin_attempt(observation.attempt)
        self.batches.observe(observation)
        match observation:
            case RolloutSeen(rollout=rollout) if observation.attempt == self._attempt:
                if self._shares.add(rollout.number, rollout.ranks, observation.rank, rollout, observation.time):
                    self._release_rollouts(observation.time)
            case UpdateSeen(update=update) if observation.attempt == self._attempt:
                number = update.number or update.step
                if self._updates.add(number, update.ranks, observation.rank, update, observation.time):
                    self._release_updates(observation.time)
            case StepsLogged():
                self._add_lines(observation)

    def settle(self, now: float, is_over: bool) -> None:
        """Gives up on the shares that are overdue."""
        if is_over:
            self.outcome_at = None
        self._release_rollouts(math.inf if is_over else now)
        self._release_updates(math.inf if is_over else now)

    def count_groups(self, attempt: int, step: int | None) -> tuple[int, int, int]:
        """How many groups the step had, how many had equal rewards, and how many had identical completions."""
        return self._counts.get((attempt, step), (0, 0, 0))

    def _begin_attempt(self, attempt: int) -> None:
        self._attempt = attempt
        self._shares: InOrder[Rollout] = InOrder()
        self._updates: InOrder[Update] = InOrder()
        self.rollouts, self.updates = RolloutHistory(), UpdateHistory()
        self.batches, self.contracts, self.gradients = BatchHistory(), Contracts(), Gradients()

    def _add_lines(self, logged: StepsLogged) -> None:
        for line in logged.steps:
            runs = self._runs(logged.source, line)
            last = runs[-1].curve.last
            if last and begins_again(last.step, line.step):
                if line.step > runs[-1].first_step:
                    runs[-1].resume_at(line.step)
                else:
                    runs[-1].has_finished = line.follows_a_finish
                    runs.append(LoggedRun(runs[-1].number + 1))
            runs[-1].add(line)
        for line in logged.evaluations:
            self._runs(logged.source, line)[-1].series.add_logged_evaluation(line)

    def _runs(self, source: str, line: LoggedStep) -> "deque[LoggedRun]":
        key = source, line.is_history
        return self.logs.get(key) or self.logs.setdefault(key, deque([LoggedRun(1)], _RUNS_KEPT))

    def _release_rollouts(self, now: float) -> None:
        for shares, since in self._shares.release(now):
            rollout = combine_rollout(shares, since)
            self.rollouts.add(rollout)
            if rollout.groups:
                self._series.flat.add(rollout.step, rollout.flat / rollout.groups, rollout.groups)
            self.batches.add(shares)
            self.contracts.add(shares)
            before = self.count_groups(self._attempt, rollout.step)
            counts = before[0] + rollout.groups, before[1] + rollout.flat, before[2] + rollout.identical
            self._counts[self._attempt, rollout.step] = counts
            if len(self._counts) > _COUNTS_KEPT:
                del self._counts[next(iter(self._counts))]

    def _release_updates(self, now: float) -> None:
        for shares, _ in self._updates.release(now):
            job_update = combine_update(shares)
            earlier = (rollout for rollout in reversed(self.rollouts.recent) if rollout.step <= job_update.step)
            self.updates.add(job_update, next(earlier, None))
            sample = job_update.sample
            if job_update.advantage_size and sample.grad_norm is not None and sample.outcome == "applied":
                self.gradients.add(job_update.step, sample.grad_norm, flat_share=0)


class LoggedRun(LearningState):
    """A log's lines from one start of training to the next. A resume is no new start."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self.first_step = number, 0
        self.curve = Curve()

    def add(self, line: LoggedStep) -> None:
        before = self.curve.last
        if before and line.step <= before.step:
            return
        self.curve.add(line)
        self.first_step = self.first_step or line.step
        if self.curve.lines % (1 + self.curve.lines // _LINES_BEFORE_THINNING * 6):  # each point is a mean by then
            return
        self._series.add_logged(line)
        if line.spread is not None:
            self.rollouts.add(rollout_of(line, line.step - before.step if before else 1))
        if line.grad_norm is not None:
            self.gradients.add_logged(line, line.grad_norm, self.rollouts.widest_spread)

    def resume_at(self, step: int) -> None:
        self._series.resume_at(step)
        self._begin_attempt(0)
        self.curve = Curve()
