"""A person's edit never passes for something that the app wrote."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

import evalrunner
from evalrunner.errors import InputError
from evalrunner.store import digest, read_manifest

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


def test_a_lock_that_is_written_again_does_not_make_the_apps_output_an_edit(run):
    os.utime("out/.lock", (time.time() + 60,) * 2)  # many versions of filelock empty it each time

    assert run().exit_code == 0


def test_copying_a_run_does_not_excuse_the_edits_before_it(run):
    add_line("knowledge.md", at=time.time() + 60)
    for name in os.listdir("out"):  # as `cp -r` or a download in CI leaves them
        os.utime(f"out/{name}", (time.time() + 120,) * 2)
    with pytest.raises(InputError, match=r"the app has changed: calls\.txt, knowledge\.md\n"):
        run()


SEARCHING_APP = """
import json, os, uuid
from pathlib import Path
from words import END

def save(path, text):
    Path(path).write_text(text)

def answer(input):
    save(Path("data", "answers", uuid.uuid4().hex + ".txt"), input)
    save("data/state.json", json.dumps(uuid.uuid4().hex))
    pages = [path.read_text() for path in Path("data/index").glob("*")]
    return " ".join([*pages, Path("data", "en", "tone.prompt").read_text(), os.environ["MODE"], END])
"""


@pytest.fixture
def searching_app(write, monkeypatch):
    subprocess.run(["git", "init", "-q"], check=True)
    files = {"words.py": "END = '.'", "data/index/a.bin": "old", "data/en/tone.prompt": "kind", "data/answers/x": ""}
    for name, text in (files | {".gitignore": "data/\n", "app.py": SEARCHING_APP, "eval.yaml": EVAL}).items():
        write(name, text)
    monkeypatch.setenv("MODE", "fast")


def test_ignored_data_and_inherited_variables_count_but_ignored_output_does_not(searching_app, monkeypatch):
    evalrunner.run("eval.yaml", out="out")
    add_line("data/answers/of-a-later-run.txt", at=time.time() + 60)
    monkeypatch.setenv("UNUSED", "1")
    evalrunner.run("eval.yaml", out="out")
    add_line("data/index/a.bin", at=time.time() + 60)
    monkeypatch.setenv("MODE", "slow")

    with pytest.raises(InputError, match=r"has changed: the file data/index/a\.bin(,| and) the variable MODE\n"):
        evalrunner.run("eval.yaml", out="out")


def test_reuse_sees_what_the_code_uses_and_watch_leaves_out(searching_app, write, monkeypatch):
    def reused(out):
        return "\n".join(evalrunner.run("eval.yaml", out=out, reuse="out").messages)

    write("app.py", SEARCHING_APP.replace("data/state.json", "data/cache.json"))
    write("eval.yaml", EVAL.replace("app.py:answer", "app.py:answer, watch: [app.py]"))
    evalrunner.run("eval.yaml", out="out")
    assert "reused 1 of 1" in reused("same")
    write("words.py", "END = '!'")
    write("data/en/tone.prompt", "rude")
    monkeypatch.setenv("MODE", "slow")

    said = reused("changed")

    assert "reused 0 of 1" in said
    assert all(name in said for name in ("the file words.py", "the file data/en/tone.prompt", "the variable MODE"))


STORE = """
from pathlib import Path

DATA = Path("data")

class Store:
    def build(self):
        (DATA / "index.json").write_text("built")

    def search(self, question):
        with open(DATA / "history.txt", "a") as history:
            history.write(question)
        return (DATA / "index.json").read_text() + (DATA / "history.txt").read_text()
"""
ORDINARY_APP = """
import os, sys
from pathlib import Path
from store import Store

sys.path.insert(0, "backend")
OUT = Path("answers")
SETTINGS = [os.getenv(name) for name in ("CI_JOB_ID", "LOG_LEVEL", "GH_PAT", "DB_PASSWORD", "DB_DSN", "DB_URL")]

def add(path, text):
    with open(path, "a") as file:
        file.write(text)

def answer(input):
    OUT.mkdir(exist_ok=True)
    last = OUT / f"{input}.json"
    last.write_text(input)
    add("logs/calls.jsonl", input)
    return Store().search(input)
"""
HARMLESS = ["answers/a.json", "logs/calls.jsonl", "backend/app.egg-info/PKG-INFO", "backend/env/lib/six.py"]


@pytest.fixture
def ordinary_app(write):
    subprocess.run(["git", "init", "-q", "-b", "main"], check=True)
    files = dict.fromkeys([*HARMLESS, "backend/env/pyvenv.cfg", "backend/README", "data/index.json"], "")
    files |= {".gitignore": "data/\nanswers/\nlogs/\nenv/\n*.egg-info\n__pycache__/\n", "store.py": STORE}
    for name, text in (files | {"app.py": ORDINARY_APP, "eval.yaml": EVAL}).items():
        write(name, text)


def test_an_index_that_the_code_can_build_stops_a_resume_and_harmless_changes_do_not(ordinary_app, write, monkeypatch):
    def set_variables(changing, host):
        for name in ("CI_JOB_ID", "LOG_LEVEL", "GH_PAT", "DB_PASSWORD"):
            monkeypatch.setenv(name, changing)
        monkeypatch.setenv("DB_DSN", f"host={host} password={changing}")
        monkeypatch.setenv("DB_URL", f"db://me:{changing}@host/name?sig={changing}")

    set_variables("1234", "one")
    evalrunner.run("eval.yaml", out="out")
    set_variables("5678", "one")
    write("second.yaml", "extends: eval.yaml\nname: second\ncases: [{file: second.csv}]\n#")
    for name in (*HARMLESS, "data/history.txt", "second.yaml", "second.csv"):
        add_line(name, at=time.time() + 60)
    evalrunner.run("eval.yaml", out="out")
    set_variables("5678", "two")
    add_line("data/index.json", at=time.time() + 60)

    with pytest.raises(InputError, match=r"has changed: the file data/index\.json(,| and) the variable DB_DSN\n"):
        evalrunner.run("eval.yaml", out="out")


def test_against_asks_only_about_ignored_data_that_the_app_reads(ordinary_app, write):
    subprocess.run(["git", "add", "."], check=True)
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "."], check=True)
    write("data/history.txt", "")
    write("README.md", "a change")

    problem = evalrunner.run("eval.yaml", against="main").summary["against"]["problem"]

    assert re.match(r"the app uses data/history\.txt(,| and) data/index\.json, which git ignores", problem)


LOGINS = {
    "URL": "postgres://{user}:{password}@db:5432/shop",
    "ODBC": "Server=db;Uid={user};Pwd={{{password};x}};Encrypt=true",
    "LIBPQ": "host=db user={user} password='{password} x'",
    "GO": "{user}:{password}@tcp(db:3306)/shop",
    "JDBC": "jdbc:mysql://db/shop?user={user}&password={password}",
}


def test_the_password_of_a_connection_string_is_not_hashed_and_its_other_parts_are(write):
    def run(out, user="app", password="hunter2", more=""):
        write(
            "db.env",
            "".join(f'{n}="{form.format(user=user, password=password)}"\n' for n, form in LOGINS.items()) + more,
        )
        evalrunner.run("eval.yaml", out=out)
        return read_manifest(Path(out)).app_hashes

    write("app.py", "def answer(input): return input")
    write("eval.yaml", EVAL.replace("app.py:answer", "app.py:answer, watch: [app.py], env_file: db.env"))

    assert run("out") == run("out", password="p@ss-rotated") == run("other", password="another")
    with pytest.raises(InputError, match=r"has changed: app\.env"):
        run("out", user="admin")
    for n, setting in enumerate(("MODEL=vertex:{}@2025", "SORT=key={}", "FLAGS=bypass={}")):
        run(f"out{n}", more=setting.format("one"))
        with pytest.raises(InputError, match=r"has changed: app\.env"):
            run(f"out{n}", more=setting.format("two"))


def test_a_run_of_the_first_release_resumes_although_it_hashed_the_password(write):
    write("app.py", "def answer(input): return input")
    write("eval.yaml", EVAL.replace("app.py:answer", "app.py:answer, env: {DB: 'db://me:hunter2@host'}"))
    evalrunner.run("eval.yaml", out="out")
    now, then = read_manifest(Path("out")).app_hashes["app.env"], digest({"DB": "db://me:hunter2@host"})
    write("out/run.json", Path("out/run.json").read_text("utf-8").replace(now, then))

    assert now != then and evalrunner.run("eval.yaml", out="out").exit_code == 0
