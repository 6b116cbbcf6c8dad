"""For `regrade`: which of a stored run's answers still answer today's cases."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalrunner.analysis.versions import with_answer
from evalrunner.apps import options_of
from evalrunner.config import Eval, load_eval
from evalrunner.config.versioning import task_of_user
from evalrunner.documents import IN_MEMORY
from evalrunner.errors import InputError, Problem
from evalrunner.project.project import is_stray
from evalrunner.records import Case, Json, Key, Transcript, Variant
from evalrunner.running.files import Files
from evalrunner.running.identity import mark_changed_variables
from evalrunner.running.reuse import take
from evalrunner.store import (
    Manifest,
    digest,
    encode,
    open_run,
    read_lines,
    read_manifest,
)
from evalrunner.store.runs import CASES
from evalrunner.wording import listed


def _eval_of(source: Path, manifest: Manifest) -> Path:
    path = (source / manifest.eval_file).resolve()
    if path.name == IN_MEMORY.name:
        fix = "pass the dict to evalrunner.regrade as `eval`, or name a file with --eval"
        raise InputError(Problem(str(source), "its eval was given as a dict, so there is no file to read", fix))
    if not path.is_file():
        raise InputError(Problem(str(source), f"its eval is no longer at {path}", "name the file with --eval"))
    return path


def _with_todays_answer(variant: Variant, evaluation: Eval) -> Variant:
    """`app.answer` says which part of an output is graded, so it belongs with today's graders."""
    today = next((each.app for each in evaluation.variants if each.name == variant.name), evaluation.settings.app)
    return with_answer(variant, today.get("answer"))


def _still_answered(stored: list[Case], evaluation: Eval, manifest: Manifest, source: Path) -> set[str]:
    """The ids of today's cases for which the stored answers are still valid."""
    files, old_cases = Files(evaluation, source), {case.id: case for case in stored}
    _refuse_changed_workspace(evaluation, manifest, files, source)
    columns = _columns_given(stored, evaluation, manifest)

    def given(case: Case, shared_state: object) -> str:
        workspace = {key: (case.workspace or {}).get(key) for key in ("from", "files")}
        state = shared_state if case.state is None else case.state
        return _as_stored([[case.vars.get(name) for name in columns], state, workspace, len(case.recordings)])

    old_ids = _match(stored, evaluation.cases)
    gone = [name for name in manifest.app_hashes if not (is_stray(name) or os.path.lexists(evaluation.folder / name))]
    return {
        case.id
        for case in evaluation.cases
        if case.id in old_ids
        and given(case, evaluation.settings.state) == given(old_cases[old_ids[case.id]], manifest.settings.state)
        and not _changed_files(files.of_case(case), manifest)
        and not _lost_a_file(case.workspace, gone)
    }


def _columns_given(stored: list[Case], evaluation: Eval, manifest: Manifest) -> list[str]:
    """The columns that the stored run's apps read. A stored answer is out of date once one of them changes."""
    columns = {name for case in (*stored, *evaluation.cases) for name in case.vars}
    then, read = manifest.settings, set(manifest.settings.python_app_columns)
    apps = (options_of(variant.app) for variant in manifest.variants)
    for app in (app for app in apps if not app.is_recording):
        read.update(app.columns_given(then).named or ())
        read.update(app.columns_seen(columns, then.answer_columns, evaluation.folder))
    return sorted(read)


def _lost_a_file(workspace: Json | None, gone: list[str]) -> bool:
    if not (workspace and gone):
        return False
    sources = filter(None, [workspace.get("from"), *workspace.get("files", {}).values()])
    return any(name.startswith(f"{posixpath.normpath(source)}/") for source in sources for name in gone)


def _refuse_changed_user(evaluation: Eval, manifest: Manifest, source: Path) -> None:
    was, now = (task_of_user(side) for side in (manifest.settings, evaluation.settings))
    if _as_stored(was) != _as_stored(now):
        cause = "cannot regrade, since the simulated user that the app talked to has changed"
        raise InputError(Problem(str(source), cause, "restore `user`, or start a new run"))


def _refuse_changed_workspace(evaluation: Eval, manifest: Manifest, files: Files, source: Path) -> None:
    """Graders see the agent's stored changes laid over today's files, so it would get the credit for any edit."""
    if not any(grader.reads_workspace for grader in evaluation.graders):
        return
    if changed := _changed_files(files.of_workspace(evaluation.settings.shared_workspace), manifest):
        cause = f"cannot regrade, since the workspace that the app worked in has changed: {listed(changed)}"
        fix = "restore it, or start a new run; files under workspace.hidden may change"
        raise InputError(Problem(str(source), cause, fix))


def _changed_files(hashes: dict[str, str], manifest: Manifest) -> list[str]:
    return [name for name, value in hashes.items() if manifest.app_hashes.get(name) != value]


def _match(old: list[Case], new: list[Case]) -> dict[str, str]:
    """New ids to old ones. A default id hashes `expected`, so correcting that gives the same case a new id."""

    def asks(case: Case) -> str:
        return _as_stored([case.input, case.turns, case.state, case.attachments])

    asked = {case.id: asks(case) for case in old}
    matched = {case.id: case.id for case in new if asked.get(case.id) == asks(case)}
    left: dict[str, list[str]] = defaultdict(list)
    for case in old:
        if case.id not in matched:
            left[_as_stored([asked[case.id], case.vars])].append(case.id)
    for case in new:
        if case.id not in matched and (same := left[_as_stored([asks(case), case.vars])]):
            matched[case.id] = same.pop(0)
    return matched


def _as_stored(value: object) -> str:
    """A hash that is the same whether or not its secrets have been hidden."""
    return digest(encode(value, sort_keys=True))


def load_for_regrading(source: Path, given: Path | Mapping[str, Any] | None) -> tuple[Eval, int]:
    """The eval narrowed to what `source` ran, and how many of its cases the eval no longer has."""
    manifest = read_manifest(source)
    today = _eval_of(source, manifest) if given is None else given
    # A judge is checked against the models that really gave the answers. A variant that names its own keeps it.
    pinned = {name for name, override in (manifest.settings.variants or {}).items() if "model" in override}
    models = [variant.model for variant in manifest.variants if variant.model and variant.name not in pinned]
    evaluation = load_eval(today, models=list(dict.fromkeys(models)))
    mark_changed_variables(evaluation, manifest)
    _refuse_changed_user(evaluation, manifest, source)
    stored = [case for _, case in read_lines(source / CASES, Case)]
    if not (matched := _still_answered(stored, evaluation, manifest, source)):
        path = today if isinstance(today, Path) else IN_MEMORY
        cause = f"none of its cases is in {path} with the same input, columns, state and files"
        raise InputError(Problem(str(source), cause, "start a new run, or name the right file with --eval"))
    narrowed = replace(
        evaluation,
        cases=[case for case in evaluation.cases if case.id in matched],
        variants=[_with_todays_answer(variant, evaluation) for variant in manifest.variants],
        selection=manifest.selection,
        overrides=manifest.overrides or {},
        settings=evaluation.settings.derive(repeats=manifest.repeats, app=manifest.settings.app),
    )
    return narrowed, len(stored) - len(matched)


class Regradable:
    def __init__(self, source: Path, evaluation: Eval) -> None:
        self.run = open_run(source)
        self._old_ids = _match(self.run.cases, evaluation.cases)

    def find(self, key: Key, request: str) -> Transcript | None:
        return take(self.run, (key[0], self._old_ids[key[1]], key[2]), key)
