"""Changes cases in the files where they are written.

Every other row keeps its bytes. A file is written only if the eval then reads as intended.
"""

import glob
import gzip
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from evalrunner.authoring.files import changed, replace_file
from evalrunner.authoring.rewriting import NotRewritable, Parts, rewritten
from evalrunner.cases import Row, json_in, read_rows
from evalrunner.cases.cells import holder, nested, with_nested
from evalrunner.cases.files import FileOptions, is_packed, is_table, kind_of, unpacked_bytes
from evalrunner.cases.rows import Place, column_key, reading_drafts
from evalrunner.config import Eval, load_eval
from evalrunner.config.cases import is_reason, one_or_many
from evalrunner.config.columns import FIELDS, ColumnUsage, lay_out, paths_in, wanted_columns
from evalrunner.documents import read_yaml
from evalrunner.documents.editing import with_case_fields
from evalrunner.documents.layers import INHERITED, read_layers
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, as_text
from evalrunner.user_json import Location, json_locations
from evalrunner.wording import listed


def as_cell(field: str, value: Any) -> str:
    """Tags, turns and claims are written as a person would write them. Other data is JSON."""
    joint, unsafe = (", ", r"[,;|\n\[]") if field == "tags" else ("\n", r"\n|^[\s\[]|\s$")
    is_list = field in ("tags", "turns", "rubric")
    if is_list and all(isinstance(item, str) and not re.search(unsafe, item) for item in value):
        return joint.join(value)
    return as_text(value)


Edits = Mapping[str, Json]  # by case id: new values of input, expected, tags, turns, rubric, retired or some `vars`
_Changes = Sequence[tuple[Case, Json]]

NEW_CLAIM: Json = {"weight": 1, "required": False}
_NO_TEMPLATES = ColumnUsage((), (), ())  # only a case's own fields are looked up, whatever else the eval reads
_NEVER_REWRITTEN = {  # the cause and the fix
    ".xlsx": (
        "rewriting a workbook could lose its formulas and formatting",
        "make them by hand, or save the sheet as CSV",
    ),
    ".parquet": (
        "rewriting a Parquet file could change its types and metadata",
        "save its rows as JSONL, and list that",
    ),
    "otel": ("a trace is a record of what happened", "make cases of the traces with `build` or `cases promote`"),
}
_MOST_TRIES = 60  # for each file, in the search for the edits that cannot be made; each loads the eval


@dataclass
class PendingEdits:
    """Edits that have been checked, and not yet written."""

    evaluation: Eval  # as it will be
    files: dict[Path, bytes] = field(default_factory=dict)
    refused: dict[str, Problem] = field(default_factory=dict)  # by case id

    def write(self) -> None:
        """In the order in which they were checked, so the eval loads wherever this is stopped."""
        for path, content in self.files.items():
            replace_file(path, content)


class _Misread(NotRewritable):
    def __init__(self, ids: set[str]) -> None:
        super().__init__("the file would not read back as intended, perhaps because of a YAML alias or unusual quoting")
        self.ids = ids


def retire_cases(eval_file: Path, ids: Sequence[str], reason: str) -> tuple[Eval, dict[str, Problem]]:
    """The eval afterwards, and why some cases were not retired. An InputError if none could be."""
    evaluation = load_eval(eval_file)
    known = evaluation.case_hashes.keys() | {case.id for case in evaluation.retired}
    if unknown := [name for name in ids if name not in known]:
        causes = (Problem(str(eval_file), f'there is no case "{name}"', did_you_mean(name, known)) for name in unknown)
        raise InputError(*causes)
    if not is_reason(reason):
        raise InputError(Problem("--reason", f'"{reason}" is not a reason', "say why the case no longer belongs"))
    plan = plan_edits(eval_file, evaluation, {name: {"retired": reason} for name in ids})
    if plan.refused.keys() == set(ids):
        raise InputError(*dict.fromkeys(plan.refused.values()))
    plan.write()
    return plan.evaluation, plan.refused


def plan_edits(eval_file: Path, evaluation: Eval, edits: Edits) -> PendingEdits:
    by_file: dict[Path, dict[str, Json]] = defaultdict(dict)
    for case in _all(evaluation):
        if edits.get(case.id):
            by_file[_file_of(case, eval_file)][case.id] = edits[case.id]
    plan = PendingEdits(evaluation)
    for file, own in by_file.items():
        entry = entry_of(eval_file, file)
        if why := _NEVER_REWRITTEN.get(entry.get("format") or kind_of(file)):
            plan.refused |= _refusal(file, list(own), *why)
        else:
            _plan_file(plan, eval_file, file, entry, own)
    return plan


def _plan_file(plan: PendingEdits, eval_file: Path, file: Path, entry: Json, edits: Edits) -> None:
    """Tries all the edits together, and then smaller groups, so that one bad edit does not stop the others."""
    old = plan.evaluation
    cases = [case for case in _all(old) if _file_of(case, eval_file) == file]
    is_config = Path(os.path.abspath(file)) in old.config_files
    rewrite = _inline_rewriter(file) if is_config else _file_rewriter(file, entry)
    before, mapping = unpacked_bytes(file), entry.get("columns", {})
    holders = {column_key(path.column) for path in paths_in(mapping)}

    def attempt(some: Edits) -> None:
        try:
            content = changed(before, lambda text: rewrite(text, _with_ids_pinned(cases, some)), entry.get("encoding"))
        except UnicodeError as error:
            raise NotRewritable("the file's encoding cannot hold the text; save it as UTF-8") from error
        files = plan.files | {file: gzip.compress(content, 6, mtime=0) if is_packed(file) else content}
        plan.evaluation, plan.files = _read_back(eval_file, files, old, some, holders), files

    accepted: list[str] = []
    groups, tries = [list(edits)], 0
    while groups:
        group, tries = groups.pop(0), tries + 1
        try:
            attempt({name: edits[name] for name in accepted + group})
            accepted += group
        except NotRewritable as error:
            if tries + len(groups) < _MOST_TRIES and (parts := _split(group, error)):
                groups += parts
            else:
                plan.refused |= _refusal(file, group, str(error), "make them by hand")


def _split(group: list[str], error: NotRewritable) -> list[list[str]]:
    """Smaller groups to try. There are none if every edit of this one is at fault."""
    misread = error.ids.intersection(group) if isinstance(error, _Misread) else set()
    first = misread or set(group[: len(group) // 2])
    parts = [[name for name in group if name in first], [name for name in group if name not in first]]
    return parts if all(parts) else []


def _refusal(file: Path, ids: list[str], cause: str, fix: str) -> dict[str, Problem]:
    return dict.fromkeys(ids, Problem(str(file), f"the changes to {listed(ids, 5)} were not made: {cause}", fix))


def _read_back(eval_file: Path, files: Mapping[Path, bytes], old: Eval, edits: Edits, holders: set[str]) -> Eval:
    try:
        with reading_drafts(files):
            new = load_eval(eval_file)
    except InputError as error:
        raise NotRewritable(f"the eval would no longer load ({error.problems[0].cause})") from error
    meant, found = _contents(old, _with_copies(edits, new, holders)), _contents(new, {})
    if meant != found:
        raise _Misread({name for name in meant if meant[name] != found.get(name)})
    return new


def _with_copies(edits: Edits, new: Eval, holders: set[str]) -> Edits:
    """The vars that change with an edit: the input's column under its own name, and `holders` of nested columns."""
    whole = dict(edits)
    for case in (case for case in _all(new) if case.id in edits):
        copies = {
            name: value
            for name, value in case.vars.items()
            if ("input" in edits[case.id] and value == case.input)
            or (column_key(name) in holders and name not in edits[case.id].get("vars", {}))
        }
        whole[case.id] = edits[case.id] | {"vars": copies | edits[case.id].get("vars", {})}
    return whole


def _with_ids_pinned(cases: Sequence[Case], edits: Edits) -> _Changes:
    """A case with no id is named by its content, and copies by their order. So a correction must write the ids out."""
    corrected = {_content(case) for case in cases if edits.get(case.id, {}).keys() - {"tags", "retired", "rubric"}}
    pins = {case.id: {"id": case.id} for case in cases if _content(case) in corrected}
    pairs = [(case, edits.get(case.id, {}) | pins.get(case.id, {})) for case in cases]
    return [(case, fields) for case, fields in pairs if fields]


def _content(case: Case) -> str:
    return as_text([case.input, case.expected])


def _inline_rewriter(eval_file: Path) -> Callable[[str, _Changes], str]:
    document = read_yaml(eval_file)
    written = {document.place("cases", n): item for n, item in enumerate(document.data["cases"]) if item != INHERITED}
    entries, index = list(written.values()), {place: n for n, place in enumerate(written)}

    def rewrite(text: str, changes: _Changes) -> str:
        rows = ((index[case.place], case, new) for case, new in changes)
        return with_case_fields(text, {n: _as_written(case, new, entries[n]) for n, case, new in rows})

    return rewrite


def _file_rewriter(file: Path, entry: Json) -> Callable[[str, _Changes], str]:
    """Finds each case's rows, which are several if it has recorded repeats, and each field's column."""
    mapping, shared_tags = entry.get("columns", {}), one_or_many(entry.get("tags", []))
    wanted, paths = wanted_columns(mapping, _NO_TEMPLATES), paths_in(mapping)
    options = FileOptions.of(entry)
    as_saved = read_rows(file, wanted=wanted, warn=None, **entry | {"rows": options.path})
    rows = [with_nested(row, paths) for row in as_saved] if paths else as_saved
    columns = [lay_out(list(row.values), mapping, _NO_TEMPLATES).fields for row in rows]
    by_id, by_place = defaultdict(list), defaultdict(list)
    for n, row in ((n, row) for n, row in enumerate(rows) if options.keeps(as_saved[n])):
        by_id[as_text(row.as_typed(columns[n].get("id", ""))).strip()].append(n)
        by_place[row.place].append(n)

    def cells(n: int, case: Case, new: Json) -> Json:
        if "tags" in new:
            new = new | {"tags": [tag for tag in new["tags"] if tag not in shared_tags]}
        written = {name: rows[n].values[column] for name, column in columns[n].items()}
        values: Json = {}
        for name, value in _as_written(case, new, written).items():
            column = columns[n].get(name) or mapping.get(name) or _column(name, rows[n])
            column, location = _located(column, as_saved[n])
            if location:
                values[column] = Parts(values.get(column, {}) | {location: value})
            else:
                values[column] = as_cell(name, value) if is_table(file) else value
        return values

    def rewrite(text: str, changes: _Changes) -> str:
        found = {
            n: cells(n, case, new)
            for case, new in changes
            for n in by_id.get(case.id) or _on_line(by_place[case.place], rows, columns, case)
        }
        if not found:
            raise NotRewritable("their rows cannot be found in the file")
        return rewritten(file, text, options, wanted, as_saved, found)

    return rewrite


def _located(column: str, row: Row) -> tuple[str, Location]:
    """For a JSON path, the column that it leads into, and the place inside that."""
    if column in row.values or not (path := nested(column)):
        return column, ()
    name = holder(path, row.values) or path.column
    found = json_locations(json_in(row.values.get(name)), path.inside)
    if len(found) != 1 or path.is_list:
        raise NotRewritable(f"{column} does not lead to one value in the row")
    return name, found[0][0]


def _column(name: str, row: Row) -> str:
    """A template may spell a column in another way than its file does."""
    alike = (column for column in row.values if column_key(column) == column_key(name))
    return name if name in row.values or name in FIELDS else next(alike, name)


def _as_written(case: Case, edit: Json, written: Json) -> Json:
    """The edit in the form that the case's row has. `written` holds the row's fields."""
    fields = {name: value for name, value in edit.items() if name != "vars"}
    if as_text(written.get("id")).strip():
        fields.pop("id", None)
    if "rubric" in edit:
        fields["rubric"] = _claims_as_written(edit["rubric"], case.rubric, json_in(written.get("rubric")))
    nested = json_in(written.get("vars"))
    for name, value in edit.get("vars", {}).items():
        if isinstance(nested, dict) and name in nested:
            fields["vars"] = fields.get("vars", nested) | {name: value}
        else:
            fields[name] = value
    return fields


def _claims_as_written(new: Sequence[Json], old: Sequence[Json], written: Any) -> list[Any]:
    """A claim that has not changed keeps its form, such as the name of a file."""
    is_aligned = isinstance(written, list) and len(written) == len(old)

    def shortest(claim: Json) -> Any:
        options = {key: value for key, value in claim.items() if (key, value) not in NEW_CLAIM.items()}
        return options if len(options) > 1 else claim["claim"]

    return [written[old.index(claim)] if is_aligned and claim in old else shortest(claim) for claim in new]


def _on_line(indexes: list[int], rows: Sequence[Row], columns: Sequence[dict[str, str]], case: Case) -> list[int]:
    """JSON may have many cases on one line."""
    if len(indexes) < 2:
        return indexes
    return [n for n in indexes if rows[n].as_typed(columns[n].get("input", "")) == case.input][:1]


def entry_of(eval_file: Path, file: Path) -> Json:
    """The item of `cases` that names the file, by itself or through a pattern."""
    document = read_layers(eval_file)[0]
    entries: list[Json] = document.data["cases"]
    for n, entry in ((n, entry) for n, entry in enumerate(entries) if "file" in entry):
        pattern = os.path.join(document.file_of("cases", n).parent, entry["file"])
        if os.path.normpath(file) in map(os.path.normpath, [pattern, *glob.glob(pattern, recursive=True)]):
            return entry
    return {}


def entry_tags(eval_file: Path, evaluation: Eval) -> dict[str, list[str]]:
    """By case id, the tags that its file's entry gives every row. No single case can drop them."""
    of_file = cache(lambda file: one_or_many(entry_of(eval_file, file).get("tags", [])))
    return {case.id: of_file(_file_of(case, eval_file)) for case in evaluation.cases}


def _file_of(case: Case, eval_file: Path) -> Path:
    file = Place.parse(case.place).file
    return eval_file if file == str(eval_file) else Path(file)


def _all(evaluation: Eval) -> list[Case]:
    return [*evaluation.cases, *evaluation.retired]


def edited(case: Case, edit: Json) -> Case:
    """The case as it should read after the edit."""
    fields, columns = {name: edit[name] for name in edit.keys() - {"vars", "retired"}}, edit.get("vars", {})
    recordings = [recording | columns for recording in case.recordings]
    return replace(case, **fields, vars=case.vars | columns, recordings=recordings)


def _contents(evaluation: Eval, edits: Edits) -> dict[str, tuple[Case, bool]]:
    """Each case with `edits` made, and whether it is retired."""
    contents = {}
    for case in _all(evaluation):
        edit = edits.get(case.id, {})
        contents[case.id] = _comparable(edited(case, edit)), "retired" in edit or case.id not in evaluation.case_hashes
    return contents


def _comparable(case: Case) -> Case:
    """Without what a correct edit may change as well: line numbers, the order of tags, a grader's default labels."""
    return replace(
        case,
        place="",
        tags=sorted({tag.casefold() for tag in case.tags}),
        turns=list(case.turns),
        rubric=list(case.rubric),
        vars={name: value for name, value in case.vars.items() if name not in ("id", "tags")},
        graders=[spec["name"] for spec in case.graders],
    )
