from pathlib import Path

import click

from evalrunner.cli.options import FILE
from evalrunner.cli.output import say
from evalrunner.errors import Exit
from evalrunner.wording import count


@click.command("review")
@click.argument("target", metavar="EVAL|RUN", type=click.Path(exists=True, path_type=Path))
@click.option("--import", "export", type=FILE, help="Apply the file that the page exported.")
@click.option("--by-model", is_flag=True, help="With --import: a model made these decisions, not a person.")
@click.option(
    "--sample", type=click.IntRange(min=1), default=40, show_default=True, help="How many of a run's answers to label."
)
@click.option("--grader", metavar="NAME", help="The grader to check on a run's page.  [default: as for calibrate]")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The page to write.")
def command(
    target: Path, export: Path | None, by_model: bool, sample: int, grader: str | None, out: Path | None
) -> Exit | None:
    """Write a page on which to approve an eval's cases, or to label a run's answers; or apply its export."""
    from evalrunner.authoring.answer_review import write_labelling
    from evalrunner.authoring.case_review import write_review

    if grader and (export or not target.is_dir()):
        raise click.UsageError("--grader goes with a run's folder, and without --import")
    if export:
        return (_import_labels if target.is_dir() else _import_decisions)(target, export, by_model)
    if by_model:
        raise click.UsageError("--by-model goes with --import")
    page = write_labelling(target, sample, grader, out) if target.is_dir() else write_review(target, out)
    say(f"Open {page}\nWhen you export your work, the page gives the command that imports it.")
    return None


def _import_labels(folder: Path, export: Path, by_model: bool) -> Exit:
    from evalrunner.analysis.labels import LABELS
    from evalrunner.authoring.answer_review import import_labels

    done = import_labels(folder, export, by_model)
    others = {"undone": done.removed, "imported before": done.unchanged, "for cases not in this run": done.strays}
    notes = "".join(f", {number:,} {what}" for what, number in others.items() if number)
    say(f"{count(done.added, 'label')} added to {folder / LABELS}{notes}")
    _say_next("Check the grader against them", "calibrate", folder, *(["--grader", done.grader] if done.grader else []))
    return Exit.DONE


def _import_decisions(eval_file: Path, export: Path, by_model: bool) -> Exit:
    from evalrunner.authoring.decisions import import_decisions

    outcome = import_decisions(eval_file, export, by_model)
    say(f"{outcome.approved:,} approved, {outcome.edited:,} corrected or retagged, {outcome.retired:,} retired")
    if outcome.cleared:
        say(f"{count(outcome.cleared, 'decision')} taken back")
    if outcome.repeated:
        say(f"{count(outcome.repeated, 'decision')} imported before, and not applied again")
    for problem in outcome.unapplied:
        say(f"not applied: {problem}")
    say(f"{count(outcome.unreviewed, 'case')} still unreviewed")
    if outcome.unreviewed or outcome.unapplied:
        _say_next("Write the page again, and review the rest", "review", eval_file)
    else:
        _say_next("Run the eval", "run", eval_file)
    return Exit.INCOMPLETE if outcome.unapplied else Exit.DONE


def _say_next(purpose: str, *words: str | Path) -> None:
    from evalrunner.report.next_steps import Step, steps_text

    say(steps_text([Step(purpose, ["evalrunner", *words])]))
