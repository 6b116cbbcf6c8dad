import json
from contextlib import chdir
from pathlib import Path

import jsonschema
import pytest

from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.results import VariantResults
from evalrunner.schema_files import schema
from evalrunner.store import open_run
from tests.fake_api import http_error
from tests.next_steps import in_markdown, in_terminal, on_page, paste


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
        return compare_variants(VariantResults(run, "a"), VariantResults(run, "b"))["verdict"]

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
    found = compare_variants(VariantResults(run, "a"), VariantResults(run, "b"))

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


@pytest.mark.parametrize("prompt", ["{{ input }}", "{{ input }} {{ hint }}"])
def test_when_the_cases_change_the_unchanged_are_paired_and_the_lost_passes_are_named(
    evalrunner, write_eval, api, prompt
):
    cases = [{"id": name, "input": name, "expected": "ok", "vars": {"hint": "h"}} for name in "abcd"]
    evalrunner("run", write_eval(cases), "--out", "old")
    cases[0]["retired"], cases[1]["expected"] = "the change broke it", "other"
    cases.append({"id": "e", "input": "e", "expected": "ok", "vars": {"hint": "h"}})
    file = write_eval(cases, app={"type": "claude", "prompt": prompt}, gates={"no_regression": "old"})

    gated, compared = evalrunner("run", file, "--out", "new"), evalrunner("compare", "old", "new")

    for result in (gated, compared):
        assert result.exit_code == 0, result.stderr
        assert "(1 added, 1 edited, 1 retired or removed); only the 2 unchanged" in result.stdout
        assert "1 case that passed before, now retired or removed: a." in result.stdout
        assert "1 case that passed before, now edited: b." in result.stdout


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


def everything_said(evalrunner):
    """In the terminal, the Markdown and the page."""
    printed = evalrunner("compare", "a", "b", "--out", "page").stdout
    return [printed, *(Path("page", name).read_text(encoding="utf-8") for name in ("summary.md", "index.html"))]


@pytest.mark.parametrize(("crashes", "only_by_crashes"), [(12, True), (2, False)])
def test_a_change_that_is_better_only_because_the_baseline_crashed_says_so(
    stored, evalrunner, crashes, only_by_crashes
):
    stored("0 " * 12 + "1 " * 28, "a", each=lambda trial: {"crashed": int(trial.case_id[1:]) < crashes})
    stored("1 " * 40, "b")

    found = json.loads(evalrunner("compare", "a", "b", "--json").stdout)

    assert (found["verdict"], found["better_only_by_crashes"]) == ("better", only_by_crashes)
    assert ("only because the baseline crashed" in found["reason"]) == only_by_crashes
    for text in everything_said(evalrunner):
        assert ("better only by crashing less" in text.lower()) == only_by_crashes
        assert f"The baseline crashed in {crashes} trials" in text


def test_crashing_early_is_neither_cheaper_nor_faster(stored):
    def measured(trial):
        is_crash = trial.variant == "b" and not trial.passed
        return {"crashed": is_crash, "cost_usd": 0.0 if is_crash else 1.0, "latency_s": 0.0 if is_crash else 1.0}

    run = stored({"a": "1 1 0 0", "b": "1 1 0 0"}, each=measured)
    found = compare_variants(VariantResults(run, "a"), VariantResults(run, "b"))

    assert (found["cost_ratio"], found["latency_ratio"], found["b"]["crashed"]) == (1, 1, 2)


@pytest.mark.parametrize(
    ("before", "said"),
    [(0.0004, "Latency is about the same: &lt;1 ms before"), (0.4, "Latency 0.50x: 400 ms before and 200 ms after")],
)
def test_a_latency_ratio_comes_with_its_times_and_only_if_it_could_be_felt(stored, evalrunner, before, said):
    stored("1 1 0", "a", each=lambda _: {"latency_s": before})
    stored("1 1 0", "b", each=lambda _: {"latency_s": before / 2})

    texts = everything_said(evalrunner)

    assert said in texts[-1]
    assert all(("0.50x" in text) == ("0.50x" in said) for text in texts)


def test_cases_whose_score_fell_are_named_though_none_was_broken(stored, evalrunner):
    stored("0 0 0", "a", each=lambda _: {"score": 0.8})
    stored("0 0 0", "b", each=lambda trial: {"score": {"c0": 0.7, "c1": 0.9, "c2": 0.1}[trial.case_id]})

    terminal, markdown, page = everything_said(evalrunner)

    assert "2 scored lower: c2, c0" in terminal and "1 scored higher: c1" in terminal
    assert "2 cases scored lower" in markdown and "2 cases scored lower" in page


def test_different_comparisons_never_share_a_folder_and_the_same_one_keeps_its_own(stored, evalrunner):
    for place in ("main", "pr", "other"):
        stored("1 0", f"{place}/run")

    for a, b in (("main", "pr"), ("pr", "main"), ("main", "other"), ("./main", "pr")):
        assert evalrunner("compare", f"{a}/run", f"{b}/run").exit_code == 0

    assert len(list(Path("reports/comparisons").glob("*/index.html"))) == 3


@pytest.mark.parametrize("name", ["index.html", "summary.md", "comparison.json"])
def test_a_comparison_replaces_only_its_own_files(stored, evalrunner, write, name):
    stored("1 0")
    mine = write(f"site/{name}", b'{"mine": true}')

    codes = [evalrunner("compare", "run", "run", "--out", out).exit_code for out in ("site", "own", "own")]

    assert codes == [2, 0, 0]
    assert (list(Path("site").iterdir()), mine.read_bytes()) == ([Path("site", name)], b'{"mine": true}')


@pytest.mark.parametrize(
    ("after", "advice", "trials"),
    [("input", "Keep the change", 24), ("'no'", "Undo or fix the change", 10), (None, "No case got better", 24)],
)
def test_every_verdict_ends_with_a_command_that_runs(evalrunner, write, write_eval, after, advice, trials):
    before = "input if int(input) % 2 else 'no'"
    app = {"type": "python", "function": "app.py:answer"}
    path = write_eval({str(n): str(n) for n in range(24)}, "my evals/eval.yaml", app=app)
    for out, answer in (("a", before), ("b", after or before)):
        write("my evals/app.py", f"def answer(input):\n    return {answer}\n")
        evalrunner("run", path, "--out", out)

    result = evalrunner("compare", "a", "b", "--out", "page")

    assert f"Next: {advice}" in result.stderr
    assert in_terminal(result) == in_markdown("page/summary.md")
    with chdir("page"):
        assert paste(*on_page("index.html")) == 0
        [results] = Path("reports").glob("test/*/results.jsonl")
        assert len(results.read_bytes().splitlines()) == trials


def test_an_undecided_comparison_is_settled_by_its_commands(evalrunner, write_eval, api):
    path = write_eval({f"q{n}": "yes" for n in range(12)}, limits={"retries": 0})
    for out, reply in (("a", lambda _: "yes"), ("b", lambda _: http_error(400))):
        api.reply = reply
        evalrunner("run", path, "--out", out, "--sample", 8, "--model", "claude-sonnet-5-6")
    undecided = evalrunner("compare", "a", "b")
    api.reply = lambda _: "yes"

    assert (undecided.exit_code, paste(*in_terminal(undecided))) == (3, 0)
    assert evalrunner("compare", "a", "b").exit_code == 0


def test_two_runs_hold_a_case_once_only_if_it_is_the_very_same(stored):
    for name, value in (("a", 1), ("b", True)):
        stored("1 0", name)
        first, second = (file := Path(name, "cases.jsonl")).read_text(encoding="utf-8").splitlines()
        file.write_text(f"{first}\n{json.dumps(json.loads(second) | {'vars': {'flag': value}})}\n", encoding="utf-8")

    a = open_run(Path("a"))
    b = open_run(Path("b"), beside=a)

    assert b.cases[0] is a.cases[0]
    assert b.cases[1].vars["flag"] is True
