"""promptfoo's HTTP provider as an `http` app."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from evalrunner.build.promptfoo.entries import DATA_FILES, Entry
from evalrunner.build.promptfoo.nunjucks import TAG, as_template, js_text, names
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.prompts import Prompt
from evalrunner.build.promptfoo.secrets import KEY_VARIABLE, without_secrets
from evalrunner.config.templates import strings_in
from evalrunner.records import Json
from evalrunner.store import map_text

_SETTINGS = ("url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser", "maxRetries")
_ESSENTIAL = ("request", "transformRequest", "auth", "signatureAuth", "multipart", "tls")
_PATH = re.compile(r"(?:\(?json(?:, *\w+)*\)? *=> *)?json((?:\??\.(?!length\b)[A-Za-z_]\w*|\[\d+\]|\['[\w -]+'\])*);?")
_FUNCTION = re.compile(r"(?:async\s+)?(?:\(.*?\)\s*=>|function\s*\(.*?\))")
_PROMPT = re.compile(r"\{\{\s*prompt\s*\}\}")
_NAME = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def http_app(identifier: Entry, config: Entry, project: Project) -> tuple[Json, Entry | None]:
    """The app with promptfoo's templates still in it, and the transform of its response if no JSON path can do it."""
    for key in _ESSENTIAL:
        if config[key].is_set:
            config[key].give_up(f"an HTTP provider with `{key}` is not converted", "call it from a `python` app")
    project.findings.leave_out_others(config.fields(), _SETTINGS, "the provider's setting")
    url = config["url"] if config["url"].is_set or "://" not in identifier.value else identifier
    if not url.expect(str):
        url.refuse("`url` is empty")
    query = {
        key: js_text(without_secrets(entry, project, key)) for key, entry in config["queryParams"].fields().items()
    }
    app = {
        "type": "http",
        "url": _with_query(without_secrets(url, project), query),
        "method": config["method"].expect(str, "POST" if config["body"].is_set else "GET").upper(),
        "headers": {
            key: js_text(without_secrets(item, project, key)) for key, item in config["headers"].fields().items()
        },
        "body": without_secrets(_body(config["body"], project), project),
    }
    app = {key: value for key, value in app.items() if value or (key == "body" and config["body"].is_set)}
    app = map_text(_keys_from_environment, app)
    reader = config["transformResponse"] if config["transformResponse"].is_set else config["responseParser"]
    code = reader.expect(str, "text").strip()
    if path := _PATH.fullmatch(code):
        return app | {"output": "$" + path[1].replace("?.", ".")}, None
    return app, None if code == "text" else _as_transform(reader)


def variables_of(app: Json, entry: Entry) -> frozenset[str]:
    return frozenset().union(*(names(entry.holding(text)) for text in strings_in(app))) - {"prompt"}


def with_prompt(app: Json, entry: Entry, prompt: Prompt) -> Json:
    """The app in evalrunner's templates, with the prompt's own in place of `{{ prompt }}`."""

    def converted(text: str, in_url: bool = False) -> Any:
        uses_prompt = "prompt" in names(entry.holding(text))
        text = as_template(entry.holding(text), lambda name: name if name == "prompt" else f"input.{name}")
        if not uses_prompt:
            return text
        if _PROMPT.fullmatch(text):
            return prompt.template
        if not isinstance(prompt.template, str):
            entry.give_up(f"the messages of {prompt.name} can be sent only as a whole field of the body")
        template = _quoted(prompt.template) if in_url else prompt.template
        if "prompt" in names(entry.holding(_PROMPT.sub("", text))):
            return "{% set prompt %}" + template + "{% endset %}" + text
        return _PROMPT.sub(lambda _: template, text)

    url = re.sub(r"\s*\|\s*urlencode\b", "", app["url"])  # the app does that to every value in its address
    return {key: map_text(converted, [value])[0] for key, value in app.items()} | {"url": converted(url, in_url=True)}


def _body(body: Entry, project: Project) -> Entry:
    if body.is_file:
        if not body.value.endswith(DATA_FILES):
            body.give_up("a body is read only from a JSON or YAML file")
        return body.opened(body.files(project.folder)[0])
    if isinstance(body.value, str):
        with suppress(ValueError, RecursionError):  # as data, a quote in a variable cannot break it
            return body.holding(json.loads(re.sub(r'(?<!")\{\{\s*(\w+)\s*\|\s*dump\s*\}\}', r'"{{ \1 }}"', body.value)))
    return body


def _keys_from_environment(text: str) -> str:
    return _NAME.sub(lambda name: "${" + name[1].upper() + "}" if KEY_VARIABLE.search(name[1]) else name[0], text)


def _with_query(url: str, query: dict[str, str]) -> str:
    pairs = "&".join(f"{quote(key)}={_quoted(value)}" for key, value in query.items())
    return url + ("&" if "?" in url else "?") + pairs if pairs else url


def _quoted(template: str) -> str:
    return "".join(part if n % 2 else quote(part, safe="${}") for n, part in enumerate(TAG.split(template)))


def _as_transform(reader: Entry) -> Entry:
    code = reader.value.strip().removesuffix(";")
    if reader.is_file or re.search(r"\bcontext\s*[.?\[]", code):
        reader.give_up("a response is read only by inline code over `json` and `text`", "call it from a `python` app")
    call = f"({code})(json, text)" if _FUNCTION.match(code) else code
    lines = (
        "const text = output; let json; try { json = JSON.parse(text); } catch {}",
        f"const read = await ({call});",
        "if (read?.error) throw new Error(read.error);",
        "return read?.output ?? read;",
    )
    return reader.holding("\n".join(lines))
