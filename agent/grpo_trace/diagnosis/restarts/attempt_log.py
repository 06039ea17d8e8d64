"""A run's attempts, whoever restarted it: which steps each trained, and how much of that was kept.

Observations may come in any order, as they do when a stored run is read node after node.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import JobEnded, NodeStarted, ProcessEnded, ProcessSeen, StepDigest
from grpo_trace_model.restarts import JobRestarted, Restart, RestartRefused, Resumption

KINDS = (NodeStarted, ProcessSeen, ProcessEnded, StepDigest, JobEnded, JobRestarted, RestartRefused)
_STEPS_KEPT = 2048


@dataclass
class _Attempt:
    began: float = math.inf
    restart: Restart | None = None
    """None unless `--restarts` began it."""
    exit_codes: set[int] = field(default_factory=set)
    starts: dict[int, float] = field(default_factory=dict)
    """When its steps began. Of a long run only some are kept, always with the first and the last."""
    first_step: int = 0
    last_step: int = 0
    until: float = 0.0

    def add(self, step: int, digest: StepDigest) -> None:
        self.starts[step] = min(digest.start, self.starts.get(step, math.inf))
        self.first_step, self.last_step = min(self.first_step or step, step), max(self.last_step, step)
        self.until = max(self.until, digest.time)
        if len(self.starts) > _STEPS_KEPT:
            self.starts = {step: self.starts[step] for step in (*sorted(self.starts)[::2], self.last_step)}

    def seconds_before(self, step: float) -> float:
        """Of training, up to the beginning of that step."""
        if step <= self.first_step or not self.starts:
            return 0.0
        if step > self.last_step:
            return self.until - self.starts[self.first_step]
        steps = sorted(self.starts)
        place = bisect_left(steps, step)
        before, after = steps[place - 1], steps[place]
        pace = (self.starts[after] - self.starts[before]) / (after - before)
        return self.starts[before] + pace * (step - before) - self.starts[self.first_step]


class AttemptLog:
    def __init__(self) -> None:
        self.refused: Restart | None = None
        self._attempts: defaultdict[int, _Attempt] = defaultdict(_Attempt)
        self._ranks: dict[tuple[str, int], int] = {}
        """The attempt of each whose end is not known yet."""
        self._began, self._has_failed = math.inf, False

    def observe(self, node: str, observation: Observation) -> None:
        match observation:
            case StepDigest(step=int(step)) if step > 0:
                self._attempts[observation.attempt].add(step, observation)
            case NodeStarted():
                self._began = min(self._began, observation.time)
            case ProcessSeen() if observation.rank is not None:
                self._ranks[node, observation.pid] = observation.attempt
                self._begin(observation.attempt, observation.time)
            case ProcessEnded(code=int(code)) if (node, observation.pid) in self._ranks:
                self._attempts[self._ranks.pop((node, observation.pid))].exit_codes.add(code)
            case JobEnded(may_restart=False):
                self._has_failed |= observation.killed or bool(observation.code)
            case JobRestarted(plan=plan):
                self._begin(plan.restart.attempt, observation.time).restart = plan.restart
            case RestartRefused():
                self.refused = self.refused or observation.restart

    def first_lost_steps(self, last: Restart | None = None) -> dict[int, float]:
        """By attempt, the step from which its training was given up. `last` is the decision at the last one's end."""
        resumed_at = _step_after(last) if last and last.refusal != "finished" else math.inf
        is_followed_by_restart, lost = last is not None, {}
        for number, attempt in sorted(self._attempts.items(), reverse=True):
            has_finished = attempt.exit_codes == {0} and not is_followed_by_restart  # a script's next job follows
            lost[number] = math.inf if has_finished else resumed_at
            if attempt.first_step:
                resumed_at = min(lost[number], attempt.first_step)
            elif attempt.restart:
                resumed_at = min(resumed_at, _step_after(attempt.restart))
            is_followed_by_restart = attempt.restart is not None
        return lost

    def kept_share(self, now: float, pending: Restart | None = None) -> float | None:
        """Of the wall time until now. None where no step was seen."""
        if now <= self._began or not any(attempt.starts for attempt in self._attempts.values()):
            return None
        lost, last = self.first_lost_steps(pending or self.refused), max(self._attempts)
        if self._has_failed and self._attempts[last].exit_codes != {0}:
            lost[last] = min(lost[last], self._attempts[last].last_step)
        kept = sum(self._attempts[number].seconds_before(step) for number, step in lost.items())
        return round(min(kept / (now - self._began), 1.0), 3)

    def resumptions(self) -> list[Resumption]:
        """Without the attempts that are only a script's next job."""
        lost, found, reached = self.first_lost_steps(), [], 0.0
        for (earlier, before), (number, attempt) in pairwise(sorted(self._attempts.items())):
            restart = attempt.restart
            if restart is None and before.exit_codes <= {0}:
                continue
            first = attempt.first_step or (_step_after(restart) if restart else lost[earlier])
            reached = before.last_step or reached  # one that failed to start has lost what it was handed
            found.append(
                Resumption(
                    attempt=number,
                    time=min(attempt.began, attempt.starts.get(attempt.first_step, math.inf)),
                    by="grpo-trace" if restart else "launcher",
                    cause=restart.cause if restart else "unknown",
                    finding=restart.finding if restart else "",
                    failed_at=(restart.step if restart else None) or before.last_step or None,
                    from_step=int(first) - 1 if first < math.inf else None,
                    checkpoint=restart.checkpoint.path if restart and restart.checkpoint else None,
                    lost_steps=int(max(reached - first, 0)),
                )
            )
            reached = first if first < math.inf else 0
        return found

    def _begin(self, number: int, time: float) -> _Attempt:
        self._attempts.setdefault(0, _Attempt())
        attempt = self._attempts[number]
        attempt.began = min(attempt.began, time)
        return attempt


def _step_after(restart: Restart) -> int:
    return (restart.checkpoint.step or 0) + 1 if restart.checkpoint else 1
