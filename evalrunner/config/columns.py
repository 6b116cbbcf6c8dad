"""Which columns the eval reads, and which column of a file holds each field of a case.

A misspelt `expected` or `graders` column is reported. Read as an ordinary var, it would check nothing.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import Any

from evalrunner.apps import AppOptions
from evalrunner.apps.sending import Template, names_in
from evalrunner.cases import Row
from evalrunner.cases.cells import ANSWER_KEY, Nested, holder, holds, is_path, nested, parse_cell
from evalrunner.cases.rows import column_key, quoted
from evalrunner.documents import ConfigCursor
from evalrunner.documents.validation import slip_for
from evalrunner.errors import InputError, Problem
from evalrunner.graders import GRADERS, GraderOptions, grader_of
from evalrunner.records import Json
from evalrunner.schema_files import schema
from evalrunner.user_json import check_json_path

FIELDS: Json = schema("eval")["$defs"]["case"]["properties"]


def answer_columns(graders: Iterable[Json]) -> frozenset[str]:
    return frozenset(name for spec in graders for name in grader_of(spec).answer_columns)


@dataclass(frozen=True)
class ColumnUsage:
    """The columns that an eval's apps, templates and graders name."""

    apps: Sequence[AppOptions]
    templates: Sequence[Template]
    graders: Sequence[GraderOptions]

    @cached_property
    def template_vars(self) -> frozenset[str]:
        return frozenset(names_in(self.templates))

    @cached_property
    def recorded(self) -> frozenset[str]:
        """The columns that hold outputs. They are no part of a case's content."""
        return frozenset(name for app in self.apps for name in app.output_columns)

    @cached_property
    def ignored(self) -> frozenset[str]:
        return frozenset(name for app in self.apps for name in app.ignored_columns)

    @cached_property
    def transcripts(self) -> frozenset[str]:
        return frozenset(app.transcript_column for app in self.apps if app.transcript_column)

    @cached_property
    def compared(self) -> frozenset[str]:
        """The columns that are compared as answers. Their cells are kept as they were typed."""
        return self.recorded.union(*(grader.answer_columns for grader in self.graders))

    @cached_property
    def names(self) -> frozenset[str]:
        return self.template_vars.union(self.compared, *(grader.context_columns for grader in self.graders))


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

    found = {field: column for field, name in mapping.items() if name and (column := find(name))}
    mapped = {field: column for field, column in found.items() if field in FIELDS}
    renamed = {name: column for name, column in found.items() if name not in FIELDS}
    # The rest of a column that holds the answer may give it away, as other accepted answers do.
    keyed = paths_in({name: mapping.get(name) for name in (*ANSWER_KEY, *(usage.compared - usage.recorded))})
    secret = {column for path in keyed if (column := holder(path, columns))}
    taken = {*mapped.values(), *secret}
    unmapped = (field for field in FIELDS if field not in mapping and (field != "repeat" or usage.recorded))
    by_name = {field: column for field in unmapped if (column := find(field)) and column not in taken}
    fields = by_name | mapped
    secret |= {column for field, column in fields.items() if field in ANSWER_KEY}
    secret |= {column for column in columns if column_key(column) in ANSWER_KEY and column not in fields.values()}
    wanted = sorted(usage.names - {"input", "vars"} - (mapping.keys() - FIELDS.keys()))
    named = {name: column for name in wanted if (column := find(name))} | renamed
    used = {name: column for name, column in named.items() if column not in secret or name in usage.recorded}
    spoken_for = {*fields.values(), *secret, *used.values(), *(mapping.keys() - FIELDS.keys())}
    others = {column: column for column in columns if column not in spoken_for}
    return ColumnLayout(fields, others | used, frozenset(map(column_key, secret)))


def paths_in(mapping: Json) -> list[Nested]:
    return [path for name in mapping.values() if name and (path := nested(name))]


def check_mapping(mapping: Json, cursor: ConfigCursor) -> None:
    """Report what is wrong with a file's `columns`, whatever the file holds."""
    example = "$.inputs.question"
    for name, column in mapping.items():
        at = cursor.at(name)
        if column and is_path(column):
            if not (path := nested(column)):
                at.report(f"the path {column} does not start with a column's name", f"write it like {example}")
            else:
                check_json_path(path.inside, at, example)
        elif name not in FIELDS:
            meant = slip_for(name, list(FIELDS))
            fix = f'did you mean "{meant}"?' if meant else f"to rename a column, give its path: `{name}: $.{column}`"
            at.report(f"unknown key {quoted(name)} in {cursor.name}", fix)
        inside = (key for key in ANSWER_KEY if column and holds(column, mapping.get(key) or ""))
        if name not in ANSWER_KEY and (key := next(inside, None)):
            at.report(f"{column} holds `{key}` too, which the app must not get", "name only the part that it needs")


def wanted_columns(mapping: Json, usage: ColumnUsage) -> Collection[str]:
    holders = (path.column for path in paths_in(mapping))
    return {"id", "input", "expected", "tags", *filter(None, mapping.values()), *holders, *usage.names}


_OTHER_WORDS_FOR_GRADERS = ("assert", "asserts", "assertions", "checks", "scorer", "scorers", "evaluator", "evaluators")
_EXPECTED_AS_OTHERS_CALL_IT = re.compile(r"expected_?(output|answer|result|response|value)s?")


def suspects(layout: ColumnLayout, mapping: Json, usage: ColumnUsage, folder: Path) -> dict[str, str]:
    """The columns that nothing reads and whose names are close to a field's, each with that field."""
    found = {}
    for name, column in layout.vars.items():
        key = column_key(name).strip("_")
        if "graders" not in mapping and (_is_close(key, "graders") or key in _OTHER_WORDS_FOR_GRADERS):
            found[column] = "graders"
        elif "expected" not in mapping and "expected" not in layout.fields and _may_be_expected(key, usage):
            found[column] = "expected"
    read = _columns_read(usage, folder) if found else ()
    return {column: field for column, field in found.items() if column_key(column) not in read}


def misspelt_columns(row: Row, columns: dict[str, str], fields: Json) -> Iterator[Problem]:
    """`columns` are the suspects. A column named `grader` may well say who graded, so its cell must hold graders."""
    for column, field in columns.items():
        value = row.values[column]
        is_misspelt = _holds_graders(value) if field == "graders" else value not in (None, "")
        if is_misspelt and column not in answer_columns(fields.get("graders", ())):
            fix = f"rename it to {quoted(field)}; if it is something else, give the file `columns: {{{field}: null}}`"
            yield Problem(row.place, f"nothing reads the column {quoted(column)}, which looks like `{field}`", fix)


def _may_be_expected(key: str, usage: ColumnUsage) -> bool:
    if _EXPECTED_AS_OTHERS_CALL_IT.fullmatch(key):  # the other graders say that the case has no expected value
        return any(grader.expected_is_optional for grader in usage.graders)
    # Not `unexpected` or `inspected`, and not `expected_at` or `expected_2`.
    return key[:1] in ("e", "x") and not re.match(r"expected[_\d]", key) and _is_close(key, "expected")


def _is_close(key: str, field: str) -> bool:
    return abs(len(key) - len(field)) <= 2 and SequenceMatcher(None, key, field).ratio() >= 0.8


def _holds_graders(value: Any) -> bool:
    if isinstance(value, str) and "type" in value:
        with suppress(InputError):
            value = parse_cell("graders", value, "")[0]
    specs = value if isinstance(value, list) else [value]
    return any("type" in spec if isinstance(spec, dict) else spec in list(GRADERS) for spec in specs)


def _columns_read(usage: ColumnUsage, folder: Path) -> Collection[str]:
    """The columns that are named anywhere, in the user's code too."""
    reads = [app.columns_in_code(folder) for app in usage.apps]
    reads += [grader.columns_in_code(folder) for grader in usage.graders]
    return set(map(column_key, usage.names.union(usage.ignored, *(read.named for read in reads))))
