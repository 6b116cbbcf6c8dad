import os
import subprocess
import sys

import pytest

MAIN = "from evalrunner.cli import main; main()"


@pytest.fixture
def process():
    """Runs the command line in a process of its own, after the Python in `setup`."""

    def process(*args, setup="", env={}, **options):  # noqa: B006
        argv = [sys.executable, "-c", f"{setup}\n{MAIN}", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", "errors": "replace"}
        done = subprocess.run(argv, env=os.environ | env, stdin=subprocess.DEVNULL, **pipes | options)
        assert not any(sign in (done.stderr or "") for sign in ("Traceback", "unexpected")), done.stderr
        return done

    return process


@pytest.fixture
def stored_text(tmp_path):
    """All that the files under a folder hold."""

    def stored_text(folder="out"):
        files = [path for path in (tmp_path / folder).rglob("*") if path.is_file()]
        assert files
        return "\n".join(path.read_text(encoding="utf-8") for path in files)

    return stored_text
