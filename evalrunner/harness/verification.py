"""The components that follow a subject from write to verification: first pass and recovery."""

from typing import NamedTuple

from evalrunner.harness.events import Event
from evalrunner.harness.measures import Component, Rate, blend, finding
from evalrunner.harness.slices import Slice, Subject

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
    findings = [
        *finding("Writes never verified, left out", unverified, "Log verify.passed or verify.failed after each."),
        *finding(
            "First verifications that lack evidence", [t.verification for t in tries if not t.evidence], f"Log {link}."
        ),
        *_mistyped([outcome.verification for outcome in tries], "required_checks_passed"),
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
    findings = [
        *finding("Failed subjects that never recovered", unrecovered, f"A recovery is {chain}."),
        *finding("Subjects that failed again after recovering", rates["no_regression"].misses, "The fix did not hold."),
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


def _is_number(value: object) -> bool:
    return type(value) in (int, float)  # not isinstance: a bool is an int


def _mistyped(verifications: list[Event], flag: str) -> list[str]:
    """A shell hook easily logs "true" for true, which would otherwise lower a rate with no word of why."""

    def is_mistyped(event: Event) -> bool:
        value, retries = event.evidence_ref.get(flag), event.evidence_ref.get("retry_count")
        return not isinstance(value, bool | None) or not (retries is None or _is_number(retries))

    mistyped = [event for event in verifications if is_mistyped(event)]
    advice = f"Log {flag} as true or false and retry_count as a number, unquoted."
    return finding("Values of the wrong type, counted as misses", mistyped, advice)
