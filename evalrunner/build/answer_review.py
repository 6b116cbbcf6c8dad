"""The page on which a person labels a run's answers, and the labels that the run then keeps."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from evalrunner.build.exports import read_export
from evalrunner.errors import InputError, Problem
from evalrunner.records import Key
from evalrunner.report.review import write_answer_review
from evalrunner.store import StoredRun, encode, open_run, write_file

LABELS = "labels.jsonl"


@dataclass(frozen=True)
class Label:
    """A line of the export, and of labels.jsonl, as `calibrate --labels` reads it."""

    case_id: str
    variant: str
    repeat: int
    label: Literal["pass", "fail"]
    note: str = ""
    labelled_by: Literal["person", "model"] = "person"
    revised: bool = False  # changed after the grader's verdict was shown
    run: str = ""  # when the run was created


def write_labelling(folder: Path, size: int, out: Path | None) -> Path:
    run = open_run(folder)
    if not (keys := sample_of(run, size)):
        raise InputError(Problem(str(folder), "the run has no graded answer to label", "resume it"))
    page = out or folder / "review.html"
    write_answer_review(page, run, keys)
    return page


def sample_of(run: StoredRun, size: int) -> list[Key]:
    """Seeded, and blind to the verdicts, or agreement on it would not be agreement on the run.

    Every case comes once before any comes twice, and a larger sample starts with the smaller one.
    """
    keys = sorted(key for key, trial in run.trials.items() if trial.status == "graded")
    random.Random(run.manifest.config.get("seed", 0)).shuffle(keys)
    seen: Counter[str] = Counter()
    turn = {}
    for key in keys:
        turn[key] = seen[key[1]]
        seen[key[1]] += 1
    return sorted(keys, key=turn.__getitem__)[:size]


def import_labels(folder: Path, export: Path, by_model: bool) -> tuple[int, Path]:
    """Adds them to the run's own file. A new label replaces an old one, but a model's never replaces a person's."""
    run, stored = open_run(folder), folder / LABELS
    labels = []
    for place, label in read_export(export, Label, "a run's review page"):
        if label.run not in ("", run.manifest.created_at) or _key(label) not in run.trials:
            cause = f'this label of "{label.case_id}" is for an answer of another run'
            raise InputError(Problem(place, cause, "name the run whose page exported it"))
        labels.append(replace(label, labelled_by="model") if by_model else label)
    earlier = [label for _, label in read_export(stored, Label, "a run's review page")] if stored.exists() else []
    merged = {(_key(label), label.labelled_by): label for label in [*earlier, *labels]}
    write_file(stored, (encode(label) + b"\n" for label in merged.values()))
    return len(labels), stored


def _key(label: Label) -> Key:
    return label.variant, label.case_id, label.repeat
