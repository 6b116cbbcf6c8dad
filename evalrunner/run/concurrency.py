"""How many trials one machine works on at once."""

from collections.abc import Iterable
from dataclasses import dataclass

from evalrunner.apps.base import App
from evalrunner.config import Eval
from evalrunner.llm import Gateway
from evalrunner.run.plan import all_graders, calls_a_judge, count_trials, runs_a_program


@dataclass(frozen=True)
class Concurrency:
    answering: int
    grading: int
    backlog: int  # answers that may wait for their grades before answering pauses


def choose_concurrency(evaluation: Eval, apps: Iterable[App], llm: Gateway) -> Concurrency:
    if llm.batching:  # a batch is made of all the calls that are waiting
        everything = count_trials(evaluation)
        return Concurrency(everything, everything, backlog=0)
    limit = evaluation.settings["limits"].get("concurrency")
    return Concurrency(
        answering=limit or min((app.concurrency for app in apps), default=1),
        grading=limit or _gradings_at_once(evaluation),
        # Under a budget, answers must not run ahead and leave nothing for their grades.
        backlog=1024 if llm.budget.limit is None else 0,
    )


def _gradings_at_once(evaluation: Eval) -> int:
    """Judges only wait, and pace themselves. Programs need a CPU."""
    graders = all_graders(evaluation)
    if not any(map(runs_a_program, graders)):
        return 256
    return 32 if any(map(calls_a_judge, graders)) else 8
