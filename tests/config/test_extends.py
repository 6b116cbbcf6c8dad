"""`extends` lays an eval over another file, and that file counts wherever the eval's own does."""

import json
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from evalrunner.climb.records import Candidate
from evalrunner.climb.settings import EvalFile
from evalrunner.config import load_eval
from evalrunner.schema_files import schema_path
from tests.fake_api import system_text

BASE = """
    app:
      type: claude
      system: {file: prompt.md}
      params: {metadata: {user_id: u}, stop_sequences: [END]}
    models: [claude-haiku-5-5]
    graders: [{type: exact}]
    gates: {min_score: 0.9, max_latency_s: 60}
    limits: {budget_usd: 3}
    cases:
      - {id: shared, input: a, expected: ok}
"""
EVAL = "evals/a/eval.yaml"


@pytest.fixture
def child(write):
    write("evals/base.yaml", BASE)
    write("evals/prompt.md", "Be shared.")
    write("evals/a/prompt.md", "Be different.")
    return lambda text="", base="../base.yaml": write(EVAL, f"extends: {base}\nname: a\n{text}")


def test_the_merge_rules(child, write):
    write("evals/more/middle.yaml", "extends: ../base.yaml\nrepeats: 2\ncases: [{file: '*.csv'}, inherited]")
    write("evals/more/cases.csv", "id,input,expected\nmiddle,b,007")
    text = """
app: {params: {stop_sequences: null, top_p: 0.5}}
models: [claude-opus-5-6]
gates: {max_latency_s: null}
limits:
efforts: null
graders: [inherited, {type: contains, value: 007}]
cases: [inherited, {id: own, input: c, expected: 1.10}]
"""
    loaded = load_eval(child(text, "../more/middle.yaml"))
    settings, kept = loaded.settings, {"metadata": {"user_id": "u"}}

    assert (settings.app["system"], settings.app["params"]) == ("Be shared.", kept | {"top_p": 0.5})
    assert (settings.models, settings.repeats, settings.limits.budget_usd) == (["claude-opus-5-6"], 2, 3)
    assert settings.gates.as_json() == {"min_score": 0.9}
    assert [(spec["type"], spec.get("value")) for spec in settings.graders] == [("exact", None), ("contains", "007")]
    assert [case.id for case in loaded.cases] == ["middle", "shared", "own"]
    assert load_eval(child("app: {system: {file: prompt.md}}")).settings.app["system"] == "Be different."
    assert "system" not in load_eval(child("app: {type: openai}")).settings.app
    assert load_eval({"extends": "evals/base.yaml", "name": "a"}).version == load_eval(child()).version
    flat = write("evals/flat.yaml", yaml.safe_load(BASE) | {"name": "flat"})
    assert load_eval(flat).version == load_eval(child()).version


def test_each_problem_is_located_in_the_file_that_holds_it(child, write, evalrunner):
    child("repeats: none")
    write("evals/base.yaml", BASE.replace("{type: exact}", "{type: exact, valeu: 1}").replace("prompt.md", "gone.md"))
    places = [line.split(": ")[0] for line in evalrunner("check", EVAL).stderr.splitlines() if "fix:" not in line]
    assert sorted(places) == [f"{EVAL}:3:1", "evals/base.yaml:3:12", "evals/base.yaml:6:25"]

    for base, expected in {
        "extends: a/eval.yaml": f"evals/base.yaml:1:1: these files extend each other in a cycle: {EVAL} -> ",
        "extends: gone.yaml": 'evals/base.yaml:1:1: there is no file "gone.yaml"',
        "extends: [x.yaml]": "evals/base.yaml:1:1: extends must be the path of one file",
        "- a list": "a base must be a mapping",
    }.items():
        write("evals/base.yaml", base)
        assert expected in evalrunner("run", "evals").stderr


def test_code_that_a_base_names_runs_beside_the_base(write, evalrunner):
    write("common/word.txt", "ok")
    write("common/app.sh", "cat word.txt")
    write("common/shop.py", "def answer(input): return open('word.txt').read()")
    write("common/checks.py", "def same(output): return output == open('word.txt').read()")
    write("evals/own.sh", "printf ok")
    graders = [{"type": "python", "function": "checks:same"}, {"type": "command", "run": ["grep", "-qf", "word.txt"]}]
    app = {"type": "command", "run": ["sh", "app.sh"], "watch": ["*.sh"]}
    variants = {"base": {}, "module": {"type": "python", "function": "shop:answer"}}
    write("common/base.yaml", {"app": app, "variants": variants, "graders": graders, "gates": {"min_score": 1}})
    own = {"cases": [{"input": "a"}], "variants": {"own": {"run": ["sh", "own.sh"]}}}
    file = write("evals/eval.yaml", {"extends": "../common/base.yaml", "name": "a"} | own)

    result = evalrunner("run", ".", "--json")
    (summary,) = json.loads(result.stdout)["evals"]

    assert {each["id"]: each["score"] for each in summary["variants"]} == {"base": 1, "module": 1, "own": 1}
    write("common/checks.py", "def same(output): return True")
    assert load_eval(file).version != summary["eval_version"]


def test_a_change_to_the_base_counts_for_resuming_and_reuse(api, child, write, evalrunner):
    child()
    assert evalrunner("run", EVAL, "--out", "out").exit_code == 0
    write("evals/base.yaml", BASE.replace("budget_usd: 3", "budget_usd: 4"))
    assert evalrunner("run", EVAL, "--out", "out").exit_code == 0
    write("evals/base.yaml", BASE.replace("exact", "contains"))
    assert "the eval has changed" in evalrunner("run", EVAL, "--out", "out").stderr
    evalrunner("run", EVAL, "--reuse", "out")
    assert len(api.requests) == 1

    write("evals/base.yaml", BASE.replace("{file: prompt.md}", "Be new."))
    assert "the app has changed" in evalrunner("run", EVAL, "--out", "out").stderr
    evalrunner("run", EVAL, "--reuse", "out")
    assert list(map(system_text, api.requests)) == ["Be shared.", "Be new."]


def test_a_case_is_edited_where_it_stands_and_added_only_to_the_eval_itself(api, child, write, write_eval, evalrunner):
    write("evals/cases.csv", "id,question,expected\nrow,b,ok\nother,c,ok\n")
    write("evals/base.yaml", BASE + "      - {file: cases.csv, columns: {input: question}}\n")
    child()
    write_eval({"new": "wanted"})
    evalrunner("run", "eval.yaml", "--out", "out")

    assert evalrunner("cases", "promote", "out", "--to", EVAL).exit_code == 0
    assert evalrunner("cases", "retire", EVAL, "shared", "row", "--reason", "old").exit_code == 0
    assert evalrunner("review", EVAL).exit_code == 0

    assert [case.id for case in load_eval(Path(EVAL)).cases] == ["other", "new"]
    base = Path("evals/base.yaml").read_text(encoding="utf-8")
    assert "retired: old" in base and "promoted" not in base


def test_a_climb_writes_its_settings_to_the_eval_and_never_to_the_base(api, child, write, evalrunner):
    cases = [{"id": f"c{n}", "input": f"{n * 7919} word{n}", "expected": "ok"} for n in range(40)]
    before = write("evals/base.yaml", yaml.safe_load(BASE) | {"cases": cases}).read_bytes()
    child()
    api.reply = lambda body: "ok" if body["stop_sequences"] == ["STOP"] else "no"
    part = {"targets": [{"file": "../base.yaml", "key": "app.type"}], "proposer": {"type": "claude", "model": "m"}}
    write("evals/a/hillclimb.yaml", {"eval": "eval.yaml"} | part)
    assert "is a base of the eval" in evalrunner("hillclimb", "evals/a/hillclimb.yaml").stderr

    write(
        "evals/a/hillclimb.yaml", {"eval": "eval.yaml", "targets": [{"param": "stop_sequences", "values": [["STOP"]]}]}
    )
    result = evalrunner("hillclimb", "evals/a/hillclimb.yaml", "--json")

    assert json.loads(result.stdout)["verdict"] == "merge"
    assert load_eval(Path(EVAL)).settings.app["params"] == {"metadata": {"user_id": "u"}, "stop_sequences": ["STOP"]}
    assert Path("evals/base.yaml").read_bytes() == before


@pytest.mark.parametrize("own", ["", "app: {max_tokens: 9}\n", "app: {type: openai}\n"])
def test_a_winning_setting_leaves_nothing_of_the_inherited_one(child, write, own):
    app = {"type": "claude", "effort": "low", "params": {"metadata": {"user_id": "u"}}}
    write("evals/base.yaml", yaml.safe_load(BASE) | {"app": app})
    start = Candidate(model="claude-haiku-5-5", effort=None, params={"metadata": None})
    winner = Candidate(model="claude-opus-5-6", effort=None, params={"metadata": {"team": "t"}})

    write(EVAL, EvalFile.of(load_eval(child(own)), None, start).text_for(winner))

    (variant,) = load_eval(Path(EVAL)).variants
    assert (variant.model, variant.effort, variant.app["params"]) == (winner.model, None, winner.params)


def test_an_editor_accepts_each_file_by_itself():
    is_valid = jsonschema_rs.validator_for(json.loads(schema_path("eval").read_bytes())).is_valid

    assert is_valid(yaml.safe_load(BASE))
    assert is_valid({"extends": "base.yaml", "name": "a", "app": {"system": "Hi"}, "graders": ["inherited"]})
    assert not is_valid({"name": "a", "app": {"type": "claude"}})
    assert not is_valid({"extends": "base.yaml", "repeats": "many"})
