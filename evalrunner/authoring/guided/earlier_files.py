"""What a build wrote before it knew today's --redact patterns and people."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.authoring.files import eval_name
from evalrunner.authoring.guided.session import CONTEXT, PROMPT, Session
from evalrunner.authoring.redaction import with_safe_id, without_marker_numbers
from evalrunner.cases import json_in
from evalrunner.cases.rows import MAX_TEXT_BYTES, read_text
from evalrunner.documents import read_yaml
from evalrunner.documents.editing import with_case_fields, with_value
from evalrunner.records import Json, as_text
from evalrunner.running.folder import runs_of
from evalrunner.store import digest, map_text, write_file
from evalrunner.store.retention import RUN_FILES, mark_retained

_CASE_TEXTS = ("input", "expected", "reason", "vars", "turns", "state", "rubric")


def _redacted_case(line: str, redact: Callable[[str], str]) -> str:
    if not isinstance(case := json_in(line), dict):
        return line
    hidden = case | {key: map_text(redact, case[key]) for key in case.keys() & _CASE_TEXTS}
    return line if hidden == case else json.dumps(with_safe_id(hidden, case), ensure_ascii=False)


def _redacted_text(session: Session, path: Path, text: str) -> str:
    redact = session.redactor.redact_known
    if path.suffix == ".jsonl":
        return "\n".join(_redacted_case(line, redact) for line in text.split("\n"))
    if not path.name.startswith(session.eval_file.name):
        return redact(text)
    data = read_yaml(path).data
    if isinstance(about := data.get("description"), str) and redact(about) != about:
        text = with_value(text, ["description"], redact(about))
    for n, grader in enumerate(data.get("graders", [])):
        claims = grader.get("rubric")
        if isinstance(claims, list) and (hidden := [redact(c) if isinstance(c, str) else c for c in claims]) != claims:
            text = with_case_fields(text, {0: {"rubric": hidden}}, [("graders", n)])
    return text


def _redact_files(session: Session) -> bool:
    """Whether any has changed."""
    progress, folder, has_changed = session.progress, session.folder, False
    prompts = [folder / PROMPT] if options_of(progress.app).is_model and "system" not in progress.app else []
    evals = [session.eval_file, *folder.glob("eval.yaml.*.bak"), session.eval_file.with_suffix(".promoted.jsonl")]
    for path in filter(Path.exists, [*prompts, folder / CONTEXT, *evals]):
        session.redactor.skip_markers_in(old := read_text(path, MAX_TEXT_BYTES))
        if (text := _redacted_text(session, path, old)) != old:
            write_file(path, text)
            session.talk.say(f"Redacted {path} again")
            progress.wrote, has_changed = digest(text) if progress.wrote == digest(old) else progress.wrote, True
    return has_changed


def _contents(cases: Sequence[Json]) -> set[str]:
    return {without_marker_numbers(as_text([case.get(key) for key in ("input", "expected", "vars")])) for case in cases}


def redact_earlier_files(session: Session, cases_before: Sequence[Json]) -> None:
    """A run is a paid record, whose grades would not fit an edited text. So it is only kept out of git, and named."""
    has_changed = bool(session.progress.wrote) and _redact_files(session)
    if not (has_changed or _contents(cases_before) - _contents(session.cases())):
        return
    if runs := sorted(runs_of(eval_name(session.folder)).values()):
        for run in runs:
            mark_retained(run, [*RUN_FILES, ".gitignore"])
        advice = "These runs hold the earlier text, so git is told to ignore them. Delete them if it must not be kept:"
        session.talk.say("\n  ".join([advice, *map(str, runs)]))
