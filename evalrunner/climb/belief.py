"""Whether a candidate's answers can be its own. One that asks no model may be reading the baseline's from a cache.

The rule is about cases, and not about the number of calls: a candidate may drop a step, but not the last one.
"""

from collections.abc import Sequence

from evalrunner.climb.records import Candidate, Results
from evalrunner.llm.models import same_model
from evalrunner.records import Trial
from evalrunner.wording import count

MOST_SILENT = 0.02  # of the cases, or one case: an app's own choice to skip its model can vary by chance


def made_a_call(trials: Sequence[Trial]) -> bool:
    """The relay saw a call, even a replayed one, or the app reported tokens or a cost."""
    return any(trial.shares or trial.cost_usd or (trial.usage and trial.usage.prompt_tokens) for trial in trials)


def _called(model: str | None, trials: Sequence[Trial]) -> bool:
    return any(model and same_model(model, share.model) for trial in trials for share in trial.shares)


def _models_in(trials: Sequence[Trial]) -> set[str]:
    return {share.model for trial in trials for share in trial.shares}


def why_not_believed(candidate: Candidate, results: Results, start: Candidate, baseline: Results) -> str | None:
    """`start` is the baseline's candidate."""

    def lacks_a_call(new: Sequence[Trial], old: Sequence[Trial]) -> bool:
        if made_a_call(old) and not made_a_call(new):
            return True
        # A server may give the new model another name, so any model that the baseline did not call will do.
        is_swapped = candidate.model != start.model and _called(start.model, old) and bool(_models_in(new))
        return is_swapped and not _called(candidate.model, new) and _models_in(new) < _models_in(old)

    pairs = [(trials, baseline[case_id]) for case_id, trials in results.items()]
    silent = sum(lacks_a_call(new, old) and any(trial.score for trial in new) for new, old in pairs)
    # Of two cases that an app's own cache takes for one, either may run first.
    the_other_way = sum(
        made_a_call(new) and not made_a_call(old) and not any(t.error for t in old) for new, old in pairs
    )
    if silent - the_other_way <= max(1, MOST_SILENT * len(pairs)):
        return None
    return (
        f"it scored on {count(silent, 'case')} without the model call that the baseline made there, "
        "so its answers may come from a cache, and are not believed"
    )
