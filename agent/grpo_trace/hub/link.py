"""The hub behind a private Unix socket, and an agent's link to it."""

import socket
import socketserver
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from grpo_trace.console import describe_error
from grpo_trace.hub.hub import Hub, is_for_the_hub
from grpo_trace.records.messages import Reply, Report, decode_report, encode


def serve(hub: Hub, path: Path, on_error: Callable[[str], None]) -> None:
    lock = threading.Lock()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            for line in self.rfile:
                try:
                    with lock:
                        reply = hub.receive(decode_report(line))
                except Exception as error:  # noqa: BLE001  # a fault of the hub's must not end the recording
                    reply = Reply(problems=(describe_error(error),))
                for problem in reply.problems:
                    on_error(problem)
                self.wfile.write(encode(reply))

    path.unlink(missing_ok=True)
    server = socketserver.ThreadingUnixStreamServer(str(path), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=(None,), name="hub", daemon=True).start()


class HubLink:
    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self._replies = self._socket.makefile("rb")

    def exchange(self, report: Report) -> Reply:
        slim = msgspec.structs.replace(report, observations=tuple(filter(is_for_the_hub, report.observations)))
        self._socket.sendall(encode(slim))
        return msgspec.json.decode(self._replies.readline(), type=Reply)
