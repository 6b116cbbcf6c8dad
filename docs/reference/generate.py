"""Writes the reference pages beside this file, from the schemas and the command line's own help.

uv run python docs/reference/generate.py
"""

import inspect
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click

from evalrunner.cli import cli
from evalrunner.records import Json
from evalrunner.schema_files import schema

NOTICE = "<!-- Written by generate.py. Change the schema or the command's help, then run it again. -->"
TYPE_NAMES = {"string": "text", "object": "mapping", "array": "list"}


@dataclass(frozen=True)
class Section:
    """A mapping with known keys, and the keys that lead to it."""

    keys: tuple[str, ...]
    form: str  # what tells it from the other mappings allowed there, if there are any
    rules: Json

    @property
    def title(self) -> str:
        return ".".join(self.keys) + (f": {self.form}" if self.form else "")

    @property
    def link(self) -> str:
        anchor = re.sub(r"[^\w -]", "", self.title.lower()).replace(" ", "-")
        return f"[{self.form or 'mapping'}](#{anchor})"


class SchemaPage:
    """A table for each mapping in a schema. One that is allowed in several places is listed at the shallowest."""

    def __init__(self, name: str) -> None:
        self.name, self.root = name, schema(name)
        self.sections: list[Section] = []

    def render(self) -> str:
        source = f"[{self.name}.schema.json](../../schemas/{self.name}.schema.json)"
        opening = f"{self.root['description']} Editors can complete these keys from {source}."
        parts = [f"# {self.name}.yaml", NOTICE, opening, self.key_table(self.root, ())]
        tables = {}
        for section in self.sections:  # each table adds the mappings that it links to
            tables[section.title] = self.key_table(section.rules, section.keys)
        order = list(self.root["properties"])
        for section in sorted(self.sections, key=lambda section: order.index(section.keys[0])):
            parts += [f"## {section.title}", section.rules.get("description", ""), tables[section.title]]
        return page(parts)

    def key_table(self, mapping: Json, keys: tuple[str, ...]) -> str:
        rows = []
        for key, rules in mapping["properties"].items():
            if "const" not in rules:  # the heading gives it
                default = "required" if key in mapping.get("required", ()) else default_of(rules)
                meaning = rules.get("description") or self.resolve(rules).get("description", "")
                rows.append((f"`{key}`", self.values(rules, (*keys, key)), default, meaning))
        return table(("Key", "Value", "Default", "Meaning"), rows)

    def values(self, rules: Json, keys: tuple[str, ...]) -> str:
        forms = list(self.forms(rules))
        several = sum("properties" in form and not self.is_file(form) for form in forms) > 1
        return ", ".join(dict.fromkeys(self.value(form, keys, several) for form in forms))

    def forms(self, rules: Json) -> Iterator[Json]:
        """The alternatives that the rules allow."""
        rules = self.resolve(rules)
        branches = [*rules.get("anyOf", ()), *rules.get("oneOf", ())]
        branches += [
            part[side] for part in (rules, *rules.get("allOf", ())) for side in ("then", "else") if side in part
        ]
        if not branches:
            yield rules
        for branch in branches:
            yield from self.forms(branch)

    def value(self, form: Json, keys: tuple[str, ...], several: bool) -> str:
        if "enum" in form:
            return ", ".join(f"`{choice}`" for choice in form["enum"])
        if self.is_file(form):
            return "`{file: PATH}`"
        if "properties" in form:
            return self.section(form, keys, several).link
        if "items" in form:
            return f"list of {bracketed(self.values(form['items'], keys))}"
        if isinstance(form.get("additionalProperties"), dict):
            return f"NAME: {bracketed(self.values(form['additionalProperties'], (*keys, 'NAME')))}"
        return type_of(form)

    def section(self, form: Json, keys: tuple[str, ...], several: bool) -> Section:
        for known in self.sections:
            if known.rules is form:
                return known
        self.sections.append(Section(keys, self.name_of(form) if several else "", form))
        return self.sections[-1]

    def name_of(self, form: Json) -> str:
        """Its name in the schema less the prefix (`app_claude` is "claude"), or else its first key."""
        name = next((name for name, rules in self.root["$defs"].items() if rules is form), None)
        return name.split("_", 1)[-1] if name else next(iter(form["properties"]))

    def resolve(self, rules: Json) -> Json:
        return self.resolve(self.root["$defs"][rules["$ref"].split("/")[-1]]) if "$ref" in rules else rules

    def is_file(self, form: Json) -> bool:
        return form is self.root["$defs"].get("file")


def bracketed(choices: str) -> str:
    return f"({choices})" if ", " in choices else choices


def type_of(form: Json) -> str:
    types = form.get("type", [])
    types = [types] if isinstance(types, str) else types
    if not types or {"string", "object", "array"} <= set(types):
        return "any"
    return "text" if form.get("x-as-typed") else ", ".join(TYPE_NAMES.get(name, name) for name in types)


def default_of(rules: Json) -> str:
    default = rules.get("default", "")
    if default in ("", [], {}):
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def commands_page() -> str:
    opening = "`--help` on any command prints the same. [Running an eval](running.md#outcomes) has the exit codes."
    return page(["# Commands", NOTICE, opening, *subcommands(click.Context(cli, info_name="evalrunner"))])


def subcommands(parent: click.Context) -> Iterator[str]:
    for name in parent.command.list_commands(parent):
        command = parent.command.get_command(parent, name)
        context = click.Context(command, parent, name)
        yield f"## {context.command_path.removeprefix('evalrunner ')}"
        yield f"```text\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
        yield inspect.cleandoc(command.help or "").replace("\b\n", "")
        options = [param.get_help_record(context) for param in command.params if isinstance(param, click.Option)]
        yield table(("Option", "Meaning"), [(f"`{usage}`", meaning) for usage, meaning in filter(None, options)])
        if isinstance(command, click.Group):
            yield from subcommands(context)


def table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join(map(line, [header, ["---"] * len(header), *rows])) if rows else ""


def page(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"


def pages() -> dict[str, str]:
    schemas = {f"{name}.md": SchemaPage(name).render() for name in ("eval", "hillclimb")}
    return schemas | {"commands.md": commands_page()}


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8", newline="\n")
