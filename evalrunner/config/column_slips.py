"""Columns that were meant to be `expected` or `graders`. Read as ordinary vars, they would check nothing."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.problems import quoted
from evalrunner.cases.rows import column_key
from evalrunner.config.columns import Layout, parse_cell
from evalrunner.config.usage import Usage, columns_of, context_columns
from evalrunner.config.user_code import ColumnsRead, command_files, read_by_command, read_by_function
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.shipped import schema

_GRADER_TYPES = schema("eval")["$defs"]["grader"]["properties"]["type"]["enum"]
_OTHER_WORDS_FOR_GRADERS = ("assert", "asserts", "assertions", "checks", "scorer", "scorers", "evaluator", "evaluators")
_EXPECTED_AS_OTHERS_CALL_IT = re.compile(r"expected_?(output|answer|result|response|value)s?")
_CAN_GO_WITHOUT_EXPECTED = ("judge", "pairwise", "json", "tool_calls", "python", "command")


def suspects(layout: Layout, mapping: Json, usage: Usage, folder: Path) -> dict[str, str]:
    """The columns that nothing reads and whose names are close to a field's, each with that field."""
    found = {}
    for column in layout.vars.values():
        key = column_key(column).strip("_")
        if "graders" not in mapping and (_is_close(key, "graders") or key in _OTHER_WORDS_FOR_GRADERS):
            found[column] = "graders"
        elif "expected" not in mapping and "expected" not in layout.fields and _may_be_expected(key, usage):
            found[column] = "expected"
    read = _columns_read(usage, folder) if found else ()
    return {column: field for column, field in found.items() if column_key(column) not in read}


def slips_in(row: Row, columns: dict[str, str], fields: Json) -> Iterator[Problem]:
    """`columns` are the suspects. A column named `grader` may well say who graded, so its cell must hold graders."""
    for column, field in columns.items():
        value = row.values[column]
        is_slip = _holds_graders(value) if field == "graders" else value not in (None, "")
        if is_slip and column not in columns_of(fields.get("graders", ())):
            fix = f"rename it to {quoted(field)}; if it is something else, give the file `columns: {{{field}: null}}`"
            yield Problem(row.place, f"nothing reads the column {quoted(column)}, which looks like `{field}`", fix)


def _may_be_expected(key: str, usage: Usage) -> bool:
    if _EXPECTED_AS_OTHERS_CALL_IT.fullmatch(key):  # the other graders say that the case has no expected value
        return any(spec["type"] in _CAN_GO_WITHOUT_EXPECTED for spec in usage.graders)
    # Not `unexpected` or `inspected`, and not `expected_at` or `expected_2`.
    return key[:1] in ("e", "x") and not re.match(r"expected[_\d]", key) and _is_close(key, "expected")


def _is_close(key: str, field: str) -> bool:
    return abs(len(key) - len(field)) <= 2 and SequenceMatcher(None, key, field).ratio() >= 0.8


def _holds_graders(value: Any) -> bool:
    if isinstance(value, str) and "type" in value:
        with suppress(InputError):
            value = parse_cell("graders", value, "")[0]
    specs = value if isinstance(value, list) else [value]
    return any(spec in _GRADER_TYPES or (isinstance(spec, dict) and "type" in spec) for spec in specs)


def _columns_read(usage: Usage, folder: Path) -> Collection[str]:
    read = ColumnsRead(usage.names | context_columns(usage.graders))
    for spec in (*usage.graders, *(app.spec for app in usage.apps)):
        if spec["type"] == "python" and spec.get("function"):
            read |= read_by_function(spec, folder)
        elif spec["type"] == "command" and spec.get("run"):
            read |= read_by_command(spec["run"], (folder / name for name in command_files(spec["run"], folder)))
    return {
        column_key(name) for name in read.named.union(*(app.get("other_outputs", ()) for app in usage.recorded_apps))
    }
