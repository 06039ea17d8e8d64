"""The job's Python: whether torch and the trainer import, the Flight Recorder, and which hooks match."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from grpo_trace import frameworks
from grpo_trace.cli.checks.check import Check
from grpo_trace.cli.checks.job_command import JobCommand
from grpo_trace.cli.checks.job_python import JobPython
from grpo_trace.diagnosis.phrases import site
from grpo_trace.diagnosis.verdict import message, messages
from grpo_trace.i18n.formats import listing
from grpo_trace.sources.stack_phases import table_rows
from grpo_trace_probe.hooks import Phase
from grpo_trace_probe.redact import redact_text

_BUFFER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_BLOCKING_WAITS = ("TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT")
# Under those, these releases run no watchdog, and it is the watchdog that notes a collective's end.
_WITHOUT_WATCHDOG = tuple(f"2.{minor}." for minor in range(6, 14))
_NAMED = 6


def targets_for(job: JobCommand) -> dict[str, list[str]]:
    """The functions that the probe hooks, by module. An engine takes long to import, and looks at the GPUs."""
    checked = {each.package: each for each in frameworks.FRAMEWORKS if each.kind in ("trainer", "library")}
    targets = defaultdict(list)
    for target in table_rows():
        module, _, path = target.partition(":")
        package = module.partition(".")[0]
        is_checked = package in checked and checked[package].checked_hooks(module, job.words)
        if path and (is_checked or package == "torch"):
            targets[module].append(path)
    return targets


def checks(job: JobCommand, found: JobPython, deadline: float) -> Iterator[Check]:
    yield _python(job, found, deadline)
    if found.is_done and "torch" in found.versions and "torch" not in found.broken:
        yield _recorder(found, job.variables)
        yield _hooks(job, found)


def _python(job: JobCommand, found: JobPython, deadline: float) -> Check:
    python, module = redact_text(job.python), found.importing
    if found.has_hung:
        result = message("doctor.python.hangs", python=python, module=module or "site", seconds=deadline)
        where = messages(message("doctor.python.at", site=site(found.hung_at)) if found.hung_at else None)
        return Check("python", "failed", result, (message("doctor.python.see_mount"),), where)
    if not found.is_done:
        key = "doctor.python.crashes" if module else "doctor.python.fails"
        result = message(key, python=python, module=module, error=found.exit_reason)
        return Check("python", "failed", result, (message("doctor.python.reinstall"),))
    if "torch" not in found.versions:
        return Check(
            "python", "failed", message("doctor.python.no_torch", python=python), (message("doctor.python.pick"),)
        )
    # One trainer may install another, and use little of it.
    trainer = frameworks.trainer_among(found.versions, job.words)
    unused = {other.package for other in frameworks.TRAINERS if trainer and other is not trainer}
    broken = {name: error for name, error in found.broken.items() if name.partition(".")[0] not in unused}
    if broken:
        module, error = next(iter(broken.items()))
        result = message("doctor.python.broken", module=module, error=redact_text(error))
        evidence: dict[str, object] = {"imports": {name: redact_text(text) for name, text in broken.items()}}
        return Check("python", "failed", result, (message("doctor.python.install", python=python),), evidence=evidence)
    return Check("python", "ok", message("doctor.python.ok", python=python))


def _recorder(found: JobPython, variables: Mapping[str, str]) -> Check:
    sizes = [name for name in _BUFFER_SIZES if name in variables]
    if sizes and variables[sizes[0]].strip() == "0":
        fix = message("doctor.recorder.unset", name=sizes[0])
        return Check("recorder", "failed", message("doctor.recorder.off", name=sizes[0]), (fix,))
    blocking = next((name for name in _BLOCKING_WAITS if name in variables), "")
    if variables.get(blocking) == "1" and found.nccl and found.versions["torch"].startswith(_WITHOUT_WATCHDOG):
        fix = message("doctor.recorder.unset", name=blocking)
        return Check("recorder", "failed", message("doctor.recorder.blocking", name=blocking), (fix,))
    if not found.serves or found.recorder_problem:
        result = message("doctor.recorder.missing", version=found.versions["torch"])
        evidence: dict[str, object] = {"problem": found.recorder_problem}
        return Check("recorder", "failed", result, (message("doctor.recorder.upgrade"),), evidence=evidence)
    return Check("recorder", "ok", message("doctor.recorder.ok"))


def _hooks(job: JobCommand, found: JobPython) -> Check:
    rows = table_rows()
    framework = frameworks.trainer_among(found.versions, job.words)
    trainer, package = (framework.distribution, f"{framework.package}.") if framework else ("torch", "torch.")
    matched = [target for target, is_there in found.hooks.items() if is_there]
    missing = [target for target, is_there in found.hooks.items() if not is_there and not rows[target].optional]
    hooks = {target: hook for target in matched if isinstance(hook := rows[target], Phase)}
    phases = sorted({hook.name for hook in hooks.values()})
    # Where a release has moved whole modules, no hook is missing from any, and the heart of the step goes unseen.
    own = {hook.name for target, hook in hooks.items() if target.startswith(package)}
    unseen = [phase for phase in ("rollout", "reward") if framework and phase not in own]
    name = f"{trainer} {found.versions[trainer]}"
    evidence: dict[str, object] = {"trainer": name, "matched": matched, "missing": missing, "phases": phases}
    if any(module.startswith(package) for module in found.broken):
        return Check("hooks", "skipped", message("doctor.hooks.unchecked", trainer=name), evidence=evidence)
    if missing or unseen:
        result = message("doctor.hooks.partly", trainer=name, count=len(matched), phases=listing(phases))
        named = listing([target.partition(":")[2] for target in missing[:_NAMED]])
        why = messages(
            message("doctor.hooks.missing", count=len(missing), targets=named) if missing else None,
            message("doctor.hooks.unseen", phases=listing(unseen)) if unseen else None,
        )
        return Check("hooks", "failed", result, (message("doctor.hooks.fix"),), why, evidence=evidence)
    result = message("doctor.hooks.ok", trainer=name, count=len(matched), phases=listing(phases))
    return Check("hooks", "ok", result, evidence=evidence)
