"""Follows the README and the tutorial as a reader would, in a shell, and holds the output to what they show.

A `console` block is run, and `...` in it matches anything. A `yaml` block that starts with a comment is written to the
file that the comment names. A `diff` block replaces lines of the file in its `---` line.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from tests.docs.pages import ROOT, blocks
from tests.reading import summary

VARYING = re.compile(r"\d{8}-\d{6}-\d{3}|<?[\d.]+ m?s\b|─+")  # a run's name, a time, and the width of a table with one


@pytest.fixture(autouse=True)
def clone(isolated, monkeypatch):
    shutil.copytree(ROOT / "evals/inbox-routing", "evals/inbox-routing")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")  # stdout and stderr in the order that a terminal shows
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.setenv("COLUMNS", "200")


def follow(page):
    assert blocks(page, "console")
    for block in blocks(page, "console", "yaml", "diff"):
        first, *rest = block.content.splitlines()
        if block.info == "console":
            run_session(block.content)
        elif block.info == "diff":
            edit(Path(first.removeprefix("--- ")), rest)
        elif first.startswith("# "):
            Path(first.removeprefix("# ")).write_text(block.content, encoding="utf-8")


def edit(path, lines):
    old, new = ("".join(f"{line[1:]}\n" for line in lines if line[0] == sign) for sign in "-+")
    text = path.read_text(encoding="utf-8")
    assert text.count(old) == 1
    path.write_text(text.replace(old, new), encoding="utf-8")


def run_session(session):
    """A command must succeed, unless the page goes on to show its exit code."""
    for step in re.split(r"(?m)^\$ (?!echo \$\?)", session)[1:]:
        step, _, code = step.partition("$ echo $?\n")
        command, _, shown = step.replace("uv run ", "").partition("\n")  # test_installs.py runs uv itself
        argv = ["bash", "-c", command]
        done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")
        assert done.returncode == int(code or 0), done.stdout
        assert matches(shown, done.stdout), f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{done.stdout}"


def matches(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(VARYING.sub("_", shown), VARYING.sub("_", printed), flags)


@pytest.mark.needs("bash")
def test_the_quick_start_prints_what_the_readme_shows():
    follow(ROOT / "README.md")

    assert len(list(Path("reports/inbox-routing").glob("*/index.html"))) == 1


@pytest.mark.needs("bash")
def test_the_tutorial_works_from_first_eval_to_first_climb():
    follow(ROOT / "docs/tutorial.md")

    confusion = summary("reports/before")["variants"][0]["labels"]["label"]["confusion"]
    commonest = max(
        (cell for cell in confusion if cell["expected"] != cell["predicted"]), key=lambda cell: cell["count"]
    )
    assert commonest == {"expected": "card_swallowed", "predicted": "card_arrival", "count": 28}
    assert "transfer_timing:\n" not in Path("my-eval/intents.txt").read_text(encoding="utf-8")


def test_the_readmes_claude_command_runs_both_models(evalrunner, api):
    lines = [line for block in blocks(ROOT / "README.md", "sh") for line in block.content.splitlines()]
    [command] = [line.removeprefix("uv run evalrunner ") for line in lines if "claude.yaml" in line]
    api.reply = "card_arrival"

    result = evalrunner(*shlex.split(command), "--out", "out")

    assert result.exit_code == 0, result.stderr
    assert [variant["score"] for variant in summary()["variants"]] == pytest.approx([0.1, 0.1])  # one intent of ten
