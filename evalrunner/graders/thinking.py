"""A model's thinking, which is stored with its answer but never graded."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from evalrunner.records import Json

_NAME = r"(?:seed:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
_OPENS = (
    rf"<{_NAME}>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>"
    r"|<\|channel\|>analysis<\|message\|>|<\|channel>thought"
)
_CLOSES = (
    rf"</{_NAME}>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_TAG = re.compile(rf"(?=[<\[◁])(?:(?P<opens>{_OPENS})|{_CLOSES})", re.IGNORECASE)
# As `ollama run` and Open WebUI give it, and as gpt-oss writes it when its special tokens are dropped.
_UNTAGGED = re.compile(
    r"(?s)Thinking\.\.\.\r?\n.*?\.\.\.done thinking\.\s*|analysis.*?assistantfinal\s*"
    r'|\s*<details type="reasoning".*?</details>\s*'
)
_OPENING_QUOTE = re.compile(r"""(?<![^\s(\[{*=:,/])(?:``?|["'])\Z""")
_OPENING_FENCE = re.compile(r"\s{0,9}```(?:xml)?\s{0,9}")
THINKING_BLOCKS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "reasoning_content")
_OF_A_BLOCK = re.compile(
    r"type|text|content|summary|signature|data|id|index|stat.*|(?:think|reason|encr|provid|extra).*"
)
_FIELDS = ("reasoning_content", "reasoningContent", "thinking_blocks", "reasoning_details")


def names_thinking(text: str) -> bool:
    """Whether a grader's own text, such as its pattern, is about the tags. Then it must be shown them."""
    return bool(_TAG.search(text.replace("\\", "")))


def without_thinking(value: Any) -> Any:
    """An output or a message's content, or the very same object if it holds no thinking."""
    if isinstance(value, str):
        return _of_text(value)
    if not isinstance(value, dict | list) or (kept := _of_data(value)) == value:
        return value
    if isinstance(kept, list) and all(isinstance(block, dict) and block.get("type") == "text" for block in kept):
        return "".join(str(block.get("text", "")) for block in kept)
    return kept


def messages_without_thinking(messages: Sequence[Json]) -> list[Json]:
    """What a user or a tool said stays as it is, tags and all."""
    return [_of_message(message) if message["role"] == "assistant" else message for message in messages]


def _of_message(message: Json) -> Json:
    if not isinstance(content := message["content"], list):
        return message | {"content": without_thinking(content)}
    blocks = (block for block in content if block.get("type") not in THINKING_BLOCKS)
    return message | {"content": [_of_data(block) if block.get("type") == "text" else block for block in blocks]}


def _of_data(value: Any) -> Any:
    if isinstance(value, list):
        return [_of_data(item) for item in value if not _is_block(item)]
    if isinstance(value, dict):
        fields = (*_FIELDS, "reasoning", "thinking") if value.get("role") == "assistant" else _FIELDS
        return {key: _of_data(item) for key, item in value.items() if key not in fields}
    return _of_text(value) if isinstance(value, str) else value


def _is_block(item: Any) -> bool:
    """{"type": "reasoning", "question": ...} is the app's own data."""
    if not isinstance(item, dict):
        return False
    if item.get("type") in THINKING_BLOCKS:
        return len(item) > 1 and all(map(_OF_A_BLOCK.fullmatch, item))
    return (item.get("thought") is True and "text" in item) or item.keys() == {"reasoningContent"}


def _of_text(text: str) -> str:
    if untagged := _UNTAGGED.match(text):
        text = text[untagged.end() :]
    has_tags = ("<" in text or "[" in text or "◁" in text) and _TAG.search(text)
    if text[:1] in ("{", "[") and (has_tags or re.search(r'"(?:\w*thinking|reasoning|thought)', text)):
        with suppress(ValueError, RecursionError):  # cutting at a tag would break the JSON
            kept = without_thinking(data := json.loads(text))
            return text if kept is data else kept if isinstance(kept, str) else json.dumps(kept, ensure_ascii=False)
    return _cut(text) if has_tags else text


def _cut(text: str) -> str:
    """A closing tag alone ends thinking that the prompt began. An opening tag alone begins thinking without end."""
    kept: list[str] = []
    start, fences, counted = 0, 0, 0
    opening: re.Match[str] | None = None
    for tag in _TAG.finditer(text):
        if opening is None:
            fences, counted = fences + text.count("```", counted, tag.start()), tag.start()
        quote = _OPENING_QUOTE.search(text, max(0, tag.start() - 2), tag.start())
        is_quoted = quote and text.startswith(quote[0], tag.end())
        # A model that is asked for XML may put its whole reply, thinking first, in a code block.
        is_code = opening is None and fences % 2 and not _OPENING_FENCE.fullmatch(text, 0, tag.start())
        if is_quoted or is_code:
            continue
        if tag["opens"]:
            opening = opening or tag
            continue
        if opening:
            kept.append(text[start : opening.start()])
        else:
            kept.clear()
        start, counted, opening = tag.end(), tag.end(), None
    if opening and not text[start : opening.start()].rpartition("\n")[2].strip():  # amid a sentence it is only named
        return "".join([*kept, text[start : opening.start()]]).strip()
    return "".join([*kept, text[start:]]).strip() if start else text
