"""Transcripts one at a time, beside trials that may have none."""

from collections.abc import Callable, Iterable

from evalrunner.records import Key, Transcript, key_of
from evalrunner.store import StoredRun


def transcript_reader(run: StoredRun, keys: Iterable[Key]) -> Callable[[Key], Transcript | None]:
    """A function that must be asked for each of `keys` in turn."""
    transcripts = run.transcripts(keys)
    ahead = next(transcripts, None)

    def transcript_of(key: Key) -> Transcript | None:
        nonlocal ahead
        if ahead is None or key_of(ahead) != key:
            return None
        found, ahead = ahead, next(transcripts, None)
        return found

    return transcript_of
