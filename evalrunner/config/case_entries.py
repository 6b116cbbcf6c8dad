"""The entries under `cases`, inline or in files, as cases."""

import glob
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalrunner.cases import Row
from evalrunner.cases.dialects.wrapped import conversation_in
from evalrunner.cases.files import TABLES, scan_rows
from evalrunner.cases.problems import quoted
from evalrunner.cases.rows import column_key
from evalrunner.config.case_fields import FieldReader, as_list
from evalrunner.config.case_ids import identify
from evalrunner.config.column_slips import slips_in, suspects
from evalrunner.config.columns import FIELDS, Layout, lay_out, wanted_columns
from evalrunner.config.explain import home_of, slip_for
from evalrunner.config.sending import takes_messages
from evalrunner.config.sites import Site
from evalrunner.config.spellings import unify_tags
from evalrunner.config.usage import columns_of
from evalrunner.config.user_code import code_reads_vars
from evalrunner.errors import Problem, did_you_mean
from evalrunner.records import Case, Json
from evalrunner.shipped import schema
from evalrunner.store.runs import MANIFEST


@dataclass
class CaseReader:
    fields: FieldReader
    answer_key: set[str] = field(default_factory=set)  # the columns that held it
    doubtful: set[str] = field(default_factory=set)  # places of rows that already have a problem

    def read(self, entries: list[Json | None], spelled: Any, site: Site) -> tuple[list[Case], list[Case]]:
        """The live cases and the retired ones."""
        rows = []
        for n, entry in enumerate(entries):
            at = site.at(n)
            if entry is not None and "file" not in entry:
                rows.append(self._inline(Row(at.place, entry, spelled[n] if spelled else None), at))
            elif entry is not None and at.is_sound:
                for path in _matches(entry["file"], at.at("file")):
                    rows += self._file(path, entry, at)
        site.warnings.extend(unify_tags(rows))
        if (usage := self.fields.usage).apps and all(takes_messages(app, usage) for app in usage.apps):
            for row in rows:
                if messages := conversation_in(row.get("input")):
                    row["input"] = messages
        return identify(rows, usage, site.problems)

    def _inline(self, row: Row, site: Site) -> Json:
        fields = self.fields.from_inline(row, site)
        used = self.fields.usage.names | columns_of(fields.get("graders", ()))
        refused = [key for key in row.values if key not in FIELDS and key not in used and self._refuse(key, site)]
        if refused or not site.is_sound:
            self.doubtful.add(row.place)
        return fields

    def _refuse(self, key: str, site: Site) -> bool:
        """An inline case's unknown key is a var if something reads it."""
        if meant := slip_for(key, [*FIELDS, "file", *sorted(self.fields.usage.names)]):
            fix = f'did you mean "{meant}"?'
        elif code_reads_vars(self.fields.app_files | self.fields.grader_files, site.folder):
            return False
        else:
            home = home_of(key, site.keys, schema("eval"))
            fix = f"it belongs {home}" if home else "no template or grader uses it; to keep it, put it under `vars`"
        site.at(key).report(f"unknown key {quoted(key)} in {site.name}", fix)
        return True

    def _file(self, path: str, entry: Json, site: Site) -> list[Json]:
        mapping, file, usage = entry.get("columns", {}), Path(os.path.normpath(site.folder / path)), self.fields.usage
        in_file, is_table = replace(site, base=os.path.dirname(path)), file.suffix.lower() in TABLES
        layouts: dict[tuple[str, ...], Layout] = {}
        doubted: dict[tuple[str, ...], dict[str, str]] = {}
        rows, problems_at_start = [], len(site.problems)
        for row in scan_rows(file, sheet=entry.get("sheet"), wanted=wanted_columns(mapping, usage)):
            if isinstance(row, Problem):
                site.problems.append(row)
                continue
            if (columns := tuple(row.values)) not in layouts:
                layouts[columns] = lay_out(columns, mapping, usage)
                doubted[columns] = suspects(layouts[columns], mapping, usage, site.folder)
            problems_before = len(site.problems)
            rows.append(_with_entry(self.fields.from_file(row, layouts[columns], is_table, in_file), entry))
            if doubted[columns]:
                site.problems.extend(slips_in(row, doubted[columns], rows[-1]))
            if len(site.problems) > problems_before:
                self.doubtful.add(row.place)
        self.answer_key.update(*(layout.answer_key for layout in layouts.values()))
        if not rows and len(site.problems) == problems_at_start:
            site.at("file").report(f"{file} has no cases", "add cases to it; a table needs them below its header")
        elif rows and _lacks_columns(mapping, layouts, file, site):
            self.doubtful.update(row["place"] for row in rows)
        return rows


def _with_entry(fields: Json, entry: Json) -> Json:
    """A row with what its file's entry says of every row."""
    if "tags" in entry:
        fields["tags"] = [*fields.get("tags", ()), *as_list(entry["tags"])]
    if "source" in entry:
        fields.setdefault("source", entry["source"])
    return fields


def _matches(pattern: str, site: Site) -> list[str]:
    path = site.rebased(pattern)
    if "\0" in path or os.path.isfile(site.folder / path) or not any(mark in pattern for mark in "*?["):
        return list(filter(None, [site.path(pattern)]))
    found = glob.glob(path, root_dir=site.folder, recursive=True)
    if not (paths := sorted(site.rebased(name) for name in found if _may_hold_cases(site.folder / name))):
        site.report(f"no file matches {quoted(pattern)}", "patterns start from the folder of this file")
    site.files.update(paths)
    return paths


def _may_hold_cases(path: Path) -> bool:
    """A wide pattern also finds Excel's lock files, and the copy of the cases in each stored run."""
    return os.path.isfile(path) and not path.name.startswith("~$") and not os.path.isfile(path.with_name(MANIFEST))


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
