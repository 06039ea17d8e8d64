"""The supervisor's part of `--restarts`: it alone ends what is left of a launch and begins the next.

So two launches are never alive at once, whatever becomes of the agent. The agent gives its orders as files, which the
agent after it finds too.
"""

import contextlib
import ctypes
import json
import os
import time
from typing import Any

from grpo_trace.sources.run_settings import Runtime, Settings

_PR_SET_CHILD_SUBREAPER = 36


class RestartFiles:
    def __init__(self, runtime: Runtime, number: int) -> None:
        self.clear, self.cleared, self.launch, self.waiting = (
            runtime.path / f"restart-{number}.{name}" for name in ("clear", "cleared", "launch", "waiting")
        )

    def plan(self) -> dict[str, Any] | None:
        """Once the agent has ordered the launch."""
        with contextlib.suppress(OSError):
            plan: dict[str, Any] = json.loads(self.launch.read_bytes())
            return plan
        return None

    def last_sign_of_life(self) -> int:
        with contextlib.suppress(OSError):
            return self.waiting.stat().st_mtime_ns
        return 0


class Leftovers:
    """Make it before the first launch: from then on the job's orphans come to us, however well they hide."""

    def __init__(self, runtime: Runtime) -> None:
        from grpo_trace_collectors import process  # without --restarts, the job does not wait for psutil

        self._runtime = runtime
        # As a container's first process, or in the place of a script that has children, we get strangers' orphans too.
        self._adopts_only_the_jobs = os.getpid() != 1 and not process.children(os.getpid())
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def find(self, settings: Settings, agent: int | None) -> set[int]:
        """For when the command has ended."""
        from grpo_trace.agent.supervisor.process_trees import ProcessTrees
        from grpo_trace_collectors import process

        found = set(ProcessTrees(self._runtime, settings).tops())
        if self._adopts_only_the_jobs:
            found.update(process.children(os.getpid()))
        return found - {agent}


class AgentsPulse:
    """An agent that is stuck must not keep a finished job's nodes from the scheduler."""

    _PATIENCE_SECONDS = 120
    _LONGEST_TURN_SECONDS = 10

    def __init__(self, files: RestartFiles) -> None:
        self._files, self._sign = files, 0
        self._changed = self._asked = time.monotonic()

    def has_stopped(self) -> bool:
        now, sign = time.monotonic(), self._files.last_sign_of_life()
        were_suspended, self._asked = now - self._asked > self._LONGEST_TURN_SECONDS, now
        if sign != self._sign or were_suspended:
            self._sign, self._changed = sign, now
        return now - self._changed > self._PATIENCE_SECONDS
