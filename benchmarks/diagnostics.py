"""Do the diagnostics find a planted flaw, and stay quiet when there is none?

The cases are real Banking77 messages. The trials are simulated: a case passes with probability expit(mu + spread z).
Any diagnostic on a healthy eval, even a note, is a false alarm. Exits 1 if a bar is missed.
"""

import random
import sys
from dataclasses import dataclass, replace
from functools import cache
from math import exp
from pathlib import Path

from evalrunner.analysis.results import results_by_variant
from evalrunner.analysis.run_diagnostics import diagnose
from evalrunner.cases import read_rows
from evalrunner.records import Case, Grade, Trial, Usage, Variant, key_of
from evalrunner.store import Manifest, StoredRun

SEEDS = 200
WEAK, STRONG = "claude-haiku-5-5", "claude-opus-5-6"


@dataclass(frozen=True)
class Contender:
    model: str = WEAK
    effort: str = "low"
    mu: float = 1.0
    tokens: int = 200


@dataclass(frozen=True)
class World:
    """The defaults are healthy. The shares are of the cases, or of the trials, that have the flaw."""

    cases: int = 200
    repeats: int = 1
    spread: float = 2.5
    contenders: tuple[Contender, ...] = (Contender(),)
    judge_flips: float = 0.01
    near_misses: float = 0.03
    errors: float = 0
    other_model: float = 0
    impossible: float = 0
    copies: float = 0
    conflicts: float = 0
    leaks: float = 0
    majority: float = 0
    grader: dict | None = None


MODELS = (Contender(), Contender(STRONG, mu=1.3))
EFFORTS = (Contender(), Contender(effort="high", mu=1.0, tokens=400))
HEALTHY = {
    "100 cases": World(cases=100),
    "200 cases": World(),
    "100 cases, 3 repeats": World(cases=100, repeats=3),
    "200 cases, 3 repeats": World(repeats=3),
    "200 cases, 5 repeats": World(repeats=5),
    "2 models": World(contenders=MODELS),
    "2 efforts that score the same": World(contenders=EFFORTS),
    "2 models, 2 efforts": World(contenders=(*MODELS, EFFORTS[1], Contender(STRONG, "high", 1.6, 400))),
}
FLAWED = {
    "plumbing": ("3% of trials error", World(errors=0.03)),
    "saturated": ("a true score of 98%", World(contenders=(Contender(mu=6.5),))),
    "always_fails": (
        "10% of cases impossible, the rest near 80%, 3 repeats",
        World(impossible=0.1, repeats=3, spread=0.5, contenders=(Contender(mu=1.5),)),
    ),
    "flaky_cases": ("every case near 60%", World(repeats=3, spread=0.5, contenders=(Contender(mu=0.4),))),
    "grader_flips": ("a judge that flips 25% of the time", World(judge_flips=0.25)),
    "not_monotonic": (
        "the stronger model 17 points lower",
        World(contenders=(Contender(), Contender(STRONG, mu=-0.3))),
    ),
    "effort_ignored": ("the same tokens at both efforts", World(contenders=(Contender(), Contender(effort="high")))),
    "model_mismatch": ("3% of trials served by another model", World(other_model=0.03)),
    "too_noisy": ("30 cases", World(cases=30)),
    "strict_grader": ("a third of the failures hold the answer", World(near_misses=1 / 3)),
    "trivial_baseline": (
        "a grader that only forbids a word",
        World(grader={"type": "contains", "value": "sorry", "negate": True}),
    ),
    "reference_fails": ("a pattern that forgot underscores", World(grader={"type": "regex", "value": "^[a-z]+$"})),
    "duplicate_cases": ("2% of cases copied", World(copies=0.02)),
    "conflicting_cases": ("1% of cases copied with another label", World(conflicts=0.01)),
    "answer_in_input": ("2% of inputs end in their label", World(leaks=0.02)),
    "imbalanced": ("60% of cases have one label of ten", World(majority=0.6)),
}

# Counts alone cannot tell an impossible case from a hard one when tries are few or hard cases many.
LIMITS = {
    "5% impossible among many hard cases, 3 repeats": World(impossible=0.05, repeats=3),
    "none impossible, a true score of 90%, 3 repeats": World(repeats=3, contenders=(Contender(mu=3.9),)),
}


@cache
def banking77():
    """By intent, without the one message that the data really has twice."""
    rows = read_rows(Path(__file__).parent.parent / "tests/data/banking77/test.csv")
    by_intent = {}
    for row in {row.values["text"].strip(): row for row in rows}.values():
        case = Case(row.place, row.values["text"], row.values["category"])
        by_intent.setdefault(case.expected, []).append(case)
    return by_intent


def make_cases(world, rng):
    intents = rng.sample(sorted(banking77()), 10)
    cases = rng.sample([case for intent in intents for case in banking77()[intent]], world.cases)

    def some(share):
        return rng.sample(range(world.cases), round(share * world.cases))

    for n in some(world.majority):
        cases[n] = replace(cases[n], expected=intents[0])
    for n in some(world.leaks):
        cases[n] = replace(cases[n], input=f"{cases[n].input}\nIntent: {cases[n].expected}")
    cases += [replace(cases[n], id=f"copy-{n}", input=cases[n].input.upper()) for n in some(world.copies)]
    others = (
        (n, rng.choice([intent for intent in intents if intent != cases[n].expected])) for n in some(world.conflicts)
    )
    return cases + [replace(cases[n], id=f"conflict-{n}", expected=other) for n, other in others]


def make_trial(world, contender, case, repeat, chance, twice, rng):
    key = f"{contender.model}/{contender.effort}", case.id, repeat
    if rng.random() < world.errors:
        return Trial(*key, "errored", error="overloaded")
    passed = rng.random() < chance
    again = passed != (rng.random() < world.judge_flips)
    detail = {"near_miss": not passed and rng.random() < world.near_misses}
    return Trial(
        *key,
        "graded",
        float(passed),
        passed,
        grades=[Grade(float(passed), passed=passed, grader="judge", detail=detail)],
        second_grades=[Grade(float(again), passed=again, grader="judge")] if twice else (),
        model="claude-haiku-4-5" if rng.random() < world.other_model else contender.model,
        usage=Usage(100, round(contender.tokens * rng.lognormvariate(0, 0.4))),
    )


def simulate(world, seed):
    rng = random.Random(seed)
    cases, trials = make_cases(world, rng), []
    for case in cases:
        ease = -99 if rng.random() < world.impossible else rng.gauss(0, world.spread)
        for contender in world.contenders:
            chance = 1 / (1 + exp(-contender.mu - ease))
            for repeat in range(world.repeats):
                trials.append(make_trial(world, contender, case, repeat, chance, len(trials) < 20, rng))
    grader = world.grader or {"type": "label", "labels": sorted({case.expected for case in cases})}
    manifest = Manifest(
        name="simulated",
        created_at="",
        eval_file="",
        eval_version="",
        config={"app": {"type": "claude"}, "graders": [grader]},
        variants=[Variant(f"{each.model}/{each.effort}", None, each.model, each.effort) for each in world.contenders],
        repeats=world.repeats,
        total_cases=len(cases),
    )
    run = StoredRun(Path(), manifest, cases, {key_of(t): t for t in trials})
    return {found["code"] for found in diagnose(results_by_variant(run))}


def found_in(code, world):
    return sum(code in simulate(world, seed) for seed in range(SEEDS)) / SEEDS


def main():
    missed = False
    print(f"Planted flaws found, in {SEEDS} seeds (bar: 90%)")
    for code, (flaw, world) in FLAWED.items():
        rate = found_in(code, world)
        missed |= rate < 0.9
        print(f"  {rate:6.1%}  {code}: {flaw}")
    print("Known limits of always_fails (no bar)")
    for name, world in LIMITS.items():
        print(f"  {found_in('always_fails', world):6.1%}  {name}")
    print(f"Healthy evals that draw any diagnostic, in {SEEDS} seeds (bar: 10%)")
    for name, world in HEALTHY.items():
        alarms = [simulate(world, seed) for seed in range(SEEDS)]
        rate = sum(map(bool, alarms)) / SEEDS
        missed |= rate > 0.1
        codes = ", ".join(f"{code} {sum(code in found for found in alarms)}" for code in sorted(set().union(*alarms)))
        print(f"  {rate:6.1%}  {name}{f' ({codes})' if codes else ''}")
    return missed


if __name__ == "__main__":
    sys.exit(int(main()))
