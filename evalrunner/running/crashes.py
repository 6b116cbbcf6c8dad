"""A crash is a wrong answer, unless the app does nothing but crash. Then the app is broken, and the run stops."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile

from evalrunner.analysis.results import answered
from evalrunner.records import Key, Trial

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
