"""The waits inside one rank: from its main thread, through threads, tasks and child processes, to the end.

The sidecar follows the same chain to learn whose progress counts and which children to look at.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from grpo_trace.diagnosis import code
from grpo_trace_model.evidence import FailedRequests, OpenCall, ProcessEvidence, Timer
from grpo_trace_model.inspection import PythonWait, RemoteWait, Task
from grpo_trace_model.process import FileLock, KernelWait, WaitKind
from grpo_trace_model.stacks import Frame, Stack, ThreadStack

_OfThread = TypeVar("_OfThread", ThreadStack, KernelWait, PythonWait, Timer)

Blocker = (
    WaitKind
    | Literal["stopped", "debugger", "request", "retrying", "collective", "polling", "python", "cycle", "disk"]
    | Literal["idle", "remote"]
)
"""`idle` is an actor in its main loop, and `remote` a wait for an actor or task."""

# A retry loop sleeps between its tries, but not for ever.
_LONGEST_BACK_OFF = 120
# Of several ways that a wait could end, the one most likely to be what holds it up comes first.
_LIKELIEST_FIRST: tuple[Blocker, ...] = ("debugger", "stopped", "cycle", "request", "retrying", "file_lock", "disk")
_ENDS = frozenset({"stopped", "debugger", "request", "retrying", "collective", "file_lock", "disk", "remote"})
_SHOWN_BY_A_STACK: tuple[tuple[Blocker, Callable[[Stack], bool]], ...] = (
    ("debugger", code.is_in_debugger),
    ("collective", code.is_in_collective),
    ("idle", code.is_idle_actor),
    ("remote", code.is_in_remote_wait),
)


class Link(Struct, frozen=True, gc=False):
    """One thread, and all that is known of what it waits for."""

    process: ProcessEvidence
    tid: int
    name: str
    frames: Stack
    blocker: Blocker
    kernel: KernelWait | None = None
    wait: PythonWait | None = None
    calls: tuple[OpenCall, ...] = ()
    failing: FailedRequests | None = None
    task: Task | None = None
    """The one that stands for an idle event loop."""

    @property
    def remote(self) -> RemoteWait | None:
        if self.blocker != "remote":
            return None
        waiter = self.task or self.wait
        return waiter.remote if waiter else None

    @property
    def request(self) -> OpenCall | None:
        """The oldest that was sent; those that wait for a connection wait for it."""
        oldest = None
        for call in self.calls:
            if call.kind == "request" and (oldest is None or (call.sent, call.age) > (oldest.sent, oldest.age)):
                oldest = call
        return oldest

    @property
    def timer(self) -> Timer | None:
        return _of_thread(self.process.timers, self.tid)

    @property
    def can_time_out(self) -> bool:
        return self.timer is not None or (self.kernel is not None and self.kernel.timeout is not None)

    @property
    def is_inside_a_deadline(self) -> bool:
        """Inside its first. Among failed tries, only one that is longer than all of those together is new."""
        failing, request = self.failing, self.request
        tried_for = failing.first_age - failing.last_age if failing else -1.0
        if failing and failing.retry_after and max(failing.last_age, tried_for) < failing.retry_after:
            return True
        if request and request.timeout is not None and tried_for < request.age < request.timeout:
            return True
        if self.blocker == "retrying":
            return False
        if self.remote and self.task is None:  # The runtime wakes every second, with or without a time limit.
            return self.remote.timeout is not None and not (self.timer and self.timer.has_expired)
        if timer := self.timer:
            return not timer.has_expired
        return self.blocker == "sleep" and not (self.kernel and self.kernel.untimed)

    @property
    def is_computing(self) -> bool:
        """Also where the snapshot caught it in a short sleep."""
        has_computed = self.tid in self.process.computing and self.blocker not in ("request", "retrying")
        return self.blocker == "running" or has_computed

    @property
    def is_unloading(self) -> bool:
        """The interpreter is past its last line and frees its modules, which takes torch and vLLM many seconds."""
        has_no_python = self.process.probed and not self.frames and not self.process.stacks_problem
        return self.blocker == "running" and self.tid == self.process.pid and has_no_python

    @property
    def is_unread(self) -> bool:
        """Only the probe can tell what this wait is for, and it has not answered."""
        if not self.process.probed or self.wait or self.is_computing:
            return False
        if self.blocker == "remote":
            return True
        return self.blocker not in _ENDS and code.hides_its_wait(self.frames)

    @property
    def may_receive(self) -> bool:
        return self.tid in self.process.may_receive and self.blocker != "retrying"

    @property
    def lock(self) -> FileLock | None:
        return next((call.lock for call in self.calls if call.lock), self.kernel.lock if self.kernel else None)


class Chain(Struct, frozen=True, gc=False):
    links: tuple[Link, ...]
    """From the main thread, or the thread of an actor's call, to the end."""
    certain: bool = True
    """Every link waits for exactly the next."""
    members: frozenset[tuple[int, int]] = frozenset()
    """The pid and thread id of all that could end the wait, on this path or another."""
    server: "Chain | None" = None
    """The side of a traced rollout server that the end waits for."""
    processes: tuple[ProcessEvidence, ...] = ()
    """Of a server's side, all of its processes that were read."""
    branches: tuple[Link, ...] = ()
    """The threads off this path that could end the wait too, and that are in the middle of some work."""

    @property
    def end(self) -> Link:
        return self.links[-1]

    @property
    def frame(self) -> Frame | None:
        return code.locate([link.frames for link in reversed(self.links)])


class _Walk(Struct):
    processes: dict[int, ProcessEvidence]
    members: set[tuple[int, int]]
    at_work: list[Link]
    awaited: frozenset[str]

    def follow(self, pid: int, tid: int, path: tuple[Link, ...] = (), certain: bool = True) -> Chain:
        self.members.add((pid, tid))
        link = _describe(self.processes[pid], tid, self.awaited)
        if path and _is_at_work(link):
            self.at_work.append(link)
        path = (*path, link)
        if link.blocker in _ENDS:
            return Chain(path, certain)
        onward = list(_serving_threads(link, self.awaited) if link.blocker == "idle" else _successors(link))
        if link.blocker == "idle" and len(onward) > 1 and (cycle := self._cycle_among(onward, path, certain)):
            return cycle
        ends = []
        for next_pid, next_tid, sure in onward:
            sure = certain and sure and len(onward) == 1
            if any((step.process.pid, step.tid) == (next_pid, next_tid) for step in path):
                if sure:
                    ends.append(Chain((*path[:-1], replace(link, blocker="cycle"))))
            elif next_pid not in self.processes:
                self.members.add((next_pid, next_tid))
            elif (next_pid, next_tid) not in self.members:
                ends.append(self.follow(next_pid, next_tid, path, sure))
        return min((end for end in ends if not _is_idle(end)), key=_priority, default=Chain(path, certain))

    def _cycle_among(self, calls: list[tuple[int, int, bool]], path: tuple[Link, ...], certain: bool) -> Chain | None:
        """It does not matter which of an actor's calls is waited for, if all are in one cycle."""
        trial = _Walk(self.processes, set(self.members), [], self.awaited)
        chain = trial.follow(*calls[0][:2], path, certain)
        if chain.end.blocker != "cycle" or not trial.members.issuperset(call[:2] for call in calls):
            return None
        self.members |= trial.members
        return chain


def follow(processes: Sequence[ProcessEvidence], awaited: frozenset[str] = frozenset()) -> Chain:
    """Of an actor's calls, it follows those with the `awaited` task ids, if there are any."""
    walk = _Walk({process.pid: process for process in processes}, set(), [], awaited)
    chain = walk.follow(processes[0].pid, processes[0].pid)
    if chain.links[0].blocker == "idle" and chain.links[1:]:  # An actor's main thread only hands out its calls.
        chain = replace(chain, links=chain.links[1:])
    on_path = {(link.process.pid, link.tid) for link in chain.links}
    branches = tuple(link for link in walk.at_work if (link.process.pid, link.tid) not in on_path)
    server = None
    for position, process in enumerate(processes[1:], 1):
        if process.serves and (process.pid, process.pid) not in walk.members:
            server = _server_side(walk, processes[position:])
            break
    return replace(chain, members=frozenset(walk.members), server=server, branches=branches)


def _server_side(walk: _Walk, processes: Sequence[ProcessEvidence]) -> Chain:
    chain = walk.follow(processes[0].pid, processes[0].pid)
    # No wait leads to a worker whose engine spins on shared memory, or whose server did not stay for the result.
    unreached = [process for process in processes if process.state == "stopped" and chain.end.blocker != "stopped"]
    if not unreached and chain.end.blocker == "accept":
        leaves = (process for process in processes[1:] if not process.helper_children)
        unreached = [leaf for leaf in leaves if _runs_a_task(_describe(leaf, leaf.pid).frames)]
    if unreached:
        chain = walk.follow(unreached[0].pid, unreached[0].pid, chain.links, certain=False)
    return replace(chain, processes=tuple(processes))


def peers(link: Link) -> list[int]:
    """The local processes at the other end of the thread's connections."""
    connections = link.kernel.connections if link.kernel else ()
    return [connection.owner.pid for connection in connections if connection.owner]


def _describe(process: ProcessEvidence, tid: int, awaited: frozenset[str] = frozenset()) -> Link:
    thread, kernel = _of_thread(process.threads, tid), _of_thread(process.kernel, tid)
    failing = None
    if process.failing:
        recent = (tries for tries in process.failing if tries.tid == tid and _may_go_on(tries))
        failing = min(recent, key=lambda tries: tries.last_age, default=None)
    frames, shown = _read_stack(thread.frames if thread else ())
    blocker: Blocker = "running" if thread and thread.active else "unknown"
    link = Link(
        process,
        tid,
        thread.name if thread else "",
        frames,
        kernel.kind if kernel else blocker,
        kernel,
        _of_thread(process.waits, tid),
        tuple([call for call in process.calls if call.tid == tid]),
        failing,
    )
    link = replace(link, task=_task_of(link, awaited))
    link = replace(link, blocker=_blocker(link, shown))
    return replace(link, frames=_awaits(link) + frames)


def _may_go_on(tries: FailedRequests) -> bool:
    return tries.last_age < max(_LONGEST_BACK_OFF, tries.retry_after or 0.0)


def _of_thread(records: tuple[_OfThread, ...], tid: int) -> _OfThread | None:
    for record in records:
        if record.tid == tid:
            return record
    return None


@code.cached_by_stack
def _read_stack(stack: Stack) -> tuple[Stack, Blocker | None]:
    """The thread's own frames, and the wait that they show by themselves."""
    own = code.own_frames(stack)
    return own, next((blocker for blocker, is_shown in _SHOWN_BY_A_STACK if is_shown(own)), None)


def _runs_a_callback(link: Link, call: OpenCall) -> bool:
    """The wait for gradients is all that follows a backward pass's graph, and the job can put code of its own there."""
    return (
        (call.kind, call.name) == ("collective", "gradients")
        and bool(link.frames)
        and not code.is_in_backward(link.frames)
    )


def _blocker(link: Link, shown: Blocker | None) -> Blocker:
    if link.process.state == "traced" or shown == "debugger":
        return "debugger"
    if link.process.state == "stopped":
        return "stopped"
    if shown in ("idle", "remote"):
        return shown
    if _is_retrying(link):
        return "retrying"
    # A coroutine that computes or blocks holds up its loop, and with it the requests on that loop.
    request = link.request
    if request and not (request.callers and _blocks_its_loop(link)):
        return "request"
    kinds = {"polling" if call.polling else call.kind for call in link.calls if not _runs_a_callback(link, call)}
    if "polling" in kinds:
        return "polling"
    if "lock" in kinds:
        return "file_lock"
    if "collective" in kinds or shown == "collective":
        return "collective"
    if link.kernel and link.kernel.state == "disk":
        return "disk"
    if (link.wait and link.wait.remote) or (link.task and link.task.remote):
        return "remote"
    if link.wait and (link.wait.on != "event_loop" or link.blocker not in ("socket", "pipe", "accept")):
        return "python"
    return link.blocker


def _is_retrying(link: Link) -> bool:
    """Between tries, or in one that has lasted no longer than those that failed."""
    if link.failing is None:
        return False
    if not link.failing.outcomes:
        return True
    tries = sum(count for _, count in link.failing.outcomes)
    usual_gap = max(1.0, (link.failing.first_age - link.failing.last_age) / max(tries - 1, 1))
    if link.request:
        is_same = link.request.name == link.failing.endpoint
        return is_same and (link.request.timeout is not None or link.request.age < 3 * usual_gap)
    if link.failing.last_age < (link.failing.retry_after or 0.0):
        return True
    return tries > 1 and link.failing.last_age < max(5.0, 4 * usual_gap)


def _blocks_its_loop(link: Link) -> bool:
    return any(frame.file.endswith("asyncio/events.py") for frame in link.frames) and link.blocker != "socket"


def _awaits(link: Link) -> Stack:
    """The frames that the thread's own stack lacks: a suspended coroutine's, or those of the last failed try."""
    if link.blocker == "retrying" and link.failing and link.failing.callers:
        return link.failing.callers
    if link.blocker in ("request", "retrying") and (request := link.request):
        return request.callers
    return link.task.frames if link.task else ()


def _task_of(link: Link, awaited: frozenset[str]) -> Task | None:
    if link.wait is None or link.wait.on != "event_loop":
        return None
    tasks = [task for task in link.process.tasks if task.tid == link.tid]
    # Without the probe, only its task shows the request that the loop has a connection open for.
    calling = [t for t in tasks if link.blocker == "socket" and t.awaited and code.is_in_http_client(t.frames)]
    wanted = [task for task in tasks if task.awaited and not awaited.isdisjoint(task.calls)]
    return _last_task(calling or wanted or tasks, calling or tasks)


def _last_task(candidates: list[Task], tasks: list[Task]) -> Task | None:
    """One that queues for a lock or semaphore waits for its holder, where only one other task can be that."""

    def queues(task: Task) -> bool:
        return any(frame.file.endswith("asyncio/locks.py") and frame.function == "acquire" for frame in task.frames[:1])

    def is_users(task: Task) -> bool:
        return any(map(code.is_users, task.frames))

    def has_work(task: Task) -> bool:
        return not (queues(task) or task.on_condition or code.is_in_async_queue(task.frames))

    def is_blocked(task: Task) -> bool:
        return has_work(task) and any(map(code.is_own, task.frames)) and not code.is_asleep_in_a_coroutine(task.frames)

    def likelihood(task: Task) -> tuple[object, ...]:
        if task.age is None:
            return task.awaited, not queues(task), is_users(task), 0.0
        # In an actor: the oldest call, or else the work that the latest has left in the background.
        return task.awaited, has_work(task), any(map(code.is_own, task.frames)), task.age if task.awaited else -task.age

    task = max(candidates, key=likelihood, default=None)
    if task and code.is_asleep_in_a_coroutine(task.frames):  # A monitor goes on waking beside the task that hangs.
        task = next(filter(is_blocked, siblings(task, tasks)), task)
    holders = [other for other in tasks if is_users(other) and not queues(other)]
    return holders[0] if task and queues(task) and len(holders) == 1 else task


def siblings(task: Task, tasks: Sequence[Task]) -> list[Task]:
    """The others that the same call of an actor awaits."""
    calls = set(task.calls) if task.awaited else set()
    return [other for other in tasks if other is not task and other.awaited and not calls.isdisjoint(other.calls)]


def _successors(link: Link) -> Iterator[tuple[int, int, bool]]:
    """Each as pid, thread id, and whether the link is sure to be waiting for it."""
    process, wait = link.process, link.wait
    threads, pids = (wait.threads, wait.pids) if wait else ((), ())
    is_sure = wait is not None and wait.certain
    known_to_the_kernel = link.kernel.pids if link.kernel else ()
    holder = next((thread for thread in process.threads if thread.holds_gil and thread.tid != link.tid), None)
    if process.gil_held and holder and link.blocker in ("futex", "python", "polling"):
        yield process.pid, holder.tid, True
    elif threads or pids:
        yield from ((process.pid, tid, is_sure) for tid in threads)
        yield from ((pid, pid, is_sure) for pid in pids)
    elif known_to_the_kernel:
        yield from ((pid, pid, True) for pid in known_to_the_kernel)
    elif link.blocker == "futex" and code.is_joining_a_thread(link.frames):
        # A child without the probe does not say which.
        others = [thread.tid for thread in process.threads if thread.tid != link.tid]
        yield from ((process.pid, tid, len(others) == 1) for tid in others)
    elif link.blocker in ("polling", "python", "sleep", "futex", "poll", "unknown"):
        # Nothing says what it waits for, so look at the work that it may have handed off.
        working = {call.tid for call in process.calls if call.kind in ("phase", "reward")}
        if code.is_in_backward(link.frames):
            working.update(_native_threads(process))
        for tid in sorted((working | set(process.helpers)) - {link.tid}):
            yield process.pid, tid, False
    else:
        return
    is_accounted_for = known_to_the_kernel or (is_sure and threads)
    if not is_accounted_for:  # any child of this phase could then end the wait
        yield from ((pid, pid, False) for pid in process.helper_children if pid not in pids)


def _serving_threads(link: Link, awaited: frozenset[str]) -> Iterator[tuple[int, int, bool]]:
    """A threaded or async actor runs its calls beside its main loop."""
    process = link.process
    calls = [call for call in process.calls if call.task in awaited] or process.calls
    in_background = {task.tid for task in process.tasks if code.is_background_work(task)}
    holders = {thread.tid for thread in process.threads if thread.holds_gil and process.gil_held}
    in_background.update(thread.tid for thread in process.threads if _is_new_work(thread, process))
    tids = (holders or {call.tid for call in calls} or in_background) - {link.tid}
    return ((process.pid, tid, len(tids) == 1) for tid in sorted(tids))


def _is_new_work(thread: ThreadStack, process: ProcessEvidence) -> bool:
    return thread.tid in process.helpers and any(map(code.is_own, thread.frames))


def _native_threads(process: ProcessEvidence) -> Iterator[int]:
    """Threads that `threading` did not start, and that call into Python. Between calls they have no frames."""
    for thread in process.threads:
        kernel = _of_thread(process.kernel, thread.tid)
        if thread.frames:
            is_native = not thread.frames[-1].file.endswith("/threading.py")
        else:
            is_native = kernel is not None and kernel.kind in ("running", "futex")
        if is_native and thread.tid != process.pid:
            yield thread.tid


def _is_idle(chain: Chain) -> bool:
    """A pool's worker that waits for work explains nothing, unless it is certainly what is waited for."""
    end = chain.end
    if chain.certain or end.blocker in _LIKELIEST_FIRST or end.calls or end.blocker == "running":
        return False
    if end.wait and end.wait.on == "queue" and not end.wait.threads:
        return True
    if not end.frames:
        return end.blocker in ("futex", "poll", "accept", "unknown")
    return not _runs_a_task(end.frames)


def _is_at_work(link: Link) -> bool:
    waits_for_a_child = link.wait is not None and link.wait.on == "process"
    return waits_for_a_child or link.is_computing or _runs_a_task(link.frames)


def _runs_a_task(frames: Stack) -> bool:
    return any(code.is_users(frame) or code.is_framework(frame) for frame in frames)


def _priority(chain: Chain) -> tuple[int, bool, bool, float]:
    end = chain.end
    rank = _LIKELIEST_FIRST.index(end.blocker) if end.blocker in _LIKELIEST_FIRST else len(_LIKELIEST_FIRST)
    is_passive = end.blocker == "accept" or (end.wait is not None and end.wait.on == "queue" and _serves_a_call(end))
    return rank, not end.calls, is_passive, -max((call.age for call in end.calls), default=0)


def _serves_a_call(link: Link) -> bool:
    return any(call.kind == "remote" for call in link.calls)
