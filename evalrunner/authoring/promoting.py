"""A run's failures become cases of an eval."""

import json
from collections.abc import Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from evalrunner.analysis.results import known_variant
from evalrunner.apps import options_of
from evalrunner.authoring.case_edits import entry_of
from evalrunner.authoring.files import case_lines, changing
from evalrunner.authoring.guided.session import build_behind, checksum
from evalrunner.authoring.known_people import known_people
from evalrunner.authoring.logged_data import logged_messages, replayed, spelled_like, used_columns
from evalrunner.authoring.redaction import Redactor, with_safe_id, without_marker_numbers
from evalrunner.cases import is_conversation, message_text
from evalrunner.cases.messages import user_turns
from evalrunner.config import Eval, load_eval
from evalrunner.documents import read_yaml
from evalrunner.documents.editing import with_case_entry, with_value
from evalrunner.documents.layers import INHERITED
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case, Json, Trial
from evalrunner.running.schedule import for_repeat
from evalrunner.store import StoredRun, digest
from evalrunner.store.retention import as_pattern, is_retained, mark_retained
from evalrunner.wording import count

Failure = tuple[Case, Trial]


class Promoted(NamedTuple):
    added: int  # those that were new to the eval
    file: Path
    left_out: list[str]  # columns
    is_retained: bool
    cut_short: int  # conversations that lost the turn that failed


def failures_of(run: StoredRun, ids: Sequence[str], variant: str | None) -> list[Failure]:
    """The first wrong answer to each case. An error is not one."""
    variants = list(run.variants_by_id)
    variants = [known_variant(variant, variants, "--variant")] if variant else variants
    failures = {}
    for case in run.cases:
        trials = (trial for name in variants for trial in run.trials_of(name, case))
        if wrong := next((t for t in trials if t and t.status == "graded" and not t.passed), None):
            failures[case.id] = for_repeat(case, wrong.repeat), wrong
    if others := [name for name in ids if name not in failures]:
        fix = did_you_mean(others[0], failures)
        raise InputError(Problem("--case", f'"{others[0]}" is not among the failures of {run.folder}', fix))
    return [failures[name] for name in dict.fromkeys(ids) or failures]


def redactor_for(eval_file: Path, patterns: Sequence[str], regions: Sequence[str]) -> Redactor:
    """Hides at least what the eval's build was told to hide."""
    build = build_behind(eval_file)
    if missing := set(build.patterns) - set(map(checksum, patterns)):
        cause = f"{eval_file} was built with {count(len(missing), 'more pattern')} to hide, and patterns are not stored"
        raise InputError(Problem("--redact", cause, "give each --redact of the build again"))
    return Redactor(patterns, [*build.options.get("region", ()), *regions], known_people(eval_file.parent))


def promote_cases(
    run: StoredRun,
    failures: Sequence[Failure],
    eval_file: Path,
    expected: str | None,
    keep: Sequence[str],
    redactor: Redactor,
    *,
    replay: str | None = None,
    retention: int | None = None,
) -> Promoted:
    """`replay` and `retention`, in days, mean what they do for `build`."""
    target = load_eval(eval_file)
    present = [*target.cases, *target.retired]
    ids, inputs = {case.id for case in present}, {_question(case) for case in present}
    redactor.skip_markers_in([[case.input, case.expected, case.vars, case.turns] for case in present])
    for case in run.cases:
        redactor.people.learn(_columns(case))
    drafts = [_row(case, trial, run, target, replay) for case, trial in failures]
    cut_short = sum(not draft.pop("is_same_turn") for draft in drafts)
    if cut_short and expected is not None and not replay:
        cause = "the failure is a later turn of a conversation, and the eval's app would get only an earlier one"
        fix = "give --replay next-reply if the app takes messages, or --replay opening if this answers the first"
        raise InputError(Problem("--expected", cause, fix))
    left_out = _unused(drafts, target, keep)
    labels = {label for grader in target.grader_specs for label in grader.get("labels", ())}
    rows = []
    for (case, _), draft in zip(failures, drafts, strict=True):
        draft["vars"] = {name: value for name, value in draft["vars"].items() if name not in left_out}
        draft["expected"] = draft["expected"] if expected is None else expected
        row = with_safe_id(redactor.redact(draft, _columns(case)), draft)
        row["tags"] = list(map(redactor.redact_label, draft["tags"]))
        if isinstance(draft["expected"], str) and draft["expected"] in labels:
            row["expected"] = draft["expected"]
        asked = _question(Case(row["id"], row["input"], vars=row["vars"], turns=row["turns"]))
        if row["id"] in ids:
            row["id"] += f"-{asked[:6]}"
        if inputs.isdisjoint([asked, _question(case)]) and row["id"] not in ids:
            rows.append(row)
            inputs.add(asked)
            ids.add(row["id"])
    file = eval_file.with_suffix(".promoted.jsonl")
    if rows:
        if (retention or is_retained(run.folder)) and not is_retained(file):
            mark_retained(file.parent, [as_pattern(file.name)])
        _add(rows, file, eval_file, retention)
        redactor.people.save(eval_file.parent)
    return Promoted(len(rows), file, left_out, is_retained(file), cut_short)


def _columns(case: Case) -> Json:
    return case.vars | {
        "input": case.input,
        "logged": case.vars.get("input"),
        "expected": case.expected,
        "state": case.state,
    }


def _unused(drafts: Sequence[Json], target: Eval, keep: Sequence[str]) -> list[str]:
    columns = list({name: None for draft in drafts for name in draft["vars"]})
    if unknown := [name for name in keep if not spelled_like([name], columns)]:
        raise InputError(
            Problem("--keep", f'no failure has the column "{unknown[0]}"', did_you_mean(unknown[0], columns))
        )
    apps = [
        *(variant.app for variant in target.variants),
        target.settings.user.as_json() if target.settings.user else {},
    ]
    graders = [*target.grader_specs, *(grader for draft in drafts for grader in draft["graders"])]
    dropped = spelled_like(build_behind(target.path).options.get("drop"), columns)
    wanted = [name for name in used_columns(columns, apps, target.folder, graders) if name not in dropped]
    wanted += spelled_like(keep, columns)
    return [name for name in columns if name not in wanted]


def _question(case: Case) -> str:
    """A hash of what the app is asked, whoever asks it."""
    asked = [case.vars if case.input is None else case.input, case.turns]
    return digest(without_marker_numbers(json.dumps(asked, sort_keys=True)))


def _row(case: Case, trial: Trial, run: StoredRun, target: Eval, replay: str | None) -> Json:
    origin = run.eval_file.parent.resolve()
    if origin != target.folder.resolve() and _names_files(case):
        cause = f'the case "{case.id}" names files or code by paths from {origin}'
        raise InputError(Problem(str(run.folder), cause, "copy it by hand, and pick the others with --case"))
    app = run.variants_by_id[trial.variant].app
    answers = [app[key] for key in ("column", "messages") if key in app] if app["type"] == "recorded" else []
    is_live = target.variants[0].app["type"] != "recorded"
    why = "; ".join(f"{grade.grader}: {grade.reason}" for grade in trial.grades if grade.is_against)
    asked, is_same_turn = _replayed(case, answers, target, replay) if answers and is_live else (case.input, True)
    return {
        "id": case.id,
        "input": asked,
        "is_same_turn": is_same_turn,
        "expected": case.expected if is_same_turn else None,
        "tags": list(dict.fromkeys([*case.tags, "regression"])),
        "source": case.source or ("production" if answers else None),
        "reason": f"Failed in {run.manifest.name} on {run.manifest.created_at[:10]} ({why})",
        "vars": {name: value for name, value in case.vars.items() if not (is_live and name in answers)},
        **{key: getattr(case, key) for key in ("turns", "state", "rubric", "graders", "workspace", "attachments")},
    }


def _names_files(case: Case) -> bool:
    return bool(case.workspace or case.attachments or any(spec.keys() & {"function", "run"} for spec in case.graders))


def _replayed(case: Case, answers: Sequence[str], target: Eval, replay: str | None) -> tuple[Any, bool]:
    """The input that `build` would make of a log for the target's app, and whether it ends with the logged question."""
    app = target.variants[0].app
    has_histories = replay == "next-reply" or (not replay and any(is_conversation(one.input) for one in target.cases))
    takes_history = has_histories or (not replay and options_of(app).takes_messages(()))
    own = logged_messages(case.input)
    transcripts = filter(None, (logged_messages(case.vars.get(column)) for column in reversed(answers)))
    logged = next((messages for messages in transcripts if user_turns(messages)), None)
    # An input that is not a conversation is what the app was called with.
    messages = (logged or own) if own or takes_history or case.input is None else None
    if not messages or not (turns := user_turns(messages)):
        return case.input, True
    asked = replayed(messages, app, max) if takes_history else [messages[turns[0]]]
    is_same_turn = own is None or len(user_turns(asked)) >= len(user_turns(own))
    is_text = not takes_history or (len(asked) == 1 and isinstance(asked[0]["content"], str) and not has_histories)
    return message_text(asked[0]) if is_text else asked, is_same_turn


def _add(rows: Sequence[Json], file: Path, eval_file: Path, retention: int | None) -> None:
    def listing(text: str) -> str:
        if retention:
            today, line_end = date.today(), "\r\n" if "\r\n" in text else "\n"
            last_day = today + timedelta(retention)
            note = f"# Delete the cases added to {file.name} on {today}, and their runs, by {last_day}."
            text = text if note in text else note + line_end + text
        if entry_of(eval_file, file):
            return text
        if read_yaml(eval_file).data.get("cases"):
            return with_case_entry(text, {"file": file.name})
        return with_value(text, ["cases"], [INHERITED, {"file": file.name}])  # other evals may share the base

    with changing(file, lambda text: (text.rstrip() + "\n").lstrip() + case_lines(rows)), changing(eval_file, listing):
        try:
            load_eval(eval_file)
        except InputError as error:
            fix = "a failure with no right answer needs one: --case ID --expected TEXT"
            raise InputError(*error.problems, Problem(str(eval_file), "nothing was added", fix)) from error
