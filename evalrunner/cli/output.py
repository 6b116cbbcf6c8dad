"""Messages go to stderr, and results to stdout."""

import json
from typing import Any

import click

from evalrunner.report.text import printable
from evalrunner.store import SECRETS, encode

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON value.")


def say(message: str) -> None:
    click.echo(printable(SECRETS.hide(message)), err=True)


def print_json(value: Any) -> None:
    # ASCII escapes keep it valid JSON on any console.
    click.echo(json.dumps(json.loads(encode(value)), indent=2))
