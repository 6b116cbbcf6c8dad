import shutil
from dataclasses import replace

import pytest

from evalrunner.analysis.gates import check_baseline
from evalrunner.analysis.summary import summarise
from evalrunner.config import load_eval


def verdicts(run):
    return [gate["verdict"] for gate in summarise(run)["gates"]]


@pytest.mark.parametrize(
    ("sketch", "verdict", "outcome"),
    [
        ("1 1 1 0", "pass", "passed"),
        ("1 1 1 E", "pass", "passed"),
        ("1 1 E 0", "undecided", "incomplete"),
        ("1 1 - -", "undecided", "incomplete"),
        ("1 T 0 0", "fail", "failed"),
    ],
)
def test_a_minimum_score_is_decided_only_if_unscored_trials_cannot_change_it(stored, sketch, verdict, outcome):
    summary = summarise(stored(sketch, gates={"min_score": 0.75}))
    assert (summary["gates"][0]["verdict"], summary["outcome"]) == (verdict, outcome)


def test_a_score_exactly_on_its_threshold_passes(stored):
    assert verdicts(stored("1 1 1", each=lambda _: {"score": 0.7}, gates={"min_score": 0.7})) == ["pass"]


def test_tag_gates_look_only_at_their_tag_and_never_pass_on_no_cases(stored):
    tags = {"good": [0], "bad": [0, 1], "open": [0, 2]}
    names = ["good", "bad", "open", "absent"]
    expected = ["pass", "fail", "undecided", "undecided"]

    assert verdicts(stored("11 10 1E", tags=tags, gates={"all_pass": names})) == expected
    assert verdicts(stored("11 10 1E", tags=tags, gates={"min_score_by_tag": dict.fromkeys(names, 1)})) == expected


@pytest.mark.parametrize(
    ("sketch", "costs", "verdict"),
    [
        ("1 1 1", [0.1, 0.1, 0.1], "pass"),
        ("1 1 1", [0.1, 0.1, 0.11], "fail"),
        ("1 1 1", [0.0, 0.0, None], "undecided"),
        ("1 1 1", [0.2, 0.2, None], "fail"),
        ("1 E -", [0.2, 0.0], "undecided"),
        ("1 E -", [0.1, 0.0], "pass"),
    ],
)
def test_unknown_or_unspent_money_never_passes_a_cost_gate(stored, sketch, costs, verdict):
    run = stored(sketch, each=lambda trial: {"cost_usd": costs[int(trial.case_id[1])]}, gates={"max_cost_usd": 0.3})
    assert verdicts(run) == [verdict]


@pytest.mark.parametrize(
    ("sketch", "seconds", "verdict"),
    [("1 " * 40 + "E", 1.0, "pass"), ("1 1 E", 1.0, "undecided"), ("1 1 E", 3.0, "fail"), ("1 1", None, "undecided")],
)
def test_timeouts_do_not_help_a_latency_gate(stored, sketch, seconds, verdict):
    assert verdicts(stored(sketch, each=lambda _: {"latency_s": seconds}, gates={"max_latency_s": 2})) == [verdict]


@pytest.mark.parametrize(("change", "verdict"), [("1", "pass"), ("0", "fail"), ("E", "undecided")])
def test_errors_cannot_hide_a_regression_from_the_baseline(stored, change, verdict):
    stored("1 " * 40, "main")
    assert verdicts(stored("1 " * 25 + f"{change} " * 15, gates={"no_regression": "main"})) == [verdict]


def test_each_variant_meets_its_namesake_in_the_baseline(stored):
    sketches = {"good": "1 " * 20, "poor": "0 " * 20}
    stored(sketches, "main")

    assert verdicts(stored(sketches, gates={"no_regression": "main"})) == ["pass", "pass"]
    assert verdicts(stored(sketches, gates={"no_regression": "main:good"})) == ["pass", "fail"]


def test_a_report_without_the_baseline_is_undecided(stored, evalrunner):
    baseline, run = stored("1 1", "main"), stored("1 1", gates={"no_regression": "main"})
    shutil.rmtree(baseline.folder)

    [gate] = summarise(run)["gates"]

    assert gate["verdict"] == "undecided" and "not a run" in gate["message"]


@pytest.mark.parametrize(
    ("named", "version", "cause"),
    [
        ("gone", "v1", "not a run"),
        ("main:a", "v2", "another version"),
        ("main", "v1", "several"),
        ("main:c", "v1", '"c"'),
    ],
)
def test_an_unusable_baseline_is_found_before_the_run(stored, write_eval, named, version, cause):
    stored({"a": "1", "b": "1"}, "main")

    def problems(named, version, variant):
        file = write_eval(
            [{"input": "q", "expected": "a", "output": "a"}],
            app={"type": "recorded"},
            variants={variant: {}},
            gates={"no_regression": named},
        )
        return check_baseline(replace(load_eval(file), version=version))

    [problem] = problems(named, version, "other")

    assert cause in problem.cause and problem.fix
    assert problems("main", "v1", "b") == []


def test_a_pull_request_that_regresses_fails_its_run(evalrunner, write_eval):
    def run(right, out, **settings):
        cases = [{"id": f"c{n}", "input": f"q{n}", "expected": "a", "output": "ab"[n >= right]} for n in range(30)]
        return evalrunner("run", write_eval(cases, app={"type": "recorded"}, **settings), "--out", out).exit_code

    gates = {"no_regression": "main"}
    assert run(28, "early", gates=gates) == 2
    assert run(28, "main") == 0
    assert (run(27, "harmless", gates=gates), run(15, "harmful", gates=gates)) == (0, 1)


def test_quick_free_crashes_do_not_pass_a_cost_or_latency_gate(stored):
    def measured(trial):
        return {"cost_usd": trial.score, "latency_s": trial.score, "crashed": not trial.passed}

    gates = summarise(stored("1 1 0 0", each=measured, gates={"max_cost_usd": 3, "max_latency_s": 2}))["gates"]

    assert [gate["verdict"] for gate in gates] == ["undecided", "undecided"]
    assert all("(2 crashed)" in gate["message"] for gate in gates)


def test_a_regression_gate_says_that_the_baseline_crashed(stored):
    stored("0 " * 10 + "1 " * 30, "main", each=lambda trial: {"crashed": not trial.passed})

    [gate] = summarise(stored("1 " * 30 + "0 " * 10, gates={"no_regression": "main"}))["gates"]

    assert "The baseline crashed in 10 trials" in gate["message"] and "-33.3 points" in gate["message"]
