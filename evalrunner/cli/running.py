"""The commands that run trials, or say what a run would take: check, run, report, regrade and hillclimb."""

from pathlib import Path
from typing import Any

import click

from evalrunner.cli.options import FILE, FOLDER, batch_option, json_option, out_option, selection_options
from evalrunner.cli.output import print_json

_paths_argument = click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)


def _given(paths: tuple[Path, ...]) -> Path | tuple[Path, ...]:
    """As the API takes them, to which any sequence is a suite."""
    return paths[0] if len(paths) == 1 else paths


@click.command()
@_paths_argument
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
def check(paths: tuple[Path, ...], as_json: bool, **options: Any) -> int:
    """Validate an eval.yaml or a hillclimb.yaml, look over the cases, and say what a run would take.

    It takes several evals, or a folder of them, as `run` does. No model is called, unless you ask for --audit.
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
@click.option("--resume", is_flag=True, help="Go on with the latest run of these paths under reports/.")
@click.option("--allow-changes", is_flag=True, help="Resume although the app has changed. The run records it.")
@click.option("--retry-crashed", is_flag=True, help="Run crashed trials again. The run records it.")
@click.option(
    "--reuse", type=FOLDER, metavar="DIR", help="Take this run's or suite's answers to the very same requests."
)
@click.option("--against", metavar="REF", help="Also run the app as it is at this git ref, and compare the two.")
@click.option(
    "--budget",
    "budget_usd",
    type=float,
    metavar="USD",
    help="The most to spend in all. For one eval it replaces `limits.budget_usd`; in a suite each eval's holds too.",
)
@selection_options
@batch_option
@click.option("--ray", metavar="ADDRESS", help="Spread the trials over this Ray cluster.")
@click.option("--watch", is_flag=True, help="Run again on each save, and pay only for the calls that changed.")
@json_option
def run(paths: tuple[Path, ...], watch: bool, **options: Any) -> int:
    """Run an eval, grade it and write its report.

    Several files, or a folder, run as a suite: with one pace, one budget, one page and the worst exit code.

    The same --out again, or --resume, runs only the trials that are unfinished or errored. A trial in which
    the app crashed is a wrong answer, and is not run again.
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
    """Rebuild the pages of a run, a suite or a climb from its stored lines."""
    from evalrunner import api
    from evalrunner.cli.terminal import print_finished_climb, print_run

    report = api.report(folder)
    if isinstance(report, api.RunReport | api.SuiteReport):
        print_run(report, as_json=as_json)
    else:
        print_finished_climb(report, as_json=as_json)


@click.command()
@click.argument("source", metavar="DIR", type=FOLDER)
@click.option("--eval", "eval_file", type=FILE, help="The eval to grade by. Default: the one that DIR ran.")
@out_option
@batch_option
@json_option
def regrade(source: Path, eval_file: Path | None, out: Path | None, batch: bool, as_json: bool) -> int:
    """Grade a run's stored answers with today's graders, into a new run. No app is called."""
    from evalrunner import api
    from evalrunner.cli.terminal import run_and_print

    return run_and_print(api.regrade, source, eval=eval_file, out=out, batch=batch, as_json=as_json)


@click.command()
@click.argument("file", type=FILE)
@out_option
@click.option("--from", "from_", metavar="DIR", type=FOLDER, help="Go on from this climb's best candidate and history.")
@click.option("--rounds", type=click.IntRange(0), help="In place of the file's. With --from, 0 only gives a verdict.")
@click.option("--approve/--no-approve", default=None, help="Show each patch and ask; or never ask, even about code.")
@click.option("--apply", is_flag=True, help="Write the best candidate to your files whatever the verdict.")
@click.option("--allow-changes", is_flag=True, help="Resume although the app has changed. The report says so.")
@click.option("--ray", metavar="ADDRESS", help="Spread the trials over this Ray cluster.")
@json_option
def hillclimb(file: Path, as_json: bool, **options: Any) -> None:
    """Improve an app a patch at a time, and say whether the result is worth merging.

    Your files change once, at the end, and only if the verdict is to merge. The same --out again resumes the climb.
    After you fix a grader or add cases, --from goes on from an earlier climb, on today's eval.
    """
    from evalrunner import api
    from evalrunner.cli.terminal import Terminal, print_finished_climb

    print_finished_climb(api.hillclimb(file, **options, listener=Terminal()), as_json=as_json)
