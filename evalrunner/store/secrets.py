"""Values that must reach no file and no message."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial
from itertools import count
from typing import Any, cast
from urllib.parse import quote, quote_plus, unquote

import msgspec

from evalrunner.store.key_forms import SHORTEST, find_keys, is_ordinary, is_random

__all__ = ["SECRETS", "SECRET_NAME", "SHORTEST", "SecretLost", "is_credential", "map_text", "without_credentials"]

SECRET_NAME = re.compile(
    r"(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|[_-]PASS|[_-]PWD|CREDENTIALS?|CUSTOM_HEADERS|AUTHORIZATION|COOKIE)"
    r"(?![_-](FILE|PATH|DIR|NAME|TYPE|FIELD)$)([_-]|$)"
)
# These hold a credential along with settings, so a change to one still makes another app.
_HOLDS_SECRET = re.compile(
    r"(?i)(^|[_-])(PAT|AUTH|JWT|BEARER|SALT|SAS|DSN|HEADERS|CONN(ECTION)?_?STR(ING)?|(WEB)?HOOK(_UR[LI])?)(_?\d+)?$"
)
_SETTING_NAME = re.compile(
    r"(?i)(^|[_-])(MODEL|PROVIDER|EFFORT|TONE|STYLE|PERSONA|LANG|LANGUAGE|LOCALE|TIMEZONE|TZ|REGION|STAGE|ENV|"
    r"ENVIRONMENT|MODE|LEVEL|FORMAT|TYPE|VERSION|BACKEND|STRATEGY|VARIANT|INDEX|COLLECTION|TABLE)([_-]NAME)?$"
)
_MARKER = re.compile(r"\[hidden (?:secret [0-9a-f]{4,8}|(?:url|[\w-]*[A-Z_-][\w-]*)(?: \d+)?)\]")
_CREDENTIAL_NAME = re.compile(r"(?i)API|ACCESS|AUTH|SECRET|PASS|PWD|CREDENTIAL|HEADERS|COOKIE|PRIVATE")
_PLAIN_VALUE = re.compile(r"[A-Za-z]+\d{,2}(?:[ ._/-](?:[A-Za-z]+\d{,2}|\d{1,4})){,3}")
_WORD = re.compile(r"[A-Za-z][a-z_]{,11}")  # such as a default password, or the name of a field
_LONG_PART = re.compile(r"[A-Za-z0-9_+/-]{20,}")  # such as a line of a private key, which outlasts any quoting
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/]+)@")
_URL_PARAMETER = re.compile(r"[?&]([\w-]+)=([^&#\s]+)")
_CONNECTION = re.compile(r"(?i)DSN|CONN")
_SHORT_FOR_PASSWORD = re.compile(r"(?i)PASS$|(^|_)(PW|PIN|OTP|LOGIN|CREDS)$")
# What leads up to a password is in a group: in a URL, in Go's and Oracle's forms, and as a named parameter.
_PASSWORD_IN_VALUE = r"""(?ix)
    ( ://[^\s/:@]*: | ^[\w.-]+:(?=[^\s/]*@[\w.-]*(?:[(/]|:\d)) | ^jdbc:oracle:\w+:\w+/ ) [^\s/]*(?=@)
  | ( (?: password | passwd | (?<![a-z])pass | pwd | secret | (?:api|access|account)_?key | (?:access|auth)_?token
        | [?&;](?:token|key|sig|signature) ) (?:\s*=|["']:)\s* ) (?: "[^"]*" | '[^']*' | {[^}]*} | [^\s&;]+ )"""
_AUTH_SCHEME = re.compile(r"(?i)^(bearer|basic|token) +")
_REMEMBERED_TEXTS = 40_000


class SecretLost(Exception):
    """A stored answer is no longer what the app said, so it must not be graded."""


class Secrets:
    """Swaps each credential for a marker, and back again for regrading.

    A known value's marker has its variable's name. One that is found by its form has a checksum in place of a name.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._markers: dict[str, str] = {}  # by value; no two values share one
        self._doubtful: set[str] = set()  # values that may be mere settings
        self._settings: dict[str, str] = {}  # by marker. They are not hidden, but runs of 0.1.0 have their markers
        self._public: set[str] = set()
        self._clean: set[int] = set()  # the hashes of texts that hold no secret. Most texts are shown several times
        self._changed: set[str] = set()  # variables whose values may not be those that were hidden

    def add(self, variables: Mapping[str, str], spelled_out: Collection[str] = ()) -> None:
        """Add them all, except settings: those named like one, and those whose values the eval has `spelled_out`.

        A value that has a secret's name, or looks random, is never taken for a setting.
        """
        self._add_named(variables)
        for name, value in variables.items():
            if is_ordinary(value):
                continue
            is_setting = (name in spelled_out or _SETTING_NAME.search(name)) and not is_random(value)
            self._add(name, value, is_certain=False, is_setting=bool(is_setting))
        self._add_parts(variables)

    def add_by_name(self, variables: Mapping[str, str]) -> None:
        """Add those whose names say that they are secret, and the credentials inside any other."""
        self._add_named(variables)
        self._add_parts(variables)

    def _add_named(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            for secret in [value] if SECRET_NAME.search(name) else _in_url(value):
                self._add(name, secret, is_certain=not _WORD.fullmatch(secret))
                for part in _LONG_PART.findall(secret):
                    self._add(name, part, is_certain=False)

    def _add_parts(self, variables: Mapping[str, str]) -> None:
        """An error may quote only the password of a connection string. Added last, since markers are numbered."""
        for name, value in variables.items():
            parts = [value[start:end] for start, end in find_keys(value)]
            if _HOLDS_SECRET.search(name):
                parts += _credentials_in(value)
            for part in parts:
                if not is_ordinary(part):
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

    def _add(self, name: str, value: str, *, is_certain: bool, is_setting: bool = False) -> None:
        for text in _spellings(value):
            if len(text) < SHORTEST or (text in self._public and not is_certain):
                continue
            if text not in self._markers:
                marker = self._free_marker(name, text)
                if is_setting:
                    self._settings[marker] = text
                    continue
                self._markers[text] = marker
                self._clean.clear()
                self._doubtful.add(text)
            if is_certain:
                self._doubtful.discard(text)

    def _free_marker(self, name: str, text: str) -> str:
        taken = {*self._markers.values(), *(marker for marker, value in self._settings.items() if value != text)}
        markers = (f"[hidden {name}]" if n == 1 else f"[hidden {name} {n}]" for n in count(1))
        return next(marker for marker in markers if marker not in taken)

    def mark_changed(self, names: Iterable[str]) -> None:
        """These variables may have changed since the answers were stored, so their markers cannot be restored."""
        self._changed.update(names)

    def spare(self, public: Callable[[], str]) -> None:
        """A setting in .env is no secret if the eval spells it out: hiding a model's name would garble the run."""
        text = public() if self._doubtful else ""
        self._public.update(value for value in self._doubtful if value in text)
        for value in self._doubtful & self._public:
            self._doubtful.remove(value)
            del self._markers[value]

    def may_be_in(self, encoded: bytes) -> bool:
        """A quick test of a JSON document. JSON may escape a value, so look for its longest plain stretch."""
        for value in self._markers:
            if _plain_stretch(value) in encoded:
                return True
        return bool(find_keys(encoded.decode()))

    def hide(self, text: str) -> str:
        if len(text) < SHORTEST or hash(text) in self._clean:
            return text
        hidden = _without_keys(self.hide_known(text) if self._markers else text)
        if hidden is text:
            if len(self._clean) >= _REMEMBERED_TEXTS:
                self._clean.clear()
            self._clean.add(hash(text))
        return hidden

    def hide_in(self, data: Any, name: str = "") -> Any:
        """JSON data. The name of a field counts, as it does in text: `{"api_key": ...}`."""
        match data:
            case str():
                return _without_keys(self.hide_known(data), f'"{name}": "' if name else "")
            case dict():
                return {
                    self.hide(key) if _may_be_data(key) else key: self.hide_in(item, str(key))
                    for key, item in data.items()
                }
            case list() | tuple():
                return [self.hide_in(item) for item in data]
        return data

    def hide_known(self, text: str) -> str:
        if not any(value in text for value in self._markers):
            return text
        # Markers are left as they are, so that hiding twice changes nothing.
        return _swap(text, {marker: marker for marker in self._markers.values()} | self._markers)

    def reveal_in(self, data: Any, source: Any = None) -> Any:
        """With known values put back, and those that `source` spells out. Any other marker stays."""
        return self._revealed(data, source, {})[0]

    def checksums_in(self, encoded: bytes) -> dict[str, str]:
        """For each known value in a JSON document, by its marker. They show later whether the value has changed."""
        return {marker: _checksum(value) for value, marker in self._markers.items() if _plain_stretch(value) in encoded}

    def checksums(self) -> dict[str, str]:
        """For every known value, by its marker."""
        return {marker: _checksum(value) for value, marker in self._markers.items()}

    def restored(self, data: Any, source: Any, checksums: Mapping[str, str] | None = None) -> Any:
        """`data` exactly as it was before it was stored, for grading. `source` is what the app was given.

        Raises SecretLost if a marker stands for a value that is neither known nor in `source`, or that no
        longer has its checksum.
        """
        revealed, lost = self._revealed(data, source, checksums or {})
        if lost:
            raise SecretLost(f"the stored answer has {lost[0]} in place of a secret, which cannot be restored")
        return revealed

    def _revealed(self, data: Any, source: Any, checksums: Mapping[str, str]) -> tuple[Any, list[str]]:
        if not (texts := [text for text in _texts_in(data) if "[hidden " in text]):
            return data, []
        given = _texts_in(msgspec.to_builtins(source, enc_hook=str))
        values = {_marker_of(value): value for text in given for value in _candidates(text)}
        values |= {marker: marker for text in given for marker in _MARKER.findall(text)}  # mere text, in a case
        known = self._settings | {marker: value for value, marker in self._markers.items()}
        for marker, value in known.items():
            if _name_in(marker) not in self._changed and checksums.get(marker) in (None, _checksum(value)):
                values[marker] = value
        lost = [marker for text in texts for marker in _MARKER.findall(text) if marker not in values]
        reveal = partial(re.sub, r"\[hidden [^\[\]]+\]", lambda marker: values.get(marker[0], marker[0]))
        return map_text(reveal, data, keys=True), lost


def is_credential(name: str, value: str) -> bool:
    """Whether a variable holds a credential and nothing else. PROMPT_KEY=greeting and TOKEN_LIMIT=500 do not."""
    if not SECRET_NAME.search(name) or (value.isdigit() and len(value) < SHORTEST):
        return False
    return bool(_CREDENTIAL_NAME.search(name)) or not _PLAIN_VALUE.fullmatch(value) or is_random(value)


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """What is safe to hash. A connection string stays, without its password."""

    def is_only_secret(name: str, value: str) -> bool:
        is_password = _SHORT_FOR_PASSWORD.search(name) or (SECRET_NAME.search(name) and _CREDENTIAL_NAME.search(name))
        holds_one = _HOLDS_SECRET.search(name) and not _CONNECTION.search(name)
        return bool(is_password or holds_one) or is_credential(name, value)

    return {name: without_password(value) for name, value in variables.items() if not is_only_secret(name, value)}


def without_password(value: str) -> str:
    """A connection string or an address, less its passwords and keys. The user's name is a setting, and stays."""
    value = re.sub(_PASSWORD_IN_VALUE, r"\1\2", value)
    for start, end in reversed(find_keys(value)):
        value = value[:start] + value[end:]
    return value


def map_text(change: Callable[[str], str], value: Any, *, keys: bool = False) -> Any:
    """JSON data with every string changed; with `keys`, also those keys that cannot be the name of a field."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {
            change(key) if keys and _may_be_data(key) else key: map_text(change, item, keys=keys)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [map_text(change, item, keys=keys) for item in value]
    return value


def _may_be_data(key: Any) -> bool:
    return isinstance(key, str) and not _WORD.fullmatch(key)


def _texts_in(data: Any) -> list[str]:
    if isinstance(data, dict | list | tuple):
        return [text for item in (data.items() if isinstance(data, dict) else data) for text in _texts_in(item)]
    return [data] if isinstance(data, str) else []


def _without_keys(text: str, label: str = "") -> str:
    """`label` is the name of the field that holds the text, with its quotes."""
    if not (spans := find_keys(f'{label}{text}"' if label else text)):
        return text
    pieces, done = [], 0
    for start, end in ((start - len(label), end - len(label)) for start, end in spans if start >= len(label)):
        pieces += [text[done:start], _marker_of(text[start:end])]
        done = end
    return "".join([*pieces, text[done:]])


def _name_in(marker: str) -> str:
    return marker.removesuffix("]").split(" ")[1]


def _marker_of(value: str) -> str:
    return f"[hidden secret {_checksum(value)}]"


def _checksum(value: str) -> str:
    """For a value that may be a password or hold one, it is too short to confirm a guess."""
    is_hard_to_guess = len(value) >= 24 and not re.search(_PASSWORD_IN_VALUE, value)
    return hashlib.sha256(value.encode(errors="replace")).hexdigest()[: 8 if is_hard_to_guess else 4]


def _candidates(text: str) -> set[str]:
    """What an app may have copied from `text` to a place where it looked like a key."""
    words = {*re.findall(r"""[^\s"'`\\]{4,}""", text), *re.findall(r"[\w+/.~-]{4,}=*", text)}
    return {*words, *(word.strip(".,;:?()<>") for word in words), *(text[start:end] for start, end in find_keys(text))}


def _credentials_in(value: str) -> list[str]:
    """Of a variable that holds one: all of it, and what follows the user's name, the header's name or the host."""
    if "://" in value:
        return [value, *re.findall(r"[\w-]{16,}", value.split("/", 3)[-1] if value.count("/") > 2 else "")]
    if _WORD.fullmatch(value) or value.startswith(("/", ".", "~")):  # a mode, such as AUTH=disabled, or a path
        return []
    return [value] if ";" in value else [value, *re.findall(r"(?:^|,)[\w.@-]+[/:=]([^,]+)", value)]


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


_OF_PROCESS = Secrets()  # the command line's, which must last until its final error message, and a Ray node's
_OF_CALL: ContextVar[Secrets | None] = ContextVar("secrets", default=None)


class _Current:
    """Passes each call on. The two that every stored line and every text on a page need are spelled out, for speed."""

    def hide(self, text: str) -> str:
        return text if len(text) < SHORTEST else (_OF_CALL.get() or _OF_PROCESS).hide(text)

    def may_be_in(self, encoded: bytes) -> bool:
        return (_OF_CALL.get() or _OF_PROCESS).may_be_in(encoded)

    def __getattr__(self, name: str) -> Any:
        return getattr(_OF_CALL.get() or _OF_PROCESS, name)


SECRETS = cast(Secrets, _Current())  # those of the command, or of the call to the Python API, that is under way


@contextmanager
def secrets_scope(*, whole_process: bool = False) -> Iterator[None]:
    """Starts afresh, with the environment's secrets. A scope inside another is part of the outer one."""
    if _OF_CALL.get():
        yield
        return
    secrets = _OF_PROCESS if whole_process else Secrets()
    secrets.clear()
    secrets.add_by_name(os.environ)
    token = _OF_CALL.set(secrets)
    try:
        yield
    finally:
        _OF_CALL.reset(token)


def with_own_secrets() -> Context:
    """For one eval of a suite. Another's secret may be an ordinary word to it, which must not be hidden."""
    secrets, context = Secrets(), copy_context()
    secrets.add_by_name(os.environ)
    context.run(_OF_CALL.set, secrets)
    return context
