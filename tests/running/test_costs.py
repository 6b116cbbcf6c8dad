"""Every reported cost counts, and means the same wherever it is shown."""

import sys

import pytest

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
