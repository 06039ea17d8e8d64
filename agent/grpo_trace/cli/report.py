"""`grpo-trace report [RUN...] [--json]`"""

import json
from pathlib import Path

import click
import msgspec

from grpo_trace.console import inert
from grpo_trace.report.summary import summarise
from grpo_trace.report.text import render
from grpo_trace.store import layout


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("runs", metavar="[RUN]...", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a list `findings`.")
def command(runs: tuple[Path, ...], as_json: bool) -> None:
    """Print a run's verdict and where its time went. RUN defaults to the latest in ./grpo-trace-runs/."""
    summary = summarise(list(dict.fromkeys(layout.find(run) for run in runs or [None])))
    click.echo(json.dumps(msgspec.to_builtins(summary), indent=2) if as_json else inert(render(summary)))
