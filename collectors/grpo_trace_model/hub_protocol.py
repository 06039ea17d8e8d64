"""What an agent and a hub on another node say to each other. Times are on the hub's clock."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from grpo_trace_model.base import Record
from grpo_trace_model.findings import Finding
from grpo_trace_model.messages import Reply, encode
from grpo_trace_model.nodes import ContactLost, Lesson
from grpo_trace_model.numbers import Int64, Rank, Time
from grpo_trace_model.observations import JobEnded
from grpo_trace_model.rank_ranges import folded, unfolded

StepKey = tuple[Int64, Int64]
"""An attempt and a step; start-up is step -1."""


class Rendezvous(Record, frozen=True):
    """A job's rendezvous, by which a hub tells which nodes belong together."""

    hosts: tuple[str, ...] = ()
    """The master's names and addresses, since each node may spell it differently."""
    port: Int64 = 0
    run_id: str = ""
    resolved: tuple[str, ...] = ()
    """The routable addresses that the master's name has on this node. Jobs in two namespaces can use one name."""

    def could_be(self, other: "Rendezvous") -> bool:
        return (self.port, self.run_id) == (other.port, other.run_id)

    def is_surely(self, other: "Rendezvous") -> bool:
        ours, theirs = (
            (self.resolved, other.resolved) if self.resolved and other.resolved else (self.hosts, other.hosts)
        )
        return self.could_be(other) and (ours == theirs or not set(ours).isdisjoint(theirs))


class FromNode(Record, frozen=True, tag=True):
    pass


class Ping(FromNode, frozen=True):
    pass


class Hello(FromNode, frozen=True):
    """With all that a hub which has just started needs, besides the reports, to carry on from the last one."""

    node: str
    own_job: str
    rendezvous: Rendezvous
    job: str = ""
    is_host: bool = False
    has_webhooks: bool = False
    has_otlp: bool = False
    nodes: Rank = 0
    """How many the last hub had."""
    attempts: tuple[tuple[Int64, Int64], ...] = ()
    findings: tuple[Finding, ...] = ()
    """The latest line of each that the node knows."""
    lessons: tuple[Lesson, ...] = ()
    rooted: StepKey | None = None
    node_rank: int | None = None
    machine: str = ""
    """Its host name. Under srun a machine has an agent for each rank."""
    has_waited: bool = False
    """It has tried to reach the hub before."""
    folded: tuple[msgspec.Raw, ...] = ()
    """On the wire alone, in the place of `findings`."""
    has_driver: bool = False
    """The job runs on a cluster that outlives it, and ends with a process on this node."""


class SharedParts(Record, frozen=True):
    """The settings, stacks and recorders that were taken out of one report, each distinct one once."""

    parts: tuple[msgspec.Raw, ...] = ()
    places: tuple[Int64, ...] = ()
    """Of each that was taken out, in order, its place among those."""


class Reports(FromNode, frozen=True):
    reports: tuple[msgspec.Raw, ...]
    shared_parts: tuple[SharedParts, ...] = ()


class Flush(FromNode, frozen=True):
    """The node's command has ended, and it waits for the verdict; or, the last time, for leave to go."""

    is_last: bool = False


class FromHub(Record, frozen=True, tag=True):
    pass


class Pong(FromHub, frozen=True):
    time: Time


class Welcome(FromHub, frozen=True):
    job: str
    node: str
    expects: Int64
    """The number of the first report that it lacks."""


class Refusal(FromHub, frozen=True):
    """It is the hub of another job."""


class Update(FromHub, frozen=True):
    reply: Reply
    expects: Int64
    nodes: Rank
    host: str = ""
    """The node whose agent is the hub."""
    sends_alarms: bool = False
    """This node is the one that sends the job's alarms to its webhooks."""
    attempts: tuple[tuple[Int64, Int64], ...] = ()
    lessons: tuple[Lesson, ...] = ()
    rooted: StepKey | None = None
    """The last step whose root span was given out."""
    losses: tuple[ContactLost, ...] = ()
    """These and the reply's steps go to one node alone."""
    folded: tuple[msgspec.Raw, ...] = ()
    """On the wire alone, in the place of the reply's findings."""
    has_driver: bool = False
    """A node with the job's driver is connected."""
    driver_end: JobEnded | None = None


class Flushed(FromHub, frozen=True):
    pass


class AlarmsSent(FromHub, frozen=True):
    """The node that sent the alarms so far has left in good order, so none needs sending again."""


class Goodbye(FromHub, frozen=True):
    """The hub's own node has ended, so it will not be back."""


_FROM_NODE = msgspec.json.Decoder(Ping | Hello | Reports | Flush)
_FROM_HUB = msgspec.json.Decoder(Pong | Welcome | Refusal | Update | Flushed | AlarmsSent | Goodbye)


def encode_from_node(message: FromNode) -> bytes:
    if isinstance(message, Hello):
        message = replace(message, findings=(), folded=tuple(map(folded, message.findings)))
    return encode(message)


def encode_from_hub(message: FromHub, fold: Callable[[Finding], msgspec.Raw]) -> bytes:
    """`fold` is `rank_ranges.folded`, but may remember, since every node gets the same findings."""
    if isinstance(message, Update) and message.reply.findings:
        findings = tuple(map(fold, message.reply.findings))
        message = replace(message, reply=replace(message.reply, findings=()), folded=findings)
    return encode(message)


def decode_from_node(body: bytes) -> FromNode:
    message: FromNode = _FROM_NODE.decode(body)
    if isinstance(message, Hello) and message.folded:
        return replace(message, findings=tuple(unfolded(each, Finding) for each in message.folded), folded=())
    return message


def decode_from_hub(body: bytes) -> FromHub:
    message: FromHub = _FROM_HUB.decode(body)
    if isinstance(message, Update) and message.folded:
        findings = tuple(unfolded(each, Finding) for each in message.folded)
        return replace(message, reply=replace(message.reply, findings=findings), folded=())
    return message
