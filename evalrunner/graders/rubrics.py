"""Reads a judge's `rubric` and `context`, in any form that they are written in, into one form."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from evalrunner.cases.rows import MAX_TEXT_BYTES, quoted, read_text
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


def read_context(written: Any, cursor: ConfigCursor) -> list[Json]:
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
