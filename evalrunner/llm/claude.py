"""The Messages protocol: the request's body, and the reply put together from its events."""

import json
from collections.abc import Sequence
from time import monotonic
from typing import Any

from evalrunner.llm.calls import Request, estimate_tokens
from evalrunner.llm.failures import Transient
from evalrunner.llm.opaque import opaque_of
from evalrunner.records import Json

_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_THINKING_TOKENS_A_SECOND = 100  # an assumption, on the high side, for thinking whose text is not shown


def _sendable(messages: Sequence[Json]) -> list[Json]:
    """The API rejects a text of only white space, even one that it wrote itself."""
    turns: list[Json] = []
    for message in messages:
        content = message["content"]
        if isinstance(content, str):
            kept: str | list[Json] = content if content.strip() else ""
        else:
            kept = [block for block in content if block.get("type") != "text" or block["text"].strip()]
        if kept or message["role"] != "assistant" or not turns:
            turns.append({"role": message["role"], "content": kept or content})
    return turns


def _container(request: Request) -> str | Json | None:
    """The one in which the conversation's server tools last ran. Their pending calls cannot go on without it."""
    latest = next(filter(None, (opaque_of(turn, "messages") for turn in reversed(request.messages))), None)
    if not latest:
        return None
    given = request.params.get("container")
    return given | {"id": latest["container"]} if isinstance(given, dict) else str(latest["container"])


class Messages:
    path = "/v1/messages"

    def body(self, request: Request) -> Json:
        body = {"model": request.model, "max_tokens": request.max_tokens, "messages": _sendable(request.messages)}
        if request.system and not request.system.isspace():
            body["system"] = request.system
        if request.tools:
            body["tools"] = request.tools
        output: Json = {"effort": request.effort} if request.effort else {}
        if request.schema:
            output["format"] = {"type": "json_schema", "schema": request.schema}
        body |= request.params
        if output:
            body["output_config"] = request.params.get("output_config", {}) | output
        if container := _container(request):
            body["container"] = container
        return body

    def reader(self, request: Request) -> "MessageReader":
        return MessageReader(request.max_tokens)

    def adapt(self, body: Json, complaint: str) -> bool:
        return False


class MessageReader:
    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._started_at = monotonic()
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, list[str]] = {}

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._add_delta(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
                self._pieces[event["index"]] = []
            case "message_start":
                self._message = dict(event["message"])
            case "message_delta":
                self._message |= {name: value for name, value in event["delta"].items() if value is not None}
                # The counts are running totals, and those that are left out stand.
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                self._message["usage"] = (self._message.get("usage") or {}) | counts
            case "message":
                self._message = event

    def _add_delta(self, index: int, delta: Json) -> None:
        if field := _PIECES.get(delta["type"]):
            self._pieces[index].append(delta[field])
        elif delta["type"] == "signature_delta":
            self._blocks[index]["signature"] = delta["signature"]
        elif delta["type"] == "citations_delta":
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]

    @property
    def is_complete(self) -> bool:
        return bool(self._message.get("stop_reason"))

    def message(self) -> Json:
        if not self.is_complete:
            raise Transient("the reply ended before it was complete")
        blocks = [_filled(block, "".join(self._pieces[index])) for index, block in self._blocks.items()]
        message: Json = self._message | {"content": [*(self._message.get("content") or ()), *blocks]}
        if container := (self._message.get("container") or {}).get("id"):
            message["opaque"] = {"messages": {"container": container}}
        return message

    def usage_so_far(self) -> Json | None:
        """What a reply that broke off has cost. The count of its output comes only at the end, so we estimate it."""
        usage: Json | None = self._message.get("usage")
        if not usage or self.is_complete:
            return usage
        written = estimate_tokens("".join(piece for pieces in self._pieces.values() for piece in pieces))
        if any(block["type"].endswith("thinking") for block in self._blocks.values()):
            written = max(written, round((monotonic() - self._started_at) * _THINKING_TOKENS_A_SECOND))
        return usage | {"output_tokens": max(usage.get("output_tokens") or 0, min(written, self._max_tokens))}


def _filled(block: Json, text: str) -> Json:
    kind = block["type"]
    if kind in ("text", "thinking"):
        return block | {kind: block.get(kind, "") + text}
    return block | {"input": tool_input(text)} if text else block


def tool_input(text: str) -> Json:
    """A tool call's arguments. Broken JSON is the model's own mistake, so it is kept for the tool and the graders."""
    try:
        arguments: Any = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError):
        arguments = None
    return arguments if isinstance(arguments, dict) else {"INVALID_JSON": text}
