"""Evals that would run to the end and measure something other than what was meant."""

import json

import pytest

from evalrunner.config import load_eval

CHAT = [{"role": "system", "content": "One word"}, {"role": "user", "content": "A ruby?"}]
COLOURS = [{"input": "grass", "expected": "green", "tone": "dry"}, {"input": "sky", "expected": "blue", "tone": "dry"}]
URL = "http://127.0.0.1:0/ask"


@pytest.fixture
def check(write, write_eval, evalrunner):
    def check(rows, app=None, entry=None, **settings):
        write("cases.jsonl", rows)
        write_eval([{"file": "cases.jsonl", **(entry or {})}], app={"type": "claude"} | (app or {}), **settings)
        return evalrunner("check", "eval.yaml")

    return check


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ({"prompt": "Colour of {input}"}, "app.prompt has {input}"),
        ({"prompt": "Colour of ${input}, {{ tone }}"}, "has ${input}"),
        ({"prompt": "Colour of %(input)s"}, "has %(input)s"),
        ({"system": "cases.jsonl"}, "write {file: cases.jsonl}"),
        ({"system": "file://prompt.md"}, "write {file: prompt.md}"),
        ({"system": "Be {tone}."}, "write {{ tone }}"),
        ({"prompt": "Colour of <thing>"}, "all 2 cases would send the app the same text"),
        ({"prompt": "Be {{ tone }}. Colour of {question}"}, "the same text"),
        ({"prompt": "Colour of {{ inptu | default('') }}"}, "the same text"),
        ({"type": "http", "url": URL, "body": {"q": "{input}"}}, "app.body has {input}"),
        ({"type": "http", "url": URL, "body": {"q": "hi", "id": "{{ session }}"}}, "the same text"),
        ({"type": "http", "url": URL, "body": {"q": "{{ message * 10 ** 12 }}"}}, "app.body cannot be filled in"),
        ({"type": "http", "url": URL, "method": "GET"}, "the same text"),
        ({"type": "command", "run": ["echo", "{input}"]}, "read the input from stdin"),
        ({"type": "command", "run": ["sh", "-c", "echo ${input}"]}, "read the input from stdin"),
    ],
)
def test_an_app_that_would_not_get_the_case_s_text_is_refused(app, cause, check):
    result = check(COLOURS, app)

    assert (result.exit_code, result.stderr.count("fix:")) == (2, 1)
    assert cause in result.stderr
    assert result.stderr.startswith("eval.yaml:")


@pytest.mark.parametrize(
    ("app", "more"),
    [
        ({"prompt": 'Reply as {"colour": ...} or {colour}: {{ input }}, which is the {input}'}, {}),
        ({"system": "{% raw %}Say {tone}.{% endraw %}"}, {}),
        ({"system": "Colour of {{ input }}", "prompt": "Go"}, {}),
        ({"prompt": "Go on"}, {"turns": ["Colour of grass?"]}),
        ({"type": "http", "url": URL, "body": {"q": "{{ message }}"}}, {}),
        ({"type": "command", "run": ["sh", "-c", "input=$(cat); echo ${input}"]}, {}),
    ],
)
def test_cases_that_reach_the_app_another_way_are_not_refused(app, more, check):
    assert check([COLOURS[0] | more, COLOURS[1]], app).exit_code == 0


def test_a_wrapped_conversation_goes_to_a_model_as_messages(check, run, api):
    sharegpt = [{"from": "system", "value": "One word"}, {"from": "human", "value": "A ruby?"}]
    pairs = [["system", "One word"], ["human", "A ruby?"]]
    forms = [json.dumps(CHAT), repr(CHAT), [CHAT], {"messages": CHAT}, sharegpt, json.dumps(sharegpt), pairs]
    check([{"id": n, "input": form, "expected": "red"} for n, form in enumerate(forms)], {"type": "openai"})

    run()

    assert [request["messages"] for request in api.requests] == [CHAT] * len(forms)


@pytest.mark.parametrize(
    ("row", "app"),
    [
        ({"input": [CHAT, CHAT]}, {}),
        ({"input": {"messages": CHAT, "tools": []}}, {}),
        ({"input": {"chat_history": CHAT, "question": "Sure?"}}, {}),
        ({"input": json.dumps(CHAT)[:-5]}, {}),
        ({"input": json.dumps(CHAT)}, {"prompt": "Answer: {{ input }}"}),
        ({"input": [{"from": "human", "value": "A ruby?"}]}, {"prompt": "Answer: {{ input }}"}),
        ({"chat": CHAT}, {"prompt": "{{ chat }}"}),
        ({"input": json.dumps(CHAT)}, {"type": "http", "url": URL}),
        ({"input": CHAT}, {"type": "http", "url": URL, "body": {"q": "Answer: {{ input }}"}}),
    ],
)
def test_a_conversation_that_would_go_out_as_json_text_is_refused(row, app, check):
    result = check([row | {"expected": "red"}], app)

    assert result.exit_code == 2
    assert "cases.jsonl:1: " in result.stderr
    assert "one string of JSON" in result.stderr


@pytest.mark.parametrize(
    ("given", "app"),
    [
        (json.dumps(CHAT), {"prompt": "Summarise: {{ input | string }}"}),
        ([*CHAT, {"role": "assistant", "content": "Red"}], {"prompt": "Summarise: {{ input | string }}"}),
        ({"chat_history": CHAT, "question": "A ruby?"}, {"prompt": "{{ input.question }}"}),
        ([{"from": "human", "value": "A ruby?"}], {"prompt": "{{ input[0].value }}"}),
        ('[{"name": "Ann", "role": "user"}]', {}),
    ],
)
def test_data_that_is_meant_as_text_stays_text(given, app, check, run, api):
    check([{"input": given, "expected": "red"}], app)

    run()

    [message] = api.requests[0]["messages"]
    assert load_eval("eval.yaml").cases[0].input == given
    assert "A ruby?" in str(message) or "Ann" in str(message)


JUDGE = {"type": "judge", "model": "claude-opus-5-6", "rubric": ["It is right"]}
SPEC = {"type": "contains", "value": "x"}


@pytest.mark.parametrize(
    ("column", "cell", "field"),
    [
        ("grader", [SPEC], "graders"),
        ("Gradres", "{type: contains, value: x}", "graders"),
        ("assert", [SPEC], "graders"),
        ("expcted", "red", "expected"),
        ("expect", "red", "expected"),
        ("Expected Output", "red", "expected"),
    ],
)
def test_a_column_that_is_a_slip_is_refused_and_can_be_kept(column, cell, field, check):
    rows = [{"input": "ruby", column: cell}]

    result = check(rows, graders=[JUDGE])

    assert result.exit_code == 2
    assert f'cases.jsonl:1: nothing reads the column "{column}", which looks like `{field}`' in result.stderr
    assert check(rows, entry={"columns": {field: None}}, graders=[JUDGE]).exit_code == 0


def test_columns_with_a_use_of_their_own_are_not_slips(check, write):
    write("g.py", "def grade(output, vars): return output == vars['expected_output']")
    others = {"grader": "Ann", "grade": "7", "grades": [1], "unexpected": "x", "expected_at": "May", "exported": "y"}
    graders = [JUDGE, {"type": "exact", "column": "expect"}, {"type": "python", "function": "g.py:grade"}]

    assert check([{"input": "ruby", "expect": "a", "expected_output": "b"} | others], graders=graders).exit_code == 0


@pytest.mark.parametrize("baseline", ["gone", "old"])
def test_check_refuses_a_missing_or_mismatched_baseline_as_run_does(baseline, check, run):
    app, rows = {"type": "recorded", "column": "tone"}, COLOURS
    check(rows[:1], app)
    run(out="old")

    checked, ran = check(rows[1:], app, gates={"no_regression": baseline}), run()

    assert (checked.exit_code, ran.exit_code, checked.stderr) == (2, 2, ran.stderr)
    assert "no_regression baseline" in checked.stderr


def test_check_needs_no_credentials_and_names_those_that_a_run_would_miss(check):
    result = check(COLOURS)

    assert result.exit_code == 0
    assert "a run would stop here: ANTHROPIC_API_KEY is not set" in result.stderr


def test_rows_that_differ_in_another_column_are_not_called_conflicting(check):
    rows = [{"input": "Refund?", "plan": plan, "expected": plan, "output": "x"} for plan in ("free", "pro")]

    for_a_model, recorded = check(rows).stdout, check(rows, {"type": "recorded"}).stdout

    assert "conflicting" not in for_a_model + recorded
    assert "[unused_column]" in for_a_model
    assert "[unused_column]" not in recorded
    assert "[conflicting_cases]" in check([row | {"plan": "pro"} for row in rows], {"type": "recorded"}).stdout
