"""Pass and fail labels on a run's answers, from a file or from a column of its cases."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalrunner.cases import Row, read_rows
from evalrunner.cases.rows import column_key
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, as_text

_PASS = ("pass", "passed", "yes", "y", "true", "1", "1.0", "good", "correct", "ok")
_FAIL = ("fail", "failed", "no", "n", "false", "0", "0.0", "bad", "incorrect", "wrong")
_ID_COLUMNS, _LABEL_COLUMNS = ("case_id", "id", "case"), ("label", "passed", "pass", "verdict", "human")
_MOST_PROBLEMS = 20


@dataclass(frozen=True)
class Label:
    case_id: str
    passed: bool
    place: str
    variant: str | None = None  # None: whichever is being calibrated
    repeat: int | None = None  # None: every repeat
    note: str = ""
    by_model: bool = False


def labels_from_file(path: Path, column: str | None = None, passing: str | None = None) -> list[Label]:
    """`passing` is the one value that means pass, for labels that are not a kind of yes and no."""
    label_names = (column,) if column else _LABEL_COLUMNS
    rows = read_rows(path, wanted=(*_ID_COLUMNS, *label_names))
    headers = {column_key(name): name for row in rows for name in row.values}
    id_name = _header(headers, _ID_COLUMNS, str(path), 'call the column of case ids "case_id"')
    label_name = _header(headers, label_names, str(path), f"name one with --column: {', '.join(headers.values())}")
    labels: list[Label] = []
    problems: list[Problem] = []
    for row in rows:
        try:
            if (passed := _verdict(row.as_typed(label_name), passing, row.place)) is not None:
                labels.append(_label(row, headers, id_name, passed))
        except InputError as error:
            problems += error.problems
    return _checked(labels, problems, str(path))


def labels_from_column(cases: Iterable[Case], column: str, passing: str | None = None) -> list[Label]:
    labels: list[Label] = []
    problems: list[Problem] = []
    names = {"expected": None}
    for case in cases:
        for repeat, cells in enumerate(case.recordings) if case.recordings else [(None, case.vars)]:
            names |= dict.fromkeys(cells)
            by_key = {"expected": case.expected} | {column_key(name): cell for name, cell in cells.items()}
            try:
                if (passed := _verdict(by_key.get(column_key(column)), passing, case.place)) is not None:
                    by_model = _by_model(by_key.get("labelled_by"), case.place)
                    labels.append(Label(case.id, passed, case.place, repeat=repeat, by_model=by_model))
            except InputError as error:
                problems += error.problems
    if column_key(column) not in map(column_key, names):
        raise InputError(Problem("--column", f'the cases have no column "{column}"', did_you_mean(column, names)))
    return _checked(labels, problems, f'the column "{column}"')


def _header(headers: dict[str, str], wanted: tuple[str, ...], place: str, fix: str) -> str:
    if (found := next((headers[key] for key in map(column_key, wanted) if key in headers), None)) is None:
        raise InputError(Problem(place, f'there is no column "{wanted[0]}"', fix))
    return found


def _label(row: Row, headers: dict[str, str], id_name: str, passed: bool) -> Label:
    def cell(key: str) -> str:
        return as_text(row.as_typed(headers.get(key, key))).strip()

    if not (case_id := cell(column_key(id_name))):
        raise InputError(Problem(row.place, "this label has no case id"))
    if (repeat := cell("repeat")) and not (repeat.isdecimal() and len(repeat) < 10):
        raise InputError(Problem(row.place, f'the repeat "{repeat}" is not a whole number', "repeats count from 0"))
    by_model = _by_model(cell("labelled_by"), row.place)
    number = int(repeat) if repeat else None
    return Label(case_id, passed, row.place, cell("variant") or None, number, cell("note"), by_model)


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


def _by_model(cell: Any, place: str) -> bool:
    if (word := as_text(cell).strip().casefold()) not in ("", "person", "human", "model"):
        raise InputError(Problem(place, f'labelled_by is "{word[:40]}"', 'write "person" or "model"'))
    return word == "model"


def _checked(labels: list[Label], problems: list[Problem], source: str) -> list[Label]:
    if len(problems) > _MOST_PROBLEMS:
        problems[_MOST_PROBLEMS:] = [Problem(source, f"and {len(problems) - _MOST_PROBLEMS:,} more problems")]
    if problems or not labels:
        raise InputError(*problems or [Problem(source, "it holds no labels", "label some answers as pass or fail")])
    return labels
