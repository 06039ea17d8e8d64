"""From a driver, an actor or a launcher of a Ray job to its driver and its workers on this node."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import psutil

from grpo_trace import frameworks
from grpo_trace.errors import GrpoTraceError
from grpo_trace.frameworks import RUNTIME_NODE
from grpo_trace.sources.attach.job import Job, backend_of, is_python, parent_of, process_of, words_of
from grpo_trace.sources.cluster_state import read_cluster
from grpo_trace.sources.process_roles import JobProcess
from grpo_trace.sources.shortages import shortages
from grpo_trace_collectors import descriptors, process
from grpo_trace_model.clusters import ClusterAddress, ClusterState, Demand
from grpo_trace_model.workers import WITHOUT_A_RANK, Worker

_ANSWER_SECONDS = 15.0
_PLACE = ("RANK", "WORLD_SIZE", "MASTER_PORT")


def find_remote_job(pid: int) -> Job | None:
    """None for a process that has nothing to do with one."""
    pid = process_of(pid)
    raylet = _raylet_of(pid)
    if raylet is None or any(map(frameworks.SERVER_PROGRAM.search, words_of(pid)[:3])):
        return None
    workers = [child for child in process.children(raylet) if _is_a_worker(child)]
    cluster = _ask(raylet) or ClusterState((), ())
    job_ids = _job_ids(raylet, workers, cluster)
    job_id = _chosen_job(pid, job_ids)
    if job_id is None:
        return None
    pids = sorted(member for member, other in job_ids.items() if other == job_id)
    if any(backend_of(member) for member in pids if member not in workers):  # A rank that uses Ray on the side.
        return None
    classes = {demand.pid: demand.class_name for demand in _actors_here(raylet, cluster)}
    members = [_member(member, member in workers, classes) for member in pids]
    top = next((member for member in pids if member not in workers), pid)
    numbered = tuple(_numbered(members, _environment(raylet)))
    is_guessed = any(member.has_rank and "RANK" not in member.environment for member in numbered)
    return Job(top, numbered, is_guessed, shortages(cluster, job_id))


def _raylet_of(pid: int) -> int | None:
    """Above a worker, below a driver that has started Ray, or beside the log of one that has joined it."""
    family = [pid, *process.descendants(pid)]
    above = parent_of(pid) if words_of(pid)[0].startswith(RUNTIME_NODE.worker_title) else pid
    if found := next(filter(_is_raylet, (above, *family)), None):
        return found
    folders = {os.path.dirname(log) for member in family if is_python(member) and (log := _driver_log(member))}
    raylets = filter(_is_raylet, psutil.pids() if folders else ())
    return next((raylet for raylet in raylets if _option(raylet, RUNTIME_NODE.log_option) in folders), None)


def _is_raylet(pid: int) -> bool:
    return words_of(pid)[0].endswith(RUNTIME_NODE.node_program)


def _driver_log(pid: int) -> str:
    """The path of the one that it has open."""
    with contextlib.suppress(OSError):
        for path in descriptors.targets(pid).values():
            found = re.fullmatch(RUNTIME_NODE.driver_log, os.path.basename(path))
            if found and int(found["pid"]) == pid:
                return path
    return ""


def _is_a_worker(pid: int) -> bool:
    title = words_of(pid)[0]
    return title.startswith(RUNTIME_NODE.worker_title) and not re.match(RUNTIME_NODE.own_workers, title)


def _option(raylet: int, name: str) -> str:
    given = (word.partition("=")[2] for word in words_of(raylet) if word.startswith(f"--{name}="))
    return next(given, "")


def _ask(raylet: int) -> ClusterState | None:
    python = _option(raylet, RUNTIME_NODE.python_option).partition(" ")[0]
    state = read_cluster(ClusterAddress(python, _option(raylet, RUNTIME_NODE.address_option)), raylet, _ANSWER_SECONDS)
    return state if isinstance(state, ClusterState) else None


def _actors_here(raylet: int, cluster: ClusterState) -> list[Demand]:
    node_id = _option(raylet, RUNTIME_NODE.node_option)
    return [demand for demand in cluster.demands if demand.pid and demand.node_id == node_id]


def _job_ids(raylet: int, workers: list[int], cluster: ClusterState) -> dict[int, str]:
    """By pid, of the workers and the drivers."""
    ids = {worker: _environment(worker).get(RUNTIME_NODE.job_variable, "") for worker in workers}
    ids |= {actor.pid: actor.job_id for actor in _actors_here(raylet, cluster) if actor.pid in ids}
    folder = _option(raylet, RUNTIME_NODE.log_option)
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{raylet}/root{folder}"):
            found = re.fullmatch(RUNTIME_NODE.driver_log, name)
            if found and _driver_log(int(found["pid"])).endswith(name):
                ids[int(found["pid"])] = found["job"]
    return ids


def _chosen_job(pid: int, job_ids: Mapping[int, str]) -> str | None:
    if pid in job_ids:
        return job_ids[pid]
    below = {job_ids[member]: member for member in process.descendants(pid) if member in job_ids}
    if len(below) > 1:
        choices = "; ".join(f"{member} ({process.name(member).command})" for member in list(below.values())[:5])
        raise GrpoTraceError(f"process {pid} runs {len(below)} jobs; give a pid of one: {choices}")
    return next(iter(below), None)


def _member(pid: int, is_worker: bool, classes: Mapping[int, str]) -> JobProcess:
    """An actor's title is `ray::Class` or `ray::Class.method`, and a task's `ray::function`."""
    title = frameworks.ACTOR_ROLE.search(words_of(pid)[0])
    name = title[title.lastindex or 0] if title else ""
    if not is_worker:
        worker = Worker("driver")
    elif pid in classes or "." in words_of(pid)[0] or name[:1].isupper():
        worker = Worker("actor", classes.get(pid, name))
    else:
        worker = Worker("tasks")
    role = (name or worker.class_name) if worker.kind == "actor" else worker.kind
    return JobProcess(pid, "rank", (), False, _environment(pid), rank_role=role, worker=worker, has_rank=False)


def _numbered(members: list[JobProcess], of_the_node: Mapping[str, str]) -> Iterator[JobProcess]:
    """A rank that an actor has set itself does not show from outside, so those of one class are numbered by age."""
    groups: dict[tuple[str, str | None], list[JobProcess]] = defaultdict(list)
    for member in members:
        groups[member.rank_role, _world_of(member, of_the_node)].append(member)
    for (role, world), group in groups.items():
        worlds = [other for name, other in groups if name == role and other is not None]
        if world is None:
            name = role + WITHOUT_A_RANK if worlds else role
            yield from (replace(member, rank_role=name, rank=number) for number, member in enumerate(group))
            continue
        name = role if world == worlds[0] else f"{role}-{worlds.index(world) + 1}"
        for number, member in enumerate(group):
            rank, size = (int(member.environment[each]) for each in _PLACE[:2]) if world else (number, len(group))
            yield replace(member, rank_role=name, rank=rank, world_size=size, has_rank=True)


def _world_of(member: JobProcess, of_the_node: Mapping[str, str]) -> str | None:
    """Empty for one that has joined a group without a rank in its environment. A scheduler may set one for the node."""
    if member.worker is None or member.worker.kind != "actor":
        return None
    rank, size, port = place = [member.environment.get(name, "") for name in _PLACE]
    if rank.isdecimal() and size.isdecimal() and place != [of_the_node.get(name, "") for name in _PLACE]:
        return f"{size} {port}"
    return "" if backend_of(member.pid) else None


def _environment(pid: int) -> dict[str, str]:
    with contextlib.suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ()
    return {}
