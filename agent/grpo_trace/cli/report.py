"""`grpo-trace report [RUN...] [--json | --html FILE]`"""

import os
from pathlib import Path

import click

from grpo_trace.cli.answers import as_json_text, exit_code, fail_on_option, json_option
from grpo_trace.cli.runs import RUN, one_job
from grpo_trace.console import inert, say
from grpo_trace.errors import GrpoTraceError
from grpo_trace.i18n import tr
from grpo_trace.store.run import StoredRun, open_run
from grpo_trace.ui.summary.reader import RunReader
from grpo_trace.ui.summary.run import summarise
from grpo_trace.ui.text.report import render
from grpo_trace_model.findings import Severity


@click.command()
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=RUN)
@json_option
@click.option(
    "--html",
    "page",
    metavar="FILE",
    type=click.Path(path_type=Path, dir_okay=False, readable=False, writable=True, allow_dash=True),
    help="Write one page that works offline: timeline, stacks, flame graphs and plots.",
)
@fail_on_option
def command(runs: tuple[Path, ...], as_json: bool, page: Path | None, fail_on: Severity | None) -> int:
    """Print a run's verdict and where its time went.

    RUN is a run directory, a bundle, or a run's name, id or output folder. It defaults to the latest in
    ./grpo-trace-runs/. Several are the nodes of one job.
    """
    if as_json and page:
        raise click.UsageError("--json and --html cannot be given together")
    if page:
        _check(page)
    run_dirs = one_job(runs)
    if page:
        run = open_run(run_dirs)
        _write(page, run)
        return exit_code(RunReader(run).findings, fail_on) if fail_on else 0
    summary = summarise(run_dirs)
    click.echo(as_json_text(summary) if as_json else inert(render(summary)))
    return exit_code(summary.findings, fail_on)


def _check(page: Path) -> None:
    """Before a large run has been read for minutes. `--html BUNDLE`, with FILE forgotten, must not destroy BUNDLE."""
    if not os.path.isdir(page.parent):
        raise GrpoTraceError(f"cannot write {page}: there is no folder {page.parent}")
    if os.path.isfile(page) and page.stat().st_size and page.suffix.lower() not in (".html", ".htm"):
        raise GrpoTraceError(
            f"{page} exists and is not named .html, so it is not replaced; --html takes the page's name"
        )
    if not os.path.exists(page) and str(page) != "-" and not os.access(page.parent, os.W_OK):
        raise GrpoTraceError(f"cannot write {page}: its folder is not writable")


def _write(page: Path, run: StoredRun) -> None:
    from grpo_trace.ui.html.build import build_page  # the text report is spared jinja2

    content = build_page(run).encode(errors="backslashreplace")
    try:
        with click.open_file(page, "wb") as file:
            file.write(content)
    except OSError as error:
        raise GrpoTraceError(f"cannot write {page}: {error.strerror}") from error
    if str(page) != "-":
        say(tr("page.written", path=str(page), size=len(content)))
