"""The events of a streamed response: server-sent events, JSON lines, or the Vercel AI SDK's older data stream."""

import json
import re
from collections.abc import Mapping

from evalrunner.apps.printed import excerpt, json_in, parse_json
from evalrunner.errors import AppError
from evalrunner.records import Json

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


def merged(events: list[Json]) -> Json:
    """The last value of each key."""
    return {key: value for event in events for key, value in event.items() if value is not None}


def name_words(event: Json) -> set[str]:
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
    # One piece of bare text can look like JSON, so all the events of a name decide together.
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
