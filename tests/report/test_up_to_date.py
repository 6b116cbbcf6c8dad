"""A large report is written again only if it is out of date."""

import json
from pathlib import Path

import pytest

from evalrunner.report import grid

APP = """
from pathlib import Path

def answer(input):
    Path("faq.md").read_text()
    return "the code is plum-orchard-17" if input.endswith("0") else "ok"
"""
CASES = {f"what is the answer to the question numbered {n}": "ok" for n in range(4)}


@pytest.fixture
def run(evalrunner, write, write_eval, monkeypatch):
    """Repeats a finished run whose report has several files. Returns whether its page was written again."""
    monkeypatch.setattr(grid, "INLINE_SIZE", 1)
    write("app.py", APP)
    write("faq.md", next(iter(CASES)))
    path = write_eval(CASES, app={"type": "python", "function": "app.py:answer", "watch": ["app.py"]})
    first = evalrunner("run", path, "--out", "out", "--json")

    def run(*command):
        before = Path("out/index.html").stat().st_ino
        result = evalrunner(*command or ("run", path, "--out", "out"), "--json")
        assert json.loads(result.stdout) == json.loads(first.stdout)
        return Path("out/index.html").stat().st_ino != before

    assert "cases_in_app_files" in first.stdout
    return run


def test_a_resume_with_nothing_left_gives_the_same_summary_and_writes_no_page(run):
    assert [run(), run("report", "out")] == [False, False]


@pytest.mark.parametrize("name", ["results.csv", "summary.json", "report-data/cases-1.js"])
def test_a_file_of_the_report_that_was_deleted_is_written_again(run, name):
    Path("out", name).unlink()

    assert run("report", "out") and Path("out", name).exists()


def test_an_edited_summary_is_not_believed(run):
    summary = Path("out/summary.json")
    summary.write_text(summary.read_text(encoding="utf-8").replace('"score": 0.75', '"score": 0.99'), encoding="utf-8")

    assert run("report", "out")


def test_a_secret_that_is_known_only_now_leaves_the_report(run, evalrunner, monkeypatch):
    assert "plum-orchard-17" in Path("out/index.html").read_text(encoding="utf-8")
    monkeypatch.setenv("DOOR_PASSWORD", "plum-orchard-17")

    evalrunner("report", "out")

    assert "plum-orchard-17" not in Path("out/index.html").read_text(encoding="utf-8")
