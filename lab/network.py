"""Two machines on one: network namespaces joined by a virtual cable, each with a host name. It takes root."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

INTERFACE = "eth0"
_CLONE_NEWNET = 0x40000000


@dataclass(frozen=True)
class Machine:
    """Without a namespace, it is this machine's loopback."""

    namespace: str = ""
    address: str = "127.0.0.1"
    name: str = ""

    @property
    def interface(self) -> str:
        return "lo" if self.address == "127.0.0.1" else INTERFACE

    @property
    def prefix(self) -> tuple[str, ...]:
        """For a command that is to run there."""
        named = ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', self.name) if self.name else ()
        return ("nsenter", f"--net=/run/netns/{self.namespace}", *named) if self.namespace else ()

    def ip(self, *arguments: str) -> None:
        subprocess.run(["ip", "-n", self.namespace, *arguments], check=True, capture_output=True)

    def set_link(self, is_up: bool) -> None:
        self.ip("link", "set", INTERFACE, "up" if is_up else "down")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets that this thread opens meanwhile are that machine's."""
        if not self.namespace:
            yield
            return
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.namespace}") as there:
            _enter(there.fileno())
            try:
                yield
            finally:
                _enter(home.fileno())


def is_on_a_machine() -> bool:
    """This thread has entered one of these machines, none of which has a way out."""
    here = os.stat("/proc/thread-self/ns/net")
    for namespace in Path("/run/netns").glob("grpo-trace-*"):
        with contextlib.suppress(OSError):  # Another run has just deleted its own.
            if os.path.samestat(here, namespace.stat()):
                return True
    return False


@contextlib.contextmanager
def lone_machine() -> Iterator[Machine]:
    """It has loopback alone."""
    machine = Machine(f"grpo-trace-{os.urandom(4).hex()}")
    subprocess.run(["ip", "netns", "add", machine.namespace], check=True, capture_output=True)
    try:
        machine.ip("link", "set", "lo", "up")
        yield machine
    finally:
        subprocess.run(["ip", "netns", "delete", machine.namespace], check=False)


@contextlib.contextmanager
def two_machines() -> Iterator[tuple[Machine, Machine]]:
    mark = os.urandom(4).hex()
    first, second = (Machine(f"grpo-trace-{mark}-{n}", f"10.77.0.{n + 1}", f"node-{n}") for n in range(2))
    with contextlib.ExitStack() as stack:
        for machine in (first, second):
            subprocess.run(["ip", "netns", "add", machine.namespace], check=True, capture_output=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", machine.namespace], check=False)
        first.ip("link", "add", INTERFACE, "type", "veth", "peer", "name", INTERFACE, "netns", second.namespace)
        for machine in (first, second):
            machine.ip("address", "add", f"{machine.address}/24", "dev", INTERFACE)
            machine.ip("link", "set", "lo", "up")
            machine.set_link(is_up=True)
        yield first, second


def _enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")
