"""The config's providers as apps: an HTTP service, a model behind Anthropic's API or one like OpenAI's, or a script."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlsplit

from evalrunner.cases.rows import quoted
from evalrunner.documents.validation import TODO
from evalrunner.errors import Problem
from evalrunner.llm import Endpoint
from evalrunner.llm.models import setting_problems
from evalrunner.promptfoo.conversion import (
    DATA_FILES,
    FROM_ENVIRONMENT,
    KEY_VARIABLE,
    PROVIDER_SHIM,
    PYTHON_SHIM,
    Conversion,
    Entry,
    Unconvertible,
    non_empty,
    slug,
    unused,
    variable_for,
    without_secrets,
)
from evalrunner.promptfoo.prompts import TAG, Prompt, as_template, js_text, names
from evalrunner.records import Json
from evalrunner.store import map_text
from evalrunner.templates import strings_in

_SETTINGS = ("url", "method", "headers", "body", "queryParams", "transformResponse", "responseParser", "maxRetries")
_ESSENTIAL = ("request", "transformRequest", "auth", "signatureAuth", "multipart", "tls")
_PATH = re.compile(r"(?:\(?json(?:, *\w+)*\)? *=> *)?json((?:\??\.(?!length\b)[A-Za-z_]\w*|\[\d+\]|\['[\w -]+'\])*);?")
_FUNCTION = re.compile(r"(?:async\s+)?(?:\(.*?\)\s*=>|function\s*\(.*?\))")
_PROMPT = re.compile(r"\{\{\s*prompt\s*\}\}")
_NAME = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def http_app(identifier: Entry, config: Entry, conversion: Conversion) -> tuple[Json, Entry | None]:
    """The app with promptfoo's templates still in it, and the transform of its response if no JSON path can do it."""
    for key in _ESSENTIAL:
        if config[key].is_set:
            config[key].give_up(f"an HTTP provider with `{key}` is not converted", "call it from a `python` app")
    conversion.findings.leave_out_others(config.fields(), _SETTINGS, "the provider's setting")
    conversion.findings.pass_over(config.fields(), ("maxRetries",))
    url = config["url"] if config["url"].is_set or "://" not in identifier.value else identifier
    if not url.expect(str):
        url.refuse("`url` is empty")
    query = {
        key: js_text(without_secrets(entry, conversion, key)) for key, entry in config["queryParams"].fields().items()
    }
    app = {
        "type": "http",
        "url": _with_query(without_secrets(url, conversion), query),
        "method": config["method"].expect(str, "POST" if config["body"].is_set else "GET").upper(),
        "headers": {
            key: js_text(without_secrets(item, conversion, key)) for key, item in config["headers"].fields().items()
        },
        "body": without_secrets(_body(config["body"], conversion), conversion),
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


def _body(body: Entry, conversion: Conversion) -> Entry:
    if body.is_file:
        if not body.value.endswith(DATA_FILES):
            body.give_up("a body is read only from a JSON or YAML file")
        return body.opened_from(conversion.folder)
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


_SERVICES = {  # that speak OpenAI's protocol: their address, and the variable that holds their key
    "azure": ("", "AZURE_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "google": ("https://generativelanguage.googleapis.com/v1beta/openai", "GOOGLE_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "ollama": ("http://localhost:11434/v1", ""),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
_ID = re.compile(
    rf"(anthropic|openai|{'|'.join(_SERVICES)})(?:(?<=azure)openai)?:(?:(messages|chat|responses|embeddings?)(?::|$))?+"
    r"(?!(?:image|audio|video|assistant|realtime|live|voice|moderation|transcription|completion|decisions|chatkit"
    r"|agents[\w-]*|foundry-agent|codex[\w-]*|claude-agent-sdk|claude-code)(?::|$))(.*)"
)
_CLOUD_ID = re.compile(r"(bedrock|vertex):(?:(converse|completion|messages|chat):)?((?:[\w-]+\.)*claude-.+|arn:.+)")
_CLOUD_VARIABLES = {  # evalrunner reads these settings from the environment
    "bedrock": {"region": "AWS_REGION", "profile": "AWS_PROFILE"},
    "vertex": {"region": "CLOUD_ML_REGION", "projectId": "ANTHROPIC_VERTEX_PROJECT_ID"},
}
_REASONING_MODEL = re.compile(r"(?i)(?:^|[-/:])(?:o[134]|gpt-[56])")
_AZURE_CHAT_VERSION, _AZURE_RESPONSES_VERSION = "2024-12-01-preview", "preview"  # promptfoo's
_PARAMS = {
    "claude": ("temperature", "top_p", "top_k", "stop_sequences", "thinking", "metadata", "service_tier"),
    "openai": (
        *("temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty", "response_format"),
        *("verbosity", "service_tier", "metadata", "user"),
    ),
}
_MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")
_EFFORT = ("effort", "reasoning_effort")
_OTHERS = ("model", "apiKey", "apiKeyEnvar", "apiKeyRequired", "apiBaseUrl", "apiHost", "apiVersion", "omitDefaults")
_HARMLESS = ("showThinking", "stream", "isReasoningModel", "o1", "anthropic_version", "inferenceModelType")
_BODIES = ("passthrough", "extra_body")
_LOCAL = ("localhost", "127.0.0.1", "::1")


def model_app(identifier: Entry, config: Entry, conversion: Conversion, embeds: bool = False) -> Json | None:
    """The app without its prompt, if the provider is a model that chats or, with `embeds`, one that embeds."""
    found = _ID.fullmatch(identifier.expect(str)) or _CLOUD_ID.fullmatch(identifier.value)
    if not found or (api := found[2] or "").startswith("embedding") != embeds:
        return None
    service, model = found[1], found[3] or config["model"].expect(str, "")
    if service == "bedrock" and "claude" not in model + config["inferenceModelType"].expect(str, ""):
        return None  # the ARN of another maker's model
    if not model or "{{" in model:
        identifier.give_up("the model's name is missing or is a template", "write the name itself")
    kind = "claude" if service in ("anthropic", *_CLOUD_VARIABLES) else "openai"
    locate = _platform if service in _CLOUD_VARIABLES else _endpoint
    app: Json = {"type": kind, "model": model} | locate(service, api, model, config, conversion)
    if kind == "openai" and (api == "responses" or (api == "chat" and "base_url" not in app)):
        app["api"] = api
    settings = config.fields()
    if isinstance(config["reasoning"].value, dict):
        settings |= {f"reasoning_{key}": entry for key, entry in settings.pop("reasoning").fields().items()}
    if api == "responses" and "instructions" in settings:
        app["system"] = _without_tags(settings.pop("instructions"))
    for key, entry in settings.items():
        if key in _MAX_TOKENS:
            app["max_tokens"] = entry.expect(int)
        elif key in _EFFORT:
            app["effort"] = entry.expect(str)
    if service in ("openai", "azure") and "temperature" in settings and _reasons(app, config):
        cause = "`temperature` is not sent to a reasoning model, as in promptfoo"
        conversion.findings.note(settings.pop("temperature"), cause)
    known = (*_PARAMS[kind], *_MAX_TOKENS, *_EFFORT, *_CLOUD_VARIABLES.get(service, _OTHERS), *_HARMLESS, *_BODIES)
    conversion.findings.leave_out_others(settings, known, "the provider's setting")
    conversion.findings.pass_over(settings, _HARMLESS)
    params = dict(_params(kind, model, settings, conversion))
    if service in ("openai", "azure") and not (embeds or _reasons(app, config) or config["omitDefaults"].value):
        params.setdefault("temperature", 0)  # promptfoo's default; the API's is 1
    return app | non_empty(params=params)


def _reasons(app: Json, config: Entry) -> bool:
    if "gpt-6" in app["model"] and app.get("effort") == "none":
        return False
    return bool(config["isReasoningModel"].value or config["o1"].value or _REASONING_MODEL.search(app["model"]))


def _params(kind: str, model: str, settings: dict[str, Entry], conversion: Conversion) -> Iterator[tuple[str, object]]:
    given = {key: entry for key, entry in settings.items() if key in _PARAMS[kind]}
    for body in filter(None, map(settings.get, _BODIES)):
        given |= body.fields()
    for key, entry in given.items():
        if entry.is_file and entry.value.endswith(DATA_FILES):
            entry = entry.opened_from(conversion.folder)
        causes = list(setting_problems(Endpoint(kind), model, None, {key: entry.value}))
        if kind == "claude" and key in ("temperature", "top_p", "top_k"):  # also for models that we do not know
            conversion.findings.leave_out(entry, f"`{key}` is not sent: the Claude API now rejects it")
        elif causes:
            conversion.findings.leave_out(entry, f"`{key}` is not sent: {causes[0]}")
        elif key == "response_format":
            yield key, _answer_format(entry.data())
        elif without_secrets(entry, conversion, key) == entry.data():
            yield key, entry.data()
        else:
            conversion.findings.leave_out(
                entry, f"`{key}` is not sent: `params` cannot take a value from the environment"
            )


def _without_tags(entry: Entry) -> str:
    if entry.is_file or re.search(r"\{[{%#]", entry.expect(str)):
        entry.give_up("`instructions` are converted only as plain text", "write them as the app's `system`")
    return str(entry.value)


def _answer_format(given: Any) -> Any:
    """For the Responses API, promptfoo also takes a schema that is not wrapped in `json_schema`."""
    if not isinstance(given, dict) or "schema" not in given:
        return given
    schema = {"name": given.get("name", "response_schema"), "schema": given["schema"], "strict": True}
    return {"type": "json_schema", "json_schema": schema}


def _platform(service: str, api: str, model: str, config: Entry, conversion: Conversion) -> Json:
    for key, variable in _CLOUD_VARIABLES[service].items():
        if config[key].is_set:
            fix = f"set {variable} to {config[key].expect(str)}"
            conversion.findings.note(None, f"{service}'s `{key}` is read from the environment, for all variants", fix)
    is_mantle = api == "messages" and model.startswith("anthropic.")  # an inference profile is not served there
    return {"platform": "bedrock-mantle" if is_mantle else service}


def _endpoint(service: str, api: str, model: str, config: Entry, conversion: Conversion) -> Json:
    url: str | Json
    url, variable = _SERVICES.get(service, ("", ""))
    try:
        own_url = _own_url(config, service, conversion)
        url = _azure_url(own_url, api, model, config) if service == "azure" else own_url or url
    except Unconvertible as error:
        own_url, url = "https://app", conversion.findings.mark(error.problems[0])  # some other server
    usual_variable = variable or f"{service.upper()}_API_KEY"
    if own_url and urlsplit(own_url).hostname not in _LOCAL and config["apiKeyRequired"].value is not False:
        variable = usual_variable  # promptfoo sends it there too
    variable = config["apiKeyEnvar"].expect(str, variable)
    if key := config["apiKey"].expect(str, ""):
        # Another server's key gets its own variable, or the service's real key would be sent there.
        name = f"{urlsplit(own_url).hostname}_API_KEY" if own_url else usual_variable
        named = FROM_ENVIRONMENT.fullmatch(key)
        variable = named[1] or named[2] if named else variable_for(key, name, config["apiKey"], conversion)
    return non_empty(base_url=url, api_key_env=variable)


def _azure_url(root: str, api: str, deployment: str, config: Entry) -> str:
    version = config["apiVersion"].expect(str, _AZURE_RESPONSES_VERSION if api == "responses" else _AZURE_CHAT_VERSION)
    if api == "responses":
        path = f"/openai/v1/responses?api-version={quote(version)}"
    else:
        path = (
            "/openai/v1" if version == "v1" else f"/openai/deployments/{quote(deployment)}?api-version={quote(version)}"
        )
    if not root or "{{" in version:
        fix = f"write one like https://NAME.openai.azure.com{path}"
        config.give_up("promptfoo takes this Azure address from the environment, which is never copied", fix)
    return root.rstrip("/") + path


def _own_url(config: Entry, service: str, conversion: Conversion) -> str:
    """Where both are given, promptfoo takes `apiBaseUrl` for Azure and `apiHost` for the others."""
    entry = config["apiBaseUrl"]
    host = re.sub(r"^https?://", "", config["apiHost"].expect(str, "")).rstrip("/")
    if host and not (service == "azure" and entry.value):
        entry = config["apiHost"].holding(f"https://{host}" + ("" if service == "azure" else "/v1"))
    url: str = entry.expect(str, "")
    if "{{" in url or without_secrets(entry, conversion) != entry.value:
        entry.give_up("this address holds a key or reads the environment, which `base_url` cannot", "write a plain one")
    if url and not re.fullmatch(r"https?://(?:[\w.-]+|\[::1\])(?::\d{1,5})?(?:/\S*)?", url):
        entry.give_up("this is not an http:// or https:// address")
    return url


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
    def is_marked(self) -> bool:
        """Whether it could not be converted, so that a mark stands in for its type."""
        return isinstance(self.app["type"], dict)

    @property
    def variables(self) -> frozenset[str]:
        return variables_of(self.app, self.entry) if self.app["type"] == "http" else frozenset()

    def takes(self, prompt: Prompt) -> bool:
        if not (only := self.entry["prompts"]).is_set:
            return True
        wanted = [item.expect(str) for item in only.items()]
        return any(re.match(re.escape(name).replace(r"\*", ".*") + "(:|$)", prompt.label) for name in wanted)


def read_providers(config: Entry, conversion: Conversion) -> list[Provider]:
    given = config["targets"] if config["targets"].is_set else config["providers"]
    if not given.value:  # promptfoo can take them on its command line
        mark = conversion.findings.mark(Problem(given.place, "the config has no `providers`"))
        return [Provider("app", given.holding({}), {"type": mark})]
    providers: list[Provider] = []
    for entry in given.loaded(conversion.folder):
        with conversion.findings.collecting():
            provider = read_provider(entry, conversion)
            providers.append(replace(provider, name=unused(provider.name, [other.name for other in providers])))
    return providers


def read_provider(entry: Entry, conversion: Conversion, embeds: bool = False) -> Provider:
    if isinstance(entry.value, str):
        identifier, entry = entry, entry.holding({})
    elif len(entry.expect(dict)) == 1 and "id" not in entry.value:  # {openai:gpt-5: {config: ...}}
        (key,) = entry.value
        identifier, entry = entry.holding(key), entry[key]
    else:
        identifier = entry["id"]
    conversion.findings.leave_out_others(entry.fields(), _KEYS, "a provider's")
    try:
        provider = _provider(identifier, entry, conversion, embeds)
        _ = provider.variables
    except Unconvertible as error:
        name = slug(re.split(r"[:/]", identifier.value.partition("?")[0].removeprefix("file://"))[0]) or "app"
        provider = Provider(name, entry, {"type": conversion.findings.mark(error.problems[0])})
    return replace(
        provider,
        name=slug(entry["label"].expect(str, "")) or provider.name,
        transforms=(*provider.transforms, *entry["transform"].items()),
    )


def app_for(provider: Provider, prompt: Prompt, name: str, conversion: Conversion) -> Json:
    try:
        app = _app(provider, prompt, name, conversion)
    except Unconvertible as error:
        return {"type": conversion.findings.mark(error.problems[0])}
    if prompt.mark and (provider.is_script or app["type"] == "http"):  # these have no `prompt` of their own
        place = f"in providers/{slug(name)}.json" if provider.is_script else "in place of {{ prompt }}"
        return app | {"prompt": {TODO: f"{prompt.mark[TODO]}; it goes {place}, and this key must then be removed"}}
    return app | non_empty(prompt=prompt.mark)


def _app(provider: Provider, prompt: Prompt, name: str, conversion: Conversion) -> Json:
    if provider.app["type"] == "http":
        return with_prompt(provider.app, provider.entry, prompt)
    if provider.is_script:
        file = f"providers/{slug(name)}.json"
        settings = {key: value for key, value in provider.app.items() if key != "type"}
        settings["prompt"] = prompt.mark or prompt.template
        conversion.files[file] = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
        conversion.shim(PYTHON_SHIM)  # the provider's shim imports it
        return {"type": "command", "run": [conversion.python, conversion.shim(PROVIDER_SHIM), file], "output": "json"}
    if isinstance(prompt.template, str):
        if provider.app["type"] == "claude" and _ROLE_LINE.search(prompt.template):
            cause = "this prompt is sent as one message, though promptfoo starts a new one at `system:` or `user:`"
            conversion.findings.leave_out(prompt.entry, cause, "move the system prompt to the app's `system`")
        return provider.app | {"prompt": _text(prompt.template, prompt.name, conversion)}
    *system, user = (message["content"] for message in prompt.template)
    if system and "system" in provider.app:
        provider.entry.give_up("`instructions` beside a system message are not converted", "join the two")
    opening = {"system": _text(system[0], f"{prompt.name}.system", conversion)} if system else {}
    return provider.app | opening | {"prompt": _text(user, prompt.name, conversion)}


def _text(template: str, name: str, conversion: Conversion) -> str | Json:
    if len(template) <= _INLINE_LENGTH:
        return template
    conversion.files[f"prompts/{name}.md"] = template
    return {"file": f"prompts/{name}.md"}


def _provider(identifier: Entry, entry: Entry, conversion: Conversion, embeds: bool) -> Provider:
    config = entry["config"]
    if config.is_file:
        config = config.opened_from(conversion.folder)
    if app := model_app(identifier, config, conversion, embeds):
        answer_format = app.get("params", {}).get("response_format")
        has_schema = isinstance(answer_format, dict) and answer_format.get("type") == "json_schema"
        return Provider(app["model"], entry, app, gives_data=has_schema)
    if identifier.value.partition(":")[0] in ("http", "https"):
        app, transform = http_app(identifier, config, conversion)
        is_unread = not config["transformResponse"].is_set and not config["responseParser"].is_set
        return Provider("http", entry, app, (transform,) if transform else (), gives_data=is_unread)
    return _script(identifier, entry, config, conversion)


def _script(identifier: Entry, entry: Entry, config: Entry, conversion: Conversion) -> Provider:
    kind, _, rest = identifier.value.partition(":")
    script: Json = {"type": "script", "folder": conversion.from_out(conversion.folder)}
    if identifier.value == "echo":
        return Provider("echo", entry, script)
    if kind != "exec" and not (kind in ("python", "file") and re.search(r"\.py(:\w+)?$", rest)):
        shown = quoted(without_secrets(identifier.holding(identifier.value.partition("?")[0]), conversion))
        fix = "use a `claude` or `openai` app for a model, and a `python` or `command` app for code"
        identifier.give_up(f"the provider {shown} has no equivalent in evalrunner", fix)
    script["config"] = without_secrets(config, conversion) or {}
    if kind == "exec":
        return Provider("script", entry, script | {"command": _command(identifier.holding(rest), conversion)})
    path, function = identifier.holding(rest.removeprefix("//")).script(conversion.folder)
    return Provider(
        path.stem, entry, script | {"python": conversion.from_out(path), "function": function or "call_api"}
    )


def _command(entry: Entry, conversion: Conversion) -> list[str]:
    words = [found[1] or found[2] or found[0] for found in _WORD.finditer(entry.value)]
    if not words:
        entry.refuse("`exec:` has no command after it")
    flags = ["", *(word if word.startswith("-") and "=" not in word else "" for word in words)]
    return [without_secrets(entry.holding(word), conversion, flag) for word, flag in zip(words, flags, strict=False)]
