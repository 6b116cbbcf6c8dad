from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import FILE, FOLDER, batch_option, out_option, selection_options
from evalrunner.cli.output import json_option


@click.command("run")
@click.argument("eval_file", metavar="EVAL", type=FILE)
@out_option
@click.option("--resume", is_flag=True, help="Go on with the eval's latest run under reports/.")
@click.option("--allow-changes", is_flag=True, help="Resume although the app has changed. The run records it.")
@click.option("--retry-crashed", is_flag=True, help="Run crashed trials again. The run records it.")
@click.option("--reuse", type=FOLDER, metavar="DIR", help="Take this run's answers to the very same requests.")
@selection_options
@batch_option
@click.option("--ray", metavar="ADDRESS", help="Spread the trials over this Ray cluster.")
@json_option
def command(eval_file: Path, **options: Any) -> int:
    """Run an eval, grade it and write its report.

    The same --out again, or --resume, runs only the trials that are unfinished or errored. A trial in which
    the app crashed is a wrong answer, and is not run again.
    """
    from evalrunner import api
    from evalrunner.cli.running import run_and_print

    return run_and_print(api.run, eval_file, **options)
