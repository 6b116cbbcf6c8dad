"""Turns the entries under `cases`, inline or in files, into cases, each with its own id."""

import glob
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.cells import IF_NO_HEADER, is_path, lists_of_objects, parse_cell, split_tags, with_nested
from evalrunner.cases.files import FileOptions, is_otlp, is_table, scan_rows
from evalrunner.cases.messages import conversation_in
from evalrunner.cases.rows import LeftOut, as_typed, column_key, quoted
from evalrunner.cases.spellings import unify_tags
from evalrunner.config.columns import (
    FIELDS,
    ColumnLayout,
    ColumnUsage,
    answer_columns,
    check_mapping,
    lay_out,
    misspelt_columns,
    paths_in,
    suspects,
    wanted_columns,
)
from evalrunner.config.versioning import hash_of
from evalrunner.documents import ConfigCursor
from evalrunner.documents.validation import Validator, home_of, slip_for
from evalrunner.errors import Problem, did_you_mean
from evalrunner.graders import read_graders
from evalrunner.graders.judging import read_rubric
from evalrunner.project import is_leftover
from evalrunner.project.user_code import code_reads_vars
from evalrunner.records import Case, Json
from evalrunner.schema_files import schema
from evalrunner.store.files import with_own_text
from evalrunner.store.runs import MANIFEST
from evalrunner.user_json import check_json_path

_SCALARS = frozenset({"id", "input", "expected", "reason", "retired", "repeat"})
_NAMING_FILES = frozenset({"graders", "rubric", "workspace", "attachments"})
_ALSO_VARS = ("id", "tags", "source", "state")  # fields that are also vars, if a template or grader names them
_SOURCES = schema("eval")["$defs"]["source"]["enum"]
_ADD_FORMAT = "give the file `format: otel`"
_NAME_A_CASE = ("input", "expected", "turns", "state", "attachments")


def is_reason(text: str) -> bool:
    """Whether this text in a `retired` column retires the case."""
    return text.strip().lower() not in ("", "false", "no", "0")


def read_workspace(workspace: Json, cursor: ConfigCursor, hidden_files: set[str]) -> None:
    """Check the paths of an eval's or a case's workspace. Those under `hidden` are added to `hidden_files`."""
    if "from" in workspace:
        workspace["from"] = cursor.at("from").path(workspace["from"], "folder") or ""
    for key, at in (("files", cursor), ("hidden", cursor.collecting(hidden_files))):
        for destination, source in workspace.get(key, {}).items():
            at.at(key, destination).inside_workspace(destination)
            workspace[key][destination] = at.at(key, destination).path(source, "file or folder") or ""
    if "read_only" in workspace:
        paths = filter(None, workspace["read_only"])
        workspace["read_only"] = [
            path if path.startswith("~") else cursor.at("read_only").rebased(path) for path in paths
        ]


@dataclass(frozen=True)
class FieldReader:
    usage: ColumnUsage
    app_files: set[str]  # the files that cases name are added to these
    grader_files: set[str]

    def from_inline(self, row: Row, cursor: ConfigCursor) -> Json:
        """The fields of a case in eval.yaml, which the schema has checked already."""
        fields = {key: value for key, value in row.values.items() if key in FIELDS and value is not None}
        others = {key: value for key, value in row.values.items() if key not in FIELDS}
        others |= {key: fields[key] for key in _ALSO_VARS if key in self.usage.names and key in fields}
        if "tags" in fields:
            fields["tags"] = one_or_many(fields["tags"])
        return self._finish(fields, others, row, cursor)

    def from_file(self, row: Row, layout: ColumnLayout, is_table: bool, cursor: ConfigCursor) -> Json:
        """The fields of a file's row. Plain ones skip the schema, which would take most of the time in a large file."""
        fields, structured = {}, {}
        others = {name: row.values[column] for name, column in layout.vars.items()}
        for name, column in layout.fields.items():
            value = row.values[column]
            if value is None or (isinstance(value, str) and (is_table or name not in _SCALARS) and not value.strip()):
                continue
            if name in ("input", "expected") or (name in _SCALARS and not isinstance(value, dict | list)):
                fields[name] = value if isinstance(value, str) else row.as_typed(column)
            elif name == "source" and value in _SOURCES:
                fields[name] = value
            elif name == "source" or (name == "state" and is_table and str(value).lstrip()[0] not in "{["):
                others.setdefault(name, value)  # an ordinary column that happens to have the name
            elif name == "tags" and (tags := _plain_tags(value, is_table)) is not None:
                fields[name] = tags
            else:
                structured[name] = column
        if structured:
            cursor = cursor.on_row(row.place)
            fields |= _structured_fields(row, structured, is_table, cursor)
        if spelled := row.spelled:
            row = row._replace(spelled={name: spelled[column] for name, column in (layout.vars | structured).items()})
        return self._finish(fields, others, row, cursor)

    def _finish(self, fields: Json, others: Json, row: Row, cursor: ConfigCursor) -> Json:
        compared, spelled = self.usage.compared, row.spelled or {}
        if not _NAMING_FILES.isdisjoint(fields):
            self._read_files(fields, cursor)
            compared |= answer_columns(fields.get("graders", ()))
        if "vars" in fields:
            others = others | fields["vars"]
            spelled = spelled | (spelled["vars"] if isinstance(spelled.get("vars"), dict) else {})
        for name in compared.intersection(others) if compared else ():
            others[name] = as_typed(others[name], spelled.get(name))
            if name in self.usage.transcripts and isinstance(others[name], str) and others[name].strip():
                with cursor.reporting():
                    others[name] = parse_cell(name, others[name], row.place)[0]
        if "retired" in fields and not is_reason(fields["retired"]):
            del fields["retired"]
        fields["vars"], fields["place"] = others, row.place
        return fields

    def _read_files(self, fields: Json, cursor: ConfigCursor) -> None:
        grading = cursor.collecting(self.grader_files)
        if "graders" in fields:
            taken = [grader.name for grader in self.usage.graders]
            fields["graders"] = [spec for spec, _ in read_graders(fields["graders"], grading.at("graders"), taken)]
        if "rubric" in fields:
            fields["rubric"] = read_rubric(fields["rubric"], grading.at("rubric"))
        if "workspace" in fields:
            read_workspace(fields["workspace"], cursor.collecting(self.app_files).at("workspace"), self.grader_files)
        if "attachments" in fields:
            at = cursor.collecting(set()).at("attachments")
            paths = (at.at(n).path(path) for n, path in enumerate(fields["attachments"]) if path)
            fields["attachments"] = list(filter(None, paths))


def one_or_many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain_tags(value: Any, is_table: bool) -> list[str] | None:
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return split_tags(value) if is_table else [value]
    return value if isinstance(value, list) and all(isinstance(tag, str) for tag in value) else None


def _structured_fields(row: Row, columns: dict[str, str], is_table: bool, cursor: ConfigCursor) -> Json:
    fields, validator = {}, Validator(schema("eval"), cursor.locate)
    for name, column in columns.items():
        value, spelled = row.values[column], (row.spelled or row.values)[column]
        with cursor.reporting():
            if isinstance(value, str) and (is_table or name != "state"):
                value, spelled = parse_cell(name, value, row.place)
            if name in ("graders", "tags"):
                value, spelled = one_or_many(value), one_or_many(spelled)
            fields[name] = validator.conform(value, spelled, FIELDS[name], (name,))
    cursor.problems.extend(validator.problems)
    cursor.faulty.update(validator.faulty)
    return {name: value for name, value in fields.items() if value is not None}


@dataclass
class CaseReader:
    fields: FieldReader
    takes_messages: bool  # whether an input that is a conversation, written as text, is read as messages
    answer_key: set[str] = field(default_factory=set)  # the names of the columns that held the answer key
    doubtful: set[str] = field(default_factory=set)  # places of rows that already have a problem

    def read(self, entries: list[Json | None], spelled: Any, cursor: ConfigCursor) -> tuple[list[Case], list[Case]]:
        """The live cases and the retired ones."""
        rows = []
        for n, entry in enumerate(entries):
            at = cursor.at(n)
            if entry is not None and "file" not in entry:
                rows.append(self._inline(Row(at.place, entry, spelled[n] if spelled else None), at))
            elif entry is not None and at.is_sound:
                rows += self._entry(entry, at)
        cursor.warnings.extend(unify_tags(rows))
        if self.takes_messages:
            for row in rows:
                if messages := conversation_in(row.get("input")):
                    row["input"] = messages
        return identify(rows, self.fields.usage, cursor.problems)

    def _inline(self, row: Row, cursor: ConfigCursor) -> Json:
        fields = self.fields.from_inline(row, cursor)
        used = self.fields.usage.names | answer_columns(fields.get("graders", ()))
        refused = [key for key in row.values if key not in FIELDS and key not in used and self._refuse(key, cursor)]
        if refused or not cursor.is_sound:
            self.doubtful.add(row.place)
        return fields

    def _refuse(self, key: str, cursor: ConfigCursor) -> bool:
        """Report an inline case's unknown key, unless the user's code may read it as a var. True if it is reported."""
        if meant := slip_for(key, [*FIELDS, "file", *sorted(self.fields.usage.names)]):
            fix = f'did you mean "{meant}"?'
        elif code_reads_vars(self.fields.app_files | self.fields.grader_files, cursor.folder):
            return False
        else:
            home = home_of(key, cursor.keys, schema("eval"))
            fix = f"it belongs {home}" if home else "no template or grader uses it; to keep it, put it under `vars`"
        cursor.at(key).report(f"unknown key {quoted(key)} in {cursor.name}", fix)
        return True

    def _entry(self, entry: Json, cursor: ConfigCursor) -> list[Json]:
        paths, options = _matches(entry["file"], cursor.at("file")), FileOptions.of(entry)
        problems_before = len(cursor.problems)
        for name, cause, fix in options.misfits(list(map(Path, paths))):
            cursor.at(name).report(cause, fix)
        if options.rows:
            check_json_path(options.rows, cursor.at("rows"), "$.examples")
        check_mapping(entry.get("columns", {}), cursor.at("columns"))
        if len(cursor.problems) > problems_before or not paths:
            return []
        groups = [paths] if options.format == "otel" else [[path] for path in paths]
        return [row for group in groups for row in self._files(group, entry, cursor)]

    def _files(self, paths: list[str], entry: Json, cursor: ConfigCursor) -> list[Json]:
        """One file, or several whose traces are read together."""
        mapping, usage = entry.get("columns", {}), self.fields.usage
        files = [Path(os.path.normpath(cursor.folder / path)) for path in paths]
        in_file, has_cells = replace(cursor, case_folder=os.path.dirname(paths[0])), is_table(files[0])
        wanted, nested = wanted_columns(mapping, usage), paths_in(mapping)
        layouts: dict[tuple[str, ...], ColumnLayout] = {}
        doubted: dict[tuple[str, ...], dict[str, str]] = {}
        rows: list[Json] = []
        problems_at_start, misplaced = len(cursor.problems), None
        for row in scan_rows(files, FileOptions.of(entry), wanted):
            if isinstance(row, Problem):
                (cursor.warnings if isinstance(row, LeftOut) else cursor.problems).append(row)
                continue
            if nested:
                row = with_nested(row, nested)
            if (columns := tuple(row.values)) not in layouts:
                layouts[columns] = lay_out(columns, mapping, usage)
                doubted[columns] = suspects(layouts[columns], mapping, usage, cursor.folder)
                if is_otlp(row):
                    cursor.problems.append(Problem(row.place, "these are OpenTelemetry spans", _ADD_FORMAT))
                    return []
                if not rows and "rows" not in entry:
                    misplaced = _holds_the_rows(row, wanted)
            problems_before = len(cursor.problems)
            rows.append(_with_entry(self.fields.from_file(row, layouts[columns], has_cells, in_file), entry))
            if doubted[columns]:
                cursor.problems.extend(misspelt_columns(row, doubted[columns], rows[-1]))
            if len(cursor.problems) > problems_before:
                self.doubtful.add(row.place)
        if misplaced and len(rows) == 1:
            cursor.problems.append(misplaced)
            return []
        self.answer_key.update(*(layout.answer_key for layout in layouts.values()))
        if not rows and len(cursor.problems) == problems_at_start:
            cursor.at("file").report(f"{files[0]} has no cases", "add cases to it; a table needs them below its header")
        elif rows and _lacks_columns(mapping, layouts, files[0], cursor):
            self.doubtful.update(row["place"] for row in rows)
        return rows


def _holds_the_rows(row: Row, wanted: Collection[str]) -> Problem | None:
    """Finds a list of cases inside a document. Without `rows`, the whole document would be read as one case."""
    telling = set(map(column_key, wanted)) - {"id", "tags"}
    if telling.isdisjoint(map(column_key, row.values)) and row.values.keys().isdisjoint({"turns", "vars", "state"}):
        for path, items in lists_of_objects(row.values):
            if not telling.isdisjoint(map(column_key, items[0])):
                return Problem(row.place, f"the list of cases is under {path}", f"give the file `rows: {path}`")
    return None


def _with_entry(fields: Json, entry: Json) -> Json:
    """Add the `tags` and `source` that the file's entry gives to all of its rows."""
    if "tags" in entry:
        fields["tags"] = [*fields.get("tags", ()), *one_or_many(entry["tags"])]
    if "source" in entry:
        fields.setdefault("source", entry["source"])
    elif entry.get("format") == "otel":
        fields.setdefault("source", "production")
    return fields


def _matches(pattern: str, cursor: ConfigCursor) -> list[str]:
    path = cursor.rebased(pattern)
    if "\0" in path or os.path.isfile(cursor.folder / path) or not any(mark in pattern for mark in "*?["):
        return list(filter(None, [cursor.path(pattern)]))
    found = glob.glob(path, root_dir=cursor.folder, recursive=True)
    if not (
        paths := sorted(
            Path(os.path.normpath(name)).as_posix() for name in found if _may_hold_cases(cursor.folder / name)
        )
    ):
        cursor.report(f"no file matches {quoted(pattern)}", "patterns start from the folder of this file")
    cursor.files.update(paths)
    return paths


def _may_hold_cases(path: Path) -> bool:
    """A wide pattern also finds what Excel and Finder leave, and the copy of the cases in each stored run."""
    is_stray = is_leftover(path.name) or path.parent.name == "__MACOSX"
    return os.path.isfile(path) and not is_stray and not os.path.isfile(path.with_name(MANIFEST))


def _lacks_columns(
    mapping: Json, layouts: dict[tuple[str, ...], ColumnLayout], file: Path, cursor: ConfigCursor
) -> bool:
    columns = dict.fromkeys(column for names in layouts for column in names)
    missing = {
        name: wanted
        for name, wanted in mapping.items()
        if wanted and column_key(wanted) not in map(column_key, columns)
    }
    may_lack_header = is_table(file) and all(name in missing for name, wanted in mapping.items() if wanted)
    for name, wanted in missing.items():
        if is_path(wanted):
            cause = f"no row of {file} has {wanted}"
            fix = f"correct the path; the columns are {', '.join(name for name in columns if not is_path(name))}"
        else:
            cause, fix = f"{file} has no column {quoted(wanted)}", did_you_mean(wanted, columns)
        cursor.at("columns", name).report(cause, fix + IF_NO_HEADER * (may_lack_header and not fix.endswith("?")))
    return bool(missing)


_NO_VARS: Json = {}  # shared, as a large eval would otherwise hold megabytes of empty dicts


def identify(rows: Sequence[Json], usage: ColumnUsage, problems: list[Problem]) -> tuple[list[Case], list[Case]]:
    """The live cases and the retired ones, each with its own id, and with recorded repeats gathered."""
    _name_by_content([row for row in rows if not row.get("id", "").strip()], usage)
    by_id: dict[str, list[Json]] = defaultdict(list)
    for row in rows:
        row["id"] = row["id"].strip()
        by_id[row["id"]].append(row)
    live: list[Case] = []
    retired: list[Case] = []
    for same in by_id.values():
        if len(same) > 1:
            problems.extend(_clashes(same, usage))
        (retired if any("retired" in row for row in same) else live).append(_case(same, usage))
    return live, retired


def _name_by_content(rows: Sequence[Json], usage: ColumnUsage) -> None:
    """Give each row an id from a hash of its content.

    Vars count only where the input is missing or shared, so that a new column seldom renames a case.
    """
    for row in rows:
        row["id"] = hash_of(with_own_text([row.get(key) for key in _NAME_A_CASE]))[:12]
    counts = Counter((row["id"], row.get("repeat")) for row in rows)
    shared = {name for (name, _), count in counts.items() if count > 1}
    seen: Counter[tuple[str, str | None]] = Counter()
    for row in rows:
        if row["id"] in shared or "input" not in row:
            telling = usage.names - usage.recorded if usage.recorded else row["vars"]
            if values := {name: value for name, value in row["vars"].items() if name in telling}:
                row["id"] = hash_of([row["id"], values])[:12]
            seen[key := (row["id"], row.get("repeat"))] += 1
            if seen[key] > 1:
                row["id"] += f"-{seen[key]}"


def _clashes(same: list[Json], usage: ColumnUsage) -> Iterator[Problem]:
    """Rows may share an id only if they are recorded repeats of one case."""
    first, repeats = same[0], {same[0].get("repeat")}
    for row in same[1:]:
        name, repeat = quoted(row["id"]), row.get("repeat")
        if not usage.recorded or repeat is None or repeat in repeats or None in repeats:
            fix = "give each case its own id" + (", or each repeat its own `repeat`" if usage.recorded else "")
            yield Problem(row["place"], f"the id {name} is already used at {first['place']}", fix)
        elif differing := [key for key in ("input", "expected", "graders", "rubric") if row.get(key) != first.get(key)]:
            cause = f"this repeat of case {name} has a different {differing[0]} from the one at {first['place']}"
            yield Problem(row["place"], cause, "make them agree, or give it its own id")
        repeats.add(repeat)


def _case(same: list[Json], usage: ColumnUsage) -> Case:
    if usage.recorded and "repeat" in same[0]:
        same.sort(key=lambda row: (len(row.get("repeat", "")), row.get("repeat", "")))  # 2 before 10
        same[0]["recordings"] = [row["vars"] for row in same]
    fields = same[0]
    fields.pop("repeat", None)
    fields.pop("retired", None)
    fields["vars"] = fields.get("vars") or _NO_VARS
    return Case(**fields)
