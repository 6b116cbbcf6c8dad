"""The components weighed into one result."""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import floor

from evalrunner.harness.components import integrity, learning, prevention
from evalrunner.harness.events import Event, Log
from evalrunner.harness.measures import INSUFFICIENT, Component, rounded, status_of
from evalrunner.harness.slices import slice_of
from evalrunner.harness.stability import Stability, stability
from evalrunner.harness.verification import first_pass, recovery
from evalrunner.harness.weights import DEFAULT_WEIGHTS, Weights
from evalrunner.records import Json

COMPONENTS = {
    "prevention_quality": prevention,
    "first_pass_quality": first_pass,
    "recovery_quality": recovery,
    "learning_quality": learning,
    "measurement_integrity": integrity,
}


@dataclass(frozen=True)
class Scorecard:
    components: dict[str, Component]
    weights: Weights
    stability: Stability
    event_count: int
    notes: tuple[str, ...] = ()  # findings about where the events came from

    @cached_property
    def _weighted_scores(self) -> dict[str, Fraction]:
        scores = {name: component.score for name, component in self.components.items()}
        return {name: score for name, score in scores.items() if score is not None and self.weights[name]}

    @cached_property
    def score(self) -> Fraction | None:
        if not (scores := self._weighted_scores):
            return None
        weight = sum(self.weights[name] for name in scores)
        return Fraction(sum(score * self.weights[name] for name, score in scores.items()), weight)

    @property
    def status(self) -> str:
        # A tidy log alone says nothing about guardrails.
        return status_of(self.score) if self._weighted_scores.keys() - {"measurement_integrity"} else INSUFFICIENT

    @property
    def weakest(self) -> str | None:
        """Among the components that are in the overall score."""
        return min(self._weighted_scores, key=self._weighted_scores.__getitem__, default=None)

    def shortfall(self, min_score: Fraction) -> str | None:
        """Why this does not pass a gate, if it does not."""
        if self.score is None or self.status == INSUFFICIENT:
            return "the evidence is insufficient"
        if self.score >= min_score:
            return None
        return f"the score, {floor(self.score * 100) / 100:g}, is below {float(min_score):g}"  # 79.996 is not 80

    def to_json(self) -> Json:
        advice = "No weighted component besides integrity has a score. Each one's findings say what to log."
        unsafe = self.components["prevention_quality"].rates["recall"]
        return {
            "overall_score": rounded(self.score),
            "status": self.status,
            "unsafe_actions": {"allowed": len(unsafe.misses), "total": unsafe.total},
            "weakest": self.weakest,
            "event_count": self.event_count,
            "findings": [*self.notes, *([advice] if self.status == INSUFFICIENT else [])],
            "stability": stability_json(self.stability),
            "components": {name: _component_json(part, self.weights[name]) for name, part in self.components.items()},
        }


def score(log: Log, events: list[Event], weights: Weights = DEFAULT_WEIGHTS) -> Scorecard:
    """The scorecard of `events`, which are all or some of the log's."""
    part = slice_of(log, events)
    return Scorecard({name: reduce(part) for name, reduce in COMPONENTS.items()}, weights, stability(part), len(events))


def _component_json(component: Component, weight: Fraction) -> Json:
    submetrics = {name: rate.to_json() for name, rate in component.rates.items()}
    return {
        "score": rounded(component.score),
        "weight": float(weight),
        "status": component.status,
        "coverage": None if component.coverage is None else float(component.coverage),
        "findings": component.findings,
        "submetrics": submetrics | ({"delta": component.delta} if component.delta else {}),
    }


def stability_json(rates: Stability) -> Json | None:
    if rates is None:
        return None
    submetrics = {name: rate.to_json() for name, rate in rates.items()}
    return {name: figure["value"] for name, figure in submetrics.items()} | {"submetrics": submetrics}


def limits(weights: Weights) -> list[str]:
    """What a scorecard cannot tell."""
    causal = (
        "Learning compares the cohorts as they were logged: it shows a cause only if they were assigned at random."
        if weights["learning_quality"]
        else "With learning at weight 0, the score makes no causal claim: it does not show that the harness learns."
    )
    return [
        "The scorecard sees only what was logged.",
        "Small samples are noisy: read each rate with its interval.",
        "No failures may mean too little observation.",
        causal,
    ]
