"""Telling the rank that failed from those that only followed it."""

import re
import signal

from grpo_trace.diagnosis.graph import WaitGraph
from grpo_trace.diagnosis.view import JobView, ProcessView

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)

# torch raises these as plain RuntimeErrors, so only their text tells them apart.
_BACKEND = re.compile(
    r"(\b|Group|Work|lib)(gloo|nccl)|\bc10d\b|TCPStore|monitoredBarrier|Dist(Backend|Network|Store)Error", re.IGNORECASE
)
# A kernel that ran too long and a web request are the rank's own, whoever reports them and whatever the host is called.
_ITS_OWN = re.compile(r"launch timed out|HTTPS?ConnectionPool|\b(requests|urllib3?|httpx|httpcore|aiohttp|openai)\.\w")
_TIMEOUT = re.compile(r"timed out|timeout", re.IGNORECASE)
_BROKEN_LINK = re.compile(
    r"connection (was likely )?(closed|reset|refused)|broken pipe|remote process|failed to recv|was aborted|read error",
    re.IGNORECASE,
)
_NO_CONNECTION = re.compile(
    r"connection refused|timed out connecting|no route to host|network is unreachable|socket(Start|Poll)Connect",
    re.IGNORECASE,
)


def failed_at(process: ProcessView) -> float:
    exiting = process.last_words.exiting if process.last_words else None
    moments = (process.fatal, exiting, process.last_words, process.ended)
    return min(moment.time for moment in moments if moment)


def first_raised_at(process: ProcessView) -> float:
    """An error may be told to the other ranks, who raise theirs, before it is raised again where it began."""
    fatal = process.fatal.raised if process.fatal else None
    sightings = (
        earlier.time
        for earlier in process.exceptions
        if fatal and (earlier.raised.type, earlier.raised.message) == (fatal.type, fatal.message)
    )
    return min((failed_at(process), *sightings))


def _communication_error(process: ProcessView) -> str:
    if process.fatal is None:
        return ""
    text = f"{process.fatal.raised.type}: {process.fatal.raised.message}"
    return text if (_BACKEND.search(text) or process.fatal.in_collective) and not _ITS_OWN.search(text) else ""


def could_not_connect(process: ProcessView) -> bool:
    return bool(_NO_CONNECTION.search(_communication_error(process)))


def lost_its_peer(process: ProcessView) -> bool:
    error = _communication_error(process)
    return bool(_BROKEN_LINK.search(error) or _TIMEOUT.search(error) or _NO_CONNECTION.search(error))


def was_told_to_end(process: ProcessView) -> bool:
    if process.fatal:
        return process.fatal.raised.type.endswith(("KeyboardInterrupt", "SignalException"))
    return bool(process.ended and process.ended.code and -process.ended.code in ENDING_SIGNALS)


def timed_out_rank(job: JobView) -> int | None:
    """The first rank to fail, where it gave up waiting for others: by an exception, or by NCCL's watchdog's abort."""
    first = min(job.failed_ranks, key=failed_at, default=None)
    if first is None or first.rank is None or job.before_failure is None:
        return None
    aborted = first.fatal is None and first.ended is not None and first.ended.code == -signal.SIGABRT
    if not (aborted or _TIMEOUT.search(_communication_error(first))):
        return None
    earlier = job.before_failure.get(first.rank)
    if earlier is None or (aborted and earlier.evidence is None):
        return None
    return first.rank if WaitGraph(job.before_failure, job.world_size).meeting_of(first.rank) else None
