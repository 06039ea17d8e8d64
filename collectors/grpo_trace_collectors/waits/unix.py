"""Unix sockets and their peers."""

import socket
import struct
from contextlib import suppress
from typing import NamedTuple

from grpo_trace_collectors import procfs

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST = 1
_SHOW_PEER = 4
_PEER = 2
_ACCEPTS = 0x10000


class UnixSocket(NamedTuple):
    inode: int
    listening: bool
    path: str


def unix_sockets(pid: int) -> dict[str, UnixSocket]:
    """By the name that a descriptor's link has."""
    rows = (line.split(None, 7) for line in procfs.read(f"/proc/{pid}/net/unix").split("\n")[1:])
    return {
        f"socket:[{row[6]}]": UnixSocket(int(row[6]), bool(int(row[3], 16) & _ACCEPTS), "".join(row[7:]))
        for row in rows
        if len(row) >= 7 and row[0].endswith(":")
    }


def peer(own: UnixSocket, sockets: dict[str, UnixSocket]) -> str | None:
    """/proc does not give the peer, so ask the kernel's socket diagnostics."""
    with suppress(OSError):
        inode = _ask_kernel(own.inode)
        return f"socket:[{inode}]" if inode else None
    # Without them, or in another network namespace: a pair's inodes are consecutive, so a run of them pairs off.
    below = 0
    while _nameless(sockets, own.inode - below - 1):
        below += 1
    inode = own.inode - 1 if below % 2 else own.inode + 1
    return f"socket:[{inode}]" if not own.path and _nameless(sockets, inode) else None


def _nameless(sockets: dict[str, UnixSocket], inode: int) -> bool:
    found = sockets.get(f"socket:[{inode}]")
    return found is not None and not found.path


def _ask_kernel(inode: int) -> int | None:
    request = struct.pack("=BBxxiIIii", socket.AF_UNIX, 0, -1, inode, _SHOW_PEER, -1, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(0.2)
        kernel.send(struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + request)
        reply = kernel.recv(4096)
    if struct.unpack_from("=4xH", reply)[0] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("the kernel does not describe this socket")
    at = 32
    while at + 8 <= len(reply):
        length, kind, value = struct.unpack_from("=HHI", reply, at)
        if kind == _PEER:
            return int(value)
        at += max((length + 3) & ~3, 4)
    return None
