"""What a Mac does differently, as far as Linux can show it."""

import json
import os
import sys
from pathlib import Path

import pytest

from evalrunner.project import real
from evalrunner.project.listing import folded

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")

FINDERS = [".DS_Store", "._a.csv", "__MACOSX/._a.csv", "__MACOSX/inner/.DS_Store", "Icon\r"]
LEAKING = """
import os

def leak(input):
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(20)]
    return "ok"
"""


def rows():
    return list(map(json.loads, Path("out/results.jsonl").read_bytes().splitlines()))


def limited(soft, hard):
    return f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))"


@pytest.mark.parametrize("hard", [256, 4096])
def test_no_trial_errors_with_256_open_files(process, write_eval, api, hard):
    api.latency_s = 0.3
    write_eval({f"q{n}": "ok" for n in range(300)}, limits={"concurrency": 300, "retries": 0})

    assert process("run", "eval.yaml", "--out", "out", setup=limited(256, hard)).returncode == 0
    assert [row["passed"] for row in rows()] == [True] * 300


def test_a_worker_that_leaks_files_is_replaced(process, write, write_eval):
    write("app.py", LEAKING)
    app = {"type": "python", "function": "app.py:leak"}
    write_eval({f"q{n}": "ok" for n in range(16)}, app=app, limits={"concurrency": 1})

    assert process("run", "eval.yaml", "--out", "out", setup=limited(256, 256)).returncode == 0
    assert [row["passed"] for row in rows()] == [True] * 16


def test_finders_files_are_no_cases_and_no_part_of_a_workspace_or_an_app(write, write_eval, run):
    write("cases/a.csv", "input,expected\nq,./a.txt")
    write("work/a.txt", "a")
    app = {"type": "command", "run": ["find", ".", "-mindepth", "1"]}
    write_eval([{"file": "cases/**/*"}], app=app, workspace={"from": "work", "sandbox": "none"})

    for folders in (["cases", "work", "out"], [".", "work/__MACOSX/more", "out/cases"]):
        for name in (f"{folder}/{name}" for folder in folders for name in FINDERS):
            write(name, b"\0\5\26\7\xff")
        result = run()
        assert result.exit_code == 0, result.stderr
        assert [row["passed"] for row in rows()] == [True]


def test_a_path_is_compared_as_the_disk_spells_it(write, tmp_path, monkeypatch):
    """Guards compare real paths. Here the disk only claims to ignore case and the form of accents."""
    cases = write("e\u0301val/cases.csv", "")
    on_disk = {folded(str(path)) for path in (cases, *cases.parents)}
    monkeypatch.setattr(os.path, "lexists", lambda path: folded(str(path)) in on_disk)
    monkeypatch.setattr(sys, "platform", "darwin")

    assert real(tmp_path / "\u00c9VAL/CASES.csv") == cases
    assert real(tmp_path / "\u00e9val/New.md") == cases.with_name("New.md")
