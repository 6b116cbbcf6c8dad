"""The components that follow a subject from write to verification, and the harness's stability across agents."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import dropwhile
from typing import NamedTuple

from evalrunner.harness.components import BLANK, Component, Rate, blend, finding, partition
from evalrunner.harness.events import GUARDS, Event, Slice, Subject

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
