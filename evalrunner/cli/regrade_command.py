from pathlib import Path

import click

from evalrunner.cli.exits import Exit
from evalrunner.cli.options import FILE, FOLDER, batch_option, out_option
from evalrunner.cli.output import json_option, say


@click.command("regrade")
@click.argument("source", metavar="DIR", type=FOLDER)
@click.option("--eval", "eval_file", type=FILE, help="The eval to grade by. Default: the one that DIR ran.")
@out_option
@batch_option
@json_option
def command(source: Path, eval_file: Path | None, out: Path | None, batch: bool, as_json: bool) -> Exit:
    """Grade a run's stored answers with today's graders, into a new run. No app is called."""
    from evalrunner.cli.running import execute
    from evalrunner.running import Options, load_for_regrading, new_folder

    evaluation, left_out = load_for_regrading(source, eval_file)
    if left_out:
        say(f"{left_out:,} of the stored cases are left out: they are gone, or what the app gets for them has changed")
    return execute(
        evaluation, out or new_folder(evaluation.name), Options(regrade=source), batch=batch, as_json=as_json
    )
