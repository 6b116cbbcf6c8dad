"""From a file's columns to a case's fields, including an expected value with several right answers.

A misspelt `expected` or `graders` column is reported. Read as an ordinary var, it would check nothing.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.cells import ANSWER_KEY, parse_cell
from evalrunner.cases.cells import split_tags as split_tags
from evalrunner.cases.rows import column_key, quoted
from evalrunner.config.usage import ColumnUsage, columns_of, context_columns
from evalrunner.config.user_code import ColumnsRead, command_files, read_by_command, read_by_function
from evalrunner.errors import InputError, Problem
from evalrunner.records import Json
from evalrunner.schema_files import schema

FIELDS: Json = schema("eval")["$defs"]["case"]["properties"]


@dataclass(frozen=True)
class ColumnLayout:
    fields: dict[str, str]  # the column of each field that the rows have
    vars: dict[str, str]  # the column of each var
    answer_key: frozenset[str]  # columns, in their `column_key` form


def lay_out(columns: Sequence[str], mapping: Json, usage: ColumnUsage) -> ColumnLayout:
    """Names match whatever their case and spacing, but an exact match comes first."""
    loosely = {column_key(column): column for column in reversed(columns)}

    def find(name: str) -> str | None:
        return name if name in columns else loosely.get(column_key(name))

    mapped = {field: column for field, name in mapping.items() if name and (column := find(name))}
    unmapped = (field for field in FIELDS if field not in mapping and (field != "repeat" or usage.recorded_apps))
    by_name = {field: column for field in unmapped if (column := find(field)) and column not in mapped.values()}
    fields = by_name | mapped
    secret = {column for field, column in fields.items() if field in ANSWER_KEY}
    secret |= {column for column in columns if column_key(column) in ANSWER_KEY and column not in fields.values()}
    named = {name: column for name in sorted(usage.names - {"input", "vars"}) if (column := find(name))}
    used = {name: column for name, column in named.items() if column not in secret or name in usage.recorded}
    spoken_for = {*fields.values(), *secret, *used.values()}
    others = {column: column for column in columns if column not in spoken_for}
    return ColumnLayout(fields, others | used, frozenset(map(column_key, secret)))


def wanted_columns(mapping: Json, usage: ColumnUsage) -> Collection[str]:
    return {"id", "input", "expected", "tags", *filter(None, mapping.values()), *usage.names}


_GRADER_TYPES = schema("eval")["$defs"]["grader"]["properties"]["type"]["enum"]
_OTHER_WORDS_FOR_GRADERS = ("assert", "asserts", "assertions", "checks", "scorer", "scorers", "evaluator", "evaluators")
_EXPECTED_AS_OTHERS_CALL_IT = re.compile(r"expected_?(output|answer|result|response|value)s?")
_CAN_GO_WITHOUT_EXPECTED = ("judge", "pairwise", "json", "tool_calls", "python", "command")


def suspects(layout: ColumnLayout, mapping: Json, usage: ColumnUsage, folder: Path) -> dict[str, str]:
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


def _may_be_expected(key: str, usage: ColumnUsage) -> bool:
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


def _columns_read(usage: ColumnUsage, folder: Path) -> Collection[str]:
    read = ColumnsRead(usage.names | context_columns(usage.graders))
    for spec in (*usage.graders, *(app.spec for app in usage.apps)):
        if spec["type"] == "python" and spec.get("function"):
            read |= read_by_function(spec, folder)
        elif spec["type"] == "command" and spec.get("run"):
            read |= read_by_command(spec["run"], (folder / name for name in command_files(spec["run"], folder)))
    return {
        column_key(name) for name in read.named.union(*(app.get("other_outputs", ()) for app in usage.recorded_apps))
    }
