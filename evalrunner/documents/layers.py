"""`extends`: one document laid over another, in which each value keeps its own file and place."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalrunner.cases.rows import quoted
from evalrunner.documents import IN_MEMORY, Document, document_of, parse_document, refuse_another_kind
from evalrunner.documents.validation import Keys
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json

EXTENDS = "extends"
INHERITED = "inherited"  # an item of the lists below, which stands for the base's items
_JOINABLE = (("cases",), ("graders",))
_LONGEST_CHAIN = 50


def read_layers(source: Path | Mapping[str, Any], above: Sequence[Path] = ()) -> tuple[Document, list[Problem]]:
    """An eval with all that it extends. `above` are the files that have led to this one."""
    path = IN_MEMORY if isinstance(source, Mapping) else source
    own, problems = (document_of(source), []) if isinstance(source, Mapping) else parse_document(source)
    refuse_another_kind(own, "eval")
    if not (isinstance(own.data, dict) and EXTENDS in own.data):
        return own, problems
    try:
        base, of_base = read_layers(_base_file(own, [*above, path]), [*above, path])
    except InputError as error:
        raise InputError(*problems, *error.problems) from error
    if not isinstance(base.data, dict):
        cause = f"a base must be a mapping of an eval's keys, not {quoted(base.data)}"
        raise InputError(*problems, Problem(base.place(), cause, "write the settings to share, as in an eval"))
    return laid_over(base, own), problems + of_base


def _base_file(own: Document, chain: Sequence[Path]) -> Path:
    written, place = own.data[EXTENDS], own.place(EXTENDS)
    if not (isinstance(written, str) and written):
        fix = "write it like `extends: ../base.yaml`; that file may extend another"
        raise InputError(Problem(place, f"extends must be the path of one file, not {quoted(written)}", fix))
    file = Path(os.path.normpath(chain[-1].parent / written.replace("\\", "/")))
    if not os.path.isfile(file):
        fix = "paths start from the folder of the file that names them"
        raise InputError(Problem(place, f"there is no file {quoted(written)}", fix))
    if os.path.realpath(file) in map(os.path.realpath, chain) or len(chain) > _LONGEST_CHAIN:
        cause = f"these files extend each other in a cycle: {' -> '.join(map(str, [*chain, file]))}"
        raise InputError(Problem(place, cause, "remove one `extends`"))
    return file


def laid_over(base: Document, own: Document) -> Document:
    """Mappings merge by key, `null` removes a key, and any other value replaces the base's."""
    origins: dict[Keys, tuple[Document, Keys]] = {}  # of each value that is not at the same keys in `own`

    def origin(*keys: str | int) -> tuple[Document, Keys]:
        for length in (length for length in range(len(keys), 0, -1) if keys[:length] in origins):
            document, start = origins[keys[:length]]
            return document, (*start, *keys[length:])
        return own, keys

    def merged(old: Any, new: Any, keys: Keys) -> Any:
        """The shape of the result, with None for each value that is taken whole from its origin."""
        if keys in _JOINABLE and isinstance(new, list) and isinstance(old, list | None) and INHERITED in new:
            of_base = [(base, (*keys, n)) for n in range(len(old or ()))]
            items = [
                each for n, item in enumerate(new) for each in (of_base if item == INHERITED else [(own, (*keys, n))])
            ]
            origins.update({(*keys, n): item for n, item in enumerate(items)})
            return [None] * len(items)
        if keys and not merges_with(old, new):
            return None
        shape: Json = {}
        for key in (key for key in old | new if (*keys, key) != (EXTENDS,)):
            at = (*keys, key)
            if key in old and (key not in new or own.is_blank(*at)):
                origins[at], shape[key] = (base, at), None
            elif new[key] is not None or (key not in old and _may_be_null(at)):
                shape[key] = merged(old.get(key), new[key], at)
        return shape

    def filled(shape: Any, keys: Keys, form: str) -> Any:
        if isinstance(shape, dict):
            return {key: filled(inner, (*keys, key), form) for key, inner in shape.items()}
        if isinstance(shape, list):
            return [filled(inner, (*keys, n), form) for n, inner in enumerate(shape)]
        document, path = origin(*keys)
        value = getattr(document, form)
        for key in path:
            value = value[key]
        return deepcopy(value)

    def place(*keys: str | int) -> str:
        document, path = origin(*keys)
        return document.place(*path)

    def file_of(*keys: str | int) -> Path:
        document, path = origin(*keys)
        return document.file_of(*path)

    shape = merged(base.data, own.data, ())
    data, spelled = filled(shape, (), "data"), filled(shape, (), "spelled")
    return replace(own, data=data, spelled=spelled, place=place, file_of=file_of, bases=(base.file_of(), *base.bases))


def _may_be_null(keys: Keys) -> bool:
    """Whether `null` may be meant as a value, as in `args`. Elsewhere it removes a key, even one that is not there."""
    return len(keys) > 2 or (len(keys) == 2 and keys[0] in ("state", "variants"))


def merges_with(old: Any, new: Any) -> bool:
    """A mapping of another `type` inherits nothing, and `{file: ...}` stands for a whole value."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or {"file"} in (old.keys(), new.keys()):
        return False
    return "type" not in old or new.get("type") in (None, old["type"])
