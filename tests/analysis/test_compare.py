import json
from pathlib import Path

import jsonschema
import pytest

from evalrunner.analysis import Side, compare
from evalrunner.shipped import schema


def test_the_larger_gsm8k_system_fixes_246_cases_and_breaks_21(evalrunner, write_eval, data):
    path = write_eval(
        [{"file": str(data / "gsm8k/solutions.jsonl"), "columns": {"input": "question", "expected": "answer"}}],
        app={"type": "recorded", "column": "solution_6b_finetuning"},
        variants={"small": {}, "large": {"column": "solution_175b_verification"}},
        graders=[{"type": "number", "extract": "A: (.*)"}],
    )
    assert json.loads(evalrunner("run", path, "--out", "run", "--json").stdout)["diagnostics"] == []

    result = evalrunner("compare", "run:small", "run:large", "--json")

    found = json.loads(result.stdout)
    jsonschema.validate(found, {"$ref": "#/$defs/comparison", "$defs": schema("summary")["$defs"]})
    assert (len(found["fixed"]), len(found["broken"]), found["verdict"], result.exit_code) == (246, 21, "better", 0)
    assert found["difference"] == pytest.approx(225 / 660)
    assert len(list(Path("reports").rglob("index.html"))) >= 1


@pytest.mark.parametrize(
    ("a", "b", "verdict", "code"),
    [
        ("1", "1", "within_noise", 0),
        ("0", "1", "better", 0),
        ("1", "0", "worse", 1),
        ("1", "E", "within_noise", 3),
        ("1", "-", "within_noise", 3),
        ("E", "1", "within_noise", 3),
    ],
)
def test_the_exit_code_never_hides_a_regression(stored, evalrunner, a, b, verdict, code):
    stored("1 0 " * 10 + f"{a} " * 15, "a")
    stored("1 0 " * 10 + f"{b} " * 15, "b")

    result = evalrunner("compare", "a", "b", "--json")

    assert (json.loads(result.stdout)["verdict"], result.exit_code) == (verdict, code)


def test_better_must_hold_with_the_unscored_trials_against_it(stored):
    def verdict(errors):
        run = stored({"a": "0 " * 12 + "1 " * 28, "b": "1 " * (40 - errors) + "E " * errors})
        return compare(Side(run, "a"), Side(run, "b"))["verdict"]

    assert (verdict(errors=1), verdict(errors=10)) == ("better", "within_noise")


def test_a_side_with_no_score_gives_no_difference(stored, evalrunner):
    stored({"a": "1 1", "b": "E E"})

    result = evalrunner("compare", "run:a", "run:b", "--json")

    assert (json.loads(result.stdout)["difference"], result.exit_code) == (None, 3)
    assert evalrunner("compare", "run:a", "run:b").exit_code == 3


def test_only_shared_cases_are_paired_and_the_difference_in_selection_is_said(stored, evalrunner):
    stored("0 0 1 1", "a")
    stored("1 0 1", "b", first=2)

    found = json.loads(evalrunner("compare", "a", "b", "--json").stdout)

    assert (found["cases"], found["difference"], found["broken"], found["a"]["score"]) == (2, -0.5, ["c3"], 1)
    assert "different cases" in evalrunner("compare", "a", "b").output
    assert "different cases" in evalrunner("compare", "a", "b", "--markdown").stdout


def test_tags_cost_and_latency_are_compared_too(stored):
    def measured(trial):
        return {"cost_usd": 0.5 if trial.variant == "b" else 2.0}

    run = stored({"a": "0 0 1 1", "b": "1 1 1 0"}, each=measured, tags={"x": [0, 1], "y": [2, 3]})
    found = compare(Side(run, "a"), Side(run, "b"))

    assert {tag: row["difference"] for tag, row in found["by_tag"].items()} == {"x": 1, "y": -0.5}
    assert (found["cost_ratio"], found["latency_ratio"]) == (0.25, None)


@pytest.mark.parametrize(
    ("expected", "grader", "named", "fix"),
    [("b", "exact", "1 case changed: q", "--reuse"), ("a", "contains", "grader", "evalrunner regrade")],
)
def test_different_eval_versions_are_refused_with_what_differs(evalrunner, write_eval, expected, grader, named, fix):
    for out, answer, kind in (("old", "a", "exact"), ("new", expected, grader)):
        cases = [{"id": "q", "input": "q", "expected": answer, "output": "a"}]
        evalrunner("run", write_eval(cases, app={"type": "recorded"}, graders=[{"type": kind}]), "--out", out)

    result = evalrunner("compare", "old", "new")

    assert result.exit_code == 2
    assert named in result.stderr and fix in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "other"], "run:llama3:8b"),
        (["run:llama3:7b", "other"], 'did you mean "llama3:8b"'),
        (["nowhere", "other"], "not a run"),
        (["run:llama3:8b", "other"], "no case in common"),
        (["run:llama3:8b", "run:b", "--out", "other"], "would replace"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(stored, evalrunner, arguments, message):
    stored({"llama3:8b": "1", "b": "1"})
    stored("1", "other", first=5)

    result = evalrunner("compare", *arguments)

    assert result.exit_code == 2 and message in result.stderr
