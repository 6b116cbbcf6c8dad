"""Steps 2 and 3: cases from files, the most real first. They are redacted here, before anything is written."""

from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path

from evalrunner.build.guided.dialogue import Dialogue, existing, number_in, one_of, option, refusal
from evalrunner.build.guided.drafts import labels_among, with_ids, without_near_duplicates
from evalrunner.build.guided.progress import CASES
from evalrunner.build.guided.session import Session
from evalrunner.build.guided.sources import (
    USUAL_COLUMNS,
    Reading,
    column_names,
    drafts_of,
    guess_column,
    holds_transcripts,
    sampled,
)
from evalrunner.build.redaction import LIMITS
from evalrunner.build.scaffolding import eval_name
from evalrunner.cases import Row, read_rows
from evalrunner.cases.rows import column_key
from evalrunner.config.variants import CHAT_APPS
from evalrunner.english import count
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Json
from evalrunner.run import REPORTS
from evalrunner.store import safe_name, write_file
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
    _redact_again(session)
    drafts = [draft for table in tables for draft in _take(session, *table)]
    if session.progress.delete_by:
        mark_retained(session.folder, BUILD_FILES)
        _keep_out_of_git(session.folder)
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
        talk.say(f"E-mail addresses, keys, and phone, card and account numbers are replaced. {LIMITS}")
        talk.ask_many("A regular expression for more to replace (Enter: none)", session.redactor.add_pattern)


def _redact_again(session: Session) -> None:
    """The description and the claims were given before the user was asked for patterns."""
    progress = session.progress
    progress.about = session.redact(progress.about)
    if "claim" in progress.options:
        progress.options["claim"] = session.redact(progress.options["claim"])
    session.save()


def _days(text: str) -> int | None:
    return None if text.lower() == "unlimited" else number_in(0, 36_500)(text)


def _keep_out_of_git(folder: Path) -> None:
    """What is committed cannot be deleted. Runs and review pages hold the cases too."""
    _ignore(REPORTS / safe_name(eval_name(folder)), ["*"])


def _ignore(folder: Path, patterns: Sequence[str]) -> None:
    path = folder / ".gitignore"
    rules = path.read_bytes().splitlines() if path.exists() else []
    if missing := [rule for rule in map(str.encode, patterns) if rule not in rules]:
        write_file(path, b"\n".join([*rules, *missing, b""]))


def _take(session: Session, source: str, path: Path, rows: list[Row]) -> list[Json]:
    talk, names = session.talk, column_names(rows)
    talk.say(f"\n{path}: {count(len(rows), 'row')}, with the columns {', '.join(names)}")
    reading = _reading(session, source, rows)
    usable = list(drafts_of(rows, reading))
    if not usable:
        lacking = "an input and an answer" if reading.app["type"] == "recorded" else "an input"
        raise InputError(Problem(str(path), f"no row has {lacking}", "name the columns with --input and --output"))
    labels = labels_among([draft["expected"] for draft in usable if draft["expected"] is not None])
    session.progress.labels = sorted({*session.progress.labels, *session.redact(labels)})
    distinct = without_near_duplicates(usable)
    size = talk.given("sample") or 100
    if len(distinct) > size and source != "written":
        size = talk.answer("sample", f"How many of the {len(distinct):,} to take?", "100", number_in(1, 10**8))
    chosen = distinct if source == "written" else sampled(distinct, size, reading.seed)
    roles = ", ".join(f"{role}: {column}" for role, column in reading.columns.items())
    skipped = f"{len(rows) - len(usable):,} incomplete, {count(len(usable) - len(distinct), 'near-duplicate')}"
    talk.say(f"Took {len(chosen):,} ({roles}; left out: {skipped})")
    how = "One of the" if len(chosen) == len(distinct) else f"In a stratified sample of {len(chosen):,} from"
    reason = f"{how} {len(distinct):,} {source} records in {path.name}"
    return [session.redact(_with_tag_and_reason(draft, reason, bool(labels))) for draft in chosen]


def _with_tag_and_reason(draft: Json, reason: str, has_labels: bool) -> Json:
    stratum = draft["expected"].strip() if has_labels and draft["expected"] else draft["source"]
    return draft | {"tags": draft["tags"] or [stratum], "reason": draft["reason"] or reason}


def _reading(session: Session, source: str, rows: list[Row]) -> Reading:
    talk, app, names = session.talk, session.progress.app, column_names(rows)
    roles = [role for role in _ROLES if role != "output" or app["type"] == "recorded"]
    columns = {role: column for role in roles if (column := _column(session, role, rows, source))}
    dropped = _named(talk.given("drop"), names)
    if source != "written":
        dropped += _ask_what_to_drop(session, [name for name in names if name not in (*columns.values(), *dropped)])
    replay = talk.given("replay") or "next-reply"
    if app["type"] not in (*CHAT_APPS, "recorded") and holds_transcripts(rows, columns["input"]):
        question = "Does the app take a list of messages (next-reply), or only a text (opening)?"
        replay = talk.answer("replay", question, "opening", one_of(["next-reply", "opening"]))
    return Reading(source, columns, frozenset(dropped), app, replay, talk.given("seed") or 0)


def _ask_what_to_drop(session: Session, columns: list[str]) -> list[str]:
    talk, options = session.talk, session.progress.options
    if not (columns and talk.can_ask):
        return []
    talk.say(f"These are kept too, redacted: {', '.join(columns)}")
    dropped = talk.ask_many("A column to leave out (Enter: none)", one_of(columns))
    if dropped:
        options["drop"] = [*options.get("drop", ()), *dropped]
    return dropped


def _column(session: Session, role: str, rows: list[Row], source: str) -> str | None:
    talk, names, guess = session.talk, column_names(rows), guess_column(role, rows, source, session.progress.app)
    if named := _named(talk.given(role), names):
        return named[0]
    if role != "input" and _NONE in (talk.given(role) or ()):
        return None
    guess = None if guess in _named(talk.given("drop"), names) else guess
    question = f"Which column holds the {_ROLES[role]}{'' if role == 'input' else f' ({_NONE} for none)'}?"
    if talk.can_ask:
        choices = names if role == "input" else [*names, _NONE]
        guess = talk.ask(question, guess or (None if role == "input" else _NONE), one_of(choices))
    elif role == "input" and guess is None:
        raise InputError(Problem(rows[0].place, "no column looks like the input", "name it with --input"))
    return None if guess == _NONE else guess


def _named(given: Sequence[str] | None, names: Sequence[str]) -> list[str]:
    """An option serves every file, so each file takes the names that it has."""
    return [name for wanted in given or () for name in names if column_key(name) == column_key(wanted)]


def _column_fix(flag: str, wanted: str, names: Sequence[str]) -> str:
    remembered = f" (an earlier --drop holds until you give another, or --drop {_NONE})"
    return did_you_mean(wanted, names) + (remembered if flag == "drop" else "")


def _refuse_unknown_columns(talk: Dialogue, tables: Sequence[Table]) -> None:
    names = [name for *_, rows in tables for name in column_names(rows)]
    problems = [
        Problem(option(flag), f'no file has the column "{wanted}"', _column_fix(flag, wanted, names))
        for flag in (*_ROLES, "drop")
        for wanted in talk.given(flag) or ()
        if wanted != _NONE and not _named([wanted], names)
    ]
    if problems:
        raise InputError(*problems)
