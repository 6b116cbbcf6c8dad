"""Hashes that show whether two runs measured the same thing. They are the same on every machine."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from evalrunner.cases.rows import column_key
from evalrunner.config.columns import ColumnUsage
from evalrunner.errors import InputError, Problem
from evalrunner.graders import GRADERS, GraderOptions, grader_of
from evalrunner.llm.models import with_usual_limit
from evalrunner.project import files_in
from evalrunner.project.dependencies import Dependencies
from evalrunner.project.user_code import (
    ColumnsRead,
    code_files,
)
from evalrunner.records import Case, Json, Variant
from evalrunner.settings import Settings, VersionParts
from evalrunner.store import digest
from evalrunner.store.files import with_own_text

_encode = msgspec.json.Encoder(order="deterministic").encode

_ABOUT_THE_MACHINE = ("python", "api_key_env", "base_url", "api", "cwd")
_USER, _STATE = "the simulated user", "the starting state"
_LARGEST_TEXT = 1 << 20


def hash_of(value: Any) -> str:
    return digest(_encode(value))


class Hashes(NamedTuple):
    cases: dict[str, str]
    graders: dict[str, str]
    version: str
    parts: VersionParts


def hash_eval(
    cases: Sequence[Case],
    settings: Settings,
    variants: Sequence[Variant],
    usage: ColumnUsage,
    folder: Path,
    not_graders: Collection[Path],
) -> Hashes:
    """`not_graders` are the files that never count as a grader's data: the eval, its cases and the app's files."""
    hasher = _Hasher(folder, settings, usage)
    graders = {spec["name"]: hasher.grader(spec) for spec in settings.graders}
    if settings.workspace and settings.workspace.hidden:
        graders["workspace.hidden"] = hasher.workspace(settings.workspace.as_json(), ["hidden"])
    core, whole = {}, {}
    columns: dict[str, Json] = defaultdict(dict)
    for case in cases:
        graded, others = hasher.columns(case)
        core[case.id] = hasher.case(case, graded)
        whole[case.id] = hasher.case(case, graded | others) if others else core[case.id]
        for name, value in others.items():
            columns[column_key(name)][case.id] = value
    all_graders = [*settings.graders, *(spec for case in cases for spec in case.graders)]
    shared = shared_hashes(settings) | hasher.helpers(all_graders, [variant.app for variant in variants], not_graders)
    base = hash_of([whole, graders])
    parts = VersionParts(
        core=hash_of([core, graders]) if columns else base,
        columns={name: hash_of(cells) for name, cells in columns.items()},
        base=base,
        shared=shared,
    )
    return Hashes(whole, graders, hash_of([base, shared]) if shared else base, parts)


def task_of_user(settings: Settings) -> Json:
    """The simulated user's settings, without those that say how to reach its model."""
    user = settings.user.as_json() if settings.user else {}
    return {key: value for key, value in user.items() if key not in (*_ABOUT_THE_MACHINE, "platform")}


def shared_hashes(settings: Settings) -> dict[str, str]:
    """Of the settings that are part of every case's task."""
    parts = {_USER: task_of_user(settings) or None, _STATE: settings.state}
    return {name: hash_of(part) for name, part in parts.items() if part is not None}


def helpers_of(settings: Settings) -> list[str]:
    """The paths of the modules and data files that the graders' code uses."""
    shared = settings.version_parts and settings.version_parts.shared
    return [name for name in shared or () if name not in (_USER, _STATE)]


class _Hasher:
    def __init__(self, folder: Path, settings: Settings, usage: ColumnUsage) -> None:
        self.folder, self.settings, self.graders = folder, settings, usage.graders
        self.shared_workspace = settings.shared_workspace or {}
        self.outputs = usage.recorded | usage.ignored
        self.by_templates = ColumnsRead(usage.template_vars, "vars" in usage.template_vars)
        self._contents: dict[str, str] = {}
        self._by_code: dict[str, ColumnsRead] = {}
        self.by_graders = self._read_by(self.graders, {})

    def columns(self, case: Case) -> tuple[Json, Json]:
        """The case's vars that its graders name, and the others that its graders or templates may read."""
        by_graders = self.by_graders
        if case.graders or case.workspace:
            by_graders = self._read_by([*self.graders, *map(grader_of, case.graders)], case.workspace or {})
        any_column = by_graders.maybe_others or self.by_templates.maybe_others
        graded, others = {}, {}
        for name, value in case.vars.items():
            if name in self.outputs:
                continue
            if name in by_graders.named:
                graded[name] = value
            elif any_column or name in self.by_templates.named:
                others[name] = value
        return graded, others

    def case(self, case: Case, columns: Json) -> str:
        parts: Json = {
            "vars": columns and with_own_text(columns),
            "graders": case.graders and list(map(self.grader, case.graders)),
            "rubric": case.rubric,
            "turns": case.turns,
            "attachments": case.attachments and list(map(self._content, case.attachments)),
            "workspace": case.workspace and self.workspace(case.workspace, ("from", "files", "hidden")),
        }
        present = {key: part for key, part in parts.items() if part}
        return hash_of([case.id, with_own_text(case.input), case.expected, case.state, present])

    def grader(self, spec: Json) -> str:
        whole = with_usual_limit(spec, grader_of(spec))
        options = {key: value for key, value in whole.items() if key not in _ABOUT_THE_MACHINE}
        return hash_of([options, list(map(self._content, self._files_of(spec)))])

    def helpers(self, graders: Sequence[Json], apps: Sequence[Json], not_graders: Collection[Path]) -> dict[str, str]:
        """The modules and data files that the graders' code uses, by path. `grader` covers those that they name."""
        # In a workspace, a command uses the workspace's files, and its own are under `hidden`.
        has_workspace = self.settings.workspace is not None
        kinds = {
            name
            for name in {spec["type"] for spec in graders} & GRADERS.keys()
            if GRADERS[name].runs_user_code and not (has_workspace and GRADERS[name].runs_in_workspace)
        }
        programs = {repr([spec.get("function"), spec.get("run")]): spec for spec in graders if spec["type"] in kinds}
        if not programs:
            return {}
        specs = [spec for app in apps for spec in (app, *app.get("tools", ()))]
        found = Dependencies(
            self.folder, {file for spec in specs for file in code_files(spec, self.folder)}, not_graders
        )
        for spec in programs.values():
            for file in code_files(spec, self.folder):
                found.add(file, [spec.get("function", "").rpartition(":")[2]])
        named = {os.path.normpath(self.folder / path) for spec in programs.values() for path in self._files_of(spec)}
        return {
            Path(os.path.relpath(file, self.folder)).as_posix(): _file_hash(file) if part is None else hash_of(part)
            for file, part in sorted(found.used.items())
            if str(file) not in named and part != ""
        }

    def workspace(self, workspace: Json, keys: Sequence[str]) -> str:
        sources: Json = workspace | {"from": {".": workspace["from"]} if "from" in workspace else {}}
        laid = {key: sources.get(key, {}) for key in keys}
        return hash_of({key: {to: self._content(path) for to, path in files.items()} for key, files in laid.items()})

    def _read_by(self, graders: Sequence[GraderOptions], own_workspace: Json) -> ColumnsRead:
        workspaces = (self.shared_workspace, own_workspace)
        hidden = [path for workspace in workspaces for path in workspace.get("hidden", {}).values()]
        read = ColumnsRead(
            frozenset(name for each in graders for name in (*each.answer_columns, *each.context_columns))
        )
        for grader in graders:
            if grader.runs_user_code:
                read |= self._read_by_code(grader, hidden)
        return read

    def _read_by_code(self, grader: GraderOptions, hidden: list[str]) -> ColumnsRead:
        if (key := repr([grader, hidden])) not in self._by_code:
            paths = (*grader.files(self.folder, self.settings), *hidden)
            files = (file for path in paths for file in files_in(self.folder / path))
            self._by_code[key] = grader.columns_in_code(self.folder, files)
        return self._by_code[key]

    def _files_of(self, spec: Json) -> list[str]:
        return grader_of(spec).files(self.folder, self.settings)

    def _content(self, path: str) -> str:
        if path not in self._contents:
            top = self.folder / path
            files = {file.relative_to(top).as_posix(): _file_hash(file) for file in files_in(top)}
            self._contents[path] = hash_of(files)
        return self._contents[path]


def _file_hash(path: Path) -> str:
    try:
        if path.stat().st_size <= _LARGEST_TEXT:
            return digest(path.read_bytes().replace(b"\r\n", b"\n"))  # git changes line ends on Windows
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(Problem(str(path), f"cannot read it: {error.strerror}", "check its permissions")) from error
