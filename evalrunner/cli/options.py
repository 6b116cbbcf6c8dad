"""Arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON value.")

held_out_option = click.option(
    "--show-held-out",
    is_flag=True,
    help="Include the cases that a climb keeps secret for its verdict. They can then never be held out again.",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the results. Give an earlier folder to resume it.  [default: reports/NAME/RUN]",
)
batch_option = click.option(
    "--batch",
    is_flag=True,
    help="Send single-turn calls through Anthropic's Message Batches. They cost half, and can take a day.",
)


redact_option = click.option(
    "--redact",
    multiple=True,
    metavar="REGEX",
    help="Also replace text that matches this pattern, such as your customer ids.",
)
region_option = click.option(
    "--region",
    multiple=True,
    metavar="CODE",
    help="A country whose phone numbers are found even without a + prefix.  [default: US, GB]",
)
keep_option = click.option(
    "--keep", multiple=True, metavar="COLUMN", help="Keep this column although nothing uses it. It is still redacted."
)

_SELECTION = (
    click.option("--tag", "tags", multiple=True, metavar="TAG", help="Use only cases with this tag. May be repeated."),
    click.option("--case", "ids", multiple=True, metavar="ID", help="Use only this case. May be repeated."),
    click.option(
        "--sample",
        type=click.IntRange(min=1),
        metavar="N",
        help="Use a random sample of N cases, with the same mix of tags or labels.",
    ),
    click.option("--seed", type=int, help="The random seed for --sample.  [default: the eval's seed]"),
    click.option("--subset", metavar="NAME", help="Use one of the eval's named `subsets` of cases."),
    click.option(
        "--model",
        "models",
        multiple=True,
        metavar="MODEL",
        help="Use this model instead of the eval's `models`. May be repeated.",
    ),
    click.option(
        "--effort",
        "efforts",
        multiple=True,
        metavar="LEVEL",
        help="Use this reasoning effort instead of the eval's `efforts`. May be repeated.",
    ),
    click.option(
        "--repeats",
        type=click.IntRange(min=1),
        metavar="N",
        help="Run each case N times.  [default: the eval's `repeats`]",
    ),
)


def selection_options(command: F) -> F:
    """The options of `api.Selection`."""
    for option in reversed(_SELECTION):
        command = option(command)
    return command
