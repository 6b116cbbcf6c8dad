from pathlib import Path

import click

from evalrunner.cli.options import FILE, FOLDER, batch_option, out_option
from evalrunner.cli.output import json_option


@click.command("regrade")
@click.argument("source", metavar="DIR", type=FOLDER)
@click.option("--eval", "eval_file", type=FILE, help="The eval to grade by. Default: the one that DIR ran.")
@out_option
@batch_option
@json_option
def command(source: Path, eval_file: Path | None, out: Path | None, batch: bool, as_json: bool) -> int:
    """Grade a run's stored answers with today's graders, into a new run. No app is called."""
    from evalrunner import api
    from evalrunner.cli.running import run_and_print

    return run_and_print(api.regrade, source, eval=eval_file, out=out, batch=batch, as_json=as_json)
