"""YAML as JSON data that remembers where and how each value was typed.

It is built from the parser's events, because PyYAML's loaders recurse without a limit, let a repeated key
win silently, and follow YAML 1.1, in which `no` is false, `010` is 8, `1:30` is 90 and `2024-01-02` is a date.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import yaml

from evalrunner.cases.rows import MAX_ALIAS_VALUES, MAX_DEPTH, quoted
from evalrunner.errors import InputError, Problem

PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NUMBER = re.compile(
    r"-?(?:(?P<whole>0|[1-9][0-9]{0,99})|(?:0|[1-9][0-9]*)?(?:\.[0-9]+)?(?<=[0-9])(?:[eE][-+]?[0-9]+)?)"
)
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_CHARACTERS_PER_VALUE = 200  # long text also counts toward the alias limit


@dataclass(slots=True)
class YamlNode:
    content: Any  # a scalar, a list of nodes or a dict of them
    line: int  # of its key, if it has one
    column: int
    text: str | None = None  # a scalar as typed
    size: int = 1
    height: int = 0

    def data(self, *, spelled: bool = False) -> Any:
        if isinstance(self.content, dict):
            return {key: node.data(spelled=spelled) for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.data(spelled=spelled) for node in self.content]
        return self.text if spelled and self.content is not None else self.content

    def nearest(self, *keys: str | int) -> "YamlNode":
        """The node at `keys`, or as far along them as the document goes."""
        node = self
        for key in keys:
            try:
                child = node.content[key]
            except (LookupError, TypeError):
                break
            node = child if isinstance(child, YamlNode) else node
        return node


def parse_yaml(text: str, file: str) -> tuple[YamlNode, list[Problem]]:
    """The document and its repeated keys. What stops the reading is an InputError."""
    builder = _Builder(yaml.parse(text, PARSER), file)
    try:
        return builder.document(), builder.problems
    except yaml.MarkedYAMLError as error:
        raise InputError(*builder.problems, _syntax_problem(error, text, file)) from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(text.find(chr(error.character)), 0)) + 1
        raise InputError(
            Problem(f"{file}:{line}", "YAML does not allow this control character", "remove it")
        ) from error


_FIXES = {  # by what is on the line of an error, or on the one before
    r"(?m)^ *\t.*\Z": "indent with spaces, not tabs",
    r"(?m)^```": "remove the ``` lines",
    r"(?m)(^ *-?|:)\xa0": "type an ordinary space in place of the no-break space, which a web page may have left",
}


def _syntax_problem(error: yaml.MarkedYAMLError, text: str, file: str) -> Problem:
    mark, start = error.problem_mark, error.context_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    cause = f"this is not valid YAML: {error.problem}"
    if start and start.line != line:
        cause += f" {error.context} that starts on line {start.line + 1}"
    near = "\n".join(text.split("\n")[max(0, line - 1) : line + 1])
    fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, near))
    fix = next(fixes, 'check the indentation, and quote text that has ": " or brackets')
    return Problem(f"{file}:{line + 1}:{column + 1}", cause, fix)


def plain_scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        if number["whole"]:
            return int(text)
        return float(text) if math.isfinite(float(text)) else text
    return text


class _Builder:
    def __init__(self, events: Iterator[Any], file: str) -> None:
        self.events = events
        self.file = file
        self.problems: list[Problem] = []
        self.anchors: dict[str, YamlNode] = {}
        self.aliased = 0

    def document(self) -> YamlNode:
        root = YamlNode(None, 1, 1)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (node := self.node(event, 0)).content is not None:
                if root.content is not None:
                    self.refuse(node, "a second YAML document starts here", "remove the --- above it")
                root = node
        return root

    def node(self, event: Any, depth: int) -> YamlNode:
        node = YamlNode(None, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), node, depth)
        if event.tag and event.tag not in _STANDARD_TAGS:
            self.refuse(node, f"the YAML tag {quoted(event.tag)} is not supported", "if it is text, put it in quotes")
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag.endswith(":str") if event.tag else event.style
            node.content, node.text = event.value if is_text else plain_scalar(event.value), event.value
            node.size += len(event.value) // _CHARACTERS_PER_VALUE
        else:
            self.collection(node, isinstance(event, yaml.MappingStartEvent), depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def collection(self, node: YamlNode, is_mapping: bool, depth: int) -> None:
        self.check_depth(node, depth)
        children = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            children.append(self.node(event, depth))
        node.content = self.mapping(children) if is_mapping else children
        node.size += sum(child.size for child in children)
        node.height = 1 + max((child.height for child in children), default=0)

    def mapping(self, children: list[YamlNode]) -> dict[str, YamlNode]:
        merged: dict[str, YamlNode] = {}
        own: dict[str, YamlNode] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if key.text is None:
                self.refuse(key, "a key must be plain text", 'if this is a template, put it in quotes: "{{ input }}"')
            if key.text == "<<":
                merged = self.merge(value) | merged
            elif key.text in own:
                cause = f"the key {quoted(key.text)} is repeated; it is also on line {own[key.text].line}"
                self.problems.append(Problem(f"{self.file}:{key.line}:{key.column}", cause, "keep one of them"))
            else:
                value.line, value.column = key.line, key.column
                own[key.text] = value
        return merged | own

    def merge(self, value: YamlNode) -> dict[str, YamlNode]:
        sources = value.content if isinstance(value.content, list) else [value]
        if not all(isinstance(source.content, dict) for source in sources):
            self.refuse(value, "<< can only merge mappings", "give it an alias of a mapping")
        return {key: node for source in reversed(sources) for key, node in source.content.items()}

    def alias(self, name: str, at: YamlNode, depth: int) -> YamlNode:
        if name not in self.anchors:
            self.refuse(at, f"the anchor &{name} is not defined before this alias", "if it is text, put it in quotes")
        target = self.anchors[name]
        self.check_depth(at, depth + target.height)
        self.aliased += target.size
        if self.aliased > MAX_ALIAS_VALUES:
            self.refuse(at, f"aliases expand to more than {MAX_ALIAS_VALUES:,} values", "use fewer or smaller aliases")
        return replace(target, line=at.line, column=at.column)

    def check_depth(self, node: YamlNode, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.refuse(node, f"values are nested more than {MAX_DEPTH} deep", "flatten them")

    def refuse(self, node: YamlNode, cause: str, fix: str) -> NoReturn:
        raise InputError(*self.problems, Problem(f"{self.file}:{node.line}:{node.column}", cause, fix))
