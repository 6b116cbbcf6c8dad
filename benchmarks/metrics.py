"""Do metrics' intervals, comparisons and climbs keep their promises, where the truth is known?

    python -m benchmarks.metrics [intervals] [comparisons] [climbs] [--runs 1000]

Cases differ widely in difficulty, and a case's repeats share it. The truth is the metric on a very large sample.
Exits 1 if a promise is broken.
"""

import argparse
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, f1_score

from benchmarks.climb import NOTHING_HELPS, SOME_HELP, SPREAD, Size, World
from benchmarks.memory_evaluator import numbered_split, report_misses
from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.metrics import Measurements, change
from evalrunner.analysis.results import VariantResults
from evalrunner.climb.goal import Goal
from evalrunner.climb.records import Rules
from evalrunner.graders.metrics import Catalog
from evalrunner.records import Case, Grade, Trial, Variant, key_of
from evalrunner.store import Manifest, StoredRun

POPULATION = 400_000
rng = np.random.default_rng(0)


def code(name):
    return {"type": "python", "name": name, "function": "checks.py:check"}


LABEL = {"type": "label", "name": "label"}
CATALOG = Catalog([LABEL, code("check")], ())


def label_grade(expected, predicted):
    detail, is_right = {"expected": str(expected), "predicted": str(predicted)}, bool(expected == predicted)
    return Grade(float(is_right), "", is_right, "label", detail=detail)


@dataclass(frozen=True)
class Mean:
    """A code grader's part."""

    kind: str
    level: float

    metrics = ("check.part",)

    def cases(self, n):
        return rng.standard_normal(n)

    def answers(self, ease, repeats, gain=0.0):
        chance = np.repeat(expit(self.level + gain + SPREAD * ease)[:, None], repeats, axis=1)
        if self.kind == "partial credit":
            return rng.binomial(5, chance) / 5
        if self.kind == "reciprocal rank":
            return np.where((rank := rng.geometric(chance.clip(1e-9))) <= 10, 1 / rank, 0)
        passed = (rng.random(chance.shape) < chance).astype(float)
        return np.where(ease[:, None] % 0.2 < 0.12, np.nan, passed) if self.kind == "applies to 40%" else passed

    def grade(self, ease, value):
        return Grade(1.0, "", True, "check", metrics=None if value != value else {"part": value})

    def truth(self, name, cases, answers):
        return np.nanmean(answers)


@dataclass(frozen=True)
class Classifier:
    """`bias` is the share of its mistakes that name the most common class. It is worse at the rarer ones, too."""

    shares: tuple
    level: float
    bias: float

    kind = "labels"
    metrics = ("label.macro_f1", "label.balanced_accuracy")

    def cases(self, n):
        return np.column_stack([rng.choice(len(self.shares), n, p=self.shares), rng.standard_normal(n)])

    def answers(self, cases, repeats, gain=0.0):
        right, classes = cases[:, :1].astype(int), len(self.shares)
        chance = expit(self.level + gain + SPREAD * cases[:, 1:] - 3 * self.bias * (right > 0))
        luck, lean = rng.random((2, len(cases), repeats))
        other = (right + rng.integers(1, classes, luck.shape)) % classes
        return np.where(luck < chance, right, np.where((lean < self.bias) & (right > 0), 0, other))

    def grade(self, case, predicted):
        return label_grade(int(case[0]), predicted)

    def truth(self, name, cases, answers):
        pair = cases[:, 0].astype(int), answers[:, 0]
        return f1_score(*pair, average="macro") if name.endswith("f1") else balanced_accuracy_score(*pair)


def measured(app, cases, answers):
    def trials(n, case, row):
        return [Trial("default", str(n), 0, "graded", 1.0, True, [app.grade(case, answer)]) for answer in row]

    rows = enumerate(zip(cases.tolist(), answers.tolist(), strict=True))
    return Measurements(CATALOG, ((str(n), trials(n, case, row), len(row)) for n, (case, row) in rows))


def settings():
    kinds = ("pass or fail", "partial credit", "reciprocal rank", "applies to 40%")
    for kind, level, n, repeats in product(kinds, (0, 2.5, 5), (20, 100), (1, 3)):
        yield Mean(kind, level), n, repeats
    classes = [((0.5, 0.5), 30), ((0.9, 0.1), 130), ((0.97, 0.03), 500), ((0.86, 0.07, 0.07), 220)]
    classes += [((0.2,) * 5, 80), ((0.4, 0.25, 0.15, 0.1, 0.05, 0.05), 300), ((1 / 30,) * 30, 600)]
    for (shares, n), (level, bias), repeats in product(classes, ((0, 0), (2.5, 0), (5, 0), (3, 0.9), (0, 0.9)), (1, 3)):
        if repeats == 1 or n <= 220:
            yield Classifier(shares, level, bias), n, repeats


def coverage(app, n, repeats, runs, gain=0.7):
    """For each metric, whether each interval that was given held the truth: of its value, and of its change."""
    everyone = app.cases(POPULATION)
    sides = [app.answers(everyone, 1, moved) for moved in (0, gain)]
    truths = {name: [app.truth(name, everyone, answers) for answers in sides] for name in app.metrics}
    held = {(name, figure): [] for name in app.metrics for figure in ("value", "difference")}
    for _ in range(runs):
        cases = app.cases(n)
        a, b = (measured(app, cases, app.answers(cases, repeats, moved)) for moved in (0, gain))
        for name, (before, after) in truths.items():
            if ci := a.estimate(metric := CATALOG.find(name))["ci"]:
                held[name, "value"].append(ci[0] <= before <= ci[1])
            if (found := change(metric, a, b)) and found.has_interval:
                _, low, high = found.interval()
                held[name, "difference"].append(low <= after - before <= high)
    return held


def intervals(runs):
    found = {}
    for app, n, repeats in settings():
        for (name, figure), held in coverage(app, n, repeats, runs).items():
            kind = name.partition(".")[2] if app.kind == "labels" else app.kind
            found.setdefault(f"{kind}: {figure}", []).append((fmean(held), len(held), f"{app}, {n} x {repeats}"))
    for name, rows in found.items():
        worst, given, where = min(rows)
        print(
            f"{name:32}{len(rows):3} settings, mean {fmean(row[0] for row in rows):.1%}, worst {worst:.1%} of {given}"
        )
        yield from [f"{name} holds the truth {worst:.1%} of the time in {where}"] * (worst < 0.92)


def five_metrics(cases, repeats, classifier, drop=0.0):
    """Three graders, and gates on macro-F1 and on an amount. Each check has its own luck, which is the hardest case."""
    gates = {"min_metric": {"label.macro_f1": 0}, "max_metric": {"b.words": 1000}}
    graders = [LABEL, code("a"), code("b") | {"lower_is_better": ["words"]}]
    labels, ease = classifier.answers(cases, repeats).tolist(), cases[:, 1]
    a, b = (app.answers(ease, repeats).tolist() for app in (Mean("pass or fail", 1 - drop), Mean("partial credit", 1)))
    words, trials = rng.lognormal(4, 1, (len(cases), repeats)).tolist(), []
    for n, k in product(range(len(cases)), range(repeats)):
        grades = [classifier.grade(cases[n], labels[n][k]), Grade(a[n][k], "", a[n][k] == 1, "a")]
        grades.append(Grade(b[n][k], "", b[n][k] == 1, "b", metrics={"words": words[n][k]}))
        trials.append(Trial("default", str(n), k, "graded", fmean(grade.score for grade in grades), False, grades))
    return trials, {"app": {"type": "recorded"}, "graders": graders, "gates": gates}


def compared(n, repeats, classifier, drop=0.0):
    cases = classifier.cases(n)
    (first, config), (second, _) = (five_metrics(cases, repeats, classifier, each) for each in (0.0, drop))
    for trial in second:
        trial.variant = "again"
    variants = [Variant(name, app=config["app"]) for name in ("default", "again")]
    manifest = Manifest(
        name="",
        created_at="",
        eval_file="",
        eval_version="",
        config=config,
        variants=variants,
        repeats=repeats,
        total_cases=n,
    )
    run = StoredRun(Path(), manifest, [Case(str(k)) for k in range(n)], {key_of(t): t for t in first + second})
    return compare_variants(*(VariantResults(run, variant.id) for variant in variants))["verdict"]


def comparisons(runs):
    rates = []
    for (n, repeats), shares in product(
        ((20, 1), (20, 3), (60, 1), (60, 3), (300, 1)), ((0.5, 0.5), (0.8, 0.1, 0.05, 0.05))
    ):
        app = Classifier(shares, 2, 0.3)
        rates.append(fmean(compared(n, repeats, app) == "worse" for _ in range(runs)))
        caught = fmean(compared(n, repeats, app, drop=2) == "worse" for _ in range(runs // 10))
        print(
            f"{n:4} cases x {repeats}, {len(shares)} classes: worse {rates[-1]:.1%} by luck, {caught:.0%} if one fell"
        )
    yield from [f"an app is worse than itself {max(rates):.1%} of the time"] * (max(rates) > 0.05)


class MetricWorld(World):
    """The climb's own world, where a case that passes gets its label right, and earns a part of 1."""

    def __init__(self, seed, size, mix):
        super().__init__(seed, size, mix)
        self.labels = self.patches.choice(3, size.cases, p=(0.7, 0.2, 0.1)).tolist()

    async def measure(self, candidate, slots, *, fresh=False):
        trials = await super().measure(candidate, slots, fresh=fresh)
        return [graded(int(t.case_id), t.repeat, self.labels[int(t.case_id)], t.score) for t in trials]


@cache
def graded(case, repeat, right, score):
    label = label_grade(right, right if score else (right + 1 + case % 2) % 3)
    check = Grade(1.0, grader="check", metrics={"part": score} if case % 3 else None)
    return Trial("default", str(case), repeat, "graded", 0.5, False, [label, check])


def merges(name, size, mix, runs):
    goal, split = Goal(CATALOG.find(name), catalog=CATALOG), numbered_split(size.cases)
    climbs = (
        MetricWorld(seed, size, mix).climb(Rules(goal=goal, repeats=size.repeats, seed=seed), split)
        for seed in range(runs)
    )
    return fmean(outcome.verdict.merge for outcome in climbs)


def climbs(runs):
    for name, size in product(
        ("label.macro_f1", "check.part"), (Size(44, 3, 1), Size(100, 1, 0), Size(199, 1, 0), Size(200, 1, 1))
    ):
        null, real = merges(name, size, NOTHING_HELPS, runs // 2), merges(name, size, SOME_HELP, runs // 20)
        print(f"{name:15}{size}: merges {null:.1%} when nothing helps, {real:.0%} when some patches do", flush=True)
        yield from [f"{name}, {size}: false merges at most 3%"] * (null > 0.03)


def main():
    parts = {part.__name__: part for part in (intervals, comparisons, climbs)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--runs", type=int, default=1000, help="for each setting; climbs take half")
    options = parser.parse_args()
    report_misses([miss for name in options.parts or parts for miss in parts[name](options.runs)])


if __name__ == "__main__":
    main()
