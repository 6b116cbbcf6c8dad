"""evalrunner calibrate"""

from pathlib import Path

import click

from evalrunner.cli.output import json_option, print_json, say


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option(
    "--labels",
    "labels_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A table with case_id and label, and optionally variant, repeat, note and labelled_by.",
)
@click.option("--column", metavar="NAME", help="The column that holds the labels: of the cases, or of --labels.")
@click.option("--pass", "passing", metavar="VALUE", help="The label that means pass; any other is then a fail.")
@click.option("--grader", metavar="NAME", help="The grader to check.  [default: the only judge, else all together]")
@click.option("--variant", metavar="ID", help="The variant whose answers were labelled.")
@json_option
def command(
    folder: Path,
    labels_file: Path | None,
    column: str | None,
    passing: str | None,
    grader: str | None,
    variant: str | None,
    as_json: bool,
) -> None:
    """Check a grader against a person's pass and fail labels on a run's answers. No model is called."""
    from evalrunner.analysis import calibrate, labels_from_column, labels_from_file
    from evalrunner.report.calibration import print_calibration, write_calibration
    from evalrunner.store import open_run

    run = open_run(folder)
    if labels_file:
        labels = labels_from_file(labels_file, column, passing)
    elif column:
        labels = labels_from_column(run.cases, column, passing)
    else:
        raise click.UsageError("say where the labels are: --labels FILE or --column NAME")
    calibration = calibrate(run, labels, grader=grader, variant=variant)
    page = write_calibration(run, calibration)
    if as_json:
        print_json(calibration)
    else:
        print_calibration(calibration)
    say(f"report: {page}")
