"""Prompts by providers, as `app`, `models` and `variants`."""

from collections.abc import Sequence

from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.prompts import Prompt
from evalrunner.build.promptfoo.providers import Provider, app_for
from evalrunner.records import Json


def graded_alike(providers: Sequence[Provider], project: Project) -> list[Provider]:
    """Graders cannot tell variants apart, so all must transform their output as the first does."""

    def codes(provider: Provider) -> list[object]:
        return [transform.value for transform in provider.transforms]

    for provider in providers:
        if codes(provider) != codes(providers[0]):
            cause = "this provider is left out: its output is not transformed as the first provider's is"
            project.findings.leave_out(provider.entry, cause, "import it from a config of its own")
    return [provider for provider in providers if codes(provider) == codes(providers[0])]


def app_settings(prompts: Sequence[Prompt], providers: Sequence[Provider], project: Project) -> Json:
    """Empty if no provider can take any prompt."""
    models = _only_models_differ(providers)
    apps = {}
    for provider in providers[:1] if models else providers:
        is_named = not models and len(providers) > 1
        for prompt in filter(provider.takes, prompts):
            parts = [prompt.name] * (len(prompts) > 1) + [provider.name] * is_named
            with project.findings.collecting():
                name = "-".join(parts) or provider.name
                app = app_for(provider, prompt, name, project)
                apps[name] = {key: value for key, value in app.items() if key != "model" or not models}
        if not any(map(provider.takes, prompts)):
            project.findings.leave_out(provider.entry, "this provider is left out: none of its `prompts` is known")
    return _factored(apps) | ({"models": models} if models else {}) if apps else {}


def _only_models_differ(providers: Sequence[Provider]) -> list[str]:
    """The models, if that is so."""
    models = [provider.app.get("model", "") for provider in providers]
    rests = [(provider.app | {"model": ""}, provider.entry["prompts"].value) for provider in providers]
    return models if all(models) and len(set(models)) == len(models) and rests.count(rests[0]) == len(rests) else []


def _factored(apps: dict[str, Json]) -> Json:
    """What all apps of the first one's type have in common is written once."""
    first = next(iter(apps.values()))
    if len(apps) == 1:
        return {"app": first}
    family = ("claude", "openai") if first["type"] in ("claude", "openai") else (first["type"],)
    kin = [app for app in apps.values() if app["type"] in family]
    shared = {"type": first["type"]} | {
        key: value for key, value in first.items() if all(app.get(key) == value for app in kin)
    }

    def own(app: Json) -> Json:
        inherits = app["type"] == first["type"]
        return {key: value for key, value in app.items() if not inherits or shared.get(key) != value}

    return {"app": shared, "variants": {name: own(app) for name, app in apps.items()}}
