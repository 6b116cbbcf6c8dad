"""evalrunner compare"""

from pathlib import Path

import click

from evalrunner.cli.output import json_option, print_json, say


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
def command(a: str, b: str, out: Path | None, markdown: bool, as_json: bool) -> int:
    """Say whether B is better or worse than A, paired by case.

    A and B are run folders, or DIR:VARIANT for one variant of a run. Exits 1 if B is worse, and 3 if unscored trials
    leave the verdict open.
    """
    from evalrunner import api
    from evalrunner.report.comparison import print_comparison
    from evalrunner.report.next_steps import steps_text
    from evalrunner.report.pull_request import comparison_markdown

    if markdown and as_json:
        raise click.UsageError("choose one of --json and --markdown")
    report = api.compare(a, b, out=out)
    if as_json:
        print_json(report.summary)
    elif markdown:
        click.echo(comparison_markdown(report.summary, report.steps))
    else:
        print_comparison(report.summary)
    say(f"report: {report.folder / 'index.html'}")
    say(steps_text(report.steps))
    return report.exit_code
