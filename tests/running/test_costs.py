"""Every reported cost counts, and means the same wherever it is shown."""

import json
import sys

import pytest

from tests.fake_api import fitting_reply
from tests.reading import lines

RECORDED = [{"id": f"c{n}", "input": f"q{n}", "output": "ok"} for n in range(20)]
PAID_GRADER = """
    import json

    def grade(output):
        with open("bill.jsonl", "a") as bill:
            print(1, file=bill)
        return {verdict} | {{"cost_usd": 1.0}}

    if __name__ == "__main__":
        print(json.dumps(grade("")))
"""
BY_FUNCTION = {"type": "python", "function": "paid.py:grade"}
BY_COMMAND = {"type": "command", "run": [sys.executable, "-S", "paid.py"], "output": "json"}


@pytest.mark.parametrize(
    ("grader", "verdict"), [(BY_FUNCTION, {"score": 1}), (BY_COMMAND, {"score": 1}), (BY_FUNCTION, {"error": "unsure"})]
)
def test_a_grader_s_own_cost_counts_against_the_budget(write, write_eval, run, grader, verdict):
    write("paid.py", PAID_GRADER.format(verdict=verdict))
    write_eval(RECORDED, app={"type": "recorded"}, graders=[grader], limits={"budget_usd": 3})

    result = run()

    assert result.exit_code == 3 and "the budget of $3 is reached" in result.stderr
    assert sum(lines("bill.jsonl")) == 3
    assert sum(row["judge_cost_usd"] for row in lines("out/results.jsonl")) == 3


def test_an_estimate_prices_what_it_can_and_names_the_rest(write_eval, evalrunner, api):
    write_eval({"a": "b"}, models=["claude-sonnet-5-6"])
    priced = json.loads(evalrunner("check", "eval.yaml", "--json").stdout)
    write_eval({"a": "b"}, models=["claude-sonnet-5-6", "house-model"])

    partly = json.loads(evalrunner("check", "eval.yaml", "--json").stdout)

    assert partly["known_cost_usd"] == pytest.approx(priced["cost_usd"])
    assert (partly["cost_usd"], partly["unpriced"], priced["unpriced"]) == (None, ["house-model"], [])
    assert "plus the unknown cost of house-model" in evalrunner("check", "eval.yaml").stdout


def test_a_judge_is_priced_beside_an_app_of_unknown_cost(write, write_eval, evalrunner, api):
    write("app.py", "def answer(input): return 'ok'")
    judge = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["Is polite"]}
    write_eval({"a": "b"}, app={"type": "python", "function": "app.py:answer"}, graders=[judge])
    api.reply = fitting_reply

    guessed = evalrunner("check", "eval.yaml").stdout
    evalrunner("run", "eval.yaml")
    measured = evalrunner("check", "eval.yaml").stdout

    assert "from the last run" in measured
    for said in (guessed, measured):
        assert "cost: $" in said and "plus the unknown cost of the python app" in said
