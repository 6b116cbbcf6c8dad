"""What a model's SDK returned, which an app may pass on as it is: its messages, stop reason, model and usage."""

import re
from collections.abc import Sequence
from typing import Any

from evalrunner.cases import is_conversation
from evalrunner.cases.blocks import first
from evalrunner.cases.messages import role_of, unwrapped
from evalrunner.llm import OPENAI_STOP_REASONS, usage_from_openai
from evalrunner.records import Json, as_text

STOP_KEYS = ("stop_reason", "finish_reason", "stopReason", "finishReason", "done_reason")
_REFUSALS = ("content_filtered", "guardrail_intervened", "safety", "recitation", "blocklist", "prohibited_content")
_STOP_REASONS = {
    **OPENAI_STOP_REASONS,
    **dict.fromkeys(_REFUSALS, "refusal"),
    **dict.fromkeys(("tool_call", "function_call"), "tool_use"),
    **dict.fromkeys(("max_tokens", "max_output_tokens"), "max_tokens"),
}
_FAILURES = ("error", "abort", "failed", "cancelled", "queued", "in_progress", "incomplete")
_TEXT_BLOCKS = ("text", "output_text")
_TEXT_KEYS = {
    "type",
    "text",
    "citations",
    "annotations",
    "logprobs",
    "parsed",
    "parsed_output",
    "index",
    "id",
    "extras",
}
_CAPITAL = re.compile(r"(?<=[a-z])(?=[A-Z])")


def read_response(value: Any) -> Json | None:
    """The fields of a `Reply`, if `value` is a response or a message of an SDK that we know."""
    match value:
        case {"choices": [{"message": dict(message)} as choice, *_]} if role_of(message):  # OpenAI's chat, Inspect
            return _fields([message], value, "refusal" if message.get("refusal") else first(choice, *STOP_KEYS))
        case {"index": int(), "message": dict(message), "finish_reason": _} if role_of(message):  # one of its choices
            return read_response({"choices": [value]})
        case {"error": {"message": str(text), "type": _, "param": _, "code": _}} if len(value) == 1:  # OpenAI's
            return {"error": f"the request to the model failed: {text}"}
        case {"object": "text_completion", "choices": [{"text": str(text)} as choice, *_]}:
            return _fields(_assistant_text(text), value, choice.get("finish_reason"))
        case {"object": "chat.completion", "choices": []}:
            return _fields([], value, "error")
        case {"object": "response", "output": list(items)}:
            return _fields(items if is_conversation(items) else [], value, _responses_stop_reason(value))
        case {"output": {"message": dict(message)}, "stopReason": reason}:  # Bedrock's Converse
            return _fields([message], value, reason)
        case {"candidates": [dict(candidate), *_]} if _is_from_gemini(candidate):
            parts = (candidate.get("content") or {}).get("parts") or []
            return _fields([{"role": "model", "parts": parts}], value, first(candidate, *STOP_KEYS))
        case {"prompt_feedback": {"block_reason": str()}} | {"promptFeedback": {"blockReason": str()}}:
            return _fields([], value, "refusal")
        case {"message": dict(message), "done": bool()} if role_of(message):  # Ollama
            return _fields([message], value, value.get("done_reason"))
        case {"generations": [[dict(generation), *_]]}:  # LangChain's LLMResult, as LangSmith stores it
            return read_response(generation.get("message")) or _fields(
                _assistant_text(generation.get("text")), {}, None
            )
        case {"text": str(text), "finishReason": str(reason)}:  # Vercel's
            return _fields(_assistant_text(text), value, reason)
        case [dict(), *_] if all(map(_is_content_block, value)) and any(
            block["type"] in _TEXT_BLOCKS for block in value
        ):
            return {"messages": _assistant_text(value)}
        case dict() if role_of(value) == "assistant" and _has_sdk_keys(value):
            return {"messages": [value], **measurements([value])}
    return None


def measurements(messages: Sequence[Json]) -> Json:
    """The stop reason, model and usage that the messages of Anthropic, LangChain and pydantic-ai carry in them."""
    replies = [_flattened(message) for message in messages if role_of(message) == "assistant"]
    if not replies:
        return {}
    found = _fields([], replies[-1], first(replies[-1], *STOP_KEYS))
    counted = [(_model(reply), usage) for reply in replies if (usage := _usage(reply))]
    if len({model for model, _ in counted}) == 1:  # the tokens of several models have no one price
        names = {name for _, usage in counted for name in usage}
        found["usage"] = {name: sum(usage.get(name, 0) for _, usage in counted) for name in names}
    else:
        found["usage"] = None
    return {name: value for name, value in found.items() if name != "messages"}


def our_stop_reason(reason: str) -> str:
    return _STOP_REASONS.get(reason.lower().replace("-", "_"), reason)


def our_usage(usage: Json) -> Json | None:
    """The counts under Anthropic's names, or None if it has none. Raises TypeError for counts that are not numbers."""
    usage = {_CAPITAL.sub("_", name).lower(): count for name, count in usage.items() if count is not None}
    if "prompt_tokens" in usage:
        return usage_from_openai(usage)
    if "prompt_token_count" in usage:  # Gemini's
        sent = usage["prompt_token_count"] + usage.get("tool_use_prompt_token_count", 0)
        written = usage.get("candidates_token_count", 0) + usage.get("thoughts_token_count", 0)
        usage = {"input_tokens": sent, "output_tokens": written, "cached": usage.get("cached_content_token_count")}
    if "input_tokens" not in usage and "output_tokens" not in usage:
        return None
    # Anthropic, Bedrock and Inspect count cached tokens apart from the input. The others count them in it.
    read = first(usage, "cache_read_input_tokens", "input_tokens_cache_read")
    stored = first(usage, "cache_creation_input_tokens", "cache_write_input_tokens", "input_tokens_cache_write")
    sent = usage.get("input_tokens", 0)
    if read is None and stored is None:
        details = usage | (first(usage, "input_tokens_details", "input_token_details") or {})
        read = first(details, "cached", "cached_tokens", "cache_read", "cache_read_tokens", "cached_input_tokens")
        stored = first(details, "cache_write_tokens", "cache_creation")
        sent -= min((read or 0) + (stored or 0), max(sent, 0))
    return {
        "input_tokens": sent,
        "output_tokens": usage.get("output_tokens", 0),
        "cache_read_input_tokens": read or 0,
        "cache_creation_input_tokens": stored or 0,
    }


def _fields(messages: list[Json], response: Json, reason: Any) -> Json:
    fields = {"messages": messages, "model": _model(response), "usage": _usage(response)}
    if reason in _FAILURES:
        return fields | {"error": f"the model's response did not finish: {as_text(response.get('error') or reason)}"}
    return fields | {"stop_reason": reason if isinstance(reason, str) else None}


def _model(response: Json) -> str | None:
    name = first(response, "model", "model_name", "model_version", "modelVersion")
    return name if isinstance(name, str) else None


def _usage(response: Json) -> Json | None:
    usage = first(response, "usage_metadata", "usageMetadata", "totalUsage", "usage", "token_usage")
    if usage is None and "eval_count" in response:  # Ollama's
        usage = {"input_tokens": response.get("prompt_eval_count"), "output_tokens": response["eval_count"]}
    try:
        counts = our_usage(usage) if isinstance(usage, dict) else None
    except (TypeError, AttributeError):
        return None
    return counts if counts and all(type(count) is int for count in counts.values()) else None


def _flattened(message: Json) -> Json:
    """LangChain keeps what the provider said in `response_metadata`."""
    message = unwrapped(message)
    if not isinstance(metadata := message.get("response_metadata"), dict):
        return message
    if metadata.get("status") == "incomplete":
        return metadata | message | {"stop_reason": _responses_stop_reason(metadata)}
    return metadata | message


def _responses_stop_reason(response: Json) -> Any:
    """For OpenAI's Responses API."""
    match response:
        case {"incomplete_details": {"reason": "max_output_tokens" | "content_filter" as reason}}:
            return reason
        case {"status": status} if status in _FAILURES:
            return status
        case {"output": [*_, {"type": "function_call" | "custom_tool_call"}]}:
            return "tool_use"
        case {"output": [*_, {"content": [{"type": "refusal"}]}]}:
            return "refusal"
    return "end_turn"


def _assistant_text(text: Any) -> list[Json]:
    return [{"role": "assistant", "content": text}]


def _is_content_block(block: Any) -> bool:
    """Strictly, since an app's own list may have items with a `type` and a `text`, such as the parts of a page."""
    match block:
        case {"type": str(kind), "text": str()} if kind in _TEXT_BLOCKS:
            return _TEXT_KEYS.issuperset(block)
        case {"type": "tool_use" | "server_tool_use", "id": _, "name": _} | {"type": "thinking", "thinking": _}:
            return True
        case {"type": str(kind)}:
            return kind in ("redacted_thinking", "reasoning") or kind.endswith("_tool_result")
    return False


def _is_from_gemini(candidate: Json) -> bool:
    content = candidate.get("content")
    return "parts" in content if isinstance(content, dict) else content is None and bool(first(candidate, *STOP_KEYS))


def _has_sdk_keys(message: Json) -> bool:
    """A `type` and a `content` are not enough: an app's own result may be {"type": "ai", "content": ...}."""
    return not message.keys().isdisjoint({"role", "response_metadata", "additional_kwargs", "lc", "parts", "data"})
