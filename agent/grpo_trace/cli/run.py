"""`grpo-trace [OPTIONS] -- COMMAND...`"""

import difflib
import math
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from grpo_trace import __version__
from grpo_trace.agent.supervisor import job, main, nesting
from grpo_trace.causes import CAUSES
from grpo_trace.cluster.address import parse_address
from grpo_trace.errors import GrpoTraceError, RunDirectoryError
from grpo_trace.frameworks import TRAINERS
from grpo_trace.language import get_language
from grpo_trace.sinks.otlp.endpoint import check_endpoint
from grpo_trace.sinks.webhooks.url import parse_webhook
from grpo_trace.sources.run_settings import Endpoints, Options
from grpo_trace.store import layout
from grpo_trace_probe.redact import redact_text


class _Seconds(click.ParamType[float]):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        seconds = click.FLOAT.convert(value, param, ctx)
        if not 0 < seconds < math.inf:
            self.fail(f"{value} is not a positive number of seconds.", param, ctx)
        return seconds


class _Checked(click.ParamType[str]):
    def __init__(self, name: str, check: Callable[[str], object]) -> None:
        self.name, self._check = name, check

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            self._check(value.strip())
        except ValueError as error:
            self.fail(str(error), param, ctx)
        return value.strip()


class _Folder(click.ParamType[Path]):
    name = "dir"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if not value or value.startswith("--"):  # as an unset variable in a script leaves it
            self.fail("it needs the name of a folder.", param, ctx)
        return Path(os.path.expanduser(value))


class _Cause(click.ParamType[str]):
    name = "cause"

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        cause = value.lower().replace("-", "_")
        if cause not in CAUSES:
            nearest = sorted(each for each in CAUSES if len(cause) > 2 and cause in each)
            nearest += difflib.get_close_matches(cause, sorted(CAUSES - set(nearest)))
            hint = f"; did you mean {', '.join(nearest[:5])}?" if nearest else "."
            self.fail(f"'{redact_text(value)}' is not a cause{hint} docs/findings.md lists them all.", param, ctx)
        return cause


FOLDER = _Folder()
OTLP_ENDPOINT, WEBHOOK = _Checked("url", check_endpoint), _Checked("url", parse_webhook)
HOST_AND_PORT = _Checked("host:port", parse_address)


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Without the `--`, a mistyped subcommand would be run as a program."""
        given = list(args)
        rest = super().parse_args(ctx, args)
        if not (words := ctx.params["job_command"]):
            raise click.UsageError(
                f"no command to run; try grpo-trace -- {TRAINERS[0].flags.example}, or grpo-trace --help"
            )
        if given[: -len(words)][-1:] != ["--"]:
            if "://" in words[0]:  # it may be a secret
                raise click.UsageError("a URL has no option; each one needs its own --webhook or --otlp-endpoint")
            word = redact_text(words[0])
            raise click.UsageError(f"'{word}' is not a grpo-trace command; to run it as the job, put -- in front of it")
        return rest


def _events_folder(folder: Path) -> str:
    """It is made only with the first event, since a trainer may refuse an output folder that exists."""
    if re.match(r"\w+:/", str(folder)):
        raise click.BadParameter("it needs a folder, not a URL.", param_hint="'--tensorboard'")
    nearest = next(each for each in (folder.absolute(), *folder.absolute().parents) if os.path.exists(each))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise click.BadParameter(f"{nearest} is not a folder that can be written.", param_hint="'--tensorboard'")
    return str(folder.absolute())


def _default_folder() -> tuple[Path, str]:
    """With the line that announces it. A working directory that is read-only is no reason to refuse the job."""
    try:
        folder = layout.create(None)
    except RunDirectoryError as error:
        try:
            folder = layout.create(Path(tempfile.mkdtemp(prefix="grpo-trace-run-")))
        except OSError:
            raise error from None
        return folder, f"recording to {folder}, since ./{layout.DEFAULT_PARENT} cannot be written"
    return folder, f"recording to {os.path.relpath(folder)}"


@click.command(
    cls=_RunCommand,
    context_settings={"auto_envvar_prefix": "GRPO_TRACE", "allow_interspersed_args": False},
    epilog="""\b
Each option is also a variable: GRPO_TRACE_STALL_AFTER and so on.

\b
Other commands:
  grpo-trace report [RUN...]    the verdict of a run, and where its time went
  grpo-trace list [FOLDER]      the runs, with their state, speed, reward and verdict
  grpo-trace diff RUN RUN       what has changed from one run to another
  grpo-trace top [RUN]          a live view of its ranks
  grpo-trace attach PID         diagnose a running job that was started without us
  grpo-trace explain LOG...     diagnose a job from its saved logs
  grpo-trace doctor             check this machine, a scorer or a command
  grpo-trace bundle [RUN]       pack a run for a bug report
  grpo-trace export [RUN]       send a stored run to OTLP, or write it for Perfetto
  grpo-trace hub                run the hub apart from the job's nodes
  grpo-trace demo [FAULT]       watch a planted fault being found""",
)
@click.option("--run-dir", type=FOLDER, help="Where the run is stored. Default: a new folder in ./grpo-trace-runs/.")
@click.option(
    "--stall-after",
    type=_Seconds(),
    help="A fixed limit on the time without progress. Default: learned for each phase.",
)
@click.option(
    "--on-stall",
    type=click.Choice(["report", "kill"]),
    default="report",
    help="kill: save the evidence, end the whole job and exit 124.",
)
@click.option("--resume", is_flag=True, help="Begin from the last good checkpoint of an earlier run of this job.")
@click.option("--name", default="", metavar="NAME", help="The job's name. Default: from its model and output folder.")
@click.option(
    "--restarts",
    type=click.IntRange(0, 10_000),
    default=0,
    metavar="N",
    help="End a hung or dead job and start it again from its last good checkpoint, N times at most.",
)
@click.option(
    "--ignore",
    type=_Cause(),
    multiple=True,
    help="Findings of this cause stay notes, and never end or restart the job. Repeatable.",
)
@click.option("--otlp-endpoint", type=OTLP_ENDPOINT, help="Send spans and metrics there. OTEL_* works too.")
@click.option(
    "--webhook",
    type=WEBHOOK,
    multiple=True,
    help="Send each alarm there: Slack, Feishu, DingTalk, WeCom, Discord, PagerDuty, Alertmanager or plain JSON. "
    "Repeatable.",
)
@click.option("--metrics-port", type=click.IntRange(1, 65535), metavar="PORT", help="Serve /metrics for Prometheus.")
@click.option("--tensorboard", type=FOLDER, help="Also write phase times and findings there, as TensorBoard's events.")
@click.option("--hub", type=HOST_AND_PORT, help="The hub's address. Default: at MASTER_ADDR, in node 0's agent.")
@click.option(
    "--guard",
    type=click.Choice(["mask-padding", "stop-on-nan"]),
    multiple=True,
    help="Change what training computes: keep padding from overflowing, or stop before a NaN update. Repeatable.",
)
@click.option(
    "--keep-text",
    is_flag=True,
    help="Store logged warnings, and send exception text and source lines to your own webhooks and collector.",
)
@click.version_option(__version__, message="grpo-trace %(version)s", allow_from_autoenv=False)
@click.argument("job_command", metavar="-- COMMAND...", nargs=-1, type=click.UNPROCESSED)
def command(
    run_dir: Path | None,
    stall_after: float | None,
    on_stall: str,
    restarts: int,
    resume: bool,
    name: str,
    ignore: tuple[str, ...],
    otlp_endpoint: str | None,
    webhook: tuple[str, ...],
    metrics_port: int | None,
    tensorboard: Path | None,
    hub: str | None,
    guard: tuple[str, ...],
    keep_text: bool,
    job_command: tuple[str, ...],
) -> None:
    """Run a training job, watch its ranks, and say which rank, phase and line holds it up. Exits as COMMAND does."""
    job.check_command(job_command)
    options = Options(stall_after, on_stall == "kill", keep_text, guard, metrics_port, get_language(), hub or "")
    options = replace(options, restarts=restarts, resume=resume, name=name, ignored=ignore)
    options = replace(options, tensorboard=_events_folder(tensorboard) if tensorboard else "")
    given = nesting.RunConfig(options, Endpoints(otlp_endpoint, webhook), str(run_dir or ""))
    config = nesting.with_outer_config(given)
    folder, greeting = (layout.create(Path(config.run_dir)), "") if config.run_dir else _default_folder()
    try:
        main.run(job_command, config, folder, greeting)
    except GrpoTraceError:
        if not config.run_dir:
            layout.discard(folder)
        raise
