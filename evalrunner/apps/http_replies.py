"""From a service's successful response to a reply. A response that holds no answer is an error."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evalrunner.apps.events import read_events
from evalrunner.apps.printed import excerpt, json_in, parse_json, select
from evalrunner.apps.replies import as_reply, with_response
from evalrunner.apps.responses import STOP_KEYS, read_response
from evalrunner.apps.streams import assemble
from evalrunner.cases.dialects.blocks import first
from evalrunner.errors import AppError
from evalrunner.records import Json, Reply

# With these, an empty answer is the model's own doing.
_EXPLAIN_SILENCE = ("max_tokens", "model_context_window_exceeded", "refusal", "tool_use")


def read_reply(status: int, headers: Mapping[str, str], body: str, path: str | None) -> Reply:
    """`path` is the app's `output`."""
    if not body.strip():
        raise AppError(f"the service answered {status} with an empty body")
    if status == 202 and not path:
        raise AppError(f"the service answered 202, so it has only accepted the request: {excerpt(body)!r}")
    if (events := read_events(body, headers)) is None:
        return _whole(body, path)
    reply = assemble(events, path)
    if not (reply.error or reply.messages or reply.output not in (None, "") or reply.stop_reason in _EXPLAIN_SILENCE):
        raise AppError(f"the stream holds no answer: {excerpt(body)!r}")
    if path and isinstance(written := json_in(reply.output), dict) and (found := select(written, path)):
        return replace(reply, output=_one(found))  # the model streamed JSON, and `output` leads into that
    return reply


def _whole(body: str, path: str | None) -> Reply:
    data = parse_json(body, "the response") if path else json_in(body)
    found = select(data, path) if path else []
    answer = _one(found) if found else None
    if isinstance(data, dict) and _is_error(data, answer, path):
        fix = "" if path else "; if such an object is the app's answer, set `output: $`"
        raise AppError(f"the service reported an error: {excerpt(body, 500)!r}{fix}")
    response = _response_in(data, path)
    reply = with_response(as_reply(answer), response)
    has_other_news = reply.error or reply.messages or reply.stop_reason in _EXPLAIN_SILENCE
    if path and not found and not has_other_news:
        raise AppError(f"the response has nothing at {path}: {excerpt(body)!r}")
    is_null = answer is None if path else body.strip() == "null" or (reply.output is None and "messages" in response)
    if is_null and not has_other_news:
        raise AppError(f"the answer{f' at {path}' if path else ''} is null: {excerpt(body)!r}")
    return reply if path else replace(reply, output=body, messages=())  # `unpack` finds the text in it


def _one(found: list[Any]) -> Any:
    return found[0] if len(found) == 1 else found


def _is_error(data: Json, answer: Any, path: str | None) -> bool:
    """An app may have errors as its subject, as a validator does, so an answer that is data stands."""
    if path and (not isinstance(answer, str | None) or "error" in path.lower()):
        return False
    if first(data, "error", "errorMessage") or data.get("status") == "error":
        return True
    has_failed = data.get("errors") or data.get("success") is False or data.get("ok") is False
    says_only_that = all(data[key] is None for key in data.keys() - {"errors", "success", "ok", "message", "detail"})
    return bool(has_failed) and (not answer or "message" in path if path else says_only_that)


def _response_in(data: Any, path: str | None) -> Json:
    """An SDK's response that the body is, or that `path` leads through. Failing that, the body's own stop reason."""
    if not isinstance(data, dict):
        return {}
    inner = [value for key, value in data.items() if path and key in path]
    if response := next(filter(None, map(read_response, [data, *inner])), None):
        return response
    return {"stop_reason": reason} if isinstance(reason := first(data, *STOP_KEYS), str) else {}
