"""How many trials of the user's code run at once, when the eval does not say.

`Ramp` always lets a few trials of the user's code run. More start only while the others wait for a model's reply.
A trial that computes, starts up or waits for a rate limit takes one of the few places, so nothing is overloaded.
"""

from time import monotonic
from typing import TYPE_CHECKING

from evalrunner.llm import Gateway
from evalrunner.llm.pacing import AdaptiveConcurrency
from evalrunner.process.memory import has_spare_memory

if TYPE_CHECKING:
    from evalrunner.llm.relay.route import Route

_MOST_AT_ONCE = 512
_GROWTH = 64
_CAUTIOUS_GROWTH = 2
_PER_EXTRA_PLACE = 8  # trials at the model, for each further trial that may be doing something else
_LEAST_SHARE = 0.5  # of trials' time that must go on model calls
_FADING = 0.9  # of what earlier trials count for, at each new one


class _Window(AdaptiveConcurrency):
    """The server may be queueing calls if their times differ, so a large step needs calls of similar length."""

    def lower_timeout(self, timeout_s: float) -> None:
        """The app's own client may give up long before its trial would."""
        self._timeout_s = min(self._timeout_s, timeout_s)

    def _safe_growth(self) -> float:
        cautious, slowest_s = min(_CAUTIOUS_GROWTH, super()._safe_growth()), max(self._waits)
        if slowest_s > 3 * min(self._waits):
            return cautious
        return max(cautious, min(_GROWTH, self._timeout_s / 4 / slowest_s))  # if they queue after all, none times out


class Ramp:
    def __init__(self, least: int, most: int, llm: Gateway, timeout_s: float) -> None:
        self._least, self._llm = least, llm
        # It steps back if calls take longer, as they do at a server that queues them.
        self._window = _Window(min(most, _MOST_AT_ONCE), timeout_s, first=least)
        self._at_model_s: dict[Route, float] = {}
        self._model_s = self._all_s = 0.0  # of recent turns
        self.allowed = least

    def review(self, in_flight: int) -> None:
        before = self._at_model_s
        self._at_model_s = {route: _model_s(route) for route in self._llm.relay.routes.values()}
        for route in before.keys() - self._at_model_s.keys():
            self._learn(route)
        at_model = sum(seconds > before.get(route, 0) + 0.001 for route, seconds in self._at_model_s.items())
        allowed = min(self._window.size, self._least + at_model + at_model // _PER_EXTRA_PLACE)
        if self._model_s <= _LEAST_SHARE * self._all_s:
            allowed = self._least
        elif allowed > in_flight and not has_spare_memory():
            allowed = in_flight - 1
        self.allowed = max(self._least, allowed)

    def _learn(self, ended: "Route") -> None:
        model_s, now = _model_s(ended), monotonic()
        self._model_s = _FADING * self._model_s + model_s
        self._all_s = _FADING * self._all_s + ended.clock.elapsed_s - ended.waiting.seconds
        if model_s > 0:
            self._window.lower_timeout(ended.timeout_s)
            self._window.observe(now - model_s, now, has_queue=True)


def _model_s(route: "Route") -> float:
    return route.busy.seconds - route.waiting.seconds
