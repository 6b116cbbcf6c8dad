"""Keys that are written in a config. Each becomes the name of an environment variable."""

import re
from collections.abc import Iterable
from typing import Any

from evalrunner.build.promptfoo.entries import Entry
from evalrunner.build.promptfoo.project import Project, unused

FROM_ENVIRONMENT = re.compile(r"""\{\{\s*env(?:\.(\w+)|\[['"](\w+)['"]\])\s*\}\}""")
KEY_VARIABLE = re.compile(r"(?i)api_?key|(?:api|auth|access|bearer)_?token|client_?secret")
_SECRET_NAME = re.compile(r"(?i)auth(?!or(?!i[sz]))|key(?!word)|token(?!s|iz)|secret|passw|cookie|credential|^sig")
_SECRET_VALUE = re.compile(r"\b(?:sk|pk|gsk|xai|hf|ghp)[-_][\w-]{16,}|\bAIza[\w-]{30,}|\beyJ[\w-]{10,}\.[\w.-]{20,}")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) +")
_IN_TEXT = re.compile(r"""(?:^|(?<=[?&"\s]))([\w-]+)(=|"\s*:\s*")([^&"\s{}$]+)""")  # name=value, "name": "value"
_PASSWORD_IN_URL = re.compile(r"(://[^/:@\s]*:)([^/@\s{}$]+)(?=@)")


def variable_for(secret: str, name: str, entry: Entry, project: Project) -> str:
    if secret not in project.keys:
        name = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
        project.keys[secret] = unused(name if name[:1].isalpha() else f"KEY_{name}", project.keys.values(), "_")
    project.findings.note(entry, "a key that is written here was not copied", f"set {project.keys[secret]} to it")
    return project.keys[secret]


def give_up_on_keys(entry: Entry, variables: Iterable[str]) -> None:
    """A variable that holds a key is not copied, so a prompt or a check that reads it would get nothing."""
    for name in filter(KEY_VARIABLE.search, sorted(variables)):
        entry.give_up(f"this reads the variable `{name}`, and keys are never copied", "rename it, if it is no key")


def without_secrets(entry: Entry, project: Project, name: str = "") -> Any:
    """The entry's data, with `${NAME}` in place of each secret and each `{{ env.NAME }}`."""
    if isinstance(entry.value, dict):
        return {key: without_secrets(entry[key], project, key) for key in entry.value}
    if isinstance(entry.value, list):
        return [without_secrets(item, project, name) for item in entry.items()]
    if not isinstance(entry.value, str):
        return entry.value

    def hidden(secret: str, name: str) -> str:
        return "${" + variable_for(secret, f"APP_{name or 'KEY'}", entry, project) + "}"

    text = FROM_ENVIRONMENT.sub(lambda found: "${" + (found[1] or found[2]) + "}", entry.value)
    scheme = found[0] if (found := _SCHEME.match(text)) else ""
    if _SECRET_NAME.search(name) and text and not re.search(r"\$\{|\{\{", text):
        return scheme + hidden(text.removeprefix(scheme), name)
    text = _PASSWORD_IN_URL.sub(lambda found: found[1] + hidden(found[2], "password"), text)
    text = _IN_TEXT.sub(
        lambda pair: pair[1] + pair[2] + hidden(pair[3], pair[1]) if _SECRET_NAME.search(pair[1]) else pair[0], text
    )
    return _SECRET_VALUE.sub(lambda found: hidden(found[0], name), text)
