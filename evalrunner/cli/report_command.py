from pathlib import Path

import click

from evalrunner.cli.options import FOLDER
from evalrunner.cli.output import json_option


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Rebuild a run's summary and pages from its stored lines."""
    from evalrunner.cli.running import publish
    from evalrunner.store import open_run

    publish(open_run(folder), as_json=as_json)
