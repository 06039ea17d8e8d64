"""A node of a cluster that outlives its jobs. The node's supervisor starts an agent for each job that it sees.

The node's processes record into a private folder of their own, since the command that starts them may end at once.
"""

from __future__ import annotations

import os

from grpo_trace_probe import events, journal, keyed_hash, roles
from grpo_trace_probe.cluster_files import (
    DRIVER_MARK,
    HANDED_OVER_MARK,
    INNER_SUPERVISOR_MARK,
    NAMESPACE_LINK,
    NODE_FILE,
    NODE_MARK,
    SUBMITTED_MARK,
    SUPERVISOR_LINK,
)

_OWN_NAMESPACE = "/proc/self/ns/pid"


def begin_node() -> str:
    """Gives the folder of the journals of all that this process starts from here on."""
    own = os.path.dirname(journal.directory)
    folder = f"{os.path.dirname(own)}/grpo-trace-{os.urandom(4).hex()}"
    journals = f"{folder}/journals"
    os.mkdir(folder, 0o700)
    os.mkdir(journals)
    os.symlink(os.readlink(_OWN_NAMESPACE), f"{journals}/{NAMESPACE_LINK}")
    key = f"{journal.directory}/{keyed_hash.KEY_FILE}"
    if os.path.exists(key):
        os.link(key, f"{journals}/{keyed_hash.KEY_FILE}")
    _mark(NODE_MARK, folder)
    events.facts(starts_node=True)
    _record_children_in(journals)
    return journals


def describe_node(journals: str, **fields: object) -> None:
    """Once it is up."""
    path = f"{os.path.dirname(journals)}/{NODE_FILE}"
    with open(f"{path}.draft", "wb") as file:
        file.write(events.encode(fields))
    os.rename(f"{path}.draft", path)


def is_watched(journals: str) -> bool:
    """The folder is this user's, on this machine, and its supervisor is at work and knows us by our own pid."""
    link = f"{journals}/{SUPERVISOR_LINK}"
    try:
        if os.readlink(f"{journals}/{NAMESPACE_LINK}") != os.readlink(_OWN_NAMESPACE):
            return False
        return os.stat(journals).st_uid == os.getuid() and os.path.exists(f"/proc/{os.readlink(link)}")
    except OSError:
        return False


def hand_over(journals: str, job: str) -> None:
    """Has the node watch this driver. A `grpo-trace` around the driver leaves it alone from then on."""
    own, pid = journal.directory, os.getpid()
    if own != journals:
        for name in os.listdir(own):
            if name.startswith(f"{pid}.") and not name.endswith(".member"):
                path = f"{own}/{name}"
                _link(f"{journals}/{name}", os.readlink(path) if os.path.islink(path) else path)
        _mark(HANDED_OVER_MARK, journals)
        _mark(INNER_SUPERVISOR_MARK, journals)
        _link(f"{journals}/{pid}{HANDED_OVER_MARK}", os.path.dirname(own))
        journal.directory = journals
        roles.move_to(journals)
        _record_children_in(journals)
    _mark(DRIVER_MARK, job)


def note_submission(name: str) -> None:
    """This process has asked a cluster to run a job, and from here on only waits for it."""
    _mark(SUBMITTED_MARK, name)
    _mark(INNER_SUPERVISOR_MARK, name)


def _record_children_in(journals: str) -> None:
    os.environ["GRPO_TRACE_JOURNALS"] = journals
    os.environ["GRPO_TRACE_PTRACER"] = ""  # The folder names the node's supervisor.


def _mark(suffix: str, target: str) -> None:
    _link(f"{journal.directory}/{os.getpid()}{suffix}", target)


def _link(link: str, target: str) -> None:
    draft = f"{link}.draft"
    os.symlink(target, draft)
    os.rename(draft, link)
