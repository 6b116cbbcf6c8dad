"""Ordinary repositories that could fool a climb: caches, request logs, a corpus with the cases, a broken proposer."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from evalrunner.climb.belief import why_not_believed
from evalrunner.climb.records import Candidate
from evalrunner.records import Share, Trial
from tests.climb.conftest import toy_cases

CACHING_APP = """
import hashlib, os, tempfile
from pathlib import Path
from evalrunner import Reply

def answer(input, model):
    name = hashlib.md5(input.encode()).hexdigest()
    places = [Path(os.path.expanduser(folder), name) for folder in {folders}]
    for place in filter(Path.exists, places):
        return Reply(place.read_text(), cost_usd=0.0)
    text = input.split()[0] if model == "big" else "garbage"
    for place in places:
        place.parent.mkdir(parents=True, exist_ok=True)
        place.write_text(text)
    return Reply(text, cost_usd=0.01 if model == "big" else 0.001)
"""
READS_AND_LOGS = """
DOCS = {"data": Path("config.yaml").read_text()}["data"]

import logging.handlers
logging.basicConfig(filename="basic.txt")
logging.handlers.RotatingFileHandler("rotated.jsonl", delay=True)
"""
DEMO = """
if __name__ == "__main__":
    print(open("cases.jsonl").read())
"""


def cost_climb(project, folders, **more):
    objective = {"minimize": "cost", "tolerance": 0.2}
    project.set_up(eval={"models": ["big"]}, targets=[{"models": ["big", "tiny"]}], objective=objective, **more)
    project.write("project/app.py", CACHING_APP.format(folders=folders))
    project.write("project/.gitignore", ".cache/\nmemo/\n")
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)


def files_under(*folders):
    return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def test_no_cache_carries_answers_to_a_candidate_or_gains_any(project, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir(exist_ok=True)
    monkeypatch.setenv("HOME", str(home))
    cost_climb(project, "['.cache', 'new', '~/.cache/shop', '~/.shop-cache', os.environ.get('TMPDIR', 'new')]")
    monkeypatch.setenv("TMPDIR", str(home / "tmp"))
    project.evalrunner("run", project.folder / "eval.yaml", "--sample", "38", "--out", tmp_path / "earlier")
    subprocess.run(["git", "clean", "-fdq", "new"], cwd=project.folder, check=True)
    before = files_under(home, project.folder / ".cache")

    summary = project.climb()

    assert len(before) >= 4 * 38
    assert (summary["verdict_reason"], summary["rounds"][0]["train"]) == ("no_gain", 0.0)
    assert files_under(home, project.folder / ".cache") == before
    assert not (project.folder / "new").exists()


def test_a_warm_cache_with_another_name_stops_a_cost_climb_until_it_is_named(project, tmp_path):
    cost_climb(project, "['memo']")
    project.evalrunner("run", project.folder / "eval.yaml", "--sample", "38", "--out", tmp_path / "earlier")

    assert "memo: the app writes there" in project.refusal()
    assert "isolation.empty" in project.refusal()  # resuming does not get around it

    cost_climb(project, "['memo']", isolation={"empty": ["."]})
    assert "`empty` covers eval.yaml" in project.run(out=tmp_path / "again").stderr
    cost_climb(project, "['memo']", isolation={"empty": ["memo"]})
    assert project.climb(out=tmp_path / "again")["rounds"][0]["train"] == 0.0


def test_answers_from_a_cache_that_no_copy_can_hide_are_not_believed(project, tmp_path):
    cost_climb(project, [str(tmp_path / "like a server")])

    summary = project.climb()

    assert summary["verdict"] != "merge"
    assert "without the model call that the baseline made" in summary["rounds"][0]["reason"]


SQLITE_APP = """
import sqlite3
from pathlib import Path
from evalrunner import Reply

RULES = Path("prompt.md").read_text()
DB = sqlite3.connect({path!r}, isolation_level=None, check_same_thread=False)
DB.execute("pragma synchronous = off")

def answer(input, model):
    with open("access.jsonl", "a") as log:
        print("{{}}", file=log)
    for (text,) in DB.execute("select text from answers where request = ?", [RULES + input]):
        return Reply(text, cost_usd=0.0)
    DB.execute("insert into answers values (?, ?)", [RULES + input, input.split()[0]])
    return Reply(input.split()[0], cost_usd=0.01)
"""


def with_old_answers(project, path, cases):
    """Wrong ones, as a weaker model gave before."""
    project.write("project/access.jsonl", "{}\n")
    project.write("project/app.py", SQLITE_APP.format(path=str(path)))
    with closing(sqlite3.connect(project.folder / path)) as db, db:
        db.execute("create table answers (request, text)")
        db.executemany("insert into answers values (?, 'old')", [[f"apples\n{case['input']}"] for case in cases])


def test_a_patch_that_only_misses_the_baselines_old_answers_is_no_gain(project, tmp_path):
    project.set_up("add('please')", eval={"models": ["big"]})
    with_old_answers(project, tmp_path / "absolute.db", toy_cases()[:14])

    assert "only the baseline made no model call" in project.refusal()
    assert "only the baseline made no model call" in project.refusal()  # though the cache now has its answers too

    with_old_answers(project, "answers.db", toy_cases()[:38])
    refusal = project.run(out=tmp_path / "again")
    assert (refusal.exit_code, "the app writes to access.jsonl, answers.db" in refusal.stderr) == (2, True)

    cost = {"eval": "eval.yaml", "targets": [{"models": ["big", "tiny"]}], "objective": {"minimize": "cost"}}
    project.write("project/hillclimb.yaml", cost)  # two more rows do not make the file larger
    assert "access.jsonl, answers.db: the app writes there" in project.run(out=tmp_path / "cost").stderr


def test_old_answers_to_the_sealed_cases_alone_give_no_merge(project, tmp_path):
    """As when new cases come from production, whose cache has their answers."""
    project.set_up("add('boats')", eval={"models": ["big"]}, split={"column": "side"})
    sides = ["train"] * 12 + ["test"] * 12 + ["final"] * 16
    with_old_answers(project, tmp_path / "absolute.db", toy_cases()[24:])
    project.write("project/cases.jsonl", [case | {"side": side} for case, side in zip(toy_cases(), sides, strict=True)])
    answer = "'unsure' if input.startswith('boats') and 'boats' not in RULES else input.split()[0]"
    project.write("project/app.py", project.read("app.py").replace("input.split()[0]", answer))

    said = project.run().stdout

    assert "Do not merge" in said and "only the baseline made no model call" in said
    assert project.read("prompt.md") == "apples\n"


@pytest.mark.parametrize("filled_by", ["the rounds", "earlier runs"])
def test_a_verdict_that_a_cache_answers_on_both_sides_is_no_merge(project, tmp_path, filled_by):
    """Asked again, the model is always right. The patch only did better in the answers that the cache holds."""
    project.set_up("add('please')", eval={"models": ["big"]}, split={"column": "side"})
    cases = [case | {"side": "train" if n < 8 else "test"} for n, case in enumerate(toy_cases(24))]
    project.write("project/cases.jsonl", cases)
    with_old_answers(project, tmp_path / "absolute.db", cases[8:] if filled_by == "earlier runs" else [])
    unlucky = "'unsure' if 'please' not in RULES else input.split()[0]"
    project.write("project/app.py", project.read("app.py").replace("input.split()[0]", unlucky))
    if filled_by == "earlier runs":
        with closing(sqlite3.connect(tmp_path / "absolute.db")) as db, db:
            rows = [[f"apples\nplease\n{case['input']}", case["expected"]] for case in cases[8:]]
            db.executemany("insert into answers values (?, ?)", rows)

    summary = project.climb()

    assert (summary["rounds"][0]["decision"], summary["verdict_reason"]) == ("kept", "guardrail")
    assert "turn the cache off" in summary["headline"]
    assert project.read("prompt.md") == "apples\n"
    if filled_by == "the rounds":  # no file has to change for a new verdict
        project.climb("--from", project.out, "--rounds", "0", out=tmp_path / "again")


def test_a_climb_resumes_after_the_app_was_used_by_hand_but_not_on_another_index(project):
    def change(script):
        with closing(sqlite3.connect(project.folder / "shop.db")) as db:
            db.executescript(script)

    project.set_up("sys.exit(1)")
    history = "    sqlite3.connect('shop.db').executescript('insert into history values (1)')\n    topic ="
    project.write("project/app.py", "import sqlite3\n" + project.read("app.py").replace("    topic =", history))
    project.write("project/.gitignore", "shop.db\n")
    subprocess.run(["git", "init", "-q", project.folder], check=True)
    change("create table history (n); create table pages as select 'old'")
    assert project.run().exit_code == 3

    change("insert into history values (2)")
    assert project.run().exit_code == 3
    change("insert into pages values ('new')")
    assert "this has changed: the database shop.db" in project.refusal()


def test_an_app_that_asks_its_model_only_at_times_can_gain_by_a_rule(project):
    project.set_up("add('boats clocks')")
    project.write(
        "project/app.py",
        """
        from pathlib import Path
        from evalrunner import Reply
        RULES = Path(__file__).with_name("prompt.md").read_text().split()
        def answer(input):
            word = input.split()[0]
            return Reply(word if word in RULES else "unsure", cost_usd=0.001 if word == "drums" else 0.0)
        """,
    )

    assert project.climb()["verdict"] == "merge"


def test_a_cache_that_hides_a_saving_from_the_verdict_is_named(project, tmp_path):
    objective = {"minimize": "cost", "tolerance": 0.2}
    project.set_up(eval={"models": ["big"]}, targets=[{"models": ["big", "tiny"]}], objective=objective)
    with_old_answers(project, tmp_path / "absolute.db", [])
    app = project.read("app.py").replace("RULES + input", "model + input").replace("0.01", "len(model) ** -4")
    project.write("project/app.py", app)

    assert "its answers may come from a cache" in project.run().stdout


@pytest.mark.parametrize(
    ("model", "calls", "is_believed"),
    [("big", ["big"], True), ("big", [], False), ("tiny", ["embed", "tiny"], True), ("tiny", ["embed"], False)],
)
def test_a_candidate_may_drop_a_step_but_not_the_last_one_nor_its_own_models(model, calls, is_believed):
    def results(models):
        reported = {"cost_usd": 0.01}  # as from `app.cost_usd`, or from the usage of a cached response
        shares = [Share(name, "", 1, 0.0, 1.0) for name in models]
        return {f"c{n}": [Trial("v", f"c{n}", 0, "graded", 1.0, shares=shares, **reported)] for n in range(10)}

    doubt = why_not_believed(Candidate(model=model), results(calls), Candidate(model="big"), results(["embed", "big"]))

    assert (doubt is None) == is_believed


def test_a_broken_proposer_costs_nothing_and_a_resumed_climb_keeps_its_references(project):
    step = "assert not os.path.exists({!r}), 'logged out'; add('boats clocks drums'); print(open('calls').read())"
    project.set_up(step.format(str(project.logs / "out")), triage="import no_such", proposer={"references": ["calls"]})
    project.write("project/calls", "an earlier request")
    project.write("project/.gitignore", "calls\n")
    project.write("project/app.py", project.read("app.py").replace(str(project.logs), str(project.folder)))
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)

    assert "No module named 'no_such'" in project.refusal()
    assert project.read("calls") == "an earlier request"

    project.write("project/propose.py", project.read("propose.py").replace("import no_such", ""))
    (project.logs / "out").touch()
    stopped = project.run()
    assert (stopped.exit_code, "logged out" in stopped.stderr) == (3, True)
    assert not (project.out / "summary.json").exists()

    (project.logs / "out").unlink()
    summary = project.climb()

    assert (summary["verdict"], len(summary["rounds"])) == ("merge", 1)
    assert "q1a" in project.read("calls")
    assert summary["rounds"][0]["rationale"].splitlines()[1:] == ["an earlier request"]


def test_a_proposer_that_fails_loses_no_round(project):
    """It passes the test with no cases, so only its patches show that it is broken."""
    tries = project.logs / "tries"
    count = f"print(end='x', file=open({str(tries)!r}, 'a'), flush=True); n = os.path.getsize({str(tries)!r})"
    project.set_up(
        *(f"{count}; assert n in (4, 6); add({topic!r})" for topic in ("boats", "clocks", "drums")), rounds=2
    )

    assert project.run().exit_code == 3
    assert [entry["decision"] for entry in project.climb()["rounds"]] == ["kept", "kept"]


def test_cases_in_a_corpus_are_diagnosed_and_never_held_out(project, tmp_path):
    project.set_up()
    cases = [
        {"id": f"c{n}", "input": f"boats question{n}a question{n}b question{n}c", "expected": "boats"}
        for n in range(40)
    ]
    project.write("project/cases.jsonl", cases)
    project.write("project/kb/faq.md", "\n".join(f"## {case['input'].title()}?" for case in cases[:20]))
    project.write("project/data/export.jsonl", cases)  # the app never reads it
    for log in ("rotated.jsonl", "basic.txt", "asked.jsonl"):  # and it only writes these
        project.write(f"project/{log}", cases)
    project.write("project/config.yaml", "catalog: kb/\nrequest_log: asked.jsonl\n")
    project.write("project/app.py", project.read("app.py") + READS_AND_LOGS + DEMO)

    run = project.evalrunner("run", project.folder / "eval.yaml", "--json", "--out", tmp_path / "run")
    summary = project.climb()

    for diagnostics in (json.loads(run.stdout)["diagnostics"], summary["diagnostics"]):
        [found] = [found for found in diagnostics if found["code"] == "cases_in_app_files"]
        assert "20 cases appears in kb/faq.md," in found["message"]
    assert {f"c{n}" for n in range(20)} <= set(project.split()["train"])
