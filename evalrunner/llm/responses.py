"""OpenAI's Responses protocol: its items and its replies, read into Anthropic's format."""

from collections.abc import Sequence

from evalrunner.cases import to_anthropic, tool_calls
from evalrunner.cases.blocks import read_content
from evalrunner.llm.calls import Request, estimate_tokens, guess_usage
from evalrunner.llm.chat import usage_from_openai
from evalrunner.llm.failures import Transient
from evalrunner.records import Json

_INCOMPLETE = {"max_output_tokens": "max_tokens", "max_tokens": "max_tokens", "content_filter": "refusal"}


def messages_of(items: Sequence[Json]) -> list[Json]:
    """A reference to an item that the provider keeps has no content, and is left out."""
    return to_anthropic([item for item in items if item.get("type") != "item_reference" and item.keys() != {"id"}])


class ResponseReader:
    """The last event of a stream repeats the whole response. The others matter only if it breaks off."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._response: Json = {}
        self._items: list[Json] = []
        self._pieces: list[str] = []

    def add(self, event: Json) -> None:
        if isinstance(piece := event.get("delta"), str):
            self._pieces.append(piece)
        elif event.get("type") == "response.output_item.done":
            self._items.append(event["item"])
        elif "response" in event or "output" in event:
            self._response = event.get("response", event)

    @property
    def is_complete(self) -> bool:
        return bool(self._response) and self._response.get("status", "completed") in ("completed", "incomplete")

    def message(self) -> Json:
        response = self._response
        if not self.is_complete:
            raise Transient((response.get("error") or {}).get("message") or "the reply ended before it was complete")
        items = response.get("output") or self._items
        turns = messages_of(items)
        stop_reason = "end_turn"
        if response.get("status") == "incomplete":
            stop_reason = _INCOMPLETE.get((response.get("incomplete_details") or {}).get("reason", ""), "max_tokens")
        elif any(part.get("type") == "refusal" for item in items for part in item.get("content") or ()):
            stop_reason = "refusal"
        elif tool_calls(turns[-1:]):
            stop_reason = "tool_use"
        return {
            "id": response.get("id"),
            "model": response.get("model"),
            "content": [block for turn in turns for block in read_content(turn["content"])],
            "stop_reason": stop_reason,
            "usage": self._usage(),
        }

    def usage_so_far(self) -> Json | None:
        """What a reply that broke off has cost. The counts come only at the end, so we estimate them."""
        if (usage := self._usage()) or not self._response:
            return usage
        written = estimate_tokens("".join(self._pieces))
        return {"input_tokens": guess_usage(self._request).input_tokens, "output_tokens": written}

    def _usage(self) -> Json | None:
        usage = self._response.get("usage") or {}
        prompt = {
            "prompt_tokens": usage.get("input_tokens"),
            "prompt_tokens_details": usage.get("input_tokens_details"),
        }
        return usage_from_openai(prompt | {"completion_tokens": usage.get("output_tokens")})
