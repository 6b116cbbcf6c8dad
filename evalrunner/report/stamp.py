"""Tells whether a large run's report is up to date, so that it is not written again.

The stamp is a hash of all that the report was made from, and of the report's own files. It is kept beside the page's
chunks. A small report has no chunks and no stamp, since writing it takes almost no time.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import evalrunner
from evalrunner.errors import InputError
from evalrunner.records import Json
from evalrunner.report.next_steps import Step, run_steps
from evalrunner.store import SECRETS, StoredRun, digest, encode_exactly, read_json, write_file
from evalrunner.store.retention import REPORT_STAMP
from evalrunner.store.runs import MANIFEST


def _files_in(folder: Path) -> Iterator[tuple[str, int, int, int]]:
    """Each file's name, size and times. Any write changes them."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(names):
            if name != MANIFEST and not name.startswith("."):  # each resume writes the manifest again
                status = os.stat(os.path.join(parent, name))
                yield name, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _stamp_of(run: StoredRun, steps: Sequence[Step]) -> bytes:
    """The results are hashed as they were read, since another process may have added to their file since."""
    files = [*_files_in(run.folder), *_files_in(Path(evalrunner.__file__).parent)]
    commands = [(step.from_folder(run.folder), step.words(run.folder)) for step in steps if step.command]
    results = [(trial.status, trial.score) for trial in run.trials.values()]
    parts = (str(run.folder), run.manifest, results, files, commands, SECRETS.checksums())
    return digest(encode_exactly(parts)).encode()


def write_stamp(run: StoredRun, steps: Sequence[Step]) -> None:
    """A report that compares with another run gets none, since that run may change."""
    compares = run.manifest.against or run.manifest.settings.gates.no_regression
    if (path := run.folder / REPORT_STAMP).parent.is_dir() and not compares:
        with suppress(OSError):  # a file that cannot be examined, such as a broken link
            write_file(path, _stamp_of(run, steps))


def current_report(run: StoredRun) -> tuple[Json, list[Step]] | None:
    """The stored summary and the next steps, if writing the report again would change nothing."""
    with suppress(OSError, InputError, LookupError, TypeError):  # summary.json may be missing, or edited in any way
        stamp = (run.folder / REPORT_STAMP).read_bytes()
        summary = read_json(run.folder / "summary.json", dict)
        if stamp == _stamp_of(run, steps := run_steps(run, summary)):
            return summary, steps
    return None
