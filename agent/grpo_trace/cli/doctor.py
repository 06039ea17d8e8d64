"""`grpo-trace doctor [--check-url URL] [--json] [-- COMMAND...]`"""

import click

from grpo_trace.cli.answers import as_json_text, exit_code, fail_on_option, json_option
from grpo_trace.cli.checks.all_checks import Request, run_checks
from grpo_trace.cli.checks.text import render
from grpo_trace.console import progress
from grpo_trace.i18n import tr
from grpo_trace.sinks.urls import check_http_url
from grpo_trace_model.findings import Severity


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--check-url", "urls", metavar="URL", multiple=True, help="Check whether a scorer answers. Repeatable.")
@click.option("--otlp-endpoint", metavar="URL", envvar="GRPO_TRACE_OTLP_ENDPOINT", help="Check it. OTEL_* works too.")
@click.option("--webhook", metavar="URL", envvar="GRPO_TRACE_WEBHOOK", multiple=True, help="Check it. Repeatable.")
@click.option("--send-test", is_flag=True, help="Post a test message to each webhook.")
@json_option
@fail_on_option
@click.argument("job_command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(
    urls: tuple[str, ...],
    otlp_endpoint: str | None,
    webhook: tuple[str, ...],
    send_test: bool,
    as_json: bool,
    fail_on: Severity | None,
    job_command: tuple[str, ...],
) -> int:
    """Print what a bug report needs, and check what the job and grpo-trace depend on. COMMAND is read, never run."""
    urls, webhook = (tuple(url.strip() for url in given) for given in (urls, webhook))
    try:
        for url in urls:
            check_http_url(url, "the URL", "http://scorer:8000/v1/score")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--check-url") from None
    if job_command and "://" in job_command[0]:
        raise click.UsageError("a URL has no option; put --check-url, --webhook or --otlp-endpoint in front of it")
    if send_test and not webhook:
        raise click.UsageError("--send-test needs a webhook: give --webhook URL, or set GRPO_TRACE_WEBHOOK")
    with progress(tr("doctor.examining")):
        report = run_checks(Request(job_command, urls, otlp_endpoint, webhook, send_test))
    click.echo(as_json_text(report) if as_json else render(report))
    return exit_code(report.findings, fail_on)
