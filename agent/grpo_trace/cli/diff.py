"""`grpo-trace diff RUN RUN [--json]`"""

from pathlib import Path

import click

from grpo_trace.cli.answers import as_json_text, json_option
from grpo_trace.cli.bundling.copying import home_remover
from grpo_trace.cli.runs import RUN, two_runs
from grpo_trace.console import inert, say
from grpo_trace.i18n import tr
from grpo_trace.store.bundle import origin
from grpo_trace.ui.diff.comparison import compare
from grpo_trace.ui.diff.text import render


@click.command()
@click.argument("a", metavar="RUN", type=RUN)
@click.argument("b", metavar="RUN", type=RUN)
@json_option
def command(a: Path, b: Path, as_json: bool) -> None:
    """Say what has changed from the first run to the second: settings, time a step, learning and findings.

    RUN is a run directory, a bundle, or a run's name, id or output folder.
    One name given twice means its last two runs.
    """
    dirs_a, dirs_b = two_runs(a, b)
    if not as_json and dirs_a[0].samefile(dirs_b[0]):
        say(tr("runs.itself", run=str(origin(dirs_a[0]))))
    comparison = compare(dirs_a, dirs_b, home_remover())
    click.echo(as_json_text(comparison) if as_json else inert(render(comparison)))
