"""The commands that run trials, or say what a run would take: check, run, report, regrade and hillclimb."""

from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import FILE, FOLDER, batch_option, json_option, out_option, selection_options
from evalrunner.cli.output import print_json

_paths_argument = click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)


_allow_changes_option = click.option(
    "--allow-changes", is_flag=True, help="Resume even if the app has changed. The report says so."
)
_ray_option = click.option("--ray", metavar="ADDRESS", help="Run the trials on this Ray cluster.")


def _given(paths: tuple[Path, ...]) -> Path | tuple[Path, ...]:
    """One path is passed alone, since the API takes any sequence for a suite."""
    return paths[0] if len(paths) == 1 else paths


@click.command()
@_paths_argument
@selection_options
@click.option("--since", type=FOLDER, metavar="RUN", help="List the cases added, changed and retired since this run.")
@click.option(
    "--audit",
    metavar="MODEL",
    help="Have this model look for ambiguous cases and unfair grading. It makes one paid call for each case.",
)
@click.option("--audit-url", metavar="URL", help="The base URL of an OpenAI-compatible server for the --audit model.")
@json_option
def check(paths: tuple[Path, ...], as_json: bool, **options: Any) -> int:
    """Validate an eval, and estimate its cost and time.

    PATH is an eval.yaml, a hillclimb.yaml or a folder of evals. It also looks for problems in the cases. No model is
    called, unless you give --audit.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import Terminal
    from evalrunner.report.terminal import print_check

    result = api.check(_given(paths), **options, listener=Terminal())
    (print_json if as_json else print_check)(result.summary)
    return result.exit_code


@click.command()
@_paths_argument
@out_option
@click.option("--resume", is_flag=True, help="Resume the latest run of these paths under reports/.")
@_allow_changes_option
@click.option(
    "--retry-crashed",
    is_flag=True,
    help="When resuming, also rerun trials in which the app crashed. The report says so.",
)
@click.option(
    "--reuse",
    type=FOLDER,
    metavar="DIR",
    help="Reuse the answers of this earlier run or suite, where the request has not changed.",
)
@click.option("--against", metavar="REF", help="Also run the app as it is at this git ref, and compare the two.")
@click.option(
    "--budget",
    "budget_usd",
    type=float,
    metavar="USD",
    help="The most to spend, in US dollars. For one eval it replaces `limits.budget_usd`. In a suite, each eval's "
    "own budget also applies.",
)
@selection_options
@batch_option
@_ray_option
@click.option(
    "--watch", is_flag=True, help="Run again whenever you save a file. Only the model calls that changed are paid for."
)
@json_option
def run(paths: tuple[Path, ...], watch: bool, **options: Any) -> int:
    """Run an eval, grade the answers and write a report.

    PATH is an eval.yaml. Several files, or a folder, run as a suite. A suite shares its rate limits, its budget and one
    report, and exits with the worst code of its evals.

    A trial is one case, run once on one variant of the app. To resume a run, give --resume or the same --out. Only
    unfinished and errored trials run again. A trial in which the app crashed counts as a wrong answer.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import run_and_print

    if watch:
        from evalrunner.cli.watching import watch_and_print

        return watch_and_print(paths, options)
    return run_and_print(api.run, _given(paths), **options)


@click.command()
@click.argument("folder", metavar="DIR", type=FOLDER)
@json_option
def report(folder: Path, as_json: bool) -> None:
    """Rebuild the report of a run, a suite or a climb.

    DIR is its folder. Only the stored results are read, and no model is called.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import print_finished_climb, print_run

    report = api.report(folder)
    if isinstance(report, api.RunReport | api.SuiteReport):
        print_run(report, as_json=as_json)
    else:
        print_finished_climb(report, as_json=as_json)


@click.command()
@click.argument("source", metavar="DIR", type=FOLDER)
@click.option("--eval", "eval_file", type=FILE, help="Use the graders of this eval.  [default: the eval that DIR ran]")
@out_option
@batch_option
@json_option
def regrade(source: Path, eval_file: Path | None, out: Path | None, batch: bool, as_json: bool) -> int:
    """Grade a run's answers again with the current graders.

    DIR is the run's folder. The app is not called, and the grades go into a new run.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import run_and_print

    return run_and_print(api.regrade, source, eval=eval_file, out=out, batch=batch, as_json=as_json)


@click.command()
@click.argument("file", type=FILE)
@out_option
@click.option(
    "--from",
    "from_",
    metavar="DIR",
    type=FOLDER,
    help="Continue from the best candidate and the history of this earlier climb.",
)
@click.option(
    "--rounds",
    type=click.IntRange(0),
    metavar="N",
    help="The most rounds to run, instead of the file's `rounds`. With --from, 0 only gives a verdict.",
)
@click.option(
    "--approve/--no-approve",
    default=None,
    help="Ask before trying each patch, or never ask, even if a patch changes code.",
)
@click.option(
    "--apply", is_flag=True, help="Write the best candidate to your files, even if the verdict is not to merge."
)
@_allow_changes_option
@_ray_option
@json_option
def hillclimb(file: Path, as_json: bool, **options: Any) -> None:
    """Improve an app step by step, and test if the gain is real.

    FILE is a hillclimb.yaml. In each round, a patch to the app is proposed and tested. At the end, a verdict says
    whether to merge the best result. Your files change only then, and only if the verdict is to merge.

    To resume a climb, give the same --out. After you fix a grader or add cases, use --from to continue an earlier climb
    on the current eval.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import Terminal, print_finished_climb

    print_finished_climb(api.hillclimb(file, **options, listener=Terminal()), as_json=as_json)
