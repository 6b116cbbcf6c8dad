"""Changing values in a YAML file, and leaving every other byte as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import reduce
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from evalrunner.cases.yaml_text import PARSER, plain_scalar

Splice = tuple[int, int, str]  # a stretch of the text, and what takes its place

REMOVE: Any = object()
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


def with_case_fields(
    text: str, changes: Mapping[int, Mapping[str, Any]], locations: Iterable[Sequence[str | int]] | None = None
) -> str:
    """`text` with keys set in some of its cases, which are counted from 0. It is parsed once, however many.

    `locations` has the keys that lead to each case, if they are not in the usual place.
    """
    if locations is None:
        node = _cases(text)
        items = node.value if isinstance(node, SequenceNode) else [node]
    else:
        root = _root(text)
        items = [reduce(_child, keys, root) for keys in locations]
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
    root = yaml.compose(re.sub("^\ufeff", "\n", text), PARSER)
    assert root, "the document has been read already, and is not empty"
    return root


def _child(node: Any, key: str | int) -> Any:
    return node.value[key] if isinstance(key, int) else next((v for name, v in node.value if name.value == key), node)


def _cases(text: str) -> Node:
    root = _root(text)
    entries = root.value if isinstance(root, MappingNode) else ()
    return next((value for key, value in entries if key.value == "cases"), root)


def _settings(text: str, mapping: MappingNode, fields: Mapping[str, Any]) -> Iterator[Splice]:
    present = {key.value: value for key, value in mapping.value}
    for key in (key for key in fields if key in present):
        yield from _changes(text, present[key], fields[key])
    yield from (_addition(text, mapping, key, value) for key, value in fields.items() if key not in present)


def _changes(text: str, node: Node, value: Any) -> Iterator[Splice]:
    """The smallest changes that turn `node` into `value`. Every comment in it stays."""
    if json.dumps(_data(node)) == json.dumps(value):
        return
    if isinstance(node, MappingNode) and isinstance(value, dict) and _data(node).keys() <= value.keys():
        yield from _settings(text, node, value)
    elif isinstance(node, SequenceNode) and isinstance(value, list) and len(node.value) == len(value):
        for item, new in zip(node.value, value, strict=True):
            yield from _changes(text, item, new)
    elif isinstance(node, SequenceNode) and isinstance(value, list) and value and _has_a_line_an_item(text, node):
        yield from _item_changes(text, node, value)
    else:
        yield (splice := _replacement(text, node, value))
        indent = " " * node.start_mark.column
        yield from (_new_line(text, splice[1], indent + comment) for comment in _comments(text, node, *splice[:2]))


def _item_changes(text: str, node: SequenceNode, values: list[Any]) -> Iterator[Splice]:
    """Changes, removes and adds the lines of a block list."""
    items, indent = node.value, " " * node.start_mark.column
    old, new = [json.dumps(_data(item)) for item in items], list(map(json.dumps, values))
    for _, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        paired = min(end - start, new_end - new_start)
        for n in range(paired):
            yield from _changes(text, items[start + n], values[new_start + n])
        for item in items[start + paired : end]:
            first, last = _end_of_line_above(text, _dash(text, item)), _new_line(text, _end(text, item), "")[0]
            yield first, last, ""
            yield from (_new_line(text, last, indent + comment) for comment in _comments(text, item, first, last))
        above = _end(text, items[end - 1]) if end else _end_of_line_above(text, node.start_mark.index)
        for value in values[new_start + paired : new_end]:
            yield _new_line(text, above, f"{indent}- {_written(value)}")


def _has_a_line_an_item(text: str, node: SequenceNode) -> bool:
    start = node.start_mark.index
    return not node.flow_style and text[_end_of_line_above(text, start) : start + 1].strip() == "-"


def _dash(text: str, item: Node) -> int:
    return text.rindex("-", 0, item.start_mark.index)


def _end_of_line_above(text: str, position: int) -> int:
    at = max(text.rfind("\n", 0, position), 0)
    return at - (text[at - 1 : at] == "\r")


def _comments(text: str, node: Node, start: int, end: int) -> list[str]:
    """Those between `start` and `end`, a stretch that holds `node`. A # inside a scalar starts none."""
    between = []
    for scalar in _scalars(node):
        first = scalar.start_mark.index
        between.append(text[start : _new_line(text, first, "")[0] if scalar.style in ("|", ">") else first])
        start = scalar.end_mark.index
    return [comment.rstrip() for comment in re.findall(r"#.*", "\n".join([*between, text[start:end]]))]


def _scalars(node: Node) -> Iterator[ScalarNode]:
    if isinstance(node, ScalarNode):
        yield node
        return
    for child in (part for pair in node.value for part in pair) if isinstance(node, MappingNode) else node.value:
        yield from _scalars(child)


def _data(node: Node) -> Any:
    if isinstance(node, ScalarNode):
        return node.value if node.style else plain_scalar(node.value)
    if isinstance(node, MappingNode):
        return {key.value: _data(value) for key, value in node.value}
    return list(map(_data, node.value))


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
            text = _cut(text, _dash(text, item), end)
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
