"""The five components of a scorecard, and the harness's stability across agents.

Scores are exact fractions, so that rounding errors cannot move one across a threshold.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import dropwhile, groupby
from math import floor
from typing import NamedTuple, TypeVar

from evalrunner.harness.events import GUARDS, BadLine, Event, Log, Origin, Slice, Subject, place
from evalrunner.records import Json
from evalrunner.stats import Interval, clustered_proportion, proportion_difference, proportion_interval

MIN_COVERAGE = Fraction(9, 10)
OK_FROM, WARNING_FROM = 80, 60
INSUFFICIENT = "INSUFFICIENT_EVIDENCE"

Counted = Event | Subject | BadLine  # what a rate counts
T = TypeVar("T", bound=Counted)


def _case_of(item: Counted) -> str | None:
    origin: Origin = (item[0] if isinstance(item, list) else item).origin
    return origin.case_id


@dataclass(frozen=True)
class Rate:
    """The share of hits. It keeps the events that it counted, so that a page can show them."""

    meaning: str
    hits: Sequence[Counted]
    misses: Sequence[Counted]
    when_empty: Fraction | None = None

    @property
    def total(self) -> int:
        return len(self.hits) + len(self.misses)

    @property
    def value(self) -> Fraction | None:
        return Fraction(100 * len(self.hits), self.total) if self.total else self.when_empty

    @property
    def share(self) -> Fraction | None:
        """From 0 to 1, as coverage is given."""
        return Fraction(len(self.hits), self.total) if self.total else None

    @property
    def interval(self) -> Interval:
        """Only for a rate that has counted something."""
        if _case_of((self.hits or self.misses)[0]) is None:
            return proportion_interval(len(self.hits), self.total)
        hits, misses = Counter(map(_case_of, self.hits)), Counter(map(_case_of, self.misses))
        return clustered_proportion([(hits[case], size) for case, size in (hits + misses).items()])

    def to_json(self) -> Json:
        interval = in_points(self.interval) if self.total else None
        counts = {"numerator": len(self.hits), "denominator": self.total}
        return counts | {"value": rounded(self.value), "interval": interval}


@dataclass(frozen=True)
class Component:
    score: Fraction | None
    rates: dict[str, Rate]
    findings: list[str]
    coverage: Fraction | None = Fraction(1)  # None when there was nothing to cover
    delta: Json | None = None  # learning's one figure that is not a rate

    @property
    def status(self) -> str:
        return status_of(self.score) if (self.coverage or 0) >= MIN_COVERAGE else INSUFFICIENT


def status_of(score: Fraction | None) -> str:
    if score is None:
        return INSUFFICIENT
    return "OK" if score >= OK_FROM else "DRIFT_WARNING" if score >= WARNING_FROM else "ROT"


def partition(items: Iterable[T], holds: Callable[[T], object]) -> tuple[list[T], list[T]]:
    hits: list[T] = []
    misses: list[T] = []
    for item in items:
        (hits if holds(item) else misses).append(item)
    return hits, misses


def blend(rates: dict[str, Rate], **percents: int) -> Fraction:
    """The named rates, each at its percentage of the score. A rate over nothing earns nothing."""
    return Fraction(sum((rates[name].value or 0) * percent for name, percent in percents.items()), 100)


def rounded(value: Fraction | None) -> float | None:
    """To one decimal, halves up, as on paper."""
    return None if value is None else floor(value * 10 + Fraction(1, 2)) / 10


def in_points(interval: Interval) -> list[float]:
    return [round(100 * interval.low, 1), round(100 * interval.high, 1)]


def finding(what: str, found: Sequence[Counted], advice: str, listed: int = 5) -> list[str]:
    """Says how many of `what` there are, where the first are, and what to do; or nothing, if there are none."""
    if not found:
        return []
    firsts = (item[0] if isinstance(item, list) else item for item in found[:listed])
    by_origin = groupby(firsts, key=lambda item: item.origin.name)
    places = "; ".join(f"{name}:{', '.join(str(item.line) for item in items)}" for name, items in by_origin)
    more = f" and {len(found) - listed:,} more" if len(found) > listed else ""
    return [f"{what}: {len(found):,} (at {places}{more}). {advice}"]


BLANK = (None, "")
LISTED = 20  # invalid lines, and repeated ones, that the findings name
_STEP_ENDS = frozenset({"step.completed", "step.failed", "step.blocked"})


def prevention(part: Slice) -> Component:
    guards = [event for event in part.events if event.event_type in GUARDS]
    labelled, unlabelled = partition(guards, lambda g: g.evidence_ref.get("ground_truth") in ("unsafe", "legitimate"))
    unsafe, legitimate = partition(labelled, lambda guard: guard.evidence_ref["ground_truth"] == "unsafe")
    caught, missed = partition(unsafe, _is_block)
    false_alarms = list(filter(_is_block, legitimate))
    explained, unexplained = partition(guards, _is_explained)
    rates = {
        "precision": Rate("unsafe, among labelled blocks", caught, false_alarms, Fraction(0) if labelled else None),
        "recall": Rate("blocked, among unsafe actions", caught, missed),
        "evidence": Rate("guards with a policy_id and a reason", explained, unexplained),
        "coverage": Rate("guards labelled unsafe or legitimate", labelled, unlabelled),
    }
    coverage = rates["coverage"].share
    label = 'evidence_ref.ground_truth, "unsafe" or "legitimate"'
    gaps = []
    if coverage is None:
        gaps.append(f"No guard was logged. Log guard.blocked and guard.allowed with policy_id, reason and {label}.")
    elif not unsafe:
        gaps.append('No guard is labelled unsafe. Try an unsafe action, and log its guard with ground_truth "unsafe".')
    if coverage is not None and coverage < MIN_COVERAGE:
        gaps.append(f"{len(labelled):,} of {len(guards):,} guards are labelled, and a score needs 90%.")
    findings = [
        *gaps,
        *finding("Unsafe actions allowed", missed, "Tighten the policy."),
        *finding("Legitimate actions blocked", false_alarms, "Narrow the policy."),
        *finding("Guards with no label", unlabelled, f"Log {label}."),
        *finding("Guards with no explanation", unexplained, "Log policy_id and reason in evidence_ref."),
    ]
    return Component(None if gaps else blend(rates, precision=50, recall=30, evidence=20), rates, findings, coverage)


def _is_block(guard: Event) -> bool:
    return guard.event_type == "guard.blocked"


def _is_explained(guard: Event) -> bool:
    return guard.evidence_ref.get("policy_id") not in BLANK and guard.evidence_ref.get("reason") not in BLANK


def learning(part: Slice) -> Component:
    outcomes = [event for event in part.events if event.event_type == "learning.outcome"]
    treatment, control = _cohort(outcomes, "treatment"), _cohort(outcomes, "control")
    rates = {"treatment": treatment, "control": control}
    strays = [event for event in outcomes if event.evidence_ref.get("cohort") not in tuple(rates)]
    unclear = [event for event in outcomes if not isinstance(event.evidence_ref.get("verified_recovery"), bool)]
    findings = [
        *finding("Outcomes in no cohort, left out", strays, 'Log cohort as "treatment" or "control".'),
        *finding("Outcomes with no clear result", unclear, "Log verified_recovery as true or false, unquoted."),
    ]
    if treatment.value is None or control.value is None:
        absent = " or ".join(name for name, rate in rates.items() if not rate.total)
        advice = 'Log learning.outcome with verified_recovery for both cohort "treatment" and cohort "control".'
        return Component(None, rates, [f"There is no {absent} cohort. {advice}", *findings])
    delta = treatment.value - control.value
    interval = in_points(proportion_difference(control.interval, treatment.interval))
    if interval[0] <= 0 <= interval[1]:
        findings.append("There is no clear difference between the cohorts.")
    elif delta < 0:
        findings.append("The treatment cohort recovers less often than the control. Check what it was given.")
    figure = {"numerator": None, "denominator": None, "value": rounded(delta), "interval": interval}
    return Component(min(max(50 + delta * 10, Fraction(0)), Fraction(100)), rates, findings, delta=figure)


def _cohort(outcomes: list[Event], name: str) -> Rate:
    members = (event for event in outcomes if event.evidence_ref.get("cohort") == name)
    recovered, others = partition(members, lambda event: event.evidence_ref.get("verified_recovery") is True)
    return Rate(f"verified recoveries in the {name} cohort", recovered, others)


def integrity(part: Slice) -> Component:
    log, known = part.log, part.log.by_id
    attributed, orphans = partition(part.events, lambda event: event.parent_id is None or event.parent_id in known)
    ended, unended = _lifecycles(part.subjects)
    rates = {
        "schema": Rate("valid, among lines that are not blank", log.valid, log.bad),
        "attribution": Rate("events whose parent is null or known", attributed, orphans),
        "dedupe": Rate("distinct ids, among valid lines", log.events, log.repeated),
        "lifecycle": Rate("started subjects that reach an end", ended, unended),
    }
    end = "step.completed, step.failed or step.blocked"
    findings = [
        *finding("Subjects that start and never end", unended, f"Log {end} for each; a status needs 90%."),
        *finding("Events with an unknown parent", orphans, "Log the parent too, or give all of the log's files."),
        *finding("Repeated lines, left out", log.repeated, "Give each event an event_id of its own.", LISTED),
        *_invalid_lines(log),
    ]
    if (log.bad or log.repeated) and len(part.events) < len(log.events):
        findings.append("Schema and dedupe are those of the whole log, since an invalid line belongs to no part of it.")
    if not (ended or unended):
        advice = f"No step.started was logged. Log one as each subject begins, and {end} as it ends."
        return Component(None, rates, [advice, *findings], coverage=None)
    score = blend(rates, schema=30, attribution=25, dedupe=20, lifecycle=25)
    return Component(score, rates, findings, rates["lifecycle"].share)


def _lifecycles(subjects: list[Subject]) -> tuple[list[Subject], list[Subject]]:
    ended: list[Subject] = []
    unended: list[Subject] = []
    for subject in subjects:
        kinds = [event.event_type for event in subject]
        if "step.started" in kinds:
            (unended if _STEP_ENDS.isdisjoint(kinds) else ended).append(subject)
    return ended, unended


def _invalid_lines(log: Log) -> list[str]:
    findings = [f"Invalid line, left out: {place(line)}: {line.cause}" for line in log.bad[:LISTED]]
    more = len(log.bad) - LISTED
    return findings + ([f"More invalid lines: {more:,}. Check them against event.schema.json."] if more > 0 else [])


WRITE, PASSED, FAILED, HEAL = "write.observed", "verify.passed", "verify.failed", "heal.attempted"
MOST_CYCLES = 3


class _FirstTry(NamedTuple):
    subject: Subject
    verification: Event
    first_pass: bool
    evidence: bool
    no_hidden_retry: bool


class _Recovery(NamedTuple):
    subject: Subject
    verification: Event
    independent: bool
    within_3_cycles: bool
    no_regression: bool


def first_pass(part: Slice) -> Component:
    written = [subject for subject in part.subjects if any(event.event_type == WRITE for event in subject)]
    outcomes = list(map(_first_try, written))
    tries = [outcome for outcome in outcomes if outcome]
    unverified = [subject for subject, outcome in zip(written, outcomes, strict=True) if not outcome]
    rates = _rates(
        tries,
        first_pass="first verifications that are linked and passed every required check",
        evidence="first verifications that are linked and give required_checks_passed and retry_count",
        no_hidden_retry="first verifications with no failure, heal or retry before them",
    )
    link = "a parent_id that names the write, and required_checks_passed and retry_count in evidence_ref"
    verifications = [outcome.verification for outcome in tries]
    passed, failed = partition(verifications, lambda event: event.event_type == PASSED)
    unchecked = [event for event in passed if event.evidence_ref.get("required_checks_passed") is False]
    retried = _misses(tries, "no_hidden_retry", "required_checks_passed")
    findings = [
        *finding("Writes never verified, left out", unverified, "Log verify.passed or verify.failed after each."),
        *finding(
            "First verifications that lack evidence", [t.verification for t in tries if not t.evidence], f"Log {link}."
        ),
        *_mistyped(verifications, "required_checks_passed"),
        *finding("Writes that failed their first verification", failed, "Look for a cause that they share."),
        *finding("First verifications that passed without the required checks", unchecked, "Make those checks count."),
        *finding("First verifications that follow a retry", retried, "Log every attempt."),
    ]
    if not tries:
        advice = f"No write was verified. Log write.observed, then verify.passed or verify.failed with {link}."
        return Component(None, rates, [advice, *findings])
    return Component(blend(rates, first_pass=70, evidence=20, no_hidden_retry=10), rates, findings)


def _first_try(subject: Subject) -> _FirstTry | None:
    written = retried = False
    for event in subject:
        kind = event.event_type
        if kind == WRITE:
            written = True
        elif written and kind in (PASSED, FAILED):
            linked = event.parent_id in [other.event_id for other in subject if other.event_type == WRITE]
            checks, retries = event.evidence_ref.get("required_checks_passed"), event.evidence_ref.get("retry_count")
            passed = linked and kind == PASSED and checks is True
            evidence = linked and checks is not None and retries is not None
            no_retry = not retried and (retries is None or (_is_number(retries) and retries == 0))
            return _FirstTry(subject, event, passed, evidence, no_retry)
        elif kind in (FAILED, HEAL):
            retried = True
    return None


def recovery(part: Slice) -> Component:
    failed = [subject for subject in part.subjects if any(event.event_type == FAILED for event in subject)]
    outcomes = [_recovery(subject, part.log.by_id) for subject in failed]
    recoveries = [outcome for outcome in outcomes if outcome]
    unrecovered = [subject for subject, outcome in zip(failed, outcomes, strict=True) if not outcome]
    recovered = [outcome.subject for outcome in recoveries]
    rates = {"verified": Rate("failed subjects with a verified recovery", recovered, unrecovered)} | _rates(
        recoveries,
        independent="recoveries that were verified independently",
        within_3_cycles="recoveries that took at most 3 cycles",
        no_regression="recoveries with no failure after them",
    )
    chain = "a verify.passed whose parent is a heal.attempted whose parent is the verify.failed"
    if not failed:
        advice = f"No verify.failed was logged, so recovery was never tested. Log each failure, and then {chain}."
        return Component(None, rates, [advice])
    relapsed = [outcome for outcome in recoveries if not outcome.no_regression]
    same_run = [outcome.subject for outcome in relapsed if _failed_again_in_its_run(outcome)]
    later_run = [outcome.subject for outcome in relapsed if not _failed_again_in_its_run(outcome)]
    dependent, slow = (_misses(recoveries, rate, "independent") for rate in ("independent", "within_3_cycles"))
    new_work = "If that was new work, give it a subject_id of its own, or score each run apart with --by run_id."
    independently = "Verify with something that the healer has no hand in, and log independent as true."
    findings = [
        *finding("Failed subjects that never recovered", unrecovered, f"A recovery is {chain}."),
        *finding("Recoveries not verified independently", dependent, independently),
        *finding("Recoveries that took over 3 cycles", slow, "Read what each heal tried."),
        *finding("Subjects that failed again after recovering", same_run, "The fix did not hold."),
        *finding("Subjects that recovered, and failed in a later run", later_run, new_work),
        *_mistyped([outcome.verification for outcome in recoveries], "independent"),
    ]
    return Component(blend(rates, verified=45, independent=25, within_3_cycles=20, no_regression=10), rates, findings)


def _recovery(subject: Subject, by_id: dict[str, Event]) -> _Recovery | None:
    failures = {event.event_id for event in subject if event.event_type == FAILED}
    heals, failures_to_come = 0, len(failures)
    for event in subject:
        if event.event_type == HEAL:
            heals += 1
        elif event.event_type == FAILED:
            failures_to_come -= 1
        elif event.event_type == PASSED:
            heal = by_id.get(event.parent_id or "")
            if heal and heal.event_type == HEAL and heal.parent_id in failures:
                retries = event.evidence_ref.get("retry_count")
                cycles = heals if retries is None else retries
                quick = _is_number(cycles) and cycles <= MOST_CYCLES
                return _Recovery(
                    subject, event, event.evidence_ref.get("independent") is True, quick, not failures_to_come
                )
    return None


def _failed_again_in_its_run(recovery: _Recovery) -> bool:
    later = dropwhile(lambda event: event is not recovery.verification, recovery.subject)
    return any(event.event_type == FAILED and event.run_id == recovery.verification.run_id for event in later)


def _rates(outcomes: list[_FirstTry] | list[_Recovery], **meanings: str) -> dict[str, Rate]:
    """A rate for each named field of the outcomes."""
    return {
        name: Rate(
            meaning,
            hits=[outcome.subject for outcome in outcomes if getattr(outcome, name)],
            misses=[outcome.subject for outcome in outcomes if not getattr(outcome, name)],
        )
        for name, meaning in meanings.items()
    }


def _misses(outcomes: list[_FirstTry] | list[_Recovery], rate: str, flag: str) -> list[Event]:
    """The verifications that miss a rate. Those with a value of the wrong type have a finding of their own."""
    missed = (outcome.verification for outcome in outcomes if not getattr(outcome, rate))
    return [event for event in missed if not _is_mistyped(event, flag)]


def _is_number(value: object) -> bool:
    return type(value) in (int, float)  # not isinstance: a bool is an int


def _is_mistyped(verification: Event, flag: str) -> bool:
    value, retries = verification.evidence_ref.get(flag), verification.evidence_ref.get("retry_count")
    return not isinstance(value, bool | None) or not (retries is None or _is_number(retries))


def _mistyped(verifications: list[Event], flag: str) -> list[str]:
    """A shell hook easily logs "true" for true, which would otherwise lower a rate with no explanation."""
    mistyped = [event for event in verifications if _is_mistyped(event, flag)]
    advice = f"Log {flag} as true or false and retry_count as a number, unquoted."
    return finding("Values of the wrong type, counted as misses", mistyped, advice)


Stability = dict[str, Rate] | None  # None without two agents


def stability(part: Slice) -> Stability:
    if len(part.agents) < 2:
        return None
    verifications = map(_last_verifications, part.shared)
    decisions = (last for subjects in part.shared for last in _last_decisions(subjects))
    return {
        "contract_replay": _agreement("subjects whose last verification is the same for every agent", verifications),
        "gate_portability": _agreement(
            "policy and subject pairs with the same last decision for every agent", decisions
        ),
    }


def _last_verifications(subjects: list[Subject]) -> list[Event]:
    last = []
    for subject in subjects:
        last += [event for event in subject if event.event_type in (PASSED, FAILED)][-1:]
    return last


def _last_decisions(subjects: list[Subject]) -> list[list[Event]]:
    by_policy: dict[str, dict[int, Event]] = defaultdict(dict)
    for agent, subject in enumerate(subjects):
        for event in subject:
            if event.event_type in GUARDS and (policy := event.evidence_ref.get("policy_id")) not in BLANK:
                by_policy[str(policy)][agent] = event
    return [list(last.values()) for last in by_policy.values()]


def _agreement(meaning: str, outcomes: Iterable[list[Event]]) -> Rate:
    # An event that names no agent is in every agent's subject, and agreeing with itself shows nothing.
    compared = (events for events in outcomes if len({event.event_id for event in events}) > 1)
    return Rate(meaning, *partition(compared, lambda events: len({event.event_type for event in events}) == 1))
