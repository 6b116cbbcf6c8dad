"""One import, from the config's path to the files of the eval."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from evalrunner.build.formats import settings_text
from evalrunner.build.promptfoo.converting import convert
from evalrunner.build.promptfoo.entries import CODE_FILES, Entry
from evalrunner.build.promptfoo.project import Project
from evalrunner.config import load_eval
from evalrunner.errors import InputError, Problem
from evalrunner.store import write_file
from evalrunner.store.secrets import SHORTEST

EVAL_FILE = "eval.yaml"
_UNSET_VARIABLE = re.compile(r"the environment variable \w+ is not set")


@dataclass(frozen=True)
class Imported:
    path: Path
    cases: int
    unconverted: list[Problem]
    notes: list[Problem]


def import_config(path: Path, out: Path) -> Imported:
    """Writes the eval into `out`. An InputError means that nothing was written."""
    if path.suffix in CODE_FILES:
        raise InputError(Problem(str(path), "a config that is a program is not run", "save its object as JSON or YAML"))
    project = Project(path.parent, out)
    findings, converted = project.findings, None
    with findings.collecting():
        converted = convert(Entry.of_file(path), project)
    if findings.errors or not converted:
        raise InputError(*_in_order(findings.errors or findings.unconverted))
    settings, cases = converted
    project.files[EVAL_FILE] = _header(path, _in_order(findings.unconverted)) + settings_text(settings)
    _blank_keys(project)
    _write(project)
    _try_loading(project)
    return Imported(out / EVAL_FILE, len(cases), _in_order(findings.unconverted), _in_order(findings.notes))


def _in_order(problems: Iterable[Problem]) -> list[Problem]:
    def position(problem: Problem) -> list[str]:
        return [part.zfill(9) if part.isdecimal() else part for part in problem.place.split(":")]

    return sorted(dict.fromkeys(problems), key=position)


def _header(path: Path, unconverted: list[Problem]) -> str:
    lines = [f"Imported from {path.name}." + (" Not converted:" if unconverted else "")]
    lines += [f"  {os.path.basename(problem.place)}: {problem.cause}" for problem in unconverted]
    return "".join("# " + "".join(c if c.isprintable() else " " for c in line) + "\n" for line in lines)


def _blank_keys(project: Project) -> None:
    """A key may have been pasted into a prompt or a test as well."""
    for key, variable in project.keys.items():
        for name, text in project.files.items():
            if len(key) >= SHORTEST and re.search(r"\d", key) and key in text:  # not a word such as "not-needed"
                project.files[name] = text.replace(key, f"REMOVED_{variable}")
                cause = f"the key for {variable} is also in this file's text, where it became REMOVED_{variable}"
                project.findings.unconverted.append(Problem(str(project.out / name), cause))


def _write(project: Project) -> None:
    paths = {project.out / name: text for name, text in project.files.items()}
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise InputError(
            *(Problem(str(path), "this file exists", "choose another --out, or move it") for path in taken)
        )
    for path, text in paths.items():
        write_file(path, text)


def _try_loading(project: Project) -> None:
    try:
        load_eval(project.out / EVAL_FILE)
    except InputError as error:
        for problem in error.problems:
            is_a_reminder = _UNSET_VARIABLE.fullmatch(problem.cause)
            (project.findings.notes if is_a_reminder else project.findings.unconverted).append(problem)
