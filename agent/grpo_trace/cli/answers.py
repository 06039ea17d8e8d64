"""What the commands that answer with findings have in common."""

import json

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with a list `findings`.")


def as_json_text(answer: object) -> str:
    return json.dumps(msgspec.to_builtins(answer), indent=2)
