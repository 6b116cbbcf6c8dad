"""Values that must reach no file and no message."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

SECRET_NAME = re.compile(r"(?i)(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|CUSTOM_HEADERS)(_|$)")
SHORTEST = 8  # anything shorter turns up in ordinary text
_IDENTIFIERS = frozenset({"id", "variant", "case_id", "status", "model", "stop_reason", "role", "type"})


class Secrets:
    """Swaps each known value for a marker with its variable's name, and back again for regrading."""

    def __init__(self) -> None:
        self._markers: dict[str, str] = {}
        self._public: set[str] = set()

    def add(self, variables: Mapping[str, str]) -> None:
        found = {value: f"[hidden {name}]" for name, value in variables.items() if len(value) >= SHORTEST}
        found = {value: marker for value, marker in found.items() if value not in self._public}
        # Longest first, since one value may hold another.
        self._markers = dict(sorted((found | self._markers).items(), key=lambda item: -len(item[0])))

    def add_by_name(self, variables: Mapping[str, str]) -> None:
        """Add those whose names say that they are secret."""
        self.add({name: value for name, value in variables.items() if SECRET_NAME.search(name)})

    def spare(self, public: Callable[[], str]) -> None:
        """A setting in .env is no secret if the eval spells it out: hiding a model's name would garble the run."""
        if plain := [value for value, marker in self._markers.items() if not SECRET_NAME.search(marker[:-1])]:
            text = public()
            self._public.update(value for value in plain if value in text)
            self._markers = {value: marker for value, marker in self._markers.items() if value not in self._public}

    def clear(self) -> None:
        self._markers, self._public = {}, set()

    def may_be_in(self, encoded: bytes) -> bool:
        """A quick test of a JSON document. JSON may escape a value, so look for its longest plain stretch."""
        return any(_plain_stretch(value) in encoded for value in self._markers)

    def hide(self, text: str) -> str:
        for value, marker in self._markers.items():
            text = text.replace(value, marker)
        return text

    def reveal_in(self, data: Any) -> Any:
        return map_text(self._reveal, data) if self._markers else data

    def _reveal(self, text: str) -> str:
        for value, marker in self._markers.items():
            text = text.replace(marker, value)
        return text


def map_text(change: Callable[[str], str], value: Any, *, spare: frozenset[str] = _IDENTIFIERS) -> Any:
    """JSON data with every string changed, but for the top-level fields that identify a row."""
    match value:
        case str():
            return change(value)
        case dict():
            return {
                key: item if key in spare else map_text(change, item, spare=frozenset()) for key, item in value.items()
            }
        case list() | tuple():
            return [map_text(change, item, spare=frozenset()) for item in value]
    return value


@cache
def _plain_stretch(value: str) -> bytes:
    return max(re.split(r'[^ -~]|["\\]', value), key=len).encode()


SECRETS = Secrets()  # one for the process, like the environment that they come from
