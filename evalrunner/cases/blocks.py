"""The parts of a message, in any dialect, as Anthropic's content blocks."""

import re
from typing import Any

from evalrunner.cases.json_text import json_in
from evalrunner.records import Json, as_text

CALLS = frozenset({"tool_use", "server_tool_use", "mcp_tool_use"})
UNPARSED = "unparsed_arguments"
UNREAD = "unread"  # marks a text block that shows data of an unknown shape, which could be a tool call

# Anthropic's block types, and `media` for an attachment that Anthropic has no block for.
_KEPT = CALLS | {
    *("text", "image", "document", "media", "thinking", "redacted_thinking", "tool_result", "search_result"),
    *("container_upload", "compaction", "fallback", "mcp_tool_listing", "tool_addition", "tool_removal"),
}
_TEXT_KEYS = frozenset({"type", "text", "citations", "cache_control", UNREAD})
_MEDIA = frozenset(
    {"image", "image_url", "input_image", "file", "input_file", "document", "audio", "input_audio", "video", "media"}
    | {"blob", "uri"}
)
# Parts that hold nothing that was said or done: by `type` or `part_kind`, or by their one key.
_SILENT = frozenset(
    {
        *("step-start", "source", "source-url", "source-document", "tool-approval-request", "tool-approval-response"),
        *("mcp_list_tools", "mcp_approval_response", "additional_tools", "configuration_update", "compaction_trigger"),
        *("reasoning_deadline", "current_time_reminder", "redacted-reasoning", "cache-point", "capability"),
        *("instruction-baseline", "cachePoint", "toolAddition", "toolRemoval", "thought_signature", "thoughtSignature"),
    }
)
# The tools that are built into OpenAI's Responses API. Each has items of the types NAME_call and NAME_call_output.
_BUILT_IN = re.compile(
    "(web_search|file_search|tool_search|code_interpreter|image_generation|computer|shell|local_shell|apply_patch"
    "|clock|video_metadata|video_read)_call"
)
_ITEMS = frozenset({"function_call", "custom_tool_call", "mcp_call", "mcp_approval_request", "program"})
_ITEM_RESULTS = ("_call_output", "program_output", "tool_search_output")
_NOT_ARGUMENTS = frozenset({"type", "id", "call_id", "status", "result", "results", "outputs", "index", "caller"})
_DATA_URL = re.compile(r"data:([\w/+.-]+);base64,(.*)", re.DOTALL)


def read_content(content: Any) -> list[Json]:
    parts = content if isinstance(content, list | tuple) else () if content in (None, "") else (content,)
    return [block for part in parts for block in read_part(part)]


def read_part(part: Any) -> list[Json]:
    if not isinstance(part, dict):
        return [text(part) if not isinstance(part, list) else unread(part)]
    if isinstance(kind := part.get("type"), str):
        return _typed(kind, part)
    return _pydantic_ai(part) if "part_kind" in part or "kind" in part else _keyed(part)


def is_known(block: Json) -> bool:
    """Whether the block was understood. One that was not could hide a tool call."""
    kind = block["type"]
    if kind in CALLS:
        return bool(block["name"])
    return (kind in _KEPT and UNREAD not in block) or kind.endswith("_tool_result")


def is_item(value: Json) -> bool:
    """Whether it is a call or a result of OpenAI's Responses API. That API lists them between the messages."""
    if not isinstance(kind := value.get("type"), str) or not ("call_id" in value or "id" in value):
        return False
    return kind in _ITEMS or kind.endswith(_ITEM_RESULTS) or bool(_BUILT_IN.fullmatch(kind))


def text(value: Any) -> Json:
    return {"type": "text", "text": as_text(value)}


def thinking(value: Any) -> Json:
    return {"type": "thinking", "thinking": as_text(value)}


def unread(value: Any) -> Json:
    return text(value) | {UNREAD: True}


def call(id: Any, name: Any, arguments: Any) -> Json:
    data = json_in(arguments or {})  # models do write broken JSON, and the transcript then shows it as text
    return {
        "type": "tool_use",
        "id": as_text(id),
        "name": name if isinstance(name, str) else "",
        "input": data if isinstance(data, dict) else {UNPARSED: arguments},
    }


def listed_call(entry: Any) -> Json:
    """An entry of a message's list of calls."""
    match entry:
        case {"function": {"name": str(name)}} if name:  # OpenAI
            return call(entry.get("id"), name, _arguments(entry["function"]))
        case {"function": str(name)} if name:  # Inspect
            return call(entry.get("id"), name, _arguments(entry))
        case {"custom": {"name": name, "input": given}}:
            return call(entry.get("id"), name, {"input": given})
        case {"name": str(name)} if name:  # LangChain, and OpenAI's function_call
            return call(first(entry, "id", "call_id"), name, _arguments(entry))
    return unread(entry)


def result(id: Any, content: Any, is_error: Any = False) -> Json:
    """What a tool returned is only data, so a shape that is not known becomes text."""
    if isinstance(content, list) and content:
        blocks = read_content(content)
        readable = all(block["type"] in ("text", "image", "document", "media") and is_known(block) for block in blocks)
        content = blocks if readable and all(isinstance(part, dict) for part in content) else as_text(content)
    else:
        content = as_text(content)
    block = {"type": "tool_result", "tool_use_id": as_text(id), "content": content}
    return block | {"is_error": True} if is_error else block


def invocation(part: Any) -> list[Json]:
    """A call in one of the Vercel AI SDK's UI messages, which also holds its result."""
    if not isinstance(part, dict):
        return [unread(part)]
    id, name = part.get("toolCallId"), part.get("toolName") or as_text(part.get("type")).removeprefix("tool-")
    blocks = [call(id, name, first(part, "input", "args", "rawInput"))]
    if part.get("state") in ("result", "output-available", "output-error"):
        blocks.append(result(id, first(part, "output", "result", "errorText"), part["state"] == "output-error"))
    return blocks


def first(fields: Json, *names: str) -> Any:
    """The value of the first of these keys that has one."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _arguments(fields: Json) -> Any:
    return first(fields, "arguments", "args", "input", "parameters")


def _typed(kind: str, part: Json) -> list[Json]:
    match kind, part:
        case "text", {"text": str()} if part.keys() <= _TEXT_KEYS:
            return [part]
        case "thinking", {"content": said}:
            return [thinking(said)]
        case "thinking" | "tool_result", _:
            return [part]
        case "text" | "input_text" | "output_text" | "text-plain" | "refusal", _:
            return [text(first(part, "text", "refusal", "content"))]
        case "tool_call_response", _:  # OpenTelemetry's
            return [result(part.get("id"), first(part, "response", "result"))]
        case "tool_use", {"tool_type": _}:  # Inspect's, for a tool that the provider runs
            outcome = result(part.get("id"), first(part, "error", "result"), part.get("error"))
            return [call(part.get("id"), part.get("name"), part.get("arguments")), outcome]
        case _, {"id": str(), "name": str(), "input": dict()} if kind in CALLS:
            return [part]
        case _ if kind in CALLS:
            return [call(part.get("id"), part.get("name"), _arguments(part)) | {"type": kind}]
        case "reasoning" | "reasoning_content", _:
            said = first(part, "text", "reasoning", "reasoning_content") or part.get("content") or part.get("summary")
            return [thinking(_joined(said))]
        case "image" | "document", {"source": dict()}:
            return [part]
        case _ if kind in _MEDIA:
            return [_media(part)]
        case _ if kind in _SILENT or kind.startswith("data-"):
            return []
        case "tool_call" | "invalid_tool_call" | "server_tool_call", _:  # LangChain's
            return [listed_call(part)]
        case "server_tool_result", _:
            return [result(part.get("tool_call_id"), part.get("output"), part.get("status") == "error")]
        case "non_standard", {"value": value}:
            return read_part(value)
    return _vercel(kind, part) or _responses(kind, part) or [part]


def _vercel(kind: str, part: Json) -> list[Json]:
    match kind, part:
        case "tool-invocation", {"toolInvocation": inner}:
            return invocation(inner)
        case _, {"toolCallId": _, "state": _} if kind.startswith("tool-") or kind == "dynamic-tool":
            return invocation(part)
        case "tool-call", _:
            return [call(part.get("toolCallId"), part.get("toolName"), _arguments(part))]
        case "tool-result", {"output": {"type": str(form), "value": value}}:
            return [result(part.get("toolCallId"), value, form.startswith("error"))]
        case "tool-result" | "tool-error", _:
            failed = part.get("isError") or kind == "tool-error"
            return [result(part.get("toolCallId"), first(part, "output", "result", "error"), failed)]
    return []


def _responses(kind: str, item: Json) -> list[Json]:
    id = first(item, "call_id", "approval_request_id", "id")
    if kind.endswith(_ITEM_RESULTS):
        return [result(id, first(item, "output", "result", "tools"), item.get("status") == "failed")]
    if kind == "custom_tool_call":  # its input is free text
        made = call(id, item.get("name"), {"input": item.get("input")})
    elif kind == "program":
        made = call(id, kind, {"code": item.get("code")})
    elif kind in _ITEMS:
        made = call(id, item.get("name"), item.get("arguments"))
    elif tool := _BUILT_IN.fullmatch(kind):
        given = {key: value for key, value in item.items() if key not in _NOT_ARGUMENTS and value is not None}
        inner = first(given, "action", "operation", "arguments")
        made = call(id, tool[1], inner if isinstance(inner, dict) else given)
    else:
        return []
    outcome = first(item, "error", "output", "outputs", "results")
    return [made] if outcome is None else [made, result(id, outcome, item.get("error"))]


def _pydantic_ai(part: Json) -> list[Json]:
    id, name, content = part.get("tool_call_id"), part.get("tool_name"), part.get("content")
    match as_text(first(part, "part_kind", "kind")):
        case "text" | "text-content" | "system-prompt" | "instruction" if isinstance(content, str):
            return [text(content)]
        case "user-prompt":
            return read_content(content)
        case "thinking" | "compaction":
            return [thinking(content)]
        case "tool-call" | "builtin-tool-call":
            return [call(id, name, part.get("args"))]
        case "tool-return" | "builtin-tool-return":
            return [result(id, content, part.get("outcome") not in (None, "success"))]
        case "retry-prompt" | "retry-feedback":
            return [result(id, content, is_error=True) if name else text(content)]
        case "speech":
            return [text(part.get("transcript"))]
        case "file" if isinstance(content, dict):
            return [_media(content)]
        case "binary" | "image-url" | "document-url" | "audio-url" | "video-url" | "uploaded-file":
            return [_media(part)]
        case kind if kind in _SILENT:
            return []
    return [unread(part)]


def _keyed(part: Json) -> list[Json]:
    """Bedrock's and Gemini's parts have no type: the key that has a value says what they are."""
    part = {key: value for key, value in part.items() if value is not None}
    match part:
        case {"toolUse": dict(use)}:
            return [call(use.get("toolUseId"), use.get("name"), use.get("input"))]
        case {"toolResult": dict(got)}:
            return [result(got.get("toolUseId"), got.get("content"), got.get("status") == "error")]
        case {"function_call": made} | {"functionCall": made}:
            return [listed_call(made)]
        case {"function_response": dict(got)} | {"functionResponse": dict(got)}:
            return [result(got.get("id"), got.get("response"))]
        case {"tool_call": dict(made)} | {"toolCall": dict(made)} if tool := first(made, "tool_type", "toolType"):
            return [call(made.get("id"), as_text(tool).lower(), made.get("args"))]
        case {"tool_response": dict(got)} | {"toolResponse": dict(got)}:
            return [result(got.get("id"), got.get("response"))]
        case {"executable_code": dict(code)} | {"executableCode": dict(code)}:
            return [call(code.get("id"), "code_execution", {"code": code.get("code")})]
        case {"code_execution_result": dict(got)} | {"codeExecutionResult": dict(got)}:
            return [result(got.get("id"), got.get("output"), got.get("outcome") != "OUTCOME_OK")]
        case {"text": str(said), **rest} if rest.keys() <= _SILENT | {"thought", "part_metadata", "partMetadata"}:
            return [thinking(said) if rest.get("thought") else text(said)]
        case {"reasoningContent": dict(thought)}:
            return [thinking(_joined(thought.get("reasoningText")))]
        case {"citationsContent": {"content": said}} | {"guardContent": {"text": said}}:
            return [text(_joined(said))]
        case {"json": data, **rest} | {"searchResult": data, **rest} if not rest:
            return [text(data)]
    if isinstance(file := first(part, "inline_data", "inlineData", "file_data", "fileData"), dict):
        return [_media(file)]
    for key in ("image", "document", "video", "audio"):
        match part.get(key):
            case {"format": str(form), "source": dict(source)}:
                family = "application" if key == "document" else key
                return [_media({"media_type": f"{family}/{form}", "data": source.get("bytes")})]
    return [] if part and part.keys() <= _SILENT else [unread(part)]


def _joined(said: Any) -> str:
    """The text of a value that is text, an object with `text`, or a list of these."""
    if isinstance(said, list):
        return "".join(map(_joined, said))
    return as_text(said.get("text") if isinstance(said, dict) else said)


def _media(part: Json) -> Json:
    """An image or a PDF if the part has its address or its data. Any other attachment is kept as it came."""
    if part.get("type") == "media" and "value" in part:
        return part
    inner = first(part, "image_url", "file")
    fields = inner if isinstance(inner, dict) else part
    where = first(
        fields, "url", "image_url", "image", "document", "file_data", "file_url", "data", "base64", "uri", "content"
    )
    media_type = as_text(first(fields, "media_type", "mediaType", "mime_type", "mimeType"))
    source = None
    if isinstance(where, str) and (data := _DATA_URL.match(where)):
        source = {"type": "base64", "media_type": (media_type := data[1]), "data": data[2]}
    elif isinstance(where, str) and where.startswith(("http://", "https://")):
        source = {"type": "url", "url": where}
    elif isinstance(where, str) and media_type:
        source = {"type": "base64", "media_type": media_type, "data": where}
    named = media_type or as_text(first(part, "modality", "type", "kind"))
    if source and ("image" in named or named in ("application/pdf", "document-url")):
        return {"type": "image" if "image" in named else "document", "source": source}
    return {"type": "media", "value": part}
