"""What the climb says of itself."""

from evalrunner.climb.loop import Outcome
from evalrunner.climb.measures import flat, only, score
from evalrunner.climb.records import Results, Round, Rules, Split, Stop, Triage
from evalrunner.english import count
from evalrunner.report.text import clip, percent, points, points_range

_CASE_NOUNS = {"final": "sealed case", "test": "test case", "all": "case"}


def about_split(split: Split) -> str:
    sealed = f", {len(split.final):,} sealed for the verdict" if split.final else ""
    exposed = f" ({split.exposed:,} go to train since a proposer has seen them, or would)" if split.exposed else ""
    return f"{count(len(split.train), 'train case')}, {len(split.test):,} test{sealed}{exposed}"


def about_baseline(results: Results, split: Split) -> str:
    train, test = (percent(score(only(results, side))) for side in (split.train, split.test))
    unscored = sum(trial.score is None for trial in flat(results))
    crashed = sum(trial.crashed for trial in flat(results))
    cautious = f" (cautious: {count(unscored, 'unscored trial')} counted as 0)" if unscored else ""
    crashes = f"; {count(crashed, 'trial')} crashed" if crashed else ""
    return f"baseline: train {train}, test {test}{cautious}{crashes}"


def about_event(event: Round | Triage | Stop) -> str:
    match event:
        case Round():
            rationale = clip(" ".join(event.rationale.split()), 200)
            return f"round {event.round}: {event.decision}: {event.reason}" + (rationale and f"\n  {rationale}")
        case Triage(error=str(error)):
            return f"triage: {error}"
        case Triage(findings=[]):
            return "triage: the proposer sorted no failure, so all count as real"
        case Triage():
            suspect = sum(finding.cause != "real_failure" for finding in event.findings)
            return f"triage: {count(len(event.findings), 'train failure')} sorted, {suspect} set aside as not real"
    return f"no more rounds: {event.reason}"


def headline(rules: Rules, outcome: Outcome, stopped: str) -> str:
    """The verdict in one sentence."""
    verdict, gain = outcome.verdict, outcome.verdict.gain
    if gain is None:
        return f"Do not merge: no candidate was kept, and {stopped}."
    on = count(len(outcome.verdict_set.cases), _CASE_NOUNS[outcome.verdict_set.name])
    found = f"{points(gain.mean)} points (95% interval {points_range(gain[1:])}) on {on}"
    if rules.objective == "score":
        return {
            "improved": f"Merge: the gain is {found}.",
            "too_few_cases": f"Do not merge yet: {found} looks real, but it takes more cases to rule out luck.",
            "no_gain": f"Do not merge: {found} is {'a loss' if gain.high < 0 else 'within noise'}.",
        }[verdict.reason]
    multiple = f"{verdict.multiple.mean:.2f}x the {rules.objective}" if verdict.multiple else "no known saving"
    tolerance = f"the tolerance of {100 * rules.margin:g} points"
    return {
        "improved": f"Merge: {multiple} at {found}, within {tolerance} with {rules.confidence:.0%} confidence.",
        "too_few_cases": f"Do not merge yet: {multiple} at {found}, on too few cases to show it within {tolerance}.",
        "no_gain": f"Do not merge: {multiple} at {found} is not a real saving within {tolerance}.",
    }[verdict.reason]
