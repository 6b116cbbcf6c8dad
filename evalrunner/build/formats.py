"""Cases as JSONL and settings as YAML, written for people to read and edit."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import yaml

from evalrunner.records import Json
from evalrunner.store import encode_exactly


def case_lines(rows: Iterable[Json]) -> str:
    """Empty fields are left out, but for those where an empty value means something."""
    filled = ({key: value for key, value in row.items() if _is_worth_writing(key, value)} for row in rows)
    return "".join(json.dumps(json.loads(encode_exactly(row)), ensure_ascii=False) + "\n" for row in filled)


def _is_worth_writing(key: str, value: Any) -> bool:
    return value is not None if key in ("input", "expected", "state") else bool(value)


def settings_text(settings: Json) -> str:
    """YAML with a blank line before each section."""
    sections = ("\n" * isinstance(value, dict | list) + yaml_text({key: value}) for key, value in settings.items())
    return "".join(sections)


def yaml_text(data: Any) -> str:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10**9)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def text(self, text: str) -> yaml.Node:
        style = None
        if re.search("[\x85\u2028\u2029]", text):  # line breaks in YAML 1.1, but not in 1.2
            style = '"'
        elif "\n" in text:
            style = "|"
        elif re.fullmatch(r"[-+.\deE]+|0o\d+", text):  # PyYAML would leave 1e3 bare, a number in YAML 1.2
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def sequence(self, items: list[Any]) -> yaml.Node:
        is_short = all(isinstance(item, str | int | float) and "\n" not in str(item) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, is_short and len(str(items)) < 100)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(list, _Dumper.sequence)


def parsed_if_json(cell: Any) -> Any:
    """The list or object that a text spells in JSON. Anything else is returned as it is."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell
