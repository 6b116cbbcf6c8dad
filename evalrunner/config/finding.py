"""Which files under a folder are evals. A file that may be a broken eval counts as one, so that it is reported."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from evalrunner.cases.rows import MAX_YAML_BYTES, read_text
from evalrunner.documents import parse_document
from evalrunner.documents.validation import slip_for
from evalrunner.errors import InputError, Problem
from evalrunner.project.listing import project_files, real

_OF_AN_EVAL = ("cases", "app", "graders", "extends")
_OF_A_CLIMB = ("eval", "targets")
_EVAL_NAME = re.compile(r"(?i)(.*\.)?eval\.ya?ml")
_TOP_KEY = re.compile(r"""^["']?([\w-]+)["']?\s*:""", re.MULTILINE)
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
    return [file for file in _yaml_files(folder) if is_eval(file)]


def is_eval(file: Path) -> bool:
    keys = _top_keys(file)
    if "cases" not in keys and not keys.isdisjoint(_OF_A_CLIMB):
        return False
    ours = {slip_for(key, _OF_AN_EVAL) for key in keys} - {None}
    return bool(_EVAL_NAME.fullmatch(file.name)) or len(ours) > 1


def _yaml_files(folder: Path) -> Iterator[Path]:
    root = folder.absolute()
    for file in (file for file in project_files(root) if file.suffix.lower() in (".yaml", ".yml")):
        inner = file.relative_to(root)
        if not any(_is_skipped(root / above) for above in inner.parents[:-1]):
            yield folder / inner


def _is_skipped(folder: Path) -> bool:
    return folder.name in _NOT_SEARCHED or any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _top_keys(file: Path) -> set[str]:
    """Of a file that is not valid YAML, those that start a line."""
    try:
        data = parse_document(file)[0].data
    except InputError:
        try:
            return set(_TOP_KEY.findall(read_text(file, MAX_YAML_BYTES)))
        except InputError:
            return set()
    return set(data) if isinstance(data, dict) else set()
