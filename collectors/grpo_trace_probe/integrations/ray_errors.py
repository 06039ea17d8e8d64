"""Which worker's failure one of Ray's exceptions passes on. Only its text says so, through any number of callers."""

from __future__ import annotations

import re
import sys

_DEEPEST_CAUSE = 10
_ORIGIN = re.compile(
    r"\(pid=(?P<raised>\d+), ip=[^,)]*(?:, actor_id=(?P<raised_in>[0-9a-f]+))?"
    r"|(?P<out_of_memory>killed due to the node running low on memory)"
    r"|\tactor_id: (?P<died>[0-9a-f]+)(?:\s+pid: (?P<pid>\d+))?"
    r"|The actor (?P<unavailable>[0-9a-f]+) is unavailable"
    r"|The worker died unexpectedly while executing this task"
)
_VICTIM = re.compile(r"\bpid=(\d+)")
# The job itself had the actor ended, so the fault is the caller's.
_DISMISSED = re.compile(r"killed by `ray\.kill`|(the actor were|placement group was) removed|exit_actor")


def origin_of(error: BaseException | None) -> dict[str, object] | None:
    """Also of an exception that was raised while one of Ray's was being handled."""
    rays_error = getattr(sys.modules.get("ray.exceptions"), "RayError", ())
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            break
        if isinstance(error, rays_error):
            return origin_in(str(error))
        error = error.__cause__ or error.__context__
    return None


def origin_in(text: str) -> dict[str, object] | None:
    """Each caller puts its own part in front, so the last to be named is the first to have failed.

    A caller that raises an error of its own on top is named a second time, after that.
    """
    matches = list(_ORIGIN.finditer(text))
    if not matches:
        return None
    newcomers = {match[0]: match for match in reversed(matches)}
    last = max(newcomers.values(), key=lambda match: match.start())
    rest = text[last.end() :]
    if last["raised"]:
        return {"failure": "raised", "pid": int(last["raised"]), "actor_id": last["raised_in"] or ""}
    if last["out_of_memory"]:
        victim = _VICTIM.search(rest)
        return {"failure": "out_of_memory", "pid": int(victim[1]) if victim else 0}
    if _DISMISSED.search(rest):
        return None
    return {"failure": "died", "pid": int(last["pid"] or 0), "actor_id": last["died"] or last["unavailable"] or ""}
