"""The node's part of `--restarts`: it follows the orders, and says when this node is ready for the next launch."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from msgspec.structs import replace

from grpo_trace.agent.restart_waits import GpuMemory, Ports, Servers, ServerWatch, origin_of
from grpo_trace.agent.supervisor.relaunching import RestartFiles
from grpo_trace.cluster.address import is_this_machine
from grpo_trace.console import say
from grpo_trace.diagnosis.restarts.attempt_log import AttemptLog
from grpo_trace.i18n import tr
from grpo_trace.i18n.restart_text import describe_restart
from grpo_trace.sources.run_settings import Runtime
from grpo_trace.store.layout import replace_file
from grpo_trace_model.messages import Reply, encode
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import Heartbeat, JobEnded, StepDigest
from grpo_trace_model.restarts import (
    JobRestarted,
    Refusal,
    Restart,
    RestartOrder,
    RestartPlan,
    RestartPrepared,
    RestartRefused,
)

# Each is the longest wait for one thing, in seconds.
_HUB_SECONDS = 60
_OTHER_NODES_SECONDS = 4
_PROCESSES_SECONDS = 60
_PORTS_SECONDS = 70  # TIME_WAIT lasts 60
_HELD_GPU_SECONDS, _FULL_GPU_SECONDS = 60, 5
_CHECKPOINT_SECONDS = 30
_SERVER_SECONDS = 1800
_BACK_OFF_SECONDS = 60
_FAILED_JUST_BEFORE_SECONDS = 15
_WORTH_TELLING_SECONDS = 2
_ABANDONED_SECONDS, _HEARTBEATS_SECONDS = 30, 5
_LEAVES_THE_JOB_ALONE: tuple[Refusal | None, ...] = (None, "signal", "finished")


class Restarter:
    def __init__(self, runtime: Runtime, node: str, emit: Callable[[Observation], None]) -> None:
        self.launch, self.attempts = 0, AttemptLog()
        self.ports, self.gpus, self._servers = Ports(runtime), GpuMemory(), Servers()
        self._runtime, self._node, self._emit = runtime, node, emit
        self._order: RestartOrder | None = None
        self._preparation: _Preparation | None = None
        self._ended_at = self._hub_heard = self._worked_at = self._stood_still_at = time.monotonic()
        self._unconfirmed: Restart | None = None
        """The last restart, until it is known that every node has made it."""

    @property
    def is_clear(self) -> bool:
        """The supervisor has ended every process of the launch."""
        return self._files.cleared.exists()

    @property
    def is_to_be_cleared(self) -> bool:
        return self._files.clear.exists()

    @property
    def _files(self) -> RestartFiles:
        return RestartFiles(self._runtime, self.launch + 1)

    def note(self, observation: Observation) -> None:
        self.attempts.observe(self._node, observation)
        match observation:
            case StepDigest():
                self._servers.note(observation)
                if observation.step and self._unconfirmed and observation.attempt >= self._unconfirmed.attempt:
                    self._unconfirmed = None
            case Heartbeat():
                if observation.silence < _ABANDONED_SECONDS or observation.saving:
                    self._worked_at = time.monotonic()
                else:
                    self._stood_still_at = time.monotonic()
            case JobEnded():
                self._ended_at = time.monotonic()
            case JobRestarted(plan=plan) if plan.restart.number > self.launch:
                if self._preparation:
                    self._preparation.close()
                self.launch, self._order, self._preparation = plan.restart.number, None, None
                self._unconfirmed = plan.restart if plan.node_count > 1 else None

    def take(self, reply: Reply) -> None:
        """From the hub, and never from a judgement of this node's part of the job."""
        order = reply.restart
        if order is None and reply.launch == self.launch:
            self._unconfirmed = None
        if order is None or order.plan.restart.number <= self.launch:
            return
        before, self._order = self._order, order
        if order.action == "prepare" and (before is None or before.plan != order.plan):
            self._emit(RestartPrepared(time=self._runtime.settings.clock(), plan=order.plan))

    def note_hub(self) -> None:
        """The hub is there, or the job needs none."""
        self._hub_heard = time.monotonic()

    def is_stranded(self) -> bool:
        """We have launched, and the hub was lost before it could say that the others have."""
        if self._unconfirmed is None or time.monotonic() - self._hub_heard < _HUB_SECONDS:
            return False
        restart, self._unconfirmed = replace(self._unconfirmed, number=self.launch + 1), None
        self._order = RestartOrder("leave", RestartPlan(replace(restart, refusal="hub_lost")))
        return True

    def is_abandoned(self) -> bool:
        """The job has failed and will not be restarted, and our processes still wait for the nodes that have left."""
        refusal = self._order.plan.restart.refusal if self._order else None
        return refusal not in (None, "finished") and self._stood_still_at - self._worked_at > _HEARTBEATS_SECONDS

    def waits(self, ended: JobEnded, is_quiet: bool, has_hub_left: bool, is_ruined: bool) -> bool:
        """Call it from the command's end until the next launch. False once there will be none.

        `is_quiet` means that the agent has read all that the launch left, and is not about to signal any process.
        `is_ruined` means that a NaN has reached the weights, which no exit code shows.
        """
        order, now, files = self._order, time.monotonic(), self._files
        has_ended_well = ended.code == 0 and not (ended.killed or is_ruined)
        if files.launch.exists():  # it cannot be taken back
            return True
        if order and order.action == "leave":
            return False
        if order is None and has_ended_well and (has_hub_left or now - self._ended_at > _OTHER_NODES_SECONDS):
            return False
        unanswered_since = self._hub_heard if order else min(self._hub_heard, self._ended_at)
        if has_hub_left or (now - unanswered_since > _HUB_SECONDS and now - self._ended_at > _OTHER_NODES_SECONDS):
            return self._refuse("hub_lost")
        try:
            files.waiting.touch()
            return order is None or self._follow(order, is_quiet)
        except OSError:
            return self._refuse("node_left")

    def leave(self, ended: JobEnded, was_signalled: bool, is_cut_off: bool) -> Restart | None:
        """Tells why there is no restart, if the job has failed."""
        has_failed = bool(self._runtime.settings.options.restarts and (ended.code or ended.killed))
        is_undecided = self._order.action != "leave" if self._order else has_failed and is_cut_off
        if is_undecided:
            self._refuse("signal" if was_signalled else "node_left")
        restart = self._order.plan.restart if self._order else None
        if restart is None or restart.refusal is None:
            return None
        if restart.refusal not in _LEAVES_THE_JOB_ALONE:
            with contextlib.suppress(OSError):
                self._files.clear.touch()
        say(describe_restart(restart))
        self._emit(RestartRefused(time=self._runtime.settings.clock(), restart=restart))
        return restart

    def _follow(self, order: RestartOrder, is_quiet: bool) -> bool:
        files, plan = self._files, order.plan
        files.clear.touch()
        if not (self.is_clear and is_quiet):
            return time.monotonic() - self._ended_at < _PROCESSES_SECONDS or self._refuse("not_ended")
        if order.action == "launch":
            say(describe_restart(plan.restart))
            replace_file(files.launch, encode(plan))
            return True
        self._preparation = self._preparation or self._begin_preparation(plan)
        if self._preparation.is_waiting(self.ports, self.gpus):
            return True
        if self._preparation.has_just_found(plan):
            now = self._runtime.settings.clock()
            kept_share = self.attempts.kept_share(now, plan.restart)
            self._emit(RestartPrepared(time=now, plan=plan, is_ready=True, kept_share=kept_share))
        return not self._preparation.lacks_a_checkpoint or self._refuse("checkpoint_unseen")

    def _begin_preparation(self, plan: RestartPlan) -> "_Preparation":
        failing = self._servers.failing_since(
            self._runtime.settings.clock(self._ended_at) - _FAILED_JUST_BEFORE_SECONDS
        )
        named = {origin_of(plan.url)} - {""}
        others = {origin for origin in failing | named if not self._is_the_jobs_own(origin)}
        # A server that gives errors may well answer us. Then only time can help.
        pause = _BACK_OFF_SECONDS * (plan.restart.tries - 1) ** 2 if failing & others else 0
        return _Preparation(ServerWatch(others), pause)

    def _is_the_jobs_own(self, origin: str) -> bool:
        """It has ended with the job, and the command starts it again."""
        parts = urlsplit(origin)
        return parts.port in self.ports and is_this_machine(parts.hostname or "")

    def _refuse(self, refusal: Refusal) -> bool:
        settings = self._runtime.settings
        unplanned = Restart(self.launch + 1, settings.options.restarts, settings.clock(), 0)
        restart = self._order.plan.restart if self._order else unplanned
        self._order = RestartOrder("leave", RestartPlan(replace(restart, refusal=refusal, nodes=(self._node,))))
        return False


class _Preparation:
    """From the end of the launch's last process until the node is ready."""

    def __init__(self, servers: ServerWatch, pause: float) -> None:
        self._servers, self._pause, self._began = servers, pause, time.monotonic()
        self._told: set[str] = set()
        self._is_free = False
        self._plan: RestartPlan | None = None
        self._found = threading.Event()
        self._looking_since = math.inf

    @property
    def lacks_a_checkpoint(self) -> bool:
        return time.monotonic() - self._looking_since > _CHECKPOINT_SECONDS

    def is_waiting(self, ports: Ports, gpus: GpuMemory) -> bool:
        """When a wait has lasted its longest, the launch is tried all the same."""
        if self._is_free:
            return False
        waited, down = time.monotonic() - self._began, self._servers.down
        held = gpus.held() if waited < _HELD_GPU_SECONDS else []
        if waited < _PORTS_SECONDS and (taken := ports.taken()):
            line = tr("restart.waits_for_ports", ports=tuple(taken))
        elif full := held or (gpus.fuller_than_before() if waited < _FULL_GPU_SECONDS else []):
            line = tr("restart.waits_for_gpus", gpus=tuple(full))
        elif down != [] and waited < _SERVER_SECONDS:
            line = tr("restart.waits_for_server", url=down[0], seconds=_SERVER_SECONDS) if down else ""
        elif waited < self._pause:
            line = tr("restart.backs_off", seconds=self._pause)
        else:
            self._is_free = True
            return False
        if line and line not in self._told and waited >= _WORTH_TELLING_SECONDS:
            self._told.add(line)
            say(line)
        return True

    def has_just_found(self, plan: RestartPlan) -> bool:
        """The plan's checkpoints. A mount may hang, so a thread looks."""
        if plan != self._plan:
            self._plan, self._found, self._looking_since = plan, threading.Event(), time.monotonic()
            threading.Thread(target=self._look, args=(plan, self._found), name="checkpoints", daemon=True).start()
        if self._found.is_set() and self._looking_since < math.inf:
            self._looking_since = math.inf
            return True
        return False

    def close(self) -> None:
        self._plan = None
        self._servers.close()

    def _look(self, plan: RestartPlan, found: threading.Event) -> None:
        while plan == self._plan:
            if all(os.path.exists(point.path) for point in plan.resume_points):
                found.set()
                return
            time.sleep(1)
