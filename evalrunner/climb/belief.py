"""Whether a candidate's gain can be its own. Where only one side asks a model, the other may be reading a cache.

The rules are about cases, and not about the number of calls: a candidate may drop a step, but not the last one.
"""

from collections.abc import Sequence
from statistics import fmean

from evalrunner.climb.goal import Results
from evalrunner.climb.records import Candidate
from evalrunner.llm.models import same_model
from evalrunner.records import Trial
from evalrunner.wording import count

CURE = "turn the cache off, and go on with `--from`"
MOST_SILENT = 0.02  # of the cases, or one case: an app's own choice to skip its model can vary by chance


def _are_many(cases: int, results: Results) -> bool:
    return cases > max(1, MOST_SILENT * len(results))


def _evidence_of_a_call(trials: Sequence[Trial]) -> int:
    """What the relay saw counts for more than tokens or a cost, which an app may report for a cached answer too."""
    if any(trial.shares for trial in trials):
        return 2
    return int(any(trial.cost_usd or (trial.usage and trial.usage.prompt_tokens) for trial in trials))


def _is_silent_beside(trials: Sequence[Trial], others: Sequence[Trial]) -> bool:
    return _evidence_of_a_call(trials) < _evidence_of_a_call(others) and not all(trial.error for trial in trials)


def often_skips_its_model(results: Results) -> bool:
    evidence = [_evidence_of_a_call(trials) for trials in results.values()]
    usual = max(1, *evidence)
    return _are_many(sum(each < usual for each in evidence), results)


def _mean(trials: Sequence[Trial]) -> float:
    return fmean(trial.score or 0.0 for trial in trials)


def gains_on_silent_cases(results: Results, baseline: Results) -> bool:
    """Whether it did better where only the baseline made no call. A new prompt misses a cache of old answers."""
    pairs = [(trials, baseline[case_id]) for case_id, trials in results.items()]
    better = sum(_is_silent_beside(old, new) and _mean(new) > _mean(old) for new, old in pairs)
    return _are_many(better - sum(_is_silent_beside(new, old) for new, old in pairs), results)


def _called(model: str | None, trials: Sequence[Trial]) -> bool:
    return any(model and same_model(model, share.model) for trial in trials for share in trial.shares)


def _models_in(trials: Sequence[Trial]) -> set[str]:
    return {share.model for trial in trials for share in trial.shares}


def why_not_believed(candidate: Candidate, results: Results, start: Candidate, baseline: Results) -> str | None:
    """`start` is the baseline's candidate."""

    def lacks_a_call(new: Sequence[Trial], old: Sequence[Trial]) -> bool:
        if _is_silent_beside(new, old):
            return True
        # A server may give the new model another name, so any model that the baseline did not call will do.
        is_swapped = candidate.model != start.model and _called(start.model, old) and bool(_models_in(new))
        return is_swapped and not _called(candidate.model, new) and _models_in(new) < _models_in(old)

    pairs = [(trials, baseline[case_id]) for case_id, trials in results.items()]
    silent = sum(lacks_a_call(new, old) and any(trial.score for trial in new) for new, old in pairs)
    # Of two cases that an app's own cache takes for one, either may run first.
    if not _are_many(silent - sum(_is_silent_beside(old, new) for new, old in pairs), results):
        return None
    return (
        f"it scored on {count(silent, 'case')} without the model call that the baseline made there, "
        "so its answers may come from a cache, and are not believed"
    )


def _gains_with_no_call(after: Results, before: Results) -> int:
    """On how many cases it did better where neither side asked a model."""
    pairs = [(trials, before[case_id]) for case_id, trials in after.items()]
    return sum(_mean(new) > _mean(old) and not _evidence_of_a_call(new + old) for new, old in pairs)


def doubt_of_verdict(
    start: Candidate, best: Candidate, after: Results, before: Results, first: Results, train: Results
) -> str | None:
    """`after` and `before` are the verdict's trials. `first` is the baseline's, and `train` the best's, before it."""
    if gains_on_silent_cases(after, before):
        return f"only the baseline made no model call on some cases, so its answers may be old ones ({CURE})"
    if doubt := why_not_believed(best, after, start, before):
        return doubt
    # A patch that gained with no call on train too has changed a rule, in an app that asks its model only at times.
    uses_a_model = any(_evidence_of_a_call(trials) for side in (after, before, first) for trials in side.values())
    is_sudden = _are_many(_gains_with_no_call(after, before), after) and not _gains_with_no_call(train, first)
    # A cache that the rounds filled gives both sides their earlier answers, with the luck that chose the winner.
    if why_not_believed(best, after, start, before | first) or (uses_a_model and is_sudden):
        return f"neither side made its model call on some cases, so its answers may come from a cache ({CURE})"
    return None
