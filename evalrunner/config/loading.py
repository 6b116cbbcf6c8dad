"""From eval.yaml to an Eval, or to every problem at once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalrunner.cases.rows import condense
from evalrunner.config.app_checks import (
    check_attachments,
    check_inputs,
    check_sending,
    check_tags,
    check_template,
    check_tools,
)
from evalrunner.config.cases import CaseReader, FieldReader
from evalrunner.config.evaluation import Eval
from evalrunner.config.graders import read_graders, read_workspace
from evalrunner.config.grading_checks import check_no_placeholders, check_observable, complete_graders, grading_problems
from evalrunner.config.usage import ColumnUsage, columns_of, find_templates
from evalrunner.config.user_code import read_by_function
from evalrunner.config.variants import make_variants, read_apps
from evalrunner.config.versioning import hash_eval
from evalrunner.documents import IN_MEMORY, ConfigCursor, Document, document_of, parse_document
from evalrunner.documents.validation import Validator
from evalrunner.errors import InputError, Problem
from evalrunner.project import files_in
from evalrunner.records import Case, Json
from evalrunner.schema_files import schema
from evalrunner.settings import Settings

_FLAGS: dict[str | int, str] = {"models": "--model", "efforts": "--effort", "repeats": "--repeats"}


def load_eval(
    source: Path | Mapping[str, Any],
    *,
    models: Sequence[str] = (),
    efforts: Sequence[str] = (),
    repeats: int | None = None,
    overrides: Json | None = None,
) -> Eval:
    """`source` is eval.yaml, or its content as a dict.

    The keywords replace what it says, and `overrides` is laid over the app of every variant.
    """
    path = IN_MEMORY if isinstance(source, Mapping) else Path(source)
    shown = str(path)
    document, problems = (document_of(source), []) if isinstance(source, Mapping) else parse_document(path)
    replaced = {"models": list(dict.fromkeys(models)), "efforts": list(dict.fromkeys(efforts)), "repeats": repeats}
    settings, spelled, cursor = _read_settings(document, problems, path.parent, replaced)
    app_files, grader_files, case_files = set[str](), set[str](), set[str]()

    _read_setting_files(settings, cursor.collecting(app_files), grader_files)
    apps = read_apps(settings, overrides or {}, cursor.collecting(app_files))
    variants = make_variants(apps, settings, cursor)
    graders = read_graders(settings.get("graders", ()), cursor.collecting(grader_files).at("graders"))
    settings["graders"] = [spec for spec, _ in graders]
    usage = ColumnUsage(apps, find_templates(apps, settings, cursor), settings["graders"])

    reader = CaseReader(FieldReader(usage, app_files, grader_files))
    cases, retired = reader.read(
        settings.pop("cases", []), spelled.get("cases"), cursor.collecting(case_files).at("cases")
    )
    check_no_placeholders(graders, cases)
    graders += [(spec, cursor.on_row(case.place)) for case in cases for spec in case.graders]
    complete_graders(graders, cases, settings, variants)
    check_observable(graders, apps, cases)
    _check_cases(cases, retired, reader, settings, cursor)
    if cursor.problems:
        raise InputError(*condense(cursor.problems, shown))

    path = Path(os.path.abspath(path))
    of_cases, of_app = _absolute(case_files, path.parent), _absolute(app_files, path.parent)
    hashes = hash_eval(cases, settings, usage, path.parent, not_graders={path, *of_cases, *of_app})
    settings |= {"version_parts": hashes.parts, "python_app_columns": _python_app_columns(cases, usage, path.parent)}
    return Eval(
        path=path,
        settings=Settings.of(settings),
        cases=cases,
        retired=retired,
        total_cases=len(cases),
        variants=variants,
        case_files=of_cases,
        grader_files=_absolute(grader_files, path.parent),
        app_files=of_app,
        case_hashes=hashes.cases,
        grader_hashes=hashes.graders,
        version=hashes.version,
        warnings=condense(cursor.warnings, shown),
    )


def _read_settings(
    document: Document, problems: list[Problem], folder: Path, replaced: Json
) -> tuple[Json, Json, ConfigCursor]:
    replaced = {key: value for key, value in replaced.items() if value not in (None, [])}
    data: Any = document.data
    spelled = document.spelled if isinstance(data, dict) else {}

    def locate(*keys: str | int) -> str:
        return _FLAGS[keys[0]] if keys and keys[0] in replaced else document.place(*keys)

    if isinstance(data, dict):
        data, spelled = data | replaced, spelled | replaced
    validator = Validator(schema("eval"), locate)
    settings = validator.conform(data, spelled, schema("eval"))
    if settings is None:
        raise InputError(*problems, *validator.problems)
    for key in ("model", "effort"):
        if f"{key}s" in replaced:
            settings.get("app", {}).pop(key, None)
    return (
        settings,
        spelled,
        ConfigCursor(locate, folder, faulty=validator.faulty, problems=problems + validator.problems),
    )


def _read_setting_files(settings: Json, cursor: ConfigCursor, grader_files: set[str]) -> None:
    cursor.collecting(set()).read_text(settings, "description")
    if "user" in settings:
        cursor.at("user").read_text(settings["user"], "goal")
    if "workspace" in settings:
        read_workspace(settings["workspace"], cursor.at("workspace"), grader_files)
    if "no_regression" in settings["gates"]:
        settings["gates"]["no_regression"] = cursor.rebased(settings["gates"]["no_regression"])


def _check_cases(
    cases: list[Case], retired: list[Case], reader: CaseReader, settings: Json, cursor: ConfigCursor
) -> None:
    """A check is skipped where an earlier problem would make it misfire."""
    if retired and not cases:
        cursor.at("cases").report("every case is retired", "add cases, or remove `retired` from some")
    sound = [case for case in cases if case.place not in reader.doubtful]
    check_inputs(sound, reader.fields.usage, settings, cursor)
    check_tools(sound, reader.fields.usage, settings, cursor)
    for template in reader.fields.usage.templates:
        check_template(template, sound, reader.answer_key, settings)
    if cursor.at("user").is_sound:
        check_sending(sound, reader.fields.usage, settings)
    check_attachments(cases, reader.fields.usage, settings, cursor)
    if cursor.at("graders").is_sound and cursor.at("workspace").is_sound:
        for case in sound:
            cursor.problems.extend(grading_problems(case, settings["graders"], settings))
    if cases and not reader.doubtful and cursor.at("cases").is_sound:
        check_tags(cases, settings, cursor)


def _python_app_columns(cases: Sequence[Case], usage: ColumnUsage, folder: Path) -> list[str]:
    """The columns that a Python app may read, for the diagnostics. Other apps name theirs in templates."""
    reads = [read_by_function(app.spec, folder) for app in usage.apps if app.spec["type"] == "python"]
    columns = {name for case in cases for name in case.vars} - columns_of(usage.graders) if reads else set()
    return sorted({name for read in reads for name in read.among(columns)})


def _absolute(paths: Iterable[str], folder: Path) -> frozenset[Path]:
    return frozenset(file for path in paths for file in files_in(Path(os.path.abspath(folder / path))))
