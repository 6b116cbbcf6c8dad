"""Which trials a run has, in what order, and what grades them."""

import random
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from evalrunner.config import Eval
from evalrunner.records import Case, Json, Key
from evalrunner.store import repeats_of


def planned(evaluation: Eval) -> Iterator[Key]:
    """Cases in a seeded shuffle, a whole repeat at a time, so that a run cut short is a fair sample."""
    cases = sorted(evaluation.cases, key=lambda case: case.id)
    random.Random(evaluation.settings["seed"]).shuffle(cases)
    repeats = evaluation.settings["repeats"]
    for repeat in range(max((repeats_of(case, repeats) for case in cases), default=0)):
        for case in cases:
            if repeat < repeats_of(case, repeats):
                yield from ((variant.id, case.id, repeat) for variant in evaluation.variants)


def count_trials(evaluation: Eval) -> int:
    repeats = evaluation.settings["repeats"]
    return len(evaluation.variants) * sum(repeats_of(case, repeats) for case in evaluation.cases)


def graded_twice(evaluation: Eval) -> frozenset[Key]:
    return frozenset(islice(planned(evaluation), evaluation.settings["grade_twice"]))


def for_repeat(case: Case, repeat: int) -> Case:
    """A recorded case has columns of its own for each repeat."""
    return replace(case, vars=case.recordings[repeat]) if case.recordings else case


def all_graders(evaluation: Eval) -> list[Json]:
    """The eval's, and every case's own."""
    return [*evaluation.settings["graders"], *(spec for case in evaluation.cases for spec in case.graders)]


def runs_a_program(spec: Json) -> bool:
    """Of an app or a grader."""
    return spec["type"] in ("python", "command")


def calls_a_judge(grader: Json) -> bool:
    return grader["type"] in ("judge", "pairwise")
