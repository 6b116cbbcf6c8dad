"""Graders and workspaces as written, made ready to use: named, with their files read and their rubrics in one form."""

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from evalrunner.cases.rows import MAX_TEXT_BYTES, quoted, read_text
from evalrunner.config.user_code import own_files
from evalrunner.config.variants import read_function
from evalrunner.documents import ConfigCursor
from evalrunner.records import Json
from evalrunner.user_json import check_json_path

_RANGE = r"\b[01]\s*(?:-|–|to|and)\s*(?:3|4|5|7|10|100)\b"
_SCALE = re.compile(
    rf"\b(?:rate|rating|score|scale|grade)\b.{{0,120}}(?:{_RANGE}|out of (?:5|10)\b)"
    rf"|{_RANGE}\)?\s*(?:scale|stars|points|rating|score)|\({_RANGE}\)",
    re.IGNORECASE | re.DOTALL,
)
_TOP_OF_SCALE = re.compile(r"(?i)\b(?:5|10)\s*(?:=|:|\bis\b|\bmeans\b)\s*([^\n;.)]+)")


def read_graders(
    written: Sequence[Json | None], cursor: ConfigCursor, taken: Collection[str] = ()
) -> list[tuple[Json, ConfigCursor]]:
    """Each valid grader with its cursor. `taken` are the names of the eval's graders, when these are a case's."""
    graders = [(spec, cursor.at(n)) for n, spec in enumerate(written) if spec is not None]
    names = set(taken)
    for spec, at in graders:
        if spec.get("name") in names:
            at.at("name").report(f"two graders are called {quoted(spec['name'])}", "rename one of them")
        names.update([spec["name"]] if "name" in spec else [])
    for spec, at in graders:
        names.add(spec.setdefault("name", next(name for name in _names(spec["type"]) if name not in names)))
        _read_grader(spec, at)
    return graders


def read_rubric(written: str | Sequence[Any], cursor: ConfigCursor) -> list[Json]:
    claims = []
    items: Sequence[Any] = [written] if isinstance(written, str) else written
    for n, item in enumerate(items):
        if item is not None:
            claim = (
                item if isinstance(item, dict) and "claim" in item else {"claim": item, "weight": 1, "required": False}
            )
            cursor.at(n).read_text(claim, "claim")
            _check_claim(claim["claim"], cursor.at(n))
            claims.append(claim)
    return claims


def read_workspace(workspace: Json, cursor: ConfigCursor, hidden_files: set[str]) -> None:
    if "from" in workspace:
        workspace["from"] = cursor.at("from").path(workspace["from"], "folder") or ""
    for key, at in (("files", cursor), ("hidden", cursor.collecting(hidden_files))):
        for destination, source in workspace.get(key, {}).items():
            _check_inside(destination, at.at(key, destination))
            workspace[key][destination] = at.at(key, destination).path(source, "file or folder") or ""
    if "read_only" in workspace:
        paths = filter(None, workspace["read_only"])
        workspace["read_only"] = [path if path.startswith("~") else cursor.rebased(path) for path in paths]


def _names(kind: str) -> Iterator[str]:
    yield kind
    yield from (f"{kind}-{n}" for n in count(2))


def _read_grader(spec: Json, cursor: ConfigCursor) -> None:
    if "value" in spec and "column" in spec:
        cursor.at("column").report(f"{cursor.name} has both `value` and `column`", "keep one of them")
    match spec["type"]:
        case "exact" | "contains" | "regex":
            is_file = isinstance(spec.get("value"), dict)
            cursor.read_text(spec, "value")
            if is_file and isinstance(spec["value"], str):  # editors end a file with a line break
                spec["value"] = spec["value"].removesuffix("\n")
        case "json":
            cursor.read_data(spec, "schema")
        case "python":
            read_function(spec, cursor)
            if cursor.base and "/" in spec.get("python", ""):
                spec["python"] = cursor.rebased(spec["python"])
        case "command":  # its script is part of what a score means
            cursor.files.update(own_files(spec["run"], cursor.folder))
        case "judge" | "pairwise":
            spec["rubric"] = read_rubric(spec["rubric"], cursor.at("rubric"))
            if "context" in spec:
                spec["context"] = _read_context(spec["context"], cursor.at("context"))
        case "file":
            _check_inside(spec["path"], cursor.at("path"))


def _read_context(written: Any, cursor: ConfigCursor) -> list[Json]:
    """Each source as {"path": ...}, {"column": ...} or, for a file, {"text": ...}."""
    if not isinstance(written, list):
        return [_context_source(written, cursor)]
    return [_context_source(item, cursor.at(n)) for n, item in enumerate(written) if item is not None]


def _context_source(written: str | Json, cursor: ConfigCursor) -> Json:
    if isinstance(written, str):
        if written.startswith("$"):
            check_json_path(written, cursor, "$.sources[*].text")
            return {"path": written}
        if "." not in written or not os.path.isfile(cursor.folder / cursor.rebased(written)):
            return {"column": written}
        written = {"file": written}
    text = ""
    if path := cursor.path(written["file"]):
        with cursor.reporting():
            text = read_text(cursor.folder / path, MAX_TEXT_BYTES)
    return {"text": text}


def _check_inside(path: str, cursor: ConfigCursor) -> None:
    if PureWindowsPath(path).anchor or ".." in PurePosixPath(path.replace("\\", "/")).parts:
        cursor.report(f"{quoted(path)} leads out of the workspace", "write a relative path with no ..")


def _check_claim(claim: str, cursor: ConfigCursor) -> None:
    if not claim.strip() and cursor.is_sound:
        cursor.report("a claim of the rubric is empty", "write it, or remove it")
    if _SCALE.search(claim):
        top = _TOP_OF_SCALE.search(claim)
        claims = [part.strip() for part in re.split(r",|\band\b", top[1]) if part.strip()] if top else []
        rewrite = [f"The output is {part}" for part in claims] or ["Answers the question asked", "States nothing false"]
        cursor.warn(
            f"{quoted(claim)} asks for a rating, but the judge can only say whether a claim holds",
            f"list what a top rating needs as claims, such as rubric: {json.dumps(rewrite, ensure_ascii=False)}",
        )
