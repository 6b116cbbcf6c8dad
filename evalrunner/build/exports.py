"""Reading what a review page exported."""

from pathlib import Path
from typing import TypeVar

import msgspec

from evalrunner.cases import read_rows
from evalrunner.errors import InputError, Problem

T = TypeVar("T")


def read_export(path: Path, kind: type[T], page: str) -> list[tuple[str, T]]:
    """Each line with its place. `page` says which page writes such files."""
    fix, lines = f"import the file that {page} exported", []
    for row in read_rows(path):
        try:
            lines.append((row.place, msgspec.convert(row.values, kind, strict=False)))
        except msgspec.ValidationError as error:
            raise InputError(Problem(row.place, f"this line cannot be imported: {error}", fix)) from error
    if not lines:
        raise InputError(Problem(str(path), "it is empty", fix))
    return lines
