from pathlib import Path
from typing import Any

import click

from evalrunner.cli.exits import Exit
from evalrunner.cli.options import FILE, FOLDER, load_selected, selection_options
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
def command(
    file: Path, since: Path | None, audit: str | None, audit_url: str | None, as_json: bool, **selection: Any
) -> Exit | None:
    """Validate an eval.yaml or a hillclimb.yaml, look over the cases, and say what a run would take.

    No model is called, unless you ask for --audit.
    """
    from evalrunner.cli import checking
    from evalrunner.config import read_yaml

    if audit_url and not audit:
        raise click.UsageError("--audit-url goes with --audit")
    data = read_yaml(file).data
    if isinstance(data, dict) and not data.keys().isdisjoint({"eval", "targets"}) and "cases" not in data:
        from evalrunner.climb import check_climb

        if since or audit or any(selection.values()):
            raise click.UsageError("--since, --audit and the options that choose cases or variants take an eval.yaml")
        result: dict[str, Any] = {"climb": check_climb(file)}
    else:
        evaluation = load_selected(file, **selection)
        result = checking.check_eval(evaluation)
        if since:
            result["since"] = checking.changes_since(evaluation, since)
        if audit:
            result["audit"] = checking.audit_by_model(evaluation, audit, audit_url)
    (print_json if as_json else checking.print_check)(result)
    return Exit.INCOMPLETE if audit and result["audit"]["unread"] else None
