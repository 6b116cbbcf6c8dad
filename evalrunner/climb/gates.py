"""The eval's own gates in a climb: a candidate must not break one that the baseline holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from evalrunner.analysis.gates import GateResult, check_limits
from evalrunner.analysis.results import CaseResults, case_result
from evalrunner.climb.goal import Results
from evalrunner.graders.metrics import Catalog
from evalrunner.records import Case, Json


@dataclass(frozen=True)
class EvalGates:
    limits: Json = field(default_factory=dict)  # as under `gates`
    cases: Sequence[Case] = ()
    catalog: Catalog = field(default_factory=lambda: Catalog((), ()))
    repeats: int = 1

    def broken(self, new: Results, old: Results) -> list[str]:
        """Why `new` does worse than `old`, on the same cases. A gate that only a missing trial could save is broken."""
        return [
            f"it breaks the eval's gate {name} ({after.message})"
            for (name, after), (_, before) in zip(self._outcomes(new), self._outcomes(old), strict=True)
            if after.holds_at_worst < before.holds_at_worst or after.holds_at_best < before.holds_at_best
        ]

    def failing(self, results: Results) -> list[Json]:
        return [
            {"gate": name, "message": found.message}
            for name, found in self._outcomes(results)
            if not found.holds_at_best
        ]

    def _outcomes(self, results: Results) -> Iterator[tuple[str, GateResult]]:
        for name, limit in self.limits.items():
            most = self.repeats if name == "max_cost_usd" else None  # it is a total, and a verdict has more repeats
            cases = [case_result(case, results[case.id][:most]) for case in self.cases if case.id in results]
            yield from check_limits(CaseResults(cases, self.catalog), {name: limit})
