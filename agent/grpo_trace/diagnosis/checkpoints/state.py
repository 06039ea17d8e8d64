"""A job's checkpoints over all of its attempts, and the findings that make some of them unfit.

A stint is one training within one attempt.
"""

import math
import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from grpo_trace.diagnosis.checkpoints.save import Save, preferred
from grpo_trace_model import observations as seen
from grpo_trace_model.checkpoints import (
    Checkpoint,
    CheckpointLost,
    CheckpointWritten,
    NonFiniteSaved,
    ResumeBegan,
    TrainingBegan,
    Written,
)
from grpo_trace_model.findings import Finding
from grpo_trace_model.observation import Observation
from grpo_trace_model.restarts import JobRestarted

FIRST_BAD_STEP = "first_bad_step"
"""In a finding's evidence: the first step whose checkpoint holds the damage."""
UNLOADABLE = "unloadable"
"""In a finding's evidence: the path of the checkpoint that the job has failed to load."""
KINDS = (CheckpointWritten, TrainingBegan, ResumeBegan, NonFiniteSaved, CheckpointLost, seen.CheckpointSaved)
"""What tells of checkpoints. `ProcessSeen`, `StepDigest` and `JobEnded` add to it."""

_SAVES_KEPT = 512
_EARLIER_RUN = -1
_NUMBERED = re.compile(r"(?:checkpoint|step)[-_](\d{1,9})$")


@dataclass(frozen=True)
class _Damage:
    stint: int
    first_step: int


class CheckpointState:
    def __init__(self) -> None:
        self.saves: deque[Save] = deque(maxlen=_SAVES_KEPT)
        self.training = ""
        """The one that ran last."""
        self.is_followed = False
        """The probe tells of checkpoints, so that none means none."""
        self.resumed_from: Save | None = None
        """In this stint."""
        self.handed: Save | None = None
        """The one that this stint was told to resume from."""
        self._failed_starts: set[int] = set()
        """The stints that were handed one, and ended before their first step."""
        self._not_finite: set[str] = set()
        """The paths that workers have named in this stint."""
        self._attempt = 0
        self._stints: list[float] = []
        """When each but the first began."""
        self._trainings = [""]
        self._damage: dict[str, _Damage] = {}
        self._unconfirmed: list[Save] = []

    @classmethod
    def replayed(cls, events: Iterable[tuple[str, Observation | Finding]]) -> "CheckpointState":
        """From stored records, each with its node, in any order."""
        state = cls()
        for node, event in sorted(events, key=lambda pair: pair[1].time):
            if isinstance(event, Finding):
                state.note(event)
            else:
                state.observe(node, event)
        return state

    def observe(self, node: str, observation: Observation) -> None:
        match observation:
            case seen.StepDigest(step=int(step), whole=True) if self._unconfirmed:
                self._confirm(step)
            case seen.JobEnded(code=0):
                self._confirm(math.inf)
            case seen.ProcessSeen() if observation.rank is not None and observation.attempt > self._attempt:
                self._attempt = observation.attempt
                self._begin_stint(observation.time)
            case JobRestarted(plan=plan) if plan.restart.attempt > self._attempt:
                self._attempt = plan.restart.attempt
                self._begin_stint(observation.time)
            case TrainingBegan():
                self._follow(observation.training, observation.time)
            case ResumeBegan(resuming=resuming, time=time):
                self._follow(resuming.checkpoint.training, time)
                if resuming.earlier:
                    self._known(resuming.earlier, math.nextafter(time, 0))
                self.handed = self._known(resuming.checkpoint, time)
            case CheckpointWritten():
                self._follow(observation.written.checkpoint.training, observation.time)
                self._add((node, observation.pid), observation.written, observation.time)
            case NonFiniteSaved(path=path):  # before or after the controller's word of that save
                self._not_finite.add(path)
                for save in self.saves:
                    save.is_finite &= (save.path, save.stint) != (path, len(self._stints))
            case CheckpointLost():
                self._lose(observation)
            case seen.CheckpointSaved(path=path, time=time) if not self.is_followed:  # All that a log says.
                if numbered := _NUMBERED.search(path):
                    self._add((node, observation.pid), Written(time, Checkpoint(path, int(numbered[1]))), time)

    def note(self, finding: Finding) -> None:
        """An alarm that later data refutes frees its checkpoints. One that a restart has ended does not."""
        step, known = finding.evidence.get(FIRST_BAD_STEP), self._damage.get(finding.id)
        stint = bisect_right(self._stints, finding.time)
        if finding.status == "resolved":
            if known and known.stint == stint and finding.kind != "numerics":
                del self._damage[finding.id]
        elif finding.is_alarm and isinstance(step, int):
            self._damage[finding.id] = _Damage(known.stint if known else stint, step)
        if finding.status == "open" and finding.kind == "crash" and not finding.step and self.handed:
            self._failed_starts.add(stint)
            self.handed.is_unloadable |= finding.evidence.get(UNLOADABLE) == self.handed.path

    @property
    def is_first_stint(self) -> bool:
        return not self._stints

    @property
    def follows_a_failed_start(self) -> bool:
        return len(self._stints) - 1 in self._failed_starts

    @property
    def has_damage(self) -> bool:
        return any(damage.stint == len(self._stints) for damage in self._damage.values())

    def is_unfit(self, save: Save) -> bool:
        return not save.is_finite or any(self._reaches(damage, save) for damage in self._damage.values())

    def was_unfit_before(self, save: Save) -> bool:
        """By its own weights, or by what an earlier stint has shown."""
        earlier = (damage for damage in self._damage.values() if damage.stint < len(self._stints))
        return not save.is_finite or any(self._reaches(damage, save) for damage in earlier)

    def is_good(self, save: Save) -> bool:
        return save.is_complete and not save.is_lost and not self.is_unfit(save)

    def of_training(self) -> list[Save]:
        """The oldest first."""
        return sorted((save for save in self.saves if save.training == self.training), key=lambda save: save.time)

    def of_this_stint(self) -> list[Save]:
        """With the one that it has resumed from."""
        return [save for save in self.of_training() if save.stint == len(self._stints) or save is self.resumed_from]

    def good(self) -> list[Save]:
        """Of the training that ran last. The newest comes first."""
        return list(filter(self.is_good, reversed(self.of_training())))

    def last_good(self, before: float = math.inf, failed: Save | None = None) -> Save | None:
        return preferred([save for save in self.good() if (save.step or 0) < before], failed)

    def passed_over(self) -> Save | None:
        """The one that this stint has failed to load, if the one before takes its place."""
        failed, chosen = self.handed, self.last_good()
        return failed if failed and failed.is_unloadable and chosen and chosen.time < failed.time else None

    def resume_points(self) -> list[Save]:
        """The last good one of each training of the command, in their order."""
        by_training: dict[str, list[Save]] = {}
        for save in sorted(filter(self.is_good, self.saves), key=lambda save: save.time):
            by_training.setdefault(save.training, []).insert(0, save)
        return list(filter(None, map(preferred, by_training.values())))

    def _reaches(self, damage: _Damage, save: Save) -> bool:
        """An own loop may count its steps from 1 again in each attempt."""
        is_in_reach = save.stint <= damage.stint if save.training else save.stint == damage.stint
        is_of_it = is_in_reach and save.training == self._trainings[damage.stint]
        return is_of_it and (save.step or 0) >= damage.first_step

    def _follow(self, training: str, time: float) -> None:
        if not self.is_followed:
            self.is_followed = True
            self.saves.clear()
        if training != self.training and self.training:
            self._begin_stint(time)
        self.training = self._trainings[-1] = training

    def _begin_stint(self, time: float) -> None:
        self._stints.append(time)
        self._trainings.append(self.training)
        self._unconfirmed, self.resumed_from, self.handed = [], None, None
        self._not_finite = set()

    def _known(self, checkpoint: Checkpoint, time: float) -> Save:
        for save in reversed(self.saves):
            if save.path == checkpoint.path:
                return save
        save = Save(Written(time, checkpoint, is_resumed=True), time, _EARLIER_RUN, trained_since=time)
        save.add(("", 0), save.first)
        self.saves.append(save)
        return save

    def _add(self, writer: tuple[str, int], written: Written, time: float) -> None:
        path, stint = written.checkpoint.path, len(self._stints)
        holders = [save for save in self.saves if path in save.files or (written.is_resumed and path == save.path)]
        save = next((each for each in reversed(self.saves) if _is_part(written, each, stint, holders)), None)
        if save is None:
            if any(holder.time > time for holder in holders):  # A sidecar that was started again tells it twice.
                return
            save = self._new_save(written, time)
        for holder in holders:
            if holder is not save:
                holder.lose(path)
        if written.is_resumed:
            self.resumed_from, save.trained_since, save.is_unloadable = save, time, False
            save.is_finite = save.is_finite and written.is_finite
        if not (written.is_resumed and save.files):
            save.add(writer, written)

    def _new_save(self, written: Written, time: float) -> Save:
        save = Save(written, time, len(self._stints), trained_since=time)
        save.is_finite = written.checkpoint.path not in self._not_finite
        if not written.writers:
            complete = (each for each in reversed(self.saves) if each.is_complete and not each.first.writers)
            last = next(complete, None)
            save.usual_files = len(last.files) if last and not last.whole_files() else 0
            self._unconfirmed.append(save)
        self.saves.append(save)
        return save

    def _confirm(self, step: float) -> None:
        for save in self._unconfirmed:
            save.is_confirmed = (save.step or 0) < step
        self._unconfirmed = [save for save in self._unconfirmed if not save.is_confirmed]

    def _lose(self, loss: CheckpointLost) -> None:
        earlier = [save for save in self.saves if save.time <= loss.time and not save.is_lost]
        for save in earlier:
            is_meant = loss.path in save.files and save.files[loss.path].file_id == loss.file_id
            if is_meant and loss.moved_to:
                save.files[loss.moved_to] = save.files.pop(loss.path)
            elif is_meant or loss.moved_to:
                save.lose(loss.moved_to or loss.path)


def _is_part(written: Written, save: Save, stint: int, holders: list[Save]) -> bool:
    checkpoint = written.checkpoint
    if (save.step, save.training) != (checkpoint.step, checkpoint.training):
        return False
    if written.is_resumed:
        return save in holders and save.is_complete and not save.is_lost
    if save.stint != stint or save.first.is_resumed or checkpoint.step is None:
        return False
    return save in holders if written.writers else not save.first.writers
