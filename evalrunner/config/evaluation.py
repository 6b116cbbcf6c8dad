"""A loaded eval."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from evalrunner.errors import Problem
from evalrunner.records import Case, Json, Variant


@dataclass(frozen=True, kw_only=True)
class Eval:
    path: Path  # absolute, like the files below; paths in `settings` and `cases` start from its folder
    settings: Json  # eval.yaml without its cases, with defaults filled in and texts read
    cases: list[Case]  # those to run, after any selection
    retired: list[Case]
    total_cases: int
    variants: list[Variant]
    case_files: frozenset[Path]
    grader_files: frozenset[Path]
    app_files: frozenset[Path]
    case_hashes: dict[str, str]  # the hashes are of the whole eval, whatever the selection
    grader_hashes: dict[str, str]
    version: str
    warnings: list[Problem] = field(default_factory=list)
    selection: Json = field(default_factory=dict)
    overrides: Json = field(default_factory=dict)  # the `models`, `efforts` and `repeats` that options replaced
    import_roots: Sequence[Path] | None = None  # only for an eval in a copy of its project, where they cannot be found

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return str(self.settings["name"])


def stored_settings(evaluation: Eval) -> Json:
    """The settings as run.json may hold them: without the values of `env`."""
    settings = evaluation.settings | {"app": _without_env_values(evaluation.settings["app"])}
    if "variants" in settings:
        settings["variants"] = {name: _without_env_values(app) for name, app in settings["variants"].items()}
    return settings


def stored_variants(evaluation: Eval) -> list[Variant]:
    return [replace(variant, app=_without_env_values(variant.app)) for variant in evaluation.variants]


def _without_env_values(app: Json) -> Json:
    return app | {"env": dict.fromkeys(app["env"])} if "env" in app else app
