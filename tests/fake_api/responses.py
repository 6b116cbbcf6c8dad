"""OpenAI's Responses and embeddings: what they reject, and a Messages reply recast as a response."""

import base64
import hashlib
import itertools
import struct

from tests.fake_api.answers import Failure, count_tokens, new_id, text_of
from tests.fake_api.messages import arguments_text, halves, words
from tests.fake_api.messages import as_sse as _as_sse
from tests.fake_api.rules import require

FIELDS = {"model", "input", "instructions", "stream", "stream_options", "max_output_tokens", "reasoning", "text"}
FIELDS |= {"tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p", "store", "include", "metadata"}
FIELDS |= {"previous_response_id", "prompt_cache_key", "prompt_cache_retention", "service_tier", "truncation", "user"}
PARTS = {"input_text", "input_image", "input_file"}
INCOMPLETE = {"max_tokens": "max_output_tokens"}


class Stored:
    """What the server remembers of its responses."""

    def __init__(self):
        self.conversations, self.items, self.reasoning_of = {}, {}, {}

    def whole_input(self, body):
        given, previous = body.get("input", []), body.get("previous_response_id")
        if previous and previous not in self.conversations:
            raise Failure(400, f"Previous response with id '{previous}' not found.", code="previous_response_not_found")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else given
        return [*self.conversations.get(previous, ()), *map(self._resolved, items)]

    def _resolved(self, item):
        if item.get("type") != "item_reference":
            return item
        if item["id"] not in self.items:
            raise Failure(404, f"Item with id '{item['id']}' not found.")
        return self.items[item["id"]]

    def keep(self, body, response):
        for before, item in itertools.pairwise(response["output"]):
            if before["type"] == "reasoning":
                self.reasoning_of[item["id"]] = before["id"]
        if body.get("store") is not False:
            self.conversations[response["id"]] = [*self.whole_input(body), *response["output"]]
            self.items |= {item["id"]: item for item in response["output"]}


def _encrypted(id):
    return hashlib.sha256(str(id).encode()).hexdigest()


def _check_options(body):
    asks_for_reasoning = "reasoning.encrypted_content" in (body.get("include") or ())
    require(
        not asks_for_reasoning or body["model"] != "gpt-4-turbo", "Encrypted content is not supported with this model."
    )
    form = (body.get("text") or {}).get("format") or {}
    require(form.get("type") != "json_schema" or {"name", "schema"} <= set(form), "Missing 'text.format.name'.")
    choice = body.get("tool_choice")
    require(not isinstance(choice, dict) or "function" not in choice, "Unknown parameter: 'tool_choice.function'.")


def as_chat(body, stored):
    """Checks the request. Returns it with `messages` too, so that scripts read it as they read the other protocols."""
    for name in body:
        require(name in FIELDS, f"Unknown parameter: '{name}'.")
    require(body.get("model"), "Missing required parameter: 'model'.")
    require((body.get("max_output_tokens") or 16) >= 16, "Invalid 'max_output_tokens': expected a value >= 16")
    for tool in body.get("tools") or ():
        require(tool["type"] != "function" or "name" in tool, "Missing required parameter: 'tools[0].name'.")
    _check_options(body)
    messages = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    unanswered, seen = set(), set()
    for item in stored.whole_input(body):
        match item.get("type", "message"):
            case "message":
                require(item["role"] in ("system", "developer", "user", "assistant"), "Invalid role")
                allowed = {"output_text", "refusal"} if item["role"] == "assistant" else PARTS
                for part in item["content"] if isinstance(item["content"], list) else ():
                    require(part["type"] in allowed, f"Invalid value: '{part['type']}'.")
                messages.append({"role": item["role"].replace("developer", "system"), "content": item["content"]})
            case "function_call":
                require(isinstance(item["arguments"], str), "arguments must be a string")
                unanswered.add(item["call_id"])
                needed = stored.reasoning_of.get(item.get("id"))
                require(not needed or needed in seen, f"{item.get('id')} was provided without its 'reasoning' item")
            case "function_call_output":
                require(item["call_id"] in unanswered, f"No tool call found for call_id {item['call_id']}.")
                unanswered.remove(item["call_id"])
                messages.append({"role": "tool", "content": item["output"]})
            case "reasoning":
                seen.add(item.get("id"))
                if body.get("store") is False and item.get("encrypted_content") != _encrypted(item.get("id")):
                    raise Failure(
                        404, f"Item '{item.get('id')}' not found. Items are not persisted when `store` is false."
                    )
            case kind:
                require(kind == "web_search_call", f"Invalid value: '{kind}'.")
    require(not unanswered, f"No tool output found for function call {min(unanswered, default='')}.")
    require(messages, "Missing required parameter: 'input'.")
    return body | {"messages": messages}


def _item(block, is_refusal):
    if block["type"] == "thinking":
        summary = [{"type": "summary_text", "text": block["thinking"]}]
        return {
            "id": (id := new_id("rs")),
            "type": "reasoning",
            "summary": summary,
            "encrypted_content": _encrypted(id),
        }
    if block["type"] == "server_tool_use":
        return {"id": new_id("ws"), "type": "web_search_call", "status": "completed", "action": block["input"]}
    if block["type"] == "tool_use":
        call = {"call_id": block["id"], "name": block["name"], "arguments": arguments_text(block)}
        return {"id": new_id("fc"), "type": "function_call", "status": "completed"} | call
    text = {"type": "output_text", "text": block["text"], "annotations": []}
    part = {"type": "refusal", "refusal": block["text"]} if is_refusal else text
    return {"id": new_id("msg"), "type": "message", "role": "assistant", "status": "completed", "content": [part]}


def _usage(usage):
    cached = usage.get("cache_read_input_tokens", 0)
    prompt, output = usage["input_tokens"] + cached, usage["output_tokens"]
    details = {"input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output} | details


def response_of(message, body):
    reason, is_refusal = INCOMPLETE.get(message["stop_reason"]), message["stop_reason"] == "refusal"
    blocks = message["content"] or [{"type": "text", "text": ""}]
    return {
        "id": new_id("resp"),
        "object": "response",
        "created_at": 1,
        "model": message["model"],
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": reason and {"reason": reason},
        "output": [_item(block, is_refusal) for block in blocks],
        "parallel_tool_calls": True,
        "previous_response_id": body.get("previous_response_id"),
        "tool_choice": "auto",
        "tools": body.get("tools") or [],
        "usage": message["usage"] and _usage(message["usage"]),
    }


def events_of(response):
    numbers = itertools.count()
    for kind, fields in _events(response):
        yield {"type": f"response.{kind}", "sequence_number": next(numbers)} | fields


def _events(response):
    opening = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {name: type(item[name])() for name in ("content", "arguments", "summary") if name in item}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if item["type"] == "function_call":
            for piece in halves(item["arguments"]):
                yield "function_call_arguments.delta", place | {"delta": piece}
            yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
        for part in item.get("content", ()):
            field, at = "refusal" if "refusal" in part else "text", place | {"content_index": 0}
            yield "content_part.added", at | {"part": part | {field: ""}}
            for word in words(part[field]):
                yield f"{part['type']}.delta", at | {"delta": word, "logprobs": []}
            yield f"{part['type']}.done", at | {field: part[field], "logprobs": []}
            yield "content_part.done", at | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response["status"], {"response": response}


def as_sse(event):
    if error := event.get("error"):
        event = {"type": "error", "code": "server_error", "message": error["message"], "param": None}
    return _as_sse(event)


def embeddings_of(body):
    """Texts that share words get vectors that are close."""
    for name in body:
        require(name in ("model", "input", "encoding_format", "dimensions", "user"), f"Unknown parameter: '{name}'.")
    require(body.get("model") and body.get("input"), "model and input are required")
    given = body["input"]
    texts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    require(all(texts) and len(texts) <= 2048, "'$.input' is invalid.")
    data = []
    for index, text in enumerate(texts):
        vector = [0.0] * (body.get("dimensions") or 64)
        for word in text.lower().split() if isinstance(text, str) else map(str, text):
            vector[int.from_bytes(hashlib.sha256(word.encode()).digest()[:4]) % len(vector)] += 1
        length = sum(x * x for x in vector) ** 0.5 or 1
        vector = [x / length for x in vector]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    tokens = sum(count_tokens(text_of(text)) if isinstance(text, str) else len(text) for text in texts)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}
