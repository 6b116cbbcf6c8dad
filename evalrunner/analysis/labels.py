"""Pass and fail labels, read from a file or a column and matched to a run's answers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalrunner.analysis.results import known_variant
from evalrunner.cases import Row, read_rows
from evalrunner.cases.files import Warn
from evalrunner.cases.rows import column_key
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, Key, as_text, key_of
from evalrunner.store import StoredRun, digest, encode, read_manifest, repeats_of

LABELS = "labels.jsonl"  # in a run's folder
_PASS = ("pass", "passed", "yes", "y", "true", "1", "1.0", "good", "correct", "ok")
_FAIL = ("fail", "failed", "no", "n", "false", "0", "0.0", "bad", "incorrect", "wrong")
_ID_COLUMNS, _LABEL_COLUMNS = ("case_id", "id", "case"), ("label", "passed", "pass", "verdict", "human")
_FROM_THE_PAGE = ("run", "labelled_at", "grader")
_RUN_STAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class AnswerLabel:
    case_id: str
    passed: bool  # as first given, since a change after the grader's verdict was shown may be biased
    place: str
    variant: str | None = None  # None: whichever is being calibrated
    repeat: int | None = None  # None: every repeat
    note: str = ""
    labelled_by: str = ""  # person or model; empty if the file does not say
    labeller: str = ""  # the person's name
    revised: bool = False  # it now says the opposite
    undone: bool = False  # it was taken back
    answer_hash: str = ""
    from_case: bool = False  # a column of the case, which holds whatever the app answers
    # Only the labelling page gives these:
    run: str = ""  # when the run was created
    labelled_at: str = ""
    grader: str = ""  # if the page checked one of several; the label then says nothing about the others
    position: int | None = None  # in the page's sample, from 0. A gap shows that an answer was skipped

    @property
    def by_model(self) -> bool:
        return self.labelled_by == "model"

    @property
    def latest(self) -> bool:
        return self.passed != self.revised

    def line(self) -> Json:
        """As a line of a label file. Where the label is undone, `label` is blank."""
        line: Json = {"case_id": self.case_id, "variant": self.variant, "repeat": self.repeat}
        line |= {"label": "", "undone": label_word(self.passed)} if self.undone else {"label": label_word(self.latest)}
        line |= {"note": self.note, "labelled_by": self.labelled_by, "revised": self.revised}
        line |= {} if self.position is None else {"position": self.position}
        optional = (*_FROM_THE_PAGE, "answer_hash", "labeller")
        return line | {name: getattr(self, name) for name in optional if getattr(self, name)}

    def after(self, earlier: "AnswerLabel | None") -> "AnswerLabel":
        """The label that counts when this one follows another on the same answer. An older export changes nothing."""
        if earlier is None or not earlier.run:
            return self
        if self.run and self.labelled_at < earlier.labelled_at:
            return earlier
        return replace(self, passed=earlier.passed, revised=self.latest != earlier.passed and not self.undone)


def label_word(passed: bool) -> str:
    return "pass" if passed else "fail"


def undone_file(path: Path) -> Path:
    """Where an import keeps the labels that were taken back out of `path`."""
    return path.with_name(f"{path.stem}.undone.jsonl")


def labels_from_file(
    path: Path, warn: Warn, column: str | None = None, passing: str | None = None
) -> list[AnswerLabel]:
    """`passing` is the one value that means pass, for labels that are not a kind of yes and no."""
    rows = read_rows(path, wanted=(*_ID_COLUMNS, *((column,) if column else _LABEL_COLUMNS)), warn=warn)
    undone = labels_in(read_rows(undone_file(path)), str(path)) if undone_file(path).is_file() else []
    return _checked([*labels_in(rows, str(path), column, passing), *undone], [], str(path))


def labels_in(
    rows: Sequence[Row], source: str, column: str | None = None, passing: str | None = None
) -> list[AnswerLabel]:
    if not rows:
        return []
    headers = {column_key(name): name for row in rows for name in row.values}
    id_name = _header(headers, _ID_COLUMNS, source, 'call the column of case ids "case_id"')
    fix = f"name one with calibrate's --column: {', '.join(headers.values())}"
    label_name = _header(headers, (column,) if column else _LABEL_COLUMNS, source, fix)
    labels: list[AnswerLabel] = []
    problems: list[Problem] = []
    for row in rows:
        try:
            if label := _label(row, headers, id_name, _verdict(row.as_typed(label_name), passing, row.place)):
                labels.append(label)
        except InputError as error:
            problems += error.problems
    return _checked(labels, problems, source) if problems else labels


def labels_from_column(cases: Iterable[Case], column: str, passing: str | None = None) -> list[AnswerLabel]:
    labels: list[AnswerLabel] = []
    problems: list[Problem] = []
    names = {"expected": None}
    for case in cases:
        for repeat, cells in enumerate(case.recordings) if case.recordings else [(None, case.vars)]:
            names |= dict.fromkeys(cells)
            by_key = {"expected": case.expected} | {column_key(name): cell for name, cell in cells.items()}
            try:
                if (passed := _verdict(by_key.get(column_key(column)), passing, case.place)) is not None:
                    by = _labelled_by(by_key.get("labelled_by"), case.place)
                    label = AnswerLabel(case.id, passed, case.place, repeat=repeat, labelled_by=by, from_case=True)
                    labels.append(label)
            except InputError as error:
                problems += error.problems
    if column_key(column) not in map(column_key, names):
        raise InputError(Problem("--column", f'the cases have no column "{column}"', did_you_mean(column, names)))
    return _checked(labels, problems, f'the column "{column}"')


def _header(headers: dict[str, str], wanted: tuple[str, ...], place: str, fix: str) -> str:
    if (found := next((headers[key] for key in map(column_key, wanted) if key in headers), None)) is None:
        raise InputError(Problem(place, f'there is no column "{wanted[0]}"', fix))
    return found


def _label(row: Row, headers: dict[str, str], id_name: str, latest: bool | None) -> AnswerLabel | None:
    """None for an answer that nobody labelled."""

    def cell(key: str) -> str:
        return as_text(row.as_typed(headers.get(key, key))).strip()

    # A file that people made may have a `run` or a `grader` that means something else.
    stamps = {name: cell(name) for name in _FROM_THE_PAGE} if _RUN_STAMP.fullmatch(cell("run")) else {}
    revised = latest is not None and cell("revised").casefold() in _PASS
    first = latest != revised if latest is not None else _verdict(cell("undone") if stamps else "", None, row.place)
    if first is None:
        return None
    if not (case_id := cell(column_key(id_name))):
        raise InputError(Problem(row.place, "this label has no case id"))
    if (repeat := cell("repeat").removesuffix(".0")) and not (repeat.isdecimal() and len(repeat) < 10):
        raise InputError(Problem(row.place, f'the repeat "{repeat}" is not a whole number', "repeats count from 0"))
    return AnswerLabel(
        case_id,
        first,
        row.place,
        variant=cell("variant") or None,
        repeat=int(repeat) if repeat else None,
        note=cell("note"),
        labelled_by=_labelled_by(cell("labelled_by"), row.place),
        labeller=cell("labeller"),
        revised=revised,
        undone=latest is None,
        answer_hash=cell("answer_hash"),
        from_case=False,
        position=int(cell("position")) if stamps and re.fullmatch(r"[0-9]{1,9}", cell("position")) else None,
        **stamps,
    )


def _verdict(cell: Any, passing: str | None, place: str) -> bool | None:
    """None for an answer that nobody labelled."""
    if not (word := as_text(cell).strip().casefold()):
        return None
    if passing is not None:
        return word == passing.strip().casefold()
    if word not in _PASS + _FAIL:
        fix = "write pass/fail, yes/no, true/false or 1/0, or name the value that passes with --pass"
        raise InputError(Problem(place, f'the label "{as_text(cell)[:40]}" is neither a pass nor a fail', fix))
    return word in _PASS


def _labelled_by(cell: Any, place: str) -> str:
    if (word := as_text(cell).strip().casefold()) not in ("", "person", "human", "model"):
        raise InputError(Problem(place, f'labelled_by is "{word[:40]}"', 'write "person" or "model"'))
    return "person" if word == "human" else word


def _checked(labels: list[AnswerLabel], problems: list[Problem], source: str) -> list[AnswerLabel]:
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [Problem(source, f"and {len(problems) - _MOST_PROBLEMS:,} more problems")]
    if problems or not labels:
        raise InputError(*problems or [Problem(source, "it holds no labels", "label some answers as pass or fail")])
    return labels


def answer_hashes(run: StoredRun, keys: Iterable[Key] | None = None) -> dict[Key, str]:
    """For each trial that has an answer, a hash of what was asked and what the app did. No grade is part of it."""
    return {
        key_of(row): digest(encode([case.input, row.output, row.messages, row.state, row.changes], sort_keys=True))
        for row in run.transcripts(keys)
        if row.error is None and (case := run.cases_by_id.get(row.case_id))
    }


def lineage(run: StoredRun) -> dict[str, Path]:
    """The folders of the run and of the runs that it was regraded from, by the time at which each was created."""
    folder, manifest = run.folder, run.manifest
    folders = {manifest.created_at: folder}
    with suppress(InputError):
        while manifest.regraded_from:
            manifest = read_manifest(folder := folder.resolve() / manifest.regraded_from)
            if manifest.created_at in folders:
                break
            folders[manifest.created_at] = folder
    return folders


def match_labels(
    run: StoredRun, labels: Sequence[AnswerLabel], variant: str | None = None
) -> tuple[list[tuple[Key, AnswerLabel]], list[AnswerLabel]]:
    """Each label with each trial that it is on, and the labels for trials that the run does not have.

    If one label is for another run's answer, all are refused: the rest would not be a random sample.
    """
    matched, strays = locate_labels(run, labels, variant)
    answers, runs = answer_hashes(run, {key: None for key, label in matched if label.answer_hash}), lineage(run)

    def fits(key: Key, label: AnswerLabel) -> bool:
        if label.answer_hash and key in answers:
            return label.answer_hash == answers[key]
        return not label.run or label.run in runs

    if foreign := [label for key, label in matched if not fits(key, label)]:
        others = f", as do {len(foreign) - 1:,} more" if foreign[1:] else ""
        cause = f'this label of "{foreign[0].case_id}" belongs to an answer of another run{others}'
        which = f" (created at {foreign[0].run})" if foreign[0].run else ""
        raise InputError(Problem(foreign[0].place, cause, f"name that run{which}, or label this run's own answers"))
    if not matched:
        cause = f'no label is for a trial of this run; the first is for the case "{labels[0].case_id}"'
        raise InputError(Problem(labels[0].place, cause, "use the case ids and variants in the run's results.jsonl"))
    _refuse_labels_on_several_answers(run, matched)
    return matched, strays


def _refuse_labels_on_several_answers(run: StoredRun, matched: Sequence[tuple[Key, AnswerLabel]]) -> None:
    """A label with no `repeat` counts for every repeat, but whoever gave it read only one answer."""
    unnumbered = {key: label for key, label in matched if label.repeat is None and not label.from_case}
    answers: dict[AnswerLabel, set[bytes]] = defaultdict(set)
    for row in run.transcripts(unnumbered):
        if row.error is None and (label := unnumbered.get(key_of(row))):
            answers[label].add(encode(row.output, sort_keys=True))
    if unclear := next((label for label, outputs in answers.items() if len(outputs) > 1), None):
        cause = f'the repeats of "{unclear.case_id}" have different answers, and this label does not name one'
        raise InputError(Problem(unclear.place, cause, "add a `repeat` column; repeats count from 0"))


def locate_labels(
    run: StoredRun, labels: Sequence[AnswerLabel], variant: str | None = None
) -> tuple[list[tuple[Key, AnswerLabel]], list[AnswerLabel]]:
    """As `match_labels`, but without checking that the answers are the same."""
    ids = list(run.variants_by_id)
    default = known_variant(variant, ids, "--variant") if variant else ids[0] if len(ids) == 1 else None
    repeats = {case.id: repeats_of(case, run.manifest.repeats) for case in run.cases}
    renamed = _renamed(run, labels)
    matched, strays = [], []
    for label in labels:
        if (own := label.variant or default) is None:
            cause = f"the run has {len(ids)} variants, and this label does not say whose answer it is for"
            fix = f"add a `variant` column, or give calibrate --variant with one of: {', '.join(ids)}"
            raise InputError(Problem(label.place, cause, fix))
        if variant and own != variant and own in ids:
            continue
        case_id = renamed.get(label, label.case_id)
        numbers = [n for n in range(repeats.get(case_id, 0)) if own in ids and label.repeat in (None, n)]
        matched += [((own, case_id, n), label) for n in numbers]
        strays += [] if numbers else [label]
    return matched, strays


def _renamed(run: StoredRun, labels: Sequence[AnswerLabel]) -> dict[AnswerLabel, str]:
    """Today's case id for some labels. A default id hashes `expected`, so a regrade after a correction has another."""
    named = {label.case_id for label in labels}
    lost = [label for label in labels if label.answer_hash and label.case_id not in run.cases_by_id]
    if not (lost and run.manifest.regraded_from):
        return {}
    cases: dict[tuple[str | None, int | None, str], list[str]] = defaultdict(list)
    for (variant, case_id, repeat), answer in answer_hashes(run).items():
        cases[variant, repeat, answer] += [] if case_id in named else [case_id]
    found = {label: cases[label.variant, label.repeat, label.answer_hash] for label in lost}
    return {label: ids[0] for label, ids in found.items() if len(ids) == 1}
