"""The climb beside GEPA: one keyword proposer, random sets of ten Banking77 intents, and rows that neither saw.

    uv pip install gepa
    python -m benchmarks.beside_gepa [--sets 30] [--seed 0]

Each set has 400 messages. An optimiser gets 300, and is scored on the other 100. Every trial counts, the climb's
verdict included. The router and the choice of keywords are those of evals/inbox-routing.
"""

import argparse
import csv
import runpy
from functools import cache, partial
from pathlib import Path
from random import Random
from statistics import fmean, stdev

from benchmarks.memory_evaluator import MemoryEvaluator, report_misses
from evalrunner.climb.guards import CaseTexts, Guards
from evalrunner.climb.records import Rules
from evalrunner.climb.split import Past, split_cases
from evalrunner.climb.targets import OffLimits, Targets
from evalrunner.records import Case

REPOSITORY = Path(__file__).parents[1]
ROUTER = runpy.run_path(str(REPOSITORY / "evals/inbox-routing/router.py"))
keywords = runpy.run_path(str(REPOSITORY / "evals/inbox-routing/keyword_proposer.py"))["keywords"]
index = cache(ROUTER["index"])
GIVEN, GEPA_TRAIN = 300, 180  # cases


@cache
def is_right(prompt, message, intent):
    return float(ROUTER["best_intent"](index(prompt), message) == intent)


def score(prompt, case):
    return is_right(prompt, case.input, case.expected)


def propose(prompt, cases, rng):
    """Keywords for a random half of the intents."""
    rows = [{"input": case.input, "expected": case.expected, "score": score(prompt, case)} for case in cases]
    return "\n".join(
        " ".join([line, *(keywords(line, rows) if rng.random() < 0.5 else [])]) for line in prompt.split("\n")
    )


class PromptEvaluator(MemoryEvaluator):
    def __init__(self, prompt, cases, train, rng):
        super().__init__()
        self.bare, self.cases, self.rng = prompt, {case.id: case for case in cases}, rng
        targets = Targets(Path(), OffLimits({}), files={"intents": prompt})
        self.guards = Guards(targets, CaseTexts([self.cases[case_id] for case_id in train]))

    def prompt(self, candidate):
        return candidate.files.get("intents", self.bare)

    def run(self, candidate, case_ids):
        return [score(self.prompt(candidate), self.cases[case_id]) for case_id in case_ids]

    def patch(self, incumbent, train):
        new = propose(self.prompt(incumbent), [self.cases[case_id] for case_id in train], self.rng)
        return self.guards.targets.changes({"intents": new})

    async def objection(self, candidate, incumbent, rationale):
        return self.guards.objection(candidate.files)


def with_climb(prompt, cases, rng, *, trials):
    split = split_cases(cases, {}, Past())
    evaluator = PromptEvaluator(prompt, cases, split.train, rng)
    outcome = evaluator.climb(Rules(max_trials=trials), split)
    return evaluator.prompt(outcome.best), len(evaluator.trials)


class Adapter:
    def __init__(self, rng):
        self.rng, self.trials = rng, 0

    def evaluate(self, batch, candidate, capture_traces=False):
        from gepa import EvaluationBatch

        self.trials += len(batch)
        return EvaluationBatch(list(batch), [score(candidate["intents"], case) for case in batch], list(batch))

    def make_reflective_dataset(self, candidate, eval_batch, components):
        return {"intents": [{"case": case} for case in eval_batch.trajectories]}

    def propose_new_texts(self, candidate, data, components):
        return {"intents": propose(candidate["intents"], [row["case"] for row in data["intents"]], self.rng)}

    def log(self, message):
        pass


def with_gepa(prompt, cases, rng, *, trials, minibatch=3):
    import gepa

    adapter = Adapter(rng)
    result = gepa.optimize(
        {"intents": prompt},
        cases[:GEPA_TRAIN],
        cases[GEPA_TRAIN:],
        adapter=adapter,
        logger=adapter,
        max_metric_calls=trials,
        reflection_minibatch_size=minibatch,
    )
    return result.best_candidate["intents"], adapter.trials


# GEPA stops once it is past its budget, and the climb before it could be, so equal trials take unequal budgets.
GEPA_DEFAULT, CLIMB_DEFAULT = "GEPA, defaults, budget 1,500", "climb, defaults, max_trials 1,700"
OPTIMISERS = {
    GEPA_DEFAULT: partial(with_gepa, trials=1500),
    "GEPA, minibatch 30, budget 1,500": partial(with_gepa, trials=1500, minibatch=30),
    "GEPA, minibatch 180, budget 1,500": partial(with_gepa, trials=1500, minibatch=180),
    "GEPA, defaults, budget 3,000": partial(with_gepa, trials=3000),
    "GEPA, minibatch 30, budget 3,000": partial(with_gepa, trials=3000, minibatch=30),
    "GEPA, minibatch 180, budget 3,000": partial(with_gepa, trials=3000, minibatch=180),
    CLIMB_DEFAULT: partial(with_climb, trials=1700),
    "climb, defaults, max_trials 3,400": partial(with_climb, trials=3400),
}


def measure(optimiser, everything, seeds):
    """The gain on unseen rows, and the trials, for each set."""
    gains, trials = [], []
    for seed in seeds:
        rng = Random(seed)
        intents = rng.sample(sorted({case.expected for case in everything}), 10)
        cases = [case for case in everything if case.expected in intents]
        rng.shuffle(cases)
        bare = "\n".join(f"{intent}:" for intent in intents)
        best, spent = optimiser(bare, cases[:GIVEN], rng)
        gains.append(100 * fmean(score(best, case) - score(bare, case) for case in cases[GIVEN:]))
        trials.append(spent)
        is_right.cache_clear()
    return gains, fmean(trials)


def banking77():
    with (REPOSITORY / "tests/data/banking77/test.csv").open(encoding="utf-8", newline="") as file:
        return [Case(str(n), row["text"], row["category"]) for n, row in enumerate(csv.DictReader(file))]


def with_error(values):
    return f"{fmean(values):5.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="the first set's")
    options, everything = parser.parse_args(), banking77()
    gains, trials = {}, {}
    for name, optimiser in OPTIMISERS.items():
        gains[name], trials[name] = measure(optimiser, everything, range(options.seed, options.seed + options.sets))
        print(f"{name:44} gain {with_error(gains[name])} points   trials {trials[name]:5.0f}", flush=True)
    best = max((name for name in gains if name.startswith("GEPA")), key=lambda name: fmean(gains[name]))
    for name in (name for name in gains if name.startswith("climb")):
        multiple = fmean(gains[name]) / fmean(gains[GEPA_DEFAULT])
        ahead = with_error([ours - theirs for ours, theirs in zip(gains[name], gains[best], strict=True)])
        print(f"\n{name}:")
        share = trials[name] / trials[GEPA_DEFAULT]
        print(f"  {multiple:.2f}x the gain of {GEPA_DEFAULT}, with {share:.0%} of its trials")
        print(f"  {ahead} points on {best}, with {trials[name] / trials[best]:.0%} of its trials")
    bars = {
        "within a point of GEPA's best gain": fmean(gains[CLIMB_DEFAULT]) >= fmean(gains[best]) - 1,
        "half the trials of GEPA's best": trials[CLIMB_DEFAULT] <= trials[best] / 2,
    }
    report_misses([bar for bar, met in bars.items() if not met])


if __name__ == "__main__":
    main()
