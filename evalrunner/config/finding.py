"""Which files under a folder are evals. A file that may be a broken eval counts as one, so that it is reported."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalrunner.cases.rows import MAX_YAML_BYTES
from evalrunner.documents import Document, parse_document
from evalrunner.documents.layers import EXTENDS, read_layers
from evalrunner.documents.validation import slip_for
from evalrunner.errors import InputError, Problem
from evalrunner.project.dependencies import source_of
from evalrunner.project.listing import project_files, real
from evalrunner.records import Json
from evalrunner.schema_files import schema

_OF_AN_EVAL = frozenset({"cases", "app", "graders", EXTENDS})
_OF_A_CLIMB = ("eval", "targets")
_EVAL_NAME = re.compile(r"(?i)(.*\.)?eval\.ya?ml")
_TOP_KEY = re.compile(r"""^["']?([\w-]+)["']? *:(.*)""", re.MULTILINE)
_NOT_SEARCHED = frozenset({"reports", "node_modules", "site-packages"})


def find_evals(paths: Iterable[Path]) -> list[Path]:
    """Each file that is named, and the evals under each folder. None comes twice."""
    found: dict[Path, Path] = {}
    problems = []
    for path in paths:
        if not (files := evals_under(path) if path.is_dir() else [path]):
            fix = "name the eval's file; reports/, virtual environments and what git ignores are not searched"
            problems.append(Problem(str(path), "there is no eval in this folder", fix))
        for file in files:
            found.setdefault(real(file), file)
    if problems:
        raise InputError(*problems)
    return list(found.values())


def evals_under(folder: Path) -> list[Path]:
    """A file that is not a whole eval is a base if another extends it, or if it has no `name`."""
    layers = {file: _layers(file) for file in _yaml_files(folder) if _looks_like_an_eval(file)}
    bases = {real(base) for document in layers.values() if document for base in document.bases}
    bases |= {real(file) for file, document in layers.items() if document and _has_no_name(file, document)}
    return [file for file, document in layers.items() if real(file) not in bases or _is_whole(document)]


def name_of(file: Path) -> str | None:
    name = _top_level(file).get("name") if file.is_file() else None
    return None if name is None else str(name)


def evals_among(files: Iterable[Path]) -> list[Path]:
    """With their bases. Other YAML files can be many and large, so only one with a key of an eval is parsed."""
    texts = {file: source_of(file) for file in files if file.suffix.lower() in (".yaml", ".yml")}
    likely = (file for file, text in texts.items() if any(key in _OF_AN_EVAL for key, _ in _TOP_KEY.findall(text)))
    return list(filter(_looks_like_an_eval, likely))


def _has_no_name(file: Path, document: Document) -> bool:
    """With cases, an app and graders, it is more likely an eval whose `name` was forgotten."""
    if _EVAL_NAME.fullmatch(file.name) or not isinstance(document.data, dict):
        return False
    keys = {slip_for(key, schema("eval")["properties"]) for key in document.data}
    return "name" not in keys and not keys >= {"cases", "app", "graders"}


def _layers(file: Path) -> Document | None:
    try:
        return read_layers(file)[0]
    except InputError:
        return None


def _is_whole(document: Document | None) -> bool:
    return document is not None and all(key in document.data for key in schema("eval")["required"])


def _looks_like_an_eval(file: Path) -> bool:
    """Other tools have `app`, `cases` or `extends` too, but among keys of their own."""
    try:
        top = _top_level(file)
    except OSError:  # nothing says that it is not one
        return True
    if top.keys() & _OF_A_CLIMB and top.keys().isdisjoint({"cases", EXTENDS}):
        return False
    known = [meant for key in top if (meant := slip_for(key, schema("eval")["properties"]))]
    if _EVAL_NAME.fullmatch(file.name) or len(_OF_AN_EVAL.intersection(known)) > 1:
        return True
    extends_yaml = any(slip_for(key, [EXTENDS]) and re.search(r"\.ya?ml\b", str(top[key])) for key in top)
    return (extends_yaml or "graders" in known) and 2 * len(known) > len(top)


def _yaml_files(folder: Path) -> Iterator[Path]:
    root = folder.absolute()
    for file in (file for file in project_files(root) if file.suffix.lower() in (".yaml", ".yml")):
        inner = file.relative_to(root)
        if not any(_is_skipped(root / above) for above in inner.parents[:-1]):
            yield folder / inner


def _is_skipped(folder: Path) -> bool:
    return folder.name in _NOT_SEARCHED or any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _top_level(file: Path) -> Json:
    """Of a file that is not valid YAML, each key that starts a line, with the rest of that line."""
    try:
        data = parse_document(file)[0].data
    except InputError:
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            return dict(_TOP_KEY.findall(text.read(MAX_YAML_BYTES)))
    return data if isinstance(data, dict) else {}
