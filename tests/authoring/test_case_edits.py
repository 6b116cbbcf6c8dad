# ruff: noqa: E501
import json
from pathlib import Path

import jsonschema
import openpyxl
import pytest

from evalrunner.config import load_eval
from evalrunner.schema_files import schema

# Each file before and after: "two" is corrected and retagged, and "three" rejected. ID stands for the id of "two".
FILES = {
    "cases.csv": (
        '\ufeffExport of May\r\ninput;expected;note\r\n"one";010;"a\r\nb"\r\ntwo;x;=1+1\r\n\r\nthree;y;\r\n',
        '\ufeffExport of May\r\ninput;expected;note;tags;id;retired\r\n"one";010;"a\r\nb";;;\r\n'
        'two;"no; 1.10";=1+1;p, q;ID;\r\n\r\nthree;y;;;;Stale\r\n',
    ),
    "cases.tsv": (
        "input\texpected\ttags\none\t010\t\ntwo\tx\told\nthree\ty\t",
        "input\texpected\ttags\tid\tretired\none\t010\t\t\t\ntwo\tno; 1.10\tp, q\tID\t\nthree\ty\t\t\tStale",
    ),
    "cases.jsonl": (
        '{"input":"one","expected":1.10}\n{"expected": "x", "input": "two", "n": 1.50}\n{"input": "three", "expected": "y"}\n',
        '{"input":"one","expected":1.10}\n{"expected": "no; 1.10", "input": "two", "n": 1.50, "tags": ["p", "q"], "id": "ID"}\n'
        '{"input": "three", "expected": "y", "retired": "Stale"}\n',
    ),
    "cases.json": (
        '{"cases": [{"input": "one", "expected": "{"}, {"input": "two", "expected": "x"}, {"input": "three", "expected": "y"}]}',
        '{"cases": [{"input": "one", "expected": "{"}, {"input": "two", "expected": "no; 1.10", "tags": ["p", "q"], "id": "ID"}, '
        '{"input": "three", "expected": "y", "retired": "Stale"}]}',
    ),
    "cases.yaml": (
        "# mine: é 日本 😀\n- {input: one, expected: no?}\n- input: two  # hard\n  expected: |\n    x\n\n- {input: three, expected: y}\n",
        '# mine: é 日本 😀\n- {input: one, expected: no?}\n- input: two  # hard\n  expected: "no; 1.10"\n  tags: [p, q]\n  id: "ID"\n\n'
        "- {input: three, expected: y, retired: Stale}\n",
    ),
}


@pytest.fixture
def decide(evalrunner, write):
    """Imports decisions on the cases with these inputs."""

    def decide(*options, **by_input):
        evaluation = load_eval(Path("eval.yaml"))
        ids = {case.input: case.id for case in evaluation.cases}
        rows = [
            {"case_id": ids[text], "hash": evaluation.case_hashes[ids[text]], "decision": "approve"} | decision
            for text, decision in by_input.items()
        ]
        return evalrunner("review", "eval.yaml", "--import", write("export.jsonl", rows), *options or ("--by", "Ada"))

    return decide


@pytest.fixture
def review(evalrunner):
    return lambda: json.loads(evalrunner("check", "eval.yaml", "--json").stdout)["review"]


@pytest.mark.parametrize("name", FILES)
def test_an_import_changes_only_what_was_decided(evalrunner, write, write_eval, decide, review, name):
    before, after = FILES[name]
    file = write(name, before.encode())
    write_eval([{"file": name}])
    named = load_eval(Path("eval.yaml")).cases[1].id

    result = decide(
        one={}, two={"expected": "no; 1.10", "tags": ["p", "q"]}, three={"decision": "reject", "reason": "Stale"}
    )

    assert result.exit_code == 0, result.stderr
    assert file.read_bytes().decode().replace(f"id: {named}", 'id: "ID"').replace(named, "ID") == after
    assert (review()["approved"], review()["unreviewed"]) == (2, 0)
    written = file.read_bytes()
    assert evalrunner("review", "eval.yaml", "--import", "export.jsonl").exit_code == 0
    assert file.read_bytes() == written


def test_an_edit_after_approval_shows_as_unreviewed_and_voids_an_old_export(evalrunner, write_eval, decide, review):
    write_eval({"one": "1", "two": "2"})
    decide(one={}, two={})
    jsonschema.validate(json.loads(Path("eval.review.json").read_bytes()), schema("review"))

    write_eval({"one": "1", "two": "22"}, graders=[{"type": "contains"}])

    assert review() == {"approved": 1, "unreviewed": 1, "edited": 1, "approved_by_model": 0, "graders_changed": True}
    stale = evalrunner("review", "eval.yaml", "--import", "export.jsonl")
    assert (stale.exit_code, review()["unreviewed"]) == (3, 1)
    assert '"two" has changed since the page was made' in stale.stderr


def test_a_models_approval_stays_marked_and_does_not_count(write_eval, decide, review):
    write_eval({"one": "1", "two": "2"})

    decide("--by-model", one={"expected": "11"})
    decide(two={"reviewed_by": "model"})

    assert (review()["approved_by_model"], review()["unreviewed"]) == (2, 2)


def test_a_caller_with_no_terminal_is_a_model_until_it_names_the_person(evalrunner, write_eval, decide, review):
    write_eval([{"id": name, "input": name, "expected": "1"} for name in ("one", "two", "three")])
    decide("--sample", 1, one={})  # any option in place of --by
    assert (review()["approved"], review()["approved_by_model"]) == (0, 1)

    assert "3 recorded as a model's" in evalrunner("review", "eval.yaml", "--approve").stderr
    assert evalrunner("review", "eval.yaml", "--approve", "--case", "tow", "--by", "Bo").exit_code == 2
    assert evalrunner("review", "eval.yaml", "--approve", "--by", " ").exit_code == 2
    assert (review()["approved"], review()["approved_by_model"]) == (0, 3)

    evalrunner("review", "eval.yaml", "--approve", "--case", "two", "--by", "Bo")
    decide(one={})
    assert (review()["approved"], review()["approved_by_model"]) == (2, 1)
    assert json.loads(Path("eval.review.json").read_bytes())["reviewers"] == {"one": "Ada", "two": "Bo"}


def test_a_workbook_is_never_rewritten_but_its_approvals_count(write_eval, decide, review):
    book = openpyxl.Workbook()
    for row in (["input", "expected"], ["one", "a"], ["two", "b"]):
        book.active.append(row)
    book.save("cases.xlsx")
    before = Path("cases.xlsx").read_bytes()
    write_eval([{"file": "cases.xlsx"}])

    result = decide(one={}, two={"expected": "c"})

    assert (result.exit_code, review()["approved"], Path("cases.xlsx").read_bytes()) == (3, 1, before)
    assert "save the sheet as CSV" in result.stderr


def test_a_change_that_would_spread_through_an_alias_is_undone(write, write_eval, decide):
    text = "- {id: a, input: one, expected: &same x}\n- {id: b, input: two, expected: *same}\n"
    file = write("cases.yaml", text)
    write_eval([{"file": "cases.yaml"}])

    result = decide(two={"expected": "z"})

    assert (result.exit_code, file.read_text("utf-8")) == (3, text)
    assert "the changes to b were not made" in result.stderr


def test_a_mistyped_label_is_left_out_and_the_other_corrections_are_made(write_eval, decide):
    write_eval({"one": "billing", "two": "billing"}, graders=[{"type": "label", "labels": ["billing", "shipping"]}])

    result = decide(one={"expected": "shiping"}, two={"expected": "shipping"})

    assert (result.exit_code, 'did you mean "shipping"' in result.stderr) == (3, True)
    assert [case.expected for case in load_eval(Path("eval.yaml")).cases] == ["billing", "shipping"]


def test_a_retired_case_stays_in_its_file_with_the_reason(evalrunner):
    evalrunner("init", "e")
    before = Path("e/eval.yaml").read_text("utf-8")

    assert evalrunner("cases", "retire", "e/eval.yaml", "late", "double-charge", "--reason", "Gone: #1").exit_code == 0

    after = Path("e/eval.yaml").read_text("utf-8")
    assert after.replace(', retired: "Gone: #1"', "").replace('    retired: "Gone: #1"\n', "") == before
    assert {case.id for case in load_eval(Path("e/eval.yaml")).retired} == {"late", "double-charge"}
    assert "e: 2 retired cases left out" in evalrunner("run", "e/eval.yaml").stderr
    assert 'did you mean "invoice"' in evalrunner("cases", "retire", "e/eval.yaml", "invoce", "--reason", "x").stderr


def test_retiring_says_which_cases_it_could_not_retire(evalrunner, write, write_eval):
    odd = 'id, input, expected\nb, "two, too", 2\n'
    file = write("cases.csv", odd)
    write_eval([{"id": "a", "input": "one", "expected": "1"}, {"file": "cases.csv"}, {"input": "x", "expected": "y"}])

    result = evalrunner("cases", "retire", "eval.yaml", "a", "b", "--reason", "Gone")

    assert (result.exit_code, file.read_text("utf-8")) == (3, odd)
    assert "1 case retired" in result.stderr
    assert "the changes to b were not made" in result.stderr


def test_a_correction_that_a_cell_cannot_hold_is_not_made(write, write_eval, evalrunner):
    write("cases.csv", "id,input,expected\na,Hi,x\n")
    evaluation = load_eval(write_eval([{"file": "cases.csv"}]))
    data = {"question": "Hello"}
    decision = {"case_id": "a", "hash": evaluation.case_hashes["a"], "decision": "approve", "input": data}

    assert evalrunner("review", "eval.yaml", "--import", write("export.jsonl", [decision])).exit_code == 3

    assert load_eval(evaluation.path).cases == evaluation.cases


def test_every_repeat_of_a_recorded_case_is_corrected_under_its_own_column(write, write_eval, decide):
    file = write("data/log.csv", "id,repeat,q,gold,output\na,0,one,x,x\na,1,one,x,y\n")
    write_eval([{"file": "data/*.csv", "columns": {"input": "q", "expected": "gold"}}], app={"type": "recorded"})

    assert decide(one={"expected": "y"}).exit_code == 0

    assert file.read_text("utf-8") == "id,repeat,q,gold,output\na,0,one,y,x\na,1,one,y,y\n"


def test_failures_in_logs_become_redacted_cases_once(evalrunner, write, write_eval, run):
    logs = [
        {"id": "ok", "input": "Where is it?", "expected": "shipping", "output": "shipping"},
        {"id": "late", "input": "Refund jo@example.com", "expected": "billing", "output": "account"},
    ]
    write_eval([{"file": write("logs.jsonl", logs).name}], app={"type": "recorded"})
    run()
    evalrunner("init", "e")

    for _ in range(2):
        assert evalrunner("cases", "promote", "out", "--to", "e/eval.yaml").exit_code == 0

    *others, case = load_eval(Path("e/eval.yaml")).cases
    assert len(others) == 8
    assert (case.input, case.expected, case.source) == ("Refund [EMAIL_1]", "billing", "production")
    assert (case.tags, case.vars, case.reason[:14]) == (["regression"], {}, "Failed in test")
    assert "# Replace these with real ones" in Path("e/eval.yaml").read_text("utf-8")


def test_a_failure_that_the_eval_cannot_grade_is_not_added_until_it_has_an_answer(evalrunner, write_eval, run):
    chat = [{"role": "user", "content": "Refund me"}, {"role": "assistant", "content": "No."}]
    write_eval(
        [{"id": "rude", "output": chat}], app={"type": "recorded"}, graders=[{"type": "contains", "value": "Sorry"}]
    )
    run()
    evalrunner("init", "e")
    before = {path: path.read_bytes() for path in Path("e").glob("*.*") if path.is_file()}

    refused = evalrunner("cases", "promote", "out", "--to", "e/eval.yaml")
    assert (refused.exit_code, "--expected" in refused.stderr) == (2, True)
    assert {path: path.read_bytes() for path in Path("e").glob("*.*") if path.is_file()} == before

    evalrunner("cases", "promote", "out", "--to", "e/eval.yaml", "--case", "rude", "--expected", "billing")
    case = load_eval(Path("e/eval.yaml")).cases[-1]
    assert (case.input, case.expected) == ("Refund me", "billing")


def test_a_promoted_case_has_no_id_that_hashes_what_was_redacted(evalrunner, write, write_eval, run):
    write("log.jsonl", [{"input": text, "expected": "a", "output": "b"} for text in ("I am ana@example.com", "Hi")])
    write_eval([{"file": "log.jsonl"}], app={"type": "recorded"})
    write_eval({"a": "a"}, "app.yaml")
    run()

    assert evalrunner("cases", "promote", "out", "--to", "app.yaml").exit_code == 0

    logged = [case.id for case in load_eval(Path("eval.yaml")).cases]
    assert [case.id in logged for case in load_eval(Path("app.yaml")).cases[1:]] == [False, True]
