"""Being the hub, for the agent at the hub's address. All that may block here runs on the link's thread."""

import contextlib
import hashlib
import os
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from msgspec.structs import replace

from grpo_trace.cluster import address as addresses
from grpo_trace.cluster.address import Address
from grpo_trace.privacy.token import find_token
from grpo_trace.sources.run_settings import Settings
from grpo_trace_model.hub_protocol import Rendezvous
from grpo_trace_model.nodes import Placement

# Where several nodes are on the machine that --hub names, node rank 0 gets the first try.
_DEFERENCE_SECONDS = 3.0
_PORT_HELD_SECONDS = 20.0


class HubHost:
    def __init__(
        self, settings: Settings, placement: Placement, address: Address, notify: Callable[[str, str], None]
    ) -> None:
        self.is_host = False
        self.may_host = not (placement.is_alone or settings.cluster_job)
        """Not once another has been the hub: it may come back for its port."""
        self._settings, self._placement, self._address, self._notify = settings, placement, address, notify
        self._master = _master_of(placement)
        self._master_addresses: list[str] = []
        self._began = time.monotonic()

    def prepare(self) -> bytes:
        """Gives the token."""
        token = find_token()
        if self._master and not self._master_addresses:  # a pod's name may resolve only later
            self._master_addresses = addresses.addresses_of(self._master.host)
        if self.may_host and not self.is_host and self._is_our_turn():
            self._host(token)
        return token

    def rendezvous(self, own_address: str = "") -> Rendezvous:
        placement, master = self._placement, self._master
        if self._settings.cluster_job:
            return Rendezvous(run_id=self._settings.cluster_run)
        if placement.is_alone:
            return Rendezvous(run_id=self._settings.job)
        if master is None:
            return Rendezvous(run_id=os.environ.get("SLURM_JOB_ID", ""))
        resolved = tuple(each for each in self._master_addresses if not addresses.is_loopback(each))
        hosts = list(resolved)
        if self._master_addresses and not hosts:  # to the other nodes it has our own name or address
            is_routed = own_address and not addresses.is_loopback(own_address)
            hosts = [socket.gethostname(), *([own_address] if is_routed else [])]
        if master.host != "localhost" and master.host not in self._master_addresses:
            hosts.append(master.host)
        return Rendezvous(tuple(hosts), master.port, placement.run_id, resolved)

    def _rendezvous_to_host(self) -> Rendezvous:
        """A master on this machine may be given to the other nodes by any of its addresses."""
        rendezvous, own = self.rendezvous(), list[str]()
        if self._master and addresses.is_this_machine(self._master.host):
            with contextlib.suppress(OSError):  # a sandbox may not list its interfaces
                listed = (each for interface in psutil.net_if_addrs().values() for each in interface)
                own = [each.address for each in listed if each.family in (socket.AF_INET, socket.AF_INET6)]
        return replace(rendezvous, resolved=(*rendezvous.resolved, *own))

    def _is_our_turn(self) -> bool:
        node_rank, is_given = self._placement.node_rank, bool(self._settings.options.hub)
        if node_rank == 0 and not is_given:  # the master's address may be one that is forwarded to us
            return True
        may_be_first = not node_rank or (is_given and time.monotonic() - self._began > _DEFERENCE_SECONDS)
        return may_be_first and addresses.is_this_machine(self._address.host)

    def _host(self, token: bytes) -> None:
        try:
            # Like torch's own store, since the master's node may know itself by another address than the others do.
            listener = addresses.listen(self._address.host if self._settings.options.hub else "", self._address.port)
        except OSError as error:
            if time.monotonic() - self._began > _PORT_HELD_SECONDS:  # or else it is a neighbour's, which we then join
                self._notify("hub_port", f"{self._address}: {os.strerror(error.errno or 0)}")
            return
        # The other nodes are spared asyncio.
        from grpo_trace.cluster.job_sinks import JobSinks
        from grpo_trace.cluster.jobs import Jobs, OnlyJob
        from grpo_trace.cluster.server import HubServer

        # The same again after a restart, and apart from the numbers of our own findings.
        name = hashlib.blake2b(self._settings.job.encode(), digest_size=4).hexdigest()
        sinks = JobSinks(Path(self._settings.run_dir), self._notify)
        jobs = Jobs(lambda _: sinks, OnlyJob(name, self._rendezvous_to_host(), bool(self._settings.options.hub)))
        server = HubServer(listener, token, jobs, self._settings.clock, self._notify)
        threading.Thread(target=server.run, name="hub", daemon=True).start()
        self.is_host = True


def hub_address(settings: Settings, placement: Placement) -> Address | None:
    if settings.options.hub:
        return addresses.parse_address(settings.options.hub)
    master = _master_of(placement)
    return addresses.hub_address_of(master) if master else None


def _master_of(placement: Placement) -> Address | None:
    try:
        return addresses.parse_address(placement.master)
    except ValueError:
        return None
