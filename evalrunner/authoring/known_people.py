"""The names, addresses and birth dates that earlier commands learnt, so that a later one also redacts them.

They are stored as hashes whose key stays in the user's home, so a copy of the eval's folder cannot confirm a guess.
"""

import hmac
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import msgspec

from evalrunner.store import write_file
from evalrunner.store.files import read_json, reading
from evalrunner.store.retention import mark_retained

_FILE = ".people.json"


@dataclass(frozen=True)
class KnownPeople:
    salt: str = field(default_factory=lambda: secrets.token_hex(16))
    hashes: dict[str, str] = field(default_factory=dict)  # each with a note that holds no personal data

    @cached_property
    def _key(self) -> bytes:
        if not (path := Path(click.get_app_dir("evalrunner"), "people.key")).exists():
            write_file(path, secrets.token_hex(32), mode=0o600)
        with reading(path):
            return path.read_bytes()

    def hash_of(self, value: Any) -> str:
        return hmac.digest(self._key, f"{self.salt}{value!r}".encode(), "sha256").hex()[:16]

    def note_on(self, value: Any) -> str | None:
        return self.hashes.get(self.hash_of(value))

    def save(self, folder: Path, learnt: Iterable[tuple[Any, str]]) -> None:
        """`learnt` has values with their notes."""
        if hashes := {self.hash_of(value): note for value, note in learnt}:
            mark_retained(folder, [_FILE])
            both = KnownPeople(self.salt, hashes | self.hashes)
            write_file(folder / _FILE, msgspec.json.encode(both, order="deterministic"), mode=0o600)


def known_people(folder: Path) -> KnownPeople:
    return read_json(folder / _FILE, KnownPeople) if (folder / _FILE).exists() else KnownPeople()
