"""What a run's first trials show: an error that every trial would get should cost one answer, and stop the run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.errors import FatalError, Problem
from evalrunner.graders import grader_of
from evalrunner.llm.failures import is_about_a_setting, shared_rejection
from evalrunner.records import Case, Key, Trial, key_of

MOST_AHEAD = 3  # trials that run alone, if each ends before it has been through every role
ALIKE_WHEN_FREE = 10  # where no trial goes ahead, a rejected call costs nothing, so more of them must agree


def key_to_go_ahead(evaluation: Eval, pending: Sequence[Key], cases: Mapping[str, Case]) -> Key | None:
    """The first trial among those with the most judges. None unless a model is called after a paid answer."""
    has_judges = any(grader.calls for grader in evaluation.graders)
    is_recorded = all(options_of(variant.app).is_recording for variant in evaluation.variants)
    if len(pending) < 2 or is_recorded or not (has_judges or evaluation.settings.user):
        return None
    return max(pending, key=lambda key: sum(bool(grader_of(spec).calls) for spec in cases[key[1]].graders))


class SameRejection:
    """Watches each variant's first trials in their planned order, since a rejected trial ends sooner than others."""

    def __init__(self, pending: Iterable[Key], earlier: Mapping[Key, Trial], needed: int) -> None:
        proven = {trial.variant for trial in earlier.values() if trial.status == "graded"}
        self._awaited: dict[str, set[Key]] = defaultdict(set)
        self._rejections: dict[str, str] = {}  # like the last, by variant
        untried: dict[str, int] = defaultdict(int)
        for key in pending:
            # Resuming gets further each time, so a few bad cases at the start cannot block a run.
            if key[0] not in proven and untried[key[0]] < needed:
                self._awaited[key[0]].add(key)
                untried[key[0]] += key not in earlier
        self._counts = {name: len(keys) for name, keys in self._awaited.items() if untried[name] == needed}

    def check(self, trial: Trial) -> None:
        """Raises FatalError if the trial shows that the others would fail too."""
        variant, awaited = trial.variant, self._awaited.get(trial.variant, set())
        if trial.status == "graded":
            awaited.clear()
        if key_of(trial) not in awaited:
            return
        awaited.remove(key_of(trial))
        rejection = shared_rejection(error := trial.error or "")
        if not rejection or self._rejections.setdefault(variant, rejection) != rejection:
            awaited.clear()
        elif is_about_a_setting(rejection):
            raise FatalError(str(Problem("", f"every trial would get this error: {error}", "change that setting")))
        elif not awaited and variant in self._counts:
            cause = f"the first {self._counts[variant]} trials all got this error: {error}"
            raise FatalError(str(Problem("", cause, "correct its cause; or resume, if only these cases are at fault")))
