"""A model whose reply depends only on the request, and the bill that its server keeps."""

import json
import os
import signal
import threading
import time
import zlib
from collections import Counter
from typing import NamedTuple

from tests.fake_api import Answer, FakeApi, stall, system_text
from tests.fake_api.answers import text_of

JUDGE, USER = "claude-opus-5-6", "claude-sonnet-4-6"
PRICE = {"input": 1, "output": 20}  # for a million tokens of any model
REPLY_TOKENS = 200


class Question(NamedTuple):
    """What a call asks, in any protocol."""

    role: str
    model: str
    effort: str | None
    texts: tuple[str, ...]


def _question(body):
    efforts = body.get("output_config") or body.get("reasoning") or {"effort": body.get("reasoning_effort")}
    texts = [system_text(body), *(text_of(m.get("content")) for m in body["messages"] if m["role"] != "system")]
    role = {JUDGE: "judge", USER: "user"}.get(body["model"], "app")
    return Question(role, body["model"], efforts.get("effort"), tuple(texts))


def _checksum(value):
    return zlib.crc32(repr(value).encode())


def answer_to(question):
    """It differs for each model, effort, prompt and history, so a mixed-up answer shows."""
    mark = _checksum(question)
    return json.dumps({"label": ["yes", "no"][mark % 2], "sources": [f"d{mark % 3}"], "mark": f"{mark:08x}"})


def _content(question, body):
    if question.role == "judge":
        return json.dumps({"claim_1": {"evidence": "It says so.", "holds": "yes" in question.texts[-1]}})
    if question.role == "user":
        return "[END]" if "Why" in repr(question.texts) else f"Why {_checksum(question):08x}?"
    if body.get("tools") and not question.texts[-1].startswith("found"):
        word = f"{_checksum(question):08x}"
        return [{"type": "tool_use", "id": f"toolu_{word}", "name": "look", "input": {"word": word}}]
    return answer_to(question)


def _price(usage):
    written = usage.get("cache_creation") or {}
    prompt = usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
    prompt += written.get("ephemeral_5m_input_tokens", 0) + 1.6 * written.get("ephemeral_1h_input_tokens", 0)
    return (prompt * PRICE["input"] + usage["output_tokens"] * PRICE["output"]) / 1e6


class Server(FakeApi):
    def __init__(self):
        super().__init__(self._reply)
        self.answered = Counter()  # the questions that got a whole reply
        self.unbatched = 0  # replies
        self._calls_left, self._is_booked, self._interrupter = None, None, None

    @property
    def charges(self):
        """What each reply cost. A batch is half price."""
        batched = [each["result"]["message"]["usage"] for batch in self.batches for each in batch.results]
        return [_price(usage) for _, usage in self.billed] + [_price(usage) / 2 for usage in batched]

    def interrupt_after(self, calls, is_booked):
        """The call after those presses Ctrl-C, once `is_booked()` says that the earlier replies have arrived.

        No later call is answered, and no batch ends, until `go_on`. So no reply is lost in flight.
        """
        self._calls_left, self._is_booked = calls, is_booked

    def go_on(self):
        self._calls_left = None
        if self._interrupter:
            self._interrupter.join()
        self._interrupter, self.batch_s = None, 0

    def answer(self, body, usage):
        if self._calls_left is not None:
            self._calls_left -= 1
            if self._calls_left < 0:
                self._begin_interrupting()
                if usage.get("service_tier") != "batch":
                    return stall(), {}
        self.unbatched += usage.get("service_tier") != "batch"
        return super().answer(body, usage)

    def _begin_interrupting(self):
        def press_ctrl_c():
            deadline = time.monotonic() + 20  # what is never booked is then found missing
            while not self._is_booked() and time.monotonic() < deadline:
                time.sleep(0.01)
            if self._calls_left is not None:
                os.kill(os.getpid(), signal.SIGINT)

        if not self._interrupter:
            self.batch_s, self._interrupter = 3600, threading.Thread(target=press_ctrl_c)
            self._interrupter.start()

    def _reply(self, body):
        limit = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
        if limit and limit < REPLY_TOKENS:  # a budget has lowered it
            return Answer("It is", "max_tokens", usage={"output_tokens": limit})
        self.answered[question := _question(body)] += 1
        return Answer(_content(question, body), usage={"output_tokens": REPLY_TOKENS})
