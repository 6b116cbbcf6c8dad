"""Reads a copy of a model call that passes through, and records its reply so that it can be played again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from evalrunner.cases import to_anthropic
from evalrunner.llm.calls import Endpoint, Request
from evalrunner.llm.chat import ChatReader
from evalrunner.llm.claude import MessageReader
from evalrunner.llm.connection import to_json
from evalrunner.llm.embeddings import EmbeddingsReader
from evalrunner.llm.failures import Transient
from evalrunner.llm.models import BY_OPENAI, LIMIT_NAMES
from evalrunner.llm.responses import ResponseReader, messages_of
from evalrunner.records import Json

Api = Literal["messages", "chat", "responses", "embeddings"]

_PATHS: dict[str, Api] = {
    "/messages": "messages",
    "/chat/completions": "chat",
    "/responses": "responses",
    "/embeddings": "embeddings",
}
_OTHER_PAID_PATHS = re.compile(r"/(completions|responses(/compact)?|embeddings|batches|videos|(images|audio)/\w+)$")
_LONGEST_REPLY = 128_000  # tokens; assumed of a request that sets no limit
_PRICED_PARAMS = ("thinking", "speed", "inference_geo", "service_tier")
_TEXTS_IN_CHAT = ("content", "refusal", "reasoning_content", "reasoning")


class Reader(Protocol):
    def add(self, event: Json) -> None: ...

    def message(self) -> Json: ...

    def usage_so_far(self) -> Json | None: ...


class _EmbeddingsReader(EmbeddingsReader):
    def message(self) -> Json:
        """Without the vectors, which only the app needs."""
        if not self.is_complete:
            raise Transient("the reply ended before it was complete")
        return {
            "model": self._reply.get("model"),
            "content": [],
            "stop_reason": "end_turn",
            "usage": self.usage_so_far(),
        }


@dataclass(frozen=True, slots=True)
class Asked:
    """A request to a model, as the meter needs it. It has no header, so that no credential travels with it."""

    api: Api
    url: str
    request: Request
    hash: str
    is_swapped: bool
    unseen_prompt: int  # the tokens of the response that it continues

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def reader(self, max_tokens: int) -> Reader:
        """`max_tokens` is the limit that was sent, which a budget may have lowered."""
        match self.api:
            case "messages":
                return MessageReader(max_tokens)
            case "chat":
                return ChatReader(self.request)
            case "responses":
                return ResponseReader(replace(self.request, max_tokens=max_tokens))
        return _EmbeddingsReader(texts=0)


def api_of(url: str, body: Json) -> Api | None:
    """Other services have paths such as /messages too, so the body must fit."""
    path = urlsplit(url).path.rstrip("/")
    api = next((api for ending, api in _PATHS.items() if path.endswith(ending)), None)
    if api in ("messages", "chat"):
        return api if isinstance(body.get("messages"), list) and (api == "chat" or "model" in body) else None
    # A background response is fetched later, by other requests.
    return api if body.keys() & {"input", "prompt"} and not body.get("background") else None


def costs_money(method: str, url: str) -> bool:
    """For a request whose body the relay does not read."""
    return method == "POST" and bool(_OTHER_PAID_PATHS.search(urlsplit(url).path))


def read_request(api: Api, body: Json) -> Request:
    given = body.get("messages") or body.get("input") or []
    if api == "embeddings" or isinstance(given, str):
        messages = [{"role": "user", "content": given}]
    elif api == "responses":
        messages = messages_of(given)
    else:
        messages = to_anthropic(given)
    system = body.get("system") or body.get("instructions") or []
    texts = [system] if isinstance(system, str) else [block["text"] for block in system]
    if messages and messages[0]["role"] == "system":
        texts.append(messages.pop(0)["content"])
    limit = next((body[name] for name in LIMIT_NAMES if body.get(name)), _LONGEST_REPLY)
    return Request(
        Endpoint("claude" if api == "messages" else "openai"),
        str(body.get("model") or ""),
        messages,
        "\n\n".join(texts),
        max_tokens=0 if api == "embeddings" else int(limit) * int(body.get("n") or 1),
        tools=[dict(tool.get("function") or tool) for tool in body.get("tools") or ()],
        schema=body.get("response_format") or body.get("text") or body.get("output_config"),
        params={name: body[name] for name in _PRICED_PARAMS if body.get(name)},
        cache="none",
    )


def with_limit(api: Api, body: Json, max_tokens: int) -> Json:
    """The limit goes in the field that the app used, or else in the one that the model is likely to take."""
    of_chat = "max_completion_tokens" if BY_OPENAI.match(body.get("model", "")) else "max_tokens"
    names = [name for name in LIMIT_NAMES if body.get(name)] or ["max_output_tokens" if api == "responses" else of_chat]
    return body | dict.fromkeys(names, max(1, max_tokens // (body.get("n") or 1)))


def lacks_usage(api: Api, body: Json) -> bool:
    """A streamed chat completion counts its tokens only if it is asked to."""
    return api == "chat" and bool(body.get("stream")) and not (body.get("stream_options") or {}).get("include_usage")


def is_only_usage(event: Json) -> bool:
    return bool(event.get("usage")) and not event.get("choices")


class Recording:
    """A stream's events, with the pieces of each text joined. That is smaller, and a secret in it can be found."""

    def __init__(self) -> None:
        self.events: list[Json] = []
        self._open: dict[object, tuple[Json, str]] = {}  # for each text, the place of its first piece

    def add(self, event: Json) -> None:
        is_needed = False
        for choice, call in _calls_in(event):
            if call.get("id"):  # another call begins. Some servers give them all one index
                self._open.pop((choice.get("index"), call.get("index")), None)
        pieces = list(_pieces_in(event))
        for text, holder, field in pieces:
            first, name = self._open.setdefault(text, (holder, field))
            if first is holder:
                is_needed = True
            else:
                first[name] += holder[field]
                holder[field] = ""
        if is_needed or not pieces or _says_more(event):
            self.events.append(event)


def _pieces_in(event: Json) -> Iterator[tuple[object, Json, str]]:
    """Which text each piece belongs to, the object that holds it, and its field."""
    delta: Any = event.get("delta")
    if isinstance(delta, str):
        places = (event.get(name) for name in ("type", "item_id", "output_index", "content_index", "summary_index"))
        yield tuple(places), event, "delta"
    elif event.get("type") == "content_block_delta":
        yield from (
            ((event["index"], name), delta, name) for name in ("text", "thinking", "partial_json") if name in delta
        )
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or {}
        for name in _TEXTS_IN_CHAT:
            if delta.get(name) and isinstance(delta[name], str):
                yield (choice.get("index"), name), delta, name
    for choice, call in _calls_in(event):
        if isinstance((function := call.get("function") or {}).get("arguments"), str):
            yield (choice.get("index"), call.get("index")), function, "arguments"


def _calls_in(event: Json) -> Iterator[tuple[Json, Json]]:
    """Each piece of a tool call in a chunk of a chat completion, after its choice."""
    for choice in event.get("choices") or ():
        yield from ((choice, call) for call in (choice.get("delta") or {}).get("tool_calls") or ())


def _says_more(event: Json) -> bool:
    """Whether an event has more than pieces of text."""
    choices = event.get("choices") or ()
    if any(part.get(name) for part in (event, *choices) for name in ("usage", "logprobs", "finish_reason")):
        return True
    for choice in choices:  # such as a signature, which the app must send back
        for name, value in (choice.get("delta") or {}).items():
            if value and name not in ("role", "tool_calls") and not (name in _TEXTS_IN_CHAT and isinstance(value, str)):
                return True
    return any(
        value and name not in ("index", "type", "function", "arguments")
        for _, call in _calls_in(event)
        for name, value in (call | (call.get("function") or {})).items()
    )


def as_stream(api: Api, events: list[Json]) -> bytes:
    if api == "chat":
        return b"".join(b"data: %b\n\n" % data for data in [*map(to_json, events), b"[DONE]"])
    return b"".join(b"event: %b\ndata: %b\n\n" % (event.get("type", "").encode(), to_json(event)) for event in events)
