"""A YAML file as data that can say where each value is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalrunner.cases.limits import MAX_YAML_BYTES
from evalrunner.cases.problems import condense
from evalrunner.cases.text import read_text
from evalrunner.cases.yaml_text import Node, parse_yaml
from evalrunner.config.conform import Conformer
from evalrunner.errors import InputError, Problem
from evalrunner.shipped import schema


@dataclass(frozen=True)
class Document:
    data: Any
    place: Callable[..., str]  # place("graders", 0, "value") is "eval.yaml:14:5", or the nearest place that exists
    spelled: Any = None  # `data` with each scalar as the text that was typed


def read_yaml(path: Path) -> Document:
    document, problems = parse_document(path)
    if problems:
        raise InputError(*problems)
    return document


def load_document(path: Path, schema_name: str) -> Document:
    """The file, checked against one of our schemas and with its defaults filled in."""
    document, problems = parse_document(path)
    root = schema(schema_name)
    conformer = Conformer(root, document.place)
    data = conformer.conform(document.data, document.spelled, root)
    if problems := problems + conformer.problems:
        raise InputError(*condense(problems, str(path)))
    return Document(data, document.place, document.spelled)


def parse_document(path: Path) -> tuple[Document, list[Problem]]:
    root, problems = parse_yaml(read_text(Path(path), MAX_YAML_BYTES), str(path))

    def place(*keys: str | int) -> str:
        node: Node = root.nearest(*keys)
        return f"{path}:{node.line}:{node.column}"

    return Document(root.data(), place, root.data(spelled=True)), problems
