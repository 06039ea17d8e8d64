"""Ray as a cluster: `ray start`, a driver that joins it, `ray job submit`, and the start of each worker."""

from __future__ import annotations

import os
import sys

from grpo_trace_probe import cluster_nodes, events, journal, roles, stack_access
from grpo_trace_probe.hooks import Watch, argument
from grpo_trace_probe.wrapping import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from grpo_trace_probe.hooks import Rows
    from grpo_trace_probe.wrapping import Arguments, Keywords

# In the cluster's key-value store, each traced node leaves the folder of its journals.
_NAMESPACE = b"grpo-trace"
_STORE_SECONDS = 5
_NODES_VARIABLES = ("GRPO_TRACE_JOURNALS", "GRPO_TRACE_PTRACER", "GRPO_TRACE_BOOT")
_BOOT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "boot")
_BOOT_ENDINGS = ("/grpo_trace_probe/boot", "/grpo_trace_probe/boot/.")
_MOST_NODES_NAMED = 8


class _NodeStart(Hook):
    """`ray start` makes the node. `ray.init` may make one too, but that ends with its driver."""

    def begin(self, args: Arguments, kwargs: Keywords) -> tuple[Any, str] | None:
        if not (_is_command_line() and "start" in sys.argv and journal.directory) or kwargs.get("connect_only"):
            return None
        return args[0], cluster_nodes.begin_node()

    def end(self, state: tuple[Any, str], result: object) -> None:
        node, journals = state
        cluster_nodes.describe_node(
            journals,
            runtime="ray",
            cluster=node.session_name,
            address=node.gcs_address,
            is_head=bool(node.head),
            pid=node.all_processes["raylet"][0].process.pid,
            logs=node.get_logs_dir_path(),
        )
        key = _key_of(node.node_ip_address, node.raylet_socket_name)
        node.get_gcs_client().internal_kv_put(key, os.fsencode(journals), True, _NAMESPACE, _STORE_SECONDS)


def _is_command_line() -> bool:
    main = getattr(sys.modules["__main__"], "__file__", None) or ""
    return os.path.basename(main) == "ray" or main.endswith("/ray/scripts/scripts.py")


def _key_of(address: str, socket: str) -> bytes:
    return f"{address} {socket}".encode()


def _is_rays_own() -> bool:
    """Its command, its dashboard and its agents connect as drivers too."""
    return _is_command_line() or sys.argv[0].startswith(f"{sys.modules['ray'].__path__[0]}/")


class _HeadConnection(Hook):
    """Ray tries a dead address for minutes, and does not say where it has that address from."""

    def begin(self, args: Arguments, kwargs: Keywords) -> dict[str, object] | None:
        node = args[0]
        if node.head or (_is_rays_own() and not _is_command_line()):
            return None
        head: dict[str, object] = {"address": node.gcs_address, **_source_of(node)}
        events.facts(head=head)
        if not _is_command_line():  # Inside a script, nothing else would show that it is the job.
            events.facts(worker={"kind": "driver"})
            roles.announce_worker()
        return head

    def end(self, state: dict[str, object], result: object) -> None:
        events.facts(head={**state, "has_answered": True})

    def fail(self, state: dict[str, object], error: BaseException) -> None:
        if type(error) in (RuntimeError, ConnectionError):
            events.facts(head={**state, "type": type(error).__name__})
        else:  # It was interrupted, or the head has refused its token.
            self.end(state, None)


def _source_of(node: Any) -> dict[str, str]:
    port = node.gcs_address.rpartition(":")[2]
    if os.environ.get("RAY_ADDRESS", "").endswith(f":{port}"):
        return {"variable": "RAY_ADDRESS"}
    utils, folder = sys.modules["ray._private.utils"], node._ray_params.temp_dir
    if utils.read_ray_address(folder) == node.gcs_address:
        return {"path": utils.get_ray_address_file(folder)}
    return {}


def connected() -> None:
    """Hands a driver over to its node, and tells which nodes of the cluster are not traced."""
    worker = sys.modules["ray._private.worker"].global_worker
    node = worker.node
    # A driver that is the head has started Ray itself.
    if worker.mode != sys.modules["ray"].SCRIPT_MODE or node.head or _is_rays_own() or not journal.directory:
        return
    store = node.get_gcs_client()
    own = _key_of(node.node_ip_address, node.raylet_socket_name)
    journals = os.fsdecode(store.internal_kv_get(own, _NAMESPACE, _STORE_SECONDS) or b"")
    traced = set(store.internal_kv_keys(b"", _NAMESPACE, _STORE_SECONDS))
    if not (journals and cluster_nodes.is_watched(journals)):  # Such as another user's, or container's.
        traced.discard(own)
    alive = [each for each in sys.modules["ray"].nodes() if each["Alive"]]
    others = [each for each in alive if _key_of(each["NodeManagerAddress"], each["RayletSocketName"]) not in traced]
    if others:
        addresses = sorted({each["NodeManagerAddress"] for each in others})[:_MOST_NODES_NAMED]
        events.facts(untraced={"nodes": addresses, "is_whole_cluster": len(others) == len(alive)})
    if own in traced:
        cluster_nodes.hand_over(journals, worker.current_job_id.hex())
        stack_access.admit_ptracer()


class _WorkerVariables(Hook):
    """A job's or an actor's variables are set just before its worker starts. They must not take the probe away.

    Only a node that has the probe runs this, so a worker elsewhere gets nothing of ours.
    """

    def begin(self, args: Arguments, kwargs: Keywords) -> dict[str, str] | None:
        given = argument(args, kwargs, 0, "env_vars")
        if not (given and sys.argv[0].endswith("/setup_worker.py")):
            return None
        # A driver may pass on its whole environment, with the folders of another node.
        ours = {name: os.environ[name] for name in _NODES_VARIABLES if name in os.environ}
        if "PYTHONPATH" in given:
            given["PYTHONPATH"] = _without_the_probe(given["PYTHONPATH"])
            inherited = _without_the_probe(os.environ.pop("PYTHONPATH", ""))
            if inherited:  # For `${PYTHONPATH}` in their value.
                os.environ["PYTHONPATH"] = inherited
            ours["PYTHONPATH"] = ""
        return ours

    def end(self, state: dict[str, str], result: object) -> None:
        if "PYTHONPATH" in state:
            theirs = os.environ.get("PYTHONPATH")
            state["PYTHONPATH"] = f"{_BOOT}:{theirs}" if theirs else _BOOT
        os.environ.update(state)


def _without_the_probe(path: str) -> str:
    """Our entry for an empty variable is an empty entry again, where a script has added to it."""
    entries = path.split(":")
    kept = [entry for entry in entries if not entry.endswith(_BOOT_ENDINGS)]
    was_extended = bool(kept) and entries[0].endswith(_BOOT_ENDINGS[1])
    return ":".join(["", *kept] if was_extended else kept)


def _submitted(args: Arguments, kwargs: Keywords, name: str) -> None:
    if journal.directory and sys.modules["ray._private.worker"].global_worker.mode is None:  # A driver has more to do.
        cluster_nodes.note_submission(name)


ROWS: Rows = {
    "ray._private.node:Node._init_gcs_client": _HeadConnection(),
    "ray._private.node:Node.__init__": _NodeStart(),
    "ray._private.utils:update_envs": _WorkerVariables(),
    "ray.dashboard.modules.job.sdk:JobSubmissionClient.submit_job": Watch(after=_submitted),
}
