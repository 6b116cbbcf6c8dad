"""A grader's agreement with labels, for the terminal and as a page beside the run."""

from collections.abc import Iterator
from pathlib import Path

import click

from evalrunner.english import count
from evalrunner.records import Json, key_of
from evalrunner.report.pages import write_page
from evalrunner.report.text import UNKNOWN, clip, percent, percent_range, printable
from evalrunner.store import SECRETS, StoredRun, write_json

_PRINTED, _SHOWN = 10, 500  # disagreements; calibration.json has them all
_KINDS = {"false_pass": "false pass", "false_fail": "false fail"}


def write_calibration(run: StoredRun, calibration: Json) -> Path:
    page = run.folder / "calibration.html"
    write_json(page.with_suffix(".json"), calibration)
    shown = calibration["disagreements"][:_SHOWN]
    keys = [(found["variant"], found["case_id"], found["repeat"]) for found in shown]
    cases = {case.id: case for case in run.cases}
    transcripts = {key_of(transcript): transcript for transcript in run.transcripts(keys)}
    trials = [(cases[key[1]], run.trials[key], transcripts.get(key)) for key in keys]
    write_page(
        page,
        "calibration.html",
        calibration=calibration,
        subject=_subject(calibration),
        kappa=_kappa(calibration),
        kinds=_KINDS,
        disagreements=list(zip(shown, trials, strict=True)),
    )
    return page


def print_calibration(calibration: Json) -> None:
    click.echo(printable(SECRETS.hide("\n".join(_lines(calibration)))))


def _lines(found: Json) -> Iterator[str]:
    passes, fails = found["true_passes"] + found["false_fails"], found["true_fails"] + found["false_passes"]
    yield f"{_subject(found)}, against {count(found['labels'], 'label')} on {count(found['cases'], 'case')}"
    yield f"  agreement     {percent(found['agreement'])} ({percent_range(found['ci'])})"
    yield f"  kappa         {_kappa(found)}"
    yield f"  false passes  {found['false_passes']:,} of {fails:,} labelled fail"
    yield f"  false fails   {found['false_fails']:,} of {passes:,} labelled pass"
    yield from found["notes"]
    if disagreements := found["disagreements"]:
        yield "\nDisagreements to read:"
    for item in disagreements[:_PRINTED]:
        yield f"  {_KINDS[item['kind']]}  {item['case_id']}: {clip(' '.join(item['reason'].split()), 120)}"
    if len(disagreements) > _PRINTED:
        yield f"  and {len(disagreements) - _PRINTED:,} more"
    yield f"\nVerdict: {found['reason']}."


def _subject(calibration: Json) -> str:
    return f'The grader "{calibration["grader"]}"' if calibration["grader"] else "All graders together"


def _kappa(calibration: Json) -> str:
    return UNKNOWN if calibration["kappa"] is None else f"{calibration['kappa']:.3f}"
