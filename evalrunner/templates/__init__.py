"""Templates over a case's values. Most only fill in names. The others go to Jinja, in a process with limits."""

import json
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from evalrunner.records import as_text

MAX_SECONDS = 1
MAX_BYTES = 1_000_000_000
MAX_CHARACTERS = 50_000_000

_EXCESS = {
    "time": f"it takes more than {MAX_SECONDS} s",
    "memory": f"it needs more than {MAX_BYTES // 10**6:,} MB of memory",
    "length": f"it gives more than {MAX_CHARACTERS:,} characters",
}
_ONE_AT_A_TIME = threading.Lock()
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
        return str(_ask_jinja(template, {name: values[name] for name in _jinja_names(template) if name in values}))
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
        return json.loads(render("{{ (" + expression[1] + ") | tojson }}", values))
    return render(value, values)


def template_names(template: str) -> set[str]:
    """The names that the template takes from outside."""
    if (parts := _plain_parts(template)) is None:
        return set(_jinja_names(template))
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
    """Text and names, alternating. None if the template needs Jinja."""
    parts = _NAME.split(template)
    has_more = any(_SYNTAX.search(text) for text in [*parts[:-1:2], parts[-1] + " "])
    return None if has_more else parts


def _value(name: str, values: Mapping[str, Any]) -> Any:
    if name not in values:
        raise TemplateError(f"'{name}' is undefined")
    return values[name]


@lru_cache(maxsize=512)
def _jinja_names(template: str) -> frozenset[str]:
    return frozenset(_ask_jinja(template, None))


def _ask_jinja(template: str, values: Mapping[str, Any] | None) -> Any:
    request = pickle.dumps((template, values))
    with _ONE_AT_A_TIME:
        if (process := _jinja_process(os.getpid())).poll() is not None:  # something killed it while it was idle
            _stop(process)
            process = _jinja_process(os.getpid())
        assert process.stdin and process.stdout
        started = time.monotonic()
        try:
            process.stdin.write(request)
            process.stdin.flush()
            outcome, result = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            _stop(process)
            if time.monotonic() - started < MAX_SECONDS / 2:  # too soon for the time limit
                raise TemplateError("the process that runs Jinja ended unexpectedly") from error
            outcome, result = "time", None
        except BaseException:  # such as Ctrl-C: the late answer must not go to the next request
            _stop(process)
            raise
    if outcome == "error":
        raise TemplateError(*result)
    if outcome != "ok":
        raise TooMuchWork(f"the template does too much: {_EXCESS[outcome]}")
    return result


@cache
def _jinja_process(owner: int) -> subprocess.Popen[bytes]:
    """One for each process id, so that a fork does not share its parent's."""
    script = Path(__file__).with_name("jinja.py")
    return subprocess.Popen(
        [sys.executable, "-P", script, str(MAX_SECONDS), str(MAX_BYTES), str(MAX_CHARACTERS)],
        cwd=script.parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # keeps Ctrl-C away from it
    )


def _stop(process: subprocess.Popen[bytes]) -> None:
    _jinja_process.cache_clear()
    process.kill()
    process.communicate()
