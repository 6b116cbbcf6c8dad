"""What has been submitted, on disk before it is sent, so that a killed run buys nothing twice."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalrunner.store import Journal, read_lines
from evalrunner.store.files import writing


@dataclass(eq=False)
class Submission:
    number: int
    at: float
    ids: Sequence[str]
    batch_id: str | None = None  # None: the API may or may not have made a batch of it


@dataclass(frozen=True)
class Entry:
    """A line of the journal: an intent (`at` and `ids`), its batch, or requests that may be submitted anew."""

    number: int
    at: float | None = None
    ids: Sequence[str] = ()
    batch_id: str | None = None
    void: Sequence[str] = ()


class BatchJournal:
    def __init__(self, path: Path) -> None:
        self.submission_of: dict[str, Submission] = {}  # by custom_id
        self._submissions: dict[int, Submission] = {}
        for _, entry in read_lines(path, Entry):
            self._apply(entry)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        self._journal = Journal(path)

    def close(self) -> None:
        self._journal.close()

    def batch_ids(self) -> set[str | None]:
        return {submission.batch_id for submission in self._submissions.values()}

    def intend(self, ids: Sequence[str]) -> Submission:
        number = max(self._submissions, default=0) + 1
        self._record(Entry(number, at=time.time(), ids=ids))
        return self._submissions[number]

    def confirm(self, submission: Submission, batch_id: str) -> None:
        self._record(Entry(submission.number, batch_id=batch_id))

    def void(self, submission: Submission, ids: Sequence[str]) -> None:
        """These requests came to nothing, so asking for them again means a new attempt."""
        self._record(Entry(submission.number, void=ids))

    def _record(self, entry: Entry) -> None:
        self._journal.append(entry)
        self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        if entry.at is not None:
            self._submissions[entry.number] = Submission(entry.number, entry.at, entry.ids)
        if submission := self._submissions.get(entry.number):
            submission.batch_id = entry.batch_id or submission.batch_id
            self.submission_of |= dict.fromkeys(entry.ids, submission)
            for custom_id in entry.void:
                if self.submission_of.get(custom_id) is submission:
                    del self.submission_of[custom_id]
