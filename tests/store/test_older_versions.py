"""A run of 0.1.0 has a version that covers less, a hidden setting in its answers and a log among its app's files."""

import json
import shutil
from pathlib import Path

import pytest

from tests.reading import results


@pytest.fixture(autouse=True)
def project(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1-code"), tmp_path, dirs_exist_ok=True)


def edit(old, new):
    Path("eval.yaml").write_text(Path("eval.yaml").read_text("utf-8").replace(old, new), "utf-8")


def test_it_is_resumed_and_regraded(run, evalrunner):
    assert [run(out="unfinished").exit_code for _ in range(2)] == [0, 0]
    assert evalrunner("regrade", "baseline", "--out", "regraded").exit_code == 0

    for folder in "unfinished", "regraded":
        assert [row["passed"] for row in results(folder).values()] == [True, True]


def test_it_is_the_baseline_of_the_same_eval_only(run, evalrunner):
    edit("name: code", "name: code\ngates: {no_regression: baseline}")

    assert run().exit_code == 0
    assert "rules.py" in json.loads(evalrunner("compare", "baseline", "out", "--json").stdout)["notes"][0]
    edit("seats: 1", "seats: 2")
    assert "another version" in run(out="other").stderr
    edit("gates: {no_regression: baseline}", "")
    assert "the eval has changed: the starting state" in run(out="unfinished").stderr
