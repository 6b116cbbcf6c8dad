from pathlib import Path

import click

from evalrunner.cli.build_command import keep_option, redact_option, region_option
from evalrunner.cli.options import FILE, FOLDER
from evalrunner.cli.output import say
from evalrunner.errors import Exit
from evalrunner.report.next_steps import command_line
from evalrunner.wording import count


@click.group("cases")
def command() -> None:
    """Keep an eval's cases current: add a run's failures, or retire cases."""


@command.command()
@click.argument("folder", metavar="RUN", type=FOLDER)
@click.option("--to", "eval_file", type=FILE, required=True, metavar="EVAL", help="The eval that gets the cases.")
@click.option("--case", "ids", multiple=True, metavar="ID", help="Only this failure. May be repeated.")
@click.option("--variant", metavar="ID", help="Only this variant's failures.")
@click.option("--expected", metavar="TEXT", help="The right answer, for the one --case.")
@keep_option
@redact_option
@region_option
def promote(
    folder: Path,
    eval_file: Path,
    ids: tuple[str, ...],
    variant: str | None,
    expected: str | None,
    keep: tuple[str, ...],
    redact: tuple[str, ...],
    region: tuple[str, ...],
) -> None:
    """Make cases of a run's failures, such as those in recorded logs. Personal data is replaced."""
    from evalrunner.authoring.promoting import failures_of, promote_cases
    from evalrunner.authoring.redaction import Redactor
    from evalrunner.store import open_run

    if expected is not None and len(ids) != 1:
        raise click.UsageError("--expected goes with one --case")
    run, redactor = open_run(folder), Redactor(redact, region)
    failures = failures_of(run, ids, variant)
    added, file, left_out, is_retained = promote_cases(run, failures, eval_file, expected, keep, redactor)
    say(f"{count(len(failures), 'case')} failed; {len(failures) - added:,} of them the eval has already")
    if added:
        say(f"{added:,} added to {file}, tagged regression\n{redactor.report()}")
        if left_out:
            say(f"Columns left out, since nothing uses them (to keep one: --keep COLUMN): {', '.join(left_out)}")
        if is_retained:
            say(f"{file} holds data that must be deleted later, so git is told to ignore it.")
        say(f"Next: {command_line('review', eval_file)}")


@command.command()
@click.argument("eval_file", metavar="EVAL", type=FILE)
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@click.option("--reason", required=True, help="Why the cases no longer belong.")
def retire(eval_file: Path, ids: tuple[str, ...], reason: str) -> Exit:
    """Stop running cases. They stay in their files, with the reason."""
    from evalrunner.authoring.case_edits import retire_cases

    evaluation, refused = retire_cases(eval_file, ids, reason)
    retired = count(len(set(ids)) - len(refused), "case")
    say(f"{retired} retired; {len(evaluation.cases):,} left (version {evaluation.version})")
    for problem in dict.fromkeys(refused.values()):
        say(f"not applied: {problem}")
    return Exit.INCOMPLETE if refused else Exit.DONE
