"""The app, and its variants: named overrides by models by efforts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from evalrunner.cases.rows import quoted
from evalrunner.config.environment import expand_variables, read_env_file
from evalrunner.config.user_code import function_files
from evalrunner.documents import ConfigCursor
from evalrunner.documents.validation import Validator
from evalrunner.records import Json, Variant
from evalrunner.schema_files import schema
from evalrunner.templates import strings_in
from evalrunner.user_json import check_json_path

CHAT_APPS = ("claude", "openai")
_MERGED_BY_KEY = ("params", "env", "headers")
_NOT_SHARED_BY_PROVIDERS = ("base_url", "api_key_env", "platform", "params")
_NEEDS = {"python": ("function", "app.py:answer"), "command": ("run", "[./my-app]"), "http": ("url", "http://...")}


@dataclass(frozen=True)
class AppSettings:
    """`app` with one named override laid over it."""

    name: str | None
    spec: Json
    cursor: ConfigCursor  # its keys lead to wherever each was written


def read_apps(settings: Json, overrides: Json, cursor: ConfigCursor) -> list[AppSettings]:
    if "app" not in settings:
        return []
    _read_files(settings["app"], cursor.at("app"))
    if overrides:
        settings["app"] = _laid_over(settings["app"], overrides)
    named: dict[str | None, Json] = settings.get("variants") or {None: {}}
    apps = []
    for name, override in named.items():
        if name is not None:
            _read_files(override, cursor.at("variants", name))
            _check_params_carry_over(settings["app"], override, cursor.at("variants", name))
        app = _merged(name, _laid_over(settings["app"], override), override, overrides, cursor)
        _check(app)
        apps.append(app)
    return apps


def make_variants(apps: Sequence[AppSettings], settings: Json, cursor: ConfigCursor) -> list[Variant]:
    variants = []
    for app in apps:
        models, efforts = (
            [app.spec[key]] if key in app.spec else settings.get(f"{key}s") for key in ("model", "effort")
        )
        if app.spec["type"] in CHAT_APPS and not models and app.cursor.is_sound and cursor.at("models").is_sound:
            app.cursor.report(f"the {app.spec['type']} app has no model", "add `models: [NAME]`, or pass --model")
        for model, effort in product(models or [None], efforts or [None]):
            name = "/".join(filter(None, (app.name, model, effort))) or "default"
            variants.append(Variant(name, app.name, model, effort, app.spec))
    for key in ("model", "effort"):
        if settings.get(f"{key}s") and apps and all(key in app.spec for app in apps):
            cause = f"`{key}s` would be ignored, since the app or each variant names its own {key}"
            cursor.at(f"{key}s").report(cause, f"keep either `{key}s` or `{key}`")
    for name, count in Counter(variant.id for variant in variants).items():
        if count > 1 and cursor.at("models").is_sound and cursor.at("efforts").is_sound:
            cursor.at("variants").report(f"two variants have the id {quoted(name)}", "rename one of them")
    return variants


def _laid_over(app: Json, override: Json) -> Json:
    if override.get("type", app["type"]) != app["type"]:  # only Claude and OpenAI apps have keys in common
        shared = app["type"] in CHAT_APPS and override["type"] in CHAT_APPS
        app = {key: value for key, value in app.items() if shared and key not in _NOT_SHARED_BY_PROVIDERS}
    by_key = {key: app[key] | override[key] for key in _MERGED_BY_KEY if key in app and key in override}
    return app | override | by_key


def _check_params_carry_over(app: Json, override: Json, cursor: ConfigCursor) -> None:
    """Dropping a temperature in silence would make the comparison unfair."""
    kinds = {app["type"], override.get("type")}
    if kinds == set(CHAT_APPS) and app.get("params") and "params" not in override:
        cause = f"the {app['type']} app's `params` do not carry over to a variant of type {override['type']}"
        cursor.at("type").report(cause, "give the variant its own `params`, or `params: {}` for none")


def _merged(name: str | None, spec: Json, override: Json, overrides: Json, cursor: ConfigCursor) -> AppSettings:
    """Only now is it known which keys the variant's type of app takes."""

    def locate(*keys: str | int) -> str:
        is_own = name is not None and (len(keys) < 2 or keys[1] in override)
        return cursor.locate("variants", name, *keys[1:]) if is_own else cursor.locate("app", *keys[1:])

    root = schema("eval")
    validator = Validator(root, locate)
    spec = validator.conform(_laid_over(spec, overrides), None, root["$defs"]["app"], ("app",)) or spec
    is_sound = cursor.at("app").is_sound and (name is None or cursor.at("variants", name).is_sound)
    if is_sound:
        cursor.problems.extend(validator.problems)
    faulty = validator.faulty | (set() if is_sound else {("app",)})
    return AppSettings(name, spec, replace(cursor, locate=locate, keys=("app",), faulty=faulty))


def _read_files(app: Json, cursor: ConfigCursor) -> None:
    for key in ("system", "prompt"):
        cursor.read_text(app, key)
    if "function" in app:
        read_function(app, cursor)
    if "env_file" in app:
        app["env_file"] = cursor.at("env_file").path(app["env_file"])
        if app["env_file"] is None:  # already reported
            del app["env_file"]
    if "cwd" in app:
        app["cwd"] = cursor.at("cwd").collecting(set()).path(app["cwd"], "folder") or "."
    for n, tool in enumerate(app.get("tools", ())):
        if tool is not None:
            _read_tool(tool, cursor.at("tools", n))


def _read_tool(tool: Json, cursor: ConfigCursor) -> None:
    cursor.read_text(tool, "description")
    cursor.read_text(tool, "result")
    cursor.read_data(tool, "input_schema")
    if "function" in tool:
        read_function(tool, cursor)
        if "result" in tool:
            cursor.at("result").report("a tool has both `function` and `result`", "keep one of them")


def _check(app: AppSettings) -> None:
    spec, cursor = app.spec, app.cursor
    key, example = _NEEDS.get(spec["type"], ("type", ""))
    if key not in spec and cursor.is_sound:
        cursor.report(f'the {spec["type"]} app has no "{key}"', f"add `{key}: {example}`")
    names = Counter(tool.get("name") or tool.get("builtin") for tool in spec.get("tools", ()) if tool)
    for name in (name for name, count in names.items() if name and count > 1):
        cursor.at("tools").report(f"two tools are called {quoted(name)}", "rename one of them")
    _check_variables(spec, cursor)
    check_json_path(spec.get("answer", "$"), cursor.at("answer"), "$.text")
    if spec["type"] != "http":
        return
    if "url" in spec and not re.match(r"(?i)https?://|\$\{", spec["url"]):
        cursor.at("url").report("the url does not start with http:// or https://", "write the whole address")
    check_json_path(spec.get("output", "$"), cursor.at("output"), "$.choices[0].text")


def _check_variables(spec: Json, cursor: ConfigCursor) -> None:
    from_file: dict[str, str] = {}
    if spec.get("env_file"):
        with cursor.at("env_file").reporting():
            from_file = read_env_file(cursor.folder / spec["env_file"])
    for key in ("env", "url", "headers", "body"):
        for text in strings_in(spec.get(key)):
            with cursor.at(key).reporting():
                expand_variables(text, from_file)


def read_function(spec: Json, cursor: ConfigCursor) -> None:
    source, _, name = spec["function"].rpartition(":")
    if source.endswith(".py"):
        spec["function"] = f"{cursor.at('function').path(source) or source}:{name}"
    else:
        cursor.files.update(function_files(spec, cursor.folder))
