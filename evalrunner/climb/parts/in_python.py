"""The strings and docstrings of a Python file. The file is parsed, and never run.

The text of an f-string is a format string: its placeholders stand in braces, and other braces are written twice.
"""

import ast
import io
import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from evalrunner.climb.parts.spots import (
    FIELD,
    UNSAFE,
    Spot,
    Steps,
    Unreadable,
    format_fields,
    inside_triple_quotes,
    line_end_of,
    on_one_line,
)

_TOKEN = re.compile(
    r"""#[^\r\n]*|(?P<prefix>[rRuUfF]{0,2})(?P<quotes>"{3}|'{3}|["'])(?:\\.|[^\\])*?(?P=quotes)""", re.DOTALL
)
_TEXT_METHODS = ("strip", "lstrip", "rstrip", "format")
_TEXT_FUNCTIONS = ("dedent", "cleandoc")
_NARROWEST = 60
_WITH_DOCSTRING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _parsed(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about escapes such as "\d"
        return ast.parse(source)


def _as_format_string(node: ast.expr) -> str:
    match node:
        case ast.JoinedStr(values=values):
            return "".join(map(_as_format_string, values))
        case ast.FormattedValue(value=value, conversion=conversion, format_spec=spec):
            ending = (f"!{chr(conversion)}" if conversion > 0 else "") + (f":{_as_format_string(spec)}" if spec else "")
            return "{" + ast.unparse(value) + ending + "}"
    return str(ast.literal_eval(node)).replace("{", "{{").replace("}", "}}")


def _value_of(literal: str, *, in_f_string: bool) -> str:
    with warnings.catch_warnings(action="ignore"):
        node = ast.parse(literal, mode="eval").body
    return _as_format_string(node) if in_f_string else str(ast.literal_eval(node))


def _f_prefix(pieces: list[re.Match[str]]) -> str:
    return "f" * any("f" in piece["prefix"].lower() for piece in pieces)


def _literals(old: re.Match[str], text: str, *, is_docstring: bool = False) -> Iterator[str]:
    """One literal, as much like the old one as the text allows."""
    quotes, is_raw = old["quotes"], "r" in old["prefix"].lower() and not UNSAFE.search(text)
    prefix = _f_prefix([old])
    if is_raw and quotes not in text:
        yield f"{old['prefix']}{quotes}{text}{quotes}"
    if len(quotes) == 3 or "\n" in text.rstrip("\n") or is_docstring:
        has_own_line = re.match(r"\\\r?\n", old[0][len(prefix) + 3 :]) or (len(quotes) == 1 and not is_docstring)
        opening = prefix + quotes[0] * 3 + "\\\n" * bool(has_own_line)
        yield opening + inside_triple_quotes(text, quotes[0]) + quotes[0] * 3
    yield prefix + on_one_line(text, quotes[0])


def _joined(old: str, pieces: list[re.Match[str]], indent: str, text: str) -> Iterator[str]:
    """Literals side by side. Those at either end that still fit stay as they are, and every comment stays."""
    width, quote = max(_NARROWEST, *(len(piece[0]) for piece in pieces)), pieces[0]["quotes"][0]
    prefix = _f_prefix(pieces)
    value_of = partial(_value_of, in_f_string=bool(prefix))
    while len(pieces) > 1 and text.startswith(value := value_of(pieces[0][0])):
        pieces, text = pieces[1:], text.removeprefix(value)
    while len(pieces) > 1 and text.endswith(value := value_of(pieces[-1][0])):
        pieces, text = pieces[:-1], text.removesuffix(value)
    start, end = pieces[0].start(), pieces[-1].end()
    comments = [token[0] for token in _TOKEN.finditer(old, start, end) if not token["quotes"]]
    wrapper = textwrap.TextWrapper(
        width,
        expand_tabs=False,
        replace_whitespace=False,
        drop_whitespace=False,
        break_on_hyphens=False,
        break_long_words=not prefix,  # which could cut a placeholder
    )
    chunks = [chunk for line in text.splitlines(keepends=True) for chunk in wrapper.wrap(line)] or [""]
    literals = [prefix + on_one_line(chunk, quote) for chunk in chunks]
    new = old[:start] + f"\n{indent}".join([*comments, *literals]) + old[end:]
    yield new
    yield f"({new})"


@dataclass(frozen=True)
class _Layout:
    """How a string is written now."""

    old: str
    indent: str  # up to its column
    line_end: str

    def spellings(self, text: str, *, is_docstring: bool = False) -> Iterator[str]:
        old = self.old.replace("\r\n", "\n")
        pieces = [token for token in _TOKEN.finditer(old) if token["quotes"]]
        if len(pieces) > 1:
            found = _joined(old, pieces, self.indent, text)
        else:
            found = _literals(pieces[0], text, is_docstring=is_docstring)
        return (spelling.replace("\n", self.line_end) for spelling in found)

    def f_string_spellings(self, fields: set[str], text: str) -> Iterable[str]:
        """A new placeholder would be new code, so there is no way to write one."""
        now = format_fields(text)
        return self.spellings(text) if now is not None and fields.issuperset(now) else ()

    def without_margin(self, docstring: str) -> str:
        """A docstring's indentation belongs to the code, and so does a line end after its opening quotes."""
        return docstring.replace(f"\n{self.indent}", "\n").removeprefix("\n")

    def docstring_spellings(self, starts_below: bool, text: str) -> Iterator[str]:
        opening = "\n" if starts_below or text.startswith("\n") else ""
        return self.spellings(re.sub(r"\n(?!\n)", f"\n{self.indent}", opening + text), is_docstring=True)


def _unwrapped(node: ast.expr) -> ast.expr:
    """The string in `dedent("...").strip()`. Any other call could treat it as a path, a name or code."""
    match node:
        case ast.Call(func=ast.Attribute(value=inner, attr=name)) if name in _TEXT_METHODS:
            return _unwrapped(inner)
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), args=[inner]) if name in _TEXT_FUNCTIONS:
            return _unwrapped(inner)
    return node


class _Reader:
    def __init__(self, source: str) -> None:
        self.source, self.line_end = source, line_end_of(source)
        self.lines = list(re.finditer(r"[^\r\n]*(?:\r\n|\r|\n|\Z)", source))

    def position(self, number: int | None, column: int | None) -> int:
        line = self.lines[(number or 1) - 1]
        return line.start() + len(line[0].encode()[:column].decode())  # ast counts bytes

    def start(self, node: ast.expr | ast.stmt) -> int:
        return self.position(node.lineno, node.col_offset)

    def located(self, node: ast.expr) -> tuple[int, int, _Layout]:
        start, end = self.start(node), self.position(node.end_lineno, node.end_col_offset)
        indent = re.sub(r"[^\t]", " ", self.source[self.lines[node.lineno - 1].start() : start])
        return start, end, _Layout(self.source[start:end], indent, self.line_end)

    def constant(self, steps: Steps, node: ast.expr) -> Spot:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            start, end, layout = self.located(node)
            return Spot(steps, start, end, node.value, layout.spellings)
        if isinstance(node, ast.Constant):
            return Spot(steps, self.start(node))
        if isinstance(node, ast.JoinedStr):
            return self.f_string(steps, node)
        fix = "give the text a constant of its own, and name that"
        return Spot(steps, self.start(node), cause="is computed, and not a plain string", fix=fix)

    def f_string(self, steps: Steps, node: ast.JoinedStr) -> Spot:
        fields = {_as_format_string(value) for value in node.values if isinstance(value, ast.FormattedValue)}
        if code := sorted(field for field in fields if not FIELD.fullmatch(field)):
            fix = "give that value a name on a line of its own, and put the name in the braces"
            return Spot(steps, self.start(node), cause=f"is an f-string with the code {code[0]} in it", fix=fix)
        start, end, layout = self.located(node)
        return Spot(steps, start, end, _as_format_string(node), partial(layout.f_string_spellings, fields))

    def docstring(self, steps: Steps, body: list[ast.stmt], owner: int) -> Spot:
        match body:
            case [ast.Expr(value=ast.Constant(value=str(text)) as node), *_]:
                start, end, layout = self.located(node)
                spellings = partial(layout.docstring_spellings, text.startswith("\n"))
                return Spot(steps, start, end, layout.without_margin(text), spellings)
        return Spot(steps, owner, cause="has no docstring", fix="give it one; a single line will do")

    def names(self, parent: ast.AST, scope: Steps) -> Iterator[Spot]:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _WITH_DOCSTRING):
                yield self.docstring((*scope, node.name), node.body, self.start(node))
                yield from self.names(node, (*scope, node.name))
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    if isinstance(target, ast.Name):
                        yield self.constant((*scope, target.id), _unwrapped(node.value))
            elif not isinstance(node, ast.expr):
                yield from self.names(node, scope)


def python_spots(source: str) -> list[Spot]:
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source.encode()).readline)
        module = _parsed(source)
    except SyntaxError as error:
        fix = "correct it; or, if it needs a newer Python, install evalrunner with that one"
        raise Unreadable(f"this is not valid Python: {error.msg}", error.lineno, fix) from error
    if encoding.replace("-", "").lower() != "utf8":
        raise Unreadable(f"it declares the encoding {encoding}", 1, "save it as UTF-8, and remove the declaration")
    reader = _Reader(source)
    return [reader.docstring(("__doc__",), module.body, 0), *reader.names(module, ())]
