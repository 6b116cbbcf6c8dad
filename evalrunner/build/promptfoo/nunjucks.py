"""promptfoo's templates: Nunjucks, a port of Jinja that spells and prints some things as JavaScript does."""

import json
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from jinja2 import ChainableUndefined, Template, TemplateSyntaxError, Undefined, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalrunner.build.promptfoo.entries import Entry
from evalrunner.build.promptfoo.secrets import give_up_on_keys
from evalrunner.records import Json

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
