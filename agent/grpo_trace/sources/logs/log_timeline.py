"""What all the files tell together, as observations in the order in which a live run would have made them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from grpo_trace.diagnosis.code import locate
from grpo_trace.diagnosis.error_causes import cause_of
from grpo_trace.frameworks import TRAINERS, trainer_flags
from grpo_trace.frameworks.settings import Settings
from grpo_trace.sources.logs.console_log import ConsoleLog
from grpo_trace.sources.logs.dump_evidence import DumpEvidence
from grpo_trace.sources.logs.endings import began_at, ending_of
from grpo_trace.sources.logs.error_lines import ErrorLine
from grpo_trace.sources.logs.failures import Failures, redacted
from grpo_trace.sources.logs.launchers import REPORTS_AN_END
from grpo_trace.sources.logs.reader import LogReader
from grpo_trace.sources.logs.silence import silence_before
from grpo_trace.sources.logs.start_up import STAGES
from grpo_trace_collectors.text import encodable, shown
from grpo_trace_model.logs import LoggedError, LogsRead, PrintedFinding
from grpo_trace_model.observation import Observation
from grpo_trace_model.observations import CheckpointSaved, ProcessSeen
from grpo_trace_model.visibility import Visibility, key_without_pid
from grpo_trace_probe.integrations.known_options import TRAINER_OPTIONS
from grpo_trace_probe.kept_values import kept_setting
from grpo_trace_probe.redact import redact_arguments
from grpo_trace_probe.secret_names import is_secret_name

_ERRORS_KEPT = 20
_TEXT_AFTER_THE_END = 1000
_NUMBERS = re.compile(r"[-+\d.e,\[\] ]*")
VISIBILITY = Visibility(timing="moment", reach="given_files", processes=False, probe=False, collective_numbers=True)


class LogTimeline:
    def __init__(self, reader: LogReader) -> None:
        self._reader = reader
        self._logs = reader.logs
        self._training = [log for log in self._logs if log.metrics.progressed_at >= max(began_at(log), 0)]
        self._step = max((log.metrics.step or 0 for log in self._training), default=None)
        self._is_finished = any(log.metrics.finished_at > began_at(log) for log in self._logs)
        self._endings = [ending_of(log, has_trained=bool(self._step)) for log in self._logs]
        self._dumps = DumpEvidence(reader.stacks, reader.recorders)
        self._failures = Failures(self._endings, self._pid_of, None if self._is_finished else self._step)
        self._ranks = sorted({*self._dumps.ranks, *(rank for ending in self._endings for rank in ending.ranks)})

    def while_it_ran(self) -> Iterator[Observation]:
        read = self._overview()
        yield read
        yield ProcessSeen(time=0.0, pid=self._pid_of(None), role="launcher", command="", probed=False)
        world_size = max(read.world_size or 0, self._dumps.world_size)
        for rank in self._ranks:
            pid = self._pid_of(rank)
            yield ProcessSeen(
                time=0.0, pid=pid, role="rank", command="", rank=rank, world_size=world_size, probed=False
            )
        yield from self._saves()
        yield from self._failures.during()
        step = None if self._step is None or self._is_finished else self._step + 1
        yield from self._dumps.observations(self._pid_of, step)

    def as_it_ended(self) -> Iterator[Observation]:
        return self._failures.at_the_end()

    def _saves(self) -> Iterator[CheckpointSaved]:
        """Those that are whole, since training went on after them."""
        for log in self._training:
            for position, step, path in log.saves.found:
                if position > began_at(log) and (self._is_finished or step < (self._step or 0)):
                    yield CheckpointSaved(time=0.0, pid=self._pid_of(None), path=shown(path), step=step)

    def _pid_of(self, rank: int | None) -> int:
        return self._dumps.pids[rank] if rank in self._dumps.pids else key_without_pid(rank)

    def _overview(self) -> LogsRead:
        starts = [log.start_up for log in self._logs if not log.start_up.is_server]
        furthest = max(starts, key=lambda start: STAGES.index(start.stage) if start.stage else -1, default=None)
        reports = [log.report for log in self._logs]
        commands = (*(start.command for start in starts), *(report.command for report in reports))
        command = tuple(redact_arguments(next(filter(None, commands), ())))
        flags = {name: values[-1] for name, values in trainer_flags(command).items()}
        logged = next((start.settings for start in starts if start.settings), {})
        settings = Settings({**flags, **logged, **self._reader.settings})
        stage = furthest.stage if furthest else None
        interrupted = (t for ending in self._endings for t in ending.interrupted if t.rank is not None)
        places = {t.rank or 0: locate([redacted(t.frames)]) for t in interrupted}
        trainer, version = _trainer_version(
            [each.versions for each in starts] + [each.versions for each in reports], settings
        )
        signals = [(log, ending.signal) for log, ending in zip(self._logs, self._endings, strict=True) if ending.signal]
        has_output = any(log.has_output or log.errors.found for log in self._logs)
        return LogsRead(
            time=0.0,
            step=self._step,
            total_steps=next((log.metrics.total_steps for log in self._training if log.metrics.total_steps), None),
            is_finished=self._is_finished,
            step_seconds=max((log.metrics.bar.step_seconds for log in self._training), default=0.0),
            unaccounted_seconds=max(map(_unaccounted, self._training), default=0.0),
            stage="first_step" if self._step == 0 else stage,
            last_line=shown(furthest.last_line.rpartition("]: ")[2][:1000]) if furthest else "",
            is_downloading=bool(furthest and furthest.is_downloading),
            has_plugins=any(start.has_plugins for start in starts),
            ranks=tuple(self._ranks),
            aborted=tuple(rank for ending in self._endings for rank in ending.aborted),
            world_size=max((start.world_size for start in starts if start.world_size), default=None),
            settings=tuple((name, _kept(name, settings)) for name in settings.values if not is_secret_name(name)),
            command=command,
            trainer=trainer,
            version=version,
            oom_line=_first(ending.oom_line for ending in self._endings),
            guessed_ranks=tuple(self._dumps.pids.items()) if self._dumps.are_ranks_guessed else (),
            rollouts=self._reader.rollouts,
            interrupted=tuple((rank, place) for rank, place in places.items() if place),
            earlier_failure=_first(ending.earlier_failure for ending in self._endings),
            is_error_routine=any(ending.is_routine for ending in self._endings),
            failed_rollout=_first(ending.failed_rollout for ending in self._endings),
            is_whole=any(log.launchers.exits for log in self._logs) and not any(log.skimmed for log in self._logs),
            cut_off=tuple(sorted(rank for ending in self._endings for rank in ending.cut_off)),
            errors=tuple(error for log in self._logs for error in _errors(log)),
            overflows=next(
                (log.loss_scale.falls for log in self._logs if log.loss_scale.fell_at > began_at(log)), None
            ),
            silent_seconds=min((silence_before(log, signal.position) for log, signal in signals), default=0.0),
            printed=next(filter(None, map(_printed, self._logs)), ()),
            was_killed=any(log.own_lines.killed_at > began_at(log) for log in self._logs),
            has_output=has_output,
            is_nothing_trainable=any(log.trainable.is_zero_at(log.metrics.last_line_at) for log in self._training),
            symptoms=() if has_output else tuple(symptom for report in reports for symptom in report.symptoms),
        )


def _errors(log: ConsoleLog) -> list[LoggedError]:
    """Of the last attempt, with those after its last progress first."""
    metrics = log.metrics
    progressed_at = max(metrics.progressed_at, metrics.finished_at, log.start_up.reached_at, log.answered_at)
    is_end_known = bool(log.launchers.exits or log.launchers.signal or log.launchers.oom_line)
    errors = [
        LoggedError(
            shown(line.text),
            is_late=line.first_at > progressed_at or _has_filled_the_disk(line, log),
            ends_the_log=log.length - line.last_at < _TEXT_AFTER_THE_END and not line.is_warning,
            in_rewards=line.in_rewards,
        )
        for line in log.errors.found.values()
        if line.last_at > began_at(log) and not (is_end_known and REPORTS_AN_END.search(line.text))
    ]
    return sorted(errors, key=lambda error: not error.is_late)[:_ERRORS_KEPT]


def _has_filled_the_disk(line: ErrorLine, log: ConsoleLog) -> bool:
    """The step under way may still end, since only a write fails. No whole step has followed."""
    metrics = log.metrics
    is_in_the_last_step = 0 <= metrics.bar.went_on_at < line.last_at and metrics.finished_at < line.last_at
    return is_in_the_last_step and cause_of(line.text) == "disk_full"


def _printed(log: ConsoleLog) -> tuple[PrintedFinding, ...]:
    """A stall that steps have followed is over, even if the line that says so is missing."""
    start, went_on_at = log.start_up.restarted_at, log.metrics.bar.went_on_at
    alarms = log.own_lines.alarms.items()
    return tuple(alarm for at, alarm in alarms if at > start and (alarm.kind != "stall" or at > went_on_at))


def _trainer_version(versions: Sequence[Mapping[str, str]], settings: Settings) -> tuple[str, str]:
    for trainer in TRAINERS:
        logged = (each.get(trainer.distribution, "") for each in versions)
        if version := _first((*logged, settings.text(trainer.flags.version))):
            return trainer.distribution, version
    return "", ""


def _kept(name: str, settings: Settings) -> str:
    """A log gives a list as Python writes it, and `args.json` as a list."""
    text = settings.text(name)[:300]
    if name not in TRAINER_OPTIONS and not _NUMBERS.fullmatch(text):
        return encodable(kept_setting(name, text))
    return encodable(" ".join(kept_setting(name, word.strip("[]',")) for word in text.split()))


def _unaccounted(log: ConsoleLog) -> float:
    signal, began = log.launchers.signal, log.start_up.last_time
    if signal is None or signal.time is None or began is None or not log.metrics.bar.seconds:
        return 0.0
    return signal.time - began - log.metrics.bar.seconds if signal.position > log.metrics.progressed_at else 0.0


def _first(texts: Iterable[str]) -> str:
    return shown(next(filter(None, texts), ""))
