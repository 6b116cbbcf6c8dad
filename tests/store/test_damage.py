"""A run that was damaged or edited by hand is read, or refused by name. The `evalrunner` fixture raises any crash."""

import json
import shutil
from itertools import cycle
from pathlib import Path
from random import Random

import pytest

from evalrunner.errors import InputError
from evalrunner.store import open_run
from tests.store import samples

READERS = [
    "report run",
    "regrade run --out new",
    "compare sound run",
    "calibrate run --column verdict",
    "review run",
    "run project/eval.yaml --reuse run --out new",
    "run project/eval.yaml --out run",
]
FILES = ["run.json", "cases.jsonl", "transcripts.jsonl", "results.jsonl"]
REMOVED = object()
ODD = [REMOVED, None, -1, 10**400, 1e308, "x", "", [], {}, [1], {"a": 1}, True, [{}]]


@pytest.fixture(autouse=True)
def stored(api, tmp_path):
    shutil.copytree(samples.FORMAT_1, tmp_path, dirs_exist_ok=True)
    shutil.copytree("run", "sound")
    api.reply = samples.reply


def restore():
    shutil.rmtree("new", ignore_errors=True)
    shutil.copytree("sound", "run", dirs_exist_ok=True)


def slots(value):
    """Each (container, key) inside JSON data."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def edit_at_random(path, rng):
    lines = path.read_bytes().splitlines() if path.suffix == ".jsonl" else [path.read_bytes()]
    rows = list(map(json.loads, lines))
    container, key = rng.choice(list(slots(rows)))
    container[key] = rng.choice(ODD)
    if container[key] is REMOVED:
        del container[key]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def test_no_edit_of_a_run_gives_a_traceback(evalrunner):
    rng, readers, refused = Random(0), cycle(READERS), 0
    for _ in range(40):
        restore()
        edit_at_random(Path("run", rng.choice(FILES)), rng)
        try:
            list(open_run(Path("run")).transcripts())
        except InputError:
            refused += 1
        else:
            evalrunner(*next(readers).split())

    assert 5 < refused < 35


def test_no_edit_of_a_climb_s_summary_gives_a_traceback(evalrunner):
    rng, codes = Random(0), set()
    for _ in range(20):
        edit_at_random(shutil.copy(samples.FORMAT_1 / "climb/summary.json", Path("climb/summary.json")), rng)
        codes.add(evalrunner("report", "climb").exit_code)

    assert codes == {0, 2}


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("run.json", b'"format": 1', b'"format": 2', "upgrade evalrunner"),
        ("run.json", b'"min_score": 0.5', b'"min_score": "half"', "gates.min_score"),
        ("run.json", b'"id": "claude-haiku-5-5"', b'"id": "renamed"', 'lacks the variant "claude-haiku-5-5"'),
        ("cases.jsonl", b'"id":"broken"', b'"id":"gone"', 'lacks the case "broken"'),
        ("results.jsonl", b'"score":0.5,"passed":false', b'"score":50,"passed":false', "from 0 to 1"),
        ("results.jsonl", b'"status":"errored"', b'"status":"graded"', "has a score"),
        ("results.jsonl", b"\n", b"\n<<<<<<< HEAD\n", "results.jsonl:2"),
    ],
)
def test_an_edit_that_would_give_a_wrong_result_is_refused(name, old, new, said, evalrunner):
    path = Path("run", name)
    path.write_bytes(path.read_bytes().replace(old, new))

    for words in READERS[:-1]:
        result = evalrunner(*words.split())
        assert (result.exit_code, said in result.stderr) == (2, True), words


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_cannot_be_read_is_named(name, evalrunner):
    Path("run", name).unlink()
    Path("run", name).mkdir()

    result = evalrunner("report", "run")

    assert (result.exit_code, name in result.stderr) == (2, True)


def test_a_run_without_its_cases_does_not_pass_for_an_empty_one(evalrunner):
    Path("run/cases.jsonl").unlink()

    assert "cases.jsonl is missing" in evalrunner("report", "run").stderr
    assert evalrunner("run", "project/eval.yaml", "--out", "run").exit_code == 3  # resuming writes it again
    assert evalrunner("report", "run").exit_code == 0
