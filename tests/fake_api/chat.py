"""OpenAI's chat completions: what they reject, and a Messages reply recast as one."""

import json

from tests.fake_api import vendors
from tests.fake_api.answers import count_tokens, text_of
from tests.fake_api.messages import arguments_text, halves, words
from tests.fake_api.rules import require

FIELDS = {"model", "messages", "stream", "stream_options", "max_tokens", "max_completion_tokens", "reasoning_effort"}
FIELDS |= {"tools", "tool_choice", "parallel_tool_calls", "response_format", "temperature", "top_p", "seed", "stop"}
FIELDS |= {"service_tier", "n", "user", "store", "metadata", "prompt_cache_key"}
MESSAGE_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "reasoning_content", "name", "refusal"}
PART_FIELDS = {"text": {"type", "text"}, "image_url": {"type", "image_url"}, "file": {"type", "file"}}
FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


def check_request(body, unknown_fields):
    for name in body:
        require(name in FIELDS and name not in unknown_fields, f"Unsupported parameter: '{name}'")
    require(body.get("model") and body.get("messages"), "model and messages are required")
    require(body.get("stream") or "stream_options" not in body, "stream_options is only allowed with stream")
    for tool in body.get("tools", ()):
        require(tool.get("type") == "function" and "name" in tool["function"], "tools: each must be a function")
    if body.get("response_format", {}).get("type") == "json_schema":
        require({"name", "schema"} <= set(body["response_format"]["json_schema"]), "json_schema needs name and schema")
    unanswered = set()
    for message in vendors.check_request(body):
        require(set(message) <= MESSAGE_FIELDS, f"Unknown fields in a message: {sorted(message)}")
        require(message["role"] in ("system", "developer", "user", "assistant", "tool"), "Invalid role")
        require(message.get("content") is not None or message.get("tool_calls"), "content is required")
        for part in message["content"] if isinstance(message.get("content"), list) else ():
            require(set(part) == PART_FIELDS.get(part["type"]), f"Invalid content part: {part['type']}")
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "A tool message must answer a preceding tool call")
            unanswered.remove(message["tool_call_id"])
        else:
            require(not unanswered, "Each tool call must be followed by a tool message")
            unanswered = {call["id"] for call in message.get("tool_calls", ())}
            for call in message.get("tool_calls", ()):
                require(isinstance(call["function"]["arguments"], str), "arguments must be a string")
    require(not unanswered, "Each tool call must be followed by a tool message")


def prompt_usage(body):
    return {"input_tokens": sum(count_tokens(text_of(message.get("content"))) for message in body["messages"])}


def _usage(usage):
    cached = usage.get("cache_read_input_tokens", 0)
    prompt, output = usage["input_tokens"] + cached, usage["output_tokens"]
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


def _parts(message):
    def joined(kind):
        return "".join(block[kind] for block in message["content"] if block["type"] == kind)

    calls = [
        {"id": block["id"], "type": "function", "function": {"name": block["name"], "arguments": arguments_text(block)}}
        for block in message["content"]
        if block["type"] == "tool_use"
    ]
    calls = vendors.signed(message["model"], calls)
    return joined("thinking"), joined("text"), calls, FINISH_REASONS.get(message["stop_reason"], message["stop_reason"])


def completion_of(message):
    reasoning, text, calls, finish = _parts(message)
    said = {"role": "assistant", "content": text, "reasoning_content": reasoning or None, "tool_calls": calls or None}
    choices = [{"index": 0, "message": said, "finish_reason": finish}]
    usage = message["usage"] and _usage(message["usage"])
    head = {"id": message["id"], "object": "chat.completion", "created": 0, "model": message["model"]}
    return head | {"choices": choices, "usage": usage}


def chunks_of(message, body):
    reasoning, text, calls, finish = _parts(message)
    head = {"id": message["id"], "object": "chat.completion.chunk", "created": 0, "model": message["model"]}
    deltas = [{"role": "assistant", "content": ""}]
    deltas += vendors.reasoning_deltas(message["model"], reasoning)
    deltas += [{"content": word} for word in words(text)]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        for piece in halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    if message["usage"] and body.get("stream_options", {}).get("include_usage"):
        yield head | {"choices": [], "usage": _usage(message["usage"])}
    yield "[DONE]"


def as_sse(chunk):
    return f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n".encode()
