from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import FILE, out_option
from evalrunner.cli.output import json_option


@click.command("hillclimb")
@click.argument("file", type=FILE)
@out_option
@click.option("--approve/--no-approve", default=None, help="Show each patch and ask; or never ask, even about code.")
@click.option("--apply", is_flag=True, help="Write the best candidate to your files whatever the verdict.")
@click.option("--allow-changes", is_flag=True, help="Resume although the app has changed. The report says so.")
@click.option("--ray", metavar="ADDRESS", help="Spread the trials over this Ray cluster.")
@json_option
def command(file: Path, as_json: bool, **options: Any) -> None:
    """Improve an app a patch at a time, and say whether the result is worth merging.

    Your files change once, at the end, and only if the verdict is to merge. The same --out again resumes the climb.
    """
    from evalrunner import api
    from evalrunner.cli.running import Terminal, print_finished_climb

    print_finished_climb(api.hillclimb(file, **options, listener=Terminal()), as_json=as_json)
