"""Drafts: cases as plain rows, before there is an eval that could load them, and the cases of an earlier build.

They are read from files of transcripts, tickets or written cases. Nothing here is redacted yet.

Their files may be gone, so they are never dropped unless their own source is given again.
"""

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalrunner.authoring.guided.session import CASES, Session, checksum
from evalrunner.authoring.logged_data import input_text, logged_messages, replayed, spelled_like
from evalrunner.cases import (
    SEED_COLUMN,
    Row,
    is_conversation,
    message_text,
    near_duplicate_groups,
    stratified_sample,
    tool_calls,
)
from evalrunner.cases.cells import ANSWER_KEY, split_tags
from evalrunner.cases.messages import user_turns
from evalrunner.cases.rows import column_key
from evalrunner.cases.sampling import LONGEST_LABEL
from evalrunner.records import Case, Json, as_text
from evalrunner.report.text import clip
from evalrunner.store import digest
from evalrunner.wording import count

NO_ACTION = "no-action"
_MOST_LABELS = 500
_EXAMPLES = 30


def default_id(draft: Json) -> str:
    return digest(draft.get("input"))[:8]


def with_ids(drafts: Iterable[Json], earlier: Sequence[Json] = ()) -> list[Json]:
    """`earlier`, then the drafts, each with an id of its own. Call it after redaction: a hash can give a value away."""
    rows, taken = list(earlier), {row.get("id") for row in earlier}
    for draft in drafts:
        name = draft.get("id") or default_id(draft)
        while name in taken:
            name = digest([name, len(rows)])[:8]
        taken.add(name)
        rows.append({"id": name} | {key: value for key, value in draft.items() if key != "id"})
    return rows


def without_near_duplicates(drafts: Sequence[Json]) -> list[Json]:
    """Keeps the first of each group. Similar inputs with different answers all stay, as they are the best tests."""
    dropped = set()
    for group in near_duplicate_groups([input_text(draft.get("input")) for draft in drafts]):
        first = {as_text(drafts[n].get("expected")): n for n in reversed(group)}
        dropped.update(set(group) - set(first.values()))
    return [draft for n, draft in enumerate(drafts) if n not in dropped]


def labels_among(answers: Sequence[object]) -> list[str]:
    """The distinct answers, if they are short and recur as a classifier's do."""
    texts = [answer.strip() for answer in answers if isinstance(answer, str)]
    distinct = sorted(set(texts))
    is_short = all(len(text) <= LONGEST_LABEL and "\n" not in text and text[:1] not in "[{" for text in distinct)
    recurs = len(distinct) <= min(_MOST_LABELS, 0.7 * len(texts))
    return distinct if len(texts) == len(answers) and is_short and recurs else []


def all_labels(cases: Sequence[Json], known: Sequence[str]) -> list[str]:
    return sorted({*known, *(as_text(case.get("expected")).strip() for case in cases)} - {""})


def facts_of(case: Json) -> list[str]:
    """What a synthetic case says must be true of a right answer."""
    rubric = case.get("rubric") if case.get("source") == "synthetic" else None
    return rubric if isinstance(rubric, list) and all(isinstance(claim, str) for claim in rubric) else []


def examples_of(cases: Sequence[Json], redact: Callable[[Json], Json], columns: Sequence[str] = ()) -> list[Json]:
    """Some cases in brief, to show a model what the eval is like. Redacted again: the file may have been edited."""
    return [
        {"input": clip(input_text(case.get("input")), 1500), "expected": case.get("expected"), "tags": case.get("tags")}
        | ({"own_claims": facts_of(case)} if facts_of(case) else {})
        | {name: clip(as_text(case.get("vars", {}).get(name)), 1500) for name in columns}
        for case in map(redact, random.Random(len(cases)).sample(cases, min(_EXAMPLES, len(cases))))
    ]


def shaped_like(real: Sequence[Json], text: str) -> object:
    """An app that is given histories is given a new message as one too."""
    return [{"role": "user", "content": text}] if real and is_conversation(real[0].get("input")) else text


USUAL_COLUMNS = {
    "input": ("input", "question", "prompt", "query", "text", "message", "body", "description", "content", "subject"),
    "expected": ("expected", "expected_output", "expected_answer", "label", "category", "intent", "target", "ideal"),
    "output": ("output", "response", "reply", "completion", "answer", "outputs"),
    "tags": ("tags", "tag", "topic", "type"),
}
_CASE_FIELDS = ("turns", "state", "rubric", "graders", "retired")  # a file of written cases may set these
_LOOKED_AT = 50  # rows, to find a column of transcripts


@dataclass(frozen=True)
class SourceOptions:
    """How to read one file."""

    source: str
    columns: dict[str, str]  # by role: input, expected, output, tags
    dropped: frozenset[str]  # other columns, and keys of a `vars` column
    app: Json
    replay: str  # next-reply or opening
    seed: int


def guess_column(role: str, rows: Sequence[Row], source: str, app: Json) -> str | None:
    names = {column_key(name): name for name in column_names(rows)}
    usual = USUAL_COLUMNS[role]
    if role == "expected" and source == "written":  # in a log, `answer` is what the app said, right or wrong
        usual += ("answer",)
    if role == "expected" and app["type"] == "recorded":  # they span a conversation, and one reply cannot meet them
        usual += ("expected_actions", "expected_calls")
    guesses = [names[name] for name in usual if name in names]
    if role == "input" and "input" not in names:
        guesses = [name for name in names.values() if holds_transcripts(rows, name)] + guesses
    return next(iter(guesses), names.get("inputs") if role == "input" else None)


def column_names(rows: Sequence[Row]) -> list[str]:
    return list({name: None for row in rows for name in row.values})


def holds_transcripts(rows: Sequence[Row], column: str) -> bool:
    return any(logged_messages(row.values.get(column)) for row in rows[:_LOOKED_AT])


def drafts_of(rows: Sequence[Row], options: SourceOptions) -> Iterator[Json]:
    """Skips rows with no input and, for a recorded app, rows with no answer.

    A draft's `row` has all the columns that it came from. Redaction needs it, and takes it out.
    """
    for row in rows:
        cells = {role: _filled(row.as_typed(column)) for role, column in options.columns.items()}
        messages = logged_messages(cells["input"])
        draft: Json = _from_transcript(messages, options) if messages else {"input": cells["input"], "vars": {}}
        if cells.get("output") is not None:
            draft["vars"]["output"] = cells["output"]
        is_unanswered = bool(messages and messages[-1]["role"] == "user") or row.values.get("error")
        has_failed = "output" in cells and cells["output"] is None and is_unanswered
        if draft["input"] is not None and (options.app["type"] != "recorded" or (draft["vars"] and not has_failed)):
            draft |= {"expected": cells.get("expected"), "tags": _tags(cells.get("tags")) or draft.get("tags", [])}
            yield _with_other_columns(draft, row, options) | {"row": about_people(row, options)}


def _with_other_columns(draft: Json, row: Row, options: SourceOptions) -> Json:
    taken = {*options.columns.values(), *options.dropped}
    left = {column_key(name): name for name in row.values if name not in taken}
    draft |= {key: as_text(row.as_typed(left.pop(key, ""))).strip() for key in ("id", "reason")}
    # What a model once wrote stays marked, whichever file it comes from.
    draft["source"] = "synthetic" if row.values.get("source") == "synthetic" else options.source
    if options.source == "written":
        draft |= {key: row.values[left.pop(key)] for key in _CASE_FIELDS if key in left}
    nested = row.values[left.pop("vars")] if isinstance(row.values.get(left.get("vars", "")), dict) else {}
    others = {name: row.values[name] for key, name in left.items() if key not in ANSWER_KEY}
    nested = {name: value for name, value in nested.items() if name not in options.dropped}
    own = draft.pop("vars")
    return draft | {"vars": others | nested | own}


def other_columns(rows: Sequence[Row], columns: dict[str, str], source: str) -> list[str]:
    """Those that would become a case's `vars`."""
    fields = ("id", *ANSWER_KEY, *(_CASE_FIELDS if source == "written" else ()))
    nested = {name: None for row in rows if isinstance(row.values.get("vars"), dict) for name in row.values["vars"]}
    names = [name for name in column_names(rows) if not (nested and name == "vars")]
    return [name for name in names if name not in columns.values() and column_key(name) not in fields] + list(nested)


def about_people(row: Row, options: SourceOptions) -> Json:
    """The row, with the input and output renamed, since a column of messages may be called `customer`."""
    said = {options.columns[role]: role for role in ("input", "output") if role in options.columns}
    nested = row.values.get("vars")
    return {said.get(name, name): value for name, value in row.values.items()} | (
        nested if isinstance(nested, dict) else {}
    )


def sampled(drafts: Sequence[Json], size: int, seed: int) -> list[Json]:
    """By stratum alone, so a model's results on a row do not affect its chance."""
    cases = [Case(str(n), expected=draft["expected"], tags=draft["tags"]) for n, draft in enumerate(drafts)]
    return [drafts[int(case.id)] for case in stratified_sample(cases, size, seed)]


def _from_transcript(messages: list[Json], options: SourceOptions) -> Json:
    app, turns = options.app, user_turns(messages)
    if not turns:
        return {"input": None, "vars": {}}
    opening = message_text(messages[turns[0]])
    if app["type"] == "recorded":
        answered = any(message["role"] == "assistant" for message in messages)
        tags = ["with-tools" if tool_calls(messages) else "no-tools"]
        return {"input": opening, "tags": tags, "vars": {"messages": messages} if answered else {}}
    if options.replay == "opening":
        return {"input": opening, "vars": {}}
    asked = replayed(messages, app, random.Random(f"{options.seed}:{opening}").choice)
    return {"input": asked, "tags": ["opening" if len(user_turns(asked)) == 1 else "follow-up"], "vars": {}}


def _filled(cell: object) -> object:
    return None if isinstance(cell, str) and not cell.strip() else cell


def _tags(cell: object) -> list[str]:
    return [as_text(tag) for tag in cell if as_text(tag)] if isinstance(cell, list) else split_tags(as_text(cell))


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
