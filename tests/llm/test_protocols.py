"""What goes on the wire in each protocol: Responses, data that must go back, and servers without schemas."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from evalrunner.errors import FatalError
from evalrunner.llm import CallFailed, Endpoint, Request, connection
from evalrunner.llm.chat import Chat, ChatReader
from evalrunner.llm.connection import to_json
from evalrunner.llm.models import api_for, api_problems
from evalrunner.llm.relay.protocols import Recording
from evalrunner.llm.responses import Responses
from evalrunner.llm.structured import decode_reply, object_schema
from evalrunner.records import Usage
from evalrunner.store import digest
from tests.fake_api import (
    KEY,
    Answer,
    Failure,
    error_event,
    fitting_reply,
    http_error,
    refusal,
    system_text,
    thinking,
    tool_call,
    truncated,
)
from tests.reading import results, transcripts

RESPONSES = Endpoint("openai", api="responses")
LOOKUP = {"name": "lookup", "result": "Found: 42"}
SCHEMA = object_schema({"holds": {"type": "boolean"}})
VERDICT = {"claim_1": {"evidence": "42", "holds": True}}
SIGNERS = {
    "responses": {"model": "gpt-5.6", "api": "responses"},
    "gemini": {"model": "gemini-3-pro"},
    "openrouter": {"model": "anthropic/claude-opus-5-6"},
    "deepseek": {"model": "deepseek-v4-pro"},
    "mistral": {"model": "magistral-medium"},
    "claude": {"model": "claude-opus-5-6", "type": "claude"},
}


def test_what_a_server_returns_goes_back_to_it_even_after_resuming(api, write, run):
    def first_turn(body):
        code = [{"type": "server_tool_use", "name": "code_execution", "input": {}}, {"type": "text", "text": "\n\n"}]
        own = code if body["model"].startswith("claude") else []
        return thinking("I need to look it up up.", [*own, *tool_call("lookup").content])

    cases = [{"input": "Find it", "turns": ["Sure?"], "expected": "42"}]
    app = {"type": "openai", "tools": [LOOKUP]}
    write(
        "eval.yaml",
        {
            "name": "t",
            "cases": cases,
            "app": app,
            "variants": SIGNERS,
            "graders": [{"type": "exact"}],
            "limits": {"retries": 0},
        },
    )
    api.script({"Find it": first_turn, "Found": thinking("Got it.", "It is 42."), "Sure?": http_error(500)})
    assert run().exit_code == 3
    api.script({"Sure?": "42"})
    api.requests.clear()

    result = run("--resume")

    assert (result.exit_code, api.stats.rejected) == (0, 0), result.output
    last = {body["model"]: body for body in api.requests}
    assert len(api.requests) == len(last) == len(SIGNERS)  # the earlier calls were replayed
    turns = {model: [m for m in body.get("messages", ()) if m["role"] == "assistant"] for model, body in last.items()}
    assert [turn["reasoning_content"] for turn in turns["deepseek-v4-pro"]] == ["I need to look it up up.", "Got it."]
    assert turns["anthropic/claude-opus-5-6"][0]["reasoning_details"][0]["text"] == "I need to look it up up."
    assert turns["magistral-medium"][1]["content"][0]["thinking"] == [{"type": "text", "text": "Got it."}]
    kinds = [item.get("type") for item in last["gpt-5.6"]["input"]]
    assert kinds == [None, "reasoning", "function_call", "function_call_output", "reasoning", "message", None]
    assert last["gpt-5.6"]["store"] is False
    stored = Path("out/transcripts.jsonl").read_text(encoding="utf-8").splitlines()[-len(SIGNERS) :]
    assert all("I need to look it up up." in line and "Sure?" in line for line in stored)
    assert not any(word in line for line in stored for word in ("opaque", "encrypted", "extra_content"))


def test_an_unknown_field_goes_back_whole_until_the_server_refuses_it(question):
    sealed = [{"type": "sealed", "index": 0, "data": data} for data in ("one", "two")]
    deltas = [
        {"content": "4", "channel": "final", "seal": {"value": "ab"}, "marks": sealed[:1]},
        {"content": "2", "channel": "final", "seal": {"value": "cd"}, "marks": sealed[1:]},
    ]
    recording, reader, chat = Recording(), ChatReader(question()), Chat("localhost")
    for choice in [*({"delta": delta} for delta in deltas), {"finish_reason": "stop"}]:
        recording.add({"choices": [choice]})  # the relay must not lose it either
    for event in recording.events:
        reader.add(event)
    request = question([reader.message() | {"role": "assistant"}])

    body = chat.body(request)

    turn = {"role": "assistant", "content": "42", "seal": {"value": "abcd"}, "marks": sealed}
    assert body["messages"] == [turn | {"channel": "final"}]
    assert chat.adapt(body, "'messages.0': property 'channel' is unsupported")
    assert chat.body(request)["messages"] == [turn]


def test_a_logged_history_is_fit_to_send_under_a_new_system_prompt(api, write, run):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "of the old system prompt"}
    said = {"role": "assistant", "content": [thought, {"type": "text", "text": " "}, {"type": "text", "text": "Hi."}]}
    history = [{"role": "user", "content": "Hello"}, said, {"role": "user", "content": "Well?"}]
    history.append({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "lookup", "input": {}}]})
    history.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "42"}]})
    strict = LOOKUP | {"strict": True, "input_schema": SCHEMA}
    variants = {name: SIGNERS[name] for name in ("claude", "deepseek", "gemini", "responses")}
    app = {"type": "openai", "system": "New.", "tools": [strict]}
    cases = [{"input": history, "expected": "ok"}]
    write("eval.yaml", {"name": "t", "cases": cases, "app": app, "variants": variants, "graders": [{"type": "exact"}]})

    result = run()

    assert result.exit_code == 0, result.output
    assert all(body["tools"][0].get("function", body["tools"][0])["strict"] for body in api.requests)


def test_responses_is_the_default_at_openai_unless_only_chat_can_do_it(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    request = Request(Endpoint("openai"), "gpt-5.6", ())
    assert api_for(request) == api_for(replace(request, params={"temperature": 0})) == "responses"
    assert api_for(replace(request, endpoint=Endpoint("openai", "https://eu.api.openai.com/v1"))) == "responses"
    for change in (
        {"params": {"seed": 1}},
        {"max_tokens": 5},
        {"model": "gpt-4o-search-preview"},
        {"endpoint": Endpoint("openai", "http://127.0.0.1:8080/v1")},
        {"endpoint": Endpoint("openai", api="chat")},
    ):
        assert api_for(replace(request, **change)) == "chat", change
    assert "set `api: chat`" in next(api_problems(RESPONSES, "gpt-5.6", None, {"stop": ["\n"]}))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1")
    assert api_for(request) == "chat"


def test_an_openai_model_is_refused_at_anthropics_api_but_not_at_a_gateway(write_eval, evalrunner, api, monkeypatch):
    judge = {"type": "judge", "model": "gpt-4o", "rubric": ["It is polite"]}
    path = write_eval([{"input": "Hello"}], graders=[judge])
    assert evalrunner("check", path).exit_code == 0

    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    refused = evalrunner("check", path)

    assert refused.exit_code == 2
    assert "set `provider: openai`" in refused.stderr


def test_an_app_and_a_proposer_at_openais_own_address_speak_responses(api, write, write_eval, evalrunner, monkeypatch):
    def open_at_the_fake(endpoint, open_client=connection.open_client):
        sdk, client = open_client(endpoint)
        client.base_url = f"{api.url}/v1"
        return sdk, client

    def reply(body):
        if "text" not in body:
            return "ok" if "Say ok" in body["instructions"] else "no"
        edit = {"path": "prompt.md", "old": "Answer.", "new": "Say ok."}
        is_sorting = "cases" in body["text"]["format"]["schema"]["properties"]
        return {"cases": []} if is_sorting else {"root_cause": "Vague", "change": "Be clear", "edits": [edit]}

    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setattr(connection, "open_client", open_at_the_fake)
    api.reply = reply
    write("prompt.md", "Answer.")
    cases = dict.fromkeys(["lamp", "sofa", "clock", "desk", "vase", "radio", "tent", "drum", "kite", "oven"], "ok")
    write_eval(cases, app={"type": "openai", "system": {"file": "prompt.md"}}, models=["gpt-5-mini"])
    proposer = {"type": "openai", "model": "gpt-5.6"}
    write(
        "hillclimb.yaml", {"eval": "eval.yaml", "targets": [{"file": "prompt.md"}], "proposer": proposer, "rounds": 1}
    )

    result = evalrunner("hillclimb", "hillclimb.yaml", "--out", "out")

    assert all("input" in body for body in api.requests)
    assert any(body["instructions"] == "Say ok." for body in api.requests), result.output


def test_an_address_that_names_responses_gets_it(api, ask, question):
    ask(question(model="gpt-5", endpoint=Endpoint("openai", f"{api.keyless_url}/v1/responses?preview=1")))

    assert "input" in api.requests[0]


def test_an_unset_api_leaves_the_names_of_stored_calls_and_batches_alone():
    released = {"provider": "claude", "base_url": None, "api_key_env": None, "platform": None}

    assert (digest(Endpoint.of({})), to_json(Endpoint.of({}))) == (digest(released), to_json(released))


def test_a_request_and_its_params_for_chat_are_translated(api, ask_all, question):
    content = [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QQ=="}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "Qg=="}},
    ]
    params = {
        "response_format": {"type": "json_schema", "json_schema": {"name": "mine", "schema": SCHEMA}},
        "tool_choice": {"type": "function", "function": {"name": "lookup"}},
        "verbosity": "low",
        "reasoning": {"summary": "auto"},
    }
    tools = [{"name": "lookup", "input_schema": SCHEMA}]
    request = question([{"role": "user", "content": content}], endpoint=RESPONSES, model="gpt-4-turbo", params=params)

    completions = ask_all([replace(request, tools=tools, effort="low")] * 2, in_turn=True, retries=0)

    assert ([completion.text for completion in completions], api.stats.rejected) == (["ok"] * 2, 1)  # for `include`
    body = api.requests[-1]
    image, pdf = body["input"][0]["content"]
    assert (image["image_url"], pdf["file_data"]) == ("data:image/png;base64,QQ==", "data:application/pdf;base64,Qg==")
    assert body["text"] == {"verbosity": "low", "format": {"type": "json_schema", "name": "mine", "schema": SCHEMA}}
    assert body["reasoning"] == {"summary": "auto", "effort": "low"}
    assert body["tools"] == [{"type": "function", "name": "lookup", "parameters": SCHEMA, "strict": False}]


def test_each_way_that_a_response_ends(api, ask_all, question):
    search = {"type": "server_tool_use", "name": "web_search", "input": {"query": "it"}}
    script = {
        "cut": truncated("It"),
        "completed at the limit": Answer("It", usage={"output_tokens": 50}),
        "refused": refusal(partial="No."),
        "searched": Answer([search, {"type": "text", "text": "42"}]),
        "broken": Answer([{"type": "tool_use", "name": "lookup", "input": "{"}]),
        "priced": [
            error_event(500),
            Answer(usage={"input_tokens": 2, "cache_read_input_tokens": 8, "output_tokens": 9}),
        ],
    }
    api.script(script)

    cut, at_limit, refused, searched, broken, priced = ask_all(
        [question(text, endpoint=RESPONSES, model="gpt-5", max_tokens=50) for text in script]
    )

    assert (cut.stop_reason, at_limit.stop_reason) == ("max_tokens", "max_tokens")
    assert (refused.stop_reason, refused.text) == ("refusal", "No.")
    assert (searched.stop_reason, searched.content[0]["type"]) == ("end_turn", "server_tool_use")
    assert searched.cost_usd > 0.01 > priced.cost_usd  # a search costs a cent
    assert (broken.stop_reason, broken.content[0]["input"]) == ("tool_use", {"INVALID_JSON": "{"})
    assert (priced.usage, priced.attempts) == (Usage(2, 9, 8), 2)


@pytest.mark.parametrize(("code", "kind"), [("invalid_image", CallFailed), ("insufficient_quota", FatalError)])
def test_a_failed_response_is_not_retried_if_that_cannot_help(question, code, kind):
    reader = Responses("localhost").reader(question())
    reader.add({"type": "response.failed", "response": {"status": "failed", "error": {"code": code, "message": "No"}}})

    with pytest.raises(kind):
        reader.message()


def test_a_model_that_takes_tools_only_on_responses_stops_the_run_with_the_fix(api, ask, question):
    with pytest.raises(FatalError, match="set `api: responses`"):
        ask(question("hi", "openai", model="gpt-5.6", tools=[{"name": "lookup", "input_schema": SCHEMA}]))


def test_the_judge_the_simulated_user_and_triage_speak_responses(api, write_eval, run, evalrunner):
    role = {"provider": "openai", "api": "responses", "model": "gpt-5.6"}
    judge = {"type": "judge", "rubric": ["It is 42"]} | role
    write_eval({"Find it": "42"}, graders=[judge], user={"goal": "Leave"} | role, grade_twice=0)
    api.reply = lambda body: "42" if "input" not in body else VERDICT if "text" in body else "[END]"

    assert run().exit_code == 0

    assert (results()["Find it"]["score"], transcripts()["Find it"]["output"]) == (1, "42")
    assert ["input" in body for body in api.requests] == [False, True, True]
    assert api.requests[-1]["text"]["format"]["strict"] is True

    api.reply = "41"
    write_eval({"Find it": "42"})
    run(out="failing")
    api.reply = lambda body: fitting_reply({"output_config": body["text"]})
    evalrunner("triage", "failing", "--model", "gpt-5", "--api", "responses")

    assert "input" in api.requests[-1]


@pytest.mark.parametrize("server", ["deepseek", "vertex", "one that ignores it"])
def test_a_server_without_schemas_is_found_out_once_and_then_gets_them_in_the_prompt(
    api, ask_all, question, monkeypatch, server
):
    for name, value in {"CLOUD_ML_REGION": "global", "ANTHROPIC_VERTEX_PROJECT_ID": "p", "TOKEN": KEY}.items():
        monkeypatch.setenv(name, value)
    where = {
        "deepseek": {"endpoint": Endpoint("openai"), "model": "deepseek-v4-pro"},
        "vertex": {"endpoint": Endpoint("claude", f"{api.url}/v1", "TOKEN", "vertex")},
    }.get(server, {})
    api.reply = lambda body: {"holds": True} if json.dumps(SCHEMA) in system_text(body) else "It holds."
    requests = [question(system="Judge.", schema=SCHEMA, **where)] * 6

    completions = ask_all(requests, accept=partial(decode_reply, kind=dict), concurrency=1, retries=0)

    assert [completion.text for completion in completions] == ['{"holds": true}'] * 6
    assert sum(completion.attempts for completion in completions) == 7


@pytest.mark.parametrize("where", ["openrouter", "a batch"])
def test_a_rejected_schema_is_seen_wherever_the_error_is_wrapped(api, ask, question, tmp_path, where):
    wrapped = {"code": 400, "message": "Provider returned error", "metadata": {"raw": "json_schema is not supported"}}
    provider, failure, folder = {
        "openrouter": ("openai", Failure(400, whole={"error": wrapped}), None),
        "a batch": ("claude", http_error(400, "The compiled grammar is too large"), tmp_path),
    }[where]
    api.reply = lambda body: {"holds": True} if json.dumps(SCHEMA) in system_text(body) else failure

    completion = ask(question("hi", provider, schema=SCHEMA, batch_id="a"), batch_folder=folder, retries=0)

    assert (completion.text, len(api.requests), len(api.batches)) == ('{"holds": true}', 2, 2 if folder else 0)
