"""Grades the delivered code on a check that the harness never saw."""

import tempfile
from pathlib import Path

from verifier import verify

from evalrunner import Grade


def works(output, expected):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "solution.py")
        path.write_text(output["code"], encoding="utf-8")
        error = verify(path, [expected])
    return Grade(0.0, error.splitlines()[-1]) if error else Grade(1.0, f"{expected} holds")
