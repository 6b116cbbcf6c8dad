from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import FILE, FOLDER, selection_options
from evalrunner.cli.output import json_option, print_json


@click.command("check")
@click.argument("file", type=FILE)
@selection_options
@click.option("--since", type=FOLDER, metavar="RUN", help="List the cases added, changed and retired since this run.")
@click.option(
    "--audit",
    metavar="MODEL",
    help="Have this model read each case for ambiguity and unfair grading. These are the only model calls that check"
    " ever makes: one a case.",
)
@click.option("--audit-url", metavar="URL", help="An OpenAI-compatible server that has the --audit model.")
@json_option
def command(file: Path, as_json: bool, **options: Any) -> int:
    """Validate an eval.yaml or a hillclimb.yaml, look over the cases, and say what a run would take.

    No model is called, unless you ask for --audit.
    """
    from evalrunner import api
    from evalrunner.cli.checking import print_check
    from evalrunner.cli.running import Terminal

    result = api.check(file, **options, listener=Terminal())
    (print_json if as_json else print_check)(result.summary)
    return result.exit_code
