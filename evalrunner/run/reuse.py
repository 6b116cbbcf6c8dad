"""Answers that an earlier run already paid for."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from evalrunner.analysis.older_rules import as_stored_today
from evalrunner.cases import tool_calls
from evalrunner.config import Eval
from evalrunner.records import Case, Key, Transcript, key_of
from evalrunner.run.identity import Identities
from evalrunner.run.plan import all_graders
from evalrunner.store import SECRETS, StoredRun, open_run
from evalrunner.store.files import writing

_NEVER_REUSED = ("http", "recorded")  # a service can change unseen, and a recording is free
_GRADED = ("output", "messages", "state", "changes")


class Reusable:
    """For `run --reuse`: the answers to the very same requests."""

    def __init__(self, source: Path, evaluation: Eval, identities: Identities) -> None:
        self.run = open_run(source)
        self._variants = {variant.id for variant in evaluation.variants if variant.app["type"] not in _NEVER_REUSED}
        cases = {case.id: case for case in evaluation.cases}
        self._unchanged: set[Key] = set()
        self._by_request: dict[str, list[Key]] = defaultdict(list)  # the rest, whose case may have another id now
        needs_calls = any(grader["type"] == "tool_calls" for grader in all_graders(evaluation))
        for row in self.run.transcripts():
            if (
                needs_calls
                and as_stored_today(self.run, row).messages_reported is None
                and not tool_calls(row.messages)
            ):
                continue  # it would only be a grader's error again
            if row.error is not None and not row.crashed:  # a crash is an answer, and a wrong one
                continue
            key, case = key_of(row), cases.get(row.case_id)
            if case and row.variant in self._variants and identities.request(key, case) == row.request:
                self._unchanged.add(key)
            else:
                self._by_request[row.request].append(key)

    def find(self, key: Key, request: str) -> Transcript | None:
        if key in self._unchanged:
            return take(self.run, key, key)
        if key[0] in self._variants and self._by_request.get(request):
            # Each answer serves once, or two trials would look like independent evidence.
            return take(self.run, self._by_request[request].pop(), key)
        return None


def take(run: StoredRun, old: Key, new: Key) -> Transcript | None:
    found = stored_transcript(run, old)
    return found and replace(found, variant=new[0], case_id=new[1], repeat=new[2], reused=True)


def stored_transcript(run: StoredRun, key: Key) -> Transcript | None:
    for found in run.transcripts([key]):
        return as_stored_today(run, found)
    return None


def as_given(stored: Transcript, case: Case, evaluation: Eval) -> Transcript:
    """With its secrets put back, since hiding must not change a grade. Raises SecretLost if one cannot be."""
    if stored.error is not None:
        return stored
    graded = {name: getattr(stored, name) for name in _GRADED}
    return replace(stored, **SECRETS.restored(graded, [case, evaluation.settings, evaluation.variants]))


def copy_attachments(source: Path, folder: Path) -> None:
    if (source / "attachments").is_dir():
        with writing(folder):
            shutil.copytree(source / "attachments", folder / "attachments", dirs_exist_ok=True)
