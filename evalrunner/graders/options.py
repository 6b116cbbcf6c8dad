"""What each type of grader declares about itself. The loader and the runner use this, and never a type's name."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

from evalrunner.apps.options import AppOptions, Aspect, ModelCalls
from evalrunner.documents import ConfigCursor
from evalrunner.errors import did_you_mean
from evalrunner.project.user_code import ColumnsRead
from evalrunner.records import Case, Json, Variant
from evalrunner.settings import Settings
from evalrunner.stats import LabelMeasure

T = TypeVar("T")

suggest = lru_cache(maxsize=64)(did_you_mean)  # it is slow, and every row of a file asks the same


@dataclass(frozen=True)
class Draft:
    """What is known of an eval while it is being loaded."""

    settings: Settings
    cases: Sequence[Case]
    variants: Sequence[Variant]
    apps: Sequence[AppOptions]
    apps_are_sound: bool  # False if an app has a problem, so that some of its options may be missing
    _found: dict[Hashable, Any] = field(default_factory=dict)

    def from_cases(self, find: Callable[..., T], *arguments: Hashable) -> T:
        """`find(cases, *arguments)`, worked out once. Every case may have a grader that asks."""
        if (key := (find, arguments)) not in self._found:
            self._found[key] = find(self.cases, *arguments)
        found: T = self._found[key]
        return found


class Lack(NamedTuple):
    """Something that a grader needs and a case does not have."""

    what: str
    fix: str


class Part(NamedTuple):
    """A metric that a grader reports beside its score. By default it is the mean of `Grade.metrics[name]`."""

    lower_is_better: bool = False
    # For a metric of the whole data set, which is worked out from the `expected` and `predicted` in grades' details.
    of_labels: LabelMeasure | None = None


@dataclass(frozen=True, kw_only=True)
class GraderOptions:
    """A subclass has a field for each of its YAML options, and overrides what is not true of it.

    While an eval with problems is loaded, an invalid option has its default, and an invalid item of a list is None.
    """

    type: str = ""
    name: str = ""
    weight: float = 1
    measure_only: bool = False

    is_instant: ClassVar[bool] = True  # whether it fits InstantGrader; if not, it fits SlowGrader
    looks_at: ClassVar[Aspect | None] = None  # what the app must report, beside its output
    runs_user_code: ClassVar[bool] = False
    runs_in_workspace: ClassVar[bool] = False  # its code runs there, if there is one, and not in the project
    reads_workspace: ClassVar[bool] = False
    reads_rubric: ClassVar[bool] = False  # whether it checks the claims of a case's `rubric`
    passes_expected: ClassVar[bool] = True  # whether the `expected` of a case should pass it, if given as the output
    checks_retrieval: ClassVar[bool] = False  # a trial that fails it lacked its sources
    expected_is_optional: ClassVar[bool] = False  # it uses a case's `expected`, but also grades a case with none

    @classmethod
    def of(cls, spec: Json) -> "GraderOptions":
        """A type whose options decide how it grades gives a subclass."""
        return cls(**spec)

    # Loading, in this order

    @classmethod
    def read_files(cls, spec: Json, cursor: ConfigCursor) -> None:
        """Check the paths in `spec`, and replace each `{file: ...}` with its content."""

    @classmethod
    def complete(cls, spec: Json, draft: Draft, cursor: ConfigCursor) -> None:
        """Add to `spec` the defaults that depend on the cases or the app."""

    def check_apps(self, draft: Draft, cursor: ConfigCursor) -> None:
        """Report why it could not grade these apps fairly."""

    def lack(self, case: Case, settings: Settings) -> Lack | None:
        return None

    def check_options(self) -> None:
        """Raises GraderError if an option, such as a pattern, cannot be used. It runs before the first grade."""

    # What it reads

    @property
    def answer_columns(self) -> Sequence[str]:
        """The columns that it compares with. They are part of the answer key, so the app does not get them."""
        return ()

    @property
    def context_columns(self) -> Sequence[str]:
        """The other columns that it names. The app may read them too."""
        return ()

    def files(self, folder: Path, settings: Settings) -> list[str]:
        """The files whose content decides its grades, from the eval's folder. They are part of the eval's version."""
        return []

    def columns_in_code(self, folder: Path, files: Iterable[Path] | None = None) -> ColumnsRead:
        """The columns that the user's code may read. `files` are all that it may run, if more than it names."""
        return ColumnsRead()

    # What it reports

    @property
    def parts(self) -> Mapping[str, Part]:
        """By name, without the grader's own."""
        return {}

    @property
    def has_other_parts(self) -> bool:
        """Whether its grades may hold parts that `parts` does not name. More of those is better."""
        return False

    # What it does

    @property
    def calls(self) -> Sequence[ModelCalls]:
        return ()

    @property
    def may_vary(self) -> bool:
        """Whether grading a trial again could give another verdict."""
        return self.runs_user_code or bool(self.calls)


def lack_of_column(column: str, case: Case, blanks: Sequence[str | None] = (None, "")) -> Lack | None:
    """If the column holds one of `blanks` in the case, or in any of its recorded repeats."""
    if not any(values.get(column) in blanks for values in case.recordings or [case.vars]):
        return None
    is_absent = case.vars and column not in case.vars
    return Lack(f"`{column}`", suggest(column, tuple(case.vars)) if is_absent else "fill it in")
