"""The config's providers, and the app that each makes with a prompt."""

import json
import re
from dataclasses import dataclass, replace

from evalrunner.build.promptfoo import http
from evalrunner.build.promptfoo.entries import Entry
from evalrunner.build.promptfoo.models import model_app
from evalrunner.build.promptfoo.project import PROVIDER_SHIM, PYTHON_SHIM, Project, slug, unused
from evalrunner.build.promptfoo.prompts import Prompt
from evalrunner.build.promptfoo.secrets import without_secrets
from evalrunner.cases.problems import quoted
from evalrunner.records import Json

_KEYS = ("id", "label", "config", "transform", "prompts")
_WORD = re.compile(r"""[^\s"']+|"([^"]*)"|'([^']*)'""")
_ROLE_LINE = re.compile(r"(?m)^\s*(?:system|user|assistant):")
_INLINE_LENGTH = 200  # a longer prompt gets a file


@dataclass(frozen=True)
class Provider:
    name: str
    entry: Entry
    app: Json  # without a prompt. For a script, what its shim reads
    transforms: tuple[Entry, ...] = ()
    gives_data: bool = False  # promptfoo hands its JSON output to code as data, not text

    @property
    def is_model(self) -> bool:
        return self.app["type"] in ("claude", "openai")

    @property
    def is_script(self) -> bool:
        return bool(self.app["type"] == "script")

    @property
    def variables(self) -> frozenset[str]:
        return http.variables_of(self.app, self.entry) if self.app["type"] == "http" else frozenset()

    def takes(self, prompt: Prompt) -> bool:
        if not (only := self.entry["prompts"]).is_set:
            return True
        wanted = [item.expect(str) for item in only.items()]
        return any(re.match(re.escape(name).replace(r"\*", ".*") + "(:|$)", prompt.label) for name in wanted)


def read_providers(config: Entry, project: Project) -> list[Provider]:
    given = config["targets"] if config["targets"].is_set else config["providers"]
    if not given.value:
        given.refuse("the config has no `providers`", "name a promptfoo config, such as promptfooconfig.yaml")
    providers: list[Provider] = []
    for entry in given.loaded(project.folder):
        with project.findings.collecting():
            provider = read_provider(entry, project)
            providers.append(replace(provider, name=unused(provider.name, [other.name for other in providers])))
    return providers


def read_provider(entry: Entry, project: Project) -> Provider:
    if isinstance(entry.value, str):
        identifier, entry = entry, entry.holding({})
    elif len(entry.expect(dict)) == 1 and "id" not in entry.value:  # {openai:gpt-5: {config: ...}}
        (key,) = entry.value
        identifier, entry = entry.holding(key), entry[key]
    else:
        identifier = entry["id"]
    project.findings.leave_out_others(entry.fields(), _KEYS, "a provider's")
    provider = _provider(identifier, entry, project)
    return replace(
        provider,
        name=slug(entry["label"].expect(str, "")) or provider.name,
        transforms=(*provider.transforms, *entry["transform"].items()),
    )


def app_for(provider: Provider, prompt: Prompt, name: str, project: Project) -> Json:
    if provider.app["type"] == "http":
        return http.with_prompt(provider.app, provider.entry, prompt)
    if provider.is_script:
        file = f"providers/{slug(name)}.json"
        settings = {key: value for key, value in provider.app.items() if key != "type"} | {"prompt": prompt.template}
        project.files[file] = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        project.shim(PYTHON_SHIM)  # which the provider's imports
        return {"type": "command", "run": [project.python, project.shim(PROVIDER_SHIM), file], "output": "json"}
    if isinstance(prompt.template, str):
        if provider.app["type"] == "claude" and _ROLE_LINE.search(prompt.template):
            cause = "this prompt is sent as one message, though promptfoo starts a new one at `system:` or `user:`"
            project.findings.leave_out(prompt.entry, cause, "move the system prompt to the app's `system`")
        return provider.app | {"prompt": _text(prompt.template, prompt.name, project)}
    *system, user = (message["content"] for message in prompt.template)
    opening = {"system": _text(system[0], f"{prompt.name}.system", project)} if system else {}
    return provider.app | opening | {"prompt": _text(user, prompt.name, project)}


def _text(template: str, name: str, project: Project) -> str | Json:
    if len(template) <= _INLINE_LENGTH:
        return template
    project.files[f"prompts/{name}.md"] = template
    return {"file": f"prompts/{name}.md"}


def _provider(identifier: Entry, entry: Entry, project: Project) -> Provider:
    config = entry["config"]
    if config.is_file:
        config = config.opened(config.files(project.folder)[0])
    if app := model_app(identifier, config, project):
        answer_format = app.get("params", {}).get("response_format")
        has_schema = isinstance(answer_format, dict) and answer_format.get("type") == "json_schema"
        return Provider(app["model"], entry, app, gives_data=has_schema)
    if identifier.value.partition(":")[0] in ("http", "https"):
        app, transform = http.http_app(identifier, config, project)
        is_unread = not config["transformResponse"].is_set and not config["responseParser"].is_set
        return Provider("http", entry, app, (transform,) if transform else (), gives_data=is_unread)
    return _script(identifier, entry, config, project)


def _script(identifier: Entry, entry: Entry, config: Entry, project: Project) -> Provider:
    kind, _, rest = identifier.value.partition(":")
    script: Json = {"type": "script", "folder": project.from_out(project.folder)}
    if identifier.value == "echo":
        return Provider("echo", entry, script)
    if kind != "exec" and not (kind in ("python", "file") and re.search(r"\.py(:\w+)?$", rest)):
        shown = quoted(identifier.value.partition("?")[0])
        identifier.give_up(f"the provider {shown} has no counterpart", "call it from a `python` or `command` app")
    script["config"] = without_secrets(config, project) or {}
    if kind == "exec":
        return Provider("script", entry, script | {"command": _command(identifier.holding(rest), project)})
    path, function = identifier.holding(rest.removeprefix("//")).script(project.folder)
    return Provider(path.stem, entry, script | {"python": project.from_out(path), "function": function or "call_api"})


def _command(entry: Entry, project: Project) -> list[str]:
    words = [found[1] or found[2] or found[0] for found in _WORD.finditer(entry.value)]
    if not words:
        entry.refuse("`exec:` has no command after it")
    flags = ["", *(word if word.startswith("-") and "=" not in word else "" for word in words)]
    return [without_secrets(entry.holding(word), project, flag) for word, flag in zip(words, flags, strict=False)]
