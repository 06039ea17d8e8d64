"""Whether a server takes connections."""

import socket
import time
from typing import Literal

from grpo_trace_collectors.deadline import within


def accepts_connections(
    address: str, port: int, timeout: float
) -> Literal["accepts", "refuses", "silent", "unresolved"]:
    """A bare connect: nothing is sent. A host that cannot be reached is `silent`."""
    deadline = time.monotonic() + timeout
    try:
        name = address.strip("[]").encode("idna")
        candidates = within(timeout, lambda: socket.getaddrinfo(name, port, type=socket.SOCK_STREAM))
    except (OSError, UnicodeError):
        return "unresolved"
    refused = silent = False
    for tried, (family, kind, protocol, _, endpoint) in enumerate(candidates):
        try:
            with socket.socket(family, kind, protocol) as connection:
                connection.settimeout(max(deadline - time.monotonic(), 0.01) / (len(candidates) - tried))
                connection.connect(endpoint)
        except ConnectionRefusedError:
            refused = True
        except TimeoutError:
            silent = True
        except OSError:
            continue
        else:
            return "accepts"
    return "refuses" if refused and not silent else "silent"
