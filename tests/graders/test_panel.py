import json
from pathlib import Path

import pytest

GSM8K = Path(__file__).parents[1] / "data/gsm8k/solutions.jsonl"


@pytest.mark.parametrize("system", ["6b_finetuning", "175b_verification"])
def test_number_agrees_with_every_gsm8k_flag(run, write, system):
    rows = [json.loads(line) for line in GSM8K.read_bytes().splitlines()]
    write("solutions.jsonl", GSM8K.read_bytes())
    cases = [{"file": "solutions.jsonl", "columns": {"input": "question", "expected": "answer"}}]

    result = run(
        cases, {"type": "number", "extract": "A: *(.*)"}, app={"type": "recorded", "column": f"solution_{system}"}
    )

    assert len(rows) == 660
    assert result.scores == {row["id"]: float(row[f"correct_{system}"]) for row in rows}


def test_a_cases_graders_add_to_the_evals_by_weight(run):
    own = [{"type": "contains", "value": "sorry", "weight": 3}]
    cases = [
        {"id": "plain", "input": "a", "output": "refund"},
        {"id": "own", "input": "b", "output": "refund", "graders": own},
    ]

    result = run(cases, {"type": "contains", "value": "refund"})

    assert result.scores == {"plain": 1, "own": 0.25}
    assert [grade["grader"] for grade in result.trials["own"]["grades"]] == ["contains", "contains-2"]


def test_every_unusable_grader_is_reported_before_the_app_is_called(run, api, write):
    write("broken.py", "import no_such_module")
    write("misnamed.py", "def grade(reply, expected): ...")
    result = run(
        {"a": "many", "b": "many"},
        {"type": "number"},
        {"type": "regex", "value": "(unclosed"},
        {"type": "label", "labels": ["few"]},
        {"type": "json", "schema": {"$ref": "elsewhere.json"}},
        {"type": "python", "function": "broken.py:grade"},
        {"type": "python", "function": "misnamed.py:grade"},
        {"type": "command", "run": ["no-such-program"]},
        {"type": "judge", "model": "claude-haiku-4-5", "effort": "low", "rubric": ["Is polite"]},
        app={"type": "claude"},
    )

    assert (result.exit_code, api.requests) == (2, [])
    for name in ("number", "regex", "label", "json", "python", "python-2", "command", "judge"):
        assert result.stderr.count(f'grader "{name}"') == 1


def test_latency_and_cost_are_graded_and_an_unknown_cost_is_an_error(run, write):
    write(
        "app.py",
        """
        from evalrunner import Reply

        def answer(input):
            return Reply("ok", cost_usd={"cheap": 0.01, "dear": 0.02}.get(input))
        """,
    )
    result = run(
        dict.fromkeys(["cheap", "dear", "unknown"], "ok"),
        {"type": "cost", "max_usd": 0.01},
        {"type": "latency", "max_s": 600},
        {"type": "latency", "max_s": 1e-12, "weight": 2},
        app={"type": "python", "function": "app.py:answer"},
    )

    assert result.scores == {"cheap": 0.5, "dear": 0.25, "unknown": None}
    assert result.exit_code == 3
