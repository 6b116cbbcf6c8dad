"""`evalrunner build`: its stages in order, and continuing from where an earlier command stopped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.authoring.guided import app_step, case_steps, grader_step, synthetic
from evalrunner.authoring.guided.session import BuildState, Dialogue, Session, checksum, option, read_progress, unusable
from evalrunner.authoring.known_people import known_people
from evalrunner.authoring.redaction import Redactor
from evalrunner.errors import InputError, Problem
from evalrunner.report.next_steps import command_line
from evalrunner.running import new_folder
from evalrunner.store import read_manifest
from evalrunner.store.retention import BUILD_FILES, mark_retained


@dataclass(frozen=True)
class _Stage:
    name: str
    step: str  # as --redo names it
    work: Callable[[Session], None]
    options: tuple[str, ...] = ()  # that it reads


_COLUMNS = ("input", "expected", "output", "tags", "drop", "keep")
_FILES = ("production", "tickets", "written", "rows", "header", "encoding")
_FILE_OPTIONS = (*_FILES, *_COLUMNS, "replay", "sample", "seed", "retention", "region")
_APP_OPTIONS = ("about", "app", "call", "model", "system", "tools", "body", "answer_path", "key_env")
_HELPER_OPTIONS = ("helper", "helper_url", "helper_api", "helper_max_tokens", "helper_key_env", "price")
_GRADER_OPTIONS = ("grader", "claim", "docs", *_HELPER_OPTIONS, "repeats", "budget")
# The baseline follows these. The command line runs it, as it runs any eval.
_STAGES = (
    _Stage("app", "app", app_step.describe_app, _APP_OPTIONS),
    _Stage("files", "cases", case_steps.take_files, _FILE_OPTIONS),
    _Stage("typed", "cases", case_steps.take_typed, ("case", "no_action")),
    _Stage("synthetic", "cases", synthetic.synthesise, ("synthesise", "docs")),
    _Stage("approval", "cases", case_steps.approve_inputs),
    _Stage("grader", "grader", grader_step.choose_grader, _GRADER_OPTIONS),
    _Stage("handful", "grader", grader_step.grade_a_handful),
)
BASELINE = "baseline"
_UNTIL = {"cases": "synthetic", "grader": "grader"}  # the last stage for each --until

# These say what is hidden, where data goes and what may be spent, so not even --redo forgets them.
_ALWAYS_REMEMBERED = ("drop", "keep", "region", *_HELPER_OPTIONS, "budget")
_REMEMBERED = (*_ALWAYS_REMEMBERED, "synthesise", "docs", "grader", "claim", "repeats")


def open_session(folder: Path, talk: Dialogue, redo: str | None) -> Session:
    progress = read_progress(folder)
    if progress.done != [*(stage.name for stage in _STAGES), BASELINE][: len(progress.done)]:
        raise unusable(folder, "it does not say which steps are done")
    if redo:
        progress.keeps_eval = False
        _go_back(progress, redo)
    if talk.given("add"):
        _reopen_cases(talk, progress)
    else:
        _refuse_late_options(talk, progress)
    if progress.delete_by:
        mark_retained(folder, BUILD_FILES)
    given = {flag: value for flag in talk.flags if (value := talk.given(flag)) is not None}
    if "helper_key_env" in given:
        app_step.key_variable(given["helper_key_env"])
    talk = replace(talk, flags=progress.options | given)
    redactor = Redactor(talk.given("redact") or (), talk.given("region") or (), known_people(folder))
    session = Session(folder, talk, progress, redactor)
    session.redactor.skip_markers_in([progress.about, session.cases() if "files" in progress.done else []])
    progress.options |= {flag: given[flag] for flag in _REMEMBERED if flag in given}
    if "claim" in given:
        progress.options["claim"] = session.redact(given["claim"])
    return session


def prepare(session: Session, until: str | None) -> bool:
    """Does the stages that are not done yet. False if it stopped where `until` says."""
    talk, progress = session.talk, session.progress
    for stage in _STAGES:
        if stage.name not in progress.done:
            stage.work(session)
            progress.used |= {flag: checksum(talk.given(flag)) for flag in stage.options if flag in talk.flags}
            finish(session, stage.name)
        if until and stage.name == _UNTIL[until]:
            talk.say(f"\nTo continue: {command_line('build', session.folder)}")
            return False
    return True


def finish(session: Session, stage: str) -> None:
    session.progress.done.append(stage)
    session.save()


def baseline_folder(session: Session, name: str, version: str) -> Path:
    """That of a baseline which was cut short, if the eval is still the same, or else a new one."""
    folder = session.run_at(session.progress.baseline)
    if folder is None or read_manifest(folder).eval_version != version:
        folder = new_folder(name)
        session.progress.baseline = session.relative(folder)
        session.save()
    return folder


def _go_back(progress: BuildState, step: str) -> None:
    first = next((n for n, stage in enumerate(_STAGES) if stage.step == step), len(_STAGES))
    progress.done, progress.baseline = progress.done[:first], None
    for flag in _options_of(_STAGES[first:]).difference(_ALWAYS_REMEMBERED, _options_of(_STAGES[:first])):
        progress.options.pop(flag, None)
        progress.used.pop(flag, None)


def _reopen_cases(talk: Dialogue, progress: BuildState) -> None:
    """For --add. The app and the grader stay as they are."""
    of_cases = _options_of([stage for stage in _STAGES if stage.step == "cases"])
    others = talk.flags.keys() - {*of_cases, *_HELPER_OPTIONS, "redact"}
    _refuse_late_options(replace(talk, flags={flag: talk.flags[flag] for flag in others}), progress)
    progress.keeps_eval |= "grader" in progress.done
    progress.done, progress.baseline = progress.done[:1], None
    progress.options.pop("synthesise", None)


def _options_of(stages: Sequence[_Stage]) -> set[str]:
    return {flag for stage in stages for flag in stage.options}


def _refuse_late_options(talk: Dialogue, progress: BuildState) -> None:
    """The same command may be run again, but an option that would be ignored is an error."""
    still_read = _options_of(_STAGES[len(progress.done) :])
    late = {
        flag: stage.step
        for stage in _STAGES[: len(progress.done)]
        for flag in stage.options
        if flag not in still_read
        and talk.given(flag) is not None
        and progress.used.get(flag) != checksum(talk.given(flag))
    }
    if "files" in progress.done and set(map(checksum, talk.given("redact") or ())) - set(progress.patterns):
        late["redact"] = "cases"
    if late:
        cause = "the step that uses this option is already done"
        raise InputError(*(Problem(option(flag), cause, _late_fix(flag, step)) for flag, step in late.items()))


def _late_fix(flag: str, step: str) -> str:
    if flag in ("production", "tickets", "written", "case", "no_action", "synthesise"):
        return "add --add for more cases, or --redo cases to take a source again"
    return f"add --redo {step}, with all of that step's options"
