"""The answer in a stream that follows no known protocol. Where it is in doubt, the user is asked to set `output`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from evalrunner.apps.events import CUT_OFF, merged, name_words
from evalrunner.apps.printed import excerpt, select
from evalrunner.apps.replies import parse_reply
from evalrunner.apps.responses import STOP_KEYS
from evalrunner.cases.dialects.blocks import first
from evalrunner.errors import AppError
from evalrunner.records import Json, Reply, as_text

# What such streams call their text, and the words in the names of their events.
_TEXT_KEYS = ("delta", "token", "text", "content", "chunk", "response", "answer", "output", "message", "data")
_PIECES = {"delta", "token", "text", "content", "chunk", "response", "answer", "output", "message", "data", "stream"}
_WHOLE = {"final", "result", "full"}
_ENDS = {"done", "end", "stop", "finish", "finished", "complete", "completed", "close"}
_ASIDES = {
    *("thinking", "thought", "reasoning", "status", "progress", "ping", "heartbeat", "keepalive", "start", "started"),
    *("source", "sources", "citation", "citations", "context", "meta", "metadata", "usage", "tool", "log", "debug"),
}


def read_home_made(events: list[Json], path: str | None) -> Reply:
    last = merged(events)
    opened = any("start" in name_words(event) for event in events[:1])
    if last.get("done") is False or (opened and not any(name_words(event) & (_ENDS | _WHOLE) for event in events)):
        raise AppError(CUT_OFF)
    stop_reason = first(last, *STOP_KEYS)
    output = _picked(events, path) if path else _guessed(events)
    return parse_reply({"output": output, "stop_reason": stop_reason if isinstance(stop_reason, str) else None})


def _picked(events: list[Json], path: str) -> Any:
    found = [(event, value) for event in events if not name_words(event) & _ASIDES for value in select(event, path)]
    values = [(event, value) for event, value in found if value is not None]
    values = values or [({}, value) for value in select(events, path) if value is not None]  # a filter over them all
    if not values:
        raise AppError(f"no event of the stream has anything at {path}; correct `output`. {_sample(events)}")
    return _joined(values) if all(isinstance(value, str) for _, value in values) else values[-1][1]


def _guessed(events: list[Json]) -> str:
    advice = "set `output` to the JSON path of the text in an event, such as $.delta, or $[?@.type=='token'].text"
    pieces, keys = [], set()
    for event in events:
        words, texts = name_words(event), _texts_in(event)
        if words & _ASIDES or not texts:
            continue
        if len(set(texts.values())) > 1 and not (words & (_ENDS | _WHOLE) or _only_pieces(texts)):
            raise AppError(f"an event of the stream has several texts; {advice}. {_sample([event])}")
        if words and not words & (_PIECES | _ENDS | _WHOLE):
            raise AppError(f"cannot tell whether an event is part of the answer; {advice}. {_sample([event])}")
        key = next(iter(texts))
        pieces.append((event, texts[key]))
        keys |= set() if _is_last(event) else {key}
    if not pieces or len(keys) > 1:
        raise AppError(f"cannot tell which part of the stream is the answer; {advice}. {_sample(events)}")
    return _joined(pieces)


def _only_pieces(texts: dict[str, str]) -> bool:
    """Beside a `delta` or a `token`, other text is the answer so far."""
    return next(iter(texts)) in ("delta", "token")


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
    grows = all(b.startswith(a) for a, b in pairwise(texts)) and len(set(texts)) > (1 if texts and texts[0][3:] else 2)
    repeats = len(texts) > 2 and "".join(texts[:-1]).strip() == texts[-1].strip() and len(set(texts)) > 2
    answer = texts[-1] if grows or repeats else "".join(texts)
    for event, piece in (piece for piece in pieces if _is_last(piece[0])):
        if name_words(event) & _WHOLE or (answer and piece.startswith(answer.strip())):
            answer = piece
        elif event.get("done") is True:
            answer += piece
        elif not answer and event.keys() - {"event", "data"}:
            answer = piece
    return answer


def _is_last(event: Json) -> bool:
    return event.get("done") is True or bool(name_words(event) & (_ENDS | _WHOLE))


def _sample(events: list[Json]) -> str:
    return f"It has: {excerpt(as_text(events[:3]), 300)}" if events else "It has no events"
