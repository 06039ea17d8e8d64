"""What the drivers and workers of a runtime such as Ray say of themselves, and the numbers of those with no rank."""

import contextlib
import os
from collections.abc import Container, Iterator, Mapping
from itertools import count
from pathlib import Path

from grpo_trace_collectors import process
from grpo_trace_collectors.journal import read_facts
from grpo_trace_model.journal import Facts
from grpo_trace_model.observation import RankId


class Announcements:
    """Each process's facts as of its last announcement. Reading them takes all of its journal, so they are kept."""

    def __init__(self, journals: Path) -> None:
        self._journals = journals
        self._facts: dict[int, tuple[int, Facts]] = {}
        self._jobs: set[str] = set()

    def facts_of(self, pid: int) -> Facts:
        try:
            announced = os.lstat(self._journals / f"{pid}.rank").st_ctime_ns
        except OSError:
            return self._facts[pid][1] if pid in self._facts else Facts()  # It may be announcing itself again.
        if pid not in self._facts or self._facts[pid][0] != announced:
            self._facts[pid] = announced, read_facts(self._journals, pid)
        return self._facts[pid][1]

    def missed(self, known: Container[int]) -> Iterator[int]:
        """The workers that came and went between two scans, each once. Other jobs may share the folder."""
        self._jobs |= {facts.worker.job_id for pid, (_, facts) in self._facts.items() if facts.worker and pid in known}
        pids: set[int] = set()
        with contextlib.suppress(OSError):
            links = (name.removesuffix(".rank") for name in os.listdir(self._journals))
            pids = {int(name) for name in links if name.isdecimal()}
        self._facts = {pid: entry for pid, entry in self._facts.items() if pid in pids or pid in known}
        for pid in sorted(pids):
            was_seen = pid in self._facts and self._facts[pid][1].worker is not None
            if self._jobs and not (was_seen or pid in known) and process.state(pid) == "dead":
                worker = self.facts_of(pid).worker
                if worker and worker.job_id in self._jobs:
                    yield pid


class Numbers:
    """A worker without a rank gets the lowest number that no live one of its role has."""

    def __init__(self, known: Mapping[int, RankId]) -> None:
        self._given = dict(known)

    def assign(self, roles: Mapping[int, str]) -> Mapping[int, RankId]:
        """Takes the role of every live one, by pid."""
        self._given = {pid: given for pid, given in self._given.items() if given.role == roles.get(pid)}
        taken = set(self._given.values())
        for pid in sorted(roles.keys() - self._given.keys()):
            choices = (RankId(roles[pid], number) for number in count())
            self._given[pid] = next(choice for choice in choices if choice not in taken)
            taken.add(self._given[pid])
        return self._given
