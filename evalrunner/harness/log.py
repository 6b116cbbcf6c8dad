"""Appends an event to a harness log. It needs only Python 3.9's standard library, so it can be copied anywhere."""

from __future__ import annotations

import errno
import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

DEFAULT_LOG = ".dev-kit/trace/events.jsonl"
_THIS_RUN = os.urandom(6).hex()


def log_event(
    event_type: str,
    subject_id: str,
    *,
    parent_id: str | None = None,
    outcome: str | None = None,
    stage: str | None = None,
    run_id: str = _THIS_RUN,
    workflow_id: str = "default",
    source: str = "harness",
    agent: str | None = None,
    provider: str | None = None,
    model: str | None = None,
    path: str | os.PathLike[str] | None = None,
    **evidence: Any,
) -> str:
    """Append one event and return its id, for use as a later event's `parent_id`.

    Other keywords go into `evidence_ref`. `stage` and `outcome` default to the two halves of `event_type`, and
    `run_id` to an id made at import. The log is $EVALRUNNER_TRACE, else `path`, else DEFAULT_LOG.
    Any number of threads and processes may call this at once. It raises ValueError for what would be an invalid line.
    """
    event_id = os.urandom(16).hex()
    texts = {"event_id": event_id, "event_type": event_type, "subject_id": subject_id}
    texts |= {"run_id": run_id, "workflow_id": workflow_id, "source": source}
    texts |= {"stage": stage or str(event_type).split(".")[0], "outcome": outcome or str(event_type).split(".")[-1]}
    optional = {"parent_id": parent_id, "agent": agent, "provider": provider, "model": model}
    texts |= {name: value for name, value in optional.items() if value is not None}
    for name, value in texts.items():
        if not (isinstance(value, str) and value):
            raise ValueError(f"log_event: {name} must be a non-empty string, not {value!r}")

    now = datetime.now(timezone.utc).isoformat(timespec="microseconds")  # noqa: UP017 (datetime.UTC is from 3.11)
    event = {"schema_version": 1, "ts": now, **texts, "parent_id": parent_id, "evidence_ref": evidence}
    line = json.dumps(event, ensure_ascii=False, allow_nan=False, default=str) + "\n"
    # The variable wins so that, in an eval, a harness that names its own log still writes to the trial's.
    _append(Path(os.environ.get("EVALRUNNER_TRACE") or path or DEFAULT_LOG), line.encode("utf-8", "replace"))
    return event_id


def _append(path: Path, line: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file, _locked(file.fileno()):
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # a writer was killed mid-line; its partial line must not spoil this event too
                line = b"\n" + line
        file.write(line)
        file.flush()


if sys.platform == "win32":
    import msvcrt

    def _lock_byte(descriptor: int, mode: int) -> None:
        # Windows locks keep readers out too, so lock a byte far past the content.
        position = os.lseek(descriptor, 0, os.SEEK_CUR)
        os.lseek(descriptor, 2**31 - 2, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, mode, 1)
        finally:
            os.lseek(descriptor, position, os.SEEK_SET)

    @contextmanager
    def _locked(descriptor: int) -> Iterator[None]:
        while True:
            try:
                _lock_byte(descriptor, msvcrt.LK_LOCK)
                break
            except OSError as error:
                if error.errno != errno.EDEADLOCK:  # LK_LOCK gives up after ten tries
                    raise
        try:
            yield
        finally:
            _lock_byte(descriptor, msvcrt.LK_UNLCK)

else:
    import fcntl

    @contextmanager
    def _locked(descriptor: int) -> Iterator[None]:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if another thread has forked meanwhile
