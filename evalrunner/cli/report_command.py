from pathlib import Path

import click

from evalrunner.cli.options import FOLDER
from evalrunner.cli.output import json_option


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Rebuild the pages of a run or a climb from its stored lines."""
    from evalrunner.cli.running import publish, publish_climb
    from evalrunner.store import open_run

    if (folder / "climb.json").exists():
        from evalrunner.climb.summary import report_climb

        publish_climb(folder, report_climb(folder), as_json=as_json)
    else:
        publish(open_run(folder), as_json=as_json)
