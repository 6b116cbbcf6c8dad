"""Step 4: drop near-duplicates, show the inputs, and wait."""

from collections import Counter
from collections.abc import Sequence

from evalrunner.build.guided.dialogue import Paused, number_in, refusal
from evalrunner.build.guided.drafts import NO_ACTION, without_near_duplicates
from evalrunner.build.guided.progress import CASES
from evalrunner.build.guided.session import Session
from evalrunner.build.transcripts import input_text
from evalrunner.english import count
from evalrunner.records import Json, as_text
from evalrunner.report.text import clip
from evalrunner.store import digest

_LONGEST = 400  # characters of an input or an answer


def approve_inputs(session: Session) -> None:
    talk, found = session.talk, session.cases()
    talk.heading(4, "The inputs")
    session.save_cases(cases := without_near_duplicates(found))
    for number, case in enumerate(cases, 1):
        talk.say(f"{number:>4}. {_line(case)}")
    mix = ", ".join(f"{amount:,} {source}" for source, amount in Counter(case.get("source") for case in cases).items())
    twins = f"; {count(len(found) - len(cases), 'more near-duplicate')} dropped" if len(found) > len(cases) else ""
    talk.say(f"\n{count(len(cases), 'case')} ({mix}){twins}")
    if not any(NO_ACTION in case.get("tags", ()) for case in cases):
        talk.say(f"None is tagged {NO_ACTION}. Without such cases, an app that always acts can score well.")
    waiting = f"The cases are in {session.folder / CASES}, and wait for approval. You may edit that file."
    if not talk.can_ask:
        session.progress.approved = None
        if not talk.agrees:
            raise Paused(waiting)
        return
    question = "Approve them? y; n to stop here; or the numbers to drop, approving the rest"
    if (dropped := talk.ask(question, parse=lambda text: _dropped(text, len(cases)))) is None:
        raise Paused(waiting)
    session.save_cases([case for number, case in enumerate(cases, 1) if number not in dropped])
    session.progress.approved = digest(session.cases())
    if partly := len(session.cases()) - len(approved_ids(session)):
        talk.say(f"{partly:,} were shown only in part, and stay unreviewed: `evalrunner review` shows them whole.")


def approved_ids(session: Session) -> list[str]:
    """Those that a person approved, saw in full, and has not changed since."""
    cases = session.cases()
    if session.progress.approved != digest(cases):
        return []
    return [str(case["id"]) for case in cases if "id" in case and _is_shown_in_full(case)]


def one_line(text: str) -> str:
    return clip(" ".join(text.split()), _LONGEST)


def _line(case: Json) -> str:
    mark = "[synthetic] " if case.get("source") == "synthetic" else ""
    expected = f"  ->  {one_line(as_text(case['expected']))}" if "expected" in case else ""
    return f"{mark}{one_line(input_text(case.get('input')))}{expected}"


def _is_shown_in_full(case: Json) -> bool:
    texts = [as_text(case.get(key)) for key in ("input", "expected")]
    has_more = "messages" in case.get("vars", {}) or not case.keys().isdisjoint(("turns", "state", "rubric", "graders"))
    is_whole = input_text(case.get("input")) == texts[0] and not has_more
    return is_whole and max(map(len, texts)) <= _LONGEST


def _dropped(text: str, total: int) -> Sequence[int] | None:
    if text.lower() in ("y", "yes", "n", "no"):
        return [] if text.lower().startswith("y") else None
    numbers = {number_in(1, total)(word) for word in text.replace(",", " ").split() or [text]}
    if len(numbers) == total:
        raise refusal("that would leave no case")
    return sorted(numbers)
