"""The settings, versions and hardware in which two runs differ."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from grpo_trace.diagnosis.description import without_launch_folder
from grpo_trace.i18n.formats import size
from grpo_trace.ui.summary.figures import RunSummary
from grpo_trace_probe.kept_values import is_name, kept_value
from grpo_trace_probe.secret_names import MASK, STAND_IN

Changed = Literal["yes", "no", "unknown"]

# Each launch has its own.
_OF_A_LAUNCH = re.compile(
    r"(?i)(.*[_.])?((job|rdzv|run)_id|logging_dir|(master|main_process|group)_port|rdzv_endpoint)"
)
_UNSET = ("", "none", "null")


@dataclass(frozen=True)
class Difference:
    name: str
    a: str | None
    b: str | None
    """None where the run has no such entry."""
    changed: Changed = "yes"
    """`unknown` is for hashes of equal length that may have been made with different keys."""


def differences(a: Mapping[str, str], b: Mapping[str, str], only_shared: bool = False) -> list[Difference]:
    names = [name for name in {**a, **b} if not only_shared or (name in a and name in b)]
    return [Difference(name, a.get(name), b.get(name)) for name in names if a.get(name) != b.get(name)]


class SettingsComparer:
    def __init__(
        self,
        a: Iterable[str],
        b: Iterable[str],
        is_one_user: bool,
        portable: Callable[[str], str],
        directories: tuple[str, str] = ("", ""),
    ) -> None:
        """`a` and `b` are all of each run's values. `portable` writes a home folder as a bundle does."""
        of_a, of_b = ({match[0] for match in STAND_IN.finditer(" ".join(values))} for values in (a, b))
        lengths = Counter(map(_lengths, of_a)) & Counter(map(_lengths, of_b))
        # One text may well have changed and kept its length. If several have, and none is as before, the key is new.
        self._has_one_key = bool(of_a & of_b) or (is_one_user and lengths.total() < 2)
        self._portable, self._directories = portable, directories

    def compare(
        self, a: Mapping[str, str], b: Mapping[str, str], outputs: tuple[str, str] = ("", ""), only_shared: bool = False
    ) -> list[Difference]:
        """`outputs` are the runs' output folders, which many other settings repeat."""
        found = []
        for each in differences(a, b, only_shared):
            # A name that reads like a key is hashed too, though not by every release.
            is_unmatched = None in (each.a, each.b) and not is_name(each.name)
            if is_unmatched or _OF_A_LAUNCH.fullmatch(each.name):
                continue
            changed = self._changed(_plain(each.a, outputs[0]), _plain(each.b, outputs[1]))
            if changed != "no":
                found.append(Difference(each.name, each.a, each.b, changed))
        return found

    def compare_words(self, name: str, a: Sequence[str], b: Sequence[str]) -> list[Difference]:
        changed = self._any_changed(a, b)
        return [] if changed == "no" else [Difference(name, shlex.join(a), shlex.join(b), changed)]

    def _any_changed(self, a: Sequence[str], b: Sequence[str]) -> Changed:
        each = set(map(self._changed, a, b))
        if "yes" in each or len(a) != len(b):
            return "yes"
        return "unknown" if "unknown" in each else "no"

    def _changed(self, one: str, other: str) -> Changed:
        if MASK in (one, other) or _are_equal(self._portable(one), self._portable(other)):
            return "no"
        if one and other and self._as_path(one, self._directories[0]) == self._as_path(other, self._directories[1]):
            return "no"
        words = one.split(), other.split()
        if len(words[0]) == len(words[1]) > 1:
            return self._any_changed(*words)
        if not STAND_IN.search(one + other):
            return "yes"
        one, other = _hashed(one), _hashed(other)
        if one == other:
            return "no"
        return "yes" if self._has_one_key or _lengths(one) != _lengths(other) else "unknown"

    def _as_path(self, value: str, directory: str) -> str:
        """`directory` is where the run was started."""
        return self._portable(posixpath.normpath(value if value.startswith("~") else posixpath.join(directory, value)))


def output_change(a: str | None, b: str | None, portable: Callable[[str], str]) -> list[Difference]:
    """Without the folder that a trainer adds at each launch."""
    one, other = (portable(without_launch_folder(each or "")) for each in (a, b))
    return [Difference("output_dir", one, other)] if one and other and one != other else []


def hardware_of(run: RunSummary) -> dict[str, str]:
    environment, hosts = run.environment, run.environment.hosts
    if not hosts:
        return {}
    cards = Counter(environment.gpus.values())
    facts = {
        "nodes": [str(len(hosts))],
        "ranks": [str(len(run.ranks) + len(run.unseen_ranks))] if run.ranks else [],
        "hosts": [host.name for host in hosts],
        "gpus": [f"{count} \N{MULTIPLICATION SIGN} {name}" for name, count in cards.items()],
        "driver": [environment.driver.version] if environment.driver else [],
        "cpu": [host.cpu for host in hosts],
        "cores": [str(host.cores) for host in hosts],
        "memory": [size(host.memory) for host in hosts],
        "shm": [size(host.shm_size) for host in hosts if host.shm_size],
        "infiniband": [name for host in hosts for name in host.infiniband],
        "system": [host.system for host in hosts],
        "kernel": [host.kernel for host in hosts],
    }
    return {name: ", ".join(sorted(set(values))) for name, values in facts.items() if values}


def _plain(value: str | None, output: str) -> str:
    if value is None or value.lower() in _UNSET:
        return ""
    if "/" not in output:
        return value
    if _lengths(value) == _lengths(_hashed(output)):
        return "{output}"
    return "{output}" + value.removeprefix(output) if f"{value}/".startswith(f"{output}/") else value


def _are_equal(one: str, other: str) -> bool:
    """A command line has `1e-3` and `true` where a trainer has `0.001` and `True`."""
    if one == other or (one.lower() == other.lower() and one.lower() in ("true", "false")):
        return True
    try:
        return float(one) == float(other) and not (one.isdecimal() and other.isdecimal())
    except ValueError:
        return False


def _hashed(value: str) -> str:
    """As it is stored where it is not known to be safe, such as a path that does not exist yet."""
    return value if STAND_IN.search(value) else kept_value("", value, exists=lambda _: False)


def _lengths(value: str) -> str:
    return STAND_IN.sub(r"<\1>", value)
