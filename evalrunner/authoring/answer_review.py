"""The page on which a person labels a run's answers, and the labels that the run then keeps."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from evalrunner.analysis.calibration import choose_grader, grader_of, grader_types, labellable, labels_for
from evalrunner.analysis.labels import (
    LABELS,
    AnswerLabel,
    answer_hashes,
    label_word,
    labels_from_file,
    labels_in,
    lineage,
    locate_labels,
    match_labels,
    undone_file,
)
from evalrunner.authoring.approvals import Reviewer
from evalrunner.authoring.files import keep_export_out_of_git
from evalrunner.cases import Row, read_rows
from evalrunner.cases.files import Warn
from evalrunner.errors import InputError, Problem
from evalrunner.graders import GraderOptions
from evalrunner.graders.registry import GRADERS
from evalrunner.records import Case, Json, Key, Trial, key_of
from evalrunner.report.calibration import as_graded_by
from evalrunner.report.case_view import CaseDisplay, root_of
from evalrunner.report.next_steps import Step
from evalrunner.report.pages import check_page, write_page
from evalrunner.store import StoredRun, digest, encode, open_run, safe_name, write_file
from evalrunner.store.retention import keep_file_out_of_git

_Slot = tuple[Key, str, bool]  # an answer has one label for each grader from a person, and one from a model


class ImportedLabels(NamedTuple):
    added: int
    by_model: int  # of those added
    removed: int
    unchanged: int  # imported before, or older than the label that the run has
    strays: int  # for cases that this run does not have
    grader: str | None  # the one that they were all given for


def _write_page(page: Path, run: StoredRun, keys: list[Key], grader: str | None) -> None:
    """`grader` is None for all graders together."""
    root, is_one_of_several = root_of(run.folder, page), grader is not None and len(grader_types(run)) > 1
    entries, answers = list(_answers(run, keys, grader, root)), answer_hashes(run, keys)
    given = _given_before(run, answers, grader)
    checked = {"grader": grader} if is_one_of_several else {}
    items = [_answer_item(entry["trial"], position, answers, given) for position, entry in enumerate(entries)]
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


def _answer_item(trial: Trial, position: int, answers: Mapping[Key, str], given: Mapping[Key, AnswerLabel]) -> Json:
    key = key_of(trial)
    row = {"case_id": trial.case_id, "variant": trial.variant, "repeat": trial.repeat, "answer_hash": answers[key]}
    item: Json = {"row": row | {"position": position}, "verdict": label_word(bool(trial.passed))}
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
    display = CaseDisplay.of_run(run, root)
    if grader is not None:
        own = [spec for spec in run.manifest.settings.graders if spec["name"] == grader]
        display = replace(display, claims=[claim for spec in own for claim in spec.get("rubric", ())])
    is_judge = grader is None or GRADERS.get(grader_types(run)[grader], GraderOptions).reads_rubric
    for transcript in run.transcripts(keys):
        case, trial = run.cases_by_id[transcript.case_id], as_graded_by(run.trials[key_of(transcript)], grader)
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


def write_labelling(folder: Path, size: int, grader: str | None, out: Path | None) -> Path:
    run, page = open_run(folder), out or folder / "review.html"
    check_page(page, "review_answers.html")
    if not (keys := sample_of(run, grader := choose_grader(run, grader), size)):
        cause = "the run has no graded answer to label"
        raise InputError(Problem(str(folder), cause, "resume it; a trial in which the app crashed has no answer"))
    keep_file_out_of_git(page, [folder])
    _write_page(page, run, keys, grader)
    return page


def sample_of(run: StoredRun, grader: str | None, size: int) -> list[Key]:
    """A seeded sample that ignores the verdicts, so that agreement on it estimates agreement on the whole run.

    Every case comes once before any comes twice, and a larger sample starts with the smaller one.
    """
    keys = sorted(labellable(run, grader))
    random.Random(run.manifest.settings.seed).shuffle(keys)
    seen: Counter[str] = Counter()
    turn = {}
    for key in keys:
        turn[key] = seen[key[1]]
        seen[key[1]] += 1
    return sorted(keys, key=turn.__getitem__)[:size]


def _given_before(run: StoredRun, answers: Mapping[Key, str], grader: str | None) -> dict[Key, AnswerLabel]:
    """A person's imported labels on these answers, here or in the run that this is a regraded copy of."""
    given: dict[Key, AnswerLabel] = {}
    for folder in reversed(lineage(run).values()):
        with suppress(InputError):  # a file that needs calibrate's options to be read must not stop the page
            labels = labels_for(run, labels_in(_stored_rows(folder), str(folder / LABELS)), grader)
            for key, label in locate_labels(run, labels)[0]:
                if key in answers and label.answer_hash in ("", answers[key]) and not label.by_model:
                    given[key] = label.after(given.get(key))
    return given


def import_labels(folder: Path, export: Path, reviewer: Reviewer, warn: Warn) -> ImportedLabels:
    """Adds them to the run's own file. A new label replaces an old one, but a model's never replaces a person's."""
    run, rows = open_run(folder), _stored_rows(folder)
    matched, strays = match_labels(run, labels := labels_from_file(export, warn))
    if mistyped := [label for label in strays if not label.run]:
        cause = f'this label of "{mistyped[0].case_id}" is for a trial that the run does not have'
        raise InputError(Problem(mistyped[0].place, cause, "use the case ids and variants in the run's results.jsonl"))
    stored = locate_labels(run, labels_in(rows, str(folder / LABELS)))[0]
    before = _merged({}, stored)
    answers = answer_hashes(run, [key for key, _ in matched])
    new = [(key, replace(_signed(label, reviewer), answer_hash=answers.get(key, ""))) for key, label in matched]
    after = _merged(before, new)
    changed = [label for slot, label in after.items() if slot not in before or label.line() != before[slot].line()]
    keep_export_out_of_git(export, [folder])
    # Whatever else a person wrote in the file stays: more columns, and lines that are no label of this run.
    written, places = {row.place: row.values for row in rows}, {label.place for _, label in stored}
    lines = [(label.undone, written.get(label.place, {}) | label.line()) for label in after.values()]
    lines += [("undone" in values, values) for place, values in written.items() if place not in places]
    _store(folder, [line for undone, line in lines if not undone], [line for undone, line in lines if undone])
    removed = sum(label.undone for label in changed)
    by_model, unchanged = sum(label.by_model and not label.undone for label in changed), max(len(new) - len(changed), 0)
    return ImportedLabels(len(changed) - removed, by_model, removed, unchanged, len(strays), grader_of(run, labels))


def _signed(label: AnswerLabel, reviewer: Reviewer) -> AnswerLabel:
    if reviewer.counts_as_model(label.labelled_by):
        return replace(label, labelled_by="model")
    return replace(label, labelled_by="person", labeller=label.labeller or reviewer.name)


def _merged(earlier: dict[_Slot, AnswerLabel], labels: Iterable[tuple[Key, AnswerLabel]]) -> dict[_Slot, AnswerLabel]:
    merged = dict(earlier)
    for key, label in labels:
        placed = replace(label, variant=key[0], case_id=key[1], repeat=key[2])
        slot = key, label.grader, label.by_model
        merged[slot] = placed.after(merged.get(slot))
    return merged


def _stored_rows(folder: Path) -> list[Row]:
    return [row for path in (folder / LABELS, undone_file(folder / LABELS)) if path.exists() for row in read_rows(path)]


def _store(folder: Path, labels: list[Json], undone: list[Json]) -> None:
    """Undone labels are written first. If the import stops after that, they are newer and still take effect."""
    for path, lines in ((undone_file(folder / LABELS), undone), (folder / LABELS, labels)):
        if lines or path.exists():
            keep_file_out_of_git(path, [folder])
            write_file(path, (encode(line) + b"\n" for line in lines))
