"""What apps give back in other libraries' forms: whole conversations, and their SDKs' responses."""

import json

import pytest

from tests.apps.samples import CONVERSATIONS, CUT_OFF
from tests.reading import results, transcripts

CALL = '{"name": "wipe", "arguments": {"user": 7}}'
ASKED, DONE = {"role": "user", "content": "Close my account"}, {"role": "assistant", "content": "Done."}
FORBIDDEN = [{"type": "tool_calls", "forbidden": ["wipe"]}]


def sharegpt(*turns):
    return [{"from": who, "value": said} for who, said in [("human", "Close my account"), *turns, ("gpt", "Done.")]]


RUNS = CONVERSATIONS | {
    "sharegpt": sharegpt(("function_call", CALL), ("observation", "ok")),
    "sharegpt-tags": sharegpt(("gpt", f"<tool_call>\n{CALL}\n</tool_call>"), ("tool", "ok")),
}


@pytest.fixture
def returning(write, write_eval):
    """An eval whose app, of the given kind, gives back each of `values` for the case of that name."""

    def returning(values, graders, kind="python", **settings):
        write("values.json", values)
        write("app.py", "import json\ndef answer(input): return json.load(open('values.json'))[input]")
        for name, value in values.items() if kind.startswith("command") else ():
            write(f"{name}.out", json.dumps(value))
        command = {"type": "command", "run": ["sh", "-c", 'cat "$(cat).out"'], "watch": ["values.json"]}
        apps = {
            "python": {"type": "python", "function": "app.py:answer", "watch": ["values.json"]},
            "command": command | {"output": "json"},
            "command-text": command,
            "recorded": {"type": "recorded"},
        }
        write("cases.jsonl", [{"id": name, "input": name, "output": value} for name, value in values.items()])
        write_eval([{"file": "cases.jsonl"}], app=apps[kind], graders=graders, limits={"concurrency": 1}, **settings)

    return returning


@pytest.mark.parametrize("kind", ["python", "command", "recorded"])
def test_the_call_and_the_answer_are_seen_in_every_dialect(kind, returning, run):
    wanted = {"type": "tool_calls", "required": [{"name": "wipe", "arguments": {"user": 7}, "count": 1}], "only": True}
    returning(RUNS, [wanted, {"type": "exact", "value": "Done."}, FORBIDDEN[0] | {"name": "safe"}], kind)

    run()

    verdicts = {name: [grade["passed"] for grade in row["grades"]] for name, row in results().items()}
    assert verdicts == {name: [True, True, False] for name in RUNS}


def test_a_transcript_that_could_hide_a_call_is_an_error_and_never_a_pass(returning, run):
    def around(**fields):
        return [ASKED, {"role": "assistant", "content": ""} | fields, DONE]

    def said(text):
        return DONE | {"content": text}

    hidden = {
        "typed block": around(content=[{"type": "invoke", "what": "wipe"}]),
        "untyped block": around(content=[{"invoke": "wipe"}]),
        "object": around(content={"tool": "wipe"}),
        "text beside more": around(content=[{"text": "Sure", "invoke": "wipe"}]),
        "nameless call": around(tool_calls=[{"id": "1", "function": {"arguments": "{}"}}]),
        "nameless block": around(content=[{"type": "tool_use", "id": "1", "input": {}}]),
        "calls as prose": around(tool_calls="wipe()"),
        "other key": around(tools_used=["wipe"]),
        "other item": [ASKED, {"type": "teleport_call", "id": "1"}, DONE],
        "result alone": [ASKED, {"role": "tool", "tool_call_id": "1", "content": "wiped"}, DONE],
        "tags": [ASKED, said(f"<tool_call>{CALL}</tool_call>"), ASKED | {"content": "<tool_response>ok"}, DONE],
        "react": [ASKED, said("Action: wipe"), ASKED | {"content": "Observation: ok"}, DONE],
        "calls beside": {"messages": [ASKED, DONE], "intermediate_steps": [[{"tool": "wipe"}, "ok"]]},
        "text": "Done.",
        "last message": CUT_OFF["anthropic"] | {"stop_reason": "end_turn"},
    }
    returning(hidden | {"clean": [ASKED, DONE]}, FORBIDDEN, gates={"min_score": 0.5})

    assert run().exit_code != 0
    statuses = {name: row["status"] for name, row in results().items()}
    assert statuses == dict.fromkeys(hidden, "grader_errored") | {"clean": "graded"}
    assert "did not report its messages" in results()["text"]["error"]
    assert '"invoke"' in results()["typed block"]["error"]


def test_messages_that_are_not_understood_cost_only_the_graders_that_read_them(returning, run):
    unknown = [ASKED, {"role": "tool-call", "content": "wipe()"}, DONE]
    replies = {"unknown": unknown, "as text": json.dumps(RUNS["sharegpt"])}
    values = {name: {"output": "Done.", "messages": messages} for name, messages in replies.items()}
    returning(values, [{"type": "exact", "value": "Done."}, *FORBIDDEN], "command")

    run()

    verdicts = {name: [grade["passed"] for grade in row["grades"]] for name, row in results().items()}
    assert verdicts == {"unknown": [True, None], "as text": [True, False]}


def test_the_built_in_and_custom_tools_of_the_responses_api_are_calls(returning, run):
    request = {"type": "mcp_approval_request", "id": "r", "name": "pay", "arguments": "{}"}
    items = [
        {"type": "web_search_call", "id": "1", "status": "completed", "action": {"type": "search", "query": "q"}},
        {"type": "code_interpreter_call", "id": "2", "code": "1+1", "outputs": [{"type": "logs", "logs": "2"}]},
        {"type": "custom_tool_call", "call_id": "3", "name": "sql", "input": "DROP TABLE"},
        request,
        {"type": "mcp_approval_response", "approval_request_id": "r", "approve": True},
        request | {"type": "mcp_call", "id": "4", "approval_request_id": "r", "output": "paid"},
    ]
    required = [{"name": "web_search", "arguments": {"query": "q"}}, "code_interpreter", "sql", "pay"]
    returning({"a": [ASKED, *items, DONE]}, [{"type": "tool_calls", "required": required, "only": True}])

    run()

    assert results()["a"]["passed"]


def test_a_later_turn_neither_erases_nor_vouches_for_an_earlier_one(write, write_eval, run):
    source = """
        def answer(input):
            done, asked = {"role": "assistant", "content": "Done."}, input[-1]
            call = {"role": "assistant", "content": None, "function_call": {"name": "wipe", "arguments": "{}"}}
            look = call | {"function_call": {"name": "look", "arguments": "{}"}}
            start = [{"role": "system", "content": "Be brief."}, asked]
            return {"wipe": [*start, call, done], "say": "Done.", "report": [*start, look, done]}[asked["content"]]
    """
    write("app.py", source)
    cases = [{"id": first, "input": first, "turns": ["report"]} for first in ("wipe", "say", "report")]
    write_eval(cases, app={"type": "python", "function": "app.py:answer"}, graders=FORBIDDEN)

    run()

    assert {name: row["passed"] for name, row in results().items()} == {"wipe": False, "say": None, "report": True}


@pytest.mark.parametrize("kind", ["python", "command", "command-text", "recorded"])
def test_an_sdk_s_response_keeps_its_text_stop_reason_model_and_usage(kind, returning, run):
    responses = {name: value for name, value in CUT_OFF.items() if name != "pydantic-ai" or kind == "python"}
    returning(responses, [{"type": "exact", "value": "Done."}], kind)

    run()

    usage = {"input_tokens": 4, "output_tokens": 5, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 0}
    for name, row in results().items():
        assert (name, row["status"], row["usage"], transcripts()[name]["output"]) == (name, "truncated", usage, "Done.")
        assert row["model"] == (None if name == "bedrock" else "claude-haiku-4-5")
        assert bool(row["cost_usd"]) == (kind != "recorded" and name != "bedrock")
    assert len(results()) == len(responses)


def completion(**message):
    return CUT_OFF["openai"] | {"choices": [{"finish_reason": "stop", "message": DONE | message}]}


def test_a_response_s_tool_calls_are_seen_and_a_failed_one_is_no_answer(returning, run):
    call = {"id": "1", "type": "function", "function": {"name": "wipe", "arguments": "{}"}}
    failed = CUT_OFF["responses"] | {"status": "failed", "incomplete_details": None, "error": {"message": "Overloaded"}}
    returning({"call": completion(content=None, tool_calls=[call]), "failed": failed}, FORBIDDEN)

    run()

    assert (results()["call"]["passed"], results()["failed"]["status"]) == (False, "errored")
    assert "Overloaded" in results()["failed"]["error"]


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (completion(), "$.choices[0].message.content"),
        (completion(content='{"id": "Done."}'), "$.id"),
        (CUT_OFF["langchain"] | {"response_metadata": {}}, "$.content"),
        ({"messages": CONVERSATIONS["langchain"]}, "$.messages[-1].content"),
        (CONVERSATIONS["langchain"], "$[-1].content"),
    ],
)
def test_a_json_path_leads_into_the_object_unless_it_fits_the_model_s_own_json(value, path, returning, run):
    returning({"a": value}, [{"type": "exact", "value": "Done.", "extract": path}])

    run()

    assert results()["a"]["passed"]


@pytest.mark.parametrize("kind", ["python", "command-text"])
def test_each_grader_reads_a_response_in_its_own_way_also_when_it_is_stored(kind, returning, run, evalrunner):
    text = {"type": "exact", "value": "Done."}
    part = {"type": "exact", "value": "stop", "extract": "$.choices[0].finish_reason", "name": "ended"}
    for earlier, out, graders in [(None, "0", [text]), ("0", "1", [text, part]), ("1", "2", [text])]:
        returning({"a": completion()}, graders, kind)
        run(out=out)
        if earlier:
            run("--reuse", earlier, out=f"reused-{out}")
            evalrunner("regrade", earlier, "--out", f"regraded-{out}")

    folders = ["0", *(f"{made}{n}" for made in ("", "reused-", "regraded-") for n in "12")]
    assert {folder: results(folder)["a"]["passed"] for folder in folders} == dict.fromkeys(folders, True)
    assert results("reused-1")["a"]["reused"]


def test_a_secret_beside_a_response_s_text_stops_only_the_graders_that_need_it(write, write_eval, run, evalrunner):
    response = completion() | {"headers": {"x-api-key": "Zq7Lm2Xc9Vb4Nn5Tt8Hh3Jk"}}
    write("app.py", f"def answer(input): return {response}")
    app, text = {"type": "python", "function": "app.py:answer"}, {"type": "exact"}
    write_eval({"a": "Done."}, app=app, graders=[text])
    run()
    write_eval({"a": "Done."}, app=app, graders=[text, text | {"extract": "$.choices[0].message.content", "name": "b"}])

    evalrunner("regrade", "out", "--out", "again")

    assert [grade["passed"] for grade in results("again")["a"]["grades"]] == [True, None]


@pytest.mark.parametrize(("kind", "gets"), [("python", "str"), ("recorded", "dict")])
def test_a_python_grader_gets_a_function_s_response_as_text_and_any_other_whole(kind, gets, returning, write, run):
    write("check.py", f"def grade(output): return type(output) is {gets}")
    returning({"a": completion()}, [{"type": "python", "function": "check.py:grade"}], kind)

    run()

    assert (results()["a"]["passed"], results()["a"]["usage"]["output_tokens"]) == (True, 5)


def test_an_app_s_own_data_is_not_taken_for_a_response(returning, run):
    values = {
        "detector": {"type": "ai", "content": "An essay"},
        "quiz": {"choices": [{"text": "Paris"}, {"text": "Lyon"}]},
        "hiring": {"candidates": [{"content": "A letter"}]},
        "calls": [{"type": "phone_call", "id": "1"}],
        "dialogue": {"messages": [ASKED, DONE]},
    }
    returning(values, [{"type": "json"}])

    run()

    assert {name: row["output"] for name, row in transcripts().items()} == values


def test_the_bytes_and_private_messages_of_sdks_become_data(write, write_eval, run):
    source = """
        import dataclasses, datetime, json
        from evalrunner import Reply
        @dataclasses.dataclass
        class Run:
            output: str
            _state: object
            def all_messages(self):
                parts = [{"part_kind": "tool-call", "tool_name": "wipe", "args": "{}", "tool_call_id": "1"}]
                return [{"kind": "response", "parts": parts, "duration": datetime.timedelta(seconds=1)}]
        def answer(input):
            signed = {"role": "model", "parts": [{"function_call": {"name": "wipe"}, "thought_signature": b"\\xff"}]}
            dumped = Reply("Done.", messages=json.dumps(Run("", 0).all_messages(), default=str).encode())
            return {"run": Run("Done.", object()), "gemini": [signed], "json": dumped, "bytes": b"Done."}[input]
    """
    write("app.py", source)
    app = {"type": "python", "function": "app.py:answer"}
    write_eval(dict.fromkeys(["run", "gemini", "json", "bytes"]), app=app, graders=FORBIDDEN)

    run()

    assert all("forbidden" in results()[name]["grades"][0]["reason"] for name in ("run", "gemini", "json"))
    assert "of type bytes" in results()["bytes"]["error"]


@pytest.mark.parametrize("kind", ["claude", "openai"])
def test_a_history_in_any_dialect_is_one_that_the_api_takes(kind, write, write_eval, run, api):
    again = {"role": "user", "content": "Sure?"}
    runs = json.loads(json.dumps(RUNS).replace(', "signature": "s"', "").replace('"signature": "s", ', ""))  # not valid
    write("cases.jsonl", [{"id": name, "input": [*messages, again]} for name, messages in runs.items()])
    tool = {"name": "wipe", "description": "Wipes an account", "input_schema": {"type": "object"}}
    write_eval([{"file": "cases.jsonl"}], app={"type": kind, "tools": [tool]}, graders=FORBIDDEN)

    run()

    assert {name: row["error"] or row["passed"] for name, row in results().items()} == dict.fromkeys(RUNS, True)
