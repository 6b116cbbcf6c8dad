"""A grader's agreement with labels, for the terminal and as a page beside the run."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from evalrunner.analysis.calibration import choose_grader, grade_of, labellable
from evalrunner.records import Json, Trial, key_of
from evalrunner.report.case_view import CaseDisplay
from evalrunner.report.next_steps import Step
from evalrunner.report.pages import check_page, write_page
from evalrunner.report.run import refresh_run_page
from evalrunner.report.text import UNKNOWN, clip, percent, percent_range, printable
from evalrunner.store import SECRETS, StoredRun
from evalrunner.store.retention import RUN_FILES, keep_out_of_git
from evalrunner.store.runs import CALIBRATION
from evalrunner.wording import count

_PRINTED, _SHOWN = 10, 500  # disagreements; calibration.json has them all
_ENOUGH = 100  # labels, with which a good judge can reach `trust`
_KINDS = {"false_pass": "false pass", "false_fail": "false fail"}


def write_calibration(run: StoredRun, calibration: Json, steps: Sequence[Step]) -> Path:
    page = run.folder / "calibration.html"
    check_page(page, "calibration.html", fix="move that file")
    CALIBRATION.check(run)
    keep_out_of_git(run.folder, RUN_FILES, [run.folder])
    CALIBRATION.write(run, calibration)
    refresh_run_page(run)
    shown = calibration["disagreements"][:_SHOWN]
    keys = [(found["variant"], found["case_id"], found["repeat"]) for found in shown]
    transcripts = {key_of(transcript): transcript for transcript in run.transcripts(keys)}
    trials = [
        (run.cases_by_id[key[1]], as_graded_by(run.trials[key], calibration["grader"]), transcripts.get(key))
        for key in keys
    ]
    write_page(
        page,
        "calibration.html",
        calibration=calibration,
        subject=_subject(calibration["grader"]),
        kappa=_kappa(calibration),
        kinds=_KINDS,
        display=CaseDisplay.of_run(run),
        steps=steps,
        has_report=(run.folder / "index.html").exists(),
        disagreements=list(zip(shown, trials, strict=True)),
    )
    return page


def as_graded_by(trial: Trial, grader: str | None) -> Trial:
    """The trial with only the verdict that is being checked."""
    if grader is None or not (grade := grade_of(trial, grader)):
        return trial
    return replace(trial, status="graded", score=grade.score, passed=grade.passed, grades=[grade], second_grades=())


def calibration_steps(run: StoredRun, calibration: Json, options: Sequence[str | Path]) -> list[Step]:
    """`options` are those that `calibrate` was given."""
    folder, eval_file, grader = run.folder, run.eval_file, calibration["grader"]
    if calibration["verdict"] == "do_not_trust":
        names = (folder.resolve().with_name(f"{folder.resolve().name}-regraded-{n}") for n in itertools.count(1))
        copy = next(name for name in names if not name.exists())
        return [
            Step(
                "Read the disagreements, correct the grader, and grade the same answers again",
                ["evalrunner", "regrade", folder, "--out", copy],
            ),
            Step("Then check it against the same labels", ["evalrunner", "calibrate", copy, *options]),
        ]
    if calibration["verdict"] == "trust":
        return [Step("Change your app, and measure it with this grader", ["evalrunner", "run", eval_file])]
    if (answers := len(labellable(run, grader))) <= calibration["labels"]:
        return [Step("Every answer has a label. Add cases, and run the eval again", ["evalrunner", "run", eval_file])]
    size = min(answers, max(2 * calibration["labels"], _ENOUGH))
    named = [] if grader == choose_grader(run, None) else ["--grader", grader]
    return [Step("Label more answers", ["evalrunner", "review", folder, "--sample", str(size), *named])]


def print_calibration(calibration: Json) -> None:
    click.echo(printable(SECRETS.hide("\n".join(_lines(calibration)))))


def _lines(found: Json) -> Iterator[str]:
    passes, fails = found["true_passes"] + found["false_fails"], found["true_fails"] + found["false_passes"]
    yield f"{_subject(found['grader'])}, against {count(found['labels'], 'label')} on {count(found['cases'], 'case')}"
    yield f"  agreement     {percent(found['agreement'])} ({percent_range(found['ci'])})"
    yield f"  kappa         {_kappa(found)}"
    yield f"  false passes  {found['false_passes']:,} of {fails:,} labelled fail"
    yield f"  false fails   {found['false_fails']:,} of {passes:,} labelled pass"
    yield from found["notes"]
    yield ""
    if found["corrected"]:
        whose = f" of {', '.join(found['variants'])}" if found["corrected_by_variant"] else ""
        yield f"Corrected pass rate{whose}: {_corrected(found['corrected'])}"
        by_variant = found["corrected_by_variant"].items() if found["variants"][1:] else ()
        yield from (f"  {name}: {_corrected(own)}" for name, own in by_variant if own)
    yield from found["corrected_notes"]
    if disagreements := found["disagreements"]:
        yield "\nDisagreements to read:"
    for item in disagreements[:_PRINTED]:
        yield f"  {_KINDS[item['kind']]}  {item['case_id']}: {clip(' '.join(item['reason'].split()), 120)}"
    if len(disagreements) > _PRINTED:
        yield f"  and {len(disagreements) - _PRINTED:,} more"
    yield f"\nVerdict: {found['reason']}."


def _corrected(rate: Json) -> str:
    return f"{percent(rate['score'])} ({percent_range(rate['ci'])}); as graded, {percent(rate['uncorrected'])}"


def _subject(grader: str | None) -> str:
    return f'The grader "{grader}"' if grader else "All graders together"


def _kappa(calibration: Json) -> str:
    return UNKNOWN if calibration["kappa"] is None else f"{calibration['kappa']:.3f}"
