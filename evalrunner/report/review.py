"""The two review pages: an eval's cases to approve, and a run's answers to label."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from evalrunner.cases import is_conversation, to_anthropic
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case, Json, Key, key_of
from evalrunner.report.pages import may_replace, write_page
from evalrunner.store import StoredRun, digest, safe_name

_NOTES = {"edited": "edited since approval", "approved_by_model": "approved by a model"}
_OTHER_FIELDS = ("turns", "state", "rubric", "graders", "workspace", "attachments")


def write_case_review(page: Path, evaluation: Eval, statuses: Mapping[str, str], eval_file: str) -> None:
    """`statuses` has for each case: approved, approved_by_model, edited or new."""
    items = [_case_item(case, evaluation.case_hashes[case.id], statuses[case.id]) for case in evaluation.cases]
    labels = {label for spec in evaluation.settings["graders"] for label in spec.get("labels", ())}
    _write(
        page,
        "review_cases.html",
        "Case review",
        evaluation=evaluation,
        target=eval_file,
        entries=(_case_entry(case, statuses[case.id]) for case in evaluation.cases),
        labels=sorted(labels),
        data={"name": f"{safe_name(evaluation.name)}-decisions", "items": items},
    )


def write_answer_review(page: Path, run: StoredRun, keys: Sequence[Key]) -> None:
    entries, created = list(_answers(run, keys)), run.manifest.created_at
    rows = [dict(zip(("variant", "case_id", "repeat"), key_of(entry["trial"]), strict=True)) for entry in entries]
    items = [
        {"stamp": digest([created, row]), "row": row | {"run": created}, "passed": entry["trial"].passed}
        for row, entry in zip(rows, entries, strict=True)
    ]
    _write(
        page,
        "review_answers.html",
        "Answer review",
        run=run,
        target=str(run.folder),
        root=quote(Path(os.path.relpath(run.folder, page.parent)).as_posix()) + "/",
        entries=entries,
        data={"name": f"{safe_name(run.manifest.name)}-labels", "items": items},
    )


def _write(page: Path, template: str, kind: str, **context: object) -> None:
    if not may_replace(page, kind):
        raise InputError(Problem(str(page), "another file is already here", "choose another --out"))
    write_page(page, template, **context)


def _case_item(case: Case, case_hash: str, status: str) -> Json:
    """The browser keeps a decision under the stamp, so it lapses when the case changes or the decision is imported."""
    editable = {"input": case.input, "expected": case.expected}
    return {
        "stamp": digest([case_hash, case.tags, status]),
        "row": {"case_id": case.id, "hash": case_hash},
        "settled": status == "approved",
        "tags": list(case.tags),
        # As text, since JavaScript would round a long number.
        "texts": {name: value if isinstance(value, str | None) else _pretty(value) for name, value in editable.items()},
        "structured": [name for name, value in editable.items() if not isinstance(value, str | None)],
    }


def _pretty(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _case_entry(case: Case, status: str) -> Json:
    """Everything that approving the case vouches for is on the page."""
    recorded = {name: to_anthropic(value) for name, value in case.vars.items() if is_conversation(value)}
    more = {name: value for name, value in case.vars.items() if name not in recorded}
    return {
        "case": case,
        "messages": to_anthropic(case.input) if is_conversation(case.input) else None,
        "note": _NOTES.get(status),
        "recorded": recorded,
        "more": more | {name: value for name in _OTHER_FIELDS if (value := getattr(case, name))},
    }


def _answers(run: StoredRun, keys: Sequence[Key]) -> Iterator[Json]:
    cases = {case.id: case for case in run.cases}
    for transcript in run.transcripts(keys):
        case = cases[transcript.case_id]
        graders = [*run.manifest.config.get("graders", ()), *case.graders]
        rubric = [*(claim for spec in graders for claim in spec.get("rubric", ())), *case.rubric]
        yield {
            "case": case,
            "trial": run.trials[key_of(transcript)],
            "transcript": transcript,
            "claims": [claim["claim"] for claim in rubric],
        }
