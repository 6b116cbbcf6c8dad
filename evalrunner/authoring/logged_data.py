"""What a case keeps of logged data: the turns that can be sent to an app again, and the columns that something reads.

Other columns are left out, since they may hold personal data.
"""

import ast
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from evalrunner.apps import options_of
from evalrunner.cases import is_conversation, json_in, message_text, to_anthropic, tool_calls
from evalrunner.cases.messages import user_turns
from evalrunner.cases.rows import column_key
from evalrunner.graders.extract import THINKING_BLOCKS
from evalrunner.records import Json, as_text
from evalrunner.templates import TemplateError, strings_in, template_names


def logged_messages(cell: Any) -> list[Json] | None:
    """The cell's messages in Anthropic's format, if it holds any: as a list, under `messages`, or as JSON text."""
    cell = json_in(cell)
    if isinstance(cell, dict):
        cell = cell.get("messages")
    return to_anthropic(cell) if is_conversation(cell) else None


def takes_tools(app: Json) -> bool:
    return not options_of(app).is_model or bool(app.get("tools"))


def reply_points(messages: list[Json], *, with_tools: bool) -> list[int]:
    """The user's turns that were answered. For an app with no tools, only those before the first tool call."""
    turns = user_turns(messages)
    answered = [n for n in turns if n + 1 < len(messages) and messages[n + 1]["role"] == "assistant"]
    return [n for n in answered if with_tools or not tool_calls(messages[: n + 2])] or turns[:1]


def history(messages: list[Json], last: int, *, with_system: bool) -> list[Json]:
    """The messages up to `last`, without thinking. Its signature is not valid for another model or history."""
    kept = []
    for message in messages[: last + 1]:
        content = message["content"]
        if isinstance(content, list):
            content = [block for block in content if block.get("type") not in THINKING_BLOCKS]
        if content and (with_system or message["role"] != "system"):
            kept.append({"role": message["role"], "content": content})
    return kept


def replayed(messages: list[Json], app: Json, pick: Callable[[list[int]], int]) -> list[Json]:
    """The history that the app is to answer. `pick` chooses among the user's turns that were answered in the log."""
    if messages[-1]["role"] == "user" and not tool_calls(messages):  # it is a history already
        last = user_turns(messages)[-1]
    else:
        last = pick(reply_points(messages, with_tools=takes_tools(app)))
    return history(messages, last, with_system=not app.get("system"))


def input_text(given: Any) -> str:
    """An input as one text: of a conversation, all that the user said."""
    if is_conversation(given):
        messages = to_anthropic(given)
        return " / ".join(message_text(messages[n]) for n in user_turns(messages))
    return as_text(given)


_ONE_OF_VARS = re.compile(r"""\bvars(?:\[["']([^"']+)["']\]|\.get\(["']([^"']+)["']|\.(?!items|keys|values)(\w+))""")


def used_columns(columns: Sequence[str], apps: Sequence[Json], folder: Path, graders: Sequence[Json] = ()) -> list[str]:
    """The columns that apps or graders read, or all if that is unknown. `apps` must have their files read in."""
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
