"""Whether an eval's cases are production data, and what a CI log may then say about them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from evalrunner.cases.rows import Place
from evalrunner.config.evaluation import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.project import left_out_of_git
from evalrunner.records import Case, Json
from evalrunner.store.retention import is_from_production, is_in_ci


def are_traces(
    cases: Sequence[Case], entries: Sequence[Json], is_recorded: bool, folder: Path, case_files: Collection[Path]
) -> bool:
    """Whether they are production data that may not be redacted.

    `build` and `promote` redact, and give each row its source. Such rows are as public as the repository that has them.
    """
    if any(_is_an_export(entry) for entry in entries if "file" in entry):
        return True
    if not any(is_from_production(case.source, is_recorded) for case in cases):
        return False
    return is_recorded or left_out_of_git(folder, case_files)


def _is_an_export(entry: Json) -> bool:
    return entry.get("format") == "otel" or is_from_production(entry.get("source"), is_recorded=False)


def must_not_be_quoted(cases: Sequence[Case], entries: Sequence[Json], is_recorded: bool) -> bool:
    """While loading, a row that could not be read is no case yet, so its file's source counts too."""
    if not is_in_ci():
        return False
    sound = [entry for entry in entries if isinstance(entry, dict)]
    sources = [*(entry.get("source") for entry in sound), *(case.source for case in cases)]
    return any(map(_is_an_export, sound)) or any(is_from_production(source, is_recorded) for source in sources)


def without_cases(problems: Iterable[Problem], case_files: Collection[str] = ()) -> list[Problem]:
    """Those that are about a case, or are in one of `case_files`, keep only their place."""
    names = {Path(file).name for file in case_files}
    cause = "something is wrong with a case, which is not quoted here because it is production data"
    return [
        Problem(problem.place, cause, "run `evalrunner check` on your machine", is_about_case=True)
        if problem.is_about_case or Path(Place.parse(problem.place).file).name in names
        else problem
        for problem in problems
    ]


@contextmanager
def quoting_no_case(evaluations: Iterable[Eval]) -> Iterator[bool]:
    """Yields whether the output is a log that may not quote their cases. If so, a refusal inside quotes none."""
    is_private = is_in_ci() and any(evaluation.has_production_data for evaluation in evaluations)
    try:
        yield is_private
    except InputError as error:
        if not is_private:
            raise
        raise InputError(*without_cases(error.problems)) from None
