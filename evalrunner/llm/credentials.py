"""Finds an endpoint's credentials and proxy, without importing an SDK or using the network.

Requests to this machine never go through a proxy.
"""

import os
import re
import sys
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from evalrunner.errors import InputError, Problem
from evalrunner.llm.calls import Endpoint
from evalrunner.store import SECRETS


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: str, env: Mapping[str, str] | None = None) -> str | None:
    """For our own requests, or for those of a process that has the variables `env`."""
    from urllib import request

    parts = urlsplit(url)
    if is_loopback(url):
        return None
    if env is None:
        proxy = request.getproxies().get(parts.scheme)
        is_direct = not proxy or request.proxy_bypass(parts.netloc)
    else:
        given = {
            name: env.get(f"{name}_proxy", env.get(f"{name.upper()}_PROXY")) for name in (parts.scheme, "all", "no")
        }
        proxy = given[parts.scheme] or given["all"]
        is_direct = request.proxy_bypass_environment(parts.netloc, {"no": given["no"] or ""})  # type: ignore[attr-defined]
    if not proxy or is_direct:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


NO_KEY = "none"  # the SDKs insist on a key, and a server that needs none ignores it

_SECRET_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_IDENTITY_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "OPENAI_API_KEY",
)
_CLAUDE_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_PROFILE",
    "ANTHROPIC_IDENTITY_TOKEN",
    "ANTHROPIC_IDENTITY_TOKEN_FILE",
    "ANTHROPIC_CUSTOM_HEADERS",
)
_SECRET_HEADER = re.compile(r"(?i)auth|key|token|secret|cookie")


def check_credentials(endpoint: Endpoint) -> None:
    """Raises InputError for what is surely missing. AWS and Google find their own credentials at the first call."""
    hide_credentials(endpoint)
    if problems := [Problem("", f"{name} is not set", fix) for name, fix in _missing(endpoint)]:
        raise InputError(*problems)


def _missing(endpoint: Endpoint) -> list[tuple[str, str]]:
    needed = {endpoint.api_key_env: "set it, since api_key_env names it"} if endpoint.api_key_env else {}
    if endpoint.platform == "vertex":
        needed["CLOUD_ML_REGION"] = 'set it to a region, or to "global"'
        needed["ANTHROPIC_VERTEX_PROJECT_ID"] = "set it to your Google Cloud project"
    elif endpoint.platform == "foundry":
        if not endpoint.api_key_env:
            needed["ANTHROPIC_FOUNDRY_API_KEY"] = "set it to your Foundry key"
        if not endpoint.base_url and not os.environ.get("ANTHROPIC_FOUNDRY_BASE_URL"):
            needed["ANTHROPIC_FOUNDRY_RESOURCE"] = "set it to your Foundry resource, or give a base_url"
    elif not (endpoint.platform or endpoint.api_key_env or endpoint.base_url):
        fix = "set it to your API key; for a server that needs none, give its base_url in the config"
        if endpoint.provider == "openai":
            needed["OPENAI_API_KEY"] = fix
        elif not _has_claude_credentials():
            needed["ANTHROPIC_API_KEY"] = fix
    return [(name, fix) for name, fix in needed.items() if not os.environ.get(name, "").strip()]


def explicit_key(endpoint: Endpoint) -> str | None:
    """The key to give the SDK, or None to let it find its usual one."""
    if endpoint.api_key_env:
        return os.environ[endpoint.api_key_env].strip()
    if not endpoint.base_url or endpoint.platform:
        return None
    return None if _takes_claude_credentials(endpoint) and _has_claude_credentials() else NO_KEY


def withheld_headers(endpoint: Endpoint) -> list[str]:
    """The headers that the SDK would add from the environment, and that are not meant for this server."""
    if not endpoint.base_url or endpoint.platform or _takes_claude_credentials(endpoint):
        return []
    if endpoint.provider == "openai":
        return ["OpenAI-Organization", "OpenAI-Project", *custom_headers("OPENAI_CUSTOM_HEADERS")]
    return list(filter(_SECRET_HEADER.search, custom_headers("ANTHROPIC_CUSTOM_HEADERS")))


def _takes_claude_credentials(endpoint: Endpoint) -> bool:
    """Many servers speak the protocol. The user's own key is for Anthropic, the host beside it, and this machine."""
    url = endpoint.base_url or ""
    usual = ("https://api.anthropic.com", os.environ.get("ANTHROPIC_BASE_URL", ""))
    return endpoint.provider == "claude" and (is_loopback(url) or _origin(url) in map(_origin, usual))


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower()


def hide_credentials(endpoint: Endpoint) -> None:
    names = (*_SECRET_VARIABLES, endpoint.api_key_env or "")
    SECRETS.add({name: os.environ[name].strip() for name in names if name in os.environ})
    for variable in "ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS":
        for name, value in custom_headers(variable).items():
            if _SECRET_HEADER.search(name):
                SECRETS.add({variable: value.removeprefix("Bearer ")})


def custom_headers(variable: str) -> dict[str, str]:
    lines = (line.partition(":") for line in os.environ.get(variable, "").splitlines())
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def _has_claude_credentials() -> bool:
    return any(map(os.environ.get, _CLAUDE_VARIABLES)) or os.path.isdir(_profile_folder() / "configs")


def _profile_folder() -> Path:
    if named := os.environ.get("ANTHROPIC_CONFIG_DIR"):
        return Path(named)
    if sys.platform == "win32":
        return Path(os.environ.get("APPDATA") or Path.home() / "AppData" / "Roaming") / "Anthropic"
    return Path.home() / ".config" / "anthropic"
