"""Changing one value in a YAML file, and leaving every other byte as it is."""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

REMOVE: Any = object()
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z_][\w./-]*")


def with_value(text: str, keys: Sequence[str], value: Any) -> str:
    """`text` with `value` at `keys`, which are added if they are missing. REMOVE takes the last key out."""
    node = yaml.compose(text, yaml.BaseLoader)
    for depth, key in enumerate(keys):
        if not isinstance(node, MappingNode):
            return _replaced(text, node, _nested(keys[depth:], value))
        index = next((n for n, (name, _) in enumerate(node.value) if name.value == key), None)
        if value is REMOVE and (index is None or depth == len(keys) - 1):
            return text if index is None else _without(text, node, index)
        if index is None:
            return _added(text, node, f"{_written(key)}: {_written(_nested(keys[depth + 1 :], value))}")
        node = node.value[index][1]
    return _replaced(text, node, value)


def _replaced(text: str, node: Node, value: Any) -> str:
    if isinstance(node, SequenceNode) and node.value and isinstance(value, list) and len(value) == 1:
        return _narrowed(text, node, value[0])
    start, written = node.start_mark.index, _written(value)
    if isinstance(node, ScalarNode) and isinstance(value, str) and node.style in ("'", '"') and written == value:
        written = node.style + value + node.style
    if isinstance(node, SequenceNode) and not node.flow_style:  # its dashes may stand in the key's own column
        written = f"  {written}"
    return text[:start] + " " * (text[start - 1] == ":") + written + text[_end(text, node) :]


def _narrowed(text: str, node: SequenceNode, value: Any) -> str:
    """A list with only `value` in it. The comments of the items that go stay."""
    items = node.value
    kept = next((item for item in items if item.value == value), items[0])
    for n, item in reversed(list(enumerate(items))):
        start, end = item.start_mark.index, item.end_mark.index
        if item is kept:
            text = _replaced(text, item, value)
        elif node.flow_style:
            is_before = n < items.index(kept)
            start = start if is_before else len(text[:start].rstrip(" ").removesuffix(","))
            text = text[:start] + (re.sub(r"^\s*, *", "", text[end:]) if is_before else text[end:])
        else:
            text = _cut(text, text.rindex("-", 0, start), end)
    return text


def _without(text: str, mapping: MappingNode, index: int) -> str:
    key, value = mapping.value[index]
    start, end = key.start_mark.index, _end(text, value)
    if mapping.flow_style:
        return text[:start] + re.sub(r"^\s*, *", "", text[end:])
    return _cut(text, start, end)


def _cut(text: str, start: int, end: int) -> str:
    """Takes the line with it, unless a comment is left on it."""
    if ending := re.match(r"[ \t]*(\r?\n|\Z)", text[end:]):
        return text[:start].rstrip(" ") + text[end + ending.end() :]
    return text[:start] + text[end:].lstrip(" ")


def _added(text: str, mapping: MappingNode, entry: str) -> str:
    if mapping.flow_style:
        at = _end(text, mapping.value[-1][1]) if mapping.value else mapping.end_mark.index - 1
        return text[:at] + ", " * bool(mapping.value) + entry + text[at:]
    end = max(_end(text, mapping), mapping.value[-1][0].end_mark.index)  # an alias has its anchor's position
    at = end + len(re.split(r"\r?\n", text[end:], maxsplit=1)[0])
    newline = "\r\n" if "\r\n" in text else "\n"
    return text[:at] + newline + " " * mapping.value[0][0].start_mark.column + entry + text[at:]


def _end(text: str, node: Node) -> int:
    """Of its own text. A block's marks reach on to whatever comes next."""
    while isinstance(node, MappingNode | SequenceNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
    return max(node.start_mark.index, len(text[: node.end_mark.index].rstrip()))


def _nested(keys: Sequence[str], value: Any) -> Any:
    return {keys[0]: _nested(keys[1:], value)} if keys else value


def _written(value: Any) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{_written(key)}: {_written(item)}" for key, item in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_written, value)) + "]"
        case str() if _PLAIN.fullmatch(value):
            return value
    return json.dumps(value, ensure_ascii=False)
