"""The hub of all the cluster's jobs, on its head."""

import os
import threading
from collections.abc import Callable

from grpo_trace.agent.cluster_node.files import ClusterNode
from grpo_trace.agent.cluster_node.run_folders import RunFolders
from grpo_trace.cluster import address as addresses
from grpo_trace.cluster.address import Address
from grpo_trace.cluster.job import HostedJob
from grpo_trace.cluster.job_sinks import JobSinks
from grpo_trace.cluster.jobs import Jobs
from grpo_trace.cluster.server import HubServer
from grpo_trace.privacy.token import NoTokenError, find_token
from grpo_trace.sources.run_settings import Settings
from grpo_trace_model.hub_protocol import Hello


def address_for(settings: Settings, node: ClusterNode) -> Address:
    if settings.options.hub:
        return addresses.parse_address(settings.options.hub)
    return addresses.hub_address_of(addresses.parse_address(node.address))


def host(settings: Settings, address: Address, folders: RunFolders, notify: Callable[[str, str], None]) -> None:
    is_given = bool(settings.options.hub)
    if is_given and not addresses.is_this_machine(address.host):
        return
    # Like the head's own server, which the other nodes may know by another address than it does itself.
    is_local = all(map(addresses.is_loopback, addresses.addresses_of(address.host)))
    try:
        token = find_token()
        listener = addresses.listen(address.host if is_given or is_local else "", address.port)
    except NoTokenError:  # each job's agent tells of it
        return
    except OSError as error:
        if not is_given:  # or else `grpo-trace hub` has the port
            notify("hub_port", f"{address}: {os.strerror(error.errno or 0)}")
        return
    server = HubServer(listener, token, _ClusterJobs(folders, notify), settings.clock, notify)
    threading.Thread(target=server.run, name="hub", daemon=True).start()


class _ClusterJobs(Jobs):
    """Each job's overview goes to its own run."""

    def __init__(self, folders: RunFolders, notify: Callable[[str, str], None]) -> None:
        super().__init__(lambda _: JobSinks(folders.of_run(self._admitting), notify))
        self._admitting = ""

    def admit(self, hello: Hello, now: float) -> HostedJob | None:
        self._admitting = hello.rendezvous.run_id
        is_a_folders_name = self._admitting.replace("-", "").isalnum()
        return super().admit(hello, now) if is_a_folders_name else None
