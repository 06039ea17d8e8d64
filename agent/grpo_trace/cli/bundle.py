"""`grpo-trace bundle [RUN]`"""

from pathlib import Path

import click

from grpo_trace.cli.bundling.packing import pack
from grpo_trace.cli.runs import RUN, one_directory
from grpo_trace.console import say
from grpo_trace.i18n import tr
from grpo_trace.store.bundle import origin

_LARGEST_ATTACHMENT = 25_000_000
_FILES_NAMED = 3


@click.command()
@click.argument("run", required=False, type=RUN)
@click.option("-o", "--output", type=click.Path(path_type=Path, dir_okay=False), help="Default: ./grpo-trace-RUN.zip.")
def command(run: Path | None, output: Path | None) -> None:
    """Pack a run for a bug report, without secrets, prompts or your home path, and print a summary to paste.

    RUN is a run directory, a bundle, or a run's name, id or output folder. It defaults to the latest in
    ./grpo-trace-runs/. grpo-trace report opens the bundle.
    """
    run_dir = one_directory(run)
    name = origin(run_dir).resolve().name.removesuffix(".zip")
    bundle = output.expanduser() if output else Path(f"grpo-trace-{name}.zip")
    packed = pack(run_dir, bundle)
    click.echo(packed.summary, nl=False)
    for path in packed.damaged:
        say(tr("page.damaged", path=str(origin(path))))
    if packed.left_out:
        files = ", ".join(str(path.relative_to(run_dir)) for path in packed.left_out[:_FILES_NAMED])
        say(tr("bundle.left_out", count=len(packed.left_out), files=files))
    size = bundle.stat().st_size
    say(tr("bundle.written", file=str(bundle), size=size))
    if size > _LARGEST_ATTACHMENT:
        say(tr("bundle.large"))
