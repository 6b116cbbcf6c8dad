from pathlib import Path

import click

from evalrunner.cli.exits import Exit
from evalrunner.cli.options import FILE
from evalrunner.cli.output import say
from evalrunner.english import count
from evalrunner.errors import as_argument


@click.command("review")
@click.argument("target", metavar="EVAL|RUN", type=click.Path(exists=True, path_type=Path))
@click.option("--import", "export", type=FILE, help="Apply the file that the page exported.")
@click.option("--by-model", is_flag=True, help="With --import: a model made these decisions, not a person.")
@click.option(
    "--sample", type=click.IntRange(min=1), default=40, show_default=True, help="How many of a run's answers to label."
)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The page to write.")
def command(target: Path, export: Path | None, by_model: bool, sample: int, out: Path | None) -> Exit | None:
    """Write a page on which to approve an eval's cases, or to label a run's answers; or apply its export."""
    from evalrunner.build.answer_review import import_labels, write_labelling
    from evalrunner.build.case_review import write_review

    if export and target.is_dir():
        labels, stored = import_labels(target, export, by_model)
        say(
            f"{count(labels, 'label')} added to {stored}"
            f"\nNext: evalrunner calibrate {as_argument(target)} --labels {as_argument(stored)}"
        )
    elif export:
        return _import_decisions(target, export, by_model)
    elif by_model:
        raise click.UsageError("--by-model goes with --import")
    else:
        page = write_labelling(target, sample, out) if target.is_dir() else write_review(target, out)
        say(f"Open {page}\nThen: evalrunner review {as_argument(target)} --import THE_EXPORTED_FILE")
    return None


def _import_decisions(eval_file: Path, export: Path, by_model: bool) -> Exit:
    from evalrunner.build.case_review import import_decisions

    outcome = import_decisions(eval_file, export, by_model)
    say(f"{outcome.approved:,} approved, {outcome.edited:,} corrected or retagged, {outcome.retired:,} retired")
    for problem in outcome.unapplied:
        say(f"not applied: {problem}")
    say(f"{count(outcome.unreviewed, 'case')} still unreviewed")
    return Exit.INCOMPLETE if outcome.unapplied else Exit.DONE
