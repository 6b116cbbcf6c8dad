"""The app and its variants: each named override, with each model and each effort."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from evalrunner.apps import APPS, AppOptions, options_of
from evalrunner.apps.sending import Template, read_templates
from evalrunner.cases.rows import quoted
from evalrunner.documents import ConfigCursor
from evalrunner.documents.validation import Validator
from evalrunner.records import Json, Variant
from evalrunner.schema_files import schema
from evalrunner.settings import Settings

_MERGED_BY_KEY = ("params", "args", "env", "headers")
_NOT_SHARED_BY_PROVIDERS = ("base_url", "api_key_env", "platform", "api", "params")


@dataclass(frozen=True)
class LoadedApp:
    """`app` with one named override applied."""

    name: str | None
    spec: Json
    options: AppOptions
    templates: Sequence[Template]
    cursor: ConfigCursor  # it finds each key where it was written: in `app`, or in the override


def read_app_files(data: Json, overrides: Json, cursor: ConfigCursor) -> None:
    """Read the files that `app` and `variants` name, and apply `overrides` to `app`."""
    if "app" not in data:
        return
    has_own_cwd = "cwd" in data["app"]
    APPS[data["app"]["type"]].read_files(data["app"], cursor.at("app"))
    if overrides:
        data["app"] = _overridden(data["app"], overrides)
    for name, override in data.get("variants", {}).items():
        had_cwd = "cwd" in override
        APPS[override.get("type", data["app"]["type"])].read_files(override, cursor.at("variants", name))
        if has_own_cwd and not had_cwd and override.get("type") in (None, data["app"]["type"]):
            override.pop("cwd", None)
        elif not has_own_cwd and "cwd" in data["app"] and override.keys() & {"run", "function"}:
            override.setdefault("cwd", ".")  # the app's code is named in a base, and this variant's is not
        _check_params_carry_over(data["app"], override, cursor.at("variants", name))


def load_apps(settings: Settings, overrides: Json, cursor: ConfigCursor) -> list[LoadedApp]:
    if not settings.app:  # it is reported already
        return []
    named: list[tuple[str | None, Json]] = list(settings.variants.items()) if settings.variants else [(None, {})]
    apps = [_load_app(name, settings.app, override, overrides, cursor) for name, override in named]
    for app in apps:
        if (needed := app.options.needed) and needed[0] not in app.spec and app.cursor.is_sound:
            key, example = needed
            app.cursor.report(f'the {app.options.type} app has no "{key}"', f"add `{key}: {example}`")
        app.options.check_options(app.cursor)
    return apps


def make_variants(apps: Sequence[LoadedApp], settings: Settings, cursor: ConfigCursor) -> list[Variant]:
    variants = []
    for app in apps:
        options = app.options
        models: Sequence[str | None] = [options.model] if options.model else settings.models or ()
        efforts: Sequence[str | None] = [options.effort] if options.effort else settings.efforts or ()
        if options.is_model and not models and app.cursor.is_sound and cursor.at("models").is_sound:
            app.cursor.report(f"the {options.type} app has no model", "add `models: [NAME]`, or pass --model")
        for model, effort in product(models or [None], efforts or [None]):
            name = "/".join(filter(None, (app.name, model, effort))) or "default"
            variants.append(Variant(name, app.name, model, effort, app.spec))
    for key, listed in (("effort", settings.efforts), ("model", settings.models)):
        if listed and apps and all(key in app.spec for app in apps):
            cause = f"`{key}s` would be ignored, since the app or each variant names its own {key}"
            cursor.at(f"{key}s").report(cause, f"keep either `{key}s` or `{key}`")
        for app in (app for app in apps if app.cursor.is_sound):
            _check_it_arrives(key, app, cursor.at(f"{key}s"), is_listed=bool(listed))
    for name, count in Counter(variant.id for variant in variants).items():
        if count > 1 and cursor.at("models").is_sound and cursor.at("efforts").is_sound:
            cursor.at("variants").report(f"two variants have the id {quoted(name)}", "rename one of them")
    return variants


def _are_two_providers(app: Json, override: Json) -> bool:
    kinds = {app["type"], (app | override)["type"]}
    return len(kinds) == 2 and all(APPS[kind].is_model for kind in kinds)


def _overridden(app: Json, override: Json) -> Json:
    """An override of another type inherits nothing, unless both types are models."""
    if _are_two_providers(app, override):
        app = {key: value for key, value in app.items() if key not in _NOT_SHARED_BY_PROVIDERS}
    elif override.get("type", app["type"]) != app["type"]:
        app = {}
    by_key = {key: app[key] | override[key] for key in _MERGED_BY_KEY if key in app and key in override}
    return app | override | by_key


def _check_params_carry_over(app: Json, override: Json, cursor: ConfigCursor) -> None:
    """Silently dropping a parameter such as temperature would make the comparison unfair."""
    if _are_two_providers(app, override) and app.get("params") and "params" not in override:
        cause = f"the {app['type']} app's `params` do not carry over to a variant of type {override['type']}"
        cursor.at("type").report(cause, "give the variant its own `params`, or `params: {}` for none")


def _load_app(name: str | None, app: Json, override: Json, overrides: Json, cursor: ConfigCursor) -> LoadedApp:
    """The merged app is validated again, since the keys that a variant may have depend on its type."""

    def locate(*keys: str | int) -> str:
        is_own = name is not None and (len(keys) < 2 or keys[1] in override)
        return cursor.locate("variants", name, *keys[1:]) if is_own else cursor.locate("app", *keys[1:])

    root, merged = schema("eval"), _overridden(app, override)
    validator = Validator(root, locate)
    spec = validator.conform(_overridden(merged, overrides), None, root["$defs"]["app"], ("app",)) or merged
    is_sound = cursor.at("app").is_sound and (name is None or cursor.at("variants", name).is_sound)
    if is_sound:
        cursor.problems.extend(validator.problems)
    faulty = validator.faulty | (set() if is_sound else {("app",)})
    own, options = replace(cursor, locate=locate, keys=("app",), faulty=faulty), options_of(spec)
    templates = [
        template
        for key in options.template_keys
        for template in read_templates(spec.get(key), own.at(key), options.run_values)
    ]
    return LoadedApp(name, spec, options, options.check_templates(templates), own)


def _check_it_arrives(key: str, app: LoadedApp, at_list: ConfigCursor, *, is_listed: bool) -> None:
    """Reports a model or an effort that the app would ignore. `at_list` is at `models` or `efforts`."""
    in_template = any(key in template.given for template in app.templates)
    if key in app.spec or is_listed:
        if refusal := app.options.refuses(key, in_template=in_template):
            (app.cursor.at(key) if key in app.spec else at_list).report(*refusal)
    elif in_template and at_list.is_sound:
        app.cursor.report(f"the app uses {{{{ {key} }}}}, but none is set", f"add `{key}s: [NAME]`")
