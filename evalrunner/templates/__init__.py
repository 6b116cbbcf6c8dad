"""Templates over a case's values. Most only fill in names, and those never load Jinja."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from evalrunner.records import as_text

_NAME = re.compile(r"\{\{ *(?!(?:[Tt]rue|[Ff]alse|[Nn]one|not)\b)([A-Za-z_]\w*) *\}\}")
_SYNTAX = re.compile(r"\{[{%#]|\{\Z")
_ONE_EXPRESSION = re.compile(r"\{\{(?![-+])((?:(?!\}\}).)*[^-}])\}\}", re.DOTALL)


class TemplateError(ValueError):
    """A template is malformed, names a value that is not there, or does too much."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class TooMuchWork(TemplateError):
    pass


def render(template: str, values: Mapping[str, Any]) -> str:
    """The text, with lists and mappings written as JSON. The values are never read as templates themselves."""
    if (parts := _plain_parts(template)) is None:
        from evalrunner.templates import jinja

        return jinja.render(template, values)
    return "".join([as_text(_value(part, values)) if n % 2 else part for n, part in enumerate(parts)])


def render_data(value: Any, values: Mapping[str, Any]) -> Any:
    """`value` with every string rendered. One that is a single `{{ x }}` becomes x itself, whatever its type."""
    if isinstance(value, dict):
        return {key: render_data(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [render_data(item, values) for item in value]
    if not isinstance(value, str):
        return value
    if name := _NAME.fullmatch(value):
        return _value(name[1], values)
    if expression := _ONE_EXPRESSION.fullmatch(value):
        from evalrunner.templates import jinja

        return jinja.evaluate(expression[1], values)
    return render(value, values)


def template_names(template: str) -> set[str]:
    """The names that the template takes from outside."""
    if (parts := _plain_parts(template)) is None:
        from evalrunner.templates import jinja

        return set(jinja.names(template))
    return set(parts[1::2])


def is_plain(template: str) -> bool:
    """Whether it only fills in names, so that it renders exactly when they all have values."""
    return _plain_parts(template) is not None


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


@lru_cache(maxsize=512)
def _plain_parts(template: str) -> list[str] | None:
    """Text and names in turn."""
    parts = _NAME.split(template)
    has_more = any(_SYNTAX.search(text) for text in [*parts[:-1:2], parts[-1] + " "])
    return None if has_more else parts


def _value(name: str, values: Mapping[str, Any]) -> Any:
    if name not in values:
        raise TemplateError(f"'{name}' is undefined")
    return values[name]
