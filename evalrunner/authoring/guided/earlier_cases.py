"""The cases that a build has already, when its step 2 runs again.

Their files may be gone, so they are never dropped unless their own source is given again.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

from evalrunner.authoring.guided.drafts import default_id, with_ids
from evalrunner.authoring.guided.session import CASES, Session, checksum
from evalrunner.authoring.logged_data import spelled_like
from evalrunner.cases import SEED_COLUMN
from evalrunner.records import Json
from evalrunner.wording import count

SYNTHESIS = "synthesis"


def origin_of(source: str, path: Path) -> str:
    """A file's name may be a person's, so it is not stored."""
    return f"{source}-{checksum(path.name)}"


def cases_to_keep(session: Session, origins: Collection[str]) -> list[Json]:
    """All but those that --redo takes again from `origins`."""
    talk = session.talk
    if talk.given("add"):
        return session.cases()
    synthesises = talk.given("synthesise") and not session.helper.why_unavailable()
    again = [*origins, SYNTHESIS] if synthesises else origins
    replaced = {name for origin in again for name in session.progress.taken.get(origin, ())}
    return [case for case in session.cases() if case.get("id") not in replaced]


def redacted_case(session: Session, case: Json, row: Json | None, has_labels: bool) -> Json:
    label = session.redactor.redact_label
    redacted: Json = session.redact(case, row)
    redacted["tags"] = [label(str(tag)) for tag in case.get("tags", ())]
    is_label = has_labels and isinstance(case.get("expected"), str)
    return redacted | {"expected": label(case["expected"])} if is_label else redacted


def _hidden_again(session: Session, case: Json) -> Json:
    """Applies the current --redact and --drop. An id that hashes the old input could reveal it, so it is renewed."""
    columns = case.get("vars", {})
    dropped = spelled_like(session.talk.given("drop"), list(columns))
    case = case | {"vars": {name: value for name, value in columns.items() if name not in dropped}}
    if case.get("id") == default_id(case):
        del case["id"]
    return redacted_case(session, case, None, bool(session.progress.labels))


def save_with_earlier(session: Session, earlier: Sequence[Json], drafts: Sequence[tuple[str, Json]]) -> None:
    """`drafts` come with their origins. Of two cases with one input, --add keeps the old and --redo the new."""
    progress, before = session.progress, len(session.cases())
    kept = [(case.get("id"), _hidden_again(session, case)) for case in earlier]
    if session.talk.given("add"):
        known = {default_id(case) for _, case in kept}
        if repeated := sum(default_id(draft) in known for _, draft in drafts):
            session.talk.say(f"{repeated:,} not added, since {CASES} has the same input")
        drafts = [(origin, draft) for origin, draft in drafts if default_id(draft) not in known]
    else:
        new = {default_id(draft) for _, draft in drafts}
        kept = [(name, case) for name, case in kept if default_id(case) not in new]
    rows = with_ids([*(case for _, case in kept), *(draft for _, draft in drafts)])
    ids = {name: row["id"] for (name, _), row in zip(kept, rows, strict=False)}
    for columns in (row["vars"] for row in rows[: len(kept)] if SEED_COLUMN in row["vars"]):
        seed = columns[SEED_COLUMN]
        columns[SEED_COLUMN] = [ids.get(name, name) for name in seed] if isinstance(seed, list) else ids.get(seed, seed)
    # A synthesis that follows starts from nothing, and a later --redo replaces only what that one wrote.
    renewed = {SYNTHESIS, *(origin for origin, _ in drafts)}
    progress.taken = {
        origin: [ids[name] for name in names if name in ids]
        for origin, names in progress.taken.items()
        if origin not in renewed
    }
    for (origin, _), row in zip(drafts, rows[len(kept) :], strict=True):
        progress.taken.setdefault(origin, []).append(row["id"])
    session.save_cases(rows)
    if before:
        replaced = f", and replaced {before - len(kept):,} whose source was given again" if before > len(kept) else ""
        session.talk.say(f"Kept {count(len(kept), 'earlier case')} in {CASES}{replaced}")
