"""A tool loop and a judge on each of the three protocols, against the fake and, if you opt in, a server of your own:

    EVALRUNNER_LOCAL_URL=http://127.0.0.1:8080 uv run --group test pytest tests/live/test_local.py

The address has no /v1. EVALRUNNER_LOCAL_MODEL names the model, if the server cares. The prompts are short, so that a
small model on a CPU will do.
"""

import os

import pytest

from tests.fake_api import tool_call
from tests.reading import results, transcripts

URL = os.environ.get("EVALRUNNER_LOCAL_URL")  # read now, since each test starts with such variables removed
MODEL = os.environ.get("EVALRUNNER_LOCAL_MODEL", "local")
LIMITS = {"timeout_s": 900, "retries": 2, "concurrency": 1}

opted_in = pytest.mark.skipif(not URL, reason="set EVALRUNNER_LOCAL_URL to call a local server")


@pytest.fixture(params=["fake", pytest.param("local", marks=[opted_in, pytest.mark.timeout(3600)])])
def is_local(request):
    return request.param == "local"


@pytest.fixture(params=["messages", "chat", "responses"])
def reach(request, api, is_local):
    """The provider, and the keys that an app and a judge share."""
    url = URL.rstrip("/") if is_local else api.keyless_url
    keys = {"model": MODEL, "params": {"temperature": 0}} if is_local else {"model": "claude-haiku-5-5"}
    if request.param == "messages":
        return "claude", keys | {"base_url": url, "max_tokens": 300}
    return "openai", keys | {"base_url": f"{url}/v1", "api": request.param, "max_tokens": 300}


def test_a_tool_loop(api, reach, write, run):
    (provider, keys), task = reach, "Use the tool to open locker 7, and tell me the code that is inside."
    locker = {"type": "object", "properties": {"locker": {"type": "integer"}}, "required": ["locker"]}
    tool = {"name": "open_locker", "description": "Opens a locker.", "input_schema": locker, "result": "Code: 8316"}
    app = {"type": provider, "tools": [tool], "max_turns": 3} | keys
    cases = [{"id": "locker", "input": task, "expected": "8316"}]
    write("eval.yaml", {"name": "t", "cases": cases, "app": app, "graders": [{"type": "contains"}], "limits": LIMITS})
    api.script({task: tool_call("open_locker", locker=7), "Code: 8316": "It is 8316."})

    result = run()

    assert result.exit_code == 0, result.output
    transcript = transcripts()["locker"]
    assert results()["locker"]["score"] == 1, transcript["messages"]  # only the tool's result holds the code
    assert transcript["usage"]["output_tokens"] > 0


def test_a_judge(api, reach, write_eval, run):
    provider, keys = reach
    answers = {"right": "It is Paris.", "wrong": "It is Oslo."}
    cases = [{"id": id, "input": "What is the capital of France?", "output": text} for id, text in answers.items()]
    judge = {"type": "judge", "provider": provider, "rubric": ["The answer names Paris"]} | keys
    write_eval(cases, app={"type": "recorded"}, graders=[judge], grade_twice=0, limits=LIMITS)
    api.script({text: {"claim_1": {"evidence": text, "holds": id == "right"}} for id, text in answers.items()})

    result = run()

    assert result.exit_code == 0, (result.output, results())  # each verdict could be read
    assert {id: row["score"] for id, row in results().items()} == {"right": 1, "wrong": 0}
