import compileall
import gc
import json
import os
import re
import sys
import tempfile
import textwrap
from pathlib import Path

import certifi
import pytest
import yaml
from click.testing import CliRunner

from evalrunner.cli import cli
from evalrunner.llm import batches
from evalrunner.store import SECRETS

pytest_plugins = ["tests.needs"]

FROM_OUTSIDE = re.compile(r"(?i)^(ANTHROPIC|OPENAI|AWS|GOOGLE|AZURE|CLOUD_ML|EVALRUNNER)_|_PROXY$|_API_KEY$|_BASE_URL$")


def pytest_sessionstart(session):
    gc.set_threshold(50_000)  # as the command line does
    if not hasattr(session.config, "workerinput"):
        # The tests start it hundreds of times, and Python may have been told to write no bytecode.
        compileall.compile_dir(session.config.rootpath / "evalrunner", quiet=2)


def pytest_collection_finish():
    gc.freeze()  # the libraries and the tests stay to the end, so no search for garbage need visit them


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """Apart from the tests' own folders, since pytest lists all of those each time that it adds one."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """Each HTTP client loads all that it trusts, which is slow, and no test talks to a public server."""
    first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
    path = tmp_path_factory.mktemp("trusted") / "one.pem"
    path.write_text(first + end, encoding="ascii")
    return path


@pytest.fixture(autouse=True)
def isolated(tmp_path, homes, one_certificate, monkeypatch):
    """No test can find a real credential or server, and each starts in an empty folder."""
    for name in list(filter(FROM_OUTSIDE.search, os.environ)):
        monkeypatch.delenv(name)
    home = tempfile.mkdtemp(dir=homes)
    for name in ("HOME", "APPDATA", "USERPROFILE", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, home)
    monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # or each process that imports numpy starts threads that spin
    # A call that a test forgot to script must fail here, not leave the machine.
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:0")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:0")
    # Suggested commands start as the tests were started, so make that the same everywhere.
    monkeypatch.delenv("UV_RUN_RECURSION_DEPTH", raising=False)
    monkeypatch.delenv("CI", raising=False)  # it changes what the terminal may quote
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    SECRETS.clear()


@pytest.fixture
def api(monkeypatch):
    """The fake Messages and chat-completions server, with the environment pointed at it."""
    from tests.fake_api import FakeApi

    monkeypatch.setattr(batches, "FIRST_POLL_S", 0.005)  # its batches are done at once
    with FakeApi() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def quick_batches(monkeypatch):
    """For a test that sends many batches in a row: each waits only a moment for more calls."""
    monkeypatch.setattr(batches, "QUIET_S", 0.03)


@pytest.fixture
def evalrunner():
    """Runs the command line; the result has `exit_code`, `stdout` and `stderr`."""
    return lambda *args, input=None: CliRunner().invoke(cli, list(map(str, args)), input=input, catch_exceptions=False)


@pytest.fixture
def write(tmp_path):
    """Writes a file under the test's folder: text (dedented), bytes, or data as YAML, JSON or JSONL."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        elif not isinstance(content, bytes):
            content = _serialise(path, content).encode()
        path.write_bytes(content)
        return path

    return write


def _serialise(path: Path, data):
    if path.suffix == ".jsonl":
        return "".join(json.dumps(row) + "\n" for row in data)
    return json.dumps(data) if path.suffix == ".json" else yaml.safe_dump(data, sort_keys=False, allow_unicode=True)


@pytest.fixture
def write_eval(write):
    """Writes eval.yaml. `cases` may be {input: expected}; a Claude app and an exact grader are the defaults."""

    def write_eval(cases, file="eval.yaml", **settings):
        if isinstance(cases, dict):
            cases = [{"id": text, "input": text, "expected": expected} for text, expected in cases.items()]
        defaults = {"name": "test", "cases": cases, "app": {"type": "claude"}, "graders": [{"type": "exact"}]}
        config = defaults | settings
        if config["app"]["type"] in ("claude", "openai"):
            config.setdefault("models", ["claude-haiku-5-5"])
        return write(file, config)

    return write_eval


@pytest.fixture
def run(evalrunner):
    """Runs eval.yaml into the folder `out`."""
    return lambda *args, out="out": evalrunner("run", "eval.yaml", "--out", out, *args)
