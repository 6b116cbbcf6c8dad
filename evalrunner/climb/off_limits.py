"""The files that a proposer may neither read nor change."""

import ast
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.records import Json

_OUTPUT_MARKS = (("run.json", "cases.jsonl"), ("split.json", "rounds.jsonl"))


@dataclass(frozen=True)
class OffLimits:
    kinds: dict[Path, str]  # what each file or folder is, by real path

    @classmethod
    def of(cls, evaluation: Eval, climb_file: Path) -> "OffLimits":
        apps = [variant.app for variant in evaluation.variants]
        helpers = set(_imported_by(evaluation.grader_files, evaluation.folder)) - evaluation.app_files
        groups = {
            "imported by a grader": helpers,
            "a file of secrets": [evaluation.folder / app["env_file"] for app in apps if app.get("env_file")],
            "part of a case": _case_paths(evaluation),
            "part of a grader": evaluation.grader_files,
            "a case file": evaluation.case_files,
            "the eval's config": [evaluation.path],
            "the climb's config": [climb_file],
        }
        return cls({real(path): kind for kind, paths in groups.items() for path in paths})

    def kind_of(self, path: Path) -> str | None:
        """What makes this real path off limits, if anything does."""
        if path.name.endswith(".ledger.json"):
            return "a ledger"
        if any(all((folder / name).exists() for name in names) for folder in path.parents for names in _OUTPUT_MARKS):
            return "part of a report"
        return next(filter(None, map(self.kinds.get, (path, *path.parents))), None)


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _case_paths(evaluation: Eval) -> Iterator[Path]:
    """Attachments, and the workspace files that only some cases have."""
    uses = Counter(source for case in evaluation.cases for source in _sources(case.workspace))
    shared = _sources(evaluation.settings.get("workspace"))
    own = [source for source, cases in uses.items() if cases < len(evaluation.cases) and source not in shared]
    attached = (path for case in evaluation.cases for path in case.attachments)
    return (evaluation.folder / path for path in (*own, *attached))


def _sources(workspace: Json | None) -> set[str]:
    """The eval's own folder is left out: a workspace gets only those of its files that are not private."""
    return {workspace.get("from", "."), *workspace.get("files", {}).values()} - {"."} if workspace else set()


def _imported_by(files: frozenset[Path], folder: Path) -> Iterator[Path]:
    """The modules beside a grader or beside the eval that graders import, and those that these import."""
    waiting = [path for path in files if path.suffix == ".py"]
    seen = set(waiting)
    while waiting:
        source = waiting.pop()
        for name in _module_names(source):
            stems = [home.joinpath(*name.split(".")) for home in (source.parent, folder)]
            for path in (path for stem in stems for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")):
                if path not in seen and path.is_file():
                    seen.add(path)
                    waiting.append(path)
                    yield path


def _module_names(source: Path) -> Iterator[str]:
    try:
        tree = ast.parse(source.read_bytes())
    except (OSError, SyntaxError, ValueError):  # loading the grader reports it
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from filter(None, [node.module])
            yield from (".".join(filter(None, [node.module, alias.name])) for alias in node.names)
