"""Whatever an app, a grader or a case holds, the run that comes of it can be read back."""

import json
import sys
from pathlib import Path

import pytest

from evalrunner.store import open_run

ODD = {
    "nan": "NaN",
    "infinite": "1e999",
    "large": "1e308",
    "negative": "-5",
    "big": "1" + "0" * 400,
    "huge": "1" + "0" * 5000,
    "surrogate": '"a\\ud83d"',
    "surrogate-key": '{"\\ud83d": 1}',
    "controls": '"a\\u0000\\u001b[2J\\ufffe"',
    "deep": "[" * 60 + "]" * 60,
    "deeper": '{"a":' * 900 + "1" + "}" * 900,
    "deepest": "[" * 5000 + "]" * 5000,
}
REPLIES = [
    '{"output": ODD, "state": ODD}',
    '{"output": "a", "latency_s": ODD}',
    '{"output": "a", "cost_usd": ODD, "cache_saving_usd": ODD}',
    '{"output": "a", "model": "claude-haiku-5-5", "usage": {"input_tokens": ODD}}',
    '{"output": "a", "model": ODD}',
    '{"messages": [{"role": "assistant", "content": [{"type":"tool_use","name":ODD,"input":ODD}, {"type": ODD}]}]}',
]
GRADES = [
    '{"score": 1, "reason": ODD, "detail": {"mine": ODD}}',
    '{"score": 1, "cost_usd": ODD}',
    '{"score": 1, "detail": {"claims": ODD, "predicted": ODD, "votes": ODD}}',
]
CAT = {"type": "command", "run": ["cat"]}
needs_cat = pytest.mark.skipif(sys.platform == "win32", reason="needs cat")


def filled(templates):
    texts = ['{"output": "a"}' if templates is REPLIES else "true"]
    texts += [template.replace("ODD", odd) for template in templates for odd in ODD.values()]
    return [{"id": f"c{n}", "input": text, "expected": "a"} for n, text in enumerate(texts)]


@pytest.fixture
def read_back(run, evalrunner):
    def read_back():
        code = run().exit_code
        assert code in (0, 3)
        for words in "report out", "review out", "compare out out":
            assert evalrunner(*words.split()).exit_code in (0, 3)
        assert evalrunner("regrade", "out", "--out", "again").exit_code == code
        json.loads(Path("out/summary.json").read_bytes(), parse_constant=pytest.fail)
        return open_run(Path("out"))

    return read_back


@needs_cat
def test_an_odd_reply_costs_at_most_its_own_trial(write_eval, read_back):
    write_eval(cases := filled(REPLIES), app=CAT | {"output": "json"}, graders=[{"type": "exact"}, {"type": "json"}])

    stored = read_back()

    assert len(stored.trials) == len(cases)
    assert stored.trials["default", "c0", 0].status == "graded"


@needs_cat
def test_an_odd_grade_costs_at_most_its_own_trial(write, write_eval, read_back):
    cases = [case | {"output": case["input"]} for case in filled(GRADES)]
    write("cases.jsonl", cases)
    write_eval([{"file": "cases.jsonl"}], app={"type": "recorded"}, graders=[CAT | {"output": "json"}], grade_twice=0)

    stored = read_back()

    assert len(stored.trials) == len(cases)
    assert stored.trials["default", "c0", 0].passed


def test_a_function_s_odd_keys_become_text(write, write_eval, read_back):
    write("app.py", "def answer(input): return eval(input)")
    inputs = ['{None: 1, (1, 2): 2, 1.5: 3, "\\ud83d": 4}', "10**5000", 'float("nan")', 'int("\\ud83d\\0")']
    write_eval(dict.fromkeys(inputs, "a"), app={"type": "python", "function": "app.py:answer"})

    outputs = {row.case_id: row.output for row in read_back().transcripts() if row.error is None}

    assert outputs == {inputs[0]: {"null": 1, "[1, 2]": 2, "1.5": 3, "\ufffd": 4}}


@pytest.mark.parametrize(
    "value", [*ODD.values(), "{1: a, null: b, 1.5: c}", "{a: .nan, b: 2020-01-01}"], ids=[*ODD, "keys", "scalars"]
)
def test_an_odd_case_is_refused_by_line_or_matches_itself(value, write, write_eval, run):
    if value in ODD.values():
        path = write("c.jsonl", f'{{"input": "a", "expected": [{value}], "output": [{value}], "more": {value}}}')
    else:
        path = write("c.yaml", f"- {{input: {value}, expected: {value}, output: {value}}}")
    write_eval([{"file": path.name}], app={"type": "recorded"})

    result = run()

    if result.exit_code == 2:
        assert f"{path.name}:1" in result.stderr
    else:
        assert [trial.passed for trial in open_run(Path("out")).trials.values()] == [True]
