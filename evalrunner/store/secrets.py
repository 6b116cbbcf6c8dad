"""Values that must reach no file and no message."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import count
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from evalrunner.store.ordinary import is_ordinary

SECRET_NAME = re.compile(
    r"(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|[_-]PASS|[_-]PWD|CREDENTIALS?|CUSTOM_HEADERS|AUTHORIZATION|COOKIE)"
    r"(?![_-](FILE|PATH|DIR|NAME|TYPE|FIELD)$)([_-]|$)"
)
SHORTEST = 8  # anything shorter turns up in ordinary text
_WORD = re.compile(r"[A-Za-z][a-z_]{,11}")  # such as a default password, or the name of a field
_LONG_PART = re.compile(r"[A-Za-z0-9_+/-]{20,}")  # such as a line of a private key, which outlasts any quoting
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")
_AUTH_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")


class Secrets:
    """Swaps each known value for a marker with its variable's name, and back again for regrading."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._markers: dict[str, str] = {}  # by value; no two values share one
        self._doubtful: set[str] = set()  # values that may be mere settings
        self._public: set[str] = set()

    def add(self, variables: Mapping[str, str]) -> None:
        """Add them all, but for ordinary words under plain names, such as STAGE=production."""
        self.add_by_name(variables)
        for name, value in variables.items():
            if not is_ordinary(value):
                self._add(name, value, is_certain=False)

    def add_by_name(self, variables: Mapping[str, str]) -> None:
        """Add those whose names say that they are secret, and the passwords and keys inside any URL."""
        for name, value in variables.items():
            for secret in [value] if SECRET_NAME.search(name) else _in_url(value):
                self._add(name, secret, is_certain=not _WORD.fullmatch(secret))
                for part in _LONG_PART.findall(secret):
                    self._add(name, part, is_certain=False)

    def add_from_settings(self, settings: Any) -> None:
        """Add the credentials that a config spells out: in headers and in URLs."""
        for name, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
            if name in ("headers", "extra_headers", "extra_query") and isinstance(value, dict):
                for key, text in value.items():
                    if SECRET_NAME.search(key) and _is_literal(text):
                        self._add(key, text, is_certain=True)
            elif name in ("url", "base_url") and isinstance(value, str):
                for secret in filter(_is_literal, _in_url(value)):
                    self._add(name, secret, is_certain=True)
            elif isinstance(value, dict | list | tuple):
                self.add_from_settings(value)

    def _add(self, name: str, value: str, *, is_certain: bool) -> None:
        for text in _spellings(value):
            if len(text) < SHORTEST or (text in self._public and not is_certain):
                continue
            if text not in self._markers:
                markers = (f"[hidden {name}]" if n == 1 else f"[hidden {name} {n}]" for n in count(1))
                self._markers[text] = next(marker for marker in markers if marker not in self._markers.values())
                self._doubtful.add(text)
            if is_certain:
                self._doubtful.discard(text)

    def spare(self, public: Callable[[], str]) -> None:
        """A setting in .env is no secret if the eval spells it out: hiding a model's name would garble the run."""
        text = public() if self._doubtful else ""
        self._public.update(value for value in self._doubtful if value in text)
        for value in self._doubtful & self._public:
            self._doubtful.remove(value)
            del self._markers[value]

    def may_be_in(self, encoded: bytes) -> bool:
        """A quick test of a JSON document. JSON may escape a value, so look for its longest plain stretch."""
        return any(_plain_stretch(value) in encoded for value in self._markers)

    def hide(self, text: str) -> str:
        if not any(value in text for value in self._markers):
            return text
        # Markers stand for themselves, so that hiding twice changes nothing.
        return _swap(text, {marker: marker for marker in self._markers.values()} | self._markers)

    def reveal_in(self, data: Any) -> Any:
        if not self._markers:
            return data
        values = {marker: value for value, marker in self._markers.items()}
        return map_text(lambda text: _swap(text, values) if "[hidden " in text else text, data, keys=True)


def map_text(change: Callable[[str], str], value: Any, *, keys: bool = False) -> Any:
    """JSON data with every string changed; with `keys`, also those keys that cannot be the name of a field."""
    match value:
        case str():
            return change(value)
        case dict():
            names = (map_text(change, key) if keys and not _WORD.fullmatch(str(key)) else key for key in value)
            return dict(zip(names, map_text(change, list(value.values()), keys=keys), strict=True))
        case list() | tuple():
            return [map_text(change, item, keys=keys) for item in value]
    return value


def _in_url(text: str) -> Iterator[str]:
    if "://" in text:
        named = [value for name, value in _URL_PARAMETER.findall(text) if SECRET_NAME.search(name)]
        for secret in [*_URL_PASSWORD.findall(text), *named]:
            yield from (secret, unquote(secret))


def _is_literal(value: Any) -> bool:
    return isinstance(value, str) and "${" not in value and "{{" not in value


def _spellings(value: str) -> list[str]:
    """The value as it is, and as an error message, a JSON text or a URL would have it."""
    bare = _AUTH_SCHEME.sub("", value.strip())
    in_url = [escape(bare.encode(errors="replace"), safe="") for escape in (quote, quote_plus)]
    return [bare, json.dumps(bare)[1:-1], repr(bare)[1:-1], *in_url]


def _swap(text: str, replacements: Mapping[str, str]) -> str:
    """In one pass, and longest first, since one may hold another."""
    pattern = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(pattern, lambda match: replacements[match[0]], text)


@cache
def _plain_stretch(value: str) -> bytes:
    return max(re.split(r'[^ -~]|["\\]', value), key=len).encode()


SECRETS = Secrets()  # one for the process, like the environment that they come from
