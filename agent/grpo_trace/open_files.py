"""A hub and a reader have a file for each node, and an agent two for each worker. The usual soft limit is 1,024."""

import contextlib
import resource


def allow_many_open_files() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
