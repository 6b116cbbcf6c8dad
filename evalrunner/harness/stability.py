"""Whether the harness behaves the same under different agents."""

from collections import defaultdict
from collections.abc import Iterable

from evalrunner.harness.components import BLANK
from evalrunner.harness.events import Event
from evalrunner.harness.measures import Rate, partition
from evalrunner.harness.slices import GUARDS, Slice, Subject
from evalrunner.harness.verification import FAILED, PASSED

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
