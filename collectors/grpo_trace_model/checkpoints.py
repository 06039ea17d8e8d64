"""Checkpoints that training can resume from."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.numbers import Int64, Time
from grpo_trace_model.observation import Observation, ProcessObservation

Way = Literal["flags", "overrides", "argument", "variable", "unknown"]
"""How a checkpoint is given to its trainer.

`overrides` are flags of a trainer that otherwise takes its newest checkpoint by itself. `argument` is one of `train()`.
`variable` is for a user's own loop.
"""


class Identity(Record, frozen=True):
    """Digests by which a later process knows a training again."""

    source: str = ""
    """Its model, its dataset and its kind."""
    folder: str = ""
    settings: str = ""
    content: str = ""
    """What its dataset and its model's files hold, as far as that is cheap to tell."""
    start: str = ""
    """The checkpoint that the user told it to resume from, if any."""
    steps: str = ""
    epochs: str = ""
    """These two are how long it is to run, as numbers."""


class Checkpoint(Record, frozen=True, omit_defaults=False):
    """The probe reads its JSON too, and knows no defaults."""

    path: str
    step: Int64 | None = None
    """The last step whose update it holds."""
    time: Time = 0.0
    flags: tuple[str, ...] = ()
    """The words that resume from it. Empty for a user's own loop, and where its trainer cannot."""
    has_optimizer: bool | None = None
    training: str = ""
    """Stays the same over a training's resumes. Empty for a user's own loop."""
    way: Way = "unknown"
    identity: Identity = Identity()
    is_final: bool = False


class Rotation(Record, frozen=True):
    """The trainer deletes all but the newest checkpoints of a folder."""

    keeps: Int64
    every: Int64 | None = None
    """The steps from one save to the next."""


class Contents(Record, frozen=True):
    """What a checkpoint has on disk."""

    files: Int64
    size: Int64
    modified: float
    """When its newest file was, by the file system's clock."""

    def covers(self, earlier: "Contents") -> bool:
        return self.files >= earlier.files and self.size >= earlier.size


class Written(Record, frozen=True):
    """A process has written its part of a checkpoint, or has resumed from one."""

    time: Time
    checkpoint: Checkpoint
    writers: Int64 = 1
    """How many processes must say so. 0 for one file of a loop that may write more."""
    is_resumed: bool = False
    is_finite: bool = True
    """Where the weights are not, the event is written again to say so."""
    rotation: Rotation | None = None
    stands_alone: bool = False
    """Such a file holds the weights together with the optimizer's state or the step."""
    file_id: Int64 = 0
    """By which that file is found again once it has been renamed."""


class Began(Record, frozen=True):
    """A trainer has begun its first step."""

    time: Time
    training: str


class Resuming(Record, frozen=True):
    """A process is about to load the checkpoint that it was handed."""

    time: Time
    checkpoint: Checkpoint
    earlier: Checkpoint | None = None
    """The good one before it, if `--resume` has found them in another run."""


class NotFinite(Record, frozen=True):
    """A worker has saved such weights, into a checkpoint that its controller tells of."""

    time: Time
    path: str


class NonFiniteSaved(ProcessObservation, frozen=True, kw_only=True, tag="NonFiniteSaved"):
    path: str


class ResumeBegan(ProcessObservation, frozen=True, kw_only=True, tag="ResumeBegan"):
    resuming: Resuming


class CheckpointWritten(ProcessObservation, frozen=True, kw_only=True, tag="CheckpointWritten"):
    written: Written


class TrainingBegan(ProcessObservation, frozen=True, kw_only=True, tag="TrainingBegan"):
    training: str


class CheckpointLost(Observation, frozen=True, kw_only=True, tag="CheckpointLost"):
    """A file of it is gone or has been cut short."""

    path: str
    moved_to: str = ""
    file_id: Int64 = 0
    """Of a loop's file, whose path may hold the next one by now."""


Event = Written | Began | Resuming | NotFinite
AnyOfCheckpoints = CheckpointWritten | TrainingBegan | CheckpointLost | ResumeBegan | NonFiniteSaved
