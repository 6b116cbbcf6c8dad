import json
import subprocess
import sys

import jsonschema
import pytest

from evalrunner.analysis.summary import summarise
from evalrunner.records import Grade, Usage
from evalrunner.schema_files import schema


def only_variant(run):
    return summarise(run)["variants"][0]


def test_tau_benchs_published_figures_come_out_of_a_run(evalrunner, write_eval, data):
    source = {"file": str(data / "tau-bench/gpt-4o-airline-rewards.csv")}
    source["columns"] = {"id": "task_id", "input": "task_id", "repeat": "trial"}
    path = write_eval([source], app={"type": "recorded", "column": "reward"}, graders=[{"type": "number", "value": 1}])

    summary = json.loads(evalrunner("run", path, "--json").stdout)

    jsonschema.validate(summary, schema("summary"))
    [variant] = summary["variants"]
    assert list(variant["pass_all_k"].values()) == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert list(variant["pass_at_k"].values()) == pytest.approx([0.420, 0.567, 0.660, 0.720], abs=5e-4)
    low, high = variant["ci"]
    assert (high - low) / 2 == pytest.approx(1.96 * 0.0522, rel=0.05)  # 200 independent trials would give 0.035


def test_each_case_weighs_the_same_and_every_missing_trial_is_counted(stored):
    summary = summarise(stored("111 0ET 1G- ---"))

    [variant] = summary["variants"]
    assert variant["score"] == pytest.approx(2 / 3)
    assert variant["score_bounds"] == pytest.approx([4 / 12, 11 / 12])
    counts = {"planned": 12, "graded": 5, "passed": 4, "failed": 1, "errored": 1, "truncated": 1, "grader_errored": 1}
    assert variant["trials"].items() >= (counts | {"unfinished": 4}).items()
    assert summary["outcome"] == "incomplete"


@pytest.mark.parametrize("sketch", ["- -", "E E"])
def test_a_run_with_no_score_has_nulls_and_never_zeros(stored, sketch):
    summary = summarise(stored({"a": sketch, "b": sketch}, gates={"min_score": 0.5, "max_cost_usd": 1}))

    jsonschema.validate(summary, schema("summary"))
    variant = summary["variants"][0]
    unknown = [variant[name] for name in ("score", "ci", "cost_usd", "cost_usd_per_case", "output_tokens_per_case")]
    assert {*unknown, *variant["latency_s"].values(), *variant["usage"].values(), variant["pass_at_k"]["1"]} == {None}
    assert summary["outcome"] == "incomplete"


def test_pass_at_k_is_null_where_too_few_repeats_were_graded(stored):
    assert only_variant(stored("111 10E"))["pass_all_k"] == {"1": 0.75, "2": 0.5, "3": None}
    assert only_variant(stored("111 " * 19 + "10E"))["pass_all_k"]["3"] == 1


def test_free_and_instant_errors_do_not_flatter_cost_or_latency(stored):
    def measured(trial):
        return {"cost_usd": 0.5, "latency_s": 2.0} if trial.status == "graded" else {"cost_usd": 0.1, "latency_s": 0.0}

    variant = only_variant(stored("1 0 E E E", each=measured))

    assert variant["cost_usd"] == pytest.approx(1.3)
    assert variant["cost_usd_per_case"] == pytest.approx(0.65)
    assert variant["latency_s"] == {"p50": 2, "p95": 2}


def test_one_unknown_cost_makes_the_total_unknown(stored):
    variant = only_variant(stored("1 1", each=lambda trial: {"cost_usd": 1.0 if trial.case_id == "c0" else None}))
    assert variant["cost_usd"] is variant["cost_usd_per_case"] is None


def test_tokens_and_the_cache_are_added_up(stored):
    variant = only_variant(stored("1 1", each=lambda _: {"usage": Usage(10, 5, 80, 10), "cache_saving_usd": 0.25}))
    assert (variant["usage"]["cache_read_input_tokens"], variant["output_tokens_per_case"]) == (160, 5)
    assert variant["cache"] == {"hit_rate": 0.8, "saving_usd": 0.5}


def test_scores_are_broken_down_by_tag_claim_and_label(stored):
    def graded(trial):
        claims = [{"claim": "polite", "holds": True}, {"claim": "right", "holds": trial.passed}]
        expected = "cat" if trial.case_id in ("c0", "c1") else "dog"
        label = {"expected": expected, "predicted": expected if trial.passed else "dog"}
        return {
            "grades": [
                Grade(1.0, grader="judge", detail={"claims": claims}),
                Grade(trial.score, grader="kind", detail=label),
            ]
        }

    summary = summarise(stored("1 0 1 1", each=graded, tags={"x": [0, 1], "y": [1]}))

    jsonschema.validate(summary, schema("summary"))
    [variant] = summary["variants"]
    assert {tag: (row["cases"], row["score"]) for tag, row in variant["by_tag"].items()} == {"x": (2, 0.5), "y": (1, 0)}
    assert {name: row["score"] for name, row in variant["by_grader"].items()} == {"judge": 1, "kind": 0.75}
    assert {row["claim"]: row["score"] for row in variant["by_claim"]} == {"polite": 1, "right": 0.75}
    assert variant["labels"]["kind"]["per_label"] == {
        "cat": {"precision": 1, "recall": 0.5, "support": 2},
        "dog": {"precision": pytest.approx(2 / 3), "recall": 1, "support": 2},
    }


def test_a_judge_that_always_picks_the_first_answer_is_exposed(stored):
    votes = [{"candidate_first": first, "choice": "first"} for first in (True, False)]
    grade = Grade(0.5, grader="duel", detail={"outcome": "tie", "votes": votes})

    found = only_variant(stored("1 " * 30, each=lambda _: {"grades": [grade]}))["pairwise"]["duel"]

    assert (found["win_rate"], found["ties"], found["order_agreement"], found["first_position_rate"]) == (0.5, 30, 0, 1)
    assert found["first_position_ci"][0] > 0.8


def test_several_variants_share_one_chance_of_a_false_finding(stored):
    before, after = "0 " * 7 + "1 " * 33, "1 " * 40
    [alone] = summarise(stored({"a": before, "b": after}))["comparisons"]
    among_five = summarise(stored({"a": before} | dict.fromkeys("bcdef", after)))["comparisons"]

    assert alone["verdict"] == "better"
    assert [(found["verdict"], found["confidence"]) for found in among_five] == [("within_noise", 0.99)] * 5


def test_summarising_one_variant_does_not_import_scipy(stored):
    run = stored("110 000 111 1E1 " * 10)
    script = (
        "import sys, pathlib; from evalrunner import store; from evalrunner.analysis.summary import summarise; "
        "summarise(store.open_run(pathlib.Path(sys.argv[1]))); print(*sys.modules)"
    )

    loaded = subprocess.run([sys.executable, "-c", script, run.folder], capture_output=True, text=True, check=True)

    assert {"scipy", "numpy"}.isdisjoint(loaded.stdout.split())
