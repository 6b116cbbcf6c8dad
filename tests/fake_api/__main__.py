"""The fake as a process, for benchmarks. It prints its port, takes any key, and has its counts at /stats.

The reply is the word after `ANSWER:` in the last user message, or else "ok", padded to --words.
"""

import argparse
import asyncio
import json
import re
from contextlib import suppress
from functools import lru_cache

from aiohttp import web

from tests.fake_api import messages
from tests.fake_api.answers import Answer, last_user_text
from tests.fake_api.server import SSE, FakeApi

ANSWER = re.compile(r"ANSWER:(\w+)")


class Strict(FakeApi):
    def __init__(self, words, **options):
        super().__init__(lambda body: self.text(last_user_text(body)), **options)
        self.words = words

    def text(self, prompt):
        found = ANSWER.search(prompt)
        return (found[1] if found else "ok") + " word" * (self.words - 1)

    def _check_key(self, headers, key):
        pass


class Cheap(Strict):
    """Checks and keeps nothing, and has no prompt cache, so that the client is what gets measured."""

    async def messages(self, request):
        raw = await request.read()
        body = json.loads(raw)
        with self.counting():
            tokens = len(raw) // 4
            headers = self.admit(body["model"], {"input_tokens": tokens})
            if self.latency_s:
                await asyncio.sleep(self.latency_s)
            self.stats.served += 1
            reply = _reply(body["model"], self.text(last_user_text(body)), tokens, bool(body.get("stream")))
            kind = SSE if body.get("stream") else "application/json"
            return web.Response(body=reply, content_type=kind, headers=headers)


@lru_cache(maxsize=1024)
def _reply(model, text, tokens, streamed):
    message = messages.message_of(Answer(text), {"model": model}, {"input_tokens": tokens})
    return b"".join(map(messages.as_sse, messages.events_of(message))) if streamed else json.dumps(message).encode()


async def serve(api):
    async with api.serving():
        print(api.port, flush=True)
        await asyncio.Event().wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency-ms", type=float, default=0)
    parser.add_argument("--rps", type=float, help="answer 429 above this many requests a second")
    parser.add_argument("--words", type=int, default=1, help="the length of each reply")
    parser.add_argument("--strict", action="store_true", help="check requests and keep a prompt cache, which is slower")
    options = parser.parse_args()
    api = (Strict if options.strict else Cheap)(options.words, latency_s=options.latency_ms / 1000, rps=options.rps)
    with suppress(KeyboardInterrupt):
        asyncio.run(serve(api))


if __name__ == "__main__":
    main()
