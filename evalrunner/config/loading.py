"""From eval.yaml to an Eval, or to every problem at once."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evalrunner.cases.problems import condense
from evalrunner.config.case_entries import CaseReader
from evalrunner.config.case_fields import FieldReader
from evalrunner.config.conform import Conformer
from evalrunner.config.coverage import check_no_placeholders, complete_graders, grading_problems
from evalrunner.config.documents import parse_document
from evalrunner.config.evaluation import Eval
from evalrunner.config.graders import read_graders, read_workspace
from evalrunner.config.observable import check_observable
from evalrunner.config.readiness import check_attachments, check_inputs, check_tags, check_template, check_tools
from evalrunner.config.sending import check_sending
from evalrunner.config.sites import Site
from evalrunner.config.usage import Usage, columns_of, find_templates
from evalrunner.config.user_code import read_by_function
from evalrunner.config.variants import make_variants, read_apps
from evalrunner.config.versioning import files_in, hash_eval
from evalrunner.errors import InputError
from evalrunner.records import Case, Json
from evalrunner.shipped import schema

_FLAGS: dict[str | int, str] = {"models": "--model", "efforts": "--effort", "repeats": "--repeats"}


def load_eval(
    path: Path,
    *,
    models: Sequence[str] = (),
    efforts: Sequence[str] = (),
    repeats: int | None = None,
    overrides: Json | None = None,
) -> Eval:
    """The keywords replace what the file says, and `overrides` is laid over the app of every variant."""
    path, shown = Path(path), str(Path(path))
    replaced = {"models": list(dict.fromkeys(models)), "efforts": list(dict.fromkeys(efforts)), "repeats": repeats}
    settings, spelled, site = _read_settings(path, replaced)
    app_files, grader_files, case_files = set[str](), set[str](), set[str]()

    _read_setting_files(settings, site.collecting(app_files), grader_files)
    apps = read_apps(settings, overrides or {}, site.collecting(app_files))
    variants = make_variants(apps, settings, site)
    graders = read_graders(settings.get("graders", ()), site.collecting(grader_files).at("graders"))
    settings["graders"] = [spec for spec, _ in graders]
    usage = Usage(apps, find_templates(apps, settings, site), settings["graders"])

    reader = CaseReader(FieldReader(usage, app_files, grader_files))
    cases, retired = reader.read(
        settings.pop("cases", []), spelled.get("cases"), site.collecting(case_files).at("cases")
    )
    check_no_placeholders(graders, cases)
    graders += [(spec, site.on_row(case.place)) for case in cases for spec in case.graders]
    complete_graders(graders, cases, settings, variants)
    check_observable(graders, apps, cases)
    _check_cases(cases, retired, reader, settings, site)
    if site.problems:
        raise InputError(*condense(site.problems, shown))

    path = Path(os.path.abspath(path))
    hashes = hash_eval(cases, settings, usage, path.parent)
    settings |= {"version_parts": hashes.parts, "python_app_columns": _python_app_columns(cases, usage, path.parent)}
    return Eval(
        path=path,
        settings=settings,
        cases=cases,
        retired=retired,
        total_cases=len(cases),
        variants=variants,
        case_files=_absolute(case_files, path.parent),
        grader_files=_absolute(grader_files, path.parent),
        app_files=_absolute(app_files, path.parent),
        case_hashes=hashes.cases,
        grader_hashes=hashes.graders,
        version=hashes.version,
        warnings=condense(site.warnings, shown),
    )


def _read_settings(path: Path, replaced: Json) -> tuple[Json, Json, Site]:
    document, problems = parse_document(path)
    replaced = {key: value for key, value in replaced.items() if value not in (None, [])}
    data: Any = document.data
    spelled = document.spelled if isinstance(data, dict) else {}

    def locate(*keys: str | int) -> str:
        return _FLAGS[keys[0]] if keys and keys[0] in replaced else document.place(*keys)

    if isinstance(data, dict):
        data, spelled = data | replaced, spelled | replaced
    conformer = Conformer(schema("eval"), locate)
    settings = conformer.conform(data, spelled, schema("eval"))
    if settings is None:
        raise InputError(*problems, *conformer.problems)
    for key in ("model", "effort"):
        if f"{key}s" in replaced:
            settings.get("app", {}).pop(key, None)
    return settings, spelled, Site(locate, path.parent, faulty=conformer.faulty, problems=problems + conformer.problems)


def _read_setting_files(settings: Json, site: Site, grader_files: set[str]) -> None:
    site.collecting(set()).read_text(settings, "description")
    if "user" in settings:
        site.at("user").read_text(settings["user"], "goal")
    if "workspace" in settings:
        read_workspace(settings["workspace"], site.at("workspace"), grader_files)
    if "no_regression" in settings["gates"]:
        settings["gates"]["no_regression"] = site.rebased(settings["gates"]["no_regression"])


def _check_cases(cases: list[Case], retired: list[Case], reader: CaseReader, settings: Json, site: Site) -> None:
    """A check is skipped where an earlier problem would make it misfire."""
    if retired and not cases:
        site.at("cases").report("every case is retired", "add cases, or remove `retired` from some")
    sound = [case for case in cases if case.place not in reader.doubtful]
    check_inputs(sound, reader.fields.usage, settings, site)
    check_tools(sound, reader.fields.usage, settings, site)
    for template in reader.fields.usage.templates:
        check_template(template, sound, reader.answer_key, settings)
    if site.at("user").is_sound:
        check_sending(sound, reader.fields.usage, settings)
    check_attachments(cases, reader.fields.usage, settings, site)
    if site.at("graders").is_sound and site.at("workspace").is_sound:
        for case in sound:
            site.problems.extend(grading_problems(case, settings["graders"], settings))
    if cases and not reader.doubtful and site.at("cases").is_sound:
        check_tags(cases, settings, site)


def _python_app_columns(cases: Sequence[Case], usage: Usage, folder: Path) -> list[str]:
    """The columns that a Python app may read, for the diagnostics. Other apps name theirs in templates."""
    reads = [read_by_function(app.spec, folder) for app in usage.apps if app.spec["type"] == "python"]
    columns = {name for case in cases for name in case.vars} - columns_of(usage.graders) if reads else set()
    return sorted({name for read in reads for name in read.among(columns)})


def _absolute(paths: Iterable[str], folder: Path) -> frozenset[Path]:
    return frozenset(file for path in paths for file in files_in(Path(os.path.abspath(folder / path))))
