from dataclasses import replace
from pathlib import Path

import pytest

from evalrunner.records import Case, Grade, Trial, Variant
from evalrunner.store import Manifest, encode, open_run, write_file, write_json

APP = {"type": "claude"}
UNSCORED = {"E": "errored", "T": "truncated", "G": "grader_errored"}


@pytest.fixture
def data():
    return Path(__file__).parent.parent / "data"


@pytest.fixture
def stored(tmp_path):
    """Stores a run from a sketch: a word for each case, and in it a letter for each repeat.

    1 passes, 0 fails, E errors, T is truncated, G has a grader error and - never ran. Several variants are a dict
    of sketches. `each(trial)` gives more fields of a trial, and `tags` is {tag: case numbers}.
    """

    def stored(sketch, name="run", each=None, tags=None, version="v1", first=0, **config):
        sketches = sketch if isinstance(sketch, dict) else {"default": sketch}
        words = next(iter(sketches.values())).split()
        cases = [
            Case(f"c{n}", f"question {n}", f"{7 * n + 1000}", [tag for tag, ns in (tags or {}).items() if n in ns])
            for n in range(first, first + len(words))
        ]
        trials = [
            _trial(variant, case.id, repeat, letter)
            for variant, text in sketches.items()
            for case, word in zip(cases, text.split(), strict=True)
            for repeat, letter in enumerate(word)
            if letter != "-"
        ]
        manifest = Manifest(
            name="test",
            created_at="2026-01-01T00:00:00Z",
            eval_file="../eval.yaml",
            eval_version=version,
            config={"app": APP, "graders": [{"type": "exact", "name": "exact"}], **config},
            variants=[Variant(id, None, *(id.split("/") if "/" in id else ()), app=APP) for id in sketches],
            repeats=len(words[0]),
            total_cases=len(cases),
        )
        folder = tmp_path / name
        write_json(folder / "run.json", manifest)
        write_file(folder / "cases.jsonl", (encode(case) + b"\n" for case in cases))
        rows = (replace(trial, **each(trial)) if each else trial for trial in trials)
        write_file(folder / "results.jsonl", (encode(row) + b"\n" for row in rows))
        return open_run(folder)

    return stored


def _trial(variant, case, repeat, letter):
    if letter in UNSCORED:
        return Trial(variant, case, repeat, UNSCORED[letter], error="overloaded" if letter == "E" else None)
    score, passed = float(letter), letter == "1"
    return Trial(variant, case, repeat, "graded", score, passed, [Grade(score, "a reason", passed, "exact")])
