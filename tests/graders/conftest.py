import json
from itertools import count
from types import SimpleNamespace

import pytest


@pytest.fixture
def run(evalrunner, write_eval, tmp_path):
    """Runs an eval, by default of recorded outputs. `trials` and `grades` (each trial's first) are by case id."""
    numbers = count()

    def run(cases, *graders, out=None, options=(), **settings):
        path = write_eval(cases, **{"app": {"type": "recorded"}, "graders": list(graders), "grade_twice": 0} | settings)
        folder = tmp_path / (out or f"run-{next(numbers)}")
        return read(folder, evalrunner("run", path, "--out", folder, "--json", *options))

    def read(folder, result):
        results = folder / "results.jsonl"
        rows = map(json.loads, results.read_bytes().splitlines() if results.exists() else [])
        trials = {row["case_id"]: row for row in rows}
        return SimpleNamespace(
            folder=folder,
            exit_code=result.exit_code,
            stderr=result.stderr,
            summary=json.loads(result.stdout)["variants"][0] if trials else None,
            trials=trials,
            grades={name: trial["grades"][0] for name, trial in trials.items() if trial["grades"]},
            scores={name: trial["score"] for name, trial in trials.items()},
        )

    run.read = read
    return run
