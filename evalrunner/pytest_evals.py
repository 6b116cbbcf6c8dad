"""Evals as pytest's tests. The first of an eval's tests runs it, and the others read that result."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pytest
from filelock import FileLock

from evalrunner import api
from evalrunner.config.finding import evals_under
from evalrunner.documents.layers import read_layers
from evalrunner.errors import FatalError, InputError
from evalrunner.records import Json
from evalrunner.report import wording
from evalrunner.report.text import clip, printable
from evalrunner.store import digest, write_file
from evalrunner.wording import in_one_line

_SHARED = "evalrunner_results"  # under xdist, the folder in which the workers leave their results
_NO_GATE = "completes"
_SHOWN_FAILURES = 3


def _run(file: Path) -> Json:
    """What the eval's tests need to know, or under `error` why it did not run."""
    try:
        report = api.run(file)
    except (InputError, FatalError) as error:
        return {"error": str(error)}
    except Exception as error:  # the next gate must not run it again. The message may hold a secret
        return {"error": f"stopped by an unexpected {type(error).__name__}; `evalrunner run` says more"}
    failing: dict[str, str] = {}
    for row in sorted(report.rows(), key=lambda row: row["score"] is not None):  # errors first
        if row["reason"]:
            failing.setdefault(row["case_id"], row["reason"])
    lines = [clip(in_one_line(f"{case}: {reason}"), 200) for case, reason in islice(failing.items(), _SHOWN_FAILURES)]
    return {"summary": report.summary, "failing": lines, "page": str((report.folder / "index.html").absolute())}


def _why_not(gate: str, summary: Json) -> list[str]:
    """Empty if the test passes."""
    results = [each for each in summary["gates"] if each["gate"] == gate]
    lines = [wording.about_variant(each) for each in results if each["verdict"] != "pass"]
    if summary["stopped"]:
        lines.append(f"Stopped early: {summary['stopped']}")
    if unscored := wording.marks(summary).get("Incomplete"):
        lines.append(f"Incomplete: {unscored}")
    if gate == _NO_GATE and summary["gates"]:
        lines.append("The eval's gates have changed since its tests were collected")
    return lines


class EvalTest(pytest.Item):
    parent: "EvalFile"

    def runtest(self) -> None:
        result = self.parent.result
        if "error" in result:
            pytest.fail(printable(result["error"]), pytrace=False)
        self.user_properties.append(("report", result["page"]))
        if lines := _why_not(self.name, result["summary"]):
            lines += [*(f"  {line}" for line in result["failing"]), f"report: {result['page']}"]
            pytest.fail(printable("\n".join(lines)), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid


class EvalFile(pytest.File):
    def collect(self) -> Iterator[EvalTest]:
        """An eval that cannot be read gets one test, which then says what is wrong with it."""
        try:
            gates = read_layers(self.path)[0].data["gates"]
            names = [name for name, limit in gates.items() if limit not in (None, [], {})]
        except (InputError, LookupError, TypeError, AttributeError):
            names = []
        for name in names or [_NO_GATE]:
            test = EvalTest.from_parent(self, name=name)
            test.add_marker("evalrunner")
            yield test

    @cached_property
    def result(self) -> Json:
        shared = getattr(self.config, "workerinput", {}).get(_SHARED)
        if not shared:
            return _run(self.path)
        file = Path(shared, f"{digest(str(self.path))}.json")
        with FileLock(file.with_suffix(".lock")):
            if not file.exists():
                # If this worker dies, the next must not pay for the eval again.
                write_file(file, json.dumps({"error": "the worker that ran this eval did not finish it"}))
                write_file(file, json.dumps(_run(self.path)))
            stored: Json = json.loads(file.read_bytes())
        return stored


class Evals:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        if config.args_source == config.ArgsSource.TESTPATHS:  # those say where the Python tests are, not the evals
            config.args += map(str, sorted(set(evals_under(config.rootpath)) - self._files_under_paths()))
        self._files = self._files_under_paths()

    def _files_under_paths(self) -> set[Path]:
        """Those that `evalrunner run` would take from the same paths."""
        start = self._config.invocation_params.dir
        paths = [Path(os.path.abspath(start / argument.partition("::")[0])) for argument in self._config.args]
        return {file for path in paths for file in (evals_under(path) if path.is_dir() else [path])}

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> EvalFile | None:
        if file_path.suffix.lower() in (".yaml", ".yml") and file_path in self._files:
            return EvalFile.from_parent(parent, path=file_path)
        return None

    @cached_property
    def _shared(self) -> str:
        folder = tempfile.mkdtemp(prefix="evalrunner-pytest-")
        self._config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        return folder

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SHARED] = self._shared
