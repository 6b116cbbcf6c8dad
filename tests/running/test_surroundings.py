"""Installed packages and ignored databases are part of the app. What the app itself writes to a database is not."""

import os
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

import evalrunner
from evalrunner.errors import InputError
from evalrunner.project import surroundings

APP = """
import sqlite3

def answer(input):
    database = sqlite3.connect("data/index.db", isolation_level=None)
    database.execute("create table if not exists history (question)")
    database.execute("insert into history values (?)", [input])
    return database.execute("select text from pages").fetchone()[0]
"""


def change(file, script):
    """Some time after the run."""
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)
    os.utime(file, (time.time() + 60,) * 2)


def resume():
    return evalrunner.run("eval.yaml", out="out")


def reuse(out):
    return "\n".join(evalrunner.run("eval.yaml", out=out, reuse="out").messages)


@pytest.fixture
def project(write, write_eval):
    def make(code, watch=("app.py",)):
        write("app.py", code)
        app = {"type": "python", "function": "app.py:answer"} | ({"watch": list(watch)} if watch else {})
        write_eval([{"input": "a", "expected": "old"}], app=app)

    subprocess.run(["git", "init", "-q"], check=True)
    write(".gitignore", "data/\n")
    Path("data").mkdir()
    return make


def test_an_upgraded_package_counts_and_an_added_one_does_not(project, tmp_path, monkeypatch):
    project("def answer(input): return 'old'")
    monkeypatch.syspath_prepend(site := tmp_path / "data")
    (site / "Splitter-1.0.dist-info").mkdir()
    resume()
    (site / "debugger-3.dist-info").mkdir()
    resume()
    assert "reused 1 of 1" in reuse("same")

    (site / "Splitter-1.0.dist-info").rename(site / "splitter-2.0.dist-info")

    with pytest.raises(InputError, match="the app has changed: the package splitter\n"):
        resume()
    assert "1 not reused: the app has changed: the package splitter" in reuse("upgraded")


def test_a_package_that_another_one_carries_does_not_count(project, tmp_path, monkeypatch):
    """Importing Ray puts its own copy of psutil first on the path, but only in that process."""
    project("def answer(input): return 'old'")
    resume()
    (carried := tmp_path / "data/site-packages/ray/thirdparty_files/psutil-0.1.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(carried.parent)

    assert resume().exit_code == 0


@pytest.mark.parametrize(("journal", "whole_bytes"), [("delete", 2**20), ("wal", 0)])
def test_a_rebuilt_index_counts_and_the_apps_own_table_does_not(project, monkeypatch, journal, whole_bytes):
    monkeypatch.setattr(surroundings, "_WHOLE_BYTES", whole_bytes)
    project(APP)
    change("data/index.db", f"pragma journal_mode = {journal}; create table pages as select 'old' as text")
    resume()
    change("data/index.db", "insert into history values ('asked by hand')")
    resume()
    assert "reused 1 of 1" in reuse("same")

    change("data/index.db", "update pages set text = 'new'")

    with pytest.raises(InputError, match=r"the app has changed: the database data/index\.db\n"):
        resume()
    assert "1 not reused: the app has changed: the database data/index.db" in reuse("rebuilt")


def test_a_run_that_is_killed_in_its_first_trial_knows_its_own_tables(project, api):
    killing = """    import httpx2, os, signal, time
    if not os.path.exists("../killed"):
        time.sleep(0.5)
        body = {"model": "claude-haiku-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": input}]}
        headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
        httpx2.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=body, headers=headers)
        time.sleep(0.3)
        database.execute("insert into history values ('a step')")
        os.mkdir("../killed")
        os.kill(int(os.environ["JOB_ID"]), signal.SIGKILL)
""".replace("../killed", str(Path.home() / "killed"))
    project(APP.replace("    return database", killing + "    return database"))
    change("data/index.db", "create table pages as select 'old' as text")
    assert subprocess.run(["sh", "-c", "JOB_ID=$$ exec evalrunner run eval.yaml --out out"]).returncode == -9

    assert resume().exit_code == 0


def test_a_run_that_reuses_every_answer_knows_the_apps_own_tables(project):
    project(APP)
    change("data/index.db", "create table pages as select 'old' as text")
    resume()
    reuse("second")
    change("data/index.db", "insert into history values ('asked by hand')")

    assert "reused 1 of 1" in "\n".join(evalrunner.run("eval.yaml", out="third", reuse="second").messages)


def test_our_own_packages_are_no_part_of_a_command(write_eval, tmp_path, monkeypatch):
    write_eval({"a": "a"}, app={"type": "command", "run": ["cat"], "watch": []})
    monkeypatch.syspath_prepend(site := tmp_path / "site")
    (site / "splitter-1.0.dist-info").mkdir(parents=True)
    resume()
    (site / "splitter-1.0.dist-info").rename(site / "splitter-2.0.dist-info")

    assert resume().exit_code == 0


def test_opening_a_chroma_index_does_not_change_it(project, write):
    project("def answer(input): return 'old'", watch=["app.py", "data"])
    change("data/chroma.sqlite3", "create table acquire_write (id); create table embeddings as select 'old'")
    write("data/13046f2c/length.bin", "1")
    resume()
    change("data/chroma.sqlite3", "insert into acquire_write values (1)")
    write("data/13046f2c/length.bin", "2")
    resume()

    change("data/chroma.sqlite3", "insert into embeddings values ('new')")

    with pytest.raises(InputError, match=r"the app has changed: the database data/chroma\.sqlite3\n"):
        resume()


def test_the_server_counts_although_only_a_library_reads_its_variable(project, monkeypatch):
    project("def answer(input): return 'old'\ndef ask(): import openai")
    resume()
    monkeypatch.setenv("OPENAI_API_BASE", "http://127.0.0.1:1/v1")

    with pytest.raises(InputError, match="the app has changed: the variable OPENAI_API_BASE\n"):
        resume()
