"""The variables that lead a command to the relay, and the way back from a path on the relay to the real address."""

import re
from collections.abc import Iterable, Mapping

VENDORS = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com", "OPENAI_BASE_URL": "https://api.openai.com/v1"}
# LangChain and litellm prefer their own variables, and each may name another server.
_NAMES = {
    "anthropic": "ANTHROPIC_BASE_URL",
    "anthropic-url": "ANTHROPIC_API_URL",
    "anthropic-base": "ANTHROPIC_API_BASE",
    "openai": "OPENAI_BASE_URL",
    "openai-base": "OPENAI_API_BASE",
}
OPENAI_SERVERS = [variable for name, variable in _NAMES.items() if name.startswith("openai")]
_VERSIONS = re.compile(r"^(/v1(?=/))+")


def may_name_a_server(variables: Iterable[str]) -> bool:
    return not set(_NAMES.values()).isdisjoint(variables)


def upstreams_in(env: Mapping[str, str], *, or_vendors: bool) -> dict[str, str]:
    """By their names on the relay. Setting any other variable could win over the app's own .env, and move its calls."""
    usual = VENDORS if or_vendors else {}
    given = {name: env.get(variable, "").strip() or usual.get(variable, "") for name, variable in _NAMES.items()}
    return {name: url.rstrip("/") for name, url in given.items() if url.startswith(("http://", "https://"))}


def variables_for(address: str, upstreams: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """With NO_PROXY, or else the user's proxy would get the calls to the relay, keys and all."""
    variables = {_NAMES[name]: f"{address}/{name}" for name in upstreams}
    for name in "NO_PROXY", "no_proxy":
        hosts = env.get(name) or env.get(name.swapcase())
        variables[name] = hosts if hosts == "*" else ",".join(filter(None, [hosts, "127.0.0.1"]))
    return variables


def url_at(name: str, upstream: str, path: str) -> str:
    """Libraries disagree on whether a base URL ends in /v1, so a path may come with none, one or two."""
    upstream = upstream.removesuffix("/messages")  # litellm takes the whole address too
    rest = _VERSIONS.sub("", path)
    if upstream.endswith("/v1"):
        return upstream + rest
    if name.startswith("anthropic") and rest.startswith("/messages"):
        return f"{upstream}/v1{rest}"
    return upstream + path
