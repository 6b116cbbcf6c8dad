"""Turns a streamed response into a reply: server-sent events, JSON lines, or the Vercel AI SDK's data stream.

A stream that failed, broke off or cannot be read is an error. If a stream follows no known protocol and its answer is
in doubt, the user is asked to say where the answer is.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from evalrunner.apps.replies import excerpt, parse_json, parse_reply, select, with_response
from evalrunner.apps.responses import STOP_KEYS, read_response
from evalrunner.cases import json_in
from evalrunner.cases.blocks import call, first, result, text, thinking
from evalrunner.errors import AppError
from evalrunner.llm import Endpoint, Request, Transient
from evalrunner.llm.chat import ChatReader
from evalrunner.llm.claude import MessageReader
from evalrunner.records import Json, Reply, as_text

DONE = {"event": "done"}  # stands for `data: [DONE]`
CUT_OFF = "the stream was cut off before its last event; look for a timeout in the service or its proxy"

_END_MARKS = ("[DONE]", "[END]")
_SSE_START = re.compile(r"(?:(?::|id:|retry:|event:)[^\r\n]*+\s++)*+data:[ \[{\"]")
_SSE_LINE = re.compile(r":|(?:data|event|id|retry):|$")
_JSON_LINES = re.compile(r"nd-?json|jsonl|json-?lines|stream\+json")
_SECOND_OBJECT = re.compile(r"\{[^\n]*\}\r?\n\s*\{")
_LINE_END = re.compile(r"\r\n|\r|\n")
_CODED_LINE = re.compile(r'[0-9a-k]:["\[{]')
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_STREAMED_KEYS = frozenset({"delta", "token", "chunk", "done", "choices", "candidates", "event"})


def read_events(body: str, headers: Mapping[str, str]) -> list[Json] | None:
    """None if the body is not a stream. Services often mislabel one, so its shape counts too."""
    media_type = headers.get("content-type", "").lower()
    if "event-stream" in media_type or (_SSE_START.match(body.lstrip()) and _has_sse_lines(body)):
        return _server_sent(body)
    if "x-vercel-ai-data-stream" in headers or (_CODED_LINE.match(body) and all(map(_CODED_LINE.match, _lines(body)))):
        return [_coded(line) for line in _lines(body)]
    if _JSON_LINES.search(media_type):
        return _json_lines(body)
    if _SECOND_OBJECT.match(body):
        opening = _object_in(_lines(body)[0]) or {}
        if "json" in media_type or not _STREAMED_KEYS.isdisjoint(opening):
            return _json_lines(body)
    return None


def _merged(events: list[Json]) -> Json:
    """The last value of each key."""
    return {key: value for event in events for key, value in event.items() if value is not None}


def _name_words(event: Json) -> set[str]:
    """The words of the event's name."""
    names = [name for key in ("type", "event") if isinstance(name := event.get(key), str)]
    return {word.lower() for name in names for word in _WORD.findall(name)}


def _lines(body: str) -> list[str]:
    return [line for line in _LINE_END.split(body) if line.strip()]


def _has_sse_lines(body: str) -> bool:
    return "\n" in body and all(map(_SSE_LINE.match, _lines(body)))


def _server_sent(body: str) -> list[Json]:
    """Each event as an object. Its name is in `event`, and data that is not an object is in `data`."""
    import httpx2

    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream; charset=utf-8"},
        content=f"{body}\n\n".encode(),  # many services leave out the last empty line
        request=httpx2.Request("GET", "/"),
    )
    sent = [
        event for event in httpx2.EventSource(response, max_event_size=None) if event.data or event.event != "message"
    ]
    if not body.endswith(("\n", "\r")) and sent and sent[-1].data not in _END_MARKS and not _object_in(sent[-1].data):
        raise AppError(f"the stream was cut off in the middle of an event: {excerpt(sent[-1].data)!r}")
    # One piece of bare text can look like JSON, so the events of one name count as JSON only if all are.
    unquoted = {event.event for event in sent if not _is_quoted(event.data) and event.data.strip() not in _END_MARKS}
    has_objects = any(_object_in(event.data.partition("\n")[0]) for event in sent)
    events: list[Json] = []
    for event in sent:
        name = {} if event.event == "message" else {"event": event.event}
        if event.data.strip() in _END_MARKS:
            events.append(DONE)
        elif (data := _object_in(event.data)) or (data == {} and has_objects):
            events.append(data | name)
        elif has_objects and not name and event.data.startswith("{"):  # broken, or with no empty line before the next
            events += _json_lines(event.data)
        else:
            events.append({"data": event.data if event.event in unquoted else json.loads(event.data), **name})
    return events


def _json_lines(body: str) -> list[Json]:
    values = (DONE if line in _END_MARKS else parse_json(line, "an event of the stream") for line in _lines(body))
    return [value if isinstance(value, dict) else {"data": value} for value in values]


def _coded(line: str) -> Json:
    """A line of the data stream, as the event that the SDK's later versions send for it."""
    code, _, written = line.partition(":")
    value = parse_json(written, "an event of the stream")
    match code, value:
        case "0", _:
            return {"type": "text-delta", "delta": value}
        case "g", _:
            return {"type": "reasoning-delta", "delta": value}
        case "3", _:
            return {"type": "error", "errorText": value}
        case "9", dict():
            return value | {"type": "tool-input-available", "input": value.get("args")}
        case "a", dict():
            return value | {"type": "tool-output-available", "output": value.get("result")}
        case "d", dict():
            return value | {"type": "finish"}
    return {"type": "start-step" if code == "f" else "data-other"}


def _object_in(text: str) -> Json | None:
    return value if isinstance(value := json_in(text), dict) else None


def _is_quoted(text: str) -> bool:
    match json_in(f"[{text}]") if text.startswith('"') else None:
        case [str()]:
            return True
    return False


# For streams that follow no known protocol: the keys that hold their text, and the words in their events' names.
_TEXT_KEYS = ("delta", "token", "text", "content", "chunk", "response", "answer", "output", "message", "data")
_PIECES = {*_TEXT_KEYS, "stream"}
_WHOLE = {"final", "result", "full"}
_ENDS = {"done", "end", "stop", "finish", "finished", "complete", "completed", "close"}
_ASIDES = {
    *("thinking", "thought", "reasoning", "status", "progress", "ping", "heartbeat", "keepalive", "start", "started"),
    *("source", "sources", "citation", "citations", "context", "meta", "metadata", "usage", "tool", "log", "debug"),
}


def _read_custom(events: list[Json], path: str | None) -> Reply:
    last = _merged(events)
    opened = any("start" in _name_words(event) for event in events[:1])
    if last.get("done") is False or (opened and not any(_name_words(event) & (_ENDS | _WHOLE) for event in events)):
        raise AppError(CUT_OFF)
    stop_reason = first(last, *STOP_KEYS)
    output = _picked(events, path) if path else _guessed(events)
    return parse_reply({"output": output, "stop_reason": stop_reason if isinstance(stop_reason, str) else None})


def _picked(events: list[Json], path: str) -> Any:
    found = [(event, value) for event in events if not _name_words(event) & _ASIDES for value in select(event, path)]
    values = [(event, value) for event, value in found if value is not None]
    values = values or [({}, value) for value in select(events, path) if value is not None]  # a filter over them all
    if not values:
        raise AppError(f"no event of the stream has anything at {path}; correct `output`. {_sample(events)}")
    return _joined(values) if all(isinstance(value, str) for _, value in values) else values[-1][1]


def _guessed(events: list[Json]) -> str:
    advice = "set `output` to the JSON path of the text in an event, such as $.delta, or $[?@.type=='token'].text"
    pieces, keys = [], set()
    for event in events:
        words, texts = _name_words(event), _texts_in(event)
        if words & _ASIDES or not texts:
            continue
        key = next(iter(texts))
        is_piece = key in ("delta", "token")  # then any other text in the event is the answer so far
        if len(set(texts.values())) > 1 and not (words & (_ENDS | _WHOLE) or is_piece):
            raise AppError(f"an event of the stream has several texts; {advice}. {_sample([event])}")
        if words and not words & (_PIECES | _ENDS | _WHOLE):
            raise AppError(f"cannot tell whether an event is part of the answer; {advice}. {_sample([event])}")
        pieces.append((event, texts[key]))
        keys |= set() if _is_last(event) else {key}
    if not pieces or len(keys) > 1:
        raise AppError(f"cannot tell which part of the stream is the answer; {advice}. {_sample(events)}")
    return _joined(pieces)


def _texts_in(event: Json, depth: int = 2) -> dict[str, str]:
    """By key, the likeliest first."""
    found = {}
    for key in _TEXT_KEYS:
        if isinstance(value := event.get(key), str) and value:
            found[key] = value
        elif isinstance(value, dict) and depth:
            found |= {f"{key}.{inner}": piece for inner, piece in _texts_in(value, depth - 1).items()}
    return found


def _joined(pieces: Sequence[tuple[Json, str]]) -> str:
    """Events may hold new text or all the text so far, and the last may repeat the whole answer or say "done"."""
    texts = [piece for event, piece in pieces if not _is_last(event)]
    fewest = 2 if texts and len(texts[0]) > 3 else 3  # a short piece may start the next one by chance
    grows = all(b.startswith(a) for a, b in pairwise(texts)) and len(set(texts)) >= fewest
    repeats = len(texts) > 2 and "".join(texts[:-1]).strip() == texts[-1].strip() and len(set(texts)) > 2
    answer = texts[-1] if grows or repeats else "".join(texts)
    for event, piece in (piece for piece in pieces if _is_last(piece[0])):
        if _name_words(event) & _WHOLE or (answer and piece.startswith(answer.strip())):
            answer = piece
        elif event.get("done") is True:
            answer += piece
        elif not answer and event.keys() - {"event", "data"}:
            answer = piece
    return answer


def _is_last(event: Json) -> bool:
    return event.get("done") is True or bool(_name_words(event) & (_ENDS | _WHOLE))


def _sample(events: list[Json]) -> str:
    return f"It has: {excerpt(as_text(events[:3]), 300)}" if events else "It has no events"


_VERCEL_EVENTS = ("text-delta", "start-step", "tool-input-available")


def assemble(events: list[Json], path: str | None) -> Reply:
    """`path` is the app's `output`. It picks the text out of each event of a stream whose form is not known."""
    if failed := next(filter(_is_failure, events), None):
        raise AppError(f"the stream reported an error: {excerpt(as_text(failed), 500)}")
    if not (read := _reader_for(events)):
        return _read_custom(events, path)
    try:
        return read(events)
    except Transient as error:
        raise AppError(CUT_OFF) from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"the stream does not follow the protocol of its first events ({type(error).__name__}: {error})"
        raise AppError(f"{cause}; call the service without streaming, or from a python app") from error


def _is_failure(event: Json) -> bool:
    names = [event.get(key) for key in ("type", "event", "status")]
    if any(name in ("error", "abort", "aborted", "failed", "RUN_ERROR") for name in names):
        return True
    return bool(event.get("error")) and "tool" not in _name_words(event)  # an app can go on after a tool fails


def _reader_for(events: list[Json]) -> Callable[[list[Json]], Reply] | None:
    for event in events:
        match event:
            case {"choices": [{"delta": dict()} | {"text": str()} | {"message": dict()}, *_]}:
                return _chat
            case {"type": "message_start", "message": {"role": "assistant"}} | {"type": "content_block_start"}:
                return _anthropic
            case {"type": "response.created" | "response.output_text.delta" | "response.completed"}:
                return _responses
            case {"type": kind} if kind in _VERCEL_EVENTS:
                return _vercel
            case {"candidates": list()} if read_response(event):
                return _gemini
            case {"message": {"role": "assistant"}, "done": bool()}:
                return _ollama
    return None


def _reply(response: Json) -> Reply:
    return with_response(Reply(), read_response(response) or {})


def _chat(events: list[Json]) -> Reply:
    reader = ChatReader(Request(Endpoint(), "", ()))
    choices = [choice for event in events for choice in event.get("choices") or ()]
    for choice in choices:
        if "text" in choice:  # the older completions
            choice.setdefault("delta", {"content": choice["text"]})
        elif function := (choice.get("delta") or {}).get("function_call"):
            choice["delta"]["tool_calls"] = [{"index": 0, "function": function}]
    for event in events:
        reader.add(event)
    if DONE in events and not any(choice.get("finish_reason") for choice in choices):
        reader.add({"choices": [{"finish_reason": "stop"}]})
    message = reader.message()
    content = [thinking(block["thinking"]) if block["type"] == "thinking" else block for block in message["content"]]
    return _reply(message | {"role": "assistant", "content": content})


def _anthropic(events: list[Json]) -> Reply:
    """A service that runs tools may pass on several messages."""
    readers: list[MessageReader] = []
    for event in events:
        if event.get("type") == "message_start" or not readers:
            readers.append(MessageReader(max_tokens=0))
        readers[-1].add(event)
    if not readers[0].is_complete and events[0].get("type") != "message_start" and len(readers) > 1:
        del readers[0]  # it got only the service's own events
    messages = [reader.message() | {"role": "assistant"} for reader in readers]
    return _reply(messages[0]) if len(messages) == 1 else Reply(messages=messages)


def _responses(events: list[Json]) -> Reply:
    """The last event of each response holds all of it."""
    kinds = [as_text(event.get("type")) for event in events]
    ends = [
        n for n, kind in enumerate(kinds) if kind in ("response.completed", "response.incomplete", "response.failed")
    ]
    if not ends or any(kind.startswith("response.") for kind in kinds[ends[-1] + 1 :]):
        raise AppError(CUT_OFF)
    responses = [events[n].get("response") or {} for n in ends]
    items = [item for response in responses for item in response.get("output") or ()]
    if not items:
        pieces = (event["delta"] for event in events if event.get("type") == "response.output_text.delta")
        items = [{"role": "assistant", "content": "".join(pieces)}]
    usage = {} if len(responses) == 1 else {"usage": None}  # that of the last alone would be too low
    return _reply(responses[-1] | usage | {"object": "response", "output": items})


def _vercel(events: list[Json]) -> Reply:
    """It shows every step of the run, so it is a transcript even with no tool call in it."""
    steps: list[list[Json]] = [[]]
    for event in events:
        blocks, id = steps[-1], event.get("toolCallId")
        match event.get("type"):
            case "start-step":
                steps.append([])
            case "text-delta" | "reasoning-delta" as kind:
                field, block = ("text", text("")) if kind == "text-delta" else ("thinking", thinking(""))
                if not blocks or blocks[-1]["type"] != field:
                    blocks.append(block)
                blocks[-1][field] += first(event, "delta", "textDelta", "text")
            case "tool-input-available" | "tool-input-error" | "tool-call":
                blocks.append(call(id, event.get("toolName"), first(event, "input", "args")))
            case "tool-output-available" | "tool-output-error" if not event.get("preliminary"):
                blocks.append(result(id, first(event, "output", "errorText"), "errorText" in event))
    end = next((event for event in events if event.get("type") == "finish"), DONE if DONE in events else None)
    if end is None:
        raise AppError(CUT_OFF)
    measured = _reply({"finishReason": "stop"} | end | {"text": ""})
    measured.messages = [{"role": "assistant", "content": blocks} for blocks in steps if blocks]
    return measured


def _gemini(events: list[Json]) -> Reply:
    candidates = [event["candidates"][0] for event in events if event.get("candidates")]
    if not first(candidates[-1], *STOP_KEYS):
        raise AppError(CUT_OFF)
    parts = [part for candidate in candidates for part in (candidate.get("content") or {}).get("parts") or ()]
    return _reply(_merged(events) | {"candidates": [candidates[-1] | {"content": {"parts": parts}}]})


def _ollama(events: list[Json]) -> Reply:
    if not any(event.get("done") for event in events):
        raise AppError(CUT_OFF)
    pieces = [event["message"] for event in events if "message" in event]
    content = "".join(piece.get("content") or "" for piece in pieces)
    calls = [entry for piece in pieces for entry in piece.get("tool_calls") or ()]
    return _reply(_merged(events) | {"message": {"role": "assistant", "content": content, "tool_calls": calls}})
