"""Jinja, sandboxed and with a limit on each template's work.

The few operations that can make something huge in one step are checked before they run.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sized
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import jinja2
from jinja2 import filters, meta, nodes
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from evalrunner.records import as_text
from evalrunner.templates import TemplateError, TooMuchWork

# Jinja's sandbox keeps a template from reaching Python, but not from using up time or memory. So the parsed template is
# rewritten to pass every value that it computes or prints through a filter that charges for it.

MAX_WORK = 50_000_000  # characters
STEP = 100  # what one operation, or one item of a list, counts as

_BUDGET = "_evalrunner_budget"
_REFUSED = (nodes.Macro, nodes.CallBlock, nodes.Block, nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)
_CHARGED = (nodes.BinExpr, nodes.Call, nodes.Concat, nodes.Dict, nodes.List, nodes.Tuple)


def fresh_budget() -> dict[str, list[int]]:
    """To go among the values of one rendering."""
    return {_BUDGET: [MAX_WORK]}


class WorkCounter(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if isinstance(node, _REFUSED) or (isinstance(node, nodes.For) and node.recursive):
            raise TemplateError("macros, includes and recursive loops are not supported", node.lineno)
        node = super().generic_visit(node)
        if isinstance(node, nodes.Output):
            node.nodes = [_charged(child) for child in node.nodes]
        elif isinstance(node, nodes.For):
            node.iter = _charged(node.iter, "_charged_items")
        elif isinstance(node, nodes.Filter) and node.node is not None:
            node.node = node.node if node.name == "length" else _charged(node.node, "_scanned")
            return _charged(node)
        elif isinstance(node, nodes.Operand | nodes.Compare):
            node.expr = _charged(node.expr, "_scanned")
        elif isinstance(node, nodes.Getattr | nodes.Getitem):
            node.node = _charged(node.node, "_scanned")
        elif isinstance(node, _CHARGED) and getattr(node, "ctx", "load") == "load":
            return _charged(node)
        return node


def _charged(node: nodes.Node, how: str = "_charged") -> nodes.Filter:
    return nodes.Filter(node, how, [], [], None, None, lineno=node.lineno)


@jinja2.pass_context
def charge(context: Context, value: Any) -> Any:
    budget, pending = context[_BUDGET], [value]
    while pending:
        item = pending.pop()
        budget[0] -= STEP + (len(item) if isinstance(item, str) else 0)
        if isinstance(item, list | tuple | dict | range | MappingView):
            pending += item.values() if isinstance(item, dict) else item  # type: ignore[arg-type]
        check_size(MAX_WORK - budget[0] + STEP * len(pending))
    return value


@jinja2.pass_context
def _charge_for_scanning(context: Context, value: Any) -> Any:
    """Looking through a value costs its length, and not all that is inside it."""
    context[_BUDGET][0] -= len(value) if isinstance(value, str | list) else 0
    check_size(MAX_WORK - context[_BUDGET][0])
    return value


@jinja2.pass_context
def _charge_items(context: Context, items: Iterable[Any]) -> Iterator[Any]:
    return (charge(context, item) for item in items)


def check_size(characters: int) -> None:
    if characters > MAX_WORK:
        raise TooMuchWork(f"the template does too much: it handles more than {MAX_WORK:,} characters")


METERING_FILTERS = {"_charged": charge, "_charged_items": _charge_items, "_scanned": _charge_for_scanning}


MAX_INTEGER_BITS = 4096
MAX_INDENT = 32

_FILTERS = """abs capitalize count d default dictsort e escape first float groupby int items last length list lower map
    max min reject rejectattr reverse select selectattr sort string sum title trim truncate unique upper urlencode
    wordcount"""
_METHODS = """capitalize count endswith find get items keys lower lstrip rsplit rstrip split splitlines startswith strip
    title upper values"""
_WIDE_FORMAT = re.compile(r"%(?:\([^)]*\))?[-#+ 0-9.]*?(?:\*|[0-9]{4})")


def render(template: str, values: Mapping[str, Any]) -> str:
    with _explained():
        return _compiled(template).render({**values, **fresh_budget()})


def evaluate(expression: str, values: Mapping[str, Any]) -> Any:
    return json.loads(render("{{ (" + expression + ") | tojson }}", values))


@lru_cache(maxsize=512)
def names(template: str) -> frozenset[str]:
    with _explained():
        _compiled(template)
        return frozenset(meta.find_undeclared_variables(_metered(template)))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except TemplateError:
        raise
    except (RecursionError, SyntaxError) as error:
        raise TemplateError("the template is nested too deeply") from error
    except Exception as error:  # an expression can raise whatever Python can
        raise TemplateError(str(error), getattr(error, "lineno", None)) from error


@lru_cache(maxsize=512)
def _compiled(template: str) -> jinja2.Template:
    return _ENVIRONMENT.from_string(_metered(template))


def _metered(template: str) -> nodes.Template:
    tree = _ENVIRONMENT.parse(template)
    WorkCounter().visit(tree)
    tree.set_environment(_ENVIRONMENT)
    return tree


def _join(items: Iterable[Any], separator: Any = "", attribute: str | int | None = None) -> str:
    texts = [_printed(item) for item in map(filters.make_attrgetter(_ENVIRONMENT, attribute), items)]
    check_size(len(texts) * len(as_text(separator)))
    return as_text(separator).join(texts)


def _replace(text: Any, old: Any, new: Any, count: int = -1) -> str:
    text, old, new = _printed(text), _printed(old), _printed(new)
    check_size(text.count(old) * len(new))
    return str(text.replace(old, new, count))


def _indent(text: Any, width: int | str = 4, first: bool = False, blank: bool = False) -> str:
    if (len(width) if isinstance(width, str) else width) > MAX_INDENT:
        raise TemplateError(f"an indent may be at most {MAX_INDENT} wide")
    check_size(len(_printed(text).splitlines()) * MAX_INDENT)
    return filters.do_indent(_printed(text), width, first, blank)


def _format(pattern: Any, *arguments: Any) -> str:
    if _WIDE_FORMAT.search(str(pattern)) or "%(" in str(pattern):
        raise TemplateError("a format may have neither names nor widths over 999")
    return str(pattern) % arguments


def _round(number: float, precision: int = 0, method: Any = "common") -> float:
    return filters.do_round(number, max(-300, min(precision, 300)), method)


def _to_json(value: Any, indent: int | None = None) -> str:
    """Without Jinja's escapes for HTML, which a model would see."""
    return json.dumps(value, ensure_ascii=False, indent=indent and min(indent, MAX_INDENT), default=_as_data)


def _printed(value: Any) -> str:
    if isinstance(value, str | jinja2.Undefined):  # an undefined name raises; an `if` with no `else` is empty
        return str(value)
    return "" if value is None else _to_json(value)


def _as_data(value: Any) -> Any:
    if isinstance(value, Iterable):  # an undefined name raises here
        return list(value)
    raise TemplateError("the template prints something that is not data, such as a method without its ()")


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def getattr(self, value: Any, name: str) -> Any:
        if isinstance(value, dict) and name in value:  # `order.items` is the key, not the method
            return value[name]
        if isinstance(value, str) and name in ("join", "replace"):
            method: Callable[..., str] = (
                (lambda items: _join(items, value)) if name == "join" else partial(_replace, value)
            )
            return method
        return super().getattr(value, name)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        allowed = not callable(value) or attr in _METHODS.split() or isinstance(obj, LoopContext)
        return allowed and super().is_safe_attribute(obj, attr, value)

    def wrap_str_format(self, value: Any) -> None:
        """str.format is refused like any other unlisted method."""

    def call_filter(self, *arguments: Any, **options: Any) -> Any:
        """`map` applies its filter through here, out of the meter's sight."""
        return charge(options["context"], super().call_filter(*arguments, **options))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            return _format(left, *(right if isinstance(right, tuple) else [right]))
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > MAX_INTEGER_BITS:
                raise TemplateError("the template computes a number that is too large")
        elif operator == "*":
            for items, times in ((left, right), (right, left)):
                if isinstance(items, Sized) and isinstance(times, int):
                    check_size(len(items) * times * (1 if isinstance(items, str) else STEP))
        return super().call_binop(context, operator, left, right)


_ENVIRONMENT = _Environment(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, finalize=_printed, optimized=False
)
_ENVIRONMENT.globals = {name: _ENVIRONMENT.globals[name] for name in ("range", "namespace")}
_ENVIRONMENT.filters = {name: _ENVIRONMENT.filters[name] for name in _FILTERS.split()} | {
    "format": _format,
    "indent": _indent,
    "join": _join,
    "replace": _replace,
    "round": _round,
    "safe": lambda value: value,
    "string": _printed,
    "tojson": _to_json,
}
_ENVIRONMENT.filters |= METERING_FILTERS
