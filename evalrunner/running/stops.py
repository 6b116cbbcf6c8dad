"""Signs that a run should stop early: a broken app or server, one error in every trial, or unseen calls."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile

from evalrunner.analysis.results import answered
from evalrunner.analysis.run_diagnostics import UNSEEN_COST_ADVICE
from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.errors import FatalError, Problem
from evalrunner.graders import grader_of
from evalrunner.llm import Meter
from evalrunner.llm.failures import is_about_a_setting, is_about_the_connection, shared_rejection
from evalrunner.records import Case, Key, Trial, Variant, key_of
from evalrunner.wording import count, listed

CRASHES_IN_A_ROW = 10
BROKEN = "app_broken"  # the stop reason of a crash that was made an error, because the app was broken


class CrashStreaks:
    """Finds too many crashes in a row, among one variant's trials in the order that they start.

    The order in which they end would mislead, since a crash ends sooner than an answer.
    """

    def __init__(self, order: Iterable[Key], earlier: Mapping[Key, Trial]) -> None:
        self._order: dict[str, list[Key]] = defaultdict(list)
        for key in order:
            self._order[key[0]].append(key)
        self._position = {key: n for keys in self._order.values() for n, key in enumerate(keys)}
        self._crashed = {key for key, trial in earlier.items() if trial.crashed}
        # Ten neighbours may each have an input that crashes the app. If they counted twice, the run could never end.
        self._counted_before = {key for key, trial in earlier.items() if trial.stop_reason == BROKEN}

    def add(self, key: Key) -> list[Key]:
        """The streak that this crash is part of, if it shows that the app is broken."""
        self._crashed.add(key)
        order, at = self._order[key[0]], self._position[key]
        before, after = (
            list(takewhile(self._crashed.__contains__, (order[n] for n in side)))
            for side in (range(at - 1, -1, -1), range(at, len(order)))
        )
        streak = [*reversed(before), *after]
        return streak if len(set(streak) - self._counted_before) >= CRASHES_IN_A_ROW else []


def never_answered(planned: Iterable[Key], trials: Mapping[Key, Trial]) -> list[Key]:
    """The crashes of each variant whose trials have all ended without an answer."""
    if not (crashes := [key for key, trial in trials.items() if trial.crashed and not trial.reused]):
        return []
    may_answer = {key[0] for key in planned if key not in trials or answered([trials[key]])}
    return [key for key in crashes if key[0] not in may_answer]


MOST_AHEAD = 3  # trials that run alone, if each ends before it has been through every role
ALIKE_WHEN_FREE = 10  # where no trial goes ahead, a rejected call costs nothing, so more of them must agree


def key_to_go_ahead(evaluation: Eval, pending: Sequence[Key], cases: Mapping[str, Case]) -> Key | None:
    """The first trial among those with the most judges. None unless a model is called after a paid answer."""
    has_judges = any(grader.calls for grader in evaluation.graders)
    is_recorded = all(options_of(variant.app).is_recording for variant in evaluation.variants)
    if len(pending) < 2 or is_recorded or not (has_judges or evaluation.settings.user):
        return None
    return max(pending, key=lambda key: sum(bool(grader_of(spec).calls) for spec in cases[key[1]].graders))


class SameRejection:
    """Watches each variant's first trials in their planned order, since a rejected trial ends sooner than others."""

    def __init__(self, pending: Iterable[Key], earlier: Mapping[Key, Trial], needed: int) -> None:
        proven = {trial.variant for trial in earlier.values() if trial.status == "graded"}
        self._awaited: dict[str, set[Key]] = defaultdict(set)
        self._rejections: dict[str, str] = {}  # like the last, by variant
        untried: dict[str, int] = defaultdict(int)
        for key in pending:
            # Resuming gets further each time, so a few bad cases at the start cannot block a run.
            if key[0] not in proven and untried[key[0]] < needed:
                self._awaited[key[0]].add(key)
                untried[key[0]] += key not in earlier
        self._counts = {name: len(keys) for name, keys in self._awaited.items() if untried[name] == needed}

    def check(self, trial: Trial) -> None:
        """Raises FatalError if the trial shows that the others would fail too."""
        variant, awaited = trial.variant, self._awaited.get(trial.variant, set())
        if trial.status == "graded":
            awaited.clear()
        if key_of(trial) not in awaited:
            return
        awaited.remove(key_of(trial))
        rejection = shared_rejection(error := trial.error or "")
        if not rejection or self._rejections.setdefault(variant, rejection) != rejection:
            awaited.clear()
        elif is_about_a_setting(rejection):
            raise FatalError(str(Problem("", f"every trial would get this error: {error}", "change that setting")))
        elif not awaited and variant in self._counts:
            cause = f"the first {self._counts[variant]} trials all got this error: {error}"
            raise FatalError(str(Problem("", cause, "correct its cause; or resume, if only these cases are at fault")))


BROKEN_CONNECTIONS = 10


class DeadServer:
    """Finds trials that lose their connection one after another, after all the retries of whoever makes the calls."""

    def __init__(self, pending: Sequence[Key], earlier: Mapping[Key, Trial]) -> None:
        self._left = len(pending)
        # Resuming gets further each time, so cases that crash the server cannot block a run.
        self._tried = {key for key in pending if key in earlier} if earlier else set()
        self._in_a_row: dict[str, int] = {}  # by variant

    def check(self, trial: Trial) -> None:
        """Raises FatalError."""
        self._left -= 1
        if trial.status in ("graded", "truncated") or not is_about_the_connection(trial.error or ""):
            self._in_a_row[trial.variant] = 0
        elif key_of(trial) not in self._tried:
            lost = self._in_a_row[trial.variant] = self._in_a_row.get(trial.variant, 0) + 1
            if lost >= BROKEN_CONNECTIONS and self._left > 0:
                cause = f"{lost} trials in a row lost their connection: {trial.error}"
                raise FatalError(str(Problem("", cause, "check that the server is running, then resume")))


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
        if self._meter.unpriced and self._meter.budget.limit is not None and not is_last:
            self._check_prices(trial)
        if trial.cost_usd is not None:
            self._with_cost.add(trial.variant)
        elif trial.variant in self._need_costs and not is_last:
            self._note_no_cost(trial)

    def check_swaps(self) -> None:
        """At the end of a run."""
        for variant in self._answered:
            self._check_swap(variant)

    def _check_prices(self, trial: Trial) -> None:
        """The app, a tool or a grader has called a model with no price. It may have reported the cost itself."""
        if (trial.cost_usd is None and _is_answer(trial)) or trial.judge_cost_usd is None:
            cause = f"the budget cannot be kept without the price of {listed(sorted(self._meter.unpriced))}"
            raise FatalError(str(Problem("", cause, "add it under `prices` (0 for a free model), then resume")))

    def _note_no_cost(self, trial: Trial) -> None:
        """An errored trial has probably spent money too. Once a cost is known, the budget assumes the highest."""
        if trial.reused or trial.crashed or (trial.status == "errored" and trial.variant in self._with_cost):
            return
        self._without_cost += 1
        if self._without_cost >= MOST_WITHOUT_COST:
            cause = f"the budget cannot be kept, since {count(self._without_cost, 'trial')} had no known cost"
            cause += f"; the last one failed: {trial.error}" if trial.error else ""
            raise FatalError(str(Problem("", cause, UNSEEN_COST_ADVICE if trial.may_cost_more else _WAYS)))

    def _check_swap(self, variant: str) -> None:
        if not any((called := self._meter.models_called[variant]).values()):
            seen = f"it called {listed(sorted(called))}" if called else "the relay saw none of its calls"
            cause = f'"{variant}" did not run on its own model: the app never called {self._swaps[variant]}; {seen}'
            raise FatalError(str(Problem("", cause, "set `swap` to the model in the app's own requests, in a new run")))


def _is_answer(trial: Trial) -> bool:
    return trial.status != "errored" and not (trial.crashed or trial.reused)
