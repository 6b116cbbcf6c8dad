"""Hashes of an app's settings and files. They say whether a run may be resumed and its answers reused."""

import os
import re
import sys
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.llm.models import with_usual_limit
from evalrunner.project.dependencies import source_of
from evalrunner.project.environment import read_environment, read_own_env_files, variable_names
from evalrunner.project.project import DOTENV, FILE, VARIABLE, Hashes
from evalrunner.project.surroundings import APPS_OWN, changed_in_databases, database_hashes, installed_packages
from evalrunner.project.user_code import variables_named_in
from evalrunner.records import Case, Json, Key, Variant
from evalrunner.running.files import Files, is_unwatched_code
from evalrunner.running.isolated import interpreters
from evalrunner.running.outputs import own_files, own_tables
from evalrunner.store import SECRETS, Manifest, digest, read_manifest
from evalrunner.store.files import relative
from evalrunner.store.key_forms import SHORTEST
from evalrunner.store.runs import MANIFEST
from evalrunner.store.secrets import SECRET_NAME, is_credential, map_text, without_credentials, without_password

_SHARED_SETTINGS = ("python", "state", "user", "workspace", "harness")
# These differ from one terminal, machine or CI job to the next, are set for each trial, or only affect logging.
# A run may also go on at another gateway.
_NOT_SETTINGS = re.compile(
    r"(PYTHON|OLD|NODE_)?(PATH|PWD)|HOME|USER(NAME)?|LOGNAME|HOSTNAME|SHELL|SHLVL|TERM|COLUMNS|LINES|LANG|TMPDIR|TE?MP"
    r"|DISPLAY|EDITOR|TMUX|(NO|FORCE)_COLOR|VIRTUAL_ENV|CI|TRACEPARENT|(.*_)?LOG_?(LEVEL|FILE|DIR|PATH|FORMAT)"
    r"|(JOB|RUN|BUILD|SESSION|TRACE)_(ID|NUMBER|URL)|GIT_(COMMIT|SHA|BRANCH)|COMMIT_SHA|POD_NAME"
    r"|(XDG|SSH|LC|TERM|TMUX|CI|GITHUB|RUNNER|CIRCLE|BUILDKITE|JENKINS|SLURM|OTEL|SENTRY|PYTEST|EVALRUNNER)_.*"
    r"|.*_PROXY|ANTHROPIC_BASE_URL"
)


class Identities:
    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self._evaluation, self._run_folder, self.files = evaluation, run_folder, Files(evaluation, run_folder)
        self._app_files = Files(evaluation.app_side, run_folder) if evaluation.app_side else self.files
        self._settings = evaluation.of_app.settings.as_json()
        self._around: Hashes = {}  # the files that count although no setting names them
        self._declared: set[str] = set()
        self._with_password: Hashes = {}  # what 0.1.0 stored in place of each of these hashes
        self._parts = {variant.id: self._parts_of(variant.app) for variant in evaluation.variants}
        self._whole = {variant.id: self._whole_of(variant) for variant in evaluation.variants}
        self._programs = [variant.app for variant in evaluation.variants if self._runs_in_place(variant.app)]
        pythons = {python: None for app in self._programs for python in _own_pythons(evaluation.of_app, app)}
        self.packages = installed_packages(pythons)
        self.surroundings = self.packages | self._databases()
        self._columns = {
            variant.id: options_of(variant.app).columns_given(evaluation.settings) for variant in evaluation.variants
        }

    def request(self, key: Key, case: Case) -> str:
        """A hash of the app and of everything that it gets for this trial."""
        variant, _, repeat = key
        given = [case.input, self._columns[variant].of(case.vars), case.turns, case.state, case.workspace]
        return digest([self._whole[variant], repeat, given, self.files.of_case(case)])

    def of_variant(self, variant: Variant) -> Hashes:
        return {_stored_name(name, variant): value for name, value in self._parts[variant.id].items()}

    def hashes(self) -> Hashes:
        """For run.json, under names that tell a person what changed."""
        hashes = dict(self.surroundings)
        for variant in self._evaluation.variants:
            hashes |= self.of_variant(variant)
        cases = sorted(self._evaluation.cases, key=lambda case: case.id)
        for columns in dict.fromkeys(found for found in self._columns.values() if found.named != ()):
            rows = [columns.of(row) for case in cases for row in case.recordings or [case.vars]]
            hashes[f"the cases' {', '.join(columns.named or ['other columns'])}"] = digest(rows)
        for case in cases:
            of_case = self.files.of_case(case)
            hashes |= of_case
            self._declared.update(of_case)
        is_begun = (self._run_folder / MANIFEST).exists()
        return self._for_resuming(hashes, read_manifest(self._run_folder)) if is_begun else hashes

    def _for_resuming(self, hashes: Hashes, begun: Manifest) -> Hashes:
        """Without the differences that are no change: what the app itself wrote, and a password that is not hashed."""
        then, folder = begun.app_hashes, self._evaluation.folder
        mark_changed_variables(self._evaluation.of_app, begun)
        hashes |= {name: old for name, old in then.items() if old == self._with_password.get(hashes.get(name, ""))}
        changed = {name for name, value in self._around.items() if value != then.get(name)}
        outputs = own_files(changed - self._declared, folder, self._run_folder, begun)
        hashes = {name: value for name, value in hashes.items() if name not in outputs}
        hashes |= {name: then[name] for name in outputs if name in then}
        return hashes | own_tables(hashes, folder, self._run_folder, begun)

    def tables_written(self, stored: Hashes) -> Hashes:
        """For the end of a run. What has changed while it ran is the app's state, which any later use may change."""
        self._app_files.look_again()
        return dict.fromkeys(changed_in_databases(stored, self._databases()), APPS_OWN)

    def _runs_in_place(self, app: Json) -> bool:
        """A climb checks the user's project once, and not each copy of it. A ref's hash covers all of its copy."""
        of_app = self._evaluation.of_app
        return options_of(app).runs_user_code and of_app.import_roots is None and not of_app.code_hash

    def _databases(self) -> Hashes:
        hashes: Hashes = {}
        for file in sorted({file for app in self._programs for file in self._app_files.databases_of(app)}):
            hashes |= database_hashes(file, relative(file, self._evaluation.of_app.folder))
        return hashes

    def _parts_of(self, app: Json) -> Hashes:
        app = with_usual_limit(app, options_of(app))
        of_app, app_files = self._evaluation.of_app, self._app_files
        if self._evaluation.app_side:  # a ref's `watch` may miss a file, so all of its copy counts
            app = app | {"watch": [] if of_app.code_hash else None}
        variables = read_environment(app, of_app.folder)
        from_outside = {name: os.environ.get(name, "") for name in options_of(app).variables_read}
        # `answer` only says how an output is read, so changing it must not run the app again. Nor must `cost_usd`.
        parts = {f"app.{key}": value for key, value in app.items() if key not in ("answer", "cost_usd")}
        parts["app.env"] = _plainly_named(variables)
        parts |= {key: self._settings.get(key) for key in _SHARED_SETTINGS}
        parts |= {f"${name}": value for name, value in _plainly_named(from_outside).items()}
        parts |= {f"app.env.{name}": value for name, value in _named_like_secrets(from_outside | variables).items()}
        for name in [name for name in parts if name in ("app.env", "app.url") or name.startswith("$")]:
            whole, parts[name] = parts[name], map_text(without_password, parts[name])
            self._with_password[digest(parts[name])] = digest(whole)
        if is_unwatched_code(app):  # git often ignores these files, so `around` lacks them
            stated = read_own_env_files(app, of_app.folder)
            parts[DOTENV] = [found for each in stated if (found := _settings_among(each))]
        parts["the ref's code"] = of_app.code_hash
        declared = app_files.of_workspace(of_app.settings.shared_workspace) | app_files.of_app(app)
        around = app_files.around_app(app)
        if self._runs_in_place(app):
            used, known = app_files.used_by_code(app), around | declared
            around |= {FILE + name: value for name, value in used.items() if name not in known}
            parts |= {VARIABLE + name: value for name, value in _inherited(app, app_files, variables).items()}
        self._around |= around
        self._declared.update(declared)
        files = around | declared
        return {_beside_file(name) if name in files else name: digest(v) for name, v in parts.items() if v} | files

    def _whole_of(self, variant: Variant) -> str:
        server = os.environ.get(options_of(variant.app).server_variable)
        return digest([self._parts[variant.id], variant.model, variant.effort, server])


def _own_pythons(evaluation: Eval, app: Json) -> list[Path]:
    """A command such as `uv run` or `node` may use the project's environment, but has nothing to do with ours."""
    found = interpreters(evaluation, app)
    if "run" not in app or os.path.basename(app["run"][0]).startswith("python"):
        return found
    return [python for python in found if python != Path(sys.executable) or _is_beside(python, evaluation.folder)]


def _is_beside(python: Path, folder: Path) -> bool:
    return python.parents[1].name == ".venv" and folder.is_relative_to(python.parents[2])


def _inherited(app: Json, files: Files, given: dict[str, str]) -> dict[str, str]:
    """The settings in our own environment that the app's code names."""
    sources = [*map(source_of, files.code_of(app)), *app.get("run", ())]
    named = variables_named_in(sources)
    if any("openai" in source.lower() for source in sources):  # its libraries read these by themselves
        from evalrunner.llm.relay.addresses import OPENAI_SERVERS

        named |= {name: os.environ[name] for name in OPENAI_SERVERS if name in os.environ}
    return _settings_among({name: value for name, value in named.items() if name not in given})


def _settings_among(variables: dict[str, str]) -> dict[str, str]:
    """For variables that the eval does not list. They are left out when in doubt, since `env` can add one."""
    return without_credentials({name: value for name, value in variables.items() if not _NOT_SETTINGS.fullmatch(name)})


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
        changed = [] if {digest(plain), digest(map_text(without_password, plain))}.intersection(hashes) else list(plain)
        for name, value in _named_like_secrets(variables).items():
            if stored.app_hashes.get(_stored_name(f"app.env.{name}", variant)) not in (None, digest(value)):
                changed.append(name)
        # A value that came from `${NAME}` is hidden under that name.
        written = variant.app.get("env", {})
        SECRETS.mark_changed([*changed, *(used for name in changed for used in variable_names(written.get(name, "")))])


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
