"""Names as they may leave: of code, of programs, of settings, and those that Python gives to threads and tasks."""

import os
import re

from grpo_trace.privacy.exceptions import public_error, public_message
from grpo_trace.privacy.own_words import REMOVED, is_own
from grpo_trace_model.stacks import Frame
from grpo_trace_probe.integrations.known_options import JOBS_TITLE
from grpo_trace_probe.kept_values import is_name, kept_name
from grpo_trace_probe.secret_names import STAND_IN

_NOT_A_FILE = re.compile(r"<(string|stdin|unknown|frozen [\w.]+|eval_with_key|ipython-input-[\w-]+|@[\w. -]+)>[.\d]*")
_FUNCTION = re.compile(r"(?:\w+|<\w+>)(?:\.(?:\w+|<\w+>))*")
_ANY_CODES_FUNCTION = re.compile(r"<(module|lambda|genexpr|listcomp)>|__init__|main")
_LISTED = re.compile(r"(.+):(\d{1,9}) in (\S+)")
_DEFAULT = re.compile(
    r"MainThread|(Thread|Task|Dummy|ThreadPoolExecutor|asyncio|[A-Za-z]{0,12}(Process|PoolWorker))[-_\d:]{2,12}"
    r"( \([\w<>]+\))?|QueueFeederThread|QueueManagerThread|tqdm_monitor|pt_[a-z_]{1,20}\d{0,3}"
    r"|default_pg|undefined|mesh_[a-z_]{1,12}"
)
_VERSION = re.compile(r"v?\d{1,6}(\.\d{1,9}){0,4}([-.]?(a|b|rc|dev|post)\d{0,9}){0,2}(\+[a-z\d.]{1,40})?")
_SENDER = re.compile(r"(process \d+) \((.*)\)")
_ADDRESS = re.compile(r"[\w.:\[\]-]{1,300}", re.ASCII)
_PROGRAM = re.compile(r"[\w.+-]{1,60}(::[\w.]{1,100})?", re.ASCII)


def code_file(path: str) -> str:
    """Code that is compiled from a string has any name that the job gives it."""
    if STAND_IN.fullmatch(path.removesuffix(".py")) or _NOT_A_FILE.fullmatch(path):
        return path
    return path if path.startswith(("/", "~/")) or re.fullmatch(r"[\w./-]+\.py|~", path) else "<unknown>"


def is_string(file: str) -> bool:
    return code_file(file) in ("<string>", "<stdin>", "<unknown>")


def function(name: str, is_from_text: bool) -> str:
    shape = _ANY_CODES_FUNCTION if is_from_text else _FUNCTION
    return name if shape.fullmatch(name) else REMOVED


def frame_of(listed: str) -> Frame | None:
    """From `file:line in function`."""
    match = _LISTED.fullmatch(listed)
    return Frame(match[1], int(match[2]), match[3]) if match else None


def is_default(name: str) -> bool:
    return bool(_DEFAULT.fullmatch(name))


def is_version(text: str) -> bool:
    return bool(_VERSION.fullmatch(text))


def version(text: str) -> str:
    return text if is_version(text) else REMOVED


def setting_name(text: str) -> str:
    """Also a list of them, or the name of a variable, a package or an exception."""
    if is_name(text) or re.fullmatch(r"[A-Za-z]{1,60}|[A-Z][A-Z\d]*(_[A-Z\d]+)+|\d{3}", text):
        return text
    return ", ".join(".".join(map(kept_name, name.split("."))) for name in text.split(", "))


def program(command: str) -> str:
    if command.startswith(JOBS_TITLE):
        return JOBS_TITLE + REMOVED
    name = os.path.basename(command.partition(" ")[0])
    return name if _PROGRAM.fullmatch(name) else REMOVED


def sender(text: str) -> str:
    if match := _SENDER.fullmatch(text):
        return f"{match[1]} ({program(match[2])})"
    return text if is_own(text) else REMOVED


def notice(detail: str) -> str:
    """Our own words, a node or an address; or a place in our code and the error that was caught there."""
    if is_own(detail) or _ADDRESS.fullmatch(detail):
        return detail
    place, colon, error = detail.partition(": ")
    if colon and re.fullmatch(r"[\w.:]+|\w+ at \w+\.py:\d+", place, re.ASCII):
        is_typed = re.match(r"\w+(Error|Exception): ", error)
        return place + colon + (public_error(error) if is_typed else public_message(error))
    return public_message(detail)
