"""The commands that study stored results and logs."""

from datetime import datetime
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import held_out_option, json_option
from evalrunner.cli.output import print_json, say
from evalrunner.errors import Exit
from evalrunner.harness.log import DEFAULT_LOG
from evalrunner.report.next_steps import command_line, steps_text


@click.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report.  [default: under reports/comparisons]",
)
@click.option("--markdown", is_flag=True, help="Print the result as Markdown, for a pull request.")
@json_option
def compare(a: str, b: str, out: Path | None, markdown: bool, as_json: bool) -> int:
    """Say whether run B is better or worse than run A.

    A and B are run folders, or DIR:VARIANT for one variant of a run. They are compared case by case.

    Exits 1 if B is worse in the score, in a grader or in a metric that has a gate. Exits 3 if the verdict depends on
    trials that have no score.
    """
    from evalrunner import api
    from evalrunner.report.comparison import print_comparison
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


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option(
    "--labels",
    "labels_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A table with the columns case_id and label. It may also have variant, repeat, note and labelled_by.  "
    "[default: the labels imported into the run]",
)
@click.option(
    "--column", metavar="NAME", help="Read the labels from this column of the cases, or of the --labels file."
)
@click.option(
    "--pass", "passing", metavar="VALUE", help="The label that means pass. Every other label then means fail."
)
@click.option(
    "--grader",
    metavar="NAME",
    help="The grader to check.  [default: the judge if there is only one, else all graders together]",
)
@click.option("--variant", metavar="ID", help="The variant whose answers were labelled.")
@json_option
def calibrate(
    folder: Path,
    labels_file: Path | None,
    column: str | None,
    passing: str | None,
    grader: str | None,
    variant: str | None,
    as_json: bool,
) -> None:
    """Measure how well a grader agrees with a person's labels.

    RUN is a run's folder. The labels say which of its answers pass and which fail; `review RUN` helps you to make them.
    No model is called.
    """
    from evalrunner.analysis.calibration import measure_agreement
    from evalrunner.analysis.labels import LABELS, labels_from_column, labels_from_file, lineage
    from evalrunner.report.calibration import calibration_steps, print_calibration, write_calibration
    from evalrunner.store import open_run

    run = open_run(folder)
    if not (labels_file or column):
        labels_file = next(filter(Path.is_file, (source / LABELS for source in lineage(run).values())), None)
    if labels_file:
        labels = labels_from_file(labels_file, lambda problem: say(f"warning: {problem}"), column, passing)
    elif column:
        labels = labels_from_column(run.cases, column, passing)
    else:
        how = f"make some with `{command_line('review', folder)}`"
        raise click.UsageError(f"say where the labels are, with --labels FILE or --column NAME, or {how}")
    calibration = measure_agreement(run, labels, grader=grader, variant=variant)
    given = {"--labels": labels_file, "--column": column, "--pass": passing, "--grader": grader, "--variant": variant}
    steps = calibration_steps(
        run, calibration, [word for name, value in given.items() if value for word in (name, value)]
    )
    page = write_calibration(run, calibration, steps)
    if as_json:
        print_json(calibration)
    else:
        print_calibration(calibration)
    say(f"report: {page}\n{steps_text(steps)}")


@click.command()
@click.argument("folder", metavar="RUN", type=click.Path(path_type=Path))
@click.option("--model", help="The model that groups the failures.  [default: claude-sonnet-5-6]")
@click.option("--url", help="The base URL of an OpenAI-compatible server for the model.")
@click.option(
    "--api",
    type=click.Choice(["responses", "chat"]),
    help="The OpenAI API to use.  [default: responses at OpenAI, chat elsewhere]",
)
@click.option(
    "--api-key-env", metavar="NAME", help="The environment variable with the API key, if it is not the usual one."
)
@click.option("--max-tokens", type=int, metavar="N", help="The most tokens that the model may use in one reply.")
@click.option(
    "--sample",
    type=click.IntRange(min=1),
    default=200,
    show_default=True,
    metavar="N",
    help="If there are more than N failures, use a random sample of N.",
)
@click.option(
    "--budget",
    "budget_usd",
    type=float,
    metavar="USD",
    help="The most to spend, in US dollars.  [default: 2, if the model has a price]",
)
@click.option("--dry-run", is_flag=True, help="Print what would be sent and what it would cost. No model is called.")
@held_out_option
@json_option
def triage(folder: Path, as_json: bool, **options: Any) -> int:
    """Have a model group a run's failures by cause.

    RUN is a run's folder. Its report then shows each cause with its cases. If the triage stops early, it exits 3. Run
    the same command to continue.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import Terminal
    from evalrunner.report.triage import print_plan, print_triage

    report = api.triage(folder, listener=Terminal(), **options)
    (print_json if as_json else print_plan if options["dry_run"] else print_triage)(report.summary)
    if not options["dry_run"]:
        say(f"report: {report.folder / 'index.html'}\n{steps_text(report.steps)}".strip())
    return report.exit_code


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--case", "ids", multiple=True, metavar="ID", help="Show only this case, in more detail. May be repeated."
)
@click.option("--failing", is_flag=True, help="Show only trials that failed, crashed, errored or were cut off.")
@click.option("--variant", metavar="NAME", help="Show only this variant.")
@click.option(
    "--limit", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="Show at most N trials."
)
@click.option("--skip", type=click.IntRange(0), default=0, metavar="N", help="Skip the first N trials.")
@click.option("--full", is_flag=True, help="Do not shorten long text.")
@held_out_option
@json_option
def show(folder: Path, as_json: bool, **options: Any) -> None:
    """Print a run's inputs, answers and grades.

    DIR is the run's folder. Each trial is shown with the graders' reasons, the app's steps and any error.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import Terminal
    from evalrunner.report.trials import print_trials

    report = api.show(folder, listener=Terminal(), **options)
    (print_json if as_json else print_trials)(report.summary)
    if report.steps:
        say(steps_text(report.steps))


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{text}" is not an ISO 8601 date or time, such as 2026-03-02 or 2026-03-02T09:30Z') from None


def _score(text: str) -> Fraction:
    if not 0 <= float(text) <= 100:
        raise ValueError(f"{text} is not a score from 0 to 100")
    if 0 < float(text) < 1:  # an eval's min_score is a share; here that would be a gate that hardly ever fails
        raise ValueError(f"scores run from 0 to 100 here: for {text}, write {float(text) * 100:g}")
    return Fraction(str(float(text)))


@click.command()
@click.argument("events", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--by",
    type=click.Choice(["agent", "model", "run_id", "week"]),
    help="Also give a score for each agent, model, run or week.",
)
@click.option("--since", type=_time, metavar="TIME", help="Leave out events before this ISO 8601 date or time.")
@click.option(
    "--weights",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A JSON or YAML file with the weight of each component.",
)
@click.option(
    "--min-score",
    type=_score,
    metavar="0-100",
    help="Exit 1 if the score is lower, or if there is too little evidence.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="reports/harness",
    show_default=True,
    help="The folder for the report.",
)
@json_option
def harness(
    events: tuple[Path, ...],
    by: str | None,
    since: datetime | None,
    weights: Path | None,
    min_score: Fraction | None,
    out: Path,
    as_json: bool,
) -> Exit | None:
    """Score an agent harness's guardrails from its event log.

    EVENTS is one or more JSONL files, by default .dev-kit/trace/events.jsonl. No model is called.
    """
    from evalrunner.harness.events import collector_paused
    from evalrunner.harness.scorecard import score_files
    from evalrunner.report.pages import check_page
    from evalrunner.report.scorecard import print_scorecard, scorecard_steps, write_scorecard

    check_page(out / "index.html", "scorecard.html")
    with collector_paused():
        scored = score_files(events or [Path(DEFAULT_LOG)], by=by, since=since, weights_file=weights)
        shortfall = None if min_score is None else scored.whole.shortfall(min_score)
        if as_json:
            gate = None if min_score is None else {"min_score": float(min_score), "passed": shortfall is None}
            print_json(scored.to_json() | {"gate": gate})
        else:
            print_scorecard(scored)
        steps = scorecard_steps(scored, out)
        say(f"report: {write_scorecard(scored, out, steps)}")
    if min_score is not None:
        say(f"Gate failed: {shortfall}." if shortfall else "Gate passed.")
    say(steps_text(steps))
    return Exit.FAILED if shortfall else None
