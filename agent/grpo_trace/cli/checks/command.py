"""The command's settings, from its words and its file of settings."""

import os
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from grpo_trace.cli.checks.check import Check, Status
from grpo_trace.cli.checks.config_file import ConfigFile, is_out_of_reach
from grpo_trace.cli.checks.job_command import JobCommand
from grpo_trace.cli.checks.job_python import JobPython
from grpo_trace.diagnosis.rules.consistency.settings import judge_command
from grpo_trace.diagnosis.verdict import message
from grpo_trace.frameworks import trainer_flags
from grpo_trace_probe.redact import redact_arguments, redact_text


def checks(job: JobCommand, found: JobPython) -> Iterator[Check]:
    problems = list(_problems(job, found))
    yield from problems
    flags = trainer_flags(job.words)
    if not flags and not job.config:
        yield Check("command", "note", message("doctor.command.unread"), (message("doctor.command.give"),))
    elif not problems:
        yield Check("command", "ok", message("doctor.command.ok", count=len(flags)))


def _problems(job: JobCommand, found: JobPython) -> Iterator[Check]:
    if job.missing:
        result = message("doctor.command.not_found", program=redact_text(job.missing))
        yield Check("command", "failed", result, (message("doctor.python.pick"),))
    if job.config:
        yield from _unread(job.config, found.versions.get(job.config.distribution, ""))
    plugins = trainer_flags(job.words).get("external_plugins", [""])[-1]
    for plugin in plugins.split() if not os.path.exists(plugins) else ():
        if not is_out_of_reach(plugin, job.words) and not os.path.exists(os.path.expanduser(plugin)):
            result = message("doctor.command.no_plugin", path=redact_text(plugin))
            yield Check("command", "failed", result, (message("doctor.command.mend_path"),))
    ranks = job.variables.get("NPROC_PER_NODE", "")
    if found.devices and ranks.isdecimal() and int(ranks) > found.devices:
        result = message("doctor.command.too_many", wanted=int(ranks), count=found.devices)
        yield Check("command", "failed", result, (message("doctor.command.fewer"),))
    for verdict in judge_command(redact_arguments(job.words), found.versions):
        words = verdict.wording
        status: Status = "note" if verdict.severity == "info" else "failed"
        yield Check("command", status, words.summary, words.advice, words.why, verdict.cause, verdict.evidence)


def _unread(config: ConfigFile, version: str) -> Iterator[Check]:
    path = redact_text(config.path)
    if config.is_out_of_reach:
        result = message("doctor.config.out_of_reach", path=path)
        yield Check("command", "note", result, (message("doctor.config.full_path"),))
    elif config.problem:
        yield Check("command", "failed", config.problem, (message("doctor.config.mend"),))
    elif version and not SpecifierSet(config.form.versions).contains(version, prereleases=True):
        result = message("doctor.config.other_form", trainer=config.distribution, version=version, path=path)
        fix = message("doctor.config.not_config") if config.form.flag else message("doctor.config.not_first")
        yield Check("command", "failed", result, (fix,))
