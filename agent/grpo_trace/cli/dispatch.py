"""Picks the command, and turns every error that a user can fix into one line."""

import importlib
import os
import sys
from typing import NoReturn

import click
from click.core import ParameterSource

from grpo_trace.console import fit_streams, say
from grpo_trace.errors import GrpoTraceError
from grpo_trace.isolation import limit_blas_threads
from grpo_trace.language import LANGUAGES, Language, set_language

# Each is a module with a `command`, imported only when it is wanted: the job's start must not wait for the others.
_SUBCOMMANDS = ("report", "list", "diff", "top", "attach", "explain", "doctor", "bundle", "export", "hub", "demo")


def dispatch() -> NoReturn:
    name, arguments = _pick(sys.argv[1:])
    if name not in ("", "doctor", "demo"):
        limit_blas_threads()
    command: click.Command = importlib.import_module(f"grpo_trace.cli.{name or 'run'}").command
    command.params.append(_language_option())
    command.context_settings["help_option_names"] = ["-h", "--help"]
    try:
        code = command.main(arguments, prog_name=f"grpo-trace {name}".strip(), standalone_mode=False)
    except click.ClickException as error:
        say(_variable_error(error) or error.format_message())
        code = error.exit_code
    except GrpoTraceError as error:
        say(str(error))
        code = error.exit_code
    except click.Abort:
        code = 130
    sys.exit(code)


def _pick(words: list[str]) -> tuple[str, list[str]]:
    """The subcommand, if any, and its arguments. Only --lang may stand in front of its name."""
    place = 0
    while place < len(words) and words[place].partition("=")[0] == "--lang":
        place += 1 if "=" in words[place] else 2
    if place < len(words) and words[place] in _SUBCOMMANDS:
        return words[place], words[:place] + words[place + 1 :]
    return "", words


def _language_option() -> click.Option:
    def choose(_context: click.Context, _option: click.Parameter, language: Language) -> None:
        set_language(language)
        fit_streams()

    return click.Option(
        ["--lang"],
        type=click.Choice(LANGUAGES, case_sensitive=False),
        default=_language_of_locale,
        envvar="GRPO_TRACE_LANG",
        is_eager=True,
        expose_value=False,
        callback=choose,
        help="The language of findings, alerts and reports. Default: from the locale.",
    )


def _language_of_locale() -> Language:
    """By the locale's name, since a container seldom has the locale itself installed."""
    name = os.environ.get("LC_ALL") or os.environ.get("LC_MESSAGES") or os.environ.get("LANG") or ""
    return "zh" if name.lower().startswith("zh") else "en"


def _variable_error(error: click.ClickException) -> str:
    """click names the flag, even to a user who gave none."""
    if isinstance(error, click.BadParameter) and error.ctx and error.param and (name := error.param.name):
        is_from_variable = error.ctx.get_parameter_source(name) == ParameterSource.ENVIRONMENT
        return f"Invalid value for GRPO_TRACE_{name.upper()}: {error.message}" if is_from_variable else ""
    return ""
