"""A seeded covering array: every two values of different features meet in some combination."""

from dataclasses import asdict, dataclass, replace
from itertools import combinations, product
from random import Random

from allpairspy import AllPairs

MODEL_APPS = ("claude", "chat", "responses")
PROGRAMS = ("sync", "async", "command")
QUICK_SEED = 24
NO_OR_YES = (False, True)
FEATURES = {
    "app": (*MODEL_APPS, *PROGRAMS, "http", "recorded"),
    "variants": ("one", "models", "efforts", "named", "swap"),
    "grader": ("text", "python", "command", "parts"),
    "judge": NO_OR_YES,
    "talk": ("once", "tools", "user"),
    "budget": ("none", "ample", "raised"),
    "reuse": ("none", "unwatched", "watched"),
    "batch": NO_OR_YES,
    "resume": NO_OR_YES,
    "regrade": NO_OR_YES,
}
MORE_FEATURES = {"repeats": (1, 2), "ray": NO_OR_YES, "suite": NO_OR_YES, "against": NO_OR_YES}
REFUSED = [
    *({"app": app, "variants": "swap"} for app in (*MODEL_APPS, "http", "recorded")),
    {"app": "chat", "batch": True},
    {"app": "responses", "batch": True},
    {"app": "recorded", "variants": "models"},
    {"app": "recorded", "variants": "efforts"},
    {"app": "recorded", "talk": "tools"},
    {"app": "http", "talk": "tools"},
]
# With no model call there is nothing to stop at. Each of their pairs is still crossed, in other combinations.
POINTLESS = [
    {"app": "recorded", "judge": False, "budget": "raised"},
    {"app": "recorded", "judge": False, "resume": True},
]


@dataclass(frozen=True)
class Combination:
    """The defaults are the plainest values."""

    app: str = "claude"
    variants: str = "one"
    grader: str = "text"
    judge: bool = False
    talk: str = "once"
    budget: str = "none"
    reuse: str = "none"
    batch: bool = False
    resume: bool = False
    regrade: bool = False
    repeats: int = 1
    ray: bool = False
    suite: bool = False
    against: bool = False
    cases: int = 2
    seed: int = 0  # of where it is stopped

    def __str__(self):
        return ",".join(
            f"{name}={value}" for name, value in asdict(self).items() if value != getattr(Combination, name)
        )


def _is_allowed(values):
    return not any(left_out.items() <= values.items() for left_out in REFUSED + POINTLESS)


def _pairs_of(values):
    return set(combinations(sorted(values.items()), 2))


def _rows(features):
    def is_allowed(row):
        return _is_allowed(dict(zip(features, row, strict=False)))

    return (dict(zip(features, row, strict=True)) for row in AllPairs(list(features.values()), filter_func=is_allowed))


def covering(seed, more=(), cases=2):
    """`more` names those of MORE_FEATURES to cross too."""
    random = Random(seed)
    features = FEATURES | {name: MORE_FEATURES[name] for name in more}
    features = {name: random.sample(values, len(values)) for name, values in features.items()}
    both = combinations(sorted(features), 2)
    wanted = [((a, x), (b, y)) for a, b in both for x, y in product(features[a], features[b])]
    rows = list(_rows(features))
    covered = set().union(*map(_pairs_of, rows))
    for pair in wanted:  # with a filter, the library can stop before it has covered them all
        if pair not in covered and _is_allowed(dict(pair)):
            shuffled = {name: random.sample(values, len(values)) for name, values in features.items()}
            rows.append(next(_rows(shuffled | {name: [value] for name, value in pair})))
            covered |= _pairs_of(rows[-1])
    return [Combination(**row, cases=cases, seed=seed) for row in rows]


def quick():
    """For the test suite. A run on Ray is slow to start, so it gets only enough combinations to meet every value."""
    local, on_ray = covering(QUICK_SEED), []
    unmet = {(name, value) for name, values in FEATURES.items() for value in values}
    while unmet:
        local.remove(best := max(local, key=lambda each: len(unmet & asdict(each).items())))
        unmet -= asdict(best).items()
        on_ray.append(replace(best, ray=True))
    return local + on_ray
