"""OpenAI's chat completions protocol: requests from Anthropic's format, and streamed replies back into it."""

import json
import re
import uuid
from collections.abc import Collection, Iterator
from functools import reduce
from typing import Any

from evalrunner.errors import FatalError, Problem
from evalrunner.llm.calls import CallFailed, Request, estimate_tokens, guess_usage
from evalrunner.llm.claude import tool_input
from evalrunner.llm.failures import Transient
from evalrunner.llm.opaque import merged, opaque_of
from evalrunner.records import Json, as_text

OPENAI_STOP_REASONS = {  # by finish_reason
    "stop": "end_turn",
    "eos": "end_turn",
    "eos_token": "end_turn",
    "length": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_BROKEN_OFF = (None, "error", "abort", "insufficient_system_resource")
# Gemini's own reasons, bare or as in "content_filter: PROHIBITED_CONTENT".
_FILTERED = re.compile(r"(?i)content_filter|(image_)?(safety|prohibited_content|recitation)|blocklist|spii")
# What the protocol itself defines of a reply and of a tool call. Any other field is the server's own, and goes back.
_STANDARD = frozenset(
    {"role", "content", "refusal", "tool_calls", "function_call", "annotations", "audio", "index", "tool_call_id"}
)
_STANDARD_IN_CALL = ("index", "id", "type", "function")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # for a call from a logged history
_ABOUT_A_NAME = re.compile(r"(?i)unsupported|not supported|unknown|unrecog|extra|not allowed|remove")
_OPENS_THINKING = re.compile(r"\s*<think>")


class ChatReader:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._model: str | None = None
        self._finish: str | None = None
        self._usage: Json | None = None
        self._timings: Json = {}
        self._parts: list[Json] = []
        self._own_fields: Json = {}
        self._refusal: list[str] = []
        self._calls: list[Json] = []

    def add(self, event: Json) -> None:
        self._model = event.get("model") or self._model
        if usage := event.get("usage"):
            self._usage, self._timings = usage, event.get("timings") or {}
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._finish = choice.get("finish_reason") or self._finish
                self._add_delta(choice.get("delta") or choice.get("message") or {})

    def _add_delta(self, delta: Json) -> None:
        if content := delta.get("content"):
            self._parts += [{"type": "text", "text": content}] if isinstance(content, str) else content
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        if not _STANDARD.issuperset(delta):
            self._own_fields = merged(self._own_fields, _without(delta, _STANDARD))
        for piece in delta.get("tool_calls") or ():
            call, function = self._call_for(piece), piece.get("function") or {}
            call["name"] = function.get("name") or call["name"]
            call["arguments"].append(as_text(function.get("arguments")))  # some servers send an object
            call["own"] = merged(call["own"], _without(piece, _STANDARD_IN_CALL))
            call["own_in_function"] = merged(call["own_in_function"], _without(function, ("name", "arguments")))

    def _call_for(self, piece: Json) -> Json:
        """The call that a piece continues, or a new one. Some servers give no index, and some no id."""
        index, id = piece.get("index"), piece.get("id")
        starts_another = index is None and not id and (piece.get("function") or {}).get("name")
        for call in reversed(self._calls):
            if call["index"] == index and (not id or id == call["id"]) and not starts_another:
                return call
        id = id or f"call_{uuid.uuid4().hex[:24]}"
        self._calls.append({"index": index, "id": id, "name": "", "arguments": [], "own": {}, "own_in_function": {}})
        return self._calls[-1]

    @property
    def is_complete(self) -> bool:
        """Nothing more is to come. The usage comes last."""
        return self._finish not in _BROKEN_OFF and self._usage is not None

    def message(self) -> Json:
        if self._finish in _BROKEN_OFF:
            raise Transient("the reply ended before it was complete")
        stop_reason = OPENAI_STOP_REASONS.get(self._finish or "", self._finish)
        if self._refusal or _FILTERED.match(self._finish or ""):
            return self._reply([{"type": "text", "text": "".join(self._refusal)}], "refusal")
        if stop_reason in ("end_turn", "tool_use"):  # servers mix these up
            stop_reason = "tool_use" if self._calls else "end_turn"
        inline, text = split_thinking(_text_in(self._parts))
        thinking = self._reasoning() + inline
        content: list[Json] = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
        content.append({"type": "text", "text": text})
        for call in self._calls:
            arguments = tool_input("".join(call["arguments"]))
            content.append({"type": "tool_use", "id": call["id"], "name": call["name"], "input": arguments})
        return self._reply(content, stop_reason) | self._opaque()

    def _reasoning(self) -> str:
        """A server may send the same reasoning in more than one field."""
        fields = (self._own_fields.get(name) for name in ("reasoning_content", "reasoning", "reasoning_details"))
        in_parts = [part.get("thinking") for part in self._parts]
        return next(filter(None, map(_text_in, (*fields, in_parts))), "")

    def _opaque(self) -> Json:
        fields = dict(self._own_fields)
        if any(part.get("type", "text") != "text" for part in self._parts):
            fields["content"] = reduce(merged, ([part] for part in self._parts))
        calls = [[call["own"], call["own_in_function"]] for call in self._calls]
        return {"opaque": {"chat": {"fields": fields, "calls": calls}}} if fields or any(map(any, calls)) else {}

    def _reply(self, content: list[Json], stop_reason: str | None) -> Json:
        reply: Json = {"model": self._model, "content": content, "stop_reason": stop_reason}
        if "predicted_ms" in self._timings:  # llama.cpp times its own work, which leaves out its queue
            reply["seconds"] = (self._timings["prompt_ms"] + self._timings["predicted_ms"]) / 1000
        return reply | {"usage": usage_from_openai(self._usage)}

    def usage_so_far(self) -> Json | None:
        """What a reply that broke off has cost. The counts come only at the end, so we estimate them."""
        if self._usage or not self._model:
            return usage_from_openai(self._usage)
        written = estimate_tokens(_text_in(self._parts) + self._reasoning())
        return {"input_tokens": guess_usage(self._request).input_tokens, "output_tokens": written}


def _without(fields: Json, names: Collection[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def _text_in(value: Any) -> str:
    """Of a text, a part that holds one, or a list of these."""
    if isinstance(value, list):
        return "".join(map(_text_in, value))
    if isinstance(value, dict):
        return _text_in(value.get("text") or value.get("summary"))
    return value if isinstance(value, str) else ""


def split_thinking(text: str) -> tuple[str, str]:
    """Thinking that a model wrote into its text, and the answer. The prompt's template may have opened the tag."""
    if opened := _OPENS_THINKING.match(text):
        thinking, _, answer = text[opened.end() :].partition("</think>")
        return thinking.strip(), answer.lstrip()
    thinking, closed, answer = text.partition("</think>")
    # JSON or code that holds the tag is quoting it, as a judge's evidence may.
    if not closed or "<think>" in thinking or thinking.lstrip().startswith(("{", "[", "```")):
        return "", text
    return thinking.strip(), answer.lstrip()


def usage_from_openai(usage: Json | None) -> Json | None:
    """The counts under Anthropic's names, where the input leaves out what the cache read or wrote."""
    if not usage or (prompt := usage.get("prompt_tokens")) is None:
        return None
    details = usage.get("prompt_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    return {
        "input_tokens": max(prompt - read - written, 0),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        # Some servers count reasoning in the total alone.
        "output_tokens": max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
    }


class Chat:
    """Builds one model's requests. Servers differ in small ways, so it adapts to the errors that they return."""

    path = "/chat/completions"

    def __init__(self, host: str) -> None:
        # OpenAI refuses the old name for its reasoning models. Other servers may ignore the new one, and say nothing.
        is_openai = host.endswith((".openai.com", ".azure.com"))
        self._limit_names = ["max_completion_tokens", "max_tokens"][:: 1 if is_openai else -1]
        self._asks_for_usage = True
        self._unwanted: set[str] = set()  # fields that this server sends, but will not take back
        self._needs_reasoning = self._needs_signatures = False  # even in turns that this server did not write

    def body(self, request: Request) -> Json:
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for message in request.messages:
            messages += self._translate(message)
        body: Json = {"model": request.model, "messages": messages, self._limit_names[0]: request.max_tokens}
        if self._asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [chat_tool(tool) for tool in request.tools]
        if request.effort:
            body["reasoning_effort"] = request.effort
        if request.schema:
            body["response_format"] = {"type": "json_schema", "json_schema": named_schema(request.schema)}
        return body | request.params

    def reader(self, request: Request) -> ChatReader:
        return ChatReader(request)

    def adapt(self, body: Json, complaint: str) -> bool:
        """Whether the next body will differ from the rejected one. Each change is made once."""
        if "/v1/responses" in complaint:
            fix = "set `api: responses`, and remove from `params` what only chat completions take"
            raise FatalError(str(Problem("", complaint, fix)))
        about_a_name = _ABOUT_A_NAME.search(complaint)
        limit = self._limit_names[0]
        if about_a_name and limit in body and limit in complaint and len(self._limit_names) > 1:
            del self._limit_names[0]
        if "stream_options" in complaint and self._asks_for_usage:
            self._asks_for_usage = False
        stale_usage = body.get("stream_options") == {"include_usage": True} and not self._asks_for_usage
        return self._adapt_turns(body, complaint) or self._limit_names[0] not in body or stale_usage

    def _adapt_turns(self, body: Json, complaint: str) -> bool:
        turns = [message for message in body["messages"] if message["role"] == "assistant"]
        if "reasoning_content" in complaint and re.search(r"passed back|[Mm]issing", complaint):
            self._needs_reasoning = True
            return any("reasoning_content" not in turn for turn in turns)
        if "missing a thought_signature" in complaint:
            self._needs_signatures = True
            return True
        sent = {name for turn in turns for name in turn.keys() - _STANDARD}
        sent |= {name for turn in turns for call in turn.get("tool_calls", ()) for name in call} - {*_STANDARD_IN_CALL}
        refused = sent.intersection(re.findall(r"\w+", complaint)) if _ABOUT_A_NAME.search(complaint) else set()
        self._unwanted |= refused
        return bool(refused)

    def _translate(self, message: Json) -> Iterator[Json]:
        content = message["content"]
        if message["role"] == "assistant":
            yield self._assistant(content, opaque_of(message, "chat") or {})
        elif isinstance(content, str):
            yield {"role": message["role"], "content": content}
        else:
            yield from _user(content)

    def _assistant(self, content: str | list[Json], opaque: Json) -> Json:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        turn: Json = {"role": "assistant", "content": _joined(blocks, "text")}
        if calls := [block for block in blocks if block["type"] == "tool_use"]:
            turn["content"], turn["tool_calls"] = turn["content"] or None, []
            for block, (own, in_function) in zip(calls, opaque.get("calls") or [({}, {})] * len(calls), strict=True):
                call = {"id": block["id"], "type": "function", "function": function_of(block) | in_function}
                turn["tool_calls"].append(call | _without(own, self._unwanted))
            if self._needs_signatures:
                turn["tool_calls"][0].setdefault("extra_content", _UNSIGNED)
        if self._needs_reasoning:
            turn["reasoning_content"] = _joined(blocks, "thinking")
        return turn | _without(opaque.get("fields", {}), self._unwanted)


def split_results(blocks: list[Json]) -> tuple[list[tuple[str, str]], list[Json]]:
    """The id and text of each tool result in a user's turn, and its other blocks. A result can hold only text."""
    results, rest = [], []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        result = block.get("content") or ""
        if not isinstance(result, str):
            rest += [part for part in result if part["type"] != "text"]
            result = _joined(result, "text", "\n")
        results.append((block["tool_use_id"], f"Error: {result}" if block.get("is_error") else result))
    return results, rest


def _user(blocks: list[Json]) -> Iterator[Json]:
    results, rest = split_results(blocks)
    for id, text in results:
        yield {"role": "tool", "tool_call_id": id, "content": text}
    if rest:
        parts = [chat_part(block) for block in rest]
        all_text = all(part["type"] == "text" for part in parts)  # not every server takes a list
        yield {"role": "user", "content": _joined(parts, "text", "\n\n") if all_text else parts}


def chat_part(block: Json) -> Json:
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


def function_of(call: Json) -> Json:
    return {"name": call["name"], "arguments": json.dumps(call["input"], ensure_ascii=False)}


def chat_tool(tool: Json) -> Json:
    if "input_schema" not in tool:  # a server tool, defined in the server's own terms
        return tool
    function = {name: tool[name] for name in ("name", "description", "strict") if name in tool}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def named_schema(schema: Json) -> Json:
    return {"name": "answer", "schema": schema, "strict": _is_strict(schema)}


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
