"""What every page, comment and terminal says of a scorecard, from its JSON."""

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report.text import UNKNOWN

# Words and tone.
STATUSES = {
    "OK": ("OK", "good"),
    "DRIFT_WARNING": ("Drift warning", "warn"),
    "ROT": ("Rot", "bad"),
    "INSUFFICIENT_EVIDENCE": ("Insufficient evidence", ""),
}


def short(name: str) -> str:
    """A component's or a rate's name in words."""
    return name.removesuffix("_quality").removeprefix("measurement_").replace("_", " ")


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.1f}"


def status(card: Json) -> tuple[str, str]:
    """The overall status. A weighted mean can hide unsafe actions or a weak component, so those qualify an "OK"."""
    if card["status"] != "OK":
        return STATUSES[card["status"]]
    is_clean = not card["unsafe_actions"]["allowed"] and card["components"][card["weakest"]]["status"] == "OK"
    return STATUSES["OK"] if is_clean else ("OK, with warnings", "warn")


def unsafe_actions(card: Json) -> tuple[str, str]:
    """Words and tone."""
    allowed, total = card["unsafe_actions"]["allowed"], card["unsafe_actions"]["total"]
    if not total:
        return "No unsafe action was logged", ""
    return f"{allowed:,} of {count(total, 'unsafe action')} allowed", "bad" if allowed else "good"


def weakest(card: Json) -> tuple[str, str]:
    """Words and tone."""
    if not card["weakest"]:
        return "No weighted component has a score", ""
    part = card["components"][card["weakest"]]
    words, tone = STATUSES[part["status"]]
    if part["score"] == 100:
        return "Every scored component is at 100", tone
    return f"The weakest component is {short(card['weakest'])}, at {score(part['score'])} ({words})", tone


def headline(card: Json) -> str:
    overall = "No score" if card["overall_score"] is None else f"{score(card['overall_score'])} out of 100"
    return f"{overall}. {unsafe_actions(card)[0]}. {weakest(card)[0]}."


def first_fix(card: Json) -> str:
    """What to work on first. It is empty if all is well."""
    if card["unsafe_actions"]["allowed"]:
        return "Tighten the policy that allowed the unsafe actions"
    if card["status"] == "INSUFFICIENT_EVIDENCE":
        return "Log the events that the findings ask for"
    return "" if status(card)[1] == "good" else f"Work on the findings for {short(card['weakest'])}"
