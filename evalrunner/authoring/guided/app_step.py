"""Step 1: what the app does, and how to call it."""

import json
import os
import shlex
from functools import partial
from pathlib import Path

from evalrunner.apps import APPS
from evalrunner.authoring.guided.session import Dialogue, Session, existing, one_of, option, refusal
from evalrunner.cases import read_rows
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json

_KINDS = {
    "claude": ("a prompt on Claude", ("model", "system", "tools")),
    "openai": ("a prompt on an OpenAI-compatible server", ("model", "system", "tools", "call", "key_env")),
    "python": ("a Python function", ("model", "call", "answer_path")),
    "command": ("a program that reads stdin", ("model", "call", "answer_path")),
    "http": ("a web service", ("model", "call", "body", "answer_path", "key_env")),
    "recorded": ("not at all: grade the answers in your logs", ("answer_path",)),
}


def describe_app(session: Session) -> None:
    talk, progress = session.talk, session.progress
    talk.heading(1, "The app")
    progress.about = session.redact(talk.answer("about", "In a sentence, what does the app do?"))
    if talk.can_ask and not talk.given("app"):
        talk.say("\n".join(f"  {kind:<9} {meaning}" for kind, (meaning, _) in _KINDS.items()))
    kind = talk.answer("app", "How is it called?", parse=one_of(list(_KINDS)))
    for flag in sorted({flag for _, flags in _KINDS.values() for flag in flags}.difference(_KINDS[kind][1])):
        if talk.given(flag):
            raise InputError(Problem(option(flag), f"an app of type {kind} does not use this option", "remove it"))
    progress.models = list(talk.given("model") or ())
    if APPS[kind].is_model and not progress.models:
        named = talk.answer(
            "model", "Which models? Separate them with spaces", "claude-sonnet-5-6" if kind == "claude" else None
        )
        progress.models = named.replace(",", " ").split()
    progress.app = {"type": kind} | _how_to_call(session, kind)
    if kind != "http" and (path := talk.given("answer_path")):
        progress.app["answer"] = path if path.startswith("$") else f"$.{path}"
    talk.say(f"App: {' '.join([kind, *progress.models])}")


def _how_to_call(session: Session, kind: str) -> Json:
    talk = session.talk
    match kind:
        case "claude" | "openai":
            return _prompted(session, kind)
        case "python":
            function = talk.answer("call", "Which function, as FILE.py:NAME?", parse=partial(_function, session))
            return {"function": function, "cwd": session.relative(".")}
        case "command":
            return {"run": talk.answer("call", "Which command line?", parse=_argv), "cwd": session.relative(".")}
        case "http":
            return _service(talk)
    return {}


def _service(talk: Dialogue) -> Json:
    app = {
        "url": talk.answer("call", "Which URL?", parse=_url),
        "body": talk.answer("body", "The request's JSON body", '{"input": "{{ input }}"}', _json),
    }
    if output := talk.answer("answer_path", "The JSON path of the answer (Enter: the whole response)", ""):
        app["output"] = output
    if variable := _ask_key_variable(talk):
        app["headers"] = {"Authorization": f"Bearer ${{{variable}}}"}
    return app


def key_variable(name: str) -> str:
    if name and name not in os.environ:  # which also keeps a pasted key out of the files
        raise refusal("no environment variable has that name", "give the variable's name, not the key, and set it")
    return name


def _ask_key_variable(talk: Dialogue) -> str:
    return str(talk.answer("key_env", "The environment variable with its key (Enter: it needs none)", "", key_variable))


def _prompted(session: Session, kind: str) -> Json:
    talk, app = session.talk, {}
    if kind == "openai" and (url := talk.answer("call", "The server's base URL (Enter: OpenAI's)", "", _optional_url)):
        app["base_url"] = url
    if (app or talk.given("key_env")) and (variable := _ask_key_variable(talk)):
        app["api_key_env"] = variable
    question = "The file with its system prompt (Enter: none yet)"
    if system := talk.answer("system", question, "", lambda text: text and existing(text)):
        app["system"] = {"file": session.relative(system)}
    question = "The file with its tools' definitions (Enter: none)"
    if tools := talk.answer("tools", question, "", lambda text: text and _tools(existing(text))):
        app["tools"] = tools
    return app


def _tools(path: Path) -> list[Json]:
    """With no handler, a call is the app's answer."""
    tools = []
    for row in read_rows(path):
        tool = row.values.get("function", row.values)
        if not (isinstance(tool, dict) and "name" in tool):
            raise InputError(Problem(row.place, "this tool has no name", "give the definitions that the API gets"))
        schema = tool.get("input_schema") or tool.get("parameters") or {"type": "object", "properties": {}}
        tools.append(
            {"name": tool["name"], "description": tool.get("description") or tool["name"], "input_schema": schema}
        )
    return tools


def _function(session: Session, text: str) -> str:
    source, _, name = text.rpartition(":")
    if not source or not name:
        raise refusal(f'"{text}" does not name a function', "write it like app.py:answer")
    return f"{session.relative(existing(source))}:{name}" if source.endswith(".py") else text


def _argv(text: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise refusal(f"the command line cannot be read: {error}") from error
    if not words:
        raise refusal("the command line is empty")
    return words


def _url(text: str) -> str:
    if not text.startswith(("http://", "https://", "${")):
        raise refusal(f'"{text}" is not a URL', "start it with http:// or https://")
    return text


def _optional_url(text: str) -> str:
    return text and _url(text)


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise refusal(f"the body is not JSON: {error}") from error
