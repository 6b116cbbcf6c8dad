from pathlib import Path
from typing import Any

import click

from evalrunner.cli.exits import Exit
from evalrunner.cli.options import FILE, FOLDER, batch_option, load_selected, out_option, selection_options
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
def command(
    eval_file: Path,
    out: Path | None,
    resume: bool,
    allow_changes: bool,
    retry_crashed: bool,
    reuse: Path | None,
    batch: bool,
    ray: str | None,
    as_json: bool,
    **selection: Any,
) -> Exit:
    """Run an eval, grade it and write its report.

    The same --out again, or --resume, runs only the trials that are unfinished or errored. A trial in which
    the app crashed is a wrong answer, and is not run again.
    """
    from evalrunner.cli.running import execute
    from evalrunner.running import Options, latest_run, new_folder

    evaluation = load_selected(eval_file, **selection)
    folder = out or (latest_run(evaluation.name) if resume else new_folder(evaluation.name))
    options = Options(reuse=reuse, allow_changes=allow_changes, retry_crashed=retry_crashed, ray=ray)
    return execute(evaluation, folder, options, batch=batch, as_json=as_json)
