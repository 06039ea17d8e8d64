"""What the probe read that ranks should agree on."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.numbers import Int64, Rank
from grpo_trace_model.observation import RankObservation
from grpo_trace_model.signals import Site


class Configured(Record, frozen=True):
    """What a rank was started with. A value that is not known to be safe is hashed."""

    settings: tuple[tuple[str, str], ...] = ()
    """A trainer's effective ones. A plain script has only its arguments."""
    arguments: tuple[str, ...] = ()
    packages: tuple[tuple[str, str], ...] = ()
    """The versions of those that it has imported."""
    number: Int64 = 1
    """Counts this process's trainings."""
    is_alone: bool = False
    """It trains by itself, so it need not agree with any other rank."""
    has_config_file: bool = False
    """Its arguments begin with the settings of a file, which the later ones are meant to override."""


class Described(Record, frozen=True):
    """More of what a process was started with, for people to read. Ranks need not agree on it. Later ones add to it."""

    settings: tuple[tuple[str, str], ...] = ()
    arguments: tuple[str, ...] = ()
    """Those that its trainer is about to parse."""


class Scheduled(Record, frozen=True):
    """The steps that a trainer is about to take together with all other ranks."""

    number: Int64
    first_step: Int64
    total_steps: Int64


class Fingerprint(Record, frozen=True):
    """Of one share of the parameters that some ranks hold alike, as they were when a step's gradient was computed."""

    step: Int64
    group: str
    """Names the model and the ranks that hold it."""
    replicas: Rank
    """How many those are."""
    number: Int64
    """Counts the model's updates, so it is alike on replicas whose step counters are not."""
    share: Int64
    layout: int
    """A hash of the share's names and types. Sums can be compared only where it is equal."""
    total: int
    weighted: int
    """Both add up the parameters' checksums modulo `grpo_trace_probe.consistency.MODULUS`, the second each times its
    place from 1. Where one parameter differs, the ratio of the two differences is its place."""
    backwards: int = 0
    """The backward passes so far in which gradients were to be averaged."""
    is_frozen: bool = False
    names: tuple[str, ...] = ()
    """Of the share's parameters. Only a few ranks send them, once."""
    is_bypassed: bool = False
    """The wrapper that averages the gradients has never been called."""


class Shuffled(Record, frozen=True):
    """A sampler has begun a pass, in which this rank reads one shard of an order that all should share."""

    step: Int64
    shard: Int64
    shards: Rank
    rows: Int64
    seed: int | None = None
    """With the epoch added; None without shuffling."""


Course = Literal[
    "should_training_stop", "should_epoch_stop", "should_save", "should_evaluate", "should_log", "exit", "collective"
]


class Steered(Record, frozen=True):
    """The job's code has changed what this rank's training loop does next. That is safe only if all ranks do alike."""

    step: Int64
    course: Course
    """A flag of the trainer's control, an exit without an error, or a collective that the job's own code calls."""
    is_on: bool = True
    """False where the flag was cleared, or where a collective of the step before was left out."""
    site: Site | None = None
    callback: str = ""
    """Its class."""
    place: Int64 = 0
    """Of a collective within its step, from 1."""
    is_usual: bool = False
    """That line has called a collective in an earlier step."""


Event = Configured | Described | Scheduled | Fingerprint | Shuffled | Steered


class SettingsSeen(RankObservation, frozen=True, kw_only=True, tag="SettingsSeen"):
    configured: Configured


class DescriptionSeen(RankObservation, frozen=True, kw_only=True, tag="DescriptionSeen"):
    described: Described


class ScheduleSeen(RankObservation, frozen=True, kw_only=True, tag="ScheduleSeen"):
    scheduled: Scheduled


class FingerprintSeen(RankObservation, frozen=True, kw_only=True, tag="FingerprintSeen"):
    fingerprint: Fingerprint


class ShuffleSeen(RankObservation, frozen=True, kw_only=True, tag="ShuffleSeen"):
    shuffled: Shuffled


class SteeringSeen(RankObservation, frozen=True, kw_only=True, tag="SteeringSeen"):
    steered: Steered


AnyConsistency = SettingsSeen | DescriptionSeen | ScheduleSeen | FingerprintSeen | ShuffleSeen | SteeringSeen
