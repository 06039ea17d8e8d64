"""Reading a socket to its end, with one deadline for the whole reply."""

import socket
import time


def receive_all(connection: socket.socket, deadline: float) -> bytes:
    """Raises `TimeoutError` once the monotonic clock passes the deadline."""
    chunks: list[bytes] = []
    while (left := deadline - time.monotonic()) > 0:
        connection.settimeout(left)
        if not (chunk := connection.recv(1 << 16)):
            return b"".join(chunks)
        chunks.append(chunk)
    raise TimeoutError("timed out")
