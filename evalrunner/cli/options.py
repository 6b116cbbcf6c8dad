"""Arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON value.")

out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write, or to resume. Default: reports/NAME/RUN.",
)
batch_option = click.option(
    "--batch", is_flag=True, help="Send single-turn calls through Message Batches: half price, up to a day."
)


redact_option = click.option(
    "--redact", multiple=True, metavar="REGEX", help="More text to replace, such as names or customer ids."
)
region_option = click.option(
    "--region", multiple=True, metavar="CODE", help="Countries of phone numbers with no + prefix.  [default: US, GB]"
)
keep_option = click.option(
    "--keep", multiple=True, metavar="COLUMN", help="A column to keep, redacted, though nothing uses it."
)

_SELECTION = (
    click.option("--tag", "tags", multiple=True, help="Only cases with this tag. May be repeated."),
    click.option("--case", "ids", multiple=True, metavar="ID", help="Only this case. May be repeated."),
    click.option("--sample", type=click.IntRange(min=1), metavar="N", help="A seeded, stratified sample of N cases."),
    click.option("--seed", type=int, help="The sample's seed. Default: the eval's."),
    click.option("--subset", metavar="NAME", help="One of the eval's `subsets`."),
    click.option("--model", "models", multiple=True, help="In place of the eval's `models`. May be repeated."),
    click.option("--effort", "efforts", multiple=True, help="In place of the eval's `efforts`. May be repeated."),
    click.option("--repeats", type=click.IntRange(min=1), metavar="N", help="In place of the eval's `repeats`."),
)


def selection_options(command: F) -> F:
    """The options of `api.Selection`."""
    for option in reversed(_SELECTION):
        command = option(command)
    return command
