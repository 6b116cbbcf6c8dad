"""The files that an app reads, going by its settings and its source, and the cases that stand in them."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from evalrunner.apps import options_of
from evalrunner.config import Eval
from evalrunner.project import files_in, real
from evalrunner.project.borrowing import WEIGHTS, is_tool
from evalrunner.project.corpus import CaseFinder
from evalrunner.project.environment import read_environment
from evalrunner.project.listing import is_in_output, is_log
from evalrunner.project.user_code import code_files, code_used_by, is_named_on_import, paths_read_by
from evalrunner.records import Json, as_text
from evalrunner.running.files import project_of
from evalrunner.store.files import relative

MOST_FILES = 100_000  # of one folder
_NOT_TEXT = (*WEIGHTS, ".faiss", ".npy", ".npz", ".png", ".jpg", ".jpeg", ".webp", ".gif", ".mp3", ".mp4", ".wav")
_IN_SETTING = re.compile(r"[\w./*~-]+")


def _files_at(path: Path, evaluation: Eval) -> Iterator[Path]:
    """A folder that holds the eval, such as ".", is where paths start, and not a corpus."""
    if os.path.isfile(path):
        yield path
    elif os.path.isdir(path) and not real(evaluation.folder).is_relative_to(real(path)) and not is_tool(path):
        yield from (file for file in islice(files_in(path), MOST_FILES) if real(file) not in _of_eval(evaluation))


def _of_eval(evaluation: Eval) -> frozenset[Path]:
    return evaluation.case_files | set(evaluation.config_files)


def _files_read(evaluation: Eval, app: Json) -> set[Path]:
    folder, specs, project = evaluation.folder, [app, *app.get("tools", ())], project_of(evaluation)
    code = code_used_by(specs, folder, never=_of_eval(evaluation))
    starts = [folder / app.get("cwd", ""), project.root]
    settings = as_text(
        [[*read_environment(spec, folder).values(), spec.get("args"), spec.get("run")] for spec in specs]
    )
    paths = {start / name for start in starts for name in _IN_SETTING.findall(settings)}
    paths = {path for path in paths if path.is_relative_to(project.root)}  # any other is likely a tool's
    for source in code:
        paths |= paths_read_by(source, [source.parent, *starts])
    paths |= {Path(found) for path in paths if "*" in path.name for found in _matching(path, evaluation)}
    files = {Path(os.path.normpath(file)) for path in paths for file in _files_at(path, evaluation)}
    files |= {file for pattern in app.get("watch") or () for file in project.matching(pattern)} - _of_eval(evaluation)
    if "run" not in app:  # a grader or a demo in the app's file may read the cases, though the app does not
        functions = {
            file: spec.get("function", "").rpartition(":")[2] for spec in specs for file in code_files(spec, folder)
        }
        for file in (file for file in _of_eval(evaluation) if file.name not in settings):
            if not any(is_named_on_import(file.name, source, functions.get(source)) for source in code):
                files.discard(file)
    return files | code


def _matching(pattern: Path, evaluation: Eval) -> list[str]:
    """A bare pattern, such as *.json, is meant for another folder than the eval's."""
    is_bare = real(evaluation.folder).is_relative_to(real(pattern.parent)) and pattern.name.startswith("*")
    return [] if is_bare or "*" in str(pattern.parent) else glob.glob(str(pattern))


def cases_in_app_files(evaluation: Eval, apps: Sequence[Json]) -> dict[str, list[str]]:
    """Case ids, by the file's path from the eval's folder."""
    programs = {as_text(app): app for app in apps if options_of(app).runs_user_code}
    read = {file for app in programs.values() for file in _files_read(evaluation, app)}
    files = [file for file in sorted(read) if not (file.name.endswith(_NOT_TEXT) or is_log(file.name))]
    found = CaseFinder(evaluation.cases).cases_in(files) if files else {}
    ours = (".ledger.json", ".review.json")
    return {
        relative(file, evaluation.folder): ids
        for file, ids in found.items()
        if not (is_in_output(file) or file.name.endswith(ours))
    }
