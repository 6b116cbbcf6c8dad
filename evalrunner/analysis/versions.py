"""Whether two runs' scores can be compared.

Only cases that are the same, and are graded in the same way, are compared; the error says what differs and what to do.
Answers that were graded by older rules are graded again, so that a change in the grading is never counted as a change
in the app.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from evalrunner.analysis.results import VariantResults
from evalrunner.apps import options_of
from evalrunner.apps.replies import unpacked
from evalrunner.config.versioning import helpers_of, shared_hashes
from evalrunner.errors import InputError, Problem, as_argument
from evalrunner.graders import GRADING_RULES, NamedGrader, combine
from evalrunner.graders.base import structure_in
from evalrunner.graders.extract import AnswerOptions, OutputForm, messages_without_thinking, without_thinking
from evalrunner.graders.grading import why_unscored
from evalrunner.project import changed_hashes
from evalrunner.project.user_code import command_source, function_source
from evalrunner.records import TRUNCATED, Case, Grade, Json, Key, Status, Transcript, Trial, Variant, key_of
from evalrunner.settings import Settings
from evalrunner.store import SECRETS, Manifest, StoredRun, digest, open_run, read_manifest
from evalrunner.store.secrets import SecretLost
from evalrunner.templates import template_names
from evalrunner.user_json import json_path
from evalrunner.wording import count, listed

if TYPE_CHECKING:
    from evalrunner.graders.pairwise import RunBaseline


def case_changes(old: Manifest, case_hashes: Mapping[str, str]) -> Json:
    """The ids of the cases that were added, changed and removed since `old`."""
    return _changes(old.case_hashes, case_hashes)


def _changes(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, list[str]]:
    return {
        "added": [name for name in new if name not in old],
        "changed": [name for name in new if name in old and old[name] != new[name]],
        "removed": [name for name in old if name not in new],
    }


def shared_changes(one: Settings, other: Settings) -> list[str]:
    """What differs of the simulated user, the starting state and the files that graders use."""
    # A run of 0.1.0 has its settings, but nothing about those files.
    if is_older(one) or is_older(other):
        first, second = shared_hashes(one), shared_hashes(other)
    else:
        first, second = ((side.version_parts and side.version_parts.shared) or {} for side in (one, other))
    return changed_hashes(first, second)


def is_older(settings: Settings) -> bool:
    """Whether they are of a run of 0.1.0, whose version covers only the cases and graders themselves."""
    return settings.version_parts is None or settings.version_parts.base is None


def is_same_eval(old: Manifest, new: Manifest) -> bool:
    """For resuming, which also needs the same columns to be read."""
    parts = new.settings.version_parts
    if is_older(old.settings) and parts and parts.base == old.eval_version:
        return not shared_changes(old.settings, new.settings)
    return old.eval_version == new.eval_version


def are_comparable(one: Settings, other: Settings) -> bool:
    """Whether two evals set the same task and grade it the same way. One may read a column that the other does not.

    A prompt that starts to use a column changes the version, yet it is just the kind of change that gets compared.
    """
    ours, theirs = one.version_parts, other.version_parts
    if not (ours and theirs) or ours.core != theirs.core or shared_changes(one, other):
        return False
    return all(theirs.columns.get(name, cells) == cells for name, cells in ours.columns.items())


def is_same_test(run: Manifest, version: str, settings: Settings) -> bool:
    """Whether a stored run can be compared with one of this version and these settings."""
    is_same = run.eval_version == version and not shared_changes(run.settings, settings)
    return is_same or are_comparable(run.settings, settings)


def has_same_graders(run: Manifest, grader_hashes: Mapping[str, str], settings: Settings) -> bool:
    """Whether a stored run can be compared with one of these graders and settings, on the cases that are unchanged."""
    return bool(run.case_hashes) and run.grader_hashes == grader_hashes and not shared_changes(run.settings, settings)


def cases_left_out(a: StoredRun, b: StoredRun) -> Json:
    """The ids of the cases that were added, changed and removed from A's eval to B's."""
    if a is b or is_same_test(a.manifest, b.manifest.eval_version, b.manifest.settings):
        return _changes({}, {})
    changes = case_changes(a.manifest, b.manifest.case_hashes)
    first, second = (side.manifest.settings.version_parts for side in (a, b))
    if first and second and first.columns.keys() != second.columns.keys():  # which by itself changes a case's hash
        pairs = ((name, a.cases_by_id.get(name), b.cases_by_id.get(name)) for name in changes["changed"])
        changes["changed"] = [name for name, old, new in pairs if old and new and not _is_same_case(old, new)]
    return changes


def _is_same_case(old: Case, new: Case) -> bool:
    """A case that has files may have changed unseen, since only their paths are stored."""
    has_files = old.attachments or old.workspace or old.graders
    return not has_files and sets_same_task(old, new) and all(old.vars.get(k, v) == v for k, v in new.vars.items())


def sets_same_task(old: Case, new: Case) -> bool:
    """Apart from their columns."""
    task_of = attrgetter("input", "expected", "graders", "rubric", "turns", "state", "workspace", "attachments")
    return digest(task_of(old)) == digest(task_of(new))


def version_notes(a: Manifest, b: Manifest) -> list[str]:
    """For two runs that can be compared."""
    notes = list(filter(None, [a.settings.graded_again, b.settings.graded_again]))
    first, second = a.settings.version_parts, b.settings.version_parts
    if a.eval_version == b.eval_version or not (first and second):
        return notes
    if columns := sorted(first.columns.keys() ^ second.columns.keys()):
        notes.append(f"The compared cases and the graders are the same, but only one run reads: {', '.join(columns)}.")
    if is_older(a.settings) != is_older(b.settings) and (helpers := helpers_of(a.settings) or helpers_of(b.settings)):
        notes.append(
            f"The older run did not record the files that its graders use ({listed(helpers)}). "
            "If they have changed since, regrade it and compare again."
        )
    return notes


def require_same_version(a: StoredRun, b: StoredRun) -> None:
    first, second = a.manifest, b.manifest
    if is_same_test(first, second.eval_version, second.settings):
        return
    if has_same_graders(first, second.grader_hashes, second.settings) and (
        (a.cases_by_id.keys() & b.cases_by_id.keys()).difference(cases_left_out(a, b)["changed"])
    ):
        return
    shared = shared_changes(first.settings, second.settings)
    cases = _listed("case", _changes(first.case_hashes, second.case_hashes))
    graders = _listed("grader", _changes(first.grader_hashes, second.grader_hashes))
    versions = f"{first.eval_version[:8]} and {second.eval_version[:8]}"
    cause = f"these runs are of different eval versions ({versions}), so their scores cannot be compared"
    folder = as_argument(min(a, b, key=lambda run: run.manifest.created_at).folder)
    fix = f"grade the older answers with today's graders, and compare the new run: evalrunner regrade {folder}"
    if cases or shared_hashes(first.settings) != shared_hashes(second.settings):
        fix = f"run both apps on today's cases; for the older one, --reuse {folder} keeps the answers that still apply"
    lines = [cause, *cases, *graders, *([f"changed: {listed(shared)}"] if shared else [])]
    raise InputError(Problem(f"{a.folder} and {b.folder}", "\n  ".join(lines), fix))


def _listed(noun: str, changes: Mapping[str, list[str]]) -> list[str]:
    return [f"{count(len(names), noun)} {change}: {listed(names, 5)}" for change, names in changes.items() if names]


# The grading of an unchanged eval differs in two ways: a release changes the graders' rules, or the user changes
# `app.answer`. Instant graders are simply applied again. A judge or a program is asked again only by `regrade`, which
# is needed only if it would be shown something else.

Answers = Mapping[str, str | None]  # `app.answer` by variant id


def graded_alike(a: VariantResults, b: VariantResults) -> tuple[VariantResults, VariantResults]:
    """The two sides, with the older one graded as the newer one was. Nothing is written."""
    if a.run is b.run:
        return a, b
    require_same_version(a.run, b.run)
    older, newer = sorted(
        (a, b), key=lambda side: (side.run.manifest.settings.grading_rules, side.run.manifest.created_at)
    )
    answers, own = _answers_of(newer.run.manifest.variants), _answers_of(older.run.manifest.variants)[older.variant]
    answer = answers.get(older.variant, answers[newer.variant])
    if answer != own and not (_fits(older, answer) if answer else _fits(newer, own)):
        answer = own  # the app's outputs changed their form, and each side is read in its own way
    if answer == own and older.run.manifest.settings.grading_rules == newer.run.manifest.settings.grading_rules:
        return a, b
    again = VariantResults(_graded_again(older.run, {older.variant: answer}), older.variant)
    return (again, b) if older is a else (a, again)


def check_gradable_alike(baseline: Manifest, folder: Path, variants: Collection[str], settings: Settings) -> None:
    """Raises InputError, before a run of the eval with these settings, if `graded_alike` would after it."""
    for variant in (variant for variant in baseline.variants if variant.id in variants):
        today = settings.app_of(variant.name)
        answer, own = today.get("answer"), variant.app.get("answer")
        if answer != own or baseline.settings.grading_rules < GRADING_RULES:
            side = VariantResults(open_run(folder), variant.id)
            _graded_again(side.run, {variant.id: answer if _fits(side, answer) else own})


def _fits(side: VariantResults, answer: str | None) -> bool:
    """Whether this `app.answer` finds something in the side's outputs."""
    rows = side.run.transcripts(map(key_of, side.trials))
    outputs = (output for row in rows for output in (row.output, row.whole_output))
    return answer is not None and any(json_path(structure_in(output), answer) for output in outputs)


def regraded_trials(folder: Path, variants: Sequence[Variant]) -> list[Trial]:
    """For resuming the run in `folder`: its trials whose results differ under today's rules and these variants."""
    manifest, answers = read_manifest(folder), _answers_of(variants)
    if manifest.settings.grading_rules >= GRADING_RULES and answers == _answers_of(manifest.variants):
        return []
    run = open_run(folder)
    return [trial for key, trial in _graded_again(run, answers).trials.items() if trial is not run.trials[key]]


def _graded_again(run: StoredRun, answers: Answers) -> StoredRun:
    """With these variants graded by today's rules. Raises InputError if that would take a judge or a program."""
    manifest, own = run.manifest, _answers_of(run.manifest.variants)
    variants = [with_answer(variant, answers.get(variant.id, own[variant.id])) for variant in manifest.variants]
    changed: dict[Key, Trial] = {}
    for variant in variants:
        if variant.id in answers and (
            answers[variant.id] != own[variant.id] or manifest.settings.grading_rules < GRADING_RULES
        ):
            changed |= {key_of(trial): trial for trial in _Regrading(run, variant, own[variant.id]).trials()}
    settings = manifest.settings.derive(grading_rules=GRADING_RULES)
    if moved := sum(trial.score != run.trials[key].score for key, trial in changed.items()):
        what = "today's rules" if manifest.settings.grading_rules < GRADING_RULES else "the newer `app.answer`"
        note = f"The older answers were graded again by {what}, which changed {count(moved, 'score')}."
        settings = settings.derive(graded_again=note)
    manifest = replace(manifest, config=settings.as_json(), variants=variants)
    return replace(run, manifest=manifest, trials=run.trials | changed)


def as_stored_today(run: StoredRun, row: Transcript) -> Transcript:
    """The first release kept an SDK's response as the output, and did not record whether messages were reported."""
    if row.messages_reported is not None:
        return row
    app = next(variant.app for variant in run.manifest.variants if variant.id == row.variant)
    if options_of(app).always_reports_messages:
        return replace(row, messages_reported=True)
    return unpacked(row) if row.error is None and row.whole_output is None else row


def _answers_of(variants: Sequence[Variant]) -> Answers:
    return {variant.id: variant.app.get("answer") for variant in variants}


def with_answer(variant: Variant, answer: str | None) -> Variant:
    app = {key: value for key, value in variant.app.items() if key != "answer"}
    return replace(variant, app=app | ({"answer": answer} if answer else {}))


class _Regrading:
    """Of one variant."""

    def __init__(self, run: StoredRun, variant: Variant, answer_was: str | None) -> None:
        self.run, self.variant, self.settings = run, variant, run.manifest.settings
        self.form, self.answer_was = OutputForm.of(variant.app), answer_was
        self.is_older = run.manifest.settings.grading_rules < GRADING_RULES
        self.folder = Path(run.folder, run.manifest.eval_file).resolve().parent
        self.shared = [NamedGrader(spec) for spec in self.settings.graders]
        self._reads_messages: dict[str, bool] = {}
        self._baselines: dict[str, RunBaseline] = {}

    @cached_property
    def other_columns(self) -> set[str]:
        """The first rules showed a judge the columns of the eval's own prompt, whatever the variant read."""
        columns = {name for case in self.run.cases for name in case.vars}
        shown = {name for key in ("system", "prompt") for name in template_names(self.settings.app.get(key) or "")}
        seen = options_of(self.variant.app).columns_seen(columns, self.settings.answer_columns, self.folder)
        return shown.symmetric_difference(seen)

    def trials(self) -> Iterator[Trial]:
        cases = self.run.cases_by_id
        keys = [key for key, trial in self.run.trials.items() if key[0] == self.variant.id and trial.grades]
        for stored in self.run.transcripts(keys):
            row, case, trial = as_stored_today(self.run, stored), cases[stored.case_id], self.run.trials[key_of(stored)]
            if row.error is not None or row.stop_reason in TRUNCATED:
                yield _unscored(trial, row)
                continue
            case = replace(case, vars=case.recordings[row.repeat]) if case.recordings else case
            try:
                given = {"output": row.output, "messages": row.messages, "state": row.state}
                row = replace(row, **SECRETS.restored(given, [case, self.settings], row.checksums))
            except SecretLost:  # the first grade is of the whole answer, which a new one would not be
                continue
            graders = {grader.name: grader for grader in (*self.shared, *map(NamedGrader, case.graders))}
            grades = [self._grade(graders[grade.grader], grade, case, row) for grade in trial.grades]
            if grades != list(trial.grades):
                yield _with_grades(trial, grades, is_whole=len(grades) == len(graders))

    def _grade(self, grader: NamedGrader, old: Grade, case: Case, row: Transcript) -> Grade:
        from evalrunner.graders.outcome import File

        if grader.is_instant:
            return grader.grade_now(case, row, self.form)
        if old.error is None and (cause := self._shown_otherwise(grader, case, row)):
            fix = f"use a regraded copy of it: evalrunner regrade {as_argument(self.run.folder)} --out NEW"
            cause = f'its scores cannot be compared with new ones, since the grader "{grader.name}" {cause}'
            raise InputError(Problem(str(self.run.folder), cause, fix))
        if isinstance(file := grader.slow, File) and file.reads_content:
            match (row.changes or {}).get(file.path):
                case {"text": str(text)}:
                    new = file.grade_text(text.removeprefix("\ufeff"))
                    return replace(old, score=new.score, passed=new.passed, reason=new.reason)
        return old

    def _shown_otherwise(self, grader: NamedGrader, case: Case, row: Transcript) -> str | None:
        """Why a judge or a program might give another verdict."""
        is_object = structure_in(row.output) is not None or row.whole_output is not None
        if isinstance(grader.options, AnswerOptions) and self.form.answer != self.answer_was and is_object:
            return "would read another part of the output"
        kind = self.variant.app["type"]
        read_whole = (self.is_older and row.whole_output is not None) or grader.reads_whole(row, self.answer_was, kind)
        if grader.type != "file" and read_whole != grader.reads_whole(row, self.form.answer, kind):
            return "would read a model's response in another form, as its text or as the whole object"
        if not self.is_older or grader.type == "file":
            return None
        if self._read_thinking(grader, case, row):
            return f'was shown thinking (in case "{case.id}"), which is not graded'
        if not grader.options.calls:
            return None
        reads_all = grader.type == "judge" and (grader.spec.get("transcript") or case.turns)
        if self.form.is_missing(row.output) and not reads_all:
            return f'judged a missing answer (in case "{case.id}"), which scores 0'
        columns = sorted(self.other_columns & case.vars.keys())
        if columns and not (reads_all and options_of(self.variant.app).is_model):
            return f"was not shown the columns that the app read ({', '.join(columns)})"
        return None

    def _read_thinking(self, grader: NamedGrader, case: Case, row: Transcript) -> bool:
        from evalrunner.graders.pairwise import RunBaseline

        spec, outputs = grader.spec, [row.output]
        if "run" in spec.get("baseline", ()):
            if grader.name not in self._baselines:
                baseline = spec["baseline"]
                self._baselines[grader.name] = RunBaseline(self.folder / baseline["run"], baseline.get("variant"))
            outputs.append(self._baselines[grader.name].output(case, row.repeat))
        elif "baseline" in spec:
            outputs.append(case.vars.get(spec["baseline"]["column"]))
        if any(without_thinking(output) != output for output in outputs):
            return True
        if grader.options.calls:  # they never saw thinking blocks, only tags
            said = [block for message in row.messages if message["role"] == "assistant" for block in _texts(message)]
            return bool(spec.get("transcript") or case.turns) and any(without_thinking(text) != text for text in said)
        return messages_without_thinking(row.messages) != list(row.messages) and self._may_read_messages(spec)

    def _may_read_messages(self, spec: Json) -> bool:
        if (key := repr(spec)) not in self._reads_messages:
            source = function_source(spec, self.folder) if "function" in spec else command_source(spec, self.folder)
            self._reads_messages[key] = not source or bool(re.search(r"\bmessages\b", source))
        return self._reads_messages[key]


def _texts(message: Json) -> list[str]:
    content = message["content"]
    return [content] if isinstance(content, str) else [b.get("text", "") for b in content if b["type"] == "text"]


def _unscored(trial: Trial, row: Transcript) -> Trial:
    """For a response that turns out to have failed, or to have been cut off."""
    status: Status = "truncated" if row.error is None else "errored"
    error = row.error or f"the answer was cut off ({row.stop_reason})"
    return replace(trial, status=status, score=None, passed=None, grades=(), error=error, stop_reason=row.stop_reason)


def _with_grades(trial: Trial, grades: list[Grade], *, is_whole: bool) -> Trial:
    """`is_whole` is false where a run was stopped before every grader had answered."""
    score, passed = combine(grades) if is_whole else (None, None)
    if score is None:
        error = why_unscored(grades) if is_whole or any(grade.error for grade in grades) else trial.error
        return replace(trial, status="grader_errored", score=None, passed=None, grades=grades, error=error)
    return replace(trial, status="graded", score=score, passed=passed, grades=grades, error=None)
