"""Graders of what a trial left behind or used up: its end state, time and money."""

from dataclasses import dataclass
from typing import Any

from evalrunner.errors import GraderError
from evalrunner.graders.base import Comparing, show, verdict
from evalrunner.graders.data import cell_data, mismatch
from evalrunner.records import Case, Grade, Reply


@dataclass(frozen=True, kw_only=True)
class State(Comparing):
    """Passes when the end state includes the value."""

    negate: bool = False

    def check(self, case: Case) -> Any:
        return cell_data(self.needed(case))

    def grade(self, case: Case, reply: Reply) -> Grade:
        wanted = self.check(case)
        if reply.state is None:
            raise GraderError("the trial has no end state: set `state` in the eval or the case")
        if difference := mismatch(wanted, reply.state, "state"):
            return verdict(self.negate, difference)
        return verdict(not self.negate, f"the state {'must not match' if self.negate else 'matches'} {show(wanted)}")


@dataclass(frozen=True, kw_only=True)
class Latency:
    max_s: float

    def check(self, case: Case) -> None:
        """Any case will do."""

    def grade(self, case: Case, reply: Reply) -> Grade:
        if reply.latency_s is None:
            raise GraderError("the trial's latency is unknown")
        return verdict(reply.latency_s <= self.max_s, f"took {reply.latency_s:.3f} s; the limit is {self.max_s:g} s")


@dataclass(frozen=True, kw_only=True)
class Cost:
    max_usd: float

    def check(self, case: Case) -> None:
        """Any case will do."""

    def grade(self, case: Case, reply: Reply) -> Grade:
        if reply.cost_usd is None:
            raise GraderError("the trial's cost is unknown: add the model to `prices`, or have the app report it")
        return verdict(reply.cost_usd <= self.max_usd, f"cost ${reply.cost_usd:.6f}; the limit is ${self.max_usd:.6f}")
