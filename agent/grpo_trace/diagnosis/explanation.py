"""What a stall rule is given about one root of the wait-for graph, and what it returns."""

from collections.abc import Hashable

from msgspec import Struct, field

from grpo_trace.diagnosis.chain import Chain
from grpo_trace.diagnosis.graph import WaitGraph, WaitRoot
from grpo_trace.diagnosis.job_state import JobState, ProcessState
from grpo_trace.diagnosis.remote_graph import End
from grpo_trace.diagnosis.waits import Wait
from grpo_trace_model.findings import Message
from grpo_trace_model.stacks import Frame


class StallContext(Struct, frozen=True, gc=False):
    job: JobState
    graph: WaitGraph
    root: WaitRoot
    process: ProcessState
    """The process at the end; of a root with several, the one that went quiet last."""
    chain: Chain | None
    """The waits inside the process, where it waits for no other rank."""
    wants_words: bool = True
    """Thousands of roots may be one fault, and only one is described. For the others a rule may omit the messages."""
    remote: End | None = None
    """In a job of remote calls, how other roles wait for it."""


class Explanation(Struct, frozen=True, gc=False):
    cause: str
    summary: Message
    """It may use `ranks` and `silence`, which are filled in later."""
    why: tuple[Message, ...]
    advice: tuple[Message, ...]
    ruled_out: tuple[Message, ...] = ()
    evidence: dict[str, object] = field(default_factory=dict)
    culprits: tuple[int, ...] | None = None
    """Where they are not the root's ranks."""
    frame: Frame | None = None
    """Only if it is not the chain's frame."""
    phase: str | None = None
    """Only if it is not the process's phase."""
    shared: Hashable = None
    """The outside thing that is waited for. Ranks that wait for the same one are one fault."""
    is_proven: bool = False
    wait: Wait | None = None
    """Only if the rule knows more about the kind of wait than the chain shows."""
    is_first_of_its_kind: bool = False
    """The limit that was learned for the phase does not apply."""
    is_opaque_rollout: bool = False
    step: int | None = None
    """Only if the fault lies before the wait. The process's phase is then left out."""
    source: str = ""
    """The text at `frame`, if that is on no stack."""
