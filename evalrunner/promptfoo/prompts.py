"""The config's prompts, and their templates.

promptfoo uses Nunjucks, a port of Jinja that spells and prints some things as JavaScript does.
"""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalrunner.cases import is_conversation
from evalrunner.cases.yaml_text import parse_yaml
from evalrunner.errors import InputError
from evalrunner.promptfoo.conversion import (
    CODE_FILES,
    DATA_FILES,
    Conversion,
    Entry,
    Unconvertible,
    give_up_on_keys,
    slug,
    text_of,
    unused,
)
from evalrunner.records import Json
from evalrunner.store import map_text
from evalrunner.templates import strings_in

TAG = re.compile(r"(?s)(\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{\{.*?\}\}|\{%.*?%\})")
_RAW = re.compile(r"\{%-?\s*raw\b")
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[=!]==|(?:\.|\|\s*)?[A-Za-z_]\w*(?:=(?!=))?""")
_SPELLINGS = {"===": "==", "!==": "!=", "null": "none", "elseif": "elif", ".length": " | length"}
_FILTERS = {"dump": "tojson"}
_UNCLOSED = re.compile(r"(?s)\{\{(?!.*\}\})|\{%(?!.*%\})|\{#(?!.*#\})")


def fill(entry: Entry, values: Json) -> str:
    """The text that promptfoo makes of the template in `entry`."""
    if not re.search(r"\{[{%#]", entry.value):
        return str(entry.value)
    if "env" in names(entry) and "env" not in values:
        entry.give_up("this template reads `env`, and the environment is never copied into an eval")
    give_up_on_keys(entry, names(entry))
    if "_conversation" in names(entry):
        entry.give_up("this template reads `_conversation`, but cases share no history", "use a case's `turns`")
    try:
        return _compiled(entry.value).render(values)
    except Exception as error:  # an expression can raise whatever Python can
        entry.give_up(f"this template cannot be filled in: {error}")


def names(entry: Entry) -> frozenset[str]:
    """The variables that the template in `entry` reads."""
    try:
        return _names(entry.value)
    except (TemplateSyntaxError, RecursionError) as error:
        entry.give_up(f"this template cannot be read: {error}")


def as_template(entry: Entry, rename: Callable[[str], str] = "input.{}".format) -> str:
    """The same template for evalrunner, where a test's variables are the fields of its case's input."""
    spellings = _SPELLINGS | {name: rename(name) for name in names(entry)}
    return _respelled(entry.value, spellings)


def js_text(value: Any) -> str:
    """JavaScript's String(), but for null and undefined, which print as nothing."""
    match value:
        case None | Undefined():
            return ""
        case bool():
            return str(value).lower()
        case float() if value.is_integer() and abs(value) < 1e21:
            return str(int(value))
        case list():
            return ",".join(map(js_text, value))
        case dict():
            return "[object Object]"
    return str(value)


def js_json(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, separators=(",", ": " if indent else ":"))


def _respelled(template: str, spellings: dict[str, str]) -> str:
    if _UNCLOSED.search(template):  # promptfoo takes all of it for plain text
        return "{% raw %}" + template + "{% endraw %}"

    def respell(token: re.Match[str]) -> str:
        name = token[0].lstrip("| ")
        if token[0].startswith("|"):
            return token[0].replace(name, _FILTERS.get(name, name))
        return spellings.get(token[0], token[0])

    return TAG.sub(lambda tag: tag[0] if _RAW.match(tag[0]) else _TOKEN.sub(respell, tag[0]), template)


@lru_cache(maxsize=512)
def _names(template: str) -> frozenset[str]:
    return frozenset(meta.find_undeclared_variables(_environment().parse(_respelled(template, _SPELLINGS))))


@lru_cache(maxsize=512)
def _compiled(template: str) -> Template:
    return _environment().from_string(_respelled(template, _SPELLINGS))


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)  # `order.items` is the key, not the method


@cache
def _environment() -> _Environment:
    environment = _Environment(undefined=ChainableUndefined, finalize=js_text, keep_trailing_newline=True)
    environment.globals = {"range": environment.globals["range"]}
    environment.filters |= {"tojson": js_json, "load": json.loads}
    return environment


_FILE_NAME = re.compile(r"file://.*|[^\s{]+\.(?:txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s)(?::\w+)?")
_SEPARATOR = re.compile(r"(?m)^[ \t]*---[ \t]*$")


@dataclass(frozen=True)
class Prompt:
    name: str
    entry: Entry  # holds the text, or a list of messages
    label: str = ""  # as a provider's `prompts` would name it
    mark: Json | None = None  # stands in for a prompt that could not be converted

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(names(self.entry.holding(text)) for text in strings_in(self.entry.value)))

    @cached_property
    def template(self) -> Any:
        if self.mark:
            return "{{ prompt }}"  # a name that no case has
        return map_text(lambda text: as_template(self.entry.holding(text)), self.entry.value)

    @property
    def is_one_turn(self) -> bool:
        """Whether it is text, or a user's text with at most a system prompt before it."""
        if isinstance(self.entry.value, str):
            return True
        shape = [message["role"] if isinstance(message.get("content"), str) else "" for message in self.entry.value]
        return shape in (["user"], ["system", "user"])

    def filled(self, values: Json) -> Any:
        """The text or the messages that promptfoo sends."""
        filled = map_text(lambda text: fill(self.entry.holding(text), values), self.entry.value)
        return _messages(filled) or filled if isinstance(filled, str) else filled

    def marked(self, error: Unconvertible, conversion: Conversion) -> "Prompt":
        return replace(self, entry=self.entry.holding(""), mark=conversion.findings.mark(error.problems[0]))


def read_prompts(config: Entry, conversion: Conversion) -> list[Prompt]:
    given = config["prompts"]
    if isinstance(given.value, dict):
        written = [(given[text].holding(text), given[text]) for text in given.value]
    else:
        written = [_text_and_label(item, conversion) for item in given.items()]
    prompts: list[Prompt] = []
    for entry, label in written or [(given.holding("{{prompt}}"), given.holding(None))]:
        with conversion.findings.collecting():
            for prompt in _prompts(entry, label, conversion):
                name = unused(slug(prompt.name) or "prompt", [other.name for other in prompts])
                prompts.append(replace(prompt, name=name))
    return prompts


def _prompts(entry: Entry, label: Entry, conversion: Conversion) -> list[Prompt]:
    whole = Prompt(label.expect(str, "prompt"), entry, label.expect(str, entry.expect(str)))
    try:
        texts = list(_texts(entry, conversion.folder))
    except Unconvertible as error:
        return [whole.marked(error, conversion)]
    prompts = []
    for name, text in texts:
        prompt = replace(whole, name=label.expect(str, name), entry=entry.holding(_messages(text) or text))
        try:
            _ = prompt.template
        except Unconvertible as error:
            prompt = prompt.marked(error, conversion)
        prompts.append(prompt)
    return prompts


def with_affixes(prompt: Prompt, prefix: str, suffix: str) -> Prompt:
    if not prefix and not suffix:
        return prompt
    if not isinstance(prompt.entry.value, str):
        prompt.entry.give_up("a `prefix` or `suffix` cannot be joined to a list of messages")
    return replace(prompt, entry=prompt.entry.holding(prefix + prompt.entry.value + suffix))


def _text_and_label(item: Entry, conversion: Conversion) -> tuple[Entry, Entry]:
    if not isinstance(item.value, dict):
        return item, item.holding(None)
    conversion.findings.leave_out_others(item.fields(), ("id", "raw", "label"), "a prompt's")
    return item["raw"] if item["raw"].is_set else item["id"], item["label"]


def _texts(entry: Entry, folder: Path) -> Iterator[tuple[str, str]]:
    text = entry.expect(str)
    if re.match(r"exec:|(?:portkey|langfuse|helicone)://", text):
        entry.give_up("a prompt that comes from a program or a service is not fetched", "save it as a text file")
    if not (
        _FILE_NAME.fullmatch(text) or re.fullmatch(r"[\w.-]+(/[\w.-]+)*/\*+", text) or os.path.isfile(folder / text)
    ):
        yield "prompt", text
        return
    for path in [entry.script(folder)[0]] if text.rpartition(":")[0].endswith(CODE_FILES) else entry.files(folder):
        yield from ((path.stem, text) for text in _in_file(entry, path, folder))


def _in_file(entry: Entry, path: Path, folder: Path) -> list[str]:
    if path.suffix not in (".txt", ".md", ".j2", ".jsonl", *DATA_FILES):
        entry.give_up(f"prompts are not read from {path.name}", "write it as a template, such as {{ input.question }}")
    text = text_of(path)
    if path.suffix == ".txt":
        return [part.strip() for part in _SEPARATOR.split(text) if part.strip()]
    if path.suffix == ".jsonl":
        return [line for line in text.split("\n") if line.strip()]
    if path.suffix in DATA_FILES and (messages := _messages(text, is_yaml=path.suffix != ".json")):
        return [js_json(map_text(lambda text: _inlined(entry.holding(text), folder), messages))]
    return [text]


def _inlined(entry: Entry, folder: Path) -> str:
    return text_of(entry.files(folder)[0]) if entry.is_file else str(entry.value)


def _messages(text: str, is_yaml: bool = False) -> list[Json] | None:
    try:
        data = parse_yaml(text, "")[0].data() if is_yaml or text.lstrip().startswith("- role:") else json.loads(text)
    except (ValueError, RecursionError, InputError):
        return None
    return list(data) if is_conversation(data) else None
