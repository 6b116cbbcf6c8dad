import base64
import io
import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.fake_api import last_user_text
from tests.reading import lines, results, transcripts

TWO_TURNS = [{"id": "a", "input": "one", "turns": ["two"], "expected": "did two"}]
OPENAI_APP = """
    from evalrunner import Reply

    def answer(input):
        name = input[-1]["content"]
        call = {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
        work = [
            {"role": "assistant", "content": "Wait.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": "ok"},
        ]
        said = {"role": "assistant", "content": f"did {name}"}
        return RESULT
"""


def png():
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "png")
    return file.getvalue()


@pytest.mark.parametrize(
    "result",
    [
        "[*work, said]",
        "Reply(messages=[*input, *work, said])",
        "Reply(said['content'], messages=[*input, *work])",
        "Reply(said['content'], messages=[input[-1], *work, said])",
    ],
)
def test_openai_messages_add_up_over_turns_however_they_are_returned(result, write, write_eval, run):
    write("app.py", OPENAI_APP.replace("RESULT", result))
    graders = [{"type": "exact"}, {"type": "tool_calls", "required": ["one", "two"], "only": True}]
    write_eval(TWO_TURNS, app={"type": "python", "function": "app.py:answer"}, graders=graders)

    run()

    assert results()["a"]["passed"]
    assert [message["role"] for message in transcripts()["a"]["messages"]] == ["user", "assistant"] * 4


@pytest.mark.needs("bubblewrap")
def test_a_command_talks_to_a_simulated_user_in_one_workspace(write_eval, run, api):
    app = {"type": "command", "run": ["sh", "-c", "cat >> heard; echo >> heard; echo turn $(wc -l < heard)"]}
    user = {"model": "claude-haiku-5-5", "goal": "Chat"}
    write_eval([{"id": "a", "input": "one", "expected": "turn 2"}], app=app, user=user, workspace={})
    api.script({"turn 1": "two", "turn 2": "[END]"})

    run()

    heard = transcripts()["a"]["changes"]["heard"]["text"].splitlines()
    assert [message["content"] for message in json.loads(heard[1])] == ["one", "turn 1", "two"]
    assert results()["a"]["passed"]


def test_a_program_gets_attachments_as_files_and_the_transcript_keeps_them(write, write_eval, run):
    write("red.png", png())
    write("app.py", "import json\nprint(json.dumps({'messages': [{'role': r, 'content': t} for r, t in "
          "[('user', 'mine'), ('assistant', input())]]}))")  # fmt: skip
    app = {"type": "command", "run": [sys.executable, "app.py"], "output": "json"}
    write_eval([TWO_TURNS[0] | {"attachments": ["red.png"]}], app=app)

    run()

    row = transcripts()["a"]
    assert json.loads(row["output"])[0] == {"role": "user", "content": "mine"}
    assert row["messages"][0]["content"][0]["source"]["type"] == "stored"


def test_the_user_answers_a_history_that_ends_with_the_assistant(write_eval, run, api):
    history = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "How can I help?"}]
    write_eval([{"id": "a", "input": history, "turns": ["A table"], "expected": "ok"}])

    assert run().exit_code == 0
    assert list(map(last_user_text, api.requests)) == ["A table"]


@pytest.mark.parametrize("kind", ["claude", "openai"])
def test_an_image_inside_a_history_is_sent(kind, write_eval, run, api):
    data = base64.b64encode(png()).decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    write_eval([{"input": [{"role": "user", "content": [image]}], "expected": "ok"}], app={"type": kind})

    assert run().exit_code == 0
    assert data in json.dumps(api.requests)


def test_tau_bench_s_conversations_are_graded_against_their_expected_actions(write_eval, run):
    file = Path(__file__).parents[1] / "data/tau-bench/gpt-4o-airline-transcripts.jsonl"
    cases = [{"file": str(file), "columns": {"id": "task_id", "input": "instruction", "expected": "expected_actions"}}]
    write_eval(cases, app={"type": "recorded", "messages": "messages"}, graders=[{"type": "tool_calls"}])

    assert run().exit_code == 0
    rewards = {str(row["task_id"]): row["reward"] for row in lines(file)}
    assert {case: row["score"] for case, row in results().items()} == rewards | {"13": 0}
    # Its expected call has a free-text summary, which tau-bench does not compare and we do.
    assert "arguments.summary" in results()["13"]["grades"][0]["reason"]


def test_a_recording_is_read_once_and_no_simulated_user_is_paid_to_talk_to_it(write_eval, run, api):
    cases = [{"id": "a", "input": "Hello", "turns": ["Anyone?"], "output": "Hi", "expected": "Hi"}]
    write_eval(cases, app={"type": "recorded"}, user={"model": "claude-sonnet-5-6", "goal": "Go on talking."})

    assert run().exit_code == 0
    assert [message["content"] for message in transcripts()["a"]["messages"]] == ["Hello", "Anyone?", "Hi"]
    assert not api.requests
