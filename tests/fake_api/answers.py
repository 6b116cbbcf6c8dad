"""What the fake can be told to answer."""

import itertools
import json
import math
from dataclasses import dataclass, field

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    409: "conflict_error",
    413: "request_too_large",
    422: "invalid_request_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_ids = itertools.count(1)


class Failure(Exception):
    """An HTTP error. In a batch it is an errored result. `whole` is a body in some other server's shape."""

    def __init__(self, status, message="it failed", *, code=None, headers=None, whole=None):
        super().__init__(message)
        self.status, self.message, self.code, self.headers = status, message, code, headers or {}
        self.whole = whole

    def body(self, chat=False):
        if self.whole:
            return self.whole
        error = {"type": ERROR_TYPES.get(self.status, "api_error"), "message": self.message}
        if chat:
            return {"error": error | {"code": self.code, "param": None}}
        return {"type": "error", "error": error | ({"details": {"error_code": self.code}} if self.code else {})}


@dataclass(frozen=True)
class Answer:
    content: str | list = "ok"
    stop_reason: str | None = None  # default: tool_use after a tool call, else end_turn
    model: str | None = None  # as served; default: as asked
    usage: dict | None = field(default_factory=dict)  # laid over the counted usage; None sends none
    category: str | None = None  # of a refusal
    delay_s: float = 0  # before the first event
    writing_s: float = 0  # between the first events and the rest
    pause_s: float = 0  # between each event and the next
    # After the first events: "end", "reset" or an error event. After the last: "late reset".
    fault: str | Failure | None = None  # Before any: "empty" or "drop". In a batch: "expire"

    @property
    def blocks(self):
        return [{"type": "text", "text": self.content}] if isinstance(self.content, str) else self.content


def as_answer(value, body):
    while callable(value):
        value = value(body)
    if isinstance(value, Failure):
        raise value.with_traceback(None)
    if isinstance(value, Answer):
        return value
    return Answer(json.dumps(value) if isinstance(value, dict) else value)


def tool_call(name, arguments=None, /, **more):
    """A turn that calls one tool. For several, add up their `.content`."""
    return Answer([{"type": "tool_use", "name": name, "input": (arguments or {}) | more}])


def thinking(thought, then="ok"):
    """A thinking block, which the fake signs, and then text or another answer's blocks."""
    return Answer([{"type": "thinking", "thinking": thought}, *as_answer(then, None).blocks])


def refusal(category=None, partial=""):
    return Answer(partial or [], "refusal", category=category)


def truncated(text="The answer is"):
    return Answer(text, "max_tokens")


def stall(seconds=3600, then="ok"):
    return Answer(then, delay_s=seconds)


def cut(text="half of an answer", *, reset=False):
    """A stream that just ends, or whose connection breaks."""
    return Answer(text, fault="reset" if reset else "end")


def error_event(status=529, message="Overloaded"):
    """An error in the middle of a stream whose status was 200."""
    return Answer("half of an answer", fault=Failure(status, message))


def drop():
    """The connection closes with no reply."""
    return Answer(fault="drop")


def http_error(status, message="it failed", *, code=None, retry_after=0):
    """It asks for no wait unless told to, which keeps tests quick."""
    return Failure(status, message, code=code, headers={} if retry_after is None else {"retry-after": str(retry_after)})


def overloaded():
    return http_error(529, "Overloaded")


def rate_limited(retry_after=0):
    return http_error(429, "Rate limit exceeded", retry_after=retry_after)


def _fitting(schema):
    """The plainest value that fits a JSON schema."""
    if "anyOf" in schema:
        return _fitting(schema["anyOf"][0])
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        return {name: _fitting(part) for name, part in schema["properties"].items()}
    return {"array": [], "boolean": True, "integer": 1, "number": 1}.get(str(schema.get("type")), "ok")


def fitting_reply(body):
    """An answer to any request, for a test that cares only that every role gets one."""
    form = body.get("output_config", {}).get("format")
    return _fitting(form["schema"]) if form else "ok"


def new_id(prefix):
    return f"{prefix}_{next(_ids):08d}"


def count_tokens(text):
    return math.ceil(len(text.encode(errors="replace")) / 4)


def text_of(content):
    if isinstance(content, str):
        return content
    return "\n".join(filter(None, (block.get("text") or text_of(block.get("content")) for block in content or ())))


def last_user_text(body):
    """The text of the last user message or tool result."""
    return next((text_of(m["content"]) for m in reversed(body["messages"]) if m["role"] in ("user", "tool")), "")


def system_text(body):
    return text_of(body.get("system") or next((m["content"] for m in body["messages"] if m["role"] == "system"), ""))
