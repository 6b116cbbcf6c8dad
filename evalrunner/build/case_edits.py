"""Changing cases where they are written. A file's change stays only if the eval then reads exactly as intended."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from evalrunner.build.cell_edits import NotRewritable, rewritten
from evalrunner.build.file_changes import changing
from evalrunner.cases import Row, read_rows
from evalrunner.config import Eval, load_eval, read_yaml
from evalrunner.config.columns import lay_out, wanted_columns
from evalrunner.config.editing import with_case_fields
from evalrunner.config.usage import Usage
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, as_text

Edits = Mapping[str, Json]  # by case id: new values of input, expected, tags or retired

_NO_TEMPLATES = Usage((), (), ())  # only a case's own fields are looked up, whatever else the eval reads


def retire_cases(eval_file: Path, ids: Sequence[str], reason: str) -> tuple[Eval, dict[str, Problem]]:
    """As edit_cases, but an InputError if no case at all could be retired."""
    evaluation = load_eval(eval_file)
    known = evaluation.case_hashes.keys() | {case.id for case in evaluation.retired}
    if unknown := [name for name in ids if name not in known]:
        causes = (Problem(str(eval_file), f'there is no case "{name}"', did_you_mean(name, known)) for name in unknown)
        raise InputError(*causes)
    if not is_reason(reason):
        raise InputError(Problem("--reason", f'"{reason}" is not a reason', "say why the case no longer belongs"))
    evaluation, refused = edit_cases(eval_file, evaluation, {name: {"retired": reason} for name in ids})
    if refused.keys() == set(ids):
        raise InputError(*dict.fromkeys(refused.values()))
    return evaluation, refused


def is_reason(text: str) -> bool:
    """In a `retired` column, these words mean that the case is not."""
    return text.strip().lower() not in ("", "false", "no", "0")


def edit_cases(eval_file: Path, evaluation: Eval, edits: Edits) -> tuple[Eval, dict[str, Problem]]:
    """The eval as it is afterwards, and by case id, why an edit was not made."""
    by_file: dict[Path, dict[str, Json]] = defaultdict(dict)
    for case in _all(evaluation):
        if edits.get(case.id):
            by_file[_file_of(case, eval_file)][case.id] = edits[case.id]
    refused: dict[str, Problem] = {}
    for file, own in by_file.items():
        try:
            evaluation = _edit_file(eval_file, evaluation, file, own)
        except NotRewritable as error:
            cause = f"the changes to {', '.join(list(own)[:5])}{' ...' * (len(own) > 5)} were not made: {error}"
            fix = "make them by hand" + (", or save the sheet as CSV" if file.suffix.lower() == ".xlsx" else "")
            refused |= dict.fromkeys(own, Problem(str(file), cause, fix))
    return evaluation, refused


def _edit_file(eval_file: Path, old: Eval, file: Path, edits: Edits) -> Eval:
    if file.suffix.lower() == ".xlsx":
        raise NotRewritable("rewriting a workbook could lose its formulas and formatting")
    cases = [case for case in _all(old) if _file_of(case, eval_file) == file]
    changes = _with_ids_pinned(cases, edits)
    change = _inline_change(eval_file, changes) if file == eval_file else _file_change(eval_file, file, changes)
    with changing(file, change):
        try:
            new = load_eval(eval_file)
        except InputError as error:
            raise NotRewritable(f"the eval would no longer load ({error.problems[0].cause})") from error
        if _contents(new, {}) != _contents(old, edits):
            cause = "they would not read back as meant, as with a YAML alias, odd quoting or a file's own `tags`"
            raise NotRewritable(cause)
    return new


def _with_ids_pinned(cases: Sequence[Case], edits: Edits) -> list[tuple[Case, Json]]:
    """A case with no id is named by its content, and its twins by their order. A correction must rename none."""
    corrected = {_content(case) for case in cases if edits.get(case.id, {}).keys() & {"input", "expected"}}
    pins = {case.id: {"id": case.id} for case in cases if _content(case) in corrected}
    pairs = [(case, edits.get(case.id, {}) | pins.get(case.id, {})) for case in cases]
    return [(case, fields) for case, fields in pairs if fields]


def _content(case: Case) -> str:
    return as_text([case.input, case.expected])


def _inline_change(eval_file: Path, changes: Sequence[tuple[Case, Json]]) -> Callable[[str], str]:
    document = read_yaml(eval_file)
    entries = document.data["cases"]
    index = {document.place("cases", n): n for n in range(len(entries))}
    fields = {index[case.place]: dict(new) for case, new in changes}
    for n in fields:
        if entries[n].get("id"):
            fields[n].pop("id", None)
    return lambda text: with_case_fields(text, fields)


def _file_change(eval_file: Path, file: Path, changes: Sequence[tuple[Case, Json]]) -> Callable[[str], str]:
    """Finds each case's rows, which are several if it has recorded repeats, and each field's column."""
    entry = entry_of(eval_file, file)
    mapping, shared_tags = entry.get("columns", {}), entry.get("tags", ())
    rows = read_rows(file, wanted=wanted_columns(mapping, _NO_TEMPLATES))
    columns = [lay_out(list(row.values), mapping, _NO_TEMPLATES).fields for row in rows]
    by_id, by_place = defaultdict(list), defaultdict(list)
    for n, row in enumerate(rows):
        by_id[as_text(row.as_typed(columns[n].get("id", ""))).strip()].append(n)
        by_place[row.place].append(n)
    cells: dict[int, Json] = {}
    for case, new in changes:
        if "tags" in new:
            new = new | {"tags": [tag for tag in new["tags"] if tag not in _listed(shared_tags)]}
        for n in by_id.get(case.id) or _on_line(by_place[case.place], rows, columns, case):
            wanted = {name: value for name, value in new.items() if name != "id" or case.id not in by_id}
            cells[n] = {columns[n].get(name) or mapping.get(name) or name: value for name, value in wanted.items()}
    if not cells:
        raise NotRewritable("their rows cannot be told from the others")
    return lambda text: rewritten(file.suffix.lower(), text, rows, cells)


def _on_line(indexes: list[int], rows: Sequence[Row], columns: Sequence[dict[str, str]], case: Case) -> list[int]:
    """JSON may have many cases on one line."""
    if len(indexes) < 2:
        return indexes
    return [n for n in indexes if rows[n].as_typed(columns[n].get("input", "")) == case.input][:1]


def entry_of(eval_file: Path, file: Path) -> Json:
    """The item of `cases` that names the file, by itself or through a pattern."""
    entries: list[Json] = [entry for entry in read_yaml(eval_file).data["cases"] if "file" in entry]
    for entry in entries:
        pattern = os.path.join(eval_file.parent, entry["file"])
        if os.path.normpath(file) in map(os.path.normpath, [pattern, *glob.glob(pattern, recursive=True)]):
            return entry
    return {}


def _listed(tags: str | Sequence[str]) -> Sequence[str]:
    return [tags] if isinstance(tags, str) else tags


def _file_of(case: Case, eval_file: Path) -> Path:
    if re.fullmatch(rf"{re.escape(str(eval_file))}:\d+:\d+", case.place):
        return eval_file
    workbook = re.match(r"(?i).*?\.xlsx(?![\w./\\-])", case.place)
    return Path(workbook[0] if workbook else case.place.rpartition(":")[0])


def _all(evaluation: Eval) -> list[Case]:
    return [*evaluation.cases, *evaluation.retired]


def _contents(evaluation: Eval, edits: Edits) -> dict[str, tuple[Case, bool]]:
    """Each case with `edits` made, and whether it is retired."""
    contents = {}
    for case in _all(evaluation):
        fields = dict(edits.get(case.id, {}))
        is_retired = fields.pop("retired", None) is not None or case.id not in evaluation.case_hashes
        contents[case.id] = _comparable(replace(case, **fields)), is_retired
    return contents


def _comparable(case: Case) -> Case:
    """Without what a correct edit may change as well: line numbers, the order of tags, a grader's default labels."""
    return replace(
        case,
        place="",
        tags=sorted({tag.casefold() for tag in case.tags}),
        vars={name: value for name, value in case.vars.items() if name not in ("id", "tags")},
        graders=[spec["name"] for spec in case.graders],
    )
