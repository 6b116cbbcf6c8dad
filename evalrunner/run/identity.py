"""What makes two runs' apps the same, for resuming and for reusing answers."""

import os
from dataclasses import dataclass
from pathlib import Path

from evalrunner.config import Eval, read_environment, template_names, without_answers
from evalrunner.config.environment import variable_names
from evalrunner.records import Case, Json, Key, Variant, as_text
from evalrunner.run.watch import Files
from evalrunner.store import digest
from evalrunner.store.secrets import SECRET_NAME, SHORTEST

_SHARED_SETTINGS = ("python", "state", "user", "workspace", "harness")
_SERVER_VARIABLES = {"claude": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}


class Identities:
    def __init__(self, evaluation: Eval, run_folder: Path) -> None:
        self._evaluation, self._files = evaluation, Files(evaluation, run_folder)
        self._parts = {variant.id: self._parts_of(variant.app) for variant in evaluation.variants}
        self._whole = {variant.id: self._whole_of(variant) for variant in evaluation.variants}
        self._columns = {variant.id: columns_read(variant.app, evaluation.settings) for variant in evaluation.variants}

    def request(self, key: Key, case: Case) -> str:
        """A hash of the app and of everything that it gets for this trial."""
        variant, _, repeat = key
        given = [case.input, self._columns[variant].of(case.vars), case.turns, case.state, case.workspace]
        return digest([self._whole[variant], repeat, given, self._files.of_case(case)])

    def hashes(self) -> dict[str, str]:
        """For run.json, under names that tell a person what changed."""
        hashes = {}
        for variant in self._evaluation.variants:
            for name, value in self._parts[variant.id].items():
                hashes[f"{name} of {variant.name}" if variant.name and name.startswith("app.") else name] = value
        cases = sorted(self._evaluation.cases, key=lambda case: case.id)
        for columns in dict.fromkeys(found for found in self._columns.values() if found.named != ()):
            rows = [columns.of(row) for case in cases for row in case.recordings or [case.vars]]
            hashes[f"the cases' {', '.join(columns.named or ['other columns'])}"] = digest(rows)
        for case in cases:
            hashes |= self._files.of_case(case)
        return hashes

    def _parts_of(self, app: Json) -> dict[str, str]:
        settings = self._evaluation.settings
        app = app | {"env": _less_secrets(read_environment(app, self._evaluation.folder))}
        # `answer` only says how an output is read, so changing it must not buy the outputs again.
        parts = {f"app.{key}": value for key, value in app.items() if key != "answer"}
        parts |= {key: settings.get(key) for key in _SHARED_SETTINGS}
        parts |= {f"${name}": value for name, value in _less_secrets(_variables_read(app)).items()}
        hashes = {name: digest(value) for name, value in parts.items() if value}
        return hashes | self._files.of_workspace(settings.get("workspace")) | self._files.of_app(app)

    def _whole_of(self, variant: Variant) -> str:
        server = os.environ.get(_SERVER_VARIABLES.get(variant.app["type"], ""))
        return digest([self._parts[variant.id], variant.model, variant.effort, server])


def _variables_read(app: Json) -> dict[str, str]:
    """Those of our own environment that decide which server answers, or what it is asked."""
    names = variable_names(as_text([app["url"], app.get("body")])) if app["type"] == "http" else []
    if app["type"] == "openai" and not app.get("base_url"):  # each server has its own idea of a model's name
        names = ["OPENAI_BASE_URL"]
    return {name: os.environ.get(name, "") for name in names}


def _less_secrets(variables: dict[str, str]) -> dict[str, str]:
    """A rotated key is the same app, and the hash of a password could be guessed. TOKEN_LIMIT=500 is no secret."""
    return {
        name: value
        for name, value in variables.items()
        if not SECRET_NAME.search(name) or (value.isdigit() and len(value) < SHORTEST)
    }


@dataclass(frozen=True)
class Columns:
    """Those of a case that an app may read."""

    named: tuple[str, ...] | None  # None where there is no telling
    withheld: tuple[str, ...] = ()  # even then: they are part of the answer key

    def of(self, row: Json) -> Json:
        if self.named is None:
            return without_answers(row, self.withheld)
        return {name: row.get(name) for name in self.named}


def columns_read(app: Json, settings: Json) -> Columns:
    if app["type"] == "recorded":
        return Columns(tuple(filter(None, [app["column"], app.get("messages")])))
    templates = [app.get("system"), app.get("prompt"), settings.get("user", {}).get("goal")]
    names = {name for template in templates if template for name in template_names(template)} - {"input"}
    if app["type"] not in ("python", "http") and "vars" not in names:
        return Columns(tuple(sorted(names)))
    request = as_text([app["url"], app["headers"], app.get("body")]) if app["type"] == "http" else ""
    return Columns(
        None, tuple(name for name in settings["answer_columns"] if name not in names and name not in request)
    )
