"""Whole lines from a socket that `select` watches, where a buffered file would hide lines from it."""

import socket


class LineReader:
    def __init__(self, source: socket.socket) -> None:
        self._source = source
        self._rest = b""

    def read(self) -> list[bytes]:
        """One receive. Raises EOFError once the other side has closed."""
        data = self._source.recv(1 << 18)
        if not data:
            raise EOFError
        *lines, self._rest = (self._rest + data).split(b"\n")
        return lines
