"""What the filter has learned of a job from its records: its code, its folders and its settings."""

import os
from collections import OrderedDict
from collections.abc import Iterable
from functools import lru_cache

from grpo_trace.privacy import paths
from grpo_trace.privacy.job_code import JobCode
from grpo_trace_model import observations as seen
from grpo_trace_model.consistency import Configured, SettingsSeen
from grpo_trace_model.evidence import Evidence, ProcessEvidence
from grpo_trace_model.journal import Raised
from grpo_trace_model.stacks import Stack, ThreadStack
from grpo_trace_probe.kept_values import kept_arguments, kept_command, kept_setting

_MOST_EXCEPTIONS = 256
_MOST_PATHS = 10_000


class KnownJob:
    def __init__(self) -> None:
        self.code = JobCode()
        self.paths: set[str] = set()
        """The working directory and the paths among the settings, with all folders above them."""
        self.names: set[str] = set()
        """Of its nodes and reward functions."""
        self.hidden_values: set[str] = set()
        """A plain script's arguments, which an earlier release stored by value and its findings quote."""
        self.raised_at: OrderedDict[str, Stack] = OrderedDict()
        """By an exception's message."""
        self.exists = lru_cache(4096)(self._exists)

    def learn(self, record: object) -> None:
        match record:
            case seen.NodeStarted():
                self.code.directory, self.code.started = record.directory, record.time
                self.exists.cache_clear()
                self.names.add(record.host.name)
                self._add_scripts(record.command)
                kept = kept_command(record.command, self.exists)
                self._add_paths([record.directory, *(word.rpartition("=")[2] for word in kept)])
            case seen.ProcessSeen():
                self._add_scripts(record.command.split())
                if record.worker:
                    self._add_scripts([record.worker.file])
            case seen.ProcessFacts():
                self._add_scripts(record.facts.plugins)
                self.names.update(filter(str.isidentifier, record.facts.rewards))
            case SettingsSeen():
                self._add_settings(record.configured)
            case seen.ExceptionSeen():
                if record.raised.tid == record.pid:
                    self.code.add_own_stack(record.raised.frames)
                self._add_raised(record.raised)
            case seen.ExitSnapshot():
                self.code.add_own_stack(record.frames)
            case seen.StackSample():
                self._add_threads(record.threads, record.pid)
            case Evidence():
                for process in record.processes:
                    self._add_threads(process.threads, record.pid)
                    self._add_process(process)

    def _add_threads(self, threads: Iterable[ThreadStack], main: int) -> None:
        for thread in sorted(threads, key=lambda thread: thread.tid != main):
            if thread.tid == main:
                self.code.add_own_stack(thread.frames)
            else:
                self.code.add_frames(thread.frames)

    def _add_process(self, process: ProcessEvidence) -> None:
        for task in process.tasks:
            self.code.add_frames(task.frames)
        for past in process.exceptions:
            self._add_raised(past.raised)

    def _add_settings(self, given: Configured) -> None:
        arguments = list(kept_arguments(given.arguments, dict(given.settings), self.exists))
        for before, after in zip(given.arguments, arguments, strict=True):
            if before != after and not given.settings:
                self.hidden_values.update((before, before.partition("=")[2]))
        with_folders = ((name, value) for name, value in given.settings if "/" in value)
        self._add_paths([*arguments, *(kept_setting(name, value, self.exists) for name, value in with_folders)])

    def _add_scripts(self, words: Iterable[str]) -> None:
        for word in words:
            if word.endswith(".py"):
                self.code.add_script(word)

    def _add_paths(self, values: Iterable[str]) -> None:
        for value in values:
            if "/" in value and len(self.paths) < _MOST_PATHS:
                parts = os.path.normpath(os.path.join(self.code.directory, value)).split("/")
                self.paths.update("/".join(parts[:count]) for count in range(1, len(parts) + 1))

    def _add_raised(self, raised: Raised) -> None:
        self.code.add_frames(raised.frames)
        self.raised_at[raised.message] = raised.frames
        if len(self.raised_at) > _MOST_EXCEPTIONS:
            self.raised_at.popitem(last=False)

    def _exists(self, path: str) -> bool:
        return paths.exists(path if path.startswith("~/") else os.path.join(self.code.directory, path))
