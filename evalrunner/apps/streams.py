"""A stream of events, put together as a reply. One that failed, broke off or cannot be read is an error."""

from collections.abc import Callable

from evalrunner.apps.events import CUT_OFF, DONE, merged, name_words
from evalrunner.apps.home_made_streams import read_home_made
from evalrunner.apps.printed import excerpt
from evalrunner.apps.replies import with_response
from evalrunner.apps.responses import STOP_KEYS, read_response
from evalrunner.cases.dialects.blocks import call, first, result, text, thinking
from evalrunner.errors import AppError
from evalrunner.llm import Endpoint, Request, Transient
from evalrunner.llm.chat_reader import ChatReader
from evalrunner.llm.claude import MessageReader
from evalrunner.records import Json, Reply, as_text

_VERCEL_EVENTS = ("text-delta", "start-step", "tool-input-available")


def assemble(events: list[Json], path: str | None) -> Reply:
    """`path` is the app's `output`. It picks the text out of each event of a stream whose form is not known."""
    if failed := next(filter(_is_failure, events), None):
        raise AppError(f"the stream reported an error: {excerpt(as_text(failed), 500)}")
    if not (read := _reader_for(events)):
        return read_home_made(events, path)
    try:
        return read(events)
    except Transient as error:
        raise AppError(CUT_OFF) from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"the stream does not follow the protocol that it starts in ({type(error).__name__}: {error})"
        raise AppError(f"{cause}; call the service without streaming, or from a python app") from error


def _is_failure(event: Json) -> bool:
    names = [event.get(key) for key in ("type", "event", "status")]
    if any(name in ("error", "abort", "aborted", "failed", "RUN_ERROR") for name in names):
        return True
    return bool(event.get("error")) and "tool" not in name_words(event)  # an app can go on after a tool fails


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
    reader = ChatReader(Request(Endpoint(), "", ()), set())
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
    return _reply(merged(events) | {"candidates": [candidates[-1] | {"content": {"parts": parts}}]})


def _ollama(events: list[Json]) -> Reply:
    if not any(event.get("done") for event in events):
        raise AppError(CUT_OFF)
    pieces = [event["message"] for event in events if "message" in event]
    content = "".join(piece.get("content") or "" for piece in pieces)
    calls = [entry for piece in pieces for entry in piece.get("tool_calls") or ()]
    return _reply(merged(events) | {"message": {"role": "assistant", "content": content, "tool_calls": calls}})
