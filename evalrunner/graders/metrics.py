"""The metrics that an eval's graders declare. Each grader's score is one, and so is each part that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evalrunner.errors import did_you_mean
from evalrunner.graders.grading import NamedGrader
from evalrunner.records import Case, Grade, Json, Reply
from evalrunner.stats import LabelMeasure


@dataclass(frozen=True)
class Metric:
    grader: str
    part: str | None = None  # None for the grader's own score
    lower_is_better: bool = False
    of_labels: LabelMeasure | None = None
    is_amount: bool = False  # known to be one, even if its values so far are all from 0 to 1

    @property
    def name(self) -> str:
        return self.grader if self.part is None else f"{self.grader}.{self.part}"

    def with_limit(self, limit: float) -> "Metric":
        """A limit outside 0 to 1 shows that it is an amount."""
        return self if 0 <= limit <= 1 else replace(self, is_amount=True)


class Catalog:
    """`shared` are the eval's own graders. A case may add more."""

    def __init__(self, shared: Sequence[Json], cases: Sequence[Case]) -> None:
        self._shared, self._cases = {spec["name"]: NamedGrader(spec) for spec in shared}, cases
        self._own = {case.id: {spec["name"]: spec for spec in case.graders} for case in cases if case.graders}
        specs = {name: spec for own in self._own.values() for name, spec in own.items()}
        self.graders = self._shared | {name: NamedGrader(spec) for name, spec in specs.items()}
        self._labels: dict[tuple[str, str], str] = {}

    @cached_property
    def declared(self) -> dict[str, Metric]:
        """By name, with each grader before its parts."""
        metrics = []
        for name, grader in self.graders.items():
            metrics += [Metric(name), *(Metric(name, part, *kind) for part, kind in grader.options.parts.items())]
        return {metric.name: metric for metric in metrics if metric.part is None or metric.name not in self.graders}

    def find(self, name: str) -> Metric | None:
        """Only a run can show whether a code grader really reports a part."""
        if name in self.declared:
            return self.declared[name]
        for own, grader in self.graders.items():
            if grader.options.has_other_parts and name.startswith(f"{own}."):
                return Metric(own, name.removeprefix(f"{own}."))
        return None

    def unknown(self, name: str) -> tuple[str, str]:
        """The cause and the fix, for a name that `find` does not know."""
        return f'no grader reports a metric called "{name}"', did_you_mean(name, self.declared)

    def fault_of_limit(self, metric: Metric, limit: float) -> tuple[str, str] | None:
        """The cause and the fix. Only a code grader's parts can be outside 0 to 1."""
        if 0 <= limit <= 1 or (metric.part and self.graders[metric.grader].options.runs_user_code):
            return None
        return f'"{metric.name}" is from 0 to 1, so {limit:g} cannot be its limit', "write 90% as 0.9"

    @cached_property
    def the_score(self) -> Metric | None:
        """The metric that only repeats the score, where one grader decides it."""
        scoring = [name for name, grader in self.graders.items() if not grader.options.measure_only]
        return Metric(scoring[0]) if len(scoring) == 1 else None

    def has(self, case_id: str, grader: str) -> bool:
        return grader in self._shared or grader in self._own.get(case_id, ())

    def crash_grades(self, case_id: str) -> list[Grade]:
        """No grader sees a crash, but it is a wrong answer for each of them, and so it loses to a baseline too."""
        details: Json = {"pairwise": {"outcome": "loss", "votes": []}}
        return [
            Grade(0.0, passed=False, grader=name, detail={"crashed": True} | details.get(self.graders[name].type, {}))
            for name in (*self._shared, *self._own.get(case_id, ()))
        ]

    def expected_label(self, case_id: str, grader: str) -> str:
        """For a trial that the grader never saw. It names the label when it grades an empty answer."""
        if (case_id, grader) not in self._labels:
            own = self._shared.get(grader) or NamedGrader(self._own[case_id][grader])
            detail = own.grade_now(self._cases_by_id[case_id], Reply()).detail or {}
            self._labels[case_id, grader] = detail.get("expected", "")
        return self._labels[case_id, grader]

    @cached_property
    def _cases_by_id(self) -> dict[str, Case]:
        return {case.id: case for case in self._cases}
