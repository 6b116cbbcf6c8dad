"""From eval.yaml to an Eval, or to every problem at once."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from evalrunner.apps.sending import Template, check_template, read_templates
from evalrunner.cases.rows import condense
from evalrunner.config import checks
from evalrunner.config.cases import CaseReader, FieldReader, read_workspace
from evalrunner.config.columns import ColumnUsage
from evalrunner.config.evaluation import Eval
from evalrunner.config.production import are_traces, must_not_be_quoted, without_cases
from evalrunner.config.variants import LoadedApp, load_apps, make_variants, read_app_files
from evalrunner.config.versioning import hash_eval
from evalrunner.documents import IN_MEMORY, ConfigCursor, Document
from evalrunner.documents.layers import read_layers
from evalrunner.documents.validation import Validator
from evalrunner.errors import InputError, Problem
from evalrunner.graders import GRADERS, GRADING_RULES, GraderOptions, grader_of, read_graders
from evalrunner.graders.options import Draft
from evalrunner.project import files_in
from evalrunner.project.user_code import ColumnsRead
from evalrunner.records import Case, Json, Variant
from evalrunner.schema_files import schema
from evalrunner.settings import Settings

_FLAGS: dict[str | int, str] = {"models": "--model", "efforts": "--effort", "repeats": "--repeats"}
_OF_THE_APP = ("app", "variants", "models", "efforts", "python", "harness", "workspace", "prices")
_STAND_INS = {"name": "app", "cases": [{"input": "any"}], "graders": [{"type": "exact"}]}  # the schema requires them


def load_eval(
    source: Path | Mapping[str, Any],
    *,
    models: Sequence[str] = (),
    efforts: Sequence[str] = (),
    repeats: int | None = None,
    overrides: Json | None = None,
) -> Eval:
    """`source` is eval.yaml, or its content as a dict.

    The keywords replace what it says, and `overrides` is applied to the app of every variant.
    """
    path = IN_MEMORY if isinstance(source, Mapping) else Path(source)
    shown = str(path)
    document, problems = read_layers(source if isinstance(source, Mapping) else path)
    replaced = {"models": list(dict.fromkeys(models)), "efforts": list(dict.fromkeys(efforts)), "repeats": repeats}
    data, spelled, cursor = _validated(document, problems, path.parent, replaced)
    entries = data.pop("cases", [])
    app_files, grader_files, case_files = set[str](), set[str](), set[str]()

    _read_setting_files(data, cursor.collecting(app_files), grader_files)
    read_app_files(data, overrides or {}, cursor.collecting(app_files))
    graders = read_graders(data.get("graders", ()), cursor.collecting(grader_files).at("graders"))
    settings = _typed(data, [spec for spec, _ in graders], cursor)
    apps = load_apps(settings, overrides or {}, cursor.collecting(app_files))
    variants = make_variants(apps, settings, cursor)
    usage = ColumnUsage(
        [app.options for app in apps], _templates(apps, settings, cursor), list(map(grader_of, settings.graders))
    )

    takes_messages = bool(apps) and all(app.options.takes_messages(app.templates) for app in apps)
    reader = CaseReader(FieldReader(usage, app_files, grader_files), takes_messages)
    cases, retired = reader.read(entries, spelled.get("cases"), cursor.collecting(case_files).at("cases"))
    if retired and not cases:
        cursor.at("cases").report("every case is retired", "add cases, or remove `retired` from some")
    draft = Draft(settings, cases, variants, usage.apps, apps_are_sound=all(app.cursor.is_sound for app in apps))
    settings = settings.derive(answer_columns=_check_graders(graders, draft, apps, reader.doubtful, cursor))
    _check_cases(cases, apps, reader, settings, cursor)
    is_recorded = any(app.options.is_recording for app in apps)
    to_show = condense(cursor.problems or cursor.warnings, shown)
    if to_show and must_not_be_quoted(cases, entries, is_recorded):
        to_show = without_cases(to_show, case_files)
    if cursor.problems:
        raise InputError(*to_show)

    path = Path(os.path.abspath(path))
    of_cases, of_app = _absolute(case_files, path.parent), _absolute(app_files, path.parent)
    bases = tuple(Path(os.path.abspath(base)) for base in document.bases)
    inline = (document.file_of("cases", n) for n, entry in enumerate(entries) if bases and "file" not in entry)
    of_cases |= {Path(os.path.abspath(file)) for file in set(inline)} - {path}  # other evals may have these cases too
    not_graders = {path, *bases, *of_cases, *of_app}
    hashes = hash_eval(cases, settings, variants, usage, path.parent, not_graders)
    settings = settings.derive(
        grading_rules=GRADING_RULES,
        version_parts=hashes.parts,
        python_app_columns=_columns_in_app_code(cases, usage, path.parent),
    )
    return Eval(
        path=path,
        base_files=bases,
        settings=settings,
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
        has_traces=are_traces(cases, entries, is_recorded, path.parent, of_cases),
        warnings=to_show,
    )


def load_app(path: Path, replaced: Json) -> tuple[Settings, list[Variant], frozenset[Path]]:
    """Only the app of an eval file, with its variants and its files. The cases and graders there need not be valid."""
    document, problems = read_layers(path)
    if isinstance(document.data, dict):
        data, spelled = (
            {key: value for key, value in whole.items() if key in _OF_THE_APP} | _STAND_INS
            for whole in (document.data, document.spelled)
        )
        document = replace(document, data=data, spelled=spelled)
    data, _, cursor = _validated(document, problems, path.parent, replaced)
    del data["cases"]
    data.get("workspace", {}).pop("hidden", None)  # those files are the graders'
    files = set[str]()
    _read_setting_files(data, cursor.collecting(files), set())
    read_app_files(data, {}, cursor.collecting(files))
    settings = _typed(data, [], cursor)
    variants = make_variants(load_apps(settings, {}, cursor.collecting(files)), settings, cursor)
    if cursor.problems:
        raise InputError(*condense(cursor.problems, str(path)))
    return settings, variants, _absolute(files, path.parent)


def _validated(
    document: Document, problems: list[Problem], folder: Path, replaced: Json
) -> tuple[Json, Json, ConfigCursor]:
    """The document's valid parts with defaults filled in, its scalars as typed, and a cursor with its problems."""
    replaced = {key: value for key, value in replaced.items() if value not in (None, [])}
    data: Any = document.data
    spelled = document.spelled if isinstance(data, dict) else {}

    def locate(*keys: str | int) -> str:
        return _FLAGS[keys[0]] if keys and keys[0] in replaced else document.place(*keys)

    @cache
    def from_eval(file: Path) -> str:
        return "" if file.parent == folder else Path(os.path.relpath(file.parent, folder)).as_posix()

    if isinstance(data, dict):
        data, spelled = data | replaced, spelled | replaced
    validator = Validator(schema("eval"), locate)
    data = validator.conform(data, spelled, schema("eval"))
    if data is None:
        raise InputError(*problems, *validator.problems)
    for key in ("model", "effort"):
        if f"{key}s" in replaced:
            data.get("app", {}).pop(key, None)
    cursor = ConfigCursor(locate, folder, faulty=validator.faulty, problems=problems + validator.problems)
    if document.bases:
        cursor = replace(cursor, home_at=lambda *keys: from_eval(document.file_of(*keys)))
    return data, spelled, cursor


def _read_setting_files(data: Json, cursor: ConfigCursor, grader_files: set[str]) -> None:
    cursor.collecting(set()).read_text(data, "description")
    cursor.rebase_interpreter(data)
    if "user" in data:
        cursor.at("user").read_text(data["user"], "goal")
    if "workspace" in data:
        read_workspace(data["workspace"], cursor.at("workspace"), grader_files)
    if baseline := data["gates"].get("no_regression"):
        data["gates"]["no_regression"] = cursor.at("gates", "no_regression").rebased(baseline)
    for key in data.get("against", {}).keys() & {"rebuild", "share"}:
        data["against"][key] = [cursor.at("against", key).rebased(path) for path in data["against"][key] if path]


def _typed(data: Json, graders: list[Json], cursor: ConfigCursor) -> Settings:
    """The valid settings. An invalid item of a list is reported already, and becomes "" so that the checks go on."""
    if not cursor.at("workspace").is_sound:  # so that nothing is reported for the lack of one
        data.setdefault("workspace", {})
    tags = [data["gates"].get("all_pass"), *(subset.get("tags") for subset in data["subsets"].values())]
    for names in filter(None, [data.get("models"), data.get("efforts"), data.get("against", {}).get("run"), *tags]):
        names[:] = [name or "" for name in names]
    try:
        return Settings.of(data | {"graders": []}).derive(graders=graders)  # the same dicts, which are completed later
    except ValueError as error:  # a number that the schema allows, but that is too large to add up
        raise InputError(*cursor.problems, Problem(cursor.place, f"a setting is out of range: {error}")) from error


def _templates(apps: Sequence[LoadedApp], settings: Settings, cursor: ConfigCursor) -> list[Template]:
    """Each template once, although several variants may share it."""
    found = [template for app in apps for template in app.templates]
    if settings.user:
        found += read_templates(settings.user.goal, cursor.at("user", "goal"))
    return list({(template.text, template.cursor.place): template for template in found}.values())


def _check_graders(
    shared: Sequence[tuple[Json, ConfigCursor]],
    draft: Draft,
    apps: Sequence[LoadedApp],
    doubtful: Collection[str],
    cursor: ConfigCursor,
) -> list[str]:
    """Complete and check the eval's graders and the cases' own. Returns the columns that they compare with."""

    def completed(spec: Json, at: ConfigCursor) -> GraderOptions:
        GRADERS[spec["type"]].complete(spec, draft, at)
        grader = grader_of(spec)
        grader.check_apps(draft, at)
        return grader

    for spec, at in shared:
        checks.check_no_placeholders(spec, draft.cases, at)
    of_eval = [completed(spec, at) for spec, at in shared]
    graders, can_check = list(of_eval), cursor.at("graders").is_sound and cursor.at("workspace").is_sound
    for case in draft.cases:
        own = (
            [completed(spec, cursor.at("cases", 0).on_row(case.place)) for spec in case.graders] if case.graders else []
        )
        graders += own
        if can_check and case.place not in doubtful:
            cursor.problems.extend(checks.grading_problems(case, of_eval + own, draft.settings))
    if draft.apps_are_sound:
        checks.check_reported(graders, apps, draft.cases)
    return sorted({name for grader in graders for name in grader.answer_columns})


def _check_cases(
    cases: list[Case], apps: Sequence[LoadedApp], reader: CaseReader, settings: Settings, cursor: ConfigCursor
) -> None:
    """A check is skipped where an earlier problem would make it report a false one."""
    sound = [case for case in cases if case.place not in reader.doubtful]
    checks.check_inputs(sound, apps, settings, cursor)
    checks.check_repeats(sound, apps, settings.repeats, cursor.at("repeats"))
    for template in reader.fields.usage.templates:
        check_template(template, sound, reader.answer_key, settings)
    if sound and cursor.at("user").is_sound:
        for app in (app for app in apps if app.cursor.is_sound):
            app.options.check_cases(sound, app.templates, settings, app.cursor)
    checks.check_attachments(cases, apps, settings, cursor)
    if cases and not reader.doubtful and cursor.at("cases").is_sound:
        checks.check_tags(cases, settings, cursor)
        if cursor.at("graders").is_sound and cursor.at("gates").is_sound:
            checks.check_metrics(cases, settings, cursor)


def _columns_in_app_code(cases: Sequence[Case], usage: ColumnUsage, folder: Path) -> list[str]:
    """The columns that the app's code may read, for the diagnostics. Other apps name theirs in templates."""
    reads = [read for app in usage.apps if (read := app.columns_in_code(folder)) != ColumnsRead()]
    if not reads:
        return []
    answers = {name for grader in usage.graders for name in grader.answer_columns}
    columns = {name for case in cases for name in case.vars} - answers
    return sorted({name for read in reads for name in read.among(columns)})


def _absolute(paths: Iterable[str], folder: Path) -> frozenset[Path]:
    return frozenset(file for path in paths for file in files_in(Path(os.path.abspath(folder / path))))
