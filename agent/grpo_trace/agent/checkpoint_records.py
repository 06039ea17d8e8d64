"""Picks out of a node's reports and findings what a later `--resume` needs, and stores it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from grpo_trace.diagnosis.checkpoints.state import FIRST_BAD_STEP, UNLOADABLE
from grpo_trace.sources.run_settings import Settings
from grpo_trace.store import checkpoint_log
from grpo_trace.store.checkpoint_log import Line, OnDisk, Owner
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import CheckpointLost, CheckpointWritten, Contents, NonFiniteSaved, TrainingBegan
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Report, aligned
from grpo_trace_model.nodes import Alignment
from grpo_trace_model.observation import Observation


class CheckpointRecords:
    def __init__(self, settings: Settings, folder: Path, submit: Callable[[Callable[[], None]], None]) -> None:
        self._settings, self._folder, self._submit = settings, folder, submit
        self._has_begun = False
        self._attempt = 0
        self._unconfirmed: int | None = None
        """The step of a checkpoint that is complete once its loop has finished another."""

    def add_report(self, report: Report, alignment: Alignment | None) -> None:
        needed = tuple(filter(None, map(self._needed, report.observations)))
        if needed and alignment:
            needed = aligned(replace(report, observations=needed), alignment).observations
        for observation in needed:
            self._add(alignment, observation=observation)

    def add_finding(self, finding: Finding, alignment: Alignment | None) -> None:
        if evidence := {key: finding.evidence[key] for key in (FIRST_BAD_STEP, UNLOADABLE) if key in finding.evidence}:
            self._add(alignment, finding=replace(finding, evidence=evidence))

    def add_contents(self, path: str, contents: Contents, alignment: Alignment | None) -> None:
        time = self._settings.clock() + (alignment.clock_offset if alignment else 0.0)
        self._add(alignment, on_disk=OnDisk(time, path, contents))

    def _needed(self, observation: Observation) -> Observation | None:
        match observation:
            case CheckpointWritten(written=written):
                self._has_begun = True
                self._unconfirmed = None if written.writers else written.checkpoint.step
                return observation
            case TrainingBegan() | CheckpointLost() | NonFiniteSaved():
                self._has_begun = True
                return observation
            case seen.StepDigest(step=int(step), whole=True) if self._unconfirmed and step > self._unconfirmed:
                self._unconfirmed = None
                return replace(observation, phases=(), rewards=(), requests=(), memory=())
            case seen.JobEnded(code=0) if self._unconfirmed:
                return observation
            case seen.ProcessSeen() if self._has_begun and observation.attempt > self._attempt:
                if observation.rank is not None:
                    self._attempt = observation.attempt
                    return replace(observation, command="", variables=())
        return None

    def _add(self, alignment: Alignment | None, **content: Any) -> None:
        settings = self._settings
        owner = Owner(alignment.job if alignment else settings.job, settings.options.name, settings.loop)
        self._submit(partial(checkpoint_log.append, self._folder, settings.job, Line(owner, **content)))
