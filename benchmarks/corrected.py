"""Does the corrected score's interval hold the truth, and is it narrower than that of the labels alone?

Answers are drawn as the labelling page draws them. Coverage counts only the runs in which a score is given. Exits 1
if a promise is broken. An argument sets the number of such runs in each setting.
"""

import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from evalrunner.analysis.calibration import FEWEST_OF_EACH, Sample, corrected_rate
from evalrunner.analysis.summary import case_means
from evalrunner.stats import score_interval

RUNS = int(sys.argv[1]) if sys.argv[1:] else 1000
RAREST = 200  # a setting that gives a score in under one run of this many is left out, as it takes too long
BAR = 0.92
JUDGES = {
    "lenient": (0.6, 0.97),
    "good": (0.9, 0.95),
    "harsh": (0.95, 0.7),
    "near perfect": (0.99, 0.99),
    "coin": (0.5, 0.5),
}
LLMBAR = Path(__file__).parent.parent / "tests/data/llmbar/natural.jsonl"

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Setting:
    cases: int
    labels: int
    truth: float  # among the answers
    judge: str  # the share of wrong answers that it catches, and of right ones that it clears
    repeats: int = 1
    variants: int = 1  # the first is measured; the judge passes every answer of the others
    together: bool = False  # all variants are measured
    rarity: float = 1.0  # answers of the other variants are this many times less likely to be drawn
    crashes: float = 0.0
    uneven: bool = False  # hard cases have only one scored repeat
    skips: float = 0.0  # the share of the judge's false passes that the labeller skips
    balanced: bool = False  # half of the labels are on the judge's passes, and half on its fails


def measured(setting):
    return list(range(setting.variants if setting.together else 1))


def simulated(setting):
    """A sample, or None if it has too few labels. A case's difficulty, and the judge's luck, hold for its repeats."""
    shape = (setting.cases, setting.variants, setting.repeats)
    ease = rng.beta(setting.truth, 1 - setting.truth, (setting.cases, 1, 1))
    right, (catches, clears), luck = rng.random(shape) < ease, JUDGES[setting.judge], rng.random(ease.shape)
    verdict = np.where(right, luck < clears, luck > catches)
    verdict[:, 1:] = True
    crashed = rng.random(shape) < setting.crashes
    answered = ~crashed & ~(setting.uneven & (ease < 0.5) & (np.arange(setting.repeats) > 0))
    turn = rng.random(shape)
    turn[:, 1:] *= setting.rarity
    order = np.where(answered, turn, np.inf).reshape(setting.cases, -1)
    order = (order / setting.rarity + order.argsort().argsort()).ravel()  # every case once, before any comes twice
    drawn = order.argsort()[: setting.labels]
    if setting.balanced:
        sides = (np.where(verdict.ravel() == side, order, np.inf) for side in (True, False))
        drawn = np.concatenate([side.argsort()[: setting.labels // 2] for side in sides])
    kept = drawn[~((verdict & ~right).ravel()[drawn] & (rng.random(len(drawn)) < setting.skips))]
    labelled = np.zeros(shape, bool)
    labelled.flat[kept] = True
    if min((labelled & side)[:, measured(setting)].any((1, 2)).sum() for side in (right, ~right)) < FEWEST_OF_EACH:
        return None

    def by_key(where, values):
        keys = ((variant, case, repeat) for case, variant, repeat in np.argwhere(where).tolist())
        return dict(zip(keys, values[where].tolist(), strict=True))

    return Sample(by_key(answered, verdict), by_key(labelled, right), by_key(crashed, right), len(drawn) - len(kept))


def measure(draw, truth, variants=(0,)):
    """Coverage and width, of the corrected score, the labels alone and the judge alone; and how often it is given."""
    rows, tries = [], 0
    while len(rows) < RUNS:
        if (tries := tries + 1) > RAREST * (len(rows) + 10):
            return None
        if (sample := draw()) and (found := corrected_rate(sample, variants)):
            alone = (
                score_interval(case_means((key[1], value) for key, value in values.items() if key[0] in variants))
                for values in (sample.labels, {**sample.verdicts, **dict.fromkeys(sample.crashed, False)})
            )
            rows.append([(low <= truth <= high, high - low) for _, low, high in (found, *alone)])
    return *np.mean(rows, axis=0), RUNS / tries


def simulations():
    sizes = ((100, 40), (100, 100), (400, 40), (400, 100), (1000, 200))
    plain = [Setting(*size, truth, judge) for size, truth, judge in product(sizes, (0.3, 0.5, 0.7, 0.9), JUDGES)]
    bases = [Setting(150, 100, truth, judge) for truth, judge in product((0.5, 0.8), ("lenient", "good"))]
    changes = {
        "3 repeats": [{"repeats": 3}, {"repeats": 3, "cases": 50}],
        "2 variants, one of which fools the judge": [{"variants": 2}],
        "both of those together, with even or uneven labels": [
            {"variants": 2, "together": True, "rarity": rarity} for rarity in (1, 4)
        ],
        "20% crashes": [{"crashes": 0.2, "repeats": 2}],
        "hard cases have fewer scored repeats": [{"uneven": True, "repeats": 4, "cases": 300}],
        "half of the false passes are skipped": [{"skips": 0.5}],
        "as many labels on passes as on fails": [{"balanced": True, "cases": 500}],
    }
    groups = {name: [replace(base, **each) for base, each in product(bases, some)] for name, some in changes.items()}
    for name, settings in {"one answer a case": plain, **groups}.items():
        yield name, [(s, partial(simulated, s), s.truth * (1 - s.crashes), measured(s)) for s in settings]


def llmbar():
    """Each run draws 400 cases from the 100 real pairs. An answer passes if the first output is the better one."""
    pairs = [json.loads(line) for line in LLMBAR.read_text(encoding="utf-8").splitlines()]
    right = [str(pair["label"]) == "1" for pair in pairs]

    def draw(judge, labels):
        drawn = list(enumerate(rng.integers(len(pairs), size=400).tolist()))
        verdicts = {(0, case, 0): str(pairs[n][f"{judge}_winner"]) == "1" for case, n in drawn}
        return Sample(verdicts, {(0, case, 0): right[n] for case, n in drawn[:labels]})

    for model in ("gpt4", "chatgpt"):
        settings = product((f"{model}_original", f"{model}_swapped"), (40, 100))
        yield f"LLMBar, {model}", [(each, partial(draw, *each), fmean(right)) for each in settings]


def main():
    print("| Labels | Settings | Worst | Mean | Width | Labels alone: width | Judge alone: worst |")
    everything = []
    for name, settings in (*simulations(), *llmbar()):
        found = {setting: row for setting, *how in settings if (row := measure(*how))}
        for setting, (corrected, _, _, given) in found.items():
            if corrected[0] < BAR:
                print(f"missed: {setting} holds {corrected[0]:.1%}, and is given in {given:.1%}", file=sys.stderr)
        everything += found.values()
        print(row_of(name, found.values()), flush=True)
    print(row_of("All", everything))
    corrected, labels = (np.array([row[n] for row in everything]) for n in (0, 1))
    return corrected[:, 0].min() < BAR or corrected[:, 1].mean() >= labels[:, 1].mean()


def row_of(name, rows):
    corrected, labels, judge = (np.array([row[n] for row in rows]) for n in range(3))
    held, widths = corrected[:, 0], (f"{100 * each[:, 1].mean():.1f}" for each in (corrected, labels))
    cells = name, str(len(held)), f"{held.min():.1%}", f"{held.mean():.1%}", *widths, f"{judge[:, 0].min():.0%}"
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    sys.exit(int(main()))
