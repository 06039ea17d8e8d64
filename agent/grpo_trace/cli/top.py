"""`grpo-trace top [RUN]`"""

import os
import sys
from pathlib import Path

import click

from grpo_trace.cli.runs import RUN, one_directory
from grpo_trace.console import progress
from grpo_trace.i18n import tr
from grpo_trace.store.bundle import origin
from grpo_trace.ui.top.follower import Follower
from grpo_trace.ui.top.text import render


@click.command()
@click.argument("run", required=False, type=RUN)
def command(run: Path | None) -> int:
    """Watch a run's ranks live, with findings on top and outliers first. Without a terminal, print one snapshot.

    RUN is a run directory, a bundle, or a run's name, id or output folder. It defaults to the latest in
    ./grpo-trace-runs/.
    """
    run_dir = one_directory(run)
    follower, name = Follower(run_dir), str(origin(run_dir))
    with progress(tr("page.reading"), total=follower.nodes) as advance:
        snapshot = follower.refresh(advance)
    if not (sys.stdout.isatty() and os.isatty(0)) or os.environ.get("TERM") == "dumb":
        click.echo(render(name, snapshot))
        return 0
    from grpo_trace.ui.top.app import Top  # a snapshot is spared textual

    app = Top(name, follower, snapshot)
    app.run()
    return app.return_code or 0
