"""Where a run lives, and whether an existing one may be resumed.

An app's hash cannot say: an unset `max_tokens` hashes as 16,000, so that the runs of 0.1.0 still match, but the limit
that it stands for depends on the server, the effort and the budget.
"""

import platform
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from itertools import zip_longest
from pathlib import Path

from evalrunner import __version__
from evalrunner.analysis.versions import is_older, is_same_eval, regraded_trials, shared_changes
from evalrunner.apps import options_of
from evalrunner.apps.model import ModelOptions
from evalrunner.cases.rows import Place
from evalrunner.config import Eval, stored_settings, stored_variants
from evalrunner.config.evaluation import count_reviewed
from evalrunner.errors import InputError, Problem, as_argument
from evalrunner.llm.models import default_max_tokens, sends_default_limit
from evalrunner.project import app_changes, changed_hashes, git_commit
from evalrunner.records import Case, Transcript, Variant
from evalrunner.settings import Settings
from evalrunner.store import (
    Journal,
    Manifest,
    StoredRun,
    encode,
    encode_exactly,
    open_run,
    read_lines,
    read_manifest,
    safe_name,
    write_file,
    write_json,
)
from evalrunner.store.calls import CALLS
from evalrunner.store.files import relative, with_own_text
from evalrunner.store.journal import REPORTS as REPORTS
from evalrunner.store.runs import CASES, MANIFEST, RESULTS, TRANSCRIPTS, CaseOrigin
from evalrunner.wording import listed


def _limit_of(variant: Variant, settings: Settings) -> int | None:
    """None if we send none."""
    app = options_of(variant.app)
    if not isinstance(app, ModelOptions):
        return None
    if app.max_tokens or not sends_default_limit(app.endpoint, settings.limits.budget_usd):
        return app.max_tokens
    return default_max_tokens(variant.model or "", variant.effort, app.params)


class ReplyLimits:
    def __init__(self, stored: Manifest, evaluation: Eval) -> None:
        self._then = {variant.id: _limit_of(variant, stored.settings) for variant in stored.variants}
        self._now = {variant.id: _limit_of(variant, evaluation.settings) for variant in evaluation.variants}

    def would_change(self, answer: Transcript, stored_variant: str) -> bool:
        """Whether it was cut off at another limit than its variant has today, or is too long for today's."""
        limit = self._now.get(answer.variant)
        if limit == self._then.get(stored_variant):
            return False
        longest = max((step.usage.output_tokens for step in answer.steps if step.usage), default=0)
        return answer.stop_reason == "max_tokens" or (limit is not None and longest > limit)

    def would_change_any(self, folder: Path) -> bool:
        answers = open_run(folder).transcripts() if self._then != self._now else ()
        return any(self.would_change(answer, answer.variant) for answer in answers)


SUITES = "suite"  # the folder under it that has the suites


def new_folder(name: str) -> Path:
    """A fresh `reports/NAME/RUN`. The names sort by time."""
    stamp = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
    return REPORTS / safe_name(name) / stamp


def runs_of(name: str) -> dict[str, Path]:
    """The eval's runs under `reports/`, alone or in a suite, by the name of the run or the suite."""
    runs = {path.parent.parent.name: path.parent for path in (REPORTS / SUITES).glob(f"*/{safe_name(name)}/{MANIFEST}")}
    return runs | {path.parent.name: path.parent for path in (REPORTS / safe_name(name)).glob(f"*/{MANIFEST}")}


def last_run(evaluation: Eval) -> StoredRun | None:
    """The run to base an estimate on: the last that has results, whatever its folder is called."""
    named_by_hand = (path.parent for path in REPORTS.glob(f"*/{MANIFEST}"))
    folders = [folder for folder in (*runs_of(evaluation.name).values(), *named_by_hand) if (folder / RESULTS).exists()]
    for folder in sorted(folders, key=lambda each: ((each / RESULTS).stat().st_mtime_ns, each.name), reverse=True):
        with suppress(InputError):
            if read_manifest(folder).name == evaluation.name:
                return open_run(folder)
    return None


def latest_run(name: str) -> Path:
    if runs := runs_of(name):
        return runs[max(runs)]
    raise InputError(Problem(str(REPORTS / safe_name(name)), "there is no run here yet", "name its folder with --out"))


def describe(evaluation: Eval, folder: Path, app_hashes: dict[str, str]) -> Manifest:
    return Manifest(
        name=evaluation.name,
        created_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
        eval_file=relative(evaluation.path, folder),
        eval_version=evaluation.version,
        config=stored_settings(evaluation).as_json(),
        variants=stored_variants(evaluation),
        repeats=evaluation.settings.repeats,
        total_cases=evaluation.total_cases,
        selection=evaluation.selection,
        overrides=evaluation.overrides,
        case_hashes=evaluation.case_hashes,
        grader_hashes=evaluation.grader_hashes,
        app_hashes=app_hashes,
        versions={"evalrunner": __version__, "python": platform.python_version()},
        reviewed=count_reviewed(evaluation),
        git_commit=git_commit(evaluation.folder),
    )


def refuse_foreign(folder: Path) -> None:
    """A run's files would overwrite those of a folder that is something else."""
    if folder.is_file():
        raise InputError(Problem(str(folder), "this is a file", "give --out a folder"))
    derived = ("summary.json", "summary.md", "junit.xml", "results.csv", "index.html", "harness.html")
    ours = (CALLS, CASES, TRANSCRIPTS, RESULTS, *derived)
    if not (folder / MANIFEST).exists() and (taken := [name for name in ours if (folder / name).exists()]):
        raise InputError(Problem(str(folder), f"this is not a run, and has its own {taken[0]}", "choose another --out"))


def check_resumable(folder: Path, manifest: Manifest, evaluation: Eval, *, allow_changes: bool) -> None:
    """Raises what `begin` would, and writes nothing."""
    if (folder / MANIFEST).exists():
        _resumed(folder, read_manifest(folder), manifest, evaluation, allow_changes)


def _to_encode(evaluation: Eval) -> Iterator[Case]:
    for case in stored_cases(evaluation):
        is_ascii = str(case.input).isascii() and str(case.vars).isascii()
        yield case if is_ascii else replace(case, input=with_own_text(case.input), vars=with_own_text(case.vars))


def _write_cases(folder: Path, evaluation: Eval) -> None:
    write_file(folder / CASES, (encode(case) + b"\n" for case in _to_encode(evaluation)))


def _has_cases(folder: Path, evaluation: Eval) -> bool:
    """Most cases hold no secret, and are compared without the slow search for one."""
    with suppress(OSError), (folder / CASES).open("rb") as file:
        pairs = zip_longest(file, _to_encode(evaluation), fillvalue=b"")
        return all(line == encode_exactly(case) + b"\n" or line == encode(case) + b"\n" for line, case in pairs)
    return False


def begin(folder: Path, manifest: Manifest, evaluation: Eval, *, allow_changes: bool) -> Manifest:
    """Start the run in `folder`, or resume the one that is there. Returns the manifest as written."""
    if not (folder / MANIFEST).exists():
        write_json(folder / MANIFEST, manifest)  # first, since it is what marks the folder as a run
        _write_cases(folder, evaluation)
        return manifest
    manifest = _resumed(folder, read_manifest(folder), manifest, evaluation, allow_changes)
    if not _has_cases(folder, evaluation):  # a new file would make the report out of date
        _write_cases(folder, evaluation)
    with closing(Journal(folder / RESULTS)) as results:
        for trial in regraded_trials(folder, manifest.variants):
            results.append(trial)
    write_json(folder / MANIFEST, manifest)  # last: it says that the grades follow today's rules
    return manifest


def stored_cases(evaluation: Eval) -> Iterator[Case]:
    """With places that start from the eval's folder, since a stored run is shared and moved."""

    @cache
    def from_eval(file: str) -> str:
        return f"{relative(Path(file).parent, evaluation.folder)}/{Path(file).name}".removeprefix("./")

    for case in evaluation.cases:
        file = Place.parse(case.place).file
        place = from_eval(file) + case.place.removeprefix(file)
        yield case if place == case.place else replace(case, place=place)


def _resumed(folder: Path, old: Manifest, new: Manifest, evaluation: Eval, allow_changes: bool) -> Manifest:
    cases = evaluation.cases
    stored_ids = {case.id for _, case in read_lines(folder / CASES, CaseOrigin)}
    of_eval = [f"case {name}" for name in changed_hashes(old.case_hashes, new.case_hashes)]
    of_eval += changed_hashes(old.grader_hashes, new.grader_hashes) + shared_changes(old.settings, new.settings)
    old_variants, new_variants = ([variant.id for variant in side.variants] for side in (old, new))
    of_plan = {
        f"the variants (were {listed(old_variants)})": set(old_variants) != set(new_variants),
        f"the run to regrade (was {old.regraded_from})": new.regraded_from not in (None, old.regraded_from),
        f"the repeats (were {old.repeats})": old.repeats != new.repeats,
        f"the choice of cases (was {old.selection or 'all'})": stored_ids and stored_ids != {case.id for case in cases},
    }
    of_app = app_changes(old.app_hashes, new.app_hashes, evaluation.folder, is_older=is_older(old.settings))
    afresh = f"start a new run with --reuse {as_argument(folder)}, which pays only for the missing answers"
    if not is_same_eval(old, new):
        raise _refusal(folder, "the eval", of_eval, afresh)
    if changes := [what for what, differs in of_plan.items() if differs]:
        raise _refusal(folder, "the plan", changes, f"give the same options as before, or {afresh}")
    limits = ReplyLimits(old, evaluation)
    if not any(name.startswith("app.max_tokens") for name in of_app) and limits.would_change_any(folder):
        of_app = [*of_app, "the max_tokens that is sent"]
    if of_app and not allow_changes:
        fix = (
            "start a new run, in another folder. If the change cannot affect the answers, pass --allow-changes, "
            "or list only the files that matter in app.watch"
        )
        raise _refusal(folder, "the app", of_app, fix)
    allowed = list(dict.fromkeys([*old.allowed_changes, *of_app]))
    kept = replace(new, created_at=old.created_at, regraded_from=old.regraded_from, allowed_changes=allowed)
    kept = replace(kept, against=old.against)
    retried_crashed = max(old.retried_crashed, new.retried_crashed)
    return replace(kept, retried_crashed=retried_crashed, reused_from=new.reused_from or old.reused_from)


def _refusal(folder: Path, what: str, changes: list[str], fix: str) -> InputError:
    return InputError(Problem(str(folder), f"cannot resume, since {what} has changed: {listed(changes)}", fix))
