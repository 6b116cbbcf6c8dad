"""A person's edit never passes for something that the app wrote."""

import os
import subprocess
import time

import pytest

import evalrunner
from evalrunner.errors import InputError

APP = """
from pathlib import Path

HERE = Path(__file__).parent

def answer(input):
    with open(HERE / "calls.txt", "a") as calls:
        calls.write(input + "\\n")
    return "".join(path.read_text() for path in (HERE / "prompt.txt", HERE / "extra.md") if path.exists())
"""
EVAL = """
name: t
cases: [{input: a, expected: b}]
app: {type: python, function: app.py:answer}
graders: [{type: exact}]
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"app.py": APP, "eval.yaml": EVAL, "prompt.txt": "Be kind.\n", "calls.txt": "earlier\n"}
    for name, text in (files | {".gitignore": ".env\n", ".env": "TONE=kind\nAPI_KEY=the-first-one\n"}).items():
        (tmp_path / name).write_text(text)
    subprocess.run(["git", "init", "-q"], check=True)
    evalrunner.run("eval.yaml", out="out")
    return lambda: evalrunner.run("eval.yaml", out="out")


def add_line(name, *, at):
    with open(name, "a", encoding="utf-8") as file:
        file.write("Be brief.\n")
    os.utime(name, (at, at))


@pytest.mark.parametrize("name", ["prompt.txt", "extra.md"])
def test_a_file_that_the_app_only_reads_counts_even_if_it_was_saved_during_the_run(run, name):
    add_line(name, at=os.path.getmtime("out/transcripts.jsonl"))
    with pytest.raises(InputError, match=f"the app has changed: {name}\n"):
        run()


def test_rebuilding_the_report_does_not_excuse_the_edits_before_it(run):
    add_line("knowledge.md", at=time.time() + 60)
    os.utime("out/summary.json", (time.time() + 120,) * 2)  # as `evalrunner report` leaves it
    with pytest.raises(InputError, match=r"the app has changed: knowledge\.md\n"):
        run()


def test_a_setting_in_an_ignored_dotenv_counts_and_a_rotated_key_does_not(run, tmp_path):
    (tmp_path / ".env").write_text("TONE=kind\nAPI_KEY=the-second-one\n")
    run()
    (tmp_path / ".env").write_text("TONE=rude\nAPI_KEY=the-second-one\n")
    with pytest.raises(InputError, match=r"the app has changed: the settings in \.env\n"):
        run()


def test_copying_a_run_does_not_excuse_the_edits_before_it(run):
    add_line("knowledge.md", at=time.time() + 60)
    for name in os.listdir("out"):  # as `cp -r` or a download in CI leaves them
        os.utime(f"out/{name}", (time.time() + 120,) * 2)
    with pytest.raises(InputError, match=r"the app has changed: calls\.txt, knowledge\.md\n"):
        run()
