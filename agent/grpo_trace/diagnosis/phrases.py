"""Parts of sentences that several rules need."""

from posixpath import basename

from grpo_trace.diagnosis.chain import Chain, Link
from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.verdict import message
from grpo_trace_model.findings import Message
from grpo_trace_model.journal import Raised
from grpo_trace_model.process import Connection, KernelWait
from grpo_trace_model.stacks import Frame, Stack

_FRAMES_LISTED = 30
# These need no values, and each has the key `blocked.NAME`.
_NAMED_BLOCKERS = frozenset(
    ("running", "sleep", "accept", "terminal", "stopped", "collective", "polling", "cycle", "futex", "idle", "remote")
)


def placed(summary: Message, step: int | None, phase: str | None, within: str | None = None) -> Message:
    """The summary with its step and phase in front, such as `step 4, reward in evaluate: ...`."""
    if not phase:
        return summary if step is None else message("at.step", step=step, what=summary)
    where = message("at.within", phase=phase, within=within) if within and within != phase else phase
    if step is None:
        return message("at.phase", phase=where, what=summary)
    return message("at.step_and_phase", step=step, phase=where, what=summary)


def site(frame: Frame | None) -> Message:
    if frame is None:
        return message("site.unknown")
    return message("site", file=basename(frame.file), line=frame.line, function=frame.function.rpartition(".")[2])


def listed(stack: Stack) -> list[str]:
    return [f"{frame.file}:{frame.line} in {frame.function}" for frame in stack[:_FRAMES_LISTED]]


def exception_evidence(raised: Raised) -> dict[str, object]:
    return {"exception": {"type": raised.type, "message": raised.message, "stack": listed(raised.frames)}}


def open_files(files: tuple[str, ...]) -> Message | None:
    return message("open_files", files=", ".join(files[:3])) if files else None


def actor(link: Link, rank_pid: int) -> Message:
    if link.process.pid != rank_pid and link.tid != link.process.pid:
        return message("actor.thread_of", name=link.name or str(link.tid), pid=link.process.pid)
    if link.process.pid != rank_pid:
        return message("actor.process", pid=link.process.pid, command=link.process.command)
    if link.tid == rank_pid:
        return message("actor.main")
    return message("actor.thread", name=link.name or str(link.tid))


def peer(connection: Connection) -> str:
    host = f"[{connection.address}]" if ":" in connection.address else connection.address
    return f"{host}:{connection.port}"


def blocked_on(link: Link) -> Message:
    """What the thread is doing, as a sentence's predicate."""
    if link.blocker == "request" and link.request:
        return message("blocked.request", endpoint=link.request.name)
    if link.blocker == "retrying" and link.failing:
        return message("blocked.retrying", endpoint=link.failing.endpoint)
    if link.blocker == "python" and link.wait:
        return message(f"blocked.on_{link.wait.on}", name=link.wait.name)
    if link.blocker == "file_lock" and link.lock:
        return message("blocked.file_lock", path=link.lock.path)
    if link.blocker in _NAMED_BLOCKERS:
        return message(f"blocked.{link.blocker}")
    return _blocked_in_kernel(link.kernel) if link.kernel else message("blocked.unknown")


def _blocked_in_kernel(kernel: KernelWait) -> Message:
    if kernel.connections:
        connection = kernel.connections[0]
        state = "sending" if connection.state == "established" and connection.unsent else connection.state
        doing = message(f"blocked.socket_{state}", peer=peer(connection))
        if connection.owner:
            return message("blocked.owned", doing=doing, pid=connection.owner.pid, command=connection.owner.command)
        return doing
    if kernel.kind == "child" and kernel.pids:
        return message("blocked.child", pids=", ".join(map(str, kernel.pids)))
    if kernel.path and kernel.path.startswith("/"):
        return message("blocked.file", path=kernel.path)
    if kernel.kind in ("pipe", "socket"):
        return message(f"blocked.{kernel.kind}")
    return message("blocked.call", call=kernel.call) if kernel.call else message("blocked.unknown")


def doing(chain: Chain) -> Message:
    return message("chain.doing", actor=actor(chain.end, chain.links[0].process.pid), doing=blocked_on(chain.end))


def wrong_blame(job: JobState, culprits: tuple[int, ...]) -> Message | None:
    blamed = [process.facts.blamed for process in job.launchers if process.facts.blamed is not None]
    victims = sorted(set(blamed) - set(culprits))  # each node's torchrun names a rank of its own
    return message("crash.wrong_blame", ranks=(victims[0],)) if victims else None
