from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import FILE, load_selected, selection_options
from evalrunner.cli.output import json_option, print_json


@click.command("check")
@click.argument("file", type=FILE)
@selection_options
@json_option
def command(file: Path, as_json: bool, **selection: Any) -> None:
    """Validate an eval.yaml or a hillclimb.yaml, audit the cases, and say what a run would take. No model is called."""
    from evalrunner.cli.checking import check_eval, print_check
    from evalrunner.config import read_yaml

    data = read_yaml(file).data
    if isinstance(data, dict) and not data.keys().isdisjoint({"eval", "targets"}) and "cases" not in data:
        from evalrunner.climb import check_climb

        result = {"climb": check_climb(file)}
    else:
        result = check_eval(load_selected(file, **selection))
    (print_json if as_json else print_check)(result)
