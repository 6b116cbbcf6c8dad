"""From the paths and options of `run` to jobs: one for a file, or one for each eval of a suite."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from evalrunner.cases.rows import quoted
from evalrunner.config import Eval, load_eval, select
from evalrunner.config.finding import evals_under, find_evals, name_of
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.llm import Budget
from evalrunner.project.listing import folded, real
from evalrunner.project.refs import check_out, find_ref
from evalrunner.records import Json
from evalrunner.running.folder import REPORTS, SUITES, latest_run, new_folder
from evalrunner.running.session import Job, problems_of
from evalrunner.running.trial import Options
from evalrunner.store import read_manifest, safe_name, write_file, write_json
from evalrunner.store.calls import charged_in
from evalrunner.store.files import relative
from evalrunner.store.retention import keep_out_of_git
from evalrunner.store.runs import MANIFEST, SUITE, SUITE_FILES, SuiteManifest, is_suite, read_suite
from evalrunner.store.secrets import with_own_secrets

Source = Path | Mapping[str, Any]  # eval.yaml, or its content
_OVERRIDES = ("models", "efforts", "repeats")


class Member(NamedTuple):
    label: str  # its file, as the user knows it
    evaluation: Eval
    context: Context  # which has its secrets


@dataclass
class Loaded:
    members: list[Member] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # by the eval's name: why
    problems: list[Problem] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    budget: Budget | None = None  # that of --budget
    problems: Sequence[Problem] = ()  # of the evals that have no job
    folder: Path | None = None  # None for one eval, as is the next
    suite: SuiteManifest | None = None

    def begin(self) -> None:
        """Marks the folder as a suite's, once every check has passed."""
        if self.folder and self.suite:
            keep_out_of_git(self.folder, SUITE_FILES, [job.folder for job in self.jobs])
            write_json(self.folder / SUITE, self.suite)
            write_file(self.folder / "summary.md", "### The suite has not finished\n")


def load_one(source: Source, selection: Mapping[str, Any]) -> Eval:
    choice, overrides = _split(selection)
    return replace(select(load_eval(source, **overrides), **choice), overrides=overrides)


def _split(selection: Mapping[str, Any]) -> tuple[Json, Json]:
    """The options that choose cases, and those that replace settings."""
    given = {name: value for name, value in selection.items() if value is not None}
    for name in given.keys() & {"tags", "ids", "models", "efforts"}:
        given[name] = [given[name]] if isinstance(given[name], str) else list(given[name])
    given = {name: value for name, value in given.items() if value != []}
    overrides = {name: given.pop(name) for name in _OVERRIDES if name in given}
    return given, overrides


def load_suite(paths: Sequence[Path], selection: Mapping[str, Any]) -> Loaded:
    """An eval with no case that the options choose is left out. A name that no eval knows is a problem."""
    if not paths:
        raise InputError(Problem("", "no eval is named", "give at least one file or folder"))
    (choice, overrides), loaded, whole = _split(selection), Loaded(), list[Member]()
    for file in find_evals(paths):
        context = with_own_secrets()
        try:
            whole.append(Member(str(file), context.run(load_eval, file, **overrides), context))
        except InputError as error:
            loaded.problems += context.run(problems_of, error, str(file))
    if not loaded.problems:
        loaded.problems += _unknown_names([member.evaluation for member in whole], choice)
    for member in _with_own_names(whole, loaded.problems):
        try:
            if isinstance(own := _own_choice(member.evaluation, choice), str):
                loaded.left_out[member.evaluation.name] = own
            else:
                chosen = replace(select(member.evaluation, **own), overrides=overrides)
                loaded.members.append(member._replace(evaluation=chosen))
        except InputError as error:
            loaded.problems += member.context.run(problems_of, error, member.label)
    if not (loaded.members or loaded.problems):
        loaded.problems.append(Problem("", "no case fits all of the options", "drop --case, --tag or --subset"))
    return loaded


def _with_own_names(members: Sequence[Member], problems: list[Problem]) -> Iterator[Member]:
    """An eval's name is that of its folder and of its history, so no two can share one."""
    taken = dict.fromkeys(SUITE_FILES, "a file of the suite's report")
    for member in members:
        name = member.evaluation.name
        if (other := taken.setdefault(folded(safe_name(name)), member.label)) == member.label:
            yield member
        else:
            problems.append(Problem(member.label, f"its name, {quoted(name)}, is that of {other}", "change its `name`"))


def _unknown_names(evals: Sequence[Eval], choice: Json) -> Iterator[Problem]:
    cases = [case for evaluation in evals for case in evaluation.cases]
    subsets = [choice["subset"]] if "subset" in choice else []
    for option, lack, names, known in (
        ("--tag", "a case with the tag", choice.get("tags", ()), {tag for case in cases for tag in case.tags}),
        ("--case", "a case with the id", choice.get("ids", ()), {case.id for case in cases}),
        ("--subset", "the subset", subsets, {name for evaluation in evals for name in evaluation.settings.subsets}),
    ):
        for name in (name for name in names if name not in known):
            yield Problem(option, f"no eval has {lack} {quoted(name)}", did_you_mean(name, sorted(known)))


def _own_choice(evaluation: Eval, choice: Json) -> Json | str:
    """`choice` with only the names that this eval knows, or else why it is left out."""
    subsets, subset = evaluation.settings.subsets, choice.get("subset")
    if subset is not None and subset not in subsets:
        return f"it has no subset {quoted(subset)}"
    ids, tags = set(choice.get("ids", ())), set(choice.get("tags") or (subset and subsets[subset].tags) or ())
    cases = [case for case in evaluation.cases if not ids or case.id in ids]
    if not any(not tags or tags.intersection(case.tags) for case in cases):
        return "the options choose none of its cases"
    known = {"ids": {case.id for case in cases}, "tags": {tag for case in evaluation.cases for tag in case.tags}}
    return choice | {key: [name for name in choice.get(key, ()) if name in names] for key, names in known.items()}


def plan_runs(
    given: Source | Sequence[Path],
    selection: Mapping[str, Any],
    options: Options,
    *,
    out: Path | None = None,
    resume: bool = False,
    budget_usd: float | None = None,
) -> Plan:
    """A sequence of paths is a suite, however many evals it has."""
    if budget_usd is not None and not (isfinite(budget_usd) and budget_usd > 0):
        raise InputError(Problem("--budget", f"a budget must be above 0, not {budget_usd:g}", "give it in dollars"))
    if isinstance(given, Sequence):
        return _plan_suite(
            given, selection, options, out or _suite_folder(given, resume), Budget(budget_usd, "--budget")
        )
    evaluation = _under(load_one(given, selection), budget_usd, budget_usd)
    if options.reuse and is_suite(options.reuse):
        options = replace(options, reuse=options.reuse / safe_name(evaluation.name))
    folder = out or (latest_run(evaluation.name) if resume else new_folder(evaluation.name))
    return Plan([Job(evaluation, folder, options)], None if budget_usd is None else Budget(budget_usd, "--budget"))


def _removed_since(name: str, paths: Sequence[Path], loaded: Loaded) -> dict[str, str]:
    """Why each eval that the ref has in these folders is not run. Deleting a failing eval must not go unseen."""
    todays = {*loaded.left_out, *(member.evaluation.name for member in loaded.members)}
    at_ref: dict[str | None, str] = {}
    for folder in filter(Path.is_dir, paths):
        with suppress(InputError), TemporaryDirectory() as copy:  # each eval says what is wrong with the ref
            ref = find_ref(real(folder), name)
            check_out(ref.root, ref.commit, Path(copy))
            if (old := copy / real(folder).relative_to(ref.root)).is_dir():
                at_ref |= {name_of(file): file.relative_to(copy).as_posix() for file in evals_under(old)}
    why = "it has been removed or renamed since {}, which has it in {}"
    return {title: why.format(name, file) for title, file in at_ref.items() if title and title not in todays}


def _plan_suite(
    paths: Sequence[Path], selection: Mapping[str, Any], options: Options, folder: Path, budget: Budget
) -> Plan:
    loaded, jobs = load_suite(paths, selection), []
    _refuse_foreign(folder)
    other_runs = {path.absolute() for path in (folder, options.reuse) if path}  # they have answer keys too
    options = replace(options, private=options.private | other_runs)
    for label, evaluation, context in loaded.members:
        if budget.limit is not None:  # an eval's own budget holds too
            own = evaluation.settings.limits.budget_usd or budget.limit
            evaluation = _under(evaluation, min(own, budget.limit), budget.limit if own >= budget.limit else None)
        earlier = replace(options, reuse=options.reuse and run_of(evaluation.name, options.reuse))
        jobs.append(Job(evaluation, folder / safe_name(evaluation.name), earlier, context, label))
    if options.reuse and jobs and not any(job.options.reuse for job in jobs):
        cause = "it has no run of any of these evals"
        loaded.problems.append(Problem(str(options.reuse), cause, "give --reuse the folder of an earlier suite"))
    runs = [job.folder.name for job in jobs]
    # What was spent on an eval that has left the suite since is still spent.
    budget.charge(sum(charged_in(run.parent) for run in folder.glob(f"*/{MANIFEST}") if run.parent.name not in runs))
    choice, overrides = _split(selection)
    of_the_run = {"budget_usd": budget.limit, "against": options.against}
    removed = _removed_since(options.against, paths, loaded) if options.against and not loaded.problems else {}
    suite = SuiteManifest(
        paths=_as_stored(paths, folder),
        options=choice | overrides | {name: value for name, value in of_the_run.items() if value is not None},
        reused_from=relative(options.reuse, folder) if options.reuse else None,
        runs=runs,
        left_out=removed | loaded.left_out,
        removed=list(removed),
    )
    return Plan(jobs, budget, loaded.problems, folder, suite)


def run_of(name: str, earlier: Path) -> Path | None:
    """The run of the eval with this name, if `earlier` is that run or a suite that has it."""
    if not is_suite(earlier):
        return earlier if read_manifest(earlier).name == name else None
    return run if ((run := earlier / safe_name(name)) / MANIFEST).exists() else None


def _under(evaluation: Eval, budget_usd: float | None, option: float | None) -> Eval:
    """`option` is recorded, so that the commands which a report suggests have the same --budget."""
    if budget_usd is not None:
        evaluation = evaluation.derive(limits=evaluation.settings.limits.derive(budget_usd=budget_usd))
    return replace(evaluation, overrides=evaluation.overrides | ({"budget_usd": option} if option else {}))


def _as_stored(paths: Sequence[Path], folder: Path) -> list[str]:
    return sorted({relative(path, folder) for path in paths})


def _suite_folder(paths: Sequence[Path], resume: bool) -> Path:
    if not resume:
        return new_folder(SUITES)
    for folder in sorted((file.parent for file in (REPORTS / SUITES).glob(f"*/{SUITE}")), reverse=True):
        with suppress(InputError):
            if read_suite(folder).paths == _as_stored(paths, folder):
                return folder
    cause = "there is no run of these paths here yet"
    raise InputError(Problem(str(REPORTS / SUITES), cause, "name its folder with --out"))


def _refuse_foreign(folder: Path) -> None:
    if folder.is_file():
        raise InputError(Problem(str(folder), "this is a file", "give --out a folder"))
    if not is_suite(folder) and (taken := [name for name in (MANIFEST, *SUITE_FILES) if (folder / name).exists()]):
        cause = f"this is not the folder of a suite, and has its own {taken[0]}"
        raise InputError(Problem(str(folder), cause, "choose another --out"))
