"""Changing values in a YAML file, and leaving every other byte as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

Splice = tuple[int, int, str]  # a stretch of the text, and what takes its place

REMOVE: Any = object()
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # the one that reads our files: it accepts more
_LINE_END = re.compile(r"\r?\n")
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z_][\w./-]*")


def with_value(text: str, keys: Sequence[str], value: Any) -> str:
    """`text` with `value` at `keys`, which are added if they are missing. REMOVE takes the last key out."""
    node = _root(text)
    for depth, key in enumerate(keys):
        if not isinstance(node, MappingNode):
            return _replaced(text, node, _nested(keys[depth:], value))
        index = next((n for n, (name, _) in enumerate(node.value) if name.value == key), None)
        if value is REMOVE and (index is None or depth == len(keys) - 1):
            return text if index is None else _without(text, node, index)
        if index is None:
            return spliced(text, [_addition(text, node, key, _nested(keys[depth + 1 :], value))])
        node = node.value[index][1]
    return _replaced(text, node, value)


def with_case_fields(text: str, changes: Mapping[int, Mapping[str, Any]]) -> str:
    """`text` with keys set in some of its cases, which are counted from 0. It is parsed once, however many."""
    node = _cases(text)
    items = node.value if isinstance(node, SequenceNode) else [node]
    cases = [item for item in items if isinstance(item, MappingNode)]
    return spliced(text, (splice for n, fields in changes.items() for splice in _settings(text, cases[n], fields)))


def with_case_entry(text: str, entry: Mapping[str, Any]) -> str:
    """An eval.yaml with one more item at the end of its `cases`."""
    node = _cases(text)
    end = _end(text, node.value[-1])
    if isinstance(node, SequenceNode) and node.flow_style:
        return spliced(text, [(end, end, f", {_written(entry)}")])
    return spliced(text, [_new_line(text, end, f"{' ' * node.start_mark.column}- {_written(entry)}")])


def spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces, position = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[position:start], new]
        position = end
    return "".join([*pieces, text[position:]])


def _root(text: str) -> Node:
    # The parser does not count a byte order mark, which would put every position off by one.
    root = yaml.compose(re.sub("^\ufeff", "\n", text), _PARSER)
    assert root, "the document has been read already, and is not empty"
    return root


def _cases(text: str) -> Node:
    root = _root(text)
    entries = root.value if isinstance(root, MappingNode) else ()
    return next((value for key, value in entries if key.value == "cases"), root)


def _settings(text: str, mapping: MappingNode, fields: Mapping[str, Any]) -> Iterator[Splice]:
    present = {key.value: value for key, value in mapping.value}
    yield from (_replacement(text, present[key], value) for key, value in fields.items() if key in present)
    yield from (_addition(text, mapping, key, value) for key, value in fields.items() if key not in present)


def _replaced(text: str, node: Node, value: Any) -> str:
    if isinstance(node, SequenceNode) and node.value and isinstance(value, list) and len(value) == 1:
        return _narrowed(text, node, value[0])
    return spliced(text, [_replacement(text, node, value)])


def _replacement(text: str, node: Node, value: Any) -> Splice:
    start, written = node.start_mark.index, _written(value)
    if isinstance(node, ScalarNode) and isinstance(value, str) and node.style in ("'", '"') and written == value:
        written = node.style + value + node.style
    if isinstance(node, SequenceNode) and not node.flow_style:  # its dashes may stand in the key's own column
        written = f"  {written}"
    return start, _end(text, node), " " * (text[start - 1] == ":") + written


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


def _addition(text: str, mapping: MappingNode, key: str, value: Any) -> Splice:
    entry = f"{_written(key)}: {_written(value)}"
    if mapping.flow_style:
        at = _end(text, mapping.value[-1][1]) if mapping.value else mapping.end_mark.index - 1
        return at, at, ", " * bool(mapping.value) + entry
    end = max(_end(text, mapping), mapping.value[-1][0].end_mark.index)  # an alias has its anchor's position
    return _new_line(text, end, " " * mapping.value[0][0].start_mark.column + entry)


def _new_line(text: str, position: int, line: str) -> Splice:
    """Below the line that `position` is on."""
    ending = _LINE_END.search(text, position)
    at = ending.start() if ending else len(text)
    return at, at, ("\r\n" if "\r\n" in text else "\n") + line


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
