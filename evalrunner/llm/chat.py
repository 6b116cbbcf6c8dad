"""OpenAI's chat completions protocol: requests translated from Anthropic's format."""

import json
from collections.abc import Iterator
from typing import Any

from evalrunner.llm.calls import CallFailed, Request
from evalrunner.llm.chat_reader import ChatReader
from evalrunner.records import Json


class Chat:
    """Servers differ in small ways, and this learns one model's ways from its complaints."""

    path = "/chat/completions"

    def __init__(self, host: str) -> None:
        # OpenAI refuses the old name for its reasoning models. Other servers may ignore the new one, and say nothing.
        is_openai = host.endswith((".openai.com", ".azure.com"))
        self._limit_names = ["max_completion_tokens", "max_tokens"][:: 1 if is_openai else -1]
        self._asks_for_usage = True
        self._reasoning_fields: set[str] = set()  # those in which this server has sent its reasoning

    def body(self, request: Request) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            messages += self._translate(message)
        body: Json = {"model": request.model, "messages": messages, self._limit_names[0]: request.max_tokens}
        if self._asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        if request.effort:
            body["reasoning_effort"] = request.effort
        if request.schema:
            schema = {"name": "answer", "schema": request.schema, "strict": _is_strict(request.schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body | request.params

    def reader(self, request: Request) -> ChatReader:
        return ChatReader(request, self._reasoning_fields)

    def adapt(self, body: Json, complaint: str) -> bool:
        """Whether the next body will differ from the rejected one. Each change is made once."""
        about_a_name = any(word in complaint.lower() for word in ("unsupported", "unknown", "unrecog", "extra"))
        limit = self._limit_names[0]
        if about_a_name and limit in body and limit in complaint and len(self._limit_names) > 1:
            del self._limit_names[0]
        if "stream_options" in complaint and self._asks_for_usage:
            self._asks_for_usage = False
        stale_usage = body.get("stream_options") == {"include_usage": True} and not self._asks_for_usage
        return self._limit_names[0] not in body or stale_usage

    def _translate(self, message: Json) -> Iterator[Json]:
        content = message["content"]
        if isinstance(content, str):
            yield {"role": message["role"], "content": content}
        elif message["role"] == "assistant":
            yield self._assistant(content)
        else:
            yield from _user(content)

    def _assistant(self, blocks: list[Json]) -> Json:
        calls = [_tool_call(block) for block in blocks if block["type"] == "tool_use"]
        if not calls:
            return {"role": "assistant", "content": _joined(blocks, "text")}
        # Some servers want their reasoning back while a tool loop lasts.
        reasoning = dict.fromkeys(self._reasoning_fields, _joined(blocks, "thinking"))
        return {"role": "assistant", "content": _joined(blocks, "text") or None, "tool_calls": calls, **reasoning}


def _user(blocks: list[Json]) -> Iterator[Json]:
    """Each tool result is a message of its own, and holds only text. The rest follows as one user message."""
    rest = []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        result = block.get("content") or ""
        if not isinstance(result, str):
            rest += [part for part in result if part["type"] != "text"]
            result = _joined(result, "text", "\n")
        text = f"Error: {result}" if block.get("is_error") else result
        yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
    if rest:
        parts = [_part(block) for block in rest]
        all_text = all(part["type"] == "text" for part in parts)  # not every server takes a list
        yield {"role": "user", "content": _joined(parts, "text", "\n\n") if all_text else parts}


def _part(block: Json) -> Json:
    match block:
        case {"type": "text", "text": text} | {"type": "document", "source": {"type": "text", "data": text}}:
            return {"type": "text", "text": text}
        case {"type": "image", "source": {"type": "url", "url": url}}:
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"type": "base64"} as source}:
            return {"type": "image_url", "image_url": {"url": _data_url(source)}}
        case {"type": "document", "source": {"type": "base64"} as source}:
            return {"type": "file", "file": {"filename": "document.pdf", "file_data": _data_url(source)}}
    raise CallFailed(f"an OpenAI-compatible server cannot be sent this {block['type']} block")


def _data_url(source: Json) -> str:
    return f"data:{source['media_type']};base64,{source['data']}"


def _joined(blocks: list[Json], kind: str, between: str = "") -> str:
    return between.join(block[kind] for block in blocks if block["type"] == kind)


def _tool_call(block: Json) -> Json:
    function = {"name": block["name"], "arguments": json.dumps(block["input"], ensure_ascii=False)}
    return {"id": block["id"], "type": "function", "function": function}


def _tool(tool: Json) -> Json:
    if "input_schema" not in tool:  # a server tool, defined in the server's own terms
        return tool
    function = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def _is_strict(schema: Any) -> bool:
    """OpenAI enforces a schema only if its objects are closed and all of their properties are required."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object":
        optional = set(schema.get("properties", ())) - set(schema.get("required", ()))
        if optional or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_strict, schema.values()))
