"""Scorecards for an eval's run, in which each trial has a log of its own and each variant counts as an agent."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from evalrunner.harness.events import Origin, collector_paused, read_log
from evalrunner.harness.scorecard import Scorecard, score
from evalrunner.harness.slices import slice_of
from evalrunner.harness.stability import Stability, stability
from evalrunner.store import StoredRun, repeats_of

TrialLog = tuple[Origin, Sequence[str]]


@collector_paused()
def score_variants(run: StoredRun) -> tuple[dict[str, Scorecard], Stability]:
    sources = _trial_logs(run)
    planned = sum(repeats_of(case, run.manifest.repeats) for case in run.cases)
    cards, logs = {}, []
    for variant in run.manifest.variants:
        log = read_log(sources[variant.id])
        logs.append(log)
        cards[variant.id] = replace(score(log, log.events), notes=_silence(len(sources[variant.id]), planned))
    # Stability reads nothing of a log but the events that it is given.
    return cards, stability(slice_of(logs[0], [event for log in logs for event in log.events]))


def _trial_logs(run: StoredRun) -> dict[str, list[TrialLog]]:
    """Ids are private to a trial. Subjects are private to a case and repeat, so that they line up across variants."""
    keys = [
        (variant.id, case.id, repeat)
        for variant in run.manifest.variants
        for case in run.cases
        for repeat in range(repeats_of(case, run.manifest.repeats))
    ]
    sources = defaultdict(list)
    for number, trial in enumerate(run.transcripts(keys)):
        if trial.events:
            name = f"{trial.case_id} (repeat {trial.repeat})" if trial.repeat else trial.case_id
            origin = Origin(name, f"{number}:", repr((trial.case_id, trial.repeat)), trial.variant)
            sources[trial.variant].append((origin, trial.events))
    return sources


def _silence(logged: int, planned: int) -> tuple[str, ...]:
    if logged == planned:
        return ()
    advice = "Call evalrunner.log_event, or append to the file that EVALRUNNER_TRACE names."
    return (f"{planned - logged:,} of {planned:,} trials logged nothing and are not in this scorecard. {advice}",)
