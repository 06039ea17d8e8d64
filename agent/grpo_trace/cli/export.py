"""`grpo-trace export [RUN] (--otlp-endpoint URL | --perfetto FILE)`"""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path

import click

from grpo_trace.cli.runs import RUN, one_job
from grpo_trace.console import progress, say
from grpo_trace.errors import GrpoTraceError, RunDirectoryError
from grpo_trace.i18n import tr
from grpo_trace.sinks.otlp.backfill import send_run
from grpo_trace.sinks.otlp.endpoint import Target, check_endpoint, find_target
from grpo_trace.sinks.perfetto import write_perfetto
from grpo_trace.sinks.replay import Moment, replay, seconds_of
from grpo_trace.sinks.urls import shown_host
from grpo_trace.store import layout
from grpo_trace.store.bundle import origin
from grpo_trace.store.run import open_run


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=RUN)
@click.option("--otlp-endpoint", metavar="URL", help="Send its spans and metrics there. OTEL_* works too.")
@click.option("--perfetto", type=click.Path(path_type=Path, dir_okay=False), help="Write a trace for ui.perfetto.dev.")
@click.option(
    "--keep-text",
    is_flag=True,
    envvar="GRPO_TRACE_KEEP_TEXT",
    help="Also send exception text, source lines and URL paths.",
)
def command(runs: tuple[Path, ...], otlp_endpoint: str | None, perfetto: Path | None, keep_text: bool) -> None:
    """Send a stored run to an OTLP endpoint, or write it for Perfetto.

    RUN is a run directory, a bundle, or a run's name, id or output folder. It defaults to the latest in
    ./grpo-trace-runs/. Several are the nodes of one job.
    """
    if perfetto and otlp_endpoint is not None:
        raise click.UsageError("give --otlp-endpoint or --perfetto, not both")
    traces, metrics = (None, None) if perfetto else _targets(otlp_endpoint)
    run = open_run(one_job(runs))
    if not any(node.began for node in run.nodes):
        raise RunDirectoryError(
            f"{origin(run.directories[0])} holds no reports of any node, so there is nothing to export"
        )
    damaged: dict[Path, None] = {}
    run.changes(damaged.setdefault)  # a replay has its own progress bar, and bars do not nest
    with progress(tr("export.progress"), seconds_of(run)) as advance:
        moments = replay(run, damaged.setdefault, advance, keep_text)
        outcome = (
            _write(run.job, moments, perfetto.expanduser()) if perfetto else _send(run.job, moments, traces, metrics)
        )
    for line in (*(tr("page.damaged", path=str(path)) for path in damaged), *outcome):
        say(line)


def _targets(flag: str | None) -> tuple[Target | None, Target | None]:
    flag = flag if flag is not None else os.environ.get("GRPO_TRACE_OTLP_ENDPOINT") or None
    try:
        if flag is not None:
            check_endpoint(flag := flag.strip())
        targets = find_target("traces", flag, os.environ), find_target("metrics", flag, os.environ)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if flag and not any(targets):
        raise click.UsageError("OTEL_SDK_DISABLED or OTEL_*_EXPORTER=none turns off both traces and metrics; unset it")
    if not any(targets):
        raise click.UsageError("say where to: --otlp-endpoint URL or --perfetto FILE")
    return targets


def _send(job_id: str, moments: Iterable[Moment], traces: Target | None, metrics: Target | None) -> list[str]:
    sent = send_run(job_id, moments, traces, metrics)
    lines = [tr("export.spans", count=sent.spans, job=job_id, host=shown_host(traces.url))] if traces else []
    if metrics and sent.readings is None:
        lines.append(tr("export.no_metrics", host=shown_host(metrics.url)))
    elif metrics:
        lines.append(tr("export.readings", count=sent.readings or 0, host=shown_host(metrics.url)))
    return lines


def _write(job_id: str, moments: Iterable[Moment], path: Path) -> list[str]:
    if path.is_file() and (path.name in (layout.FINDINGS, "run.json") or zipfile.is_zipfile(path)):
        raise GrpoTraceError(f"{path} looks like a run, so it is not replaced; give --perfetto the file to write")
    # A device or a pipe must not be replaced; a file is, and only once the new one is whole.
    is_file = path.is_file() or not path.exists()
    draft = path.resolve().with_name(f".{path.name}.{os.getpid()}") if is_file else path
    try:
        with draft.open("wb") as file:
            spans = write_perfetto(job_id, moments, file)
        if is_file:
            draft.replace(path.resolve())
    except OSError as error:
        raise GrpoTraceError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if is_file and draft.exists():
            draft.unlink()
    return [tr("export.written", count=spans, file=str(path))]
