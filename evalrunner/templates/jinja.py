"""The process that runs Jinja. It reads pickled requests on stdin, and ends when its input does.

Jinja's sandbox keeps a template from reaching Python, but not from using up time or memory. So this process sets
limits on itself. It runs as a script and imports nothing from the package, so that it starts quickly.
"""

import faulthandler
import json
import pickle
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import jinja2
from jinja2 import filters, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment


def _to_json(value: Any, indent: int | None = None) -> str:
    """Without Jinja's escapes for HTML, which a model would see."""
    return json.dumps(value, ensure_ascii=False, indent=indent, default=_as_data)


def _as_data(value: Any) -> Any:
    if isinstance(value, Iterable):  # an undefined name raises here
        return list(value)
    raise TypeError("the template prints something that is not data, such as a method without its ()")


def _printed(value: Any) -> str:
    if isinstance(value, str | jinja2.Undefined):  # an undefined name raises; an `if` with no `else` is empty
        return str(value)
    return "" if value is None else _to_json(value)


def _join(items: Iterable[Any], separator: Any = "", attribute: str | int | None = None) -> str:
    return _printed(separator).join(map(_printed, map(filters.make_attrgetter(_ENVIRONMENT, attribute), items)))


def _replace(text: Any, old: Any, new: Any, count: int = -1) -> str:
    return _printed(text).replace(_printed(old), _printed(new), count)


def _indent(text: Any, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    return filters.do_indent(_printed(text), width, first, blank)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, value: Any, name: str) -> Any:
        if isinstance(value, dict) and name in value:  # `order.items` is the key, not the method
            return value[name]
        if isinstance(value, str) and name in ("join", "replace"):  # like the filters, they take any data
            return partial(_join, separator=value) if name == "join" else partial(_replace, value)
        return super().getattr(value, name)


_ENVIRONMENT = _Environment(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    # With these two, compiling a template computes none of its expressions.
    optimized=False,
    finalize=jinja2.pass_context(lambda context, value: _printed(value)),
)
# The other globals, such as `dict` and `joiner`, could be the names of columns.
_ENVIRONMENT.globals = {name: _ENVIRONMENT.globals[name] for name in ("range", "namespace")}
del _ENVIRONMENT.filters["random"]  # a case must give the same prompt in every run
# Jinja's own would write lists and mappings as Python does, or escape them for HTML.
_ENVIRONMENT.filters |= {
    "indent": _indent,
    "join": _join,
    "replace": _replace,
    "safe": lambda value: value,
    "string": _printed,
    "tojson": _to_json,
}
_compiled = lru_cache(maxsize=512)(_ENVIRONMENT.from_string)


def _names(template: str) -> set[str]:
    _compiled(template)
    tree = _ENVIRONMENT.parse(template)
    if list(meta.find_referenced_templates(tree)):
        raise ValueError("a template cannot include, import or extend another")
    return meta.find_undeclared_variables(tree)


def _answer(template: str, values: dict[str, Any] | None, max_characters: int) -> tuple[str, Any]:
    """The template's text, or its names if there are no values."""
    try:
        result = _names(template) if values is None else _compiled(template).render(values)
    except MemoryError:
        return "memory", None
    except (RecursionError, SyntaxError):
        return "error", ("the template is nested too deeply", None)
    except Exception as error:  # an expression can raise whatever Python can
        return "error", (str(error), getattr(error, "lineno", None))
    return ("length", None) if len(result) > max_characters else ("ok", result)


def _end_process_after(seconds: int) -> None:
    """It ends even in the middle of one long operation, such as `9 ** (9 ** 9)`. With 0, it goes on."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)  # processor time, so a busy machine makes no difference
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def _serve(max_seconds: int, max_bytes: int, max_characters: int) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # macOS may refuse, and a lower limit may be set already
            resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    while True:
        template, values = pickle.load(sys.stdin.buffer)
        _end_process_after(max_seconds)
        answer = _answer(template, values, max_characters)
        _end_process_after(0)
        sys.stdout.buffer.write(pickle.dumps(answer))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    with suppress(EOFError):
        _serve(*map(int, sys.argv[1:]))
