"""Which of a file's other columns anything reads. The rest are left out of the cases: they may be personal."""

import ast
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from evalrunner.cases.rows import column_key
from evalrunner.config import template_names
from evalrunner.config.templates import TemplateError, strings_in
from evalrunner.records import Json, as_text

_ONE_OF_VARS = re.compile(r"""\bvars(?:\[["']([^"']+)["']\]|\.get\(["']([^"']+)["']|\.(?!items|keys|values)(\w+))""")


def used_columns(columns: Sequence[str], apps: Sequence[Json], folder: Path, graders: Sequence[Json] = ()) -> list[str]:
    """Where there is no telling, all are used. The texts of `apps` must have been read."""
    if any(grader.get("type") == "command" for grader in graders):  # it gets the whole case
        return list(columns)
    wanted: set[str] = set()
    for spec in (*apps, *graders):
        for names in (_in_templates(spec), _in_code(spec, folder, is_grader=spec in graders), _in_options(spec)):
            if names is None:
                return list(columns)
            wanted.update(map(column_key, names))
    return [name for name in columns if column_key(name) in wanted]


def spelled_like(given: Sequence[str] | None, columns: Sequence[str]) -> list[str]:
    """The columns that an option names, in any case and with spaces or underscores."""
    return [name for wanted in given or () for name in columns if column_key(name) == column_key(wanted)]


def named_in(texts: Iterable[str], columns: Sequence[str]) -> list[str]:
    """Those that the texts speak of, as the claim "Agrees with the refund policy" does of `refund_policy`."""
    said = f" {_words(' '.join(texts))} "
    return [name for name in columns if _words(name) and f" {_words(name)} " in said]


def _words(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _in_options(spec: Json) -> list[str]:
    sources = [spec.get(key) for key in ("column", "messages", "baseline", "context")]
    return list(strings_in(sources))


def _in_templates(spec: Json) -> set[str] | None:
    names: set[str] = set()
    for template in strings_in([spec.get(key) for key in ("system", "prompt", "goal", "url", "headers", "body")]):
        try:
            names |= (own := template_names(template))
        except TemplateError:  # loading the eval says what is wrong with it
            return None
        if "vars" in own:
            if re.search(r"\bvars\b", _ONE_OF_VARS.sub("", template)):
                return None
            names.update("".join(groups) for groups in _ONE_OF_VARS.findall(template))
    return names


def _in_code(spec: Json, folder: Path, *, is_grader: bool) -> set[str] | None:
    """A Python function gets columns only through a parameter. It is read, not run."""
    if "function" not in spec:
        return set()
    source, _, name = as_text(spec["function"]).rpartition(":")
    file = source if source.endswith(".py") else f"{spec.get('cwd') or '.'}/{source.replace('.', '/')}.py"
    try:
        module = ast.parse((folder / file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    for node in reversed(module.body):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == name:
            return None if is_grader and node.args.kwarg else _keys_of_vars(node)
    return None


def _keys_of_vars(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str] | None:
    parameters = {argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)}
    if "vars" not in parameters:
        return set()
    code = "\n".join(map(ast.unparse, function.body))
    keys = _ONE_OF_VARS.findall(code)
    if any(method for *_, method in keys) or re.search(r"\bvars\b", _ONE_OF_VARS.sub("", code)):
        return None  # it is passed on, or read in a way that names no column
    return {"".join(groups) for groups in keys}
