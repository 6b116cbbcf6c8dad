"""The confusion matrix of one variant and label grader, for templates/confusion.html."""

from collections import Counter
from typing import NamedTuple

from evalrunner.records import Json
from evalrunner.report.text import fragment
from evalrunner.store import SECRETS

MOST_LABELS = 150  # that a picture can hold; the lists beside it have no such limit


class Cell(NamedTuple):
    expected: str
    predicted: str
    trials: int
    share: float  # of the trials that expected this label
    link: str


class Matrix(NamedTuple):
    variant: str
    grader: str
    rows: dict[str, int]  # each label's position; empty where there are too many to draw
    columns: dict[str, int]
    cells: list[Cell]
    mistakes: list[Cell]  # most common first
    per_label: list[Json]  # with label and link, lowest recall first


def cell_name(variant: str, grader: str, expected: object, predicted: object) -> str:
    name = f"{grader}: expected {expected}, got {predicted}"
    return name if variant == "default" else f"{variant}, {name}"


def row_name(grader: str, expected: object) -> str:
    return f"{grader}: expected {expected}"


def matrices(variant: Json) -> list[Matrix]:
    return [_matrix(variant["id"], grader, labels) for grader, labels in variant["labels"].items()]


def _matrix(variant: str, grader: str, labels: Json) -> Matrix:
    # A Python grader's labels need not be text. Secrets are hidden here, because the picture shortens labels.
    counts = [
        (SECRETS.hide(str(entry["expected"])), SECRETS.hide(str(entry["predicted"])), entry["count"])
        for entry in labels["confusion"]
    ]
    support: Counter[str] = Counter()
    for expected, _, trials in counts:
        support[expected] += trials
    cells = [
        Cell(expected, got, n, n / support[expected], f"#group={fragment(cell_name(variant, grader, expected, got))}")
        for expected, got, n in counts
    ]
    rows = sorted(support, key=str.casefold)
    columns = rows + sorted({cell.predicted for cell in cells} - set(rows))  # the same order keeps the diagonal
    if len(columns) > MOST_LABELS:
        rows = columns = []
    mistakes = sorted((cell for cell in cells if cell.expected != cell.predicted), key=lambda cell: -cell.trials)
    per_label = [
        row | {"label": label, "link": f"#group={fragment(row_name(grader, label))}"}
        for label, row in labels["per_label"].items()
    ]
    per_label.sort(key=lambda row: (row["recall"] is None, row["recall"]))
    return Matrix(variant, grader, _positions(rows), _positions(columns), cells, mistakes, per_label)


def _positions(labels: list[str]) -> dict[str, int]:
    return {label: position for position, label in enumerate(labels)}
