"""What only a saved log tells. These are made by `explain` and never stored."""

from typing import Literal

from grpo_trace_model.base import Record
from grpo_trace_model.findings import Kind
from grpo_trace_model.observation import Observation
from grpo_trace_model.restarts import Prospect
from grpo_trace_model.stacks import Frame, Stack

Stage = Literal[
    "imports",
    "server",
    "config",
    "rendezvous",
    "model",
    "dataset",
    "trainer",
    "engine",
    "engine_ranks",
    "engine_load",
    "first_step",
]
"""What a job does after the last line of its start-up, in the order of a start-up."""
Symptom = Literal["identical", "nan", "flat_reward", "no_gradient", "hang", "out_of_memory", "zero_loss"]
"""What the words of a bug report say. One that would explain another comes before it."""


class LoggedStep(Record, frozen=True):
    """One line of metrics. A figure is None where the line lacks it, and may be NaN."""

    step: int
    loss: float | None = None
    grad_norm: float | None = None
    kl: float | None = None
    reward: float | None = None
    spread: float | None = None
    """The rewards' deviation within a group, averaged over the groups."""
    truncated: float | None = None
    """The share of completions that reached the length limit."""
    reward_names: tuple[str, ...] = ()
    reward_means: tuple[float | None, ...] = ()
    is_rounded: bool = False
    """To four digits, as transformers 5 prints them."""
    is_counted: bool = False
    """Nothing gave its step, so `step` counts the lines."""
    is_history: bool = False
    """Of the list that ends `logging.jsonl`, or that of `trainer_state.json`."""
    flat_share: float | None = None
    """The share of groups that have no spread."""
    entropy: float | None = None
    length: float | None = None
    """The mean number of tokens in a completion."""
    clipped: float | None = None
    """The share of tokens whose importance ratio was clipped."""
    learning_rate: float | None = None
    follows_a_finish: bool = False
    """Since the line before it, the trainer has said that training is over."""

    @property
    def rewards(self) -> dict[str, float]:
        pairs = zip(self.reward_names, self.reward_means, strict=True)
        return {name: mean for name, mean in pairs if mean is not None}


class StepsLogged(Observation, frozen=True, kw_only=True):
    source: str
    steps: tuple[LoggedStep, ...]
    evaluations: tuple[LoggedStep, ...] = ()
    """Each has the rewards of one evaluation, and the step that it followed."""


class WaitTimedOut(Observation, frozen=True, kw_only=True):
    """A process stopped waiting for others. It is a victim."""

    rank: int | None
    wait: Literal["collective", "rendezvous", "watchdog"] = "collective"
    """`watchdog`: NCCL's watchdog was itself stuck in a call of CUDA or NCCL."""
    group: str = ""
    sequence: int | None = None
    operation: str = ""
    elements: int | None = None
    seconds: float | None = None
    frames: Stack = ()
    phase: str | None = None
    text: str = ""
    missing: tuple[int, ...] = ()
    """The ranks that its error names as absent."""


class CollectivesCounted(Observation, frozen=True, kw_only=True):
    """What a rank's watchdog said of one group. The default group is `0`."""

    rank: int
    group: str
    enqueued: int
    completed: int


class LoggedError(Record, frozen=True):
    """The first of the error lines that begin with the same words."""

    text: str
    is_late: bool
    """The job made no progress after it."""
    ends_the_log: bool
    """As an error, and not as a mere warning."""
    in_rewards: int = 0
    """At least so many of them speak of a reward or a scorer."""


class Overflows(Record, frozen=True):
    """Steps that overflowed in fp16, each of which lowered the loss scale."""

    count: int
    first_scale: float
    scale: float
    first_step: int | None
    last_step: int | None


class PrintedFinding(Record, frozen=True):
    """An alarm in the log of a job that was traced, in the words that were printed."""

    kind: Kind
    is_critical: bool
    summary: str
    step: int | None
    frame: Frame | None = None
    source: str = ""
    why: str = ""
    advice: str = ""
    report: str = ""
    """The command that shows the run."""
    ranks: tuple[int, ...] = ()
    waiting: tuple[int, ...] = ()
    restart_helps: Prospect | None = None


class LogsRead(Observation, frozen=True, kw_only=True):
    """How far the job came, by all of its logs together."""

    step: int | None = None
    """The last that ended."""
    total_steps: int | None = None
    is_finished: bool = False
    step_seconds: float = 0.0
    """Their mean."""
    unaccounted_seconds: float = 0.0
    """From the last time of day in the start-up to the signal that ended the job, less the time of its steps."""
    stage: Stage | None = None
    last_line: str = ""
    """The one that shows the stage."""
    is_downloading: bool = False
    has_plugins: bool = False
    """They were imported."""
    ranks: tuple[int, ...] = ()
    """Those whose output these logs would hold."""
    aborted: tuple[int, ...] = ()
    """Those that ended as the watchdog ends a rank."""
    world_size: int | None = None
    settings: tuple[tuple[str, str], ...] = ()
    command: tuple[str, ...] = ()
    version: str = ""
    """Of `trainer`."""
    oom_line: str = ""
    """In which the scheduler or the kernel says that it killed for memory."""
    guessed_ranks: tuple[tuple[int, int], ...] = ()
    """Each with the pid that was taken for it. Stack dumps do not say their rank, and nor did their files' names."""
    rollouts: int = 0
    """How many `completions.jsonl` had."""
    interrupted: tuple[tuple[int, Frame], ...] = ()
    """Where each rank was at Ctrl-C."""
    is_whole: bool = False
    """They hold the launcher's report, so they are no mere excerpt, and none of them was skimmed."""
    cut_off: tuple[int, ...] = ()
    """The ranks whose traceback the log breaks off in."""
    failed_rollout: str = ""
    """The error of a background rollout."""
    earlier_failure: str = ""
    """What ended an earlier attempt."""
    is_error_routine: bool = False
    """Training had gone on after errors like the last."""
    trainer: str = ""
    """The distribution that has logged its version."""
    errors: tuple[LoggedError, ...] = ()
    overflows: Overflows | None = None
    silent_seconds: float = 0.0
    """Before the signal that ended the job."""
    printed: tuple[PrintedFinding, ...] = ()
    was_killed: bool = False
    """By `--on-stall kill`."""
    symptoms: tuple[Symptom, ...] = ()
    """Only where the input has no output of the job."""
    has_output: bool = True
    """Of the job, and not only a person's words about it."""
    is_nothing_trainable: bool = False
    """The last count of trainable parameters before the last metrics is 0."""
