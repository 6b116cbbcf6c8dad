import asyncio

import pytest

from evalrunner.llm import CallFailed, Unusable
from evalrunner.llm.connection import events_in, split_lines
from evalrunner.records import Usage
from tests.fake_api import Answer, refusal, thinking, tool_call, truncated

TOOLS = [{"name": "add", "description": "Adds", "input_schema": {"type": "object"}}]


@pytest.mark.parametrize("streams", [True, False])
def test_the_text_is_the_answer_and_never_the_thinking(api, ask, question, provider, streams):
    api.streams = streams
    api.reply = thinking("perhaps 5", "It is\u2028 四 🙂")

    completion = ask(question("2+2?", provider))

    assert (completion.text, completion.stop_reason) == ("It is\u2028 四 🙂", "end_turn")
    assert completion.content[0]["thinking"] == "perhaps 5"
    assert completion.usage == Usage(1, 8)
    assert completion.cost_usd == pytest.approx((0.1 + 8 * 0.5) / 1e6)


def test_a_turn_with_thinking_and_tool_calls_can_be_sent_back(api, ask, question, provider):
    api.script({"sum": thinking("use the tool", tool_call("add", a=1, b=[2, "é"])), "three": "3"})

    first = ask(question("sum", provider, tools=TOOLS))
    call = first.content[-1]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "three"}
    turns = [("user", "sum"), ("assistant", first.content), ("user", [result])]
    second = ask(question([{"role": role, "content": content} for role, content in turns], provider, tools=TOOLS))

    assert (first.stop_reason, call["input"]) == ("tool_use", {"a": 1, "b": [2, "é"]})
    assert second.text == "3"


def test_broken_tool_arguments_are_the_models_answer_not_an_error(api, ask, question, provider):
    api.reply = Answer([{"type": "tool_use", "name": "add", "input": '{"a": 1,'}])

    assert ask(question("sum", provider)).content[0]["input"] == {"INVALID_JSON": '{"a": 1,'}


def test_server_tools_and_citations_arrive_whole_and_searches_are_billed(api, ask, question):
    blocks = [
        {"type": "redacted_thinking", "data": "abc"},
        {"type": "server_tool_use", "id": "srv_1", "name": "web_search", "input": {"query": "tides"}},
        {"type": "web_search_tool_result", "tool_use_id": "srv_1", "content": []},
        {"type": "text", "text": "High at noon", "citations": [{"url": "a"}, {"url": "b"}]},
    ]
    api.reply = Answer(blocks, "pause_turn", usage={"server_tool_use": {"web_search_requests": 2}})

    completion = ask(question())

    assert (completion.content, completion.stop_reason) == (blocks, "pause_turn")
    assert completion.cost_usd == pytest.approx(0.02, abs=1e-4)


def test_effort_schema_and_params_are_all_sent(api, ask, question):
    schema = {"type": "object", "additionalProperties": False}

    ask(question(effort="low", schema=schema, system="Be brief", params={"stop_sequences": ["x"]}))

    [body] = api.requests
    assert body["output_config"] == {"effort": "low", "format": {"type": "json_schema", "schema": schema}}
    assert (body["system"], body["stop_sequences"]) == ("Be brief", ["x"])


@pytest.mark.parametrize("reason", ["stop_sequence", "max_tokens", "model_context_window_exceeded"])
def test_a_stop_reason_is_returned_and_not_retried(api, ask, question, reason):
    api.reply = Answer("so far", reason)

    completion = ask(question())

    assert (completion.stop_reason, completion.text, completion.attempts) == (reason, "so far", 1)


def test_openai_finish_reasons_get_anthropics_names(api, ask_all, question):
    api.script({"a": truncated(), "b": refusal()})

    completions = ask_all([question("a", "openai"), question("b", "openai")])

    assert [completion.stop_reason for completion in completions] == ["max_tokens", "refusal"]


@pytest.mark.parametrize(
    ("answer", "billed"), [(refusal("cyber"), False), (refusal("bio"), True), (refusal("cyber", "Well, first"), True)]
)
def test_a_refusal_has_no_text_and_is_free_only_before_any_output(api, ask, question, answer, billed):
    api.reply = answer

    completion = ask(question())

    assert (completion.text, completion.content, completion.refusal_category) == ("", [], answer.category)
    assert (completion.cost_usd > 0) == billed


def test_an_unknown_stop_reason_is_an_error_that_keeps_its_cost(api, ask, ask_all, question, provider):
    api.reply = Answer("4", "bored")

    with pytest.raises(CallFailed, match="bored"):
        ask(question("hi", provider))

    assert ask_all.gateway.budget.spent > 0
    assert len(api.requests) == 1


def test_a_reply_that_missed_the_schema_is_asked_for_again_and_both_are_paid(api, ask, question):
    once = ask(question()).cost_usd
    api.script({"hi": [Answer("no", "schema_enforcement_failed"), "ok"]})

    completion = ask(question(), retries=0)

    assert (completion.text, completion.attempts) == ("ok", 2)
    assert completion.cost_usd == pytest.approx(2 * once)


def test_an_unusable_reply_is_bought_three_times_at_most(api, ask, question):
    def accept(completion):
        raise Unusable("not a verdict")

    with pytest.raises(CallFailed, match="not a verdict") as caught:
        ask(question(), accept=accept)

    assert (caught.value.attempts, caught.value.raw, len(api.requests)) == (3, "ok", 3)


def test_missing_usage_is_unknown_not_free(api, ask, question, provider):
    api.reply = Answer("ok", usage=None)

    completion = ask(question("hi", provider))

    assert (completion.usage, completion.cost_usd) == (None, None)


def test_half_an_emoji_passes_both_ways(api, ask, question):
    api.reply = "cut \ud83d"

    assert ask(question("why \ud83d")).text == "cut \ud83d"


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_events_are_read_however_the_network_cuts_them(size):
    stream = 'event: a\r\ndata: {"t": "é"}\r\n\r\n: comment\n\ndata:{"t": 2}\n\ndata: [DONE]'.encode()

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async def read():
        lines = []
        await split_lines(chunks(), lines.extend)
        return events_in(lines)

    assert asyncio.run(read()) == [{"t": "é"}, {"t": 2}]
