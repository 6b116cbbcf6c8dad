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
    help="A table with case_id and label, and optionally variant, repeat, note and labelled_by."
    "  [default: the labels imported into the run]",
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
    from evalrunner.analysis.labels import LABELS, lineage
    from evalrunner.report.calibration import next_steps, print_calibration, write_calibration
    from evalrunner.report.next_steps import command_line, steps_text
    from evalrunner.store import open_run

    run = open_run(folder)
    if not (labels_file or column):
        labels_file = next(filter(Path.is_file, (source / LABELS for source in lineage(run).values())), None)
    if labels_file:
        labels = labels_from_file(labels_file, column, passing)
    elif column:
        labels = labels_from_column(run.cases, column, passing)
    else:
        how = f"make some with `{command_line('review', folder)}`"
        raise click.UsageError(f"say where the labels are, with --labels FILE or --column NAME, or {how}")
    calibration = calibrate(run, labels, grader=grader, variant=variant)
    given = {"--labels": labels_file, "--column": column, "--pass": passing, "--grader": grader, "--variant": variant}
    steps = next_steps(run, calibration, [word for name, value in given.items() if value for word in (name, value)])
    page = write_calibration(run, calibration, steps)
    if as_json:
        print_json(calibration)
    else:
        print_calibration(calibration)
    say(f"report: {page}\n{steps_text(steps)}")
