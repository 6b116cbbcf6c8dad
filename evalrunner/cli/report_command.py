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
    from evalrunner.store import open_run

    if (folder / "climb.json").exists():
        _report_climb(folder, as_json)
    else:
        publish(open_run(folder), as_json=as_json)


def _report_climb(folder: Path, as_json: bool) -> None:
    from evalrunner.climb.next_steps import next_steps
    from evalrunner.climb.reporting import report_climb
    from evalrunner.report.commands import steps_text

    summary = report_climb(folder)
    if as_json:
        print_json(summary)
    say(f"report: {folder / 'index.html'}")
    say(steps_text(next_steps(summary, folder)))
