"""OpenAI's Responses protocol: requests from Anthropic's format, and its items and replies back into it.

Our calls are stateless. The server stores nothing, and each turn's items go back to it as they came.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from evalrunner.cases import to_anthropic
from evalrunner.cases.blocks import read_content, read_part, thinking
from evalrunner.llm.calls import Request, estimate_tokens, guess_usage
from evalrunner.llm.chat import (
    chat_part,
    chat_tool,
    function_of,
    named_schema,
    split_results,
    split_thinking,
    usage_from_openai,
)
from evalrunner.llm.claude import tool_input
from evalrunner.llm.failures import Transient, failure_of
from evalrunner.llm.opaque import opaque_of
from evalrunner.records import Json

_ENCRYPTED = "reasoning.encrypted_content"


def messages_of(items: Sequence[Json]) -> list[Json]:
    """A reference to an item that the provider keeps has no content, and is left out."""
    return to_anthropic([item for item in items if item.get("type") != "item_reference" and item.keys() != {"id"}])


class ResponseReader:
    """The last event of a stream repeats the whole response. The others matter only if it breaks off."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._response: Json = {}
        self._items: list[Json] = []
        self._pieces: list[str] = []

    def add(self, event: Json) -> None:
        if isinstance(piece := event.get("delta"), str):
            self._pieces.append(piece)
        elif event.get("type") == "response.output_item.done":
            self._items.append(event["item"])
        elif event.get("type") == "error":
            self._response |= {"status": "failed", "error": event}
        elif "response" in event or "output" in event:
            self._response = dict(event.get("response", event))

    @property
    def is_complete(self) -> bool:
        return bool(self._response) and self._response.get("status", "completed") in ("completed", "incomplete")

    def message(self) -> Json:
        response = self._response
        if not self.is_complete:
            raise Transient((response.get("error") or {}).get("message") or "the reply ended before it was complete")
        return {
            "id": response.get("id"),
            "model": response.get("model"),
            "content": self._content(),
            "stop_reason": self._stop_reason(),
            "usage": self._usage(),
        }

    @property
    def _output(self) -> list[Json]:
        return self._response.get("output") or self._items

    def _content(self) -> list[Json]:
        return [block for turn in messages_of(self._output) for block in read_content(turn["content"])]

    def _stop_reason(self) -> str:
        response = self._response
        if response.get("status") == "incomplete":
            is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
            return "refusal" if is_filtered else "max_tokens"
        if (response.get("usage") or {}).get("output_tokens") == self._request.max_tokens:
            return "max_tokens"  # llama.cpp calls a reply that it cut off "completed"
        if any(part.get("type") == "refusal" for item in self._output for part in item.get("content") or ()):
            return "refusal"
        return "tool_use" if _awaits_result(self._output) else "end_turn"

    def usage_so_far(self) -> Json | None:
        """What a reply that broke off has cost. The counts come only at the end, so we estimate them."""
        if (usage := self._usage()) or self._response.keys() <= {"status", "error"}:
            return usage
        written = estimate_tokens("".join(self._pieces))
        return {"input_tokens": guess_usage(self._request).input_tokens, "output_tokens": written}

    def _usage(self) -> Json | None:
        usage = self._response.get("usage") or {}
        prompt = {
            "prompt_tokens": usage.get("input_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
        }
        # The output includes the reasoning tokens.
        output = {"completion_tokens": usage.get("output_tokens"), "total_tokens": usage.get("total_tokens")}
        counts = usage_from_openai(prompt | output)
        actions = [item.get("action") or {} for item in self._output if item.get("type") == "web_search_call"]
        searches = sum(action.get("type", "search") == "search" for action in actions)  # opening a page is not one
        return counts | {"server_tool_use": {"web_search_requests": searches}} if counts and searches else counts


def _awaits_result(items: Sequence[Json]) -> bool:
    """A tool that the server runs has no `call_id`, or has its result in the same reply."""
    ids = [item["call_id"] for item in items if item.get("call_id")]
    return any(ids.count(id) == 1 for id in ids) or any(item.get("type") == "mcp_approval_request" for item in items)


class _OwnReader(ResponseReader):
    """For our own calls, where the reply is acted on and not only recorded."""

    def __init__(self, request: Request, host: str) -> None:
        super().__init__(request)
        self._host = host

    def message(self) -> Json:
        if error := self._response.get("error"):
            raise failure_of(error, self._host)
        message = super().message()
        if (self._response.get("incomplete_details") or {}).get("reason") == "content_filter":
            return message | {"content": []}  # what was written before the filter stopped it is not an answer
        return message | {"opaque": {"responses": self._output}}

    def _content(self) -> list[Json]:
        has_final = any(item.get("phase") == "final_answer" for item in self._output)
        return [block for item in self._output for block in _own_blocks(item, has_final)]


def _own_blocks(item: Json, has_final: bool) -> Iterator[Json]:
    if item["type"] == "function_call":
        yield {"type": "tool_use", "id": item["call_id"], "name": item["name"], "input": tool_input(item["arguments"])}
    elif item["type"] == "message":
        inline, text = split_thinking("".join(block.get("text", "") for block in read_content(item["content"])))
        if inline:
            yield thinking(inline)
        is_aside = has_final and item.get("phase") == "commentary"
        yield thinking(text) if is_aside else {"type": "text", "text": text}
    else:
        # The server has run any other tool itself, so the app must not.
        kinds = {"tool_use": "server_tool_use", "tool_result": "hosted_tool_result"}
        yield from (block | {"type": kinds.get(block["type"], block["type"])} for block in read_part(item))


class Responses:
    """Builds one model's requests."""

    path = "/responses"

    def __init__(self, host: str) -> None:
        self._host = host
        self._asks_for_reasoning = True

    def body(self, request: Request) -> Json:
        items = [item for message in request.messages for item in _items(message)]
        body: Json = {"model": request.model, "input": items, "max_output_tokens": request.max_tokens, "store": False}
        if request.system:
            body["instructions"] = request.system
        if request.tools:
            body["tools"] = [_tool(tool) for tool in request.tools]
        body |= _renamed(request.params)
        if request.effort:
            _put(body, "reasoning", effort=request.effort)
        if request.schema:
            _put(body, "text", format={"type": "json_schema"} | named_schema(request.schema))
        if self._asks_for_reasoning and _ENCRYPTED not in (included := body.get("include") or ()):
            body["include"] = [*included, _ENCRYPTED]
        return body

    def reader(self, request: Request) -> ResponseReader:
        return _OwnReader(request, self._host)

    def adapt(self, body: Json, complaint: str) -> bool:
        """A model that does not reason may refuse to be asked for its encrypted reasoning."""
        if refuses := bool(re.search(r"(?i)encrypted.content is not supported|['\"`]include\b", complaint)):
            self._asks_for_reasoning = False
        return refuses


def _put(body: Json, name: str, **fields: object) -> None:
    body[name] = (body.get(name) or {}) | fields


def _renamed(params: Json) -> Json:
    """With those that were written for chat completions in the form that they have here."""
    own = dict(params)
    if effort := own.pop("reasoning_effort", None):
        _put(own, "reasoning", effort=effort)
    if verbosity := own.pop("verbosity", None):
        _put(own, "text", verbosity=verbosity)
    if form := own.pop("response_format", None):
        _put(own, "text", format=_flat(form))
    if choice := own.get("tool_choice"):
        own["tool_choice"] = _flat(choice)
    for name in "n", "stream_options":  # there is always one answer, with its usage
        own.pop(name, None)
    return own


def _flat(value: Any) -> Any:
    """Chat completions write {"type": "x", "x": {...}} where this protocol writes {"type": "x", ...}."""
    if not isinstance(value, dict) or not isinstance(inner := value.get(str(value.get("type"))), dict):
        return value
    tools = {"tools": list(map(_flat, inner["tools"]))} if isinstance(inner.get("tools"), list) else {}
    return {"type": value["type"]} | inner | tools


def _tool(tool: Json) -> Json:
    flat: Json = _flat(chat_tool(tool))
    # Left unsaid, a function is strict here, and the model must fill in even its optional arguments.
    return {"strict": False} | flat if flat.get("type") == "function" else flat


def _items(message: Json) -> Iterator[Json]:
    role, content = message["role"], message["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if returned := opaque_of(message, "responses"):
        yield from _sent_back(returned)
    elif role == "assistant":
        for block in blocks:
            if block["type"] == "tool_use":
                yield {"type": "function_call", "call_id": block["id"]} | function_of(block)
            elif block["type"] == "text":  # llama.cpp needs the types spelt out
                yield {"type": "message", "role": role, "content": [{"type": "output_text", "text": block["text"]}]}
    else:
        results, rest = split_results(blocks)
        for id, text in results:
            yield {"type": "function_call_output", "call_id": id, "output": text}
        if rest:
            yield {"role": role, "content": content if isinstance(content, str) else list(map(_part, rest))}


def _sent_back(items: list[Json]) -> list[Json]:
    """Reasoning that came with no content is only an id, which a server that stores nothing cannot look up."""
    kept = [
        item for item in items if item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]
    if len(kept) == len(items):
        return items
    tied_to_it = ("message", "function_call")  # by their ids
    return [{key: item[key] for key in item if key != "id" or item["type"] not in tied_to_it} for item in kept]


def _part(block: Json) -> Json:
    match block:
        case {"type": "document", "source": {"type": "url", "url": url}}:
            return {"type": "input_file", "file_url": url}
    match part := chat_part(block):
        case {"image_url": {"url": url}}:
            return {"type": "input_image", "image_url": url, "detail": "auto"}
        case {"file": file}:
            return {"type": "input_file", **file}
    return {"type": "input_text", "text": part["text"]}
