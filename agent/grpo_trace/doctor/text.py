"""The examination on a terminal: how many checks failed, the details for a bug report, and each check."""

from collections import Counter
from collections.abc import Iterator

from wcwidth import ljust

from grpo_trace.diagnosis.catalogue import clauses, words
from grpo_trace.diagnosis.catalogue.formats import listing
from grpo_trace.doctor.examination import Environment, Examination, Outcome
from grpo_trace.report.columns import WIDTH, labelled

_INDENT, _STATUS_WIDTH = 16, 6


def render(examination: Examination) -> str:
    failed = sum(check.status == "failed" for check in examination.checks)
    details = (
        line
        for label, text in _details(examination.environment)
        for line in labelled(words(f"doctor.label.{label}"), text, _INDENT, WIDTH)
    )
    checks = (line for check in examination.checks for line in _check(check))
    return "\n".join([words("doctor.failed" if failed else "doctor.passed", count=failed), "", *details, "", *checks])


def _details(environment: Environment) -> Iterator[tuple[str, str]]:
    host, driver, versions = environment.host, environment.driver, dict(environment.versions)
    yield "system", words("doctor.system", system=host.system, kernel=host.kernel)
    yield "cpu", words("doctor.cpu", cpu=host.cpu, cores=host.cores, memory=host.memory)
    alike = Counter((gpu.name, gpu.memory_total or 0) for gpu in environment.gpus)
    gpus = [words("doctor.gpus", count=count, name=name, memory=memory) for (name, memory), count in alike.items()]
    about_driver = (
        words("doctor.driver", driver=driver.version, cuda=driver.cuda) if driver else words("machine.no_gpu")
    )
    yield "gpus", clauses([*gpus, about_driver])
    yield "network", listing([*host.interfaces, *(f"{name} (InfiniBand)" for name in host.infiniband)])
    yield "python", f"{versions.pop('python', '')} {environment.python}"
    torch, cuda, nccl = (versions.pop(name, words("doctor.none")) for name in ("torch", "cuda", "nccl"))
    yield "torch", listing([torch, f"CUDA {cuda}", f"NCCL {nccl}"])
    versions = {"ms-swift": words("doctor.none")} | versions
    yield "packages", listing([f"{name} {version}" for name, version in versions.items()])
    yield "variables", " ".join(f"{name}={value}" for name, value in environment.variables.items())


def _check(check: Outcome) -> Iterator[str]:
    label = ljust(words(f"doctor.status.{check.status}"), _STATUS_WIDTH) + check.name
    yield from labelled(label, check.result, _INDENT, WIDTH)
    yield from labelled("", check.why, _INDENT, WIDTH)
    yield from labelled(" " * _STATUS_WIDTH + words("doctor.label.fix"), check.fix, _INDENT, WIDTH)
