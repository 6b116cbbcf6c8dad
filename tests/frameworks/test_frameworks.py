"""Unchanged agents, through the command line. `python -m benchmarks.frameworks` runs the other libraries."""

import sys

import pytest

from tests import frameworks
from tests.fake_api import last_user_text, tool_call
from tests.reading import results, summary, transcripts


@pytest.mark.parametrize("function", ["on_anthropic.py:messages", "on_openai.py:responses"])
def test_an_unchanged_agent_gives_its_tool_calls_and_the_servers_bill(function, api, run, tmp_path):
    api.reply = frameworks.reply
    frameworks.write_eval(tmp_path, {"type": "python", "function": function}, function.partition(":")[2], trials=100)

    assert run().exit_code == 0
    assert list(frameworks.faults("out", api)) == []


TALKER = """
import json, os, urllib.request

def _ask(messages):
    body = json.dumps({"model": "claude-haiku-5-5", "max_tokens": 99, "messages": messages}).encode()
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)
    return json.load(urllib.request.urlopen(request))["content"]

given = input()
if given == "silent":
    print(json.dumps({"output": "Done."}))
elif given == "reports":
    _ask([{"role": "user", "content": given}])
    print(json.dumps({"output": "Done.", "messages": [{"role": "assistant", "content": "Done."}]}))
else:
    messages = json.loads(given)
    assert all(isinstance(message["content"], str) for message in messages), "it got more than it said"
    [call] = _ask(messages)
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "found"}
    [said] = _ask([*messages, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}])
    print(json.dumps({"output": said["text"]}))
"""


def test_turns_add_up_reported_messages_win_and_no_call_is_no_pass(api, write, write_eval, run, evalrunner):
    api.reply = lambda body: "Done." if last_user_text(body) == "found" else tool_call("find", q=last_user_text(body))
    write("app.py", TALKER)
    calls = [{"name": "find", "arguments": {"q": text}} for text in ("one", "two")]
    cases = [{"id": "talk", "input": "one", "turns": ["two"], "expected": calls}]
    cases += [{"id": name, "input": name, "expected": []} for name in ("silent", "reports")]
    app = {"type": "command", "run": [sys.executable, "app.py"], "output": "json"}
    write_eval(cases, app=app, graders=[{"type": "tool_calls", "only": True, "ordered": True}])

    run()
    evalrunner("regrade", "out", "--out", "again")

    for rows in results(), results("again"):
        assert {name: row["passed"] for name, row in rows.items()} == {"talk": True, "reports": True, "silent": None}
        assert [share["calls"] for share in rows["talk"]["shares"]] == [4]


def test_a_model_apps_calls_are_steps_too(api, write_eval, run):
    api.script({"loop": tool_call("find"), "found": "Done."})
    tool = {"name": "find", "description": "Finds.", "input_schema": {"type": "object"}, "result": "found"}
    write_eval({"loop": "Done.", "single": "ok"}, app={"type": "claude", "tools": [tool]})

    run()

    assert [step["tools"] for step in transcripts()["loop"]["steps"]] == [["find"], []]
    [variant] = summary()["variants"]
    [row] = variant["spending"]["by_model"]
    assert (row["calls"], row["cost_usd"]) == (3, pytest.approx(variant["cost_usd"]))
