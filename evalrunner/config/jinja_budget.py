"""A bound on a template's work.

Jinja's sandbox keeps a template from reaching Python, but not from using up time or memory. So the parsed
template is rewritten to pass every value that it computes or prints through a filter that charges for it.
"""

from collections.abc import Iterable, Iterator, MappingView
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from evalrunner.config.templates import TemplateError, TooMuchWork

MAX_WORK = 50_000_000  # characters
STEP = 100  # what one operation, or one item of a list, counts as

_BUDGET = "_evalrunner_budget"
_REFUSED = (nodes.Macro, nodes.CallBlock, nodes.Block, nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)
_CHARGED = (nodes.BinExpr, nodes.Call, nodes.Concat, nodes.Dict, nodes.List, nodes.Tuple)


def fresh_budget() -> dict[str, list[int]]:
    """To go among the values of one rendering."""
    return {_BUDGET: [MAX_WORK]}


class Meter(NodeTransformer):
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
