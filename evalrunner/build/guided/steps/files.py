"""Steps 2 and 3: cases from files, the most real first. They are redacted here, before anything is written."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from evalrunner.build.columns import spelled_like, used_columns
from evalrunner.build.formats import parsed_if_json
from evalrunner.build.guided.dialogue import Dialogue, existing, number_in, one_of, option, refusal
from evalrunner.build.guided.drafts import labels_among, with_ids, without_near_duplicates
from evalrunner.build.guided.progress import CASES
from evalrunner.build.guided.session import Session
from evalrunner.build.guided.sources import (
    USUAL_COLUMNS,
    Reading,
    about_people,
    column_names,
    drafts_of,
    guess_column,
    holds_transcripts,
    other_columns,
    sampled,
)
from evalrunner.build.redaction import LIMITS
from evalrunner.cases import Row, read_rows
from evalrunner.config.variants import CHAT_APPS
from evalrunner.english import count
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Json
from evalrunner.store.retention import BUILD_FILES, mark_retained

Table = tuple[str, Path, list[Row]]  # with its source

_SOURCES = {
    "production": ("production", "A file of production transcripts or logs (Enter: none)"),
    "tickets": ("ticket", "A file of tickets or bug reports (Enter: none)"),
    "written": ("written", "A file of cases that you wrote (Enter: none)"),
}
_ROLES = {"input": "inputs", "expected": "right answers", "output": "app's answers", "tags": "topics, to sample by"}
_NONE = "-"


def take_files(session: Session) -> None:
    talk = session.talk
    talk.heading(2, "Cases, the most real first")
    wanted = [name for role in _ROLES for name in (*(talk.given(role) or ()), *USUAL_COLUMNS[role])]

    def read(text: str) -> tuple[Path, list[Row]]:
        if not (rows := read_rows(path := existing(text), wanted=wanted)):
            raise refusal(f"{path} has no rows")
        return path, rows

    tables = [
        (source, path, rows)
        for flag, (source, question) in _SOURCES.items()
        for path, rows in talk.answers(flag, question, read)
    ]
    _refuse_unknown_columns(talk, tables)
    may_type = talk.can_ask or talk.given("case") or talk.given("no_action")
    if not tables and (session.progress.app["type"] == "recorded" or not may_type):
        raise refusal("there are no cases to build from", "give --production, --tickets, --written or --case")
    session.progress.labels, session.progress.delete_by = [], None
    if any(source != "written" for source, *_ in tables):
        _ask_about_privacy(session)
    if session.progress.delete_by:
        mark_retained(session.folder, BUILD_FILES)
    _redact_again(session)
    readings = [_reading(session, *table) for table in tables]
    for (*_, rows), reading in zip(tables, readings, strict=True):
        for row in rows:  # all of them, since one ticket may name the sender of another
            session.redactor.people.learn(about_people(row, reading))
    _redact_again(session)
    drafts = [
        draft
        for (_, path, rows), reading in zip(tables, readings, strict=True)
        for draft in _take(session, path, rows, reading)
    ]
    session.save_cases(with_ids(drafts))
    if tables:
        talk.say(session.redactor.report())


def _ask_about_privacy(session: Session) -> None:
    talk = session.talk
    talk.heading(3, "Retention and sensitive data")
    question = f'For how many days may copies of these records be kept in {session.folder}? A number, or "unlimited"'
    if (days := talk.answer("retention", question, parse=_days)) == 0:
        raise refusal("these records may not be kept, so nothing was taken", "write cases like them: --case, --written")
    if days:
        session.progress.delete_by = (date.today() + timedelta(days)).isoformat()
        talk.say(f"Delete {CASES} and this eval's runs by {session.progress.delete_by}. Git is told to ignore them.")
    session.require_earlier_patterns()
    if talk.can_ask and not talk.given("redact"):
        talk.say(
            f"Contact details, keys, card and account numbers, and the people in the columns are replaced. {LIMITS}"
        )
        talk.ask_many("A regular expression for more to replace (Enter: none)", session.redactor.add_pattern)


def _redact_again(session: Session) -> None:
    """The description and the claims were given before the patterns and the people were known."""
    progress = session.progress
    progress.about = session.redact(progress.about)
    if "claim" in progress.options:
        progress.options["claim"] = session.redact(progress.options["claim"])
    session.save()


def _days(text: str) -> int | None:
    return None if text.lower() == "unlimited" else number_in(0, 36_500)(text)


def _take(session: Session, path: Path, rows: list[Row], reading: Reading) -> list[Json]:
    talk, source = session.talk, reading.source
    usable = list(drafts_of(rows, reading))
    if not usable:
        lacking = "an input and an answer" if reading.app["type"] == "recorded" else "an input"
        raise InputError(Problem(str(path), f"no row has {lacking}", "name the columns with --input and --output"))
    labels = labels_among([draft["expected"] for draft in usable if draft["expected"] is not None])
    session.progress.labels = sorted({*session.progress.labels, *map(session.redactor.redact_label, labels)})
    distinct = without_near_duplicates(usable)
    size = talk.given("sample") or 100
    if len(distinct) > size and source != "written":
        size = talk.answer("sample", f"How many of the {len(distinct):,} to take?", "100", number_in(1, 10**8))
    chosen = distinct if source == "written" else sampled(distinct, size, reading.seed)
    roles = ", ".join(f"{role}: {column}" for role, column in reading.columns.items())
    skipped = f"{len(rows) - len(usable):,} incomplete, {count(len(usable) - len(distinct), 'near-duplicate')}"
    talk.say(f"Took {len(chosen):,} from {path.name} ({roles}; left out: {skipped})")
    how = "One of the" if len(chosen) == len(distinct) else f"In a stratified sample of {len(chosen):,} from"
    reason = f"{how} {len(distinct):,} {source} records in {path.name}"
    return [_redacted(session, _with_tag_and_reason(draft, reason, bool(labels)), bool(labels)) for draft in chosen]


def _redacted(session: Session, draft: Json, has_labels: bool) -> Json:
    row, label = draft.pop("row"), session.redactor.redact_label
    case: Json = session.redact(draft, row)
    case["tags"] = list(map(label, draft["tags"]))
    return case | {"expected": label(draft["expected"])} if has_labels and draft["expected"] else case


def _with_tag_and_reason(draft: Json, reason: str, has_labels: bool) -> Json:
    stratum = draft["expected"].strip() if has_labels and draft["expected"] else draft["source"]
    return draft | {"tags": draft["tags"] or [stratum], "reason": draft["reason"] or reason}


def _reading(session: Session, source: str, path: Path, rows: list[Row]) -> Reading:
    talk, app, names = session.talk, session.progress.app, column_names(rows)
    talk.say(f"\n{path}: {count(len(rows), 'row')}, with the columns {', '.join(names)}")
    roles = [role for role in _ROLES if role != "output" or app["type"] == "recorded"]
    columns = {role: column for role in roles if (column := _column(session, role, rows, source))}
    dropped = spelled_like(talk.given("drop"), names)
    others = other_columns(rows, columns, source)
    dropped += spelled_like(talk.given("drop"), others)
    dropped += _unused(session, source, rows, [name for name in others if name not in dropped])
    replay = talk.given("replay") or "next-reply"
    if app["type"] not in (*CHAT_APPS, "recorded") and holds_transcripts(rows, columns["input"]):
        question = "Does the app take a list of messages (next-reply), or only a text (opening)?"
        replay = talk.answer("replay", question, "opening", one_of(["next-reply", "opening"]))
    return Reading(source, columns, frozenset(dropped), app, replay, talk.given("seed") or 0)


def _unused(session: Session, source: str, rows: list[Row], columns: list[str]) -> list[str]:
    talk, options = session.talk, session.progress.options
    own_graders = [parsed_if_json(row.values.get("graders")) for row in rows] if source == "written" else []
    graders = [spec for specs in own_graders if isinstance(specs, list) for spec in specs if isinstance(spec, dict)]
    kept = session.wanted_columns(columns) + used_columns(columns, [], session.folder, graders)
    if unused := [name for name in columns if name not in kept]:
        how = "" if talk.can_ask else " (to keep one: --keep COLUMN)"
        talk.say(f"Columns left out, since nothing uses them{how}: {', '.join(unused)}")
        if talk.can_ask and source != "written":
            kept += (typed := talk.ask_many("A column to keep (Enter: none)", one_of(unused)))
            options |= {"keep": [*options.get("keep", ()), *typed]} if typed else {}
    if kept:
        talk.say(f"Columns kept, redacted: {', '.join(name for name in columns if name in kept)}")
    return [name for name in columns if name not in kept]


def _column(session: Session, role: str, rows: list[Row], source: str) -> str | None:
    talk, names, guess = session.talk, column_names(rows), guess_column(role, rows, source, session.progress.app)
    if named := spelled_like(talk.given(role), names):
        return named[0]
    if role != "input" and _NONE in (talk.given(role) or ()):
        return None
    guess = None if guess in spelled_like(talk.given("drop"), names) else guess
    question = f"Which column holds the {_ROLES[role]}{'' if role == 'input' else f' ({_NONE} for none)'}?"
    if talk.can_ask:
        choices = names if role == "input" else [*names, _NONE]
        guess = talk.ask(question, guess or (None if role == "input" else _NONE), one_of(choices))
    elif role == "input" and guess is None:
        raise InputError(Problem(rows[0].place, "no column looks like the input", "name it with --input"))
    return None if guess == _NONE else guess


def _column_fix(flag: str, wanted: str, names: Sequence[str]) -> str:
    remembered = f" (an earlier --{flag} holds until you give another, or --{flag} {_NONE})"
    return did_you_mean(wanted, names) + (remembered if flag in ("drop", "keep") else "")


def _refuse_unknown_columns(talk: Dialogue, tables: Sequence[Table]) -> None:
    names = [name for *_, rows in tables for name in (*column_names(rows), *other_columns(rows, {}, ""))]
    problems = [
        Problem(option(flag), f'no file has the column "{wanted}"', _column_fix(flag, wanted, names))
        for flag in (*_ROLES, "drop", "keep")
        for wanted in talk.given(flag) or ()
        if wanted != _NONE and not spelled_like([wanted], names)
    ]
    if problems:
        raise InputError(*problems)
