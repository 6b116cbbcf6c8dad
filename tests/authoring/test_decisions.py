"""Importing decisions: once, checked, and whatever stops it."""

import json
import shutil
import subprocess
from itertools import count
from pathlib import Path

import jsonschema
import pytest

from evalrunner.config import load_eval
from evalrunner.schema_files import schema
from evalrunner.store import digest
from tests.reviewing import is_killed_after

RELEASED = Path(__file__).parents[1] / "data/review-format-1"


def cases():
    return {case.id: case for case in load_eval(Path("eval.yaml")).cases}


def items(value, *new):
    """A list's correction: a number keeps that item, a pair changes its text, and a text is a new item."""
    forms = {int: lambda n: {"source": n}, tuple: lambda pair: {"source": pair[0], "texts": [pair[1]]}}
    return {"was": digest(value), "items": [forms.get(type(x), lambda text: {"texts": [text]})(x) for x in new]}


@pytest.fixture
def decisions(write):
    """Writes an export with these decisions, by case id."""

    def decisions(**by_id):
        hashes = load_eval(Path("eval.yaml")).case_hashes
        lines = [{"case_id": name, "hash": hashes[name], "decision": "approve"} | x for name, x in by_id.items()]
        return write("export.jsonl", [{"reviewed_by": "person"} | line for line in lines])

    return decisions


@pytest.fixture
def take(evalrunner):
    return lambda export="export.jsonl": evalrunner("review", "eval.yaml", "--import", export)


def test_an_import_killed_at_any_write_is_finished_by_running_it_again(write, write_eval, decisions, take):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yo"}]
    write("a.csv", "id,input,expected,output\na,one,1,x\nb,two,2,x\nc,three,3,x\n").chmod(0o600)
    write("b.jsonl", [{"id": "d", "expected": "4", "output": chat}])
    write_eval(
        [{"file": "a.csv"}, {"file": "b.jsonl"}, {"input": "five", "expected": "5", "output": "x"}],
        app={"type": "recorded"},
    )
    unnamed = list(cases())[-1]
    decisions(
        a={"expected": "11", "tags": ["new"]},
        b={"decision": " Reject"},
        c={},
        d={"corrections": {"vars.output": items(chat, "Hello", 0, 1)}},
        **{unnamed: {"expected": "55"}},
    )
    names = ("a.csv", "b.jsonl", "eval.yaml", "eval.review.json")
    before = {name: Path(name).read_bytes() for name in names[:3]}
    assert "4 approved, 3 corrected or retagged, 1 retired" in take().stderr
    finished = [Path(name).read_bytes() for name in names]
    jsonschema.validate(json.loads(finished[-1]), schema("review"))

    for writes in count():
        Path("eval.review.json").unlink()
        for name, content in before.items():
            write(name, content)
        if not is_killed_after(writes, "review", "eval.yaml", "--import", "export.jsonl"):
            break
        assert Path("a.csv").stat().st_mode & 0o077 == 0

        result = take()

        assert (result.exit_code, [Path(name).read_bytes() for name in names]) == (0, finished)
        assert "4 approved, 3 corrected or retagged, 1 retired" in result.stderr
    assert writes == 5


def test_a_change_that_is_refused_never_reaches_its_file_and_stops_no_other(write, write_eval, decisions, take):
    file = write(
        "cases.yaml", "".join(f"- {{id: c{n}, input: q, expected: {x}}}\n" for n, x in enumerate(["&a x", "*a", "y"]))
    )
    write_eval([{"file": "cases.yaml"}])
    written = file.stat().st_ino

    assert take(decisions(c0={"expected": "z"})).exit_code == 3
    assert file.stat().st_ino == written
    result = take(decisions(c0={"expected": "z"}, c2={"expected": "z"}))

    assert (result.exit_code, [case.expected for case in cases().values()]) == (3, ["x", "x", "z"])
    assert "the changes to c0 were not made" in result.stderr


@pytest.mark.parametrize(
    ("grader", "expected", "wrong", "message"),
    [
        ({"type": "label"}, "billing", "biling", 'did you mean "billing"'),
        ({"type": "json"}, '{"a": 1}', '{"a": 2', "needs JSON in `expected`"),
        ({"type": "exact"}, {"a": 1}, '{"a": 2', "needs JSON in `expected`"),
        ({"type": "number"}, "4", "many", "is not a number"),
        ({"type": "regex"}, "a+", "a(", 'could not be graded by "regex"'),
    ],
)
def test_a_correction_that_cannot_be_graded_is_not_imported(
    write_eval, decisions, take, grader, expected, wrong, message
):
    write_eval([{"id": name, "input": name, "expected": expected} for name in "ab"], graders=[grader])

    result = take(decisions(a={"expected": wrong}, b={}))

    assert (result.exit_code, cases()["a"].expected) == (3, expected)
    assert all(words in result.stderr for words in ('export.jsonl:1: the case "a"', message, "1 approved"))


def test_a_retag_keeps_tags_edited_by_hand_and_cannot_drop_the_files_own(write, write_eval, decisions, take):
    file = write("cases.csv", "id,input,expected,tags\na,one,1,old;gone\nb,two,2,\n")
    write_eval([{"file": "cases.csv", "tags": ["all"]}])
    decisions(
        a={"tags": ["gone", "all", "new"], "tags_before": ["old", "gone", "all"]},
        b={"tags": ["own"], "tags_before": ["all"]},
    )
    write("cases.csv", "id,input,expected,tags\na,one,1,old;by-hand\nb,two,2,\n")

    result = take()

    assert file.read_text("utf-8") == 'id,input,expected,tags\na,one,1,"new, by-hand"\nb,two,2,\n'
    assert (result.exit_code, 'the case "b" cannot drop the tag "all"' in result.stderr) == (3, True)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_comments_inside_a_corrected_value_stay(write, write_eval, decisions, take, line_end):
    write("claim.txt", "Is true")
    before = """\
- id: a
  input:
    # from a ticket
    - role: user  # angry
      content: Helo
    - {role: assistant, content: "Call # 5"}  # a wrong turn
    - role: user
      # it was cut off
      content: Wait
  expected: |  # agreed with support
    Sorry
  turns: [one,  # first
          two]
  rubric:
  - {file: claim.txt}
  - Is shrot  # two lines at most
"""
    after = """\
- id: a
  input:
    # from a ticket
    - role: user  # angry
      content: Hello
    # a wrong turn
    # it was cut off
  expected: Apologies
            # agreed with support
  turns: [one]
         # first
  rubric:
  - "Is kind"
  - {file: claim.txt}
  - "Is short"  # two lines at most
"""
    file = write("cases.yaml", before.replace("\n", line_end).encode())
    write_eval([{"file": "cases.yaml"}], graders=[{"type": "judge", "model": "claude-opus-5-6"}])
    case = cases()["a"]
    corrections = {
        "input": items(case.input, (0, "Hello")),
        "turns": items(case.turns, 0),
        "rubric": items(case.rubric, "Is kind", 0, (1, "Is short")),
    }

    result = take(decisions(a={"expected": "Apologies", "corrections": corrections}))

    assert file.read_bytes().decode() == after.replace("\n", line_end), result.stderr


def test_turns_claims_and_columns_are_corrected_in_a_table(write, write_eval, decisions, take):
    file = write("cases.csv", 'id,Question,turns,Home Town\na,Hi,"One, two\nThre",Prais\n')
    app = {"type": "claude", "prompt": "{{ question }} from {{ home_town }}"}
    judge = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is polite"]}
    write_eval([{"file": "cases.csv", "columns": {"input": "Question"}}], app=app, graders=[judge])
    corrections = {
        "turns": items(["One, two", "Thre"], 0, (1, "Three")),
        "rubric": items([], "Names it"),
        "vars.home_town": {"was": digest("Prais"), "text": "Paris"},
    }

    result = take(decisions(a={"input": "Hello", "corrections": corrections}))

    assert result.exit_code == 0, result.stderr
    assert file.read_text("utf-8") == 'id,Question,turns,Home Town,rubric\na,Hello,"One, two\nThree",Paris,Names it\n'


def test_a_correction_of_a_column_that_has_changed_since_is_refused(write_eval, decisions, take):
    write_eval([{"id": "a", "input": "q", "expected": "x", "output": "recorded again"}], app={"type": "recorded"})

    result = take(decisions(a={"corrections": {"vars.output": {"was": digest("as it was"), "text": "y"}}}))

    assert (result.exit_code, cases()["a"].vars) == (3, {"output": "recorded again"})


@pytest.mark.needs("git")
def test_a_clone_takes_the_export_before_the_review_file_is_committed(
    evalrunner, write_eval, decisions, take, monkeypatch
):
    write_eval({"a": "1"})
    for command in (
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@example.com commit -qm eval",
        "clone -q . clone",
    ):
        subprocess.run(["git", *command.split()], check=True)
    evalrunner("review", "eval.yaml")
    export = decisions(a={"eval": "test", "eval_id": json.loads(Path("eval.review.json").read_bytes())["eval_id"]})
    assert not json.loads(evalrunner("check", "eval.yaml", "--json").stdout)["review"]["graders_changed"]
    monkeypatch.chdir("clone")

    assert "1 approved" in take(export).stderr


@pytest.mark.needs("git")
@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_two_reviewers_work_survives_a_merge_conflict(evalrunner, write_eval, decisions, take, style):
    def git(command):
        settings = f"-c user.name=t -c user.email=t@example.com -c merge.conflictStyle={style}"
        return subprocess.run(["git", *settings.split(), *command.split()], capture_output=True).returncode

    write_eval({"a": "1", "b": "2", "c": "3"})
    evalrunner("review", "eval.yaml")
    assert not any(map(git, ["init -qb main", "add eval.yaml eval.review.json", "commit -m eval", "branch other"]))
    take(decisions(a={"decision_id": "one"}, c={}))
    assert not any(map(git, ["commit -am one", "checkout other"]))
    take(decisions(b={"decision_id": "two"}, c={"expected": "33", "decision_id": "three"}))
    assert (git("commit -am two"), git("merge main")) == (0, 1)

    assert json.loads(evalrunner("check", "eval.yaml", "--json").stdout)["review"]["approved"] == 3
    evalrunner("review", "eval.yaml")

    merged = json.loads(Path("eval.review.json").read_bytes())
    assert merged["approved"] == load_eval(Path("eval.yaml")).case_hashes
    assert merged["imported"].keys() == {"one", "two", "three"}


def test_the_first_releases_review_file_and_export_are_read_and_applied_once(evalrunner, take):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    before = Path("eval.yaml").read_bytes()
    assert json.loads(evalrunner("check", "eval.yaml", "--json").stdout)["review"]["approved"] == 1
    evalrunner("review", "eval.yaml")

    assert "2 approved, 1 corrected or retagged, 1 retired" in take("decisions.jsonl").stderr
    assert (list(cases()), cases()["parcel"].expected) == (["charge", "parcel", "box"], "shipping")

    Path("eval.yaml").write_bytes(before)
    assert (take("decisions.jsonl").exit_code, Path("eval.yaml").read_bytes()) == (0, before)
