"""`grpo-trace list [FOLDER] [--json]`"""

import os
from dataclasses import replace
from pathlib import Path

import click

from grpo_trace.cli.answers import as_json_text
from grpo_trace.console import progress
from grpo_trace.errors import RunDirectoryError
from grpo_trace.i18n import tr
from grpo_trace.store import catalog, layout
from grpo_trace.ui.forking import forked_map
from grpo_trace.ui.listing import Row, render, row_of, with_findings
from grpo_trace.ui.listing_cache import RowCache, key_of

_MOST_PROCESSES = 8
_RUNS_FOR_A_PROCESS = 4


@click.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a list `runs`.")
def command(folder: Path | None, as_json: bool) -> None:
    """List the runs in FOLDER, the latest first, with their state, steps, time a step, reward and verdict.

    FOLDER defaults to ./grpo-trace-runs/.
    """
    is_given, folder = folder is not None, folder or layout.DEFAULT_PARENT
    try:
        os.scandir(folder).close()
    except OSError as error:
        if is_given or not isinstance(error, FileNotFoundError):
            raise RunDirectoryError(f"cannot list {folder}: {error.strerror}") from error
    rows = _rows(catalog.entries_below(folder), RowCache(folder))
    if len({os.path.dirname(row.run[0]) for row in rows}) > 1:
        rows = [replace(row, id=os.path.relpath(row.run[0], folder)) for row in rows]
    if as_json:
        click.echo(as_json_text({"runs": rows}))
    else:
        click.echo(render(rows) if rows else tr("list.none", folder=str(folder)))


def _rows(entries: list[catalog.Entry], cache: RowCache) -> list[Row]:
    keys = list(map(key_of, entries))  # first, so that what is written meanwhile is read next time
    kept = list(map(cache.get, keys))
    read = iter(_read([entry for entry, row in zip(entries, kept, strict=True) if row is None]))
    rows = [with_findings(row, entry) if row else next(read) for entry, row in zip(entries, kept, strict=True)]
    cache.keep_only(zip(keys, rows, strict=True))
    return rows


def _read(entries: list[catalog.Entry]) -> list[Row]:
    count = min(len(os.sched_getaffinity(0)), len(entries) // _RUNS_FOR_A_PROCESS, _MOST_PROCESSES)
    if count < 2:
        return list(map(row_of, entries))
    rows = []
    readers = [forked_map(row_of, entries[first::count]) for first in range(count)]
    with progress(tr("page.reading"), len(entries)) as advance:
        for number in range(len(entries)):
            rows.append(next(readers[number % count]))
            advance(1)
    return rows
