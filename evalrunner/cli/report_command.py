from pathlib import Path

import click

from evalrunner.cli.options import FOLDER
from evalrunner.cli.output import json_option, print_json, say


@click.command("report")
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Rebuild the pages of a run or a climb from its stored lines."""
    from evalrunner.cli.running import publish
    from evalrunner.report.climb import write_climb_report
    from evalrunner.store import open_run, read_climb_summary

    if not (folder / "climb.json").exists():
        publish(open_run(folder), as_json=as_json)
        return
    summary = read_climb_summary(folder)
    write_climb_report(folder)
    if as_json:
        print_json(summary)
    say(f"report: {folder / 'index.html'}")
