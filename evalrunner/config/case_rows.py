"""The entries under `cases`, inline or in files, as the fields of each row."""

import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.files import TABLES, scan_rows
from evalrunner.cases.problems import quoted
from evalrunner.cases.rows import as_typed, column_key
from evalrunner.config.columns import FIELDS, Layout, lay_out, parse_cell, split_tags, wanted_columns
from evalrunner.config.conform import Conformer
from evalrunner.config.explain import home_of, slip_for
from evalrunner.config.graders import read_graders, read_rubric, read_workspace
from evalrunner.config.sites import Site
from evalrunner.config.usage import Usage, code_reads_vars, columns_of
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Json
from evalrunner.shipped import schema

_SCALARS = frozenset({"id", "input", "expected", "reason", "retired", "repeat"})
_SOURCES = schema("eval")["$defs"]["source"]["enum"]
_NOT_RETIRED = ("", "false", "no", "0")


@dataclass
class RowReader:
    """Yields each case as keyword arguments for `Case`, plus `retired` and `repeat`, and notes what it met."""

    usage: Usage
    app_files: set[str]
    grader_files: set[str]
    answer_key: set[str] = field(default_factory=set)  # the columns that hold it
    doubtful: set[str] = field(default_factory=set)  # places of rows that already have a problem

    def read(self, entries: list[Json | None], spelled: Any, site: Site) -> Iterator[Json]:
        for n, entry in enumerate(entries):
            at = site.at(n)
            if entry is not None and "file" not in entry:
                yield self._inline(Row(at.place, entry, spelled[n] if spelled else None), at)
            elif entry is not None and at.is_sound:
                for path in _matches(entry["file"], at.at("file")):
                    yield from self._file(path, entry, at)

    def _inline(self, row: Row, site: Site) -> Json:
        fields = {key: value for key, value in row.values.items() if key in FIELDS and value is not None}
        used = self.usage.names | columns_of(filter(None, fields.get("graders", ())))
        others = {key: value for key, value in row.values.items() if key not in FIELDS}
        refused = [key for key in others if key not in used and self._refuse(key, site)]
        if refused or not site.is_sound:
            self.doubtful.add(row.place)
        others |= {key: fields[key] for key in ("id", "tags", "source", "state") if key in used and key in fields}
        fields["tags"] = [fields["tags"]] if isinstance(fields.get("tags"), str) else fields.get("tags", [])
        return self._finish(fields, others, row, site)

    def _refuse(self, key: str, site: Site) -> bool:
        """An inline case's unknown key is a var if something reads it."""
        if meant := slip_for(key, [*FIELDS, "file", *sorted(self.usage.names)]):
            fix = f'did you mean "{meant}"?'
        elif code_reads_vars(self.app_files | self.grader_files, site):
            return False
        else:
            home = home_of(key, site.keys, schema("eval"))
            fix = f"it belongs {home}" if home else "no template or grader uses it; to keep it, put it under `vars`"
        site.at(key).report(f"unknown key {quoted(key)} in {site.name}", fix)
        return True

    def _file(self, path: str, entry: Json, site: Site) -> Iterator[Json]:
        mapping, file = entry.get("columns", {}), Path(os.path.normpath(site.folder / path))
        in_file = replace(site, base=os.path.dirname(path), keys=())
        is_table = file.suffix.lower() in TABLES
        tags = [entry["tags"]] if isinstance(entry.get("tags"), str) else entry.get("tags", [])
        layouts: dict[tuple[str, ...], Layout] = {}
        problems_before, places = len(site.problems), []
        for row in scan_rows(file, sheet=entry.get("sheet"), wanted=wanted_columns(mapping, self.usage)):
            if isinstance(row, Problem):
                site.problems.append(row)
                continue
            if (columns := tuple(row.values)) not in layouts:
                layouts[columns] = lay_out(columns, mapping, self.usage)
            fields = self._row(row, layouts[columns], is_table, in_file)
            if tags:
                fields["tags"] = list(dict.fromkeys([*fields.get("tags", ()), *tags]))
            if "source" in entry:
                fields.setdefault("source", entry["source"])
            places.append(row.place)
            yield fields
        self.answer_key.update(*(layout.answer_key for layout in layouts.values()))
        if not layouts and len(site.problems) == problems_before:
            site.at("file").report(f"{file} has no cases", "add rows to it, below a header if it is a table")
        elif layouts and _lacks_columns(mapping, layouts, file, site):
            self.doubtful.update(places)

    def _row(self, row: Row, layout: Layout, is_table: bool, site: Site) -> Json:
        """Plain fields skip the schema, which would take most of the time of a large file."""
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
            elif name == "source" or (name == "state" and is_table and value.lstrip()[0] not in "{["):
                others.setdefault(name, value)  # an ordinary column that happens to have the name
            elif name == "tags" and isinstance(value, str) and not value.lstrip().startswith("["):
                fields[name] = split_tags(value) if is_table else [value]
            elif name == "tags" and isinstance(value, list) and all(isinstance(tag, str) for tag in value):
                fields[name] = value
            else:
                structured[name] = column
        if structured:
            site = replace(site, locate=lambda *_: row.place, faulty=set())
            fields |= self._structured(row, structured, is_table, site)
        if row.spelled:
            row = row._replace(
                spelled={name: row.spelled[column] for name, column in (layout.vars | structured).items()}
            )
        return self._finish(fields, others, row, site)

    def _structured(self, row: Row, columns: dict[str, str], is_table: bool, site: Site) -> Json:
        fields, problems_before = {}, len(site.problems)
        conformer = Conformer(schema("eval"), site.locate)
        for name, column in columns.items():
            value, spelled = row.values[column], (row.spelled or row.values)[column]
            with site.reporting():
                if isinstance(value, str) and (is_table or name != "state"):
                    value, spelled = parse_cell(name, value, row.place)
                if name in ("graders", "tags") and not isinstance(value, list):
                    value, spelled = [value], [spelled]
                fields[name] = conformer.conform(value, spelled, FIELDS[name], (name,))
        site.problems.extend(conformer.problems)
        site.faulty.update(conformer.faulty)
        if len(site.problems) > problems_before:
            self.doubtful.add(row.place)
        return {name: value for name, value in fields.items() if value is not None}

    def _finish(self, fields: Json, others: Json, row: Row, site: Site) -> Json:
        compared, spelled = self.usage.compared, row.spelled or {}
        if not fields.keys().isdisjoint(("graders", "rubric", "workspace", "attachments")):
            self._read_files(fields, site)
            compared |= columns_of(fields.get("graders", ()))
        if "vars" in fields:
            others = others | fields["vars"]
            spelled = spelled | (spelled["vars"] if isinstance(spelled.get("vars"), dict) else {})
        for name in compared.intersection(others):
            others[name] = as_typed(others[name], spelled.get(name))
            if name in self.usage.transcripts and isinstance(others[name], str) and others[name].strip():
                with site.reporting():
                    others[name] = parse_cell(name, others[name], row.place)[0]
        if "retired" in fields and fields["retired"].strip().lower() in _NOT_RETIRED:
            del fields["retired"]
        fields["vars"], fields["place"] = others, row.place
        return fields

    def _read_files(self, fields: Json, site: Site) -> None:
        grading = site.collecting(self.grader_files)
        if "graders" in fields:
            taken = [spec["name"] for spec in self.usage.graders]
            fields["graders"] = [spec for spec, _ in read_graders(fields["graders"], grading.at("graders"), taken)]
        if "rubric" in fields:
            fields["rubric"] = read_rubric(fields["rubric"], grading.at("rubric"))
        if "workspace" in fields:
            read_workspace(fields["workspace"], site.collecting(self.app_files).at("workspace"), self.grader_files)
        if "attachments" in fields:
            at = site.collecting(set()).at("attachments")
            paths = (at.at(n).path(path) for n, path in enumerate(fields["attachments"]) if path)
            fields["attachments"] = list(filter(None, paths))


def _matches(pattern: str, site: Site) -> list[str]:
    path = site.rebased(pattern)
    if "\0" in path or os.path.isfile(site.folder / path) or not any(mark in pattern for mark in "*?["):
        return list(filter(None, [site.path(pattern)]))
    found = glob.glob(path, root_dir=site.folder, recursive=True)
    paths = sorted(site.rebased(name) for name in found if not Path(name).name.startswith("~$"))  # Excel's lock files
    if not (paths := [path for path in paths if os.path.isfile(site.folder / path)]):
        site.report(f"no file matches {quoted(pattern)}", "patterns start from the folder of this file")
    site.files.update(paths)
    return paths


def _lacks_columns(mapping: Json, layouts: dict[tuple[str, ...], Layout], file: Path, site: Site) -> bool:
    columns = dict.fromkeys(column for names in layouts for column in names)
    missing = {
        name: wanted
        for name, wanted in mapping.items()
        if wanted and column_key(wanted) not in map(column_key, columns)
    }
    for name, wanted in missing.items():
        site.at("columns", name).report(f"{file} has no column {quoted(wanted)}", did_you_mean(wanted, columns))
    return bool(missing)
