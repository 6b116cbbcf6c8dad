"""Compares a run with an earlier one: the kept run of a git ref for `--against`, or the last run for `--watch`."""

from collections.abc import Sequence

from evalrunner.analysis.comparison import changed_cases, compare_variants
from evalrunner.analysis.results import VariantResults
from evalrunner.errors import InputError
from evalrunner.records import Json, Variant
from evalrunner.store import StoredRun, open_run

_OUTCOMES = ("passed", "incomplete", "failed")


def counterparts(old: Sequence[Variant], today: Sequence[Variant]) -> dict[str, str]:
    """For each of today's variants, the id of the old one to compare it with. A change of model changes the id."""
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


def changes_between(old: StoredRun, new: StoredRun) -> dict[str, Json]:
    """By variant, what an edit did to the scores. It gives no verdict, so the edit may be to cases or graders too."""
    found = {}
    for name, old_name in counterparts(old.manifest.variants, new.manifest.variants).items():
        a, b = VariantResults(old, old_name), VariantResults(new, name)
        before = {result.case.id: result for result in a.scored}
        scored = [(before[result.case.id], result) for result in b.scored if result.case.id in before]
        found[name] = {"before": a.estimate["score"], "after": b.estimate["score"], **changed_cases(scored)}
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
