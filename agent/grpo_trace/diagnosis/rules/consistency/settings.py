"""Settings that cannot work. They are judged before the first step, and by `doctor` without any job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from grpo_trace.diagnosis.job_state import JobState
from grpo_trace.diagnosis.verdict import Verdict, message
from grpo_trace.frameworks import FRAMEWORKS, trainer_flags
from grpo_trace.frameworks.framework import KnownFault
from grpo_trace.frameworks.settings import GivenFlags, Settings
from grpo_trace_model.findings import Wording
from grpo_trace_probe.secret_names import MASK, is_secret_name

# vLLM's own threshold for the temperature. Below this top_p a second token is left only if the first has under 1%.
_GREEDY_TEMPERATURE = 1e-5
_GREEDY_TOP_P = 0.01
_FLAGS_NAMED = 5


def judge(job: JobState) -> tuple[Verdict, ...]:
    return job.consistency.settings_verdicts.current(lambda: _verdicts(job), job.now)


def _verdicts(job: JobState) -> Iterator[Verdict]:
    profiles = job.consistency.profiles
    holders: dict[int, list[int]] = {}
    for rank in sorted(profiles):
        holders.setdefault(id(profiles[rank]), []).append(rank)  # Equal ones are one object.
    found: dict[str, tuple[Verdict, list[int]]] = {}
    for ranks in holders.values():
        profile = profiles[ranks[0]]
        flags = {name: list(given) for name, given in profile.repeated}
        for verdict in judge_settings(dict(profile.values), dict(profile.packages), flags):
            found.setdefault(verdict.topic, (verdict, []))[1].extend(ranks)
    for verdict, ranks in found.values():
        yield verdict if len(ranks) == len(profiles) else replace(verdict, ranks=tuple(sorted(ranks)))


def judge_command(command: Sequence[str], versions: Mapping[str, str]) -> list[Verdict]:
    """From the command line alone. The caller has removed its secrets."""
    flags = trainer_flags(command)
    return judge_settings({name: values[-1] for name, values in flags.items()}, versions, flags)


def judge_settings(
    values: Mapping[str, object], versions: Mapping[str, str], flags: GivenFlags | None = None
) -> list[Verdict]:
    settings = Settings(values)
    repeated = {name: given for name, given in (flags or {}).items() if len(set(given)) > 1}
    verdicts: list[Verdict] = []
    if settings.text("rlhf_type") == "grpo":
        verdicts += _greedy(settings, repeated)
        for framework in FRAMEWORKS:
            verdicts += _faulty_version(framework.known_faults, settings, versions.get(framework.distribution, ""))
    return [*verdicts, *_given_twice(repeated)]


def _greedy(settings: Settings, repeated: GivenFlags) -> Iterator[Verdict]:
    temperature, top_p = settings.number("temperature"), settings.number("top_p")
    is_greedy = {
        "temperature": temperature is not None and temperature < _GREEDY_TEMPERATURE,
        "top_k": settings.number("top_k") == 1,
        "top_p": top_p is not None and top_p <= _GREEDY_TOP_P,
        "do_sample": bool(settings.text("do_sample")) and not settings.is_on("do_sample"),
    }
    culprits = {name: settings.text(name) for name, found in is_greedy.items() if found}
    if not culprits:
        return
    named = ", ".join(f"{name}={value}" for name, value in culprits.items())
    overridden = (
        message("settings.greedy_won", flag=f"--{name}", values=", ".join(repeated[name]))
        for name in culprits
        if name in repeated
    )
    yield Verdict(
        "config",
        "greedy_sampling",
        "warning",
        Wording(
            message("settings.greedy", setting=named),
            (message("settings.greedy_why"), *overridden),
            (message("settings.greedy_ruled_out"),),
            (message("settings.greedy_advice"),),
        ),
        evidence={"settings": culprits},
        topic="greedy sampling",
    )


def _is_in(fault: KnownFault, version: str) -> bool:
    try:
        return Version(fault.first) <= Version(version) < Version(fault.fixed)
    except InvalidVersion:
        return False


def _faulty_version(faults: Sequence[KnownFault], settings: Settings, version: str) -> Iterator[Verdict]:
    for fault in faults:
        if _is_in(fault, version) and (flags := fault.reached_by(settings)):
            yield Verdict(
                "config",
                "faulty_version",
                fault.severity,
                Wording(
                    message(f"known_fault.{fault.name}", version=version),
                    (
                        message(f"known_fault.{fault.name}.why"),
                        message("settings.reached", flags=flags, source=fault.source, fixed=fault.fixed),
                    ),
                    advice=(message(f"known_fault.{fault.name}.advice", fixed=fault.fixed),),
                ),
                evidence={"fault": fault.name, "version": version, "fixed_in": fault.fixed, "reached_by": flags},
                topic=f"known fault {fault.name}",
            )


def _given_twice(repeated: GivenFlags) -> Iterator[Verdict]:
    shown = {name: [MASK] * len(given) if is_secret_name(name) else given for name, given in repeated.items()}
    if not shown:
        return
    each = [
        message("settings.repeated", flag=f"--{name}", count=len(given), won=given[-1], lost=", ".join(given[:-1]))
        for name, given in shown.items()
    ]
    summary, why = each[0], []
    if len(each) > 1:
        won = " ".join(f"--{name} {given[-1]}" for name, given in shown.items())
        summary = message("settings.several_repeated", count=len(each), won=won)
        why = [message("settings.sentence", what=one) for one in each[:_FLAGS_NAMED]]
    yield Verdict(
        "config",
        "repeated_flag",
        "info",
        Wording(summary, tuple(why), advice=(message("settings.repeated_advice"),)),
        evidence={"flags": {name: {"given": given, "won": given[-1]} for name, given in shown.items()}},
        topic="repeated flags",
    )
