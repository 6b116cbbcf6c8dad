"""How the servers that speak chat completions differ, each known by its models' names.

gpt-5.6      refuses function tools unless the effort is `none`     BerriAI/litellm#34569
gemini-3     signs its first tool call, and wants that back         securo-finance/securo#884
anthropic/   OpenRouter: streams `reasoning_details` in pieces,
             and wants them back whole                              agno-agi/agno#8794
deepseek-v4  takes no schema                                        UKGovernmentBEIS/inspect_ai#4916
             and, given tools, wants every turn's reasoning back    mnfst/modelparams.dev#29
magistral    streams its thinking as parts of `content`
"""

import hashlib

from tests.fake_api.messages import words
from tests.fake_api.rules import require


def _signature(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _google(call):
    return {"google": {"thought_signature": _signature(call["id"])}}


def check_request(body):
    """Returns the messages without what only this vendor takes."""
    model, messages = body["model"], [dict(message) for message in body["messages"]]
    turns = [message for message in messages if message["role"] == "assistant"]
    if model.startswith("gpt-5.6") and body.get("tools"):
        cause = f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions."
        require(body.get("reasoning_effort") == "none", f"{cause} To use function tools, use /v1/responses.")
    elif model.startswith("gemini-3"):
        for call in (turn["tool_calls"][0] for turn in turns if turn.get("tool_calls")):
            from_elsewhere = {"google": {"thought_signature": "skip_thought_signature_validator"}}
            require(
                call.get("extra_content") in (_google(call), from_elsewhere),
                "Function call is missing a thought_signature",
            )
    elif model.startswith("anthropic/"):
        for turn in turns:
            turn.pop("reasoning", None)
            for detail in turn.pop("reasoning_details", ()):
                is_whole = detail.get("signature") == _signature(detail.get("text", ""))
                require(is_whole and detail["format"] == "anthropic-claude-v1", "Invalid `signature` in `thinking`")
    elif model.startswith("deepseek-v4"):
        require("json_schema" not in body.get("response_format", ()), "This response_format type is unavailable now")
        has_all = not body.get("tools") or all("reasoning_content" in turn for turn in turns)
        require(has_all, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    elif model.startswith("magistral"):
        for turn in (turn for turn in turns if isinstance(turn["content"], list)):
            turn["content"] = [part for part in turn["content"] if part["type"] != "thinking"]
    return messages


def reasoning_deltas(model, reasoning):
    if model.startswith("anthropic/") and reasoning:
        detail = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        pieces = [{"reasoning": word, "reasoning_details": [detail | {"text": word}]} for word in words(reasoning)]
        return [*pieces, {"reasoning_details": [detail | {"signature": _signature(reasoning)}]}]
    if model.startswith("magistral"):
        parts = ({"type": "thinking", "thinking": [{"type": "text", "text": word}]} for word in words(reasoning))
        return [{"content": [part]} for part in parts]
    return [{"reasoning_content": word} for word in words(reasoning)]


def signed(model, calls):
    if calls and model.startswith("gemini-3"):
        return [calls[0] | {"extra_content": _google(calls[0])}, *calls[1:]]
    return calls
