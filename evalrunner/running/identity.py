"""Hashes of an app's settings and files. They say whether a run may be resumed and its answers reused."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.project.environment import read_environment
from evalrunner.project.project import Hashes
from evalrunner.records import Case, Json, Key, Variant
from evalrunner.running.files import Files
from evalrunner.store import SECRETS, Manifest, digest, read_manifest
from evalrunner.store.key_forms import SHORTEST
from evalrunner.store.runs import MANIFEST
from evalrunner.store.secrets import SECRET_NAME, is_credential

_SHARED_SETTINGS = ("python", "state", "user", "workspace", "harness")
_RECORDS = (".jsonl", ".ndjson", ".csv", ".db", ".sqlite", ".sqlite3", "-wal", "-shm")  # files that apps add to


class Identities:
    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self._evaluation, self._run_folder, self._files = evaluation, run_folder, Files(evaluation, run_folder)
        self._settings = evaluation.settings.as_json()
        self._undeclared: set[str] = set()  # files that count only because the app has no `watch`
        self._parts = {variant.id: self._parts_of(variant.app) for variant in evaluation.variants}
        self._whole = {variant.id: self._whole_of(variant) for variant in evaluation.variants}
        self._columns = {
            variant.id: options_of(variant.app).columns_given(evaluation.settings) for variant in evaluation.variants
        }

    def request(self, key: Key, case: Case) -> str:
        """A hash of the app and of everything that it gets for this trial."""
        variant, _, repeat = key
        given = [case.input, self._columns[variant].of(case.vars), case.turns, case.state, case.workspace]
        return digest([self._whole[variant], repeat, given, self._files.of_case(case)])

    def of_variant(self, variant: Variant) -> Hashes:
        return {_stored_name(name, variant): value for name, value in self._parts[variant.id].items()}

    def hashes(self) -> Hashes:
        """For run.json, under names that tell a person what changed."""
        hashes: Hashes = {}
        for variant in self._evaluation.variants:
            hashes |= self.of_variant(variant)
        cases = sorted(self._evaluation.cases, key=lambda case: case.id)
        for columns in dict.fromkeys(found for found in self._columns.values() if found.named != ()):
            rows = [columns.of(row) for case in cases for row in case.recordings or [case.vars]]
            hashes[f"the cases' {', '.join(columns.named or ['other columns'])}"] = digest(rows)
        for case in cases:
            of_case = self._files.of_case(case)
            hashes |= of_case
            self._undeclared.difference_update(of_case)
        if not (self._run_folder / MANIFEST).exists():
            return hashes
        begun = read_manifest(self._run_folder)
        mark_changed_variables(self._evaluation, begun)
        outputs = self._written_by_app(hashes, begun)
        as_begun = {name: begun.app_hashes[name] for name in outputs if name in begun.app_hashes}
        return {name: value for name, value in hashes.items() if name not in outputs} | as_begun

    def _written_by_app(self, hashes: Hashes, begun: Manifest) -> set[str]:
        """The files that were made, or added to, while the run was going. They must not stop it from resuming."""
        old, written = begun.app_hashes, set()
        changed = (name for name in self._undeclared if hashes[name] != old.get(name))
        if names := [name for name in changed if name not in old or name.endswith(_RECORDS)]:
            with suppress(OSError, ValueError):
                start = datetime.fromisoformat(begun.created_at).timestamp()
                end = max(file.stat().st_mtime for file in self._run_folder.glob("*.json*"))
                # After a kill, the app may have written for as long as one more trial can take.
                end += 0 if _has_ended(self._run_folder) else self._evaluation.settings.limits.timeout_s
                written = {name for name in names if start <= os.path.getmtime(self._evaluation.folder / name) <= end}
        return written

    def _parts_of(self, app: Json) -> Hashes:
        variables = read_environment(app, self._evaluation.folder)
        from_outside = {name: os.environ.get(name, "") for name in options_of(app).variables_read}
        # `answer` only says how an output is read, so changing it must not run the app again.
        parts = {f"app.{key}": value for key, value in app.items() if key != "answer"}
        parts["app.env"] = _plainly_named(variables)
        parts |= {key: self._settings.get(key) for key in _SHARED_SETTINGS}
        parts |= {f"${name}": value for name, value in _plainly_named(from_outside).items()}
        parts |= {f"app.env.{name}": value for name, value in _named_like_secrets(from_outside | variables).items()}
        declared = self._files.of_workspace(self._evaluation.settings.shared_workspace) | self._files.of_app(app)
        around = self._files.around_app(app)
        self._undeclared |= around.keys() - declared.keys()
        files = around | declared
        return {_beside_file(name) if name in files else name: digest(v) for name, v in parts.items() if v} | files

    def _whole_of(self, variant: Variant) -> str:
        server = os.environ.get(options_of(variant.app).server_variable)
        return digest([self._parts[variant.id], variant.model, variant.effort, server])


def _has_ended(run_folder: Path) -> bool:
    """Whether the last attempt at the run ended in an orderly way, and not by a kill."""
    summary = run_folder / "summary.json"
    return summary.exists() and summary.stat().st_mtime >= (run_folder / MANIFEST).stat().st_mtime


def _stored_name(part: str, variant: Variant) -> str:
    return f"{part} of {variant.name}" if variant.name and part.startswith("app.") else part


def _beside_file(setting: str) -> str:
    """The name for a setting's hash when a file has its usual one, as `app.env` may."""
    return f"{setting} (the setting)"


def mark_changed_variables(evaluation: Eval, stored: Manifest) -> None:
    """A hidden value that has changed since a run must not be put back into that run's answers."""
    for variant in evaluation.variants:
        variables = read_environment(variant.app, evaluation.folder)
        if variant.name not in {old.name for old in stored.variants}:
            continue
        plain = _plainly_named(variables)  # these share one hash, so a change to one puts them all in doubt
        hashes = (stored.app_hashes.get(_stored_name(name, variant)) for name in ("app.env", _beside_file("app.env")))
        SECRETS.mark_changed([] if digest(plain) in hashes else plain)
        for name, value in _named_like_secrets(variables).items():
            if stored.app_hashes.get(_stored_name(f"app.env.{name}", variant)) not in (None, digest(value)):
                SECRETS.mark_changed([name])


# No credential is hashed: a rotated key is the same app, and the hash of a password could be guessed.


def _plainly_named(variables: dict[str, str]) -> dict[str, str]:
    """With short numbers under any name, such as TOKEN_LIMIT=500."""
    return {
        name: value
        for name, value in variables.items()
        if not SECRET_NAME.search(name) or (value.isdigit() and len(value) < SHORTEST)
    }


def _named_like_secrets(variables: dict[str, str]) -> dict[str, str]:
    """The other variables that are settings, such as PROMPT_KEY=greeting."""
    others = variables.keys() - _plainly_named(variables).keys()
    return {name: variables[name] for name in sorted(others) if not is_credential(name, variables[name])}
