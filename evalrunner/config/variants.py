"""The app, and its variants: named overrides by models by efforts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from evalrunner.cases.problems import quoted
from evalrunner.config.conform import Conformer
from evalrunner.config.environment import expand_variables, read_env_file
from evalrunner.config.json_paths import check_json_path
from evalrunner.config.sites import Site
from evalrunner.config.templates import strings_in
from evalrunner.records import Json, Variant
from evalrunner.shipped import schema

CHAT_APPS = ("claude", "openai")
_MERGED_BY_KEY = ("params", "env", "headers")
_NOT_SHARED_BY_PROVIDERS = ("base_url", "api_key_env", "platform", "params")
_NEEDS = {"python": ("function", "app.py:answer"), "command": ("run", "[./my-app]"), "http": ("url", "http://...")}


@dataclass(frozen=True)
class App:
    """`app` with one named override laid over it."""

    name: str | None
    spec: Json
    site: Site  # its keys lead to wherever each was written


def read_apps(settings: Json, overrides: Json, site: Site) -> list[App]:
    if "app" not in settings:
        return []
    _read_files(settings["app"], site.at("app"))
    if overrides:
        settings["app"] = _laid_over(settings["app"], overrides)
    named: dict[str | None, Json] = settings.get("variants") or {None: {}}
    apps = []
    for name, override in named.items():
        if name is not None:
            _read_files(override, site.at("variants", name))
            _check_params_carry_over(settings["app"], override, site.at("variants", name))
        app = _merged(name, _laid_over(settings["app"], override), override, overrides, site)
        _check(app)
        apps.append(app)
    return apps


def make_variants(apps: Sequence[App], settings: Json, site: Site) -> list[Variant]:
    variants = []
    for app in apps:
        models, efforts = (
            [app.spec[key]] if key in app.spec else settings.get(f"{key}s") for key in ("model", "effort")
        )
        if app.spec["type"] in CHAT_APPS and not models and app.site.is_sound and site.at("models").is_sound:
            app.site.report(f"the {app.spec['type']} app has no model", "add `models: [NAME]`, or pass --model")
        for model, effort in product(models or [None], efforts or [None]):
            name = "/".join(filter(None, (app.name, model, effort))) or "default"
            variants.append(Variant(name, app.name, model, effort, app.spec))
    for key in ("model", "effort"):
        if settings.get(f"{key}s") and apps and all(key in app.spec for app in apps):
            cause = f"`{key}s` would be ignored, since the app or each variant names its own {key}"
            site.at(f"{key}s").report(cause, f"keep either `{key}s` or `{key}`")
    for name, count in Counter(variant.id for variant in variants).items():
        if count > 1 and site.at("models").is_sound and site.at("efforts").is_sound:
            site.at("variants").report(f"two variants have the id {quoted(name)}", "rename one of them")
    return variants


def _laid_over(app: Json, override: Json) -> Json:
    if override.get("type", app["type"]) != app["type"]:  # only Claude and OpenAI apps have keys in common
        shared = app["type"] in CHAT_APPS and override["type"] in CHAT_APPS
        app = {key: value for key, value in app.items() if shared and key not in _NOT_SHARED_BY_PROVIDERS}
    by_key = {key: app[key] | override[key] for key in _MERGED_BY_KEY if key in app and key in override}
    return app | override | by_key


def _check_params_carry_over(app: Json, override: Json, site: Site) -> None:
    """Dropping a temperature in silence would make the comparison unfair."""
    kinds = {app["type"], override.get("type")}
    if kinds == set(CHAT_APPS) and app.get("params") and "params" not in override:
        cause = f"the {app['type']} app's `params` do not carry over to a variant of type {override['type']}"
        site.at("type").report(cause, "give the variant its own `params`, or `params: {}` for none")


def _merged(name: str | None, spec: Json, override: Json, overrides: Json, site: Site) -> App:
    """Only now is it known which keys the variant's type of app takes."""

    def locate(*keys: str | int) -> str:
        is_own = name is not None and (len(keys) < 2 or keys[1] in override)
        return site.locate("variants", name, *keys[1:]) if is_own else site.locate("app", *keys[1:])

    root = schema("eval")
    conformer = Conformer(root, locate)
    spec = conformer.conform(_laid_over(spec, overrides), None, root["$defs"]["app"], ("app",)) or spec
    is_sound = site.at("app").is_sound and (name is None or site.at("variants", name).is_sound)
    if is_sound:
        site.problems.extend(conformer.problems)
    faulty = conformer.faulty | (set() if is_sound else {("app",)})
    return App(name, spec, replace(site, locate=locate, keys=("app",), faulty=faulty))


def _read_files(app: Json, site: Site) -> None:
    for key in ("system", "prompt"):
        site.read_text(app, key)
    if "function" in app:
        site.function(app)
    if "env_file" in app:
        app["env_file"] = site.at("env_file").path(app["env_file"])
        if app["env_file"] is None:  # already reported
            del app["env_file"]
    if "cwd" in app:
        app["cwd"] = site.at("cwd").collecting(set()).path(app["cwd"], "folder") or "."
    for n, tool in enumerate(app.get("tools", ())):
        if tool is not None:
            _read_tool(tool, site.at("tools", n))


def _read_tool(tool: Json, site: Site) -> None:
    site.read_text(tool, "description")
    site.read_text(tool, "result")
    site.read_data(tool, "input_schema")
    if "function" in tool:
        site.function(tool)
        if "result" in tool:
            site.at("result").report("a tool has both `function` and `result`", "keep one of them")


def _check(app: App) -> None:
    spec, site = app.spec, app.site
    key, example = _NEEDS.get(spec["type"], ("type", ""))
    if key not in spec and site.is_sound:
        site.report(f'the {spec["type"]} app has no "{key}"', f"add `{key}: {example}`")
    names = Counter(tool.get("name") or tool.get("builtin") for tool in spec.get("tools", ()) if tool)
    for name in (name for name, count in names.items() if name and count > 1):
        site.at("tools").report(f"two tools are called {quoted(name)}", "rename one of them")
    _check_variables(spec, site)
    check_json_path(spec.get("answer", "$"), site.at("answer"), "$.text")
    if spec["type"] != "http":
        return
    if "url" in spec and not re.match(r"(?i)https?://|\$\{", spec["url"]):
        site.at("url").report("the url does not start with http:// or https://", "write the whole address")
    check_json_path(spec.get("output", "$"), site.at("output"), "$.choices[0].text")


def _check_variables(spec: Json, site: Site) -> None:
    from_file: dict[str, str] = {}
    if spec.get("env_file"):
        with site.at("env_file").reporting():
            from_file = read_env_file(site.folder / spec["env_file"])
    for key in ("env", "url", "headers", "body"):
        for text in strings_in(spec.get(key)):
            with site.at(key).reporting():
                expand_variables(text, from_file)
