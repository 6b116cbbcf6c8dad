"""OpenAI's embeddings protocol. A request's messages are the texts to embed.

The reply's text is a JSON list: the cosine of the first text with each of the others. The vectors are not kept, as
they would add some 60 kB to the journal for each call.
"""

import json
import math

from evalrunner.llm.calls import Request
from evalrunner.llm.chat import usage_from_openai
from evalrunner.llm.failures import Transient
from evalrunner.records import Json


def _cosine(one: list[float], other: list[float]) -> float:
    size = math.hypot(*one) * math.hypot(*other)
    if len(one) != len(other) or not 0 < size < math.inf:
        raise Transient("the reply's vectors cannot be compared")
    return round(math.fsum(a * b for a, b in zip(one, other, strict=True)) / size, 6)


class EmbeddingsReader:
    def __init__(self, texts: int) -> None:
        self._texts = texts
        self._reply: Json = {}

    def add(self, event: Json) -> None:
        self._reply = event

    @property
    def is_complete(self) -> bool:
        return bool(self._reply)

    def message(self) -> Json:
        items = sorted(self._reply["data"], key=lambda item: item.get("index") or 0)
        if len(items) != self._texts:
            raise Transient(f"the reply has {len(items)} embeddings for {self._texts} texts")
        first, *others = (item["embedding"] for item in items)
        content = [{"type": "text", "text": json.dumps([_cosine(first, other) for other in others])}]
        model, usage = self._reply.get("model"), self.usage_so_far()
        return {"model": model, "content": content, "stop_reason": "end_turn", "usage": usage}

    def usage_so_far(self) -> Json | None:
        usage = self._reply.get("usage") or {}
        return usage_from_openai({"prompt_tokens": usage.get("total_tokens")} | usage)  # some give only the total


class Embeddings:
    path = "/embeddings"

    def body(self, request: Request) -> Json:
        return {"model": request.model, "input": [message["content"] for message in request.messages]} | request.params

    def reader(self, request: Request) -> EmbeddingsReader:
        return EmbeddingsReader(len(request.messages))

    def adapt(self, body: Json, complaint: str) -> bool:
        return False
