"""A chat completion put together from its chunks, as a message in Anthropic's format."""

import re
import uuid

from evalrunner.llm.calls import Request
from evalrunner.llm.claude import tool_input
from evalrunner.llm.retry import Transient
from evalrunner.llm.tokens import estimate_tokens, guess_usage
from evalrunner.records import Json, as_text

OPENAI_STOP_REASONS = {  # by finish_reason
    "stop": "end_turn",
    "eos": "end_turn",
    "eos_token": "end_turn",
    "length": "max_tokens",
    "model_length": "model_context_window_exceeded",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
_BROKEN_OFF = (None, "error", "abort", "insufficient_system_resource")
_OPENS_THINKING = re.compile(r"\s*<think>")


class ChatReader:
    def __init__(self, request: Request, reasoning_fields: set[str]) -> None:
        self._request = request
        self._reasoning_fields = reasoning_fields
        self._model: str | None = None
        self._finish: str | None = None
        self._usage: Json | None = None
        self._timings: Json = {}
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[Json] = []

    def add(self, event: Json) -> None:
        self._model = event.get("model") or self._model
        if usage := event.get("usage"):
            self._usage, self._timings = usage, event.get("timings") or {}
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._finish = choice.get("finish_reason") or self._finish
                self._add_delta(choice.get("delta") or choice.get("message") or {})

    def _add_delta(self, delta: Json) -> None:
        if content := delta.get("content"):
            parts = [{"text": content}] if isinstance(content, str) else content
            self._text += [part.get("text", "") for part in parts]
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        for field in "reasoning_content", "reasoning":
            if reasoning := delta.get(field):
                self._reasoning.append(reasoning)
                self._reasoning_fields.add(field)
                break
        for piece in delta.get("tool_calls") or ():
            call, function = self._call_for(piece), piece.get("function") or {}
            call["name"] = function.get("name") or call["name"]
            call["arguments"].append(as_text(function.get("arguments")))  # some servers send an object

    def _call_for(self, piece: Json) -> Json:
        """The call that a piece continues, or a new one. Some servers give no index, and some no id."""
        index, id = piece.get("index"), piece.get("id")
        starts_another = index is None and not id and (piece.get("function") or {}).get("name")
        for call in reversed(self._calls):
            if call["index"] == index and (not id or id == call["id"]) and not starts_another:
                return call
        self._calls.append({"index": index, "id": id or f"call_{uuid.uuid4().hex[:24]}", "name": "", "arguments": []})
        return self._calls[-1]

    @property
    def is_complete(self) -> bool:
        """Nothing more is to come. The usage comes last."""
        return self._finish not in _BROKEN_OFF and self._usage is not None

    def message(self) -> Json:
        if self._finish in _BROKEN_OFF:
            raise Transient("the reply ended before it was complete")
        stop_reason = OPENAI_STOP_REASONS.get(self._finish or "", self._finish)
        if self._refusal or stop_reason == "refusal":
            return self._reply([{"type": "text", "text": "".join(self._refusal)}], "refusal")
        if stop_reason in ("end_turn", "tool_use"):  # servers mix these up
            stop_reason = "tool_use" if self._calls else "end_turn"
        inline, text = _split_thinking("".join(self._text))
        thinking = "".join(self._reasoning) + inline
        content: list[Json] = [{"type": "thinking", "thinking": thinking, "signature": ""}] if thinking else []
        content.append({"type": "text", "text": text})
        for call in self._calls:
            arguments = tool_input("".join(call["arguments"]))
            content.append({"type": "tool_use", "id": call["id"], "name": call["name"], "input": arguments})
        return self._reply(content, stop_reason)

    def _reply(self, content: list[Json], stop_reason: str | None) -> Json:
        reply: Json = {"model": self._model, "content": content, "stop_reason": stop_reason}
        if "predicted_ms" in self._timings:  # llama.cpp times its own work, which leaves out its queue
            reply["seconds"] = (self._timings["prompt_ms"] + self._timings["predicted_ms"]) / 1000
        return reply | {"usage": usage_from_openai(self._usage)}

    def usage_so_far(self) -> Json | None:
        """What a reply that broke off has cost. The counts come only at the end, so we estimate them."""
        if self._usage or not self._model:
            return usage_from_openai(self._usage)
        written = estimate_tokens("".join(self._text + self._reasoning))
        return {"input_tokens": guess_usage(self._request).input_tokens, "output_tokens": written}


def _split_thinking(text: str) -> tuple[str, str]:
    """Thinking that a model wrote into its text, and the answer. The prompt's template may have opened the tag."""
    if opened := _OPENS_THINKING.match(text):
        thinking, _, answer = text[opened.end() :].partition("</think>")
        return thinking.strip(), answer.lstrip()
    thinking, closed, answer = text.partition("</think>")
    # JSON or code that holds the tag is quoting it, as a judge's evidence may.
    if not closed or "<think>" in thinking or thinking.lstrip().startswith(("{", "[", "```")):
        return "", text
    return thinking.strip(), answer.lstrip()


def usage_from_openai(usage: Json | None) -> Json | None:
    """The counts under Anthropic's names, where the input leaves out what the cache read or wrote."""
    if not usage or (prompt := usage.get("prompt_tokens")) is None:
        return None
    details = usage.get("prompt_tokens_details") or {}
    read, written = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
    return {
        "input_tokens": max(prompt - read - written, 0),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        # Some servers count reasoning in the total alone.
        "output_tokens": max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - prompt),
    }
