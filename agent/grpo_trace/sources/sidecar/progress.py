"""Measures silence: the time since the rank last finished work, or anything that it waits for did."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from grpo_trace.sources.sidecar.traced_process import TracedProcess
from grpo_trace_collectors import procfs

# A sidecar that has not run for this long was frozen with the job, and that time is no silence.
_FROZEN_SECONDS = 3.0
_LONG_GAP_SECONDS = 3.0


class Progress:
    def __init__(self, rank: TracedProcess, now: float, is_rank: bool = True) -> None:
        self._is_rank = is_rank
        self._wakeups = 0
        self._rank = rank
        self._began = now
        self._last_tick = now
        self._last_poll = now
        self._floor = 0.0
        self._reached = 0.0
        """The last progress of earlier chains, whose members may have finished their work and gone."""
        self._outside: dict[tuple[int, int], float] = {}
        """Progress that leaves no mark in a journal, by pid and thread."""
        self._chain: Mapping[TracedProcess, frozenset[int]] = {}
        self._chain_time = 0.0

    @property
    def own(self) -> float:
        """The main thread's last progress."""
        return max(self._of(self._rank, self._rank.pid), self._floor) or self._began

    @property
    def last(self) -> float:
        members = (self._of(traced, tid) for traced, tids in self._members() for tid in tids)
        return max([self.own, self._reached, *members])

    def tick(self, now: float, was_asleep: bool = False) -> None:
        if (gap := now - self._last_tick) > _FROZEN_SECONDS and not was_asleep:
            self._floor = min(self.last + gap, now)
        self._last_tick = now

    def restart(self, now: float) -> None:
        self._floor = now

    def credit(self, time: float) -> None:
        """For work of the main thread that was seen from outside."""
        key = (self._rank.pid, self._rank.pid)
        self._outside[key] = max(self._outside.get(key, 0.0), time)

    def follow(self, members: frozenset[tuple[int, int]], on_chain: Mapping[int, TracedProcess], time: float) -> None:
        self._reached = self.last
        threads: dict[TracedProcess, set[int]] = defaultdict(set)
        for pid, tid in members:
            if pid in on_chain:
                threads[on_chain[pid]].add(tid)
        self._chain, self._chain_time = {traced: frozenset(tids) for traced, tids in threads.items()}, time
        kept = {*members, (self._rank.pid, self._rank.pid)}
        self._outside = {key: seen for key, seen in self._outside.items() if key in kept}

    def poll(self, now: float, with_compilers: bool = True) -> None:
        """Looks for data that has moved and for compilers at work. It may have been at any time since the last poll."""
        earlier, self._last_poll = self._last_poll, now
        # After a long gap, work counts only if it was done in this silence. Then it gets the benefit of the doubt.
        counts = now - earlier < _LONG_GAP_SECONDS or earlier >= self.last
        when = earlier if now - earlier < _LONG_GAP_SECONDS else now - 1
        watched = {self._rank: frozenset([self._rank.pid]), **dict(self._members())}
        for traced, tids in watched.items():
            if traced is not self._rank:
                traced.read()
            for tid in traced.activity.moved(tids):
                if counts:
                    self._outside[traced.pid, tid] = when
        if self._rank.state is None and self._has_woken():
            self.credit(when if counts else earlier)
        if with_compilers and self._rank.activity.compiling() and counts:
            self.credit(when)

    def _has_woken(self) -> bool:
        """Without a probe, a loop that mostly sleeps is always sampled at one line. A blocked thread never wakes."""
        before, pid = self._wakeups, self._rank.pid
        with contextlib.suppress(OSError):
            self._wakeups, _ = procfs.switches(pid, pid)
        return self._is_rank and before != self._wakeups

    def _members(self) -> Iterable[tuple[TracedProcess, frozenset[int]]]:
        """Once the main thread has moved, the chain that was found is out of date."""
        return self._chain.items() if self._rank.progress_of(self._rank.pid) <= self._chain_time else ()

    def _of(self, traced: TracedProcess, tid: int) -> float:
        last = max(traced.progress_of(tid), self._outside.get((traced.pid, tid), 0.0))
        if traced is self._rank or traced.state is None:
            return last
        # Another process is on the chain as a whole where it generates: its tokens come on any thread.
        return max([last, *(time for _, time in traced.state.generated)])
