from pathlib import Path

import click

from evalrunner.cli.options import FOLDER
from evalrunner.cli.output import json_option


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Rebuild the pages of a run or a climb from its stored lines."""
    from evalrunner import api
    from evalrunner.cli.running import print_finished_climb, print_run

    report = api.report(folder)
    if isinstance(report, api.RunReport):
        print_run(report, as_json=as_json)
    else:
        print_finished_climb(report, as_json=as_json)
