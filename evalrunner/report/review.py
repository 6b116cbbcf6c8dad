"""The two review pages: an eval's cases to approve, and a run's answers to label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evalrunner.analysis.calibration import grader_types
from evalrunner.analysis.labels import AnswerLabel, answer_hashes, label_word, lineage
from evalrunner.config import Eval
from evalrunner.graders.registry import JUDGES
from evalrunner.records import Case, Json, Key, Trial, key_of
from evalrunner.report.calibration import as_graded_by
from evalrunner.report.case_view import CaseDisplay, root_of
from evalrunner.report.next_steps import Step
from evalrunner.report.pages import write_page
from evalrunner.store import StoredRun, digest, safe_name

_NOTES = {"edited": "edited since approval", "approved_by_model": "approved by a model"}


def write_case_review(page: Path, evaluation: Eval, data: Json) -> None:
    """`data` is for the page's script. It has an item for each case."""
    display = CaseDisplay.of_eval(evaluation, page)
    entries = (
        {"case": case, "parts": display.parts(case), "note": _NOTES.get(item["status"])}
        for case, item in zip(evaluation.cases, data["items"], strict=True)
    )
    importing = Step("", ["evalrunner", "review", evaluation.path, "--import"])
    write_page(page, "review_cases.html", evaluation=evaluation, entries=entries, importing=importing, data=data)


def write_answer_review(
    page: Path, run: StoredRun, keys: Sequence[Key], grader: str | None, given: Mapping[Key, AnswerLabel]
) -> None:
    """`grader` is None for all graders together. `given` are the labels that were imported before."""
    root, is_one_of_several = root_of(run.folder, page), grader is not None and len(grader_types(run)) > 1
    entries, answers = list(_answers(run, keys, grader, root)), answer_hashes(run, keys)
    checked = {"grader": grader} if is_one_of_several else {}
    items = [_answer_item(entry["trial"], answers, given) for entry in entries]
    write_page(
        page,
        "review_answers.html",
        run=run,
        root=root,
        entries=entries,
        grader=grader,
        is_one_of_several=is_one_of_several,
        importing=Step("", ["evalrunner", "review", run.folder, "--import"]),
        data={
            "name": f"{safe_name(run.manifest.name)}-labels",
            "scope": digest([run.manifest.name, list(lineage(run))[-1], checked]),  # a regraded copy shares it
            "stamps": {"run": run.manifest.created_at} | checked,
            "items": items,
        },
    )


def _answer_item(trial: Trial, answers: Mapping[Key, str], given: Mapping[Key, AnswerLabel]) -> Json:
    key = key_of(trial)
    row = {"case_id": trial.case_id, "variant": trial.variant, "repeat": trial.repeat, "answer_hash": answers[key]}
    item: Json = {"row": row, "verdict": label_word(bool(trial.passed))}
    if label := given.get(key):
        latest = "" if label.undone else label_word(label.latest)
        item["given"] = {
            "label": latest,
            "first": label_word(label.passed),
            "note": label.note,
            "at": label.labelled_at,
        }
    return item


def _answers(run: StoredRun, keys: Sequence[Key], grader: str | None, root: str) -> Iterator[Json]:
    cases, display = {case.id: case for case in run.cases}, CaseDisplay.of_run(run, root)
    if grader is not None:
        own = [spec for spec in run.manifest.config.get("graders", ()) if spec["name"] == grader]
        display = replace(display, claims=[claim for spec in own for claim in spec.get("rubric", ())])
    is_judge = grader is None or grader_types(run)[grader] in JUDGES
    for transcript in run.transcripts(keys):
        case, trial = cases[transcript.case_id], as_graded_by(run.trials[key_of(transcript)], grader)
        yield {
            "case": case,
            "bare_case": Case(case.id),  # for the verdict, which need not repeat the expected answer
            "shown": display.show(_for_grader(case, grader, is_judge=is_judge), [transcript]),
            "trial": trial,
            "transcript": transcript,
            "baselines": [found for grade in trial.grades if (found := (grade.detail or {}).get("baseline"))],
        }


def _for_grader(case: Case, grader: str | None, *, is_judge: bool) -> Case:
    """Without what only the other graders check."""
    graders = [spec for spec in case.graders if grader in (None, spec["name"])]
    return replace(case, graders=graders, rubric=case.rubric if is_judge else ())
