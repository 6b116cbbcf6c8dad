"""A strict, scriptable fake of the Messages API and of OpenAI's chat, Responses and embeddings, on loopback.

    with FakeApi() as api:                      # or the `api` fixture, which also sets api.environment
        api.reply = lambda body: "4"            # the default for every request; at first, "ok"
        api.script({
            "2+2": "4",                         # by text in the last user message, tool results included
            "3+3": [overloaded(), "6"],         # in turn; the last one repeats
            "book": [tool_call("book", time="19:00"), "Booked."],
        })

An answer is a str, a dict (sent as JSON text), a list of content blocks, an `Answer`, a `Failure` (returned or
raised), or a function from the request's body to any of these. The same answers serve every protocol and batches.
Helpers make the usual ones: tool_call, thinking, refusal, truncated, stall, cut, error_event, drop, http_error,
overloaded, rate_limited. To read a body of any protocol: last_user_text, system_text.

`api.requests` holds the bodies, those in batches too, and `api.headers` their headers. `api.stats` counts requests,
429s and the peak concurrency. `api.billed` holds each reply's model and usage, and `api.batches` the batches. See
FakeApi for latency and rate limits. A function that answers a Responses request finds its whole history in `messages`.

It answers 400 to what the real API rejects, 401 to a wrong key and 404 to an unknown Claude model. Chat completions
take any model (vendors.py has those with rules of their own), and
calls under `api.keyless_url` need no key. A token is four bytes.
"""

from tests.fake_api.answers import (
    Answer,
    Failure,
    cut,
    drop,
    error_event,
    fitting_reply,
    http_error,
    last_user_text,
    overloaded,
    rate_limited,
    refusal,
    stall,
    system_text,
    thinking,
    tool_call,
    truncated,
)
from tests.fake_api.server import KEY, OPENAI_KEY, FakeApi

__all__ = [
    "KEY",
    "OPENAI_KEY",
    "Answer",
    "Failure",
    "FakeApi",
    "cut",
    "drop",
    "error_event",
    "fitting_reply",
    "http_error",
    "last_user_text",
    "overloaded",
    "rate_limited",
    "refusal",
    "stall",
    "system_text",
    "thinking",
    "tool_call",
    "truncated",
]
