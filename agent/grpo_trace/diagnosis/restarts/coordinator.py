"""Takes all nodes through a restart: each prepares, and none launches until all are ready for the same plan."""

import math

from msgspec.structs import replace

from grpo_trace.diagnosis.ignoring import is_ignored, unless_ignored
from grpo_trace.diagnosis.job_state import LOST_SECONDS, JobState, NodeState
from grpo_trace.diagnosis.restarts import decision
from grpo_trace.diagnosis.restarts.missing_nodes import most_restarts
from grpo_trace.diagnosis.tracker import Tracker
from grpo_trace_model.findings import Finding
from grpo_trace_model.restarts import Restart, RestartOrder, RestartPlan

_LONGEST_END_SECONDS = 120
# An order to kill names the folder for its evidence.
KILL_WITHOUT_A_FINDING = "kill"


class Coordinator:
    def __init__(self, job: JobState, tracker: Tracker) -> None:
        self.order: RestartOrder | None = None
        self.kill = ""
        """Like `Reply.kill`, for the commands that still run."""
        self._job, self._tracker = job, tracker
        self._is_own_plan = False
        self._since = math.inf
        """When we gave the present order."""
        self._failed_at = math.inf

    @property
    def is_under_way(self) -> bool:
        """What then happens to the job's processes is our doing, and is not judged."""
        job, order = self._job, self.order
        is_ordered = order is not None and order.action != "leave" and order.plan.restart.number > job.restarts.launch
        return is_ordered or bool(job.restarts.prepared or self._nodes_behind())

    def judge(self, kill: str) -> list[Finding]:
        """Updates the order, and returns the findings that have changed with it."""
        job, before = self._job, self.order
        if not most_restarts(job):
            return []
        if job.hub_lost:  # a part of the job decides no restart
            self.kill = kill or (KILL_WITHOUT_A_FINDING if job.restarts.prepared else "")
            return []
        if before and before.plan.restart.number <= job.restarts.launch and not self._nodes_behind():
            self.order, self.kill, self._is_own_plan = None, "", False
            self._failed_at = math.inf
        changed: list[Finding] = []
        order = self._next_order(kill, changed)
        if order and order != self.order:
            if self.order is None or order.action != self.order.action:
                self._since = job.now
            self.order = order
            if order.action != "prepare":
                changed += self._tracker.note_restart(order.plan.restart, job.now)
        return changed

    def _next_order(self, kill: str, changed: list[Finding]) -> RestartOrder | None:
        job, order = self._job, self.order
        if order and order.action == "leave":  # a node may have launched before it heard
            return self._leave(order.plan) if order.plan.restart.number <= job.restarts.launch else order
        if job.restarts.refused:
            return self._leave(RestartPlan(job.restarts.refused))
        if behind := self._nodes_behind():
            return self._catch_up(behind)
        if plan := self._plan():
            return self._carry_out(plan)
        if not job.restarts.is_off and decision.has_failed(job, kill):
            failure = decision.cause_of_failure(job, kill)
            self._failed_at = min(self._failed_at, job.now)
            if self._may_be_joined(failure, kill):
                return None
            if failure is None and (verdict := decision.failed_command(job)):
                failure = self._tracker.add(unless_ignored(verdict, job.ignored), job.now, job.attempt)
                changed.append(failure)
            if failure and is_ignored(failure) and not kill:
                return self._without_a_restart()
            return self._decide(failure, kill)
        if job.ended and decision.has_every_node(job):
            return self._without_a_restart()
        return None

    def _without_a_restart(self) -> RestartOrder:
        job = self._job
        return RestartOrder("leave", RestartPlan(Restart(job.restarts.launch + 1, 0, job.now, job.attempt + 1)))

    def _may_be_joined(self, failure: Finding | None, kill: str) -> bool:
        """A job can fail before all of its nodes have reached the hub. One that has to be ended cannot wait."""
        job = self._job
        if kill or decision.has_every_node(job) or job.now - self._failed_at > LOST_SECONDS:
            return False
        refusal = decision.decide(job, failure).restart.refusal
        return refusal == "not_on_every_node" and not decision.nodes_that_left(job)

    def _decide(self, failure: Finding | None, kill: str) -> RestartOrder:
        job = self._job
        plan = decision.decide(job, failure)
        is_hopeless = decision.ruinous_nan(job) is not None and plan.restart.refusal != "signal"
        if kill or is_hopeless or not plan.restart.refusal:
            self.kill = kill or plan.restart.finding or KILL_WITHOUT_A_FINDING
        self._is_own_plan = True
        return RestartOrder("leave" if plan.restart.refusal else "prepare", plan)

    def _plan(self) -> RestartPlan | None:
        """That of an earlier hub is kept as it is, since that hub may have told some node to launch by it."""
        job, order = self._job, self.order
        if order and order.action == "launch":
            return order.plan
        if order and self._is_own_plan:
            return decision.with_checkpoints(job, order.plan)
        latest = max(job.restarts.prepared.values(), key=lambda each: each.time, default=None)
        if latest:
            self.kill = latest.plan.restart.finding or KILL_WITHOUT_A_FINDING
        return latest.plan if latest else None

    def _carry_out(self, plan: RestartPlan) -> RestartOrder:
        job = self._job
        is_late = job.now - self._since > LOST_SECONDS and self.order is not None
        if left := decision.nodes_that_left(job):
            return self._leave(decision.refused(plan, "signal" if job.signalled else "node_left", left))
        if job.signalled:
            return self._leave(decision.refused(plan, "signal"))
        lost = [name for name, node in job.nodes.items() if job.now - node.heard > LOST_SECONDS]
        if lost or (len(job.nodes) < plan.node_count and is_late):
            return self._leave(decision.refused(plan, "node_lost", lost))
        running = [name for name, node in job.nodes.items() if not node.ended]
        if running and self.order and job.now - self._since > _LONGEST_END_SECONDS:
            return self._leave(decision.refused(plan, "not_ended", running))
        if self.order and self.order.action == "launch":
            return self.order
        ready = [each for each in job.restarts.prepared.values() if each.is_ready and each.plan == plan]
        if len(ready) < max(plan.node_count, len(job.nodes)):
            return RestartOrder("prepare", plan)
        kept_share = max((each.kept_share for each in ready if each.kept_share is not None), default=None)
        return RestartOrder("launch", replace(plan, restart=replace(plan.restart, kept_share=kept_share)))

    def _catch_up(self, behind: list[str]) -> RestartOrder:
        """Some nodes have launched. If the others cannot follow, none goes on."""
        job, order = self._job, self.order
        plan = job.restarts.made[job.restarts.launch].plan
        is_late = order is not None and order.action == "launch" and job.now - self._since > LOST_SECONDS
        if is_late or not set(behind).isdisjoint(decision.nodes_that_left(job)):
            return self._leave(decision.refused(plan, "signal" if job.signalled else "node_lost", behind))
        self.kill = ""
        return RestartOrder("launch", plan)

    def _leave(self, plan: RestartPlan) -> RestartOrder:
        job, restart = self._job, plan.restart
        if restart.number <= job.restarts.launch or job.restarts.prepared:
            self.kill = restart.finding or KILL_WITHOUT_A_FINDING
        return RestartOrder("leave", replace(plan, restart=replace(restart, number=job.restarts.launch + 1)))

    def _nodes_behind(self) -> list[str]:
        """Those that have yet to make the last restart. One that joined after it had no part in it."""
        job, restarts = self._job, self._job.restarts
        last = restarts.made.get(restarts.launch)
        if last is None or last.plan.node_count == 1:
            return []

        def is_waiting(name: str, node: NodeState) -> bool:
            if prepared := restarts.prepared.get(name):
                return prepared.plan.restart.number <= restarts.launch
            return node.ended is not None and (node.start is None or node.start.time < last.time)

        earlier = (pair for pair in job.nodes.items() if restarts.launches.get(pair[0], 0) < restarts.launch)
        return [name for name, node in earlier if is_waiting(name, node)]
