"""A run's last good checkpoint, as it is when the report is made."""

import os
from itertools import islice

from grpo_trace.diagnosis.checkpoints import advice
from grpo_trace.diagnosis.checkpoints.save import Save, preferred
from grpo_trace.diagnosis.checkpoints.state import KINDS, CheckpointState
from grpo_trace.privacy.paths import exists
from grpo_trace.store.bundle import origin
from grpo_trace.store.findings import read_changes
from grpo_trace.ui.summary.figures import LastGood
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import CheckpointWritten
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import Observation
from grpo_trace_model.restarts import JobRestarted


class Checkpoints:
    def __init__(self, reader: RunReader) -> None:
        self._reader = reader
        self._events: list[tuple[str, Observation | Finding]] = []
        self._unconfirmed: int | None = None
        for kind in (*KINDS, seen.ProcessSeen, seen.JobEnded, JobRestarted):
            reader.on(kind, self._add)
        reader.track(seen.ExitSnapshot)
        reader.on(seen.StepDigest, self._add_step)

    def last_good(self) -> LastGood | None:
        run, job = self._reader.run, self._reader.job
        # Of a damaged file, the reader has recovered each finding's last line.
        lines = [*(line for folder in run.directories for line in read_changes(folder)), *self._reader.findings]
        changes = [("", finding) for finding in lines if not run.is_earlier(finding)]
        state = CheckpointState.replayed([*self._events, *changes])
        good = filter(_is_on_disk, state.good()) if self._is_here() else state.good()
        save = preferred(list(islice(good, 2)))
        if save is None:
            return None
        steps, seconds = advice.lost_work(job, save)
        described = advice.described(save.checkpoint, steps, 0.0 if steps == 0 else seconds)
        return LastGood(**described, way=save.checkpoint.way)

    def _is_here(self) -> bool:
        """Of a bundle, or of a run that was copied from another machine, the disk says nothing."""
        run, nodes = self._reader.run, self._reader.job.nodes.values()
        is_unpacked = any(origin(each) != each for each in run.directories)
        return not is_unpacked and any(node.start and node.start.host.name == os.uname().nodename for node in nodes)

    def _add(self, observation: Observation) -> None:
        self._events.append((self._reader.node, observation))
        if isinstance(observation, CheckpointWritten) and not observation.written.writers:
            self._unconfirmed = observation.written.checkpoint.step

    def _add_step(self, digest: seen.StepDigest) -> None:
        if self._unconfirmed and digest.whole and (digest.step or 0) > self._unconfirmed:
            self._unconfirmed = None
            self._events.append((self._reader.node, digest))


def _is_on_disk(save: Save) -> bool:
    return all(map(exists, save.files))
