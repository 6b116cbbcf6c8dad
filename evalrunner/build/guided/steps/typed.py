"""Step 2, continued: cases that the user writes, among them some on which the app should not act."""

from dataclasses import dataclass
from difflib import get_close_matches

from evalrunner.build.guided.dialogue import refusal
from evalrunner.build.guided.drafts import NO_ACTION, shaped_like, with_ids
from evalrunner.build.guided.session import Session


@dataclass(frozen=True)
class _Kind:
    tag: str
    reason: str  # unless the user gives another
    invitation: str


_KINDS = {  # by option
    "case": _Kind(
        "written", "Written as an input that matters", "Write five to ten cases that matter, above all hard ones."
    ),
    "no_action": _Kind(
        NO_ACTION,
        "The app should not act on this",
        "Now some on which the app should not act: off topic, not allowed, or with nothing to do.",
    ),
}


def take_typed(session: Session) -> None:
    talk = session.talk
    if session.progress.app["type"] == "recorded":
        if any(map(talk.given, _KINDS)):
            raise refusal("a recorded app has no answer to a new case", "remove --case and --no-action")
        return
    for flag, kind in _KINDS.items():
        for text, expected in talk.given(flag) or ():
            _add(session, text, expected, kind.tag, kind.reason)
        if talk.can_ask and not talk.given(flag):
            talk.say(f"\n{kind.invitation}")
            while text := talk.ask("Input (Enter: no more)", ""):
                _add(session, text, _ask_expected(session), kind.tag, talk.ask("  Why it belongs", kind.reason))
    if not session.cases():
        raise refusal("there are no cases to build from", "write some, or start again with --redo cases")


def _ask_expected(session: Session) -> str:
    """Where the other cases have an answer, one without would need a judge."""
    labels, cases = session.progress.labels, session.cases()
    is_needed = bool(cases) and all("expected" in case for case in cases)
    talk = session.talk
    expected: str = talk.ask("  The right answer") if is_needed else talk.ask("  The right answer (Enter: none)", "")
    if labels and expected and expected not in labels:
        similar = "".join(f', though "{label}" is' for label in get_close_matches(expected, labels, n=1, cutoff=0.8))
        return str(talk.ask(f"  That is not a label yet{similar}. The right answer", expected))
    return expected


def _add(session: Session, text: str, expected: str, tag: str, reason: str) -> None:
    """Each is saved at once, so that Ctrl-C loses nothing that was typed."""
    if not text.strip():
        raise refusal("a case has an empty input")
    cases = session.cases()
    draft = {"input": shaped_like(cases, text), "expected": expected or None, "tags": [tag], "source": "written"}
    session.save_cases(with_ids([session.redact(draft | {"reason": reason})], cases))
