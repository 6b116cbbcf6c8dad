"""One row as keyword arguments for `Case`, plus `retired` and `repeat`."""

from dataclasses import dataclass
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.rows import as_typed
from evalrunner.config.columns import FIELDS, Layout, parse_cell, split_tags
from evalrunner.config.conform import Conformer
from evalrunner.config.graders import read_graders, read_rubric, read_workspace
from evalrunner.config.sites import Site
from evalrunner.config.usage import Usage, columns_of
from evalrunner.records import Json
from evalrunner.shipped import schema

_SCALARS = frozenset({"id", "input", "expected", "reason", "retired", "repeat"})
_NAMING_FILES = frozenset({"graders", "rubric", "workspace", "attachments"})
_ALSO_VARS = ("id", "tags", "source", "state")  # when a template or grader asks for them
_SOURCES = schema("eval")["$defs"]["source"]["enum"]
_NOT_RETIRED = ("", "false", "no", "0")


@dataclass(frozen=True)
class FieldReader:
    usage: Usage
    app_files: set[str]  # the files that cases name are added to these
    grader_files: set[str]

    def from_inline(self, row: Row, site: Site) -> Json:
        """It has been through the schema with the rest of eval.yaml."""
        fields = {key: value for key, value in row.values.items() if key in FIELDS and value is not None}
        others = {key: value for key, value in row.values.items() if key not in FIELDS}
        others |= {key: fields[key] for key in _ALSO_VARS if key in self.usage.names and key in fields}
        if "tags" in fields:
            fields["tags"] = as_list(fields["tags"])
        return self._finish(fields, others, row, site)

    def from_file(self, row: Row, layout: Layout, is_table: bool, site: Site) -> Json:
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
            elif name == "tags" and (tags := _plain_tags(value, is_table)) is not None:
                fields[name] = tags
            else:
                structured[name] = column
        if structured:
            site = site.on_row(row.place)
            fields |= _structured_fields(row, structured, is_table, site)
        if spelled := row.spelled:
            row = row._replace(spelled={name: spelled[column] for name, column in (layout.vars | structured).items()})
        return self._finish(fields, others, row, site)

    def _finish(self, fields: Json, others: Json, row: Row, site: Site) -> Json:
        compared, spelled = self.usage.compared, row.spelled or {}
        if not _NAMING_FILES.isdisjoint(fields):
            self._read_files(fields, site)
            compared |= columns_of(fields.get("graders", ()))
        if "vars" in fields:
            others = others | fields["vars"]
            spelled = spelled | (spelled["vars"] if isinstance(spelled.get("vars"), dict) else {})
        for name in compared.intersection(others) if compared else ():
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


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain_tags(value: Any, is_table: bool) -> list[str] | None:
    if isinstance(value, str) and not value.lstrip().startswith("["):
        return split_tags(value) if is_table else [value]
    return value if isinstance(value, list) and all(isinstance(tag, str) for tag in value) else None


def _structured_fields(row: Row, columns: dict[str, str], is_table: bool, site: Site) -> Json:
    fields, conformer = {}, Conformer(schema("eval"), site.locate)
    for name, column in columns.items():
        value, spelled = row.values[column], (row.spelled or row.values)[column]
        with site.reporting():
            if isinstance(value, str) and (is_table or name != "state"):
                value, spelled = parse_cell(name, value, row.place)
            if name in ("graders", "tags"):
                value, spelled = as_list(value), as_list(spelled)
            fields[name] = conformer.conform(value, spelled, FIELDS[name], (name,))
    site.problems.extend(conformer.problems)
    site.faulty.update(conformer.faulty)
    return {name: value for name, value in fields.items() if value is not None}
