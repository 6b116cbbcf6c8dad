"""What the Messages API rejects. These facts are kept apart from the product's own, so that each checks the other."""

import hashlib
import json
import re

from tests.fake_api.answers import Failure

ALL = ("low", "medium", "high", "xhigh", "max")
NO_XHIGH = ("low", "medium", "high", "max")
MODELS = {  # efforts, and the smallest prefix that is cached
    **dict.fromkeys(("fable-5-2", "fable-5-1", "fable-5", "opus-5-6", "opus-5-5", "opus-5"), (ALL, 512)),
    **dict.fromkeys(("sonnet-5-6", "sonnet-5-5", "haiku-5-5"), (ALL, 512)),
    **dict.fromkeys(("sonnet-5", "opus-4-8"), (ALL, 1024)),
    "opus-4-7": (ALL, 2048),
    "opus-4-6": (NO_XHIGH, 4096),
    "sonnet-4-6": (NO_XHIGH, 1024),
    "haiku-4-5": ((), 4096),
}
NO_FORCED_TOOLS = ("fable-5-2", "fable-5-1", "opus-5-6", "opus-5-5", "sonnet-5-6", "sonnet-5-5")
FIELDS = {"model", "max_tokens", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "stream"}
FIELDS |= {"cache_control", "container", "inference_geo", "metadata", "service_tier", "speed", "stop_sequences"}
BLOCK_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title", "context", "citations"},
    "tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "server_tool_use": {"id", "name", "input", "caller"},
    "web_search_tool_result": {"tool_use_id", "content", "caller"},
}
MEDIA_TYPES = {"image": ("image/jpeg", "image/png", "image/gif", "image/webp"), "document": ("application/pdf",)}
BANNED_KEYWORDS = {"oneOf", "not", "minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "nullable"}
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def require(condition, message):
    if not condition:
        raise Failure(400, message)


def only(fields, allowed, place):
    require(
        not (extra := set(fields) - set(allowed)), f"{place}{min(extra, default='')}: Extra inputs are not permitted"
    )


def family(model):
    found = re.fullmatch(r"(?:\w+\.)*claude-([a-z]+-\d(?:-\d)?)(?:[-@]\d{8})?", str(model))
    if not found or found[1] not in MODELS:
        raise Failure(404, f"model: {model}")
    return found[1]


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def bare(block):
    return {name: value for name, value in block.items() if name != "cache_control"}


def prompt_blocks(body):
    """Every block of the prompt, in the order in which the cache reads them."""
    yield from body.get("tools", ())
    yield from blocks_of(body.get("system", []))
    for message in body["messages"]:
        yield from blocks_of(message["content"])


def signature(body, turns, thought):
    """Binds a thinking block to its text, its model and all that came before it."""
    before = [bare(block) for block in prompt_blocks(body | {"messages": body["messages"][:turns]})]
    return hashlib.sha256(json.dumps([body["model"], before, thought], sort_keys=True).encode()).hexdigest()


def check_request(body, thought_before):
    """`thought_before` holds the ids of the tool calls that came with a thinking block."""
    only(body, FIELDS, "")
    for name in "model", "max_tokens", "messages":
        require(body.get(name), f"{name}: Field required")
    model = family(body["model"])
    most = 64_000 if model == "haiku-4-5" else 128_000
    require(isinstance(body["max_tokens"], int) and body["max_tokens"] <= most, f"max_tokens: at most {most}")
    _check_options(body, model)
    _check_tools(body.get("tools", []))
    for block in blocks_of(body.get("system", [])):
        require(block["type"] == "text", "system: only text blocks are allowed")
        _check_block(block, "system")
    _check_messages(body, model, thought_before)
    markers = sum("cache_control" in block for block in prompt_blocks(body)) + ("cache_control" in body)
    require(markers <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {markers}.")


def _check_options(body, model):
    output = body.get("output_config", {})
    only(output, ("effort", "format"), "output_config.")
    require("effort" not in output or output["effort"] in MODELS[model][0], "This model does not support that effort")
    if "format" in output:
        require(output["format"].get("type") == "json_schema", "output_config.format.type: must be json_schema")
        check_schema(output["format"]["schema"])
    has_budget = "budget_tokens" in body.get("thinking", {})
    require(not has_budget or model in ("haiku-4-5", "sonnet-4-6", "opus-4-6"), "thinking.budget_tokens: not supported")
    forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not forced or model not in NO_FORCED_TOOLS, "tool_choice: this model cannot be forced to use a tool")


def check_schema(schema):
    require(not (banned := BANNED_KEYWORDS & set(schema)), f"schema: {sorted(banned)} is not supported")
    require(json.dumps(schema).count('"anyOf":') <= 16, "schema: at most 16 parameters may have union types")
    require(schema.get("minItems", 0) <= 1, "schema: minItems must be 0 or 1")
    require(not ("anyOf" in schema and "type" in schema), "schema: anyOf cannot stand beside type")
    require(schema.get("$ref", "#/").startswith("#/"), "schema: a $ref must be local and not recursive")
    closed = schema.get("type") != "object" or schema.get("additionalProperties") is False
    require(closed, "schema: additionalProperties must be false for every object")
    named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for child in [*named, *schema.get("anyOf", ()), *schema.get("allOf", ()), *filter(None, [schema.get("items")])]:
        check_schema(child)


def _check_tools(tools):
    names = [tool.get("name", "") for tool in tools]
    require(len(set(names)) == len(names), "tools: Tool names must be unique")
    for tool in tools:
        require(NAME.fullmatch(tool.get("name", "")), f"tools.name: must match {NAME.pattern}")
        if tool.get("type", "custom") == "custom":
            fields = ("type", "name", "description", "input_schema", "strict", "cache_control", "eager_input_streaming")
            only(tool, fields, "tools.")
            require(tool.get("input_schema", {}).get("type") == "object", "tools.input_schema.type: must be object")
            if tool.get("strict"):
                check_schema(tool["input_schema"])


def _check_messages(body, model, thought_before):
    unanswered = set()
    for index, message in enumerate(body["messages"]):
        place = f"messages.{index}"
        only(message, ("role", "content"), f"{place}.")
        require(message["role"] in ("user", "assistant"), f"{place}.role: must be user or assistant")
        require(message["content"], f"{place}: all messages must have non-empty content")
        blocks = blocks_of(message["content"])
        for block in blocks:
            _check_block(block, place)
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        require(sorted(results) == sorted(unanswered), f"{place}: each tool_use needs one tool_result right after it")
        require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), f"{place}: results must come first")
        unanswered = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if message["role"] == "assistant":
            _check_assistant(body, index, blocks, bool(unanswered & thought_before))
    require(not unanswered, "messages: the last tool_use has no tool_result")
    paused = any(block["type"] == "server_tool_use" for block in blocks)
    prefill = message["role"] == "assistant" and not paused
    require(not prefill or model == "haiku-4-5", "This model does not support assistant message prefill")


def _check_assistant(body, index, blocks, had_thinking):
    require(all(block["type"] not in MEDIA_TYPES for block in blocks), f"messages.{index}: media in an assistant turn")
    thoughts = [block for block in blocks if block["type"] == "thinking"]
    require(thoughts or not had_thinking, f"messages.{index}: the turn's thinking block is missing")
    for block in thoughts:
        valid = block.get("signature") == signature(body, index, block["thinking"])
        require(valid, f"messages.{index}: Invalid signature in thinking block")


def _check_block(block, place):
    kind = block.get("type")
    require(kind in BLOCK_FIELDS, f"{place}: unknown block type {kind}")
    cacheable = () if "thinking" in kind else ("cache_control",)
    only(block, ("type", *cacheable, *BLOCK_FIELDS[kind]), f"{place}.{kind}.")
    if kind == "text":
        require(block["text"].strip(), f"{place}: text content blocks must contain non-whitespace text")
    elif kind in MEDIA_TYPES:
        source = block["source"]
        require(source["type"] in ("base64", "url", "text", "file"), f"{place}: unknown source type {source['type']}")
        require(source["type"] != "base64" or source["media_type"] in MEDIA_TYPES[kind], f"{place}: bad media_type")
    elif kind == "tool_use":
        require(isinstance(block["input"], dict), f"{place}: tool_use.input must be an object")
    elif kind == "tool_result":
        require(block.get("content") or not block.get("is_error"), f"{place}: an error result needs content")
        for part in blocks_of(block.get("content") or []):
            _check_block(part, place)
