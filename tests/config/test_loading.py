import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalrunner.config import load_eval, select, stored_settings, stored_variants
from evalrunner.errors import InputError
from evalrunner.project.environment import read_environment
from evalrunner.store import SECRETS

DATA = Path(__file__).parents[1] / "data"
RECORDED = {"type": "recorded"}
FILE = [{"file": "a.csv"}]


@pytest.mark.parametrize("typed", ["no", "on", "010", "1.10", "NA", "True", "1:30", "2024-01-02", "1e3", "0x1F", "-0"])
def test_scalars_stay_as_typed(write, typed):
    path = write(
        "eval.yaml",
        f"""
        name: {typed}
        cases:
          - id: {typed}
            input: {typed}
            expected: {typed}
            tags:
              - {typed}
            gold: {typed}
        app: {{type: command, run: [cat]}}
        graders:
          - type: exact
            value: {typed}
          - type: label
            column: gold
        """,
    )

    evaluation = load_eval(path)

    [case], (exact, label) = evaluation.cases, evaluation.settings.graders
    found = [evaluation.name, case.id, case.input, case.expected, *case.tags, exact["value"], *label["labels"]]
    assert found == [typed] * 7


@pytest.mark.parametrize("name", ["a.jsonl", "a.yaml"])
def test_scalars_in_files_stay_as_typed_and_nested_values_keep_their_types(write, load, name):
    own = '[{"type": "contains", "value": 2.50}]'
    fields = '"id": 7, "input": {"n": 1.10, "ok": true}, "expected": 1.10, "tags": [1.0]'
    write(name, f'{{{fields}, "Gold": 3.10, "n": 2, "graders": {own}}}')

    [case] = load([{"file": name}], graders=[{"type": "exact", "column": "gold"}]).cases

    assert (case.id, case.input, case.expected, case.tags) == ("7", {"n": 1.1, "ok": True}, "1.10", ["1.0"])
    assert (case.vars, case.graders[0]["value"]) == ({"gold": "3.10", "n": 2}, "2.50")


def test_a_setting_is_read_as_the_type_that_it_needs(load):
    settings = load(repeats="3", harness="yes", seed=2.0).settings

    assert repr([settings.repeats, settings.harness, settings.seed]) == "[3, True, 2]"


def test_case_text_is_never_a_template_or_a_file(load):
    [case] = load([{"input": {"file": "eval.yaml"}, "expected": "{{ 1 + 1 }}"}]).cases

    assert (case.input, case.expected) == ({"file": "eval.yaml"}, "{{ 1 + 1 }}")


def test_other_columns_become_vars_but_the_answer_key_never_does(write, load):
    write("a.csv", "Text,Category,Expected,Reason,Customer Name,State,split\nq,a,stale,why,Zoë,CA,train\n")
    entry = {"file": "a.csv", "columns": {"input": "text", "expected": "category"}, "source": "ticket", "tags": "t"}

    [case] = load([entry], app={"type": "claude", "prompt": "{{ customer_name }} in {{ state }}: {{ input }}"}).cases

    assert case.vars == {"customer_name": "Zoë", "state": "CA", "split": "train"}
    assert (case.input, case.expected, case.reason, case.source, case.tags) == ("q", "a", "why", "ticket", ["t"])


def test_table_cells_can_hold_lists_and_mappings(write, load):
    write(
        "a.csv",
        'input,expected,tags,turns,state,graders\nq,a,"x, y;z","one, two\nthree","{""n"": 1}",{type: contains}\n',
    )

    [case] = load(FILE).cases

    assert (case.tags, case.turns, case.state) == (["x", "y", "z"], ["one, two", "three"], {"n": 1})
    assert [spec["name"] for spec in case.graders] == ["contains"]


def test_paths_in_a_case_file_start_from_that_file(tmp_path, write, load):
    write("data/check.py", "def f(output): ...")
    write("data/repo/main.py", "")
    own = {"graders": [{"type": "python", "function": "check.py:f"}], "workspace": {"from": "repo"}}
    write("data/a.jsonl", [{"input": "q", "expected": "a"} | own])

    evaluation = load([{"file": "**/*.jsonl"}])

    [case] = evaluation.cases
    assert (case.graders[0]["function"], case.workspace) == ("data/check.py:f", {"from": "data/repo"})
    assert evaluation.case_files == {tmp_path / "data/a.jsonl"}
    assert evaluation.grader_files == {tmp_path / "data/check.py"}
    assert evaluation.app_files == {tmp_path / "data/repo/main.py"}


def test_an_inline_key_is_a_var_when_something_reads_it(write, load):
    write("app.py", "def answer(input, vars): ...")

    [by_user] = load([{"goal": "book", "expected": "a"}], user={"model": "m", "goal": "{{ goal }}"}).cases
    [by_code] = load(
        [{"input": "q", "expected": "a", "tier": 2}], app={"type": "python", "function": "app.py:answer"}
    ).cases

    assert (by_user.vars, by_code.vars) == ({"goal": "book"}, {"tier": 2})


def test_variants_are_overrides_by_models_by_efforts(write, write_eval):
    write("terse.md", "Be brief.\n")
    variants = {"now": None, "terse": {"system": {"file": "terse.md"}, "params": {"b": 2}, "model": "pinned"}}
    path = write_eval(
        {"q": "a"}, app={"type": "claude", "params": {"a": 1}}, variants=variants, efforts=["low", "high"]
    )

    found = load_eval(path, models=["m"], overrides={"max_tokens": 9}).variants

    assert [variant.id for variant in found] == ["now/m/low", "now/m/high", "terse/pinned/low", "terse/pinned/high"]
    assert [found[2].app[key] for key in ("system", "params", "max_tokens")] == ["Be brief.\n", {"a": 1, "b": 2}, 9]
    with pytest.raises(InputError, match="--repeats: repeats must be at least 1"):
        load_eval(path, repeats=0)


def test_graders_get_names_and_the_defaults_that_depend_on_the_eval(load):
    judge = {"type": "judge", "model": "j", "rubric": ["Is kind"]}
    cases = [{"input": "q", "expected": "b", "graders": [{"type": "label"}]}, {"input": "r", "expected": "a"}]

    evaluation = load(cases, graders=[{"type": "label"}, judge], app={"type": "claude", "tools": [{"name": "t"}]})

    label, judge = evaluation.settings.graders
    assert (label["labels"], evaluation.cases[0].graders[0]["name"]) == (["a", "b"], "label-2")
    assert (judge["rubric"], judge["transcript"]) == ([{"claim": "Is kind", "weight": 1, "required": False}], True)


def test_rows_that_share_an_id_and_differ_in_repeat_are_one_case(load):
    entry = {
        "file": str(DATA / "tau-bench/gpt-4o-airline-rewards.csv"),
        "columns": {"id": "task_id", "repeat": "trial"},
    }

    cases = load([entry], app=RECORDED | {"column": "reward"}, graders=[{"type": "number", "value": 1}]).cases

    assert [len(case.recordings) for case in cases] == [4] * 50
    assert sum(row["reward"] == "1.0" for case in cases for row in case.recordings) == 84


def test_repeats_must_differ_in_repeat_and_agree_in_the_rest(write, refused):
    write("a.csv", "id,repeat,expected,output\nx,0,a,a\nx,0,a,a\nx,1,b,a\n")

    first, second = refused(FILE, app=RECORDED)

    assert 'a.csv:3: the id "x" is already used at a.csv:2' in first
    assert "a.csv:4: this repeat" in second


def test_default_ids_come_from_content_and_never_from_position(write, load):
    def ids(*rows):
        write("a.csv", "input,expected\n" + "\n".join(rows))
        return [case.id for case in load(FILE).cases]

    one, two = ids("q,a", "r,b")

    assert ids("r,b", "q,a", "q,a") == [two, one, f"{one}-2"]


def test_recorded_outputs_change_neither_ids_nor_the_version(write, load):
    write("a.csv", "input,expected,old,new\nq,a,1,2\nq,a,3,4\n")

    old, new = (load(FILE, app=RECORDED | {"column": column}) for column in ("old", "new"))

    assert (old.case_hashes, old.version) == (new.case_hashes, new.version)


def test_the_version_follows_what_a_score_means_and_nothing_else(tmp_path, write, load):
    def version(row="q,a,t,Paris,x", code="def f(output): ...\n", system="In {{ city }}"):
        write("a.csv", f"input,expected,tags,city,note\n{row}\n")
        write("check.py", code.encode())
        graders = [{"type": "python", "function": "check.py:f"}]
        return load(FILE, app={"type": "claude", "system": system}, graders=graders).version

    changed = [version("r,a,t,Paris,x"), version("q,b,t,Paris,x"), version("q,a,t,Rome,x"), version(code="f = len")]
    same = [
        version("q,a,u,Paris,y"),
        version(system="At {{ city }}"),
        version(code="def f(output): ...\r\n"),
        version(),
    ]
    moved = shutil.copytree(tmp_path, tmp_path / "a copy")

    assert set(same) == {load_eval(moved / "eval.yaml").version}
    assert len({*changed, *same}) == 5


def test_selection_narrows_the_cases_but_not_the_version(load):
    cases = [{"id": f"c{n}", "input": "q", "expected": "a", "tags": ["odd" if n % 2 else "even"]} for n in range(20)]
    evaluation = load(
        [*cases, {"id": "old", "retired": "ambiguous"}], subsets={"smoke": {"sample": 4, "tags": ["odd"]}}
    )

    smoke = select(evaluation, subset="smoke")

    assert [case.tags for case in smoke.cases] == [["odd"]] * 4
    assert (smoke.version, smoke.total_cases) == (evaluation.version, 20)
    assert smoke.selection == {"subset": "smoke", "tags": ["odd"], "sample": 4, "seed": 0}
    assert [case.id for case in select(evaluation, ids=["c3", "c4"], tags=["odd"]).cases] == ["c3"]
    with pytest.raises(InputError, match=r'(?s)did you mean "odd".*"old" is retired'):
        select(evaluation, tags=["od"], ids=["old"])


def test_environment_values_reach_the_app_but_not_the_stored_config(tmp_path, monkeypatch, write, load):
    monkeypatch.setenv("OUTER", "from-the-shell")
    write(".env", "export INNER='from-the-file'\n")
    app = {"type": "command", "run": ["cat"], "env_file": ".env", "env": {"A": "${OUTER}/${INNER}"}}
    evaluation = load(app=app, variants={"v": {"env": {"B": "written-inline"}}})

    variables = read_environment(evaluation.variants[0].app, tmp_path)

    assert variables == {"INNER": "from-the-file", "A": "from-the-shell/from-the-file", "B": "written-inline"}
    assert "written-inline" not in json.dumps(
        [stored_settings(evaluation).as_json(), stored_variants(evaluation)[0].app]
    )
    assert "from-the" not in SECRETS.hide("from-the-shell from-the-file")


def test_a_plain_eval_loads_without_the_heavy_libraries(write_eval):
    path = write_eval({"q": "a"}, app={"type": "claude", "prompt": "Q: {{ input }}"})
    code = "import sys; from evalrunner.config import load_eval; load_eval(sys.argv[1]); print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()

    assert "yaml" in loaded
    assert not {"jinja2", "jsonschema", "python_calamine", "PIL", "dotenv"} & set(loaded)
    assert not {"evalrunner.apps.http", "evalrunner.graders.judge", "evalrunner.graders.maths"} & set(loaded)


def test_a_tag_or_label_typed_two_ways_is_one(write, load):
    write("a.csv", "input,expected,tags\nq,billing,safety\nr,billing,safety\ns,Billing ,Safety.\n")

    evaluation = load(FILE, graders=[{"type": "label"}])

    assert [case.tags for case in evaluation.cases] == [["safety"]] * 3
    assert evaluation.settings.graders[0]["labels"] == ["billing"]
    assert [warning.cause for warning in evaluation.warnings] == ['the tag "Safety." is counted as "safety"']


def test_a_pattern_does_not_pick_up_the_cases_of_stored_runs(write, load):
    for name in ("cases.jsonl", "reports/first/cases.jsonl"):
        write(name, [{"input": "q", "expected": "a"}])
    write("reports/first/run.json", {})

    assert len(load([{"file": "**/*.jsonl"}]).cases) == 1
