"""Stops a run whose budget or sweep does nothing, because the relay does not see the app's calls."""

from collections import Counter
from collections.abc import Iterable, Sequence

from evalrunner.apps import options_of
from evalrunner.errors import FatalError, Problem
from evalrunner.llm import Meter
from evalrunner.records import Trial, Variant
from evalrunner.wording import count, listed

MOST_WITHOUT_COST = 5
MOST_WITHOUT_SWAP = 20  # an app may use the model for only some of its cases
_WAYS = (
    "let the relay see its model calls (for a command, set `relay: true` or give its base URL in `env`), "
    "have it report `cost_usd` or `usage` with a priced model, or set `app.cost_usd` to what a trial costs (0 if free)"
)


class BlindSpots:
    def __init__(self, variants: Sequence[Variant], meter: Meter, earlier: Iterable[Trial]) -> None:
        self._meter = meter
        apps = {variant.id: options_of(variant.app) for variant in variants if meter.budget.limit is not None}
        self._need_costs = {name for name, app in apps.items() if not (app.is_model or app.is_recording)}
        self._swaps = {v.id: v.app["swap"] for v in variants if v.app.get("swap") and (v.model or v.effort)}
        earlier = [trial for trial in earlier if trial.variant in self._need_costs] if self._need_costs else []
        self._with_cost = {trial.variant for trial in earlier if trial.cost_usd is not None}
        self._without_cost = sum(trial.cost_usd is None for trial in filter(_is_answer, earlier))
        self._answered = Counter[str]()

    def note(self, trial: Trial, *, is_last: bool) -> None:
        """For each trial that the app has just run. Raises FatalError."""
        if trial.variant in self._swaps and _is_answer(trial):
            self._answered[trial.variant] += 1
            if self._answered[trial.variant] >= MOST_WITHOUT_SWAP:
                self._check_swap(trial.variant)
        if trial.cost_usd is not None:
            self._with_cost.add(trial.variant)
        elif trial.variant in self._need_costs and not is_last:
            self._note_no_cost(trial)

    def check_swaps(self) -> None:
        """At the end of a run."""
        for variant in self._answered:
            self._check_swap(variant)

    def _note_no_cost(self, trial: Trial) -> None:
        """An errored trial has probably spent money too. Once a cost is known, the budget assumes the highest."""
        if trial.reused or trial.crashed or (trial.status == "errored" and trial.variant in self._with_cost):
            return
        self._without_cost += 1
        if self._meter.unpriced:
            cause = f"the budget cannot be kept without the price of {listed(sorted(self._meter.unpriced))}"
            raise FatalError(str(Problem("", cause, "add it under `prices` (0 for a free model), then resume")))
        if self._without_cost >= MOST_WITHOUT_COST:
            cause = f"the budget cannot be kept, since {count(self._without_cost, 'trial')} had no known cost"
            cause += f"; the last one failed: {trial.error}" if trial.error else ""
            raise FatalError(str(Problem("", cause, _WAYS)))

    def _check_swap(self, variant: str) -> None:
        if not any((called := self._meter.models_called[variant]).values()):
            seen = f"it called {listed(sorted(called))}" if called else "the relay saw none of its calls"
            cause = f'"{variant}" did not run on its own model: the app never called {self._swaps[variant]}; {seen}'
            raise FatalError(str(Problem("", cause, "set `swap` to the model in the app's own requests, in a new run")))


def _is_answer(trial: Trial) -> bool:
    return trial.status != "errored" and not (trial.crashed or trial.reused)
