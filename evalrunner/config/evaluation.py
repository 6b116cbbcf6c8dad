"""A loaded eval, the selection of some of its cases, and the approvals in its eval.review.json.

`authoring.approvals` writes that file.
"""

import random
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from evalrunner.apps import options_of
from evalrunner.cases import stratified_sample
from evalrunner.cases.rows import quoted
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.graders import GraderOptions, grader_of
from evalrunner.records import Case, Json, Variant
from evalrunner.settings import Settings, Subset
from evalrunner.store import read_json
from evalrunner.store.files import reading
from evalrunner.store.retention import is_from_production


@dataclass(frozen=True, kw_only=True)
class Eval:
    path: Path  # absolute, like the files below; paths in `settings` and `cases` start from its folder
    base_files: tuple[Path, ...] = ()  # those that it extends, nearest first
    settings: Settings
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
    has_traces: bool = False  # its cases are production logs, which may not be redacted
    warnings: list[Problem] = field(default_factory=list)
    selection: Json = field(default_factory=dict)
    overrides: Json = field(default_factory=dict)  # the `models`, `efforts` and `repeats` that options replaced
    import_roots: Sequence[Path] | None = None  # only for an eval in a copy of its project, where they cannot be found
    app_side: "Eval | None" = None  # for a git ref's app: the eval at its place in the ref's copy, without the cases
    code_hash: str | None = None  # of that copy

    @property
    def of_app(self) -> "Eval":
        """The eval from whose folder the app's own paths start."""
        return self.app_side or self

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def config_files(self) -> tuple[Path, ...]:
        return self.path, *self.base_files

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def grader_specs(self) -> list[Json]:
        """The eval's graders, then each case's own."""
        return [*self.settings.graders, *(spec for case in self.cases for spec in case.graders)]

    @cached_property
    def graders(self) -> list[GraderOptions]:
        return list(map(grader_of, self.grader_specs))

    @cached_property
    def shuffled_cases(self) -> list[Case]:
        """Their order depends only on their ids and the seed."""
        cases = sorted(self.cases, key=lambda case: case.id)
        random.Random(self.settings.seed).shuffle(cases)
        return cases

    @property
    def app_runs_code(self) -> bool:
        """Whether any variant runs the user's code."""
        return any(options_of(variant.app).runs_user_code for variant in self.variants)

    @property
    def graders_run_code(self) -> bool:
        return any(grader.runs_user_code for grader in self.graders)

    @property
    def has_production_data(self) -> bool:
        """Unlike `has_traces`, it includes redacted cases. Nothing that CI shows may quote them."""
        return self.has_traces or any(is_from_production(case.source, is_recorded=False) for case in self.cases)

    def derive(self, **changes: Any) -> "Eval":
        """The same eval with these settings changed. The version stays, so they must not affect it."""
        return replace(self, settings=self.settings.derive(**changes))


def stored_settings(evaluation: Eval) -> Settings:
    """The settings as they may be stored or sent: without the values of `env`."""
    settings = evaluation.settings
    variants = settings.variants and {name: _without_env_values(app) for name, app in settings.variants.items()}
    return settings.derive(app=_without_env_values(settings.app), variants=variants)


def stored_variants(evaluation: Eval) -> list[Variant]:
    return [replace(variant, app=_without_env_values(variant.app)) for variant in evaluation.variants]


def _without_env_values(app: Json) -> Json:
    return app | {"env": dict.fromkeys(app["env"])} if "env" in app else app


def select(
    evaluation: Eval,
    *,
    tags: Sequence[str] = (),
    ids: Sequence[str] = (),
    sample: int | None = None,
    seed: int | None = None,
    subset: str | None = None,
) -> Eval:
    """The cases with any of `tags` and among `ids`, then a stratified sample of them. These override a subset's own."""
    subsets = evaluation.settings.subsets
    if subset is not None and subset not in subsets:
        fix = did_you_mean(subset, subsets) if subsets else "define it under `subsets`"
        raise InputError(Problem("--subset", f"the eval has no subset {quoted(subset)}", fix))
    preset = subsets[subset] if subset is not None else Subset()
    tags = tags or preset.tags or ()
    sample = preset.sample if sample is None else sample
    usual_seed = evaluation.settings.seed if preset.seed is None else preset.seed
    seed = usual_seed if seed is None else seed
    cases = _matching(evaluation, set(tags), set(ids))
    if sample is not None:
        if sample < 1:
            raise InputError(Problem("--sample", f"a sample of {sample} has no cases", "ask for 1 or more"))
        cases = stratified_sample(cases, sample, seed)
    chosen = {"subset": subset, "tags": list(tags), "ids": list(ids), "sample": sample}
    selection = {key: value for key, value in chosen.items() if value} | ({"seed": seed} if sample else {})
    return replace(evaluation, cases=cases, selection=evaluation.selection | selection)


def _matching(evaluation: Eval, tags: set[str], ids: set[str]) -> list[Case]:
    if problems := list(_unknown(evaluation, tags, ids)):
        raise InputError(*problems)
    cases = [case for case in evaluation.cases if not ids or case.id in ids]
    if tags and not (cases := [case for case in cases if not tags.isdisjoint(case.tags)]):
        raise InputError(Problem("", "none of the named cases has any of the named tags", "drop --case or --tag"))
    return cases


def _unknown(evaluation: Eval, tags: Collection[str], ids: Collection[str]) -> Iterator[Problem]:
    known_tags = dict.fromkeys(tag for case in evaluation.cases for tag in case.tags)
    for tag in sorted(tag for tag in tags if tag not in known_tags):
        yield Problem("--tag", f"no case has the tag {quoted(tag)}", did_you_mean(tag, known_tags))
    known_ids = {case.id for case in evaluation.cases}
    for name in sorted(name for name in ids if name not in known_ids):
        if any(case.id == name for case in evaluation.retired):
            yield Problem("--case", f"case {quoted(name)} is retired", "remove its `retired` to run it")
        else:
            yield Problem("--case", f"no case has the id {quoted(name)}", did_you_mean(name, sorted(known_ids)))


# As git marks one: our lines, in some styles the common ancestor's, and their lines.
_CONFLICT = re.compile(rb"^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\r?\n(.*?)^>{7}[^\n]*", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Approvals:
    """The fields are described in review.schema.json."""

    format: Literal[1] = 1
    eval_id: str = ""
    graders: dict[str, str] = field(default_factory=dict)
    approved: dict[str, str] = field(default_factory=dict)
    approved_by_model: dict[str, str] = field(default_factory=dict)
    reviewers: dict[str, str] = field(default_factory=dict)
    imported: dict[str, str] = field(default_factory=dict)
    importing: dict[str, str] = field(default_factory=dict)

    def status(self, case_id: str, case_hash: str) -> str:
        if self.approved.get(case_id) == case_hash:
            return "approved"
        if self.approved_by_model.get(case_id) == case_hash:
            return "approved_by_model"
        return "edited" if case_id in self.approved or case_id in self.approved_by_model else "new"


def approvals_file(evaluation: Eval) -> Path:
    return evaluation.path.with_suffix(".review.json")


def read_approvals(evaluation: Eval) -> Approvals:
    """Two reviewers' files conflict in git wherever their lines are neighbours. Both sides of a conflict count."""
    path = approvals_file(evaluation)
    if has_conflict(evaluation):
        sides = (_CONFLICT.sub(side, path.read_bytes()) for side in (rb"\1", rb"\2"))
        with suppress(ValueError):  # it is damaged as well, which read_json reports
            return _joined(evaluation, *(msgspec.json.decode(side, type=Approvals) for side in sides))
    return read_json(path, Approvals) if path.exists() else Approvals()


def has_conflict(evaluation: Eval) -> bool:
    with reading(path := approvals_file(evaluation)):
        return path.exists() and _CONFLICT.search(path.read_bytes()) is not None


def _joined(evaluation: Eval, ours: Approvals, theirs: Approvals) -> Approvals:
    def both(one: dict[str, str], other: dict[str, str], current: dict[str, str]) -> dict[str, str]:
        """Where they differ, the hash that is still current wins."""
        fitting = {name: value for name, value in other.items() if current.get(name) == value}
        return dict(sorted((other | one | fitting).items()))

    return Approvals(
        eval_id=ours.eval_id or theirs.eval_id,
        graders=ours.graders or theirs.graders,
        approved=both(ours.approved, theirs.approved, evaluation.case_hashes),
        approved_by_model=both(ours.approved_by_model, theirs.approved_by_model, evaluation.case_hashes),
        reviewers=both(ours.reviewers, theirs.reviewers, {}),
        imported=both(ours.imported, theirs.imported, {}),
        importing=both(ours.importing, theirs.importing, {}),
    )


def count_reviewed(evaluation: Eval) -> int | None:
    """How many of the selected cases a person approved as they are now. None if the file is damaged."""
    try:
        approved = read_approvals(evaluation).approved
    except InputError:  # that must not stop a run; `check` reports it
        return None
    return sum(approved.get(case.id) == evaluation.case_hashes[case.id] for case in evaluation.cases)
