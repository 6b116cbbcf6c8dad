"""Figures that others published, reproduced from their data through the command line."""

from pathlib import Path

import pytest

from tests.reading import lines, summary

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"


def test_the_quick_start_routes_257_of_400_messages(evalrunner):
    result = evalrunner("run", ROOT / "evals/inbox-routing/eval.yaml")

    assert result.exit_code == 0
    assert "64.2%" in result.stdout and "59.4% to 68.8%" in result.stdout
    assert len(list(Path("reports/inbox-routing").glob("*/index.html"))) == 1


def test_a_constant_label_gets_40_of_banking77_s_3080_rows(write, write_eval, run):
    write("app.py", "def route(input): return 'reverted_card_payment?'")
    cases = [{"file": str(DATA / "banking77/test.csv"), "columns": {"input": "text", "expected": "category"}}]
    write_eval(cases, app={"type": "python", "function": "app.py:route"}, graders=[{"type": "label"}])

    run()

    trials = summary()["variants"][0]["trials"]
    assert (trials["graded"], trials["passed"]) == (3080, 40)


def test_the_number_grader_agrees_with_all_1320_gsm8k_flags(write_eval, run):
    path, systems = DATA / "gsm8k/solutions.jsonl", ("6b_finetuning", "175b_verification")
    write_eval(
        [{"file": str(path), "columns": {"input": "question", "expected": "answer"}}],
        app={"type": "recorded"},
        variants={system: {"column": f"solution_{system}"} for system in systems},
        graders=[{"type": "number", "extract": "A: *(.*)"}],
    )

    run()

    flags = {(system, row["id"]): row[f"correct_{system}"] for row in lines(path) for system in systems}
    assert len(flags) == 1320
    assert {(row["variant"], row["case_id"]): row["passed"] for row in lines("out/results.jsonl")} == flags


def test_tau_bench_s_pass_k(write_eval, run):
    cases = [
        {"file": str(DATA / "tau-bench/gpt-4o-airline-rewards.csv"), "columns": {"id": "task_id", "repeat": "trial"}}
    ]
    write_eval(cases, app={"type": "recorded", "column": "reward"}, graders=[{"type": "number", "value": 1}])

    run()

    variant = summary()["variants"][0]
    assert list(variant["pass_all_k"].values()) == pytest.approx([0.420, 0.273, 0.220, 0.200], abs=5e-4)
    assert list(variant["pass_at_k"].values()) == pytest.approx([0.420, 0.567, 0.660, 0.720], abs=5e-4)
