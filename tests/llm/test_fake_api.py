"""Other tests lean on the fake's strictness, and on its speaking what the SDKs expect."""

import anthropic
import openai
import pytest

from tests.fake_api import thinking, tool_call

HI = {"role": "user", "content": "hi"}
CALL = {"type": "tool_use", "id": "t1", "name": "add", "input": {}}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}
BODY = {"model": "claude-opus-5-6", "max_tokens": 9, "messages": [HI]}


def said(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def schema(**keywords):
    return {"output_config": {"format": {"type": "json_schema", "schema": keywords}}}


def test_it_rejects_what_the_api_rejects(api):
    faults = {
        "temperature": {"temperature": 0},
        "prefill": {"messages": [HI, {"role": "assistant", "content": "{"}]},
        "effort": {"model": "claude-haiku-4-5", "output_config": {"effort": "low"}},
        "maximum": schema(type="integer", maximum=5),
        "additionalProperties": schema(type="object"),
        "tool_result": {"messages": [HI, said(CALL), HI]},
        "signature": {"messages": [HI, said({"type": "thinking", "thinking": "", "signature": "made up"}), HI]},
        "maximum of 4": {"system": [MARKED] * 5},
        "non-whitespace": {"messages": [{"role": "user", "content": [{"type": "text", "text": ""}]}]},
    }
    with anthropic.Anthropic(max_retries=0) as client:
        for complaint, fault in faults.items():
            with pytest.raises(anthropic.BadRequestError, match=complaint):
                client.post("/v1/messages", cast_to=object, body=BODY | fault)
        with pytest.raises(anthropic.BadRequestError, match="custom_id"):
            client.messages.batches.create(requests=[{"custom_id": "a/b", "params": BODY}])


def test_the_sdks_own_helpers_read_its_streams_and_batches(api):
    api.reply = thinking("let me add", tool_call("add", a=1))

    with anthropic.Anthropic(max_retries=0) as client:
        with client.messages.stream(**BODY) as stream:
            thought, call = stream.get_final_message().content
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": "1"}]}
        with pytest.raises(anthropic.BadRequestError, match="thinking block is missing"):
            client.messages.create(**BODY | {"messages": [HI, said(call), result]})
        batch = client.messages.batches.create(requests=[{"custom_id": "a", "params": BODY}])
        [line] = client.messages.batches.results(batch.id)
    with openai.OpenAI(max_retries=0) as client, client.chat.completions.stream(**BODY) as stream:
        [function] = stream.get_final_completion().choices[0].message.tool_calls

    assert (thought.thinking, call.input) == ("let me add", {"a": 1})
    assert line.result.message.stop_reason == "tool_use"
    assert function.function.arguments == '{"a": 1}'
