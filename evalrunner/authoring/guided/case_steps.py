"""Steps 2 to 4: collect cases from files and from the user, drop near-duplicates, and ask for approval.

The most realistic sources come first. Cases from files are redacted before anything is written or sent.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from difflib import get_close_matches
from math import ceil
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.authoring.guided.drafts import (
    NO_ACTION,
    USUAL_COLUMNS,
    SourceOptions,
    about_people,
    cases_to_keep,
    column_names,
    drafts_of,
    facts_of,
    guess_column,
    holds_transcripts,
    labels_among,
    origin_of,
    other_columns,
    redacted_case,
    sampled,
    save_with_earlier,
    shaped_like,
    with_ids,
    without_near_duplicates,
)
from evalrunner.authoring.guided.earlier_files import redact_earlier_files
from evalrunner.authoring.guided.session import (
    CASES,
    Dialogue,
    Paused,
    Session,
    checksum,
    existing,
    number_in,
    one_of,
    option,
    refusal,
)
from evalrunner.authoring.logged_data import input_text, spelled_like, used_columns
from evalrunner.authoring.redaction import LIMITS
from evalrunner.cases import Row, is_conversation, json_in
from evalrunner.cases.cells import holder, holds, is_path, lists_of_objects, nested, with_nested
from evalrunner.cases.files import FileOptions, is_otlp, scan_rows, sound_rows
from evalrunner.cases.rows import column_key
from evalrunner.cases.traces import TRACE_COLUMNS
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Json, as_text
from evalrunner.report.text import clip
from evalrunner.store import digest
from evalrunner.store.retention import BUILD_FILES, mark_retained
from evalrunner.user_json import json_path
from evalrunner.wording import count

Table = tuple[str, Path, list[Row]]  # with its source

_SOURCES = {
    "production": ("production", "A file of production transcripts or logs (Enter: none)"),
    "tickets": ("ticket", "A file of tickets or bug reports (Enter: none)"),
    "written": ("written", "A file of cases that you wrote (Enter: none)"),
}
_ROLES = {"input": "inputs", "expected": "right answers", "output": "app's answers", "tags": "topics, to sample by"}
_NONE = "-"


def _rows(talk: Dialogue, path: Path, wanted: list[str]) -> list[Row]:
    """With traces put together, and a column for each JSON path that an option names."""
    paths = list(filter(None, map(nested, wanted)))
    for given in filter(None, [talk.given("rows"), *(one.inside for one in paths)]):
        try:
            json_path({}, given)
        except ValueError as error:
            raise refusal(str(error), "write it like $.inputs.question") from error
    options = FileOptions(header=talk.given("header") or (), rows=talk.given("rows"), encoding=talk.given("encoding"))
    for name, cause, fix in options.misfits([]):
        raise InputError(Problem(option(name), cause, fix))
    first = next(scan_rows([path], replace(options, rows=options.path)), None)
    is_traces = isinstance(first, Row) and is_otlp(first)
    options = replace(options, format="otel" if is_traces else None)
    found = list(scan_rows([path], options, [*wanted, *(one.column for one in paths)]))
    if not (rows := sound_rows(found, lambda note: talk.say(str(note)))):
        raise refusal(f"{path} has no rows")
    if len(rows) == 1 and not is_traces and set(map(column_key, wanted)).isdisjoint(map(column_key, rows[0].values)):
        for where, items in lists_of_objects(rows[0].values):
            if not (is_conversation(items) or paths):
                raise InputError(Problem(rows[0].place, f"the list of rows is under {where}", f"give --rows '{where}'"))
    return [with_nested(row, paths) for row in rows] if paths else rows


def take_files(session: Session) -> None:
    talk = session.talk
    talk.heading(2, "Cases, starting with real data")
    wanted = [name for role in _ROLES for name in (*(talk.given(role) or ()), *USUAL_COLUMNS[role])]

    def read(text: str) -> tuple[Path, list[Row]]:
        return (path := existing(text)), _rows(talk, path, wanted)

    tables = [
        (source, path, rows)
        for flag, (source, question) in _SOURCES.items()
        for path, rows in talk.answers(flag, question, read)
    ]
    earlier = cases_to_keep(session, [origin_of(source, path) for source, path, _ in tables])
    _refuse_unknown_columns(session, tables, earlier)
    may_type = talk.can_ask or any(map(talk.given, ("case", "no_action", "docs")))
    if not (tables or earlier) and (session.progress.app["type"] == "recorded" or not may_type):
        raise refusal("there are no cases to build from", "give --production, --tickets, --written, --case or --docs")
    session.redactor.skip_markers_in(earlier)
    if not earlier:
        session.progress.labels, session.progress.delete_by = [], None
    if any(source != "written" for source, *_ in tables):
        _ask_about_privacy(session)
    if session.progress.delete_by:
        mark_retained(session.folder, BUILD_FILES)
    _redact_again(session)
    all_options = [_source_options(session, *table) for table in tables]
    for (*_, rows), options in zip(tables, all_options, strict=True):
        for row in rows:  # all of them, since one ticket may name the sender of another
            session.redactor.people.learn(about_people(row, options))
    session.redactor.people.save(session.folder)
    _redact_again(session)
    drafts = [
        (origin_of(source, path), draft)
        for (source, path, rows), options in zip(tables, all_options, strict=True)
        for draft in _take(session, path, rows, options)
    ]
    before = session.cases()
    save_with_earlier(session, earlier, drafts)
    redact_earlier_files(session, before)
    if tables:
        talk.say(session.redactor.report())


def _ask_about_privacy(session: Session) -> None:
    talk = session.talk
    talk.heading(3, "Retention and sensitive data")
    question = f'For how many days may copies of these records be kept in {session.folder}? A number, or "unlimited"'
    if (days := talk.answer("retention", question, parse=_days)) == 0:
        raise refusal("these records may not be kept, so nothing was taken", "write cases like them: --case, --written")
    if days:
        day = (date.today() + timedelta(days)).isoformat()
        session.progress.delete_by = min(day, session.progress.delete_by or day)  # earlier cases get no more time
        talk.say(f"Delete {CASES} and this eval's runs by {session.progress.delete_by}. Git is told to ignore them.")
    session.require_earlier_patterns()
    if talk.can_ask and not talk.given("redact"):
        talk.say(
            f"Contact details, keys, card and account numbers, and the people in the columns are replaced. {LIMITS}"
        )
        talk.ask_many("A regular expression for more to replace (Enter: none)", session.redactor.add_pattern)


def _redact_again(session: Session) -> None:
    """The description, the labels and the claims were given before the patterns and the people were known."""
    progress = session.progress
    progress.about = session.redact(progress.about)
    progress.labels = sorted(set(map(session.redactor.redact_label, progress.labels)))
    if "claim" in progress.options:
        progress.options["claim"] = session.redact(progress.options["claim"])
    session.save()


def _days(text: str) -> int | None:
    return None if text.lower() == "unlimited" else number_in(0, 36_500)(text)


def _take(session: Session, path: Path, rows: list[Row], options: SourceOptions) -> list[Json]:
    talk, source = session.talk, options.source
    usable = list(drafts_of(rows, options))
    if not usable:
        lacking = "an input and an answer" if options.app["type"] == "recorded" else "an input"
        raise InputError(Problem(str(path), f"no row has {lacking}", "name the columns with --input and --output"))
    labels = labels_among([draft["expected"] for draft in usable if draft["expected"] is not None])
    session.progress.labels = sorted({*session.progress.labels, *map(session.redactor.redact_label, labels)})
    distinct = without_near_duplicates(usable)
    size = talk.given("sample") or 100
    if len(distinct) > size and source != "written":
        size = talk.answer("sample", f"How many of the {len(distinct):,} to take?", "100", number_in(1, 10**8))
    chosen = distinct if source == "written" else sampled(distinct, size, options.seed)
    roles = ", ".join(f"{role}: {column}" for role, column in options.columns.items())
    skipped = f"{len(rows) - len(usable):,} incomplete, {count(len(usable) - len(distinct), 'near-duplicate')}"
    talk.say(f"Took {len(chosen):,} from {path.name} ({roles}; left out: {skipped})")
    how = "One of the" if len(chosen) == len(distinct) else f"In a stratified sample of {len(chosen):,} from"
    reason = f"{how} {len(distinct):,} {source} records in {path.name}"
    drafts = [_with_tag_and_reason(draft, reason, bool(labels)) for draft in chosen]
    return [redacted_case(session, draft, draft.pop("row"), bool(labels)) for draft in drafts]


def _with_tag_and_reason(draft: Json, reason: str, has_labels: bool) -> Json:
    stratum = draft["expected"].strip() if has_labels and draft["expected"] else draft["source"]
    return draft | {"tags": draft["tags"] or [stratum], "reason": draft["reason"] or reason}


def _source_options(session: Session, source: str, path: Path, rows: list[Row]) -> SourceOptions:
    talk, app, names = session.talk, session.progress.app, column_names(rows)
    talk.say(f"\n{path}: {count(len(rows), 'row')}, with the columns {', '.join(names)}")
    roles = [role for role in _ROLES if role != "output" or app["type"] == "recorded"]
    columns = {role: column for role in roles if (column := _column(session, role, rows, source))}
    if holds(columns["input"], columns.get("expected", "")):
        cause = f"{columns['input']} holds the right answer too, which the app must not get"
        raise InputError(Problem(option("input"), cause, "give the path of the part that it needs"))
    is_traces = tuple(name for name in names if not is_path(name)) == TRACE_COLUMNS
    dropped = spelled_like(talk.given("drop"), names) + list(filter(is_path, names))
    dropped += ["input", "output", "messages", "error"] if is_traces else []
    if (answers := nested(columns.get("expected", ""))) and (column := holder(answers, names)):
        dropped.append(column)
    others = other_columns(rows, columns, source)
    dropped += spelled_like(talk.given("drop"), others)
    dropped += _unused(session, source, rows, [name for name in others if name not in dropped])
    replay = talk.given("replay") or "next-reply"
    has_transcripts = is_traces or holds_transcripts(rows, columns["input"])
    if not (options_of(app).is_model or options_of(app).is_recording) and has_transcripts:
        question = "Does the app take a list of messages (next-reply), or only a text (opening)?"
        replay = talk.answer("replay", question, "opening", one_of(["next-reply", "opening"]))
    if is_traces and (replay == "next-reply" or options_of(app).is_recording) and not talk.given("input"):
        columns["input"] = "messages"  # it also has the system prompt and the tool calls
    return SourceOptions(source, columns, frozenset(dropped), app, replay, talk.given("seed") or 0)


def _unused(session: Session, source: str, rows: list[Row], columns: list[str]) -> list[str]:
    talk, options = session.talk, session.progress.options
    own_graders = [json_in(row.values.get("graders")) for row in rows] if source == "written" else []
    graders = [spec for specs in own_graders if isinstance(specs, list) for spec in specs if isinstance(spec, dict)]
    kept = session.wanted_columns(columns) + used_columns(columns, [], session.folder, graders)
    marks = ["source"] if any(row.values.get("source") == "synthetic" for row in rows) else []  # read, though no `vars`
    if unused := [name for name in columns if name not in (*kept, *marks)]:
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
        fix = "name it with --input; if the table has no header row, give its column names with --header"
        raise InputError(Problem(rows[0].place, "no column looks like the input", fix))
    return None if guess == _NONE else guess


def _column_fix(flag: str, wanted: str, names: Sequence[str]) -> str:
    remembered = f" (an earlier --{flag} holds until you give another, or --{flag} {_NONE})"
    return did_you_mean(wanted, names) + (remembered if flag in ("drop", "keep") else "")


def _refuse_unknown_columns(session: Session, tables: Sequence[Table], earlier: Sequence[Json]) -> None:
    talk = session.talk
    names = [name for *_, rows in tables for name in (*column_names(rows), *other_columns(rows, {}, ""))]
    names += {name: None for case in earlier for name in case.get("vars", {})}
    problems = [
        Problem(option(flag), f'no file has the column "{wanted}"', _column_fix(flag, wanted, names))
        for flag in (*_ROLES, "drop", "keep")
        if not (earlier and session.progress.used.get(flag) == checksum(talk.given(flag)))  # it was for their files
        for wanted in talk.given(flag) or ()
        if wanted != _NONE and not spelled_like([wanted], names)
    ]
    if problems:
        raise InputError(*problems)


@dataclass(frozen=True)
class _TypedCases:
    tag: str
    reason: str  # unless the user gives another
    invitation: str


_KINDS = {  # by option
    "case": _TypedCases(
        "written", "Written as an input that matters", "Write five to ten cases that matter, especially hard ones."
    ),
    "no_action": _TypedCases(
        NO_ACTION,
        "The app should not act on this",
        "Now write some cases in which the app should not act: off topic, not allowed, or with nothing to do.",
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
    may_synthesise = talk.given("docs") or (talk.can_ask and not session.helper.why_unavailable())
    if not (session.cases() or may_synthesise):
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
    draft = session.redact(draft | {"reason": reason})
    others = [case for case in cases if (case.get("source"), case.get("input")) != ("written", draft["input"])]
    session.save_cases(with_ids([draft], others))


_EXAMPLES = 10
_LONGEST = 400  # characters of an input or an answer


def approve_inputs(session: Session) -> None:
    talk, found = session.talk, session.cases()
    talk.heading(4, "The inputs")
    session.save_cases(cases := without_near_duplicates(found))
    step = 1 if talk.can_ask else ceil(len(cases) / _EXAMPLES)  # only a person at a terminal approves from this list
    for number, case in list(enumerate(cases, 1))[::step]:
        talk.say(f"{number:>4}. {_line(case)}")
    if step > 1:
        talk.say("These are examples. `evalrunner review` shows every case.")
    mix = ", ".join(f"{amount:,} {source}" for source, amount in Counter(case.get("source") for case in cases).items())
    twins = f"; {count(len(found) - len(cases), 'more near-duplicate')} dropped" if len(found) > len(cases) else ""
    talk.say(f"\n{count(len(cases), 'case')} ({mix}){twins}")
    is_classifier = session.progress.labels or labels_among([case.get("expected") for case in cases])
    if not (is_classifier or any(NO_ACTION in case.get("tags", ()) for case in cases)):
        talk.say(f"None is tagged {NO_ACTION}. Without such cases, an app that always acts can score well.")
    waiting = f"The cases are in {session.folder / CASES}, and wait for approval. You may edit that file."
    if not talk.can_ask:
        session.progress.approved = None
        if not talk.agrees:
            raise Paused(waiting)
        return
    question = "Approve them? Type y, n to stop here, or the numbers of cases to drop (the rest are approved)"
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
    facts = "".join(f"\n        - {one_line(fact)}" for fact in facts_of(case))
    return f"{mark}{one_line(input_text(case.get('input')))}{expected}{facts}"


def _is_shown_in_full(case: Json) -> bool:
    texts = [as_text(case.get(key)) for key in ("input", "expected")] + facts_of(case)
    unshown = ("turns", "state", "graders", *(() if facts_of(case) else ("rubric",)))
    has_more = "messages" in case.get("vars", {}) or not case.keys().isdisjoint(unshown)
    is_whole = input_text(case.get("input")) == texts[0] and not has_more
    return is_whole and max(map(len, texts)) <= _LONGEST


def _dropped(text: str, total: int) -> Sequence[int] | None:
    if text.lower() in ("y", "yes", "n", "no"):
        return [] if text.lower().startswith("y") else None
    numbers = {number_in(1, total)(word) for word in text.replace(",", " ").split() or [text]}
    if len(numbers) == total:
        raise refusal("that would leave no case")
    return sorted(numbers)
