"""Replies in the Messages protocol, with the usage that the prompt cache would give them."""

import base64
import hashlib
import json
import re
import struct
import zlib

from tests.fake_api.answers import count_tokens, new_id
from tests.fake_api.rules import CONTAINER, MODELS, bare, family, prompt_blocks, runs_code, signature

LOOK_BACK = 20
MEDIA_TOKENS = 1500


def block_tokens(block):
    if block.get("type") in ("image", "document"):
        return MEDIA_TOKENS
    return count_tokens(block.get("text") or block.get("thinking") or json.dumps(bare(block)))


class PromptCache:
    def __init__(self):
        self.entries = set()

    def look_up(self, body):
        """The prompt's usage, and the entries that become readable once the response has begun."""
        blocks = list(prompt_blocks(body))
        if "cache_control" in body:
            blocks[-1] = blocks[-1] | {"cache_control": body["cache_control"]}
        state = hashlib.sha256(json.dumps([body["model"], body.get("output_config"), body.get("thinking")]).encode())
        prefixes, total, read, marked, ttl, entries = [], 0, 0, 0, "5m", set()
        for block in blocks:
            state.update(json.dumps(bare(block), sort_keys=True).encode())
            total += block_tokens(block)
            prefixes.append((state.digest(), total))
            if "cache_control" in block and total >= MODELS[family(body["model"])][1]:
                read = max([read, *(size for key, size in prefixes[-LOOK_BACK:] if key in self.entries)])
                marked, ttl = total, block["cache_control"].get("ttl", "5m")
                entries.add(state.digest())
        written = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
        return {
            "input_tokens": total - marked,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": marked - read,
            "cache_creation": written | {f"ephemeral_{ttl}_input_tokens": marked - read},
        }, entries


def message_of(answer, body, prompt_usage):
    content = [_completed(block, body) for block in answer.blocks]
    calls_tool = any(block["type"] == "tool_use" for block in content)
    stop_reason = answer.stop_reason or ("tool_use" if calls_tool else "end_turn")
    output = {"output_tokens": sum(map(block_tokens, content))}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": answer.model or body["model"],
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "container": {"id": CONTAINER} if any(map(runs_code, content)) else None,
        "stop_details": {"type": "refusal", "category": answer.category} if stop_reason == "refusal" else None,
        "usage": None if answer.usage is None else prompt_usage | output | answer.usage,
    }


def _completed(block, body):
    if block["type"] == "thinking":
        return {"signature": signature(body, len(body["messages"]), block["thinking"])} | block
    return {"id": new_id("toolu")} | block if block["type"].endswith("tool_use") else block


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def events_of(message):
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence", "stop_details", "container")}
    usage = message["usage"]
    opening = dict.fromkeys(ending) | {"content": [], "usage": usage and usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": message | opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        empty, deltas = _deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    counts = usage and {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": ending, "usage": counts}
    yield {"type": "message_stop"}


def _deltas(block):
    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": citation} for citation in block.get("citations", ())]
            written = [{"type": "text_delta", "text": word} for word in words(block["text"])]
            return {"text": ""} | ({"citations": []} if cited else {}), cited + written
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*deltas, signed]
        case "tool_use" | "server_tool_use":
            pieces = ["", *halves(arguments_text(block))]
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    return {}, []


def arguments_text(block):
    """A test gives a tool's input as a str to have it sent as it is, broken or not."""
    return block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])


def as_sse(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def as_bedrock_frame(event):
    """An event in AWS's binary event stream."""
    if event["type"] == "error":
        headers = {":message-type": "exception", ":exception-type": "serviceUnavailableException"}
        payload = {"message": event["error"]["message"]}
    else:
        headers = {":message-type": "event", ":event-type": "chunk"}
        payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    head = b"".join(
        struct.pack(">B", len(name)) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))
