"""The classes that a `type` key chooses between."""

from collections import UserDict
from pkgutil import resolve_name
from typing import Any, TypeVar

T = TypeVar("T")


class TypeTable(UserDict[str, type[T]]):
    """Each class is given as `module:Class`, and is imported on its first use. An eval uses only a few of them."""

    def __init__(self, package: str, places: dict[str, str]) -> None:
        self.data: dict[str, Any] = {name: f"{package}.{place}" for name, place in places.items()}

    def __getitem__(self, name: str) -> type[T]:
        if isinstance(self.data[name], str):
            self.data[name] = resolve_name(self.data[name])
        kind: type[T] = self.data[name]
        return kind
