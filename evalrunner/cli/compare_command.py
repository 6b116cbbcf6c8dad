"""evalrunner compare"""

from pathlib import Path

import click

from evalrunner.cli.exits import Exit, exit_for
from evalrunner.cli.output import json_option, print_json, say
from evalrunner.errors import InputError, Problem
from evalrunner.store.runs import MANIFEST


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the page.  [default: under reports/comparisons]",
)
@click.option("--markdown", is_flag=True, help="Print the result as Markdown, for a pull request.")
@json_option
def command(a: str, b: str, out: Path | None, markdown: bool, as_json: bool) -> Exit:
    """Say whether B is better or worse than A, paired by case.

    A and B are run folders, or DIR:VARIANT for one variant of a run. Exits 1 if B is worse, and 3 if unscored trials
    leave the verdict open.
    """
    from evalrunner.analysis import compare, open_variant
    from evalrunner.analysis.versions import graded_alike
    from evalrunner.report.comparison import comparison_folder, comparison_steps, print_comparison, write_comparison
    from evalrunner.report.next_steps import steps_text
    from evalrunner.report.pull_request import comparison_markdown

    if markdown and as_json:
        raise click.UsageError("choose one of --json and --markdown")
    if out and any((out / name).exists() for name in (MANIFEST, "summary.json")):
        raise InputError(
            Problem(str(out), "a comparison here would replace this folder's own report", "name a new one")
        )
    first, second = graded_alike(open_variant(a), open_variant(b))
    comparison = compare(first, second)
    folder, steps = out or comparison_folder(first, second), comparison_steps(first, second, comparison)
    write_comparison(first, second, comparison, folder, steps)
    if as_json:
        print_json(comparison)
    elif markdown:
        click.echo(comparison_markdown(comparison, steps))
    else:
        print_comparison(comparison)
    say(f"report: {folder / 'index.html'}")
    say(steps_text(steps))
    return exit_for(comparison["outcome"])
