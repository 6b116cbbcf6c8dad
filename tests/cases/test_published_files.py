import codecs
import datetime
import gzip
import json
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from evalrunner.authoring.case_edits import plan_edits
from evalrunner.cases import read_rows
from evalrunner.config import load_eval
from evalrunner.errors import InputError

TABLE = "id,input,expected\r\na,Café,1.10\r\nb,Tea,2\r\n"
ROWS = '{"id": "a", "input": "Café", "expected": 1.10},\n{"id": "b", "input": "Tea", "expected": 2}'
NESTED = '{"id": "a", "in": {"q": "Café", "n": 1.50}, "out": [1.10]}\n{"id": "b", "in": {"q": "Tea"}, "out": [2]}\n'
IN_CELLS = 'id,in,out\na,"{""q"": ""Café"", ""n"": 1.50}",[1.10]\nb,"{""q"": ""Tea""}",[2]\n'
PATHS = {"columns": {"input": "$.in.q", "expected": "$.out[0]"}}
YAML = "v: 1\nset:\n  - {id: a, in: {q: Café, n: 1.50}, out: [1.10]}\n  - {id: b, in: {q: Tea}, out: [2]}\n"
SAVED = {  # the file, its content, its entry, and the line of its second case
    "gzip": ("c.csv.gz", gzip.compress(TABLE.encode()), {}, 3),
    "excel": ("c.csv", TABLE.encode("cp1252"), {"encoding": "windows-1252"}, 3),
    "marked": ("c.tsv", TABLE.replace(",", "\t").encode("utf-16"), {"encoding": "windows-1252"}, 3),
    "no header": ("c.csv", b"a;Caf\xc3\xa9;1.10;\nb;Tea;2;\n", {"header": ["id", "input", "expected", "retired"]}, 2),
    "rows": ("c.json", f'{{"note": "[{{",\n"data": {{"set": [{ROWS}]}}, "n": 2}}'.encode(), {"rows": "$.data.set"}, 3),
    "groups": ("c.json", f'[{{"qas": []}}, {{"qas": [{ROWS}]}}]'.encode(), {"rows": "$[*].qas"}, 2),
    "pages": ("c.jsonl", ('{"d": [' + ROWS.replace(",\n", ']}\n{"d": [') + "]}").encode(), {"rows": "d"}, 2),
    "filter": ("c.csv", (TABLE + "a,Milk,3\r\n").encode(), {"rows": "$[?@['input'] != 'Milk']"}, 3),
    "paths": ("c.jsonl.gz", gzip.compress(NESTED.encode()), PATHS, 2),
    "paths in cells": ("c.csv", IN_CELLS.encode(), PATHS, 3),
    "yaml": ("c.yaml", YAML.encode(), PATHS | {"rows": "$.set"}, 4),
}


@pytest.fixture
def load(write, write_eval):
    def load(name, content, entry=None, **settings):
        write(name, content)
        write_eval([{"file": name, **(entry or {})}], **settings)
        return load_eval(Path("eval.yaml"))

    return load


def refusal(load, *args, **settings):
    with pytest.raises(InputError) as caught:
        load(*args, **settings)
    return str(caught.value)


def contents(evaluation):
    return [(case.id, case.input, case.expected) for case in evaluation.cases]


def parquet(columns):
    import pyarrow.parquet

    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_as_it_was_saved_and_is_corrected_in_the_same_form(load, evalrunner, form):
    name, content, entry, line = SAVED[form]
    evaluation = load(name, content, entry)
    assert contents(evaluation) == [("a", "Café", "1.10"), ("b", "Tea", "2")]
    assert evaluation.cases[1].place == f"{name}:{line}"

    plan = plan_edits(Path("eval.yaml"), evaluation, {"a": {"input": "Thé, s'il vous plaît"}})
    plan.write()
    retired = evalrunner("cases", "retire", "eval.yaml", "b", "--reason", "Old")

    assert (plan.refused, retired.exit_code) == ({}, 0)
    assert contents(load_eval(Path("eval.yaml"))) == [("a", "Thé, s'il vous plaît", "1.10")]
    saved = Path(name).read_bytes()
    assert saved.startswith(codecs.BOM_UTF16) == (form == "marked")
    assert (b"1.50" in (gzip.decompress(saved) if name.endswith(".gz") else saved)) == ("columns" in entry)


@pytest.mark.parametrize(
    ("name", "content", "entry", "edit", "why"),
    [
        ("c.csv", TABLE.encode("cp1252"), {"encoding": "cp1252"}, {"input": "茶"}, "encoding cannot hold"),
        ("c.csv", b"a,Tea,2\n", {"header": ["id", "input", "expected"]}, {"retired": "Old"}, "add it to `header`"),
        (
            "c.jsonl",
            NESTED.encode(),
            {"columns": {"input": "$.in.q", "expected": "$.out[*]"}},
            {"expected": "3"},
            "one",
        ),
        ("c.parquet", {"id": ["a"], "input": ["Tea"], "expected": ["2"]}, {}, {"retired": "Old"}, "as JSONL"),
    ],
)
def test_a_change_that_a_file_cannot_take_is_refused_and_nothing_is_lost(load, name, content, entry, edit, why):
    content = parquet(content) if isinstance(content, dict) else content
    plan = plan_edits(Path("eval.yaml"), load(name, content, entry), {"a": edit})
    plan.write()

    assert why in str(plan.refused["a"])
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize(
    ("name", "content", "entry", "said"),
    [
        ("c.csv", "Fruit?,plum\nMetal?,tin\n", {}, "list its column names in `header`"),
        ("c.csv", "a,b\nc,d,e\n", {"header": ["input", "expected"]}, "c.csv:2: this row has 3 cells"),
        ("c.csv", TABLE.encode("cp1252"), {}, "c.csv:2: this is not UTF-8"),
        ("c.csv", TABLE, {"encoding": "latin-1"}, 'did you mean "latin1"'),
        ("c.csv", TABLE, {"rows": "$.a"}, "`rows` does not apply to c.csv"),
        ("c.csv", TABLE, {"columns": {"expcted": "input"}}, 'did you mean "expected"'),
        ("c.jsonl", f"```json\n{NESTED}```\n", {}, "c.jsonl:1: the file is wrapped in a Markdown fence"),
        ("c.csv.gz", gzip.compress(TABLE.encode())[:-9], {}, "c.csv.gz: this is not a readable gzip file"),
        ("c.parquet", "version https://git-lfs", {}, "c.parquet: this is not a readable Parquet file"),
        ("c.json", f'{{"v": 1,\n"data": {{"set": [{ROWS}]}}}}', {}, "give the file `rows: $.data.set`"),
        ("c.json", f'{{"set": [{ROWS}]}}', {"rows": "$.sat"}, 'nothing at $.sat\n  fix: correct `rows`; it has "set"'),
        ("c.json", f'{{"set": [{ROWS},\n7]}}', {"rows": "$.set"}, "c.json:3: a case must be an object"),
        ("c.json", f'{{"set": [{ROWS}\n7]}}', {"rows": "$.set"}, "c.json:3:1: this is not valid JSON"),
        ("c.jsonl", NESTED, {"columns": {"input": "$.in.question"}}, "no row of c.jsonl has $.in.question"),
        ("c.jsonl", NESTED, {"columns": {"input": "$.in[", "expected": "$..out"}}, "does not start with a column"),
        ("c.jsonl", NESTED, {"columns": {"input": "$.in", "expected": "$.in.n"}}, "which the app must not get"),
        ("c.jsonl", NESTED + '{"id": "c", "in": {}, "out": [1]}', PATHS, 'c.jsonl:3: case "c" has no input'),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_the_place_and_the_way(load, name, content, entry, said):
    assert said in refusal(load, name, content, entry)


def test_the_column_that_holds_the_answer_is_kept_from_the_app(load):
    row = {"item": {"q": "2+2", "answers": ["4", "four"], "hint": "even"}, "meta": {"gold": "4"}, "notes": {"a": 1}}
    columns = {"input": "$.item.q", "expected": "$.item.answers[0]", "hint": "$.item.hint", "gold": "$.meta.gold"}
    graders = [{"type": "exact"}, {"type": "contains", "column": "gold"}]

    (case,) = load("c.jsonl", [row], {"columns": columns}, graders=graders).cases

    assert case.vars == {"notes": {"a": 1}, "hint": "even", "gold": "4"}


def test_rows_whose_vars_hold_examples_are_still_cases(load):
    rows = [{"id": name, "train": [{"input": "1"}]} for name in "ab"]
    app = {"type": "recorded", "column": "id"}

    assert len(load("c.jsonl", rows, graders=[{"type": "exact", "value": "a"}], app=app).cases) == 2


def test_size_limits_apply_to_what_a_file_unpacks_to(load, monkeypatch):
    monkeypatch.setattr("evalrunner.cases.files.MAX_YAML_BYTES", 100_000)
    monkeypatch.setattr("evalrunner.cases.parquet.MAX_FILE_BYTES", 100_000)

    assert "unpacks to more than the limit of 0.1 MB" in refusal(load, "c.yaml.gz", gzip.compress(b" " * 100_001))
    assert "unpacks to more than the limit" in refusal(load, "c.parquet", parquet({"input": ["x" * 1000] * 200}))


def test_parquet_values_are_read_as_json_would_hold_them(write):
    import pyarrow

    # Older versions sort the fields of a struct whose type they infer.
    fields = {"text": pyarrow.list_(pyarrow.string()), "start": pyarrow.list_(pyarrow.int64())}
    columns = {
        "short": pyarrow.array([0.1, float("nan")], pyarrow.float32()),
        "price": [Decimal("1.10"), None],
        "day": [datetime.date(2026, 1, 2), None],
        "at": pyarrow.array([1_000_000_001, None], pyarrow.timestamp("ns")),
        "raw": ["é".encode(), b"\xff"],
        "answers": pyarrow.array([{"text": ["a"], "start": [3]}, None], pyarrow.struct(fields)),
        "map": pyarrow.array([[("k", 1)], []], pyarrow.map_(pyarrow.string(), pyarrow.int8())),
        "kind": pyarrow.array(["x", "x"]).dictionary_encode(),
    }
    first, second = read_rows(Path(write("c.parquet", parquet(columns)).name))

    assert json.dumps(list(first.values.values()), ensure_ascii=False) == (
        '[0.1, "1.10", "2026-01-02", "1970-01-01 00:00:01", "é", {"text": ["a"], "start": [3]}, {"k": 1}, "x"]'
    )
    assert (second.place, list(second.values.values())) == ("c.parquet:2", [*[None] * 4, "/w==", None, {}, "x"])


def test_parquet_names_its_extra(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)

    assert "'.[parquet]'" in refusal(load, "c.parquet", b"PAR1")


@pytest.mark.parametrize(
    ("last", "is_case"),
    [
        ("Total,,5.5", False),
        ("Grand total:,,", False),
        ("TOTAL,2,5.5", False),
        (",Average,2.75", False),
        ("c,Total,7", True),
        ("total,What is 3+4?,7", True),
        ("Totally,1,5.5", True),
    ],
)
def test_a_totals_row_is_left_out_with_a_warning_and_a_case_about_a_total_is_not(load, last, is_case):
    evaluation = load("c.csv", f"id,input,expected\na,one,2\nb,two,3.5\n{last}\n")

    assert len(evaluation.cases) == 2 + is_case
    assert [warning.place for warning in evaluation.warnings] == ([] if is_case else ["c.csv:4"])


@pytest.mark.parametrize(
    ("top", "entry"),
    [("id,input,expected\n,,kg\n", {}), ("Weights,,\n,,\n", {"header": ["id", "input", "expected"]})],
)
def test_a_row_of_units_and_a_title_are_not_cases(load, top, entry):
    evaluation = load("c.csv", top + ("a, Tea, 1\nb, Milk, 2\n" if entry else "a,Tea,1\nb,Milk,2\n"), entry)

    assert (contents(evaluation), len(evaluation.warnings)) == ([("a", "Tea", "1"), ("b", "Milk", "2")], 1)


def test_build_reads_files_as_they_were_saved(write, evalrunner):
    write("t.csv.gz", gzip.compress("Café?;yes\nAny tea today?;no\n".encode("cp1252")))
    write("t.json", {"set": [{"item": {"q": "Milk?", "a": "no"}}]})
    start = ("--about", "Says yes or no", "--app", "claude", "--model", "claude-haiku-5-5", "--yes", "--until", "cases")
    nested = ("--written", "t.json", "--input", "$.item.q", "--expected", "$.item.a")

    evalrunner(
        "build", "a", *start, "--written", "t.csv.gz", "--encoding", "cp1252", "--header", "input", "--header", "label"
    )
    without_rows = evalrunner("build", "b", *start, "--written", "t.json")
    evalrunner("build", "c", *start, *nested, "--rows", "$.set")

    rows = [row.values for name in "ac" for row in read_rows(Path(name, "cases.jsonl"))]
    assert [(row["input"], row["expected"], row.get("vars")) for row in rows] == [
        ("Café?", "yes", None),
        ("Any tea today?", "no", None),
        ("Milk?", "no", None),
    ]
    assert "--rows '$.set'" in without_rows.stderr


@pytest.mark.parametrize(
    "table",
    [
        "input,expected\nGreat,5\nAwful,1\nAverage,3\n",
        "input,expected\ncat,1\ndog,1\nsum,1\n",
        "input,expected\nHund,dog\nKatze,cat\nSumme,\n",
        "input,a,b,expected\nsum,1,2,3\nproduct,2,2,4\nsum,3,4,7\n",
        "input,expected\none,1\ntwo,2\ntotal,3\nfour,4\n",
        "id,input,expected\na,2+2,4\nb,3+3,6\n,Total,7\n",
        "input,expected,note\n2+2,4,easy\n3+3,6,easy\nTotal,7,\n",
    ],
)
def test_a_case_that_resembles_a_totals_row_is_kept(load, table):
    evaluation = load("c.csv", table, graders=[{"type": "contains", "value": "x"}])

    assert (len(evaluation.cases), list(evaluation.warnings)) == (table.count("\n") - 1, [])


def test_several_rows_of_totals_are_all_left_out(load):
    evaluation = load("c.csv", "input,expected\none,1\ntwo,2\nTotal,3\nAverage,1.5\n")

    assert [warning.place for warning in evaluation.warnings] == ["c.csv:4", "c.csv:5"]


def test_calibrate_and_the_promptfoo_importer_warn_of_a_totals_row(write, write_eval, run, evalrunner):
    write_eval([{"id": name, "output": "x", "expected": "x"} for name in "ab"], app={"type": "recorded"})
    write("labels.csv", "case_id,label\na,1\nb,1\nTotal,2\n")
    write("tests.csv", "q,n\none,1\ntwo,2\nTotal,3\n")
    suite = {"prompts": ["{{q}} {{n}}"], "providers": ["openai:gpt-4o"], "tests": "file://tests.csv"}
    write("pf.yaml", json.dumps(suite | {"defaultTest": {"assert": [{"type": "contains", "value": "x"}]}}))
    run()

    for command in ("calibrate out --labels labels.csv", "review out --import labels.csv", "import pf.yaml --out x"):
        assert ".csv:4: this row of totals" in evalrunner(*command.split()).stderr


@pytest.mark.parametrize("given", ["item", "Item", "$['item']", "$.item.turns[*].text", "$.item..text"])
def test_the_input_may_not_hold_the_expected_value(load, given):
    entry = {"columns": {"input": given, "expected": "$.item.turns[1].text"}}

    with pytest.raises(InputError, match="holds `expected` too"):
        load("c.jsonl", [{"item": {"turns": [{"text": "Tea?"}, {"text": "No"}]}}], entry)


def test_build_refuses_an_input_that_holds_the_expected_value(write, evalrunner):
    write("t.jsonl", [{"input": {"q": "Milk?", "a": "no"}}])
    start = ("--about", "Says yes or no", "--app", "claude", "--model", "claude-haiku-5-5", "--yes", "--until", "cases")

    result = evalrunner("build", "a", *start, "--written", "t.jsonl", "--expected", "$.input.a")

    assert (result.exit_code, "holds the right answer too" in result.stderr) == (2, True)


def test_a_small_decimal_in_parquet_keeps_its_digits(load):
    import pyarrow.parquet

    amounts = pyarrow.array([Decimal(0), Decimal("0.00000001")], pyarrow.decimal128(20, 8))
    pyarrow.parquet.write_table(pyarrow.table({"amount": amounts}), "c.parquet")

    assert [row.values["amount"] for row in read_rows(Path("c.parquet"))] == ["0.00000000", "0.00000001"]
