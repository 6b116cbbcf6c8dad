"""Providers that are a model behind Anthropic's API or one like OpenAI's."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from evalrunner.build.promptfoo.entries import DATA_FILES, Entry
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.secrets import FROM_ENVIRONMENT, variable_for, without_secrets
from evalrunner.llm import Endpoint
from evalrunner.llm.checks import setting_problems
from evalrunner.records import Json

_SERVICES = {  # that speak OpenAI's protocol: their address, and the variable that holds their key
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "ollama": ("http://localhost:11434/v1", ""),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "togetherai": ("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
}
_ID = re.compile(
    rf"(anthropic|openai|{'|'.join(_SERVICES)}):(?:(?:messages|chat|responses)(?::|$))?"
    r"(?!(?:embeddings?|image|audio|video|assistant|realtime|moderation|transcription|completion|agents"
    r"|codex[\w-]*|claude-agent-sdk|claude-code)(?::|$))(.*)"
)
_PARAMS = {
    "claude": ("temperature", "top_p", "top_k", "stop_sequences", "thinking", "metadata", "service_tier"),
    "openai": (
        *("temperature", "top_p", "seed", "stop", "presence_penalty", "frequency_penalty", "response_format"),
        *("verbosity", "service_tier", "metadata", "user"),
    ),
}
_MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_EFFORT = ("effort", "reasoning_effort")
_OTHERS = ("model", "apiKey", "apiKeyEnvar", "apiKeyRequired", "apiBaseUrl", "apiHost", "showThinking", "stream")
_BODIES = ("passthrough", "extra_body")
_LOCAL = ("localhost", "127.0.0.1", "::1")


def model_app(identifier: Entry, config: Entry, project: Project) -> Json | None:
    """The app without its prompt, if the provider is a model."""
    if not (found := _ID.fullmatch(identifier.expect(str))):
        return None
    service, model = found[1], found[2] or config["model"].expect(str)
    if "{{" in model:
        identifier.give_up("the model's name is a template", "write the name itself")
    kind = "claude" if service == "anthropic" else "openai"
    if ":responses:" in identifier.value:
        project.findings.note(identifier, "this model is called through chat completions, not the Responses API")
    app: Json = {"type": kind, "model": model} | _endpoint(service, config, project)
    for key, entry in config.fields().items():
        if key in _MAX_TOKENS:
            app["max_tokens"] = entry.expect(int)
        elif key in _EFFORT:
            app["effort"] = entry.expect(str)
    known = (*_PARAMS[kind], *_MAX_TOKENS, *_EFFORT, *_OTHERS, *_BODIES)
    project.findings.leave_out_others(config.fields(), known, "the provider's setting")
    params = dict(_params(kind, model, config, project))
    return app | ({"params": params} if params else {})


def _params(kind: str, model: str, config: Entry, project: Project) -> Iterator[tuple[str, object]]:
    given = {key: entry for key, entry in config.fields().items() if key in _PARAMS[kind]}
    for body in _BODIES:
        given |= config[body].fields()
    for key, entry in given.items():
        if entry.is_file and entry.value.endswith(DATA_FILES):
            entry = entry.opened(entry.files(project.folder)[0])
        causes = list(setting_problems(Endpoint(kind), model, None, {key: entry.value}))
        if kind == "claude" and key in ("temperature", "top_p", "top_k"):  # also for models that we do not know
            project.findings.leave_out(entry, f"`{key}` is not sent: the Claude API now rejects it")
        elif causes:
            project.findings.leave_out(entry, f"`{key}` is not sent: {causes[0]}")
        elif key == "response_format" or (value := without_secrets(entry, project, key)) == entry.data():
            yield key, entry.data() if key == "response_format" else value
        else:
            project.findings.leave_out(entry, f"`{key}` is not sent: `params` cannot take a value from the environment")


def _endpoint(service: str, config: Entry, project: Project) -> Json:
    url, variable = _SERVICES.get(service, ("", ""))
    own_url = _own_url(service, config, project)
    usual_variable = variable or f"{service.upper()}_API_KEY"
    if own_url and urlsplit(own_url).hostname not in _LOCAL and config["apiKeyRequired"].value is not False:
        variable = usual_variable  # promptfoo sends it there too
    variable = config["apiKeyEnvar"].expect(str, variable)
    if key := config["apiKey"].expect(str, ""):
        # Another server's key gets its own variable, or the service's real key would be sent there.
        name = f"{urlsplit(own_url).hostname}_API_KEY" if own_url else usual_variable
        named = FROM_ENVIRONMENT.fullmatch(key)
        variable = named[1] or named[2] if named else variable_for(key, name, config["apiKey"], project)
    return {key: value for key, value in (("base_url", own_url or url), ("api_key_env", variable)) if value}


def _own_url(service: str, config: Entry, project: Project) -> str:
    host = config["apiHost"].expect(str, "")
    entry = config["apiHost"].holding(f"https://{host}/v1") if host else config["apiBaseUrl"]
    url: str = entry.expect(str, "")
    if without_secrets(entry, project) != entry.value:
        entry.give_up("this address holds a key or reads the environment, which `base_url` cannot", "write a plain one")
    if url and not re.fullmatch(r"https?://(?:[\w.-]+|\[::1\])(?::\d{1,5})?(?:/\S*)?", url):
        entry.refuse("this is not an http:// or https:// address")
    return url
