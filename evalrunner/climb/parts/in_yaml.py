"""The values of a YAML file. It is the app's own file, so it may have any tag and several documents."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from evalrunner.cases.yaml_text import PARSER, plain_scalar
from evalrunner.climb.parts.spots import UNSAFE, Spot, Steps, Unreadable, dotted, line_end_of, on_one_line

_TEXT_TAG = "tag:yaml.org,2002:str"
_PROPERTIES = re.compile(r"(?:[&!]\S*(?:\s+#.*)*\s+)*")  # an anchor and a tag, which stay
_BLOCK_HEADER = re.compile(r"[|>][-+0-9]*")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_NARROWEST = 60


def _is_text_unquoted(text: str) -> bool:
    """In both YAML 1.1 and 1.2, since the app may read either."""
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    return tag == _TEXT_TAG and isinstance(plain_scalar(text), str)


@dataclass(frozen=True)
class _Layout:
    """How a text is written now."""

    style: str  # a quote, | or >; empty if it has none
    parent: int | None  # the column of its key or dash; None inside brackets, where a block cannot stand
    comment: str  # with the spaces before it
    lines: list[str]  # of a block
    line_end: str

    def spellings(self, text: str) -> Iterator[str]:
        if not UNSAFE.search(text):
            if self.lines or "\n" in text:
                yield from self._blocks(text)
            is_word_first = text[:1].isalpha() and len(text) > 1 and _is_text_unquoted(text)
            if not self.style and self.parent is not None and is_word_first and text.isprintable():
                yield text + self.comment
            if self.style == "'" and "\n" not in text:
                yield "'" + text.replace("'", "''") + "'" + self.comment
        yield on_one_line(text) + self.comment

    def _blocks(self, text: str) -> Iterator[str]:
        if self.parent is None or not text.strip():
            return
        used = [len(line) - len(line.lstrip(" ")) for line in self.lines if line.strip()]
        indent = min(used, default=self.parent + 2)
        ending = "+" if text.endswith("\n\n") else "" if text.endswith("\n") else "-"
        marker = str(indent - self.parent) if text.lstrip("\n")[0] in " \t" else ""
        lines = text.removesuffix("\n").split("\n")
        bodies = {">": self._folded(lines, indent)} if self.style == ">" else {}
        for style, body in (bodies | {"|": lines}).items():
            indented = (line and " " * indent + line for line in body)
            block = self.line_end.join([style + marker + ending + self.comment, *indented])
            yield block
            yield block + self.line_end  # at the end of a file that has none

    def _folded(self, lines: list[str], indent: int) -> list[str]:
        width = max(_NARROWEST, *(len(line) - indent for line in self.lines), 0)
        folded: list[str] = []
        for line in lines:
            folded += [""] if folded else []
            folded += textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        return folded


class _Reader:
    def __init__(self, source: str) -> None:
        self.source, self.line_end = source, line_end_of(source)
        self.events: Iterator[Any] = yaml.parse(source, PARSER)
        self.own: list[Spot] = []
        self.borrowed: list[Spot] = []  # through an alias
        self.anchors: dict[str, list[Spot]] = {}

    def node(self, event: Any, steps: Steps, parent: int | None) -> None:
        first, start = len(self.own), event.start_mark.index
        if isinstance(event, yaml.AliasEvent):
            self.borrowed += self.aliases(self.anchors.get(str(event.anchor), []), steps, start)
            return
        if isinstance(event, yaml.ScalarEvent):
            self.own.append(self.scalar(event, steps, parent))
        else:
            self.own.append(Spot(steps, start))
            self.children(event, steps, is_in_brackets=parent is None or bool(event.flow_style))
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:") and isinstance(event, yaml.ScalarEvent):
            self.own[first] = Spot(steps, start, cause=f"has the tag {event.tag}, so it may not be the text itself")
        if event.anchor:
            self.anchors[event.anchor] = self.own[first:]

    def children(self, opening: Any, steps: Steps, *, is_in_brackets: bool) -> None:
        index = 0
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            step, column = str(index), max(event.start_mark.column - 2, 0)
            if isinstance(opening, yaml.MappingStartEvent):
                step, column = getattr(event, "value", "?"), event.start_mark.column
                if isinstance(event, yaml.CollectionStartEvent):  # a key that is a list or a mapping
                    self.children(event, (*steps, step), is_in_brackets=True)
                event = next(self.events)
            self.node(event, (*steps, step), None if is_in_brackets else column)
            index += 1

    def aliases(self, originals: list[Spot], steps: Steps, start: int) -> Iterator[Spot]:
        home = steps[: steps.index("<<")] if "<<" in steps else steps
        for spot in originals:
            fix = f'name "{dotted(spot.steps)}" to change it everywhere, or write the text out here'
            yield Spot((*home, *spot.steps[len(originals[0].steps) :]), start, cause="comes from an alias", fix=fix)

    def scalar(self, event: Any, steps: Steps, parent: int | None) -> Spot:
        source, style = self.source, event.style or ""
        if not (event.tag == _TEXT_TAG if event.tag else style or _is_text_unquoted(event.value)):
            return Spot(steps, event.start_mark.index)
        start = _end_of(_PROPERTIES, source, event.start_mark.index)
        end, comment, lines = event.end_mark.index, "", []
        if start >= end:
            return Spot(steps, event.start_mark.index, cause="is empty", fix='write "" there')
        if style in ("|", ">"):
            header_end = _end_of(_BLOCK_HEADER, source, start)
            body = _end_of(_REST_OF_LINE, source, header_end)
            comment, lines = source[header_end:body], re.split(r"\r?\n", source[body:end])[1:]
            if "+" in source[start:header_end]:
                end = body + len(re.sub(r"\r?\n *\Z", "", source[body:end]))
            else:  # the empty lines below it are not its own
                end = _end_of(_REST_OF_LINE, source, body + len(source[body:end].rstrip(" \r\n")))
        elif parent is not None:
            comment = source[end : (end := _end_of(_REST_OF_LINE, source, end))]
        return Spot(steps, start, end, event.value, _Layout(style, parent, comment, lines, self.line_end).spellings)


def _end_of(pattern: re.Pattern[str], source: str, start: int) -> int:
    found = pattern.match(source, start)
    return found.end() if found else start


def yaml_spots(source: str) -> list[Spot]:
    """With several documents, the first step is the document's index."""
    try:
        documents = sum(isinstance(event, yaml.DocumentStartEvent) for event in yaml.parse(source, PARSER))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise Unreadable(f"this is not valid YAML: {error.problem}", line) from error
    except yaml.YAMLError as error:
        raise Unreadable("it has a control character that YAML does not allow") from error
    reader = _Reader(source)
    for index, root in enumerate(event for event in reader.events if isinstance(event, yaml.NodeEvent)):
        reader.node(root, (str(index),) if documents > 1 else (), 0)
    # A mapping's own key wins over one that is merged in.
    written = {spot.steps for spot in reader.own}
    borrowed = {spot.steps: spot for spot in reversed(reader.borrowed) if spot.steps not in written}
    return [*reader.own, *borrowed.values()]
