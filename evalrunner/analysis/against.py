"""For `run --against`: a run's comparison with the kept run of a git ref."""

from collections.abc import Sequence

from evalrunner.analysis.comparison import compare_variants
from evalrunner.analysis.results import VariantResults
from evalrunner.errors import InputError
from evalrunner.records import Json, Variant
from evalrunner.store import StoredRun, open_run

_OUTCOMES = ("passed", "incomplete", "failed")


def counterparts(old: Sequence[Variant], today: Sequence[Variant]) -> dict[str, str]:
    """The ref's variant for each of today's that has one. A change of model changes an id, and is still compared."""
    found = {}
    for variant in today:
        alike = (
            [other for other in old if other.id == variant.id],
            [other for other in old if (other.name, other.model) == (variant.name, variant.model)],
            [other for other in old if other.name == variant.name],
            old,
        )
        if one := next((group[0] for group in alike if len(group) == 1), None):
            found[variant.id] = one.id
    return found


def sides_of(run: StoredRun) -> list[tuple[VariantResults, VariantResults]]:
    """The ref's and today's, for each variant that is compared. Raises InputError if the kept run is gone."""
    against = run.manifest.against
    if not (against and against.run) or against.problem:
        return []
    kept = open_run(run.folder / against.run)
    return [(VariantResults(kept, old), VariantResults(run, new)) for new, old in against.variants.items()]


def with_comparison(summary: Json, run: StoredRun) -> Json:
    """Its outcome becomes the worse of its own and the comparisons'."""
    if not (against := run.manifest.against):
        return summary
    comparisons, problem = [], against.problem
    try:
        sides = sides_of(run)
        comparisons = [compare_variants(old, new, among=len(sides)) for old, new in sides]
    except InputError as error:
        problem = f"its kept run cannot be used: {error.problems[0].cause}"
    for comparison in comparisons:
        comparison["notes"] = [*against.notes, *comparison["notes"]]
    worst = max(
        comparisons, key=lambda each: (_OUTCOMES.index(each["outcome"]), -(each["difference"] or 0)), default=None
    )
    outcome = worst["outcome"] if worst else "incomplete" if against.is_required else "passed"
    about = {"ref": against.ref, "commit": against.commit, "outcome": outcome, "problem": problem}
    return summary | {
        "outcome": max(summary["outcome"], outcome, key=_OUTCOMES.index),
        "against": about | {"comparisons": comparisons},
        "comparison": worst,
    }
