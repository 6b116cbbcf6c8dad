"""Takes answers from an earlier run, for `run --reuse` and for `regrade`."""

import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalrunner.analysis.versions import as_stored_today, with_answer
from evalrunner.cases import tool_calls
from evalrunner.config import Eval, load_eval, read_environment
from evalrunner.config.documents import IN_MEMORY
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case, Key, Transcript, Variant, key_of
from evalrunner.running.identity import Files, Identities, changed_variables, columns_read
from evalrunner.running.schedule import all_graders
from evalrunner.store import SECRETS, Manifest, StoredRun, digest, encode, open_run, read_lines, read_manifest
from evalrunner.store.files import writing
from evalrunner.store.runs import CASES
from evalrunner.wording import listed

_NEVER_REUSED = ("http", "recorded")  # a service can change unseen, and a recording is free
_GRADED = ("output", "messages", "state", "changes")


class Reusable:
    """For `run --reuse`: the answers to the very same requests."""

    def __init__(self, source: Path, evaluation: Eval, identities: Identities) -> None:
        self.run = open_run(source)
        self._variants = {variant.id for variant in evaluation.variants if variant.app["type"] not in _NEVER_REUSED}
        cases = {case.id: case for case in evaluation.cases}
        self._unchanged: set[Key] = set()
        self._by_request: dict[str, list[Key]] = defaultdict(list)  # the rest, whose case may have another id now
        needs_calls = any(grader["type"] == "tool_calls" for grader in all_graders(evaluation))
        for row in self.run.transcripts():
            if (
                needs_calls
                and as_stored_today(self.run, row).messages_reported is None
                and not tool_calls(row.messages)
            ):
                continue  # it would only be a grader's error again
            if row.error is not None and not row.crashed:  # a crash is an answer, and a wrong one
                continue
            key, case = key_of(row), cases.get(row.case_id)
            if case and row.variant in self._variants and identities.request(key, case) == row.request:
                self._unchanged.add(key)
            else:
                self._by_request[row.request].append(key)

    def find(self, key: Key, request: str) -> Transcript | None:
        if key in self._unchanged:
            return take(self.run, key, key)
        if key[0] in self._variants and self._by_request.get(request):
            # Each answer serves once, or two trials would look like independent evidence.
            return take(self.run, self._by_request[request].pop(), key)
        return None


def take(run: StoredRun, old: Key, new: Key) -> Transcript | None:
    found = stored_transcript(run, old)
    return found and replace(found, variant=new[0], case_id=new[1], repeat=new[2], reused=True)


def stored_transcript(run: StoredRun, key: Key) -> Transcript | None:
    for found in run.transcripts([key]):
        return as_stored_today(run, found)
    return None


def as_given(stored: Transcript, case: Case, evaluation: Eval) -> Transcript:
    """With its secrets put back, since hiding must not change a grade. Raises SecretLost if one cannot be."""
    if stored.error is not None:
        return stored
    graded = {name: getattr(stored, name) for name in _GRADED}
    return replace(stored, **SECRETS.restored(graded, [case, evaluation.settings, evaluation.variants]))


def copy_attachments(source: Path, folder: Path) -> None:
    if (source / "attachments").is_dir():
        with writing(folder):
            shutil.copytree(source / "attachments", folder / "attachments", dirs_exist_ok=True)


_READ_THE_WORKSPACE = ("command", "file", "python")


def load_for_regrading(source: Path, given: Path | Mapping[str, Any] | None) -> tuple[Eval, int]:
    """The eval narrowed to what `source` ran, and how many of its cases the eval no longer has."""
    manifest = read_manifest(source)
    today = _eval_of(source, manifest) if given is None else given
    # A judge is checked against the models that really gave the answers. A variant that names its own keeps it.
    pinned = {name for name, override in manifest.config.get("variants", {}).items() if "model" in override}
    models = [variant.model for variant in manifest.variants if variant.model and variant.name not in pinned]
    evaluation = load_eval(today, models=list(dict.fromkeys(models)))
    for variant in evaluation.variants:
        read_environment(variant.app, evaluation.folder)  # so that graders see what stands behind hidden values
        if variant.name in {stored.name for stored in manifest.variants}:
            SECRETS.mark_changed(changed_variables(variant, evaluation.folder, manifest.app_hashes))
    stored = [case for _, case in read_lines(source / CASES, Case)]
    if not (matched := _still_answered(stored, evaluation, manifest, source)):
        path = today if isinstance(today, Path) else IN_MEMORY
        cause = f"none of its cases is in {path} with the same input, columns and files"
        raise InputError(Problem(str(source), cause, "start a new run, or name the right file with --eval"))
    narrowed = replace(
        evaluation,
        cases=[case for case in evaluation.cases if case.id in matched],
        variants=[_with_todays_answer(variant, evaluation) for variant in manifest.variants],
        selection=manifest.selection,
        overrides=manifest.overrides or {},
        settings=evaluation.settings | {"repeats": manifest.repeats, "app": manifest.config["app"]},
    )
    return narrowed, len(stored) - len(matched)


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
    today = next((each.app for each in evaluation.variants if each.name == variant.name), evaluation.settings["app"])
    return with_answer(variant, today.get("answer"))


class Regradable:
    def __init__(self, source: Path, evaluation: Eval) -> None:
        self.run = open_run(source)
        self._old_ids = _match(self.run.cases, evaluation.cases)

    def find(self, key: Key, request: str) -> Transcript | None:
        return take(self.run, (key[0], self._old_ids[key[1]], key[2]), key)


def _still_answered(stored: list[Case], evaluation: Eval, manifest: Manifest, source: Path) -> set[str]:
    """The ids of today's cases to which the stored answers are still answers."""
    files, old_cases = Files(evaluation, source), {case.id: case for case in stored}
    _refuse_changed_workspace(evaluation, manifest, files, source)
    apps = [variant.app for variant in manifest.variants if variant.app["type"] != "recorded"]
    settings = manifest.config | {"answer_columns": evaluation.settings["answer_columns"]}
    columns = sorted({name for app in apps for name in columns_read(app, settings).named or ()})

    def given(case: Case) -> str:
        workspace = {key: (case.workspace or {}).get(key) for key in ("from", "files")}
        return _as_stored([[case.vars.get(name) for name in columns], workspace, len(case.recordings)])

    old_ids = _match(stored, evaluation.cases)
    return {
        case.id
        for case in evaluation.cases
        if case.id in old_ids
        and given(case) == given(old_cases[old_ids[case.id]])
        and not _changed_files(files.of_case(case), manifest)
    }


def _refuse_changed_workspace(evaluation: Eval, manifest: Manifest, files: Files, source: Path) -> None:
    """Graders see the agent's stored changes laid over today's files, so it would get the credit for any edit."""
    if not any(grader["type"] in _READ_THE_WORKSPACE for grader in all_graders(evaluation)):
        return
    if changed := _changed_files(files.of_workspace(evaluation.settings.get("workspace")), manifest):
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
