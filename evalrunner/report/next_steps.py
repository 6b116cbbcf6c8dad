"""What to do next, most urgent first, as commands that can be pasted."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from evalrunner.errors import as_argument
from evalrunner.graders import grader_of
from evalrunner.records import Json
from evalrunner.store import StoredRun
from evalrunner.store.files import relative
from evalrunner.store.runs import SuiteManifest
from evalrunner.wording import count

Command = list[str | Path]


class Step(NamedTuple):
    """Give every path in `command` as a Path, so that it can be written for the place where it is read."""

    purpose: str  # a sentence without its full stop
    command: Sequence[str | Path] = ()

    def in_terminal(self) -> str:
        words = self._started_by(_launcher(Path.cwd()))
        return " ".join(_quoted(_from_here(word) if isinstance(word, Path) else word) for word in words)

    def from_folder(self, folder: Path) -> str:
        """For a file in `folder`, which may be moved or shared, and so must not hold a path of this machine."""
        words = self._started_by(_shared_launcher(folder))
        return " ".join(_quoted(_from(folder, word) if isinstance(word, Path) else word) for word in words)

    def words(self, folder: Path) -> list[str | Json]:
        """For assets/commands.js, which makes the paths absolute."""
        linked = folder.resolve() != Path(os.path.abspath(folder))
        return [
            {"path": _from(folder, word), "linked": linked} if isinstance(word, Path) else _quoted(word)
            for word in self._started_by(_shared_launcher(None))
        ]

    def _started_by(self, launcher: Command) -> Command:
        program, *arguments = self.command
        return [*(launcher if program == "evalrunner" else [program]), *arguments]


def command_line(*arguments: str | Path) -> str:
    """An evalrunner command for the terminal."""
    return Step("", ["evalrunner", *arguments]).in_terminal()


def steps_text(steps: Iterable[Step]) -> str:
    """For the terminal. Each command has a line of its own, which must not be wrapped."""
    lines = (f"{step.purpose}:\n  {step.in_terminal()}" if step.command else f"{step.purpose}." for step in steps)
    return "\n".join(f"Next: {line}" if n == 0 else line for n, line in enumerate(lines))


def _project() -> Path:
    """The folder that holds the virtual environment."""
    return Path(sys.prefix).resolve().parent


def _shared_launcher(folder: Path | None) -> Command:
    """A file may be shared, so it does not say where an install outside the user's project is."""
    return _launcher(folder) if Path.cwd().is_relative_to(_project()) else ["evalrunner"]


def _launcher(folder: Path | None) -> Command:
    """What starts this evalrunner in `folder` (None: in any), from a shell whose PATH may lack it."""
    project = _project()
    if "UV_RUN_RECURSION_DEPTH" in os.environ and (project / "pyproject.toml").is_file():  # `uv run` sets it
        option: Command = [] if folder and folder.resolve() == project else ["--project", project]
        return ["uv", "run", *option, "evalrunner"]
    script = shutil.which("evalrunner", path=Path(sys.executable).parent)
    return [Path(script)] if script and not shutil.which("evalrunner") else ["evalrunner"]


def _quoted(word: str) -> str:
    """Plain words stay bare, since PowerShell does not run a program whose name is in quotes."""
    return word if word.replace("-", "").isalnum() else as_argument(word)


def _from_here(path: Path) -> str:
    return _from(Path.cwd(), path) if path.resolve().is_relative_to(Path.cwd()) else str(path.resolve())


def _from(folder: Path, path: Path) -> str:
    short = relative(path, folder)
    return f"./{short}" if short.startswith("-") else short  # or it would be read as an option


_SELECTING = {"subset": "--subset", "tags": "--tag", "ids": "--case", "sample": "--sample", "seed": "--seed"}
_OVERRIDING = {
    "models": "--model",
    "efforts": "--effort",
    "repeats": "--repeats",
    "budget_usd": "--budget",
    "against": "--against",
}


def run_steps(run: StoredRun, summary: Json) -> list[Step]:
    """There is always at least one."""
    from evalrunner.documents import IN_MEMORY  # here, since --help imports this module

    if run.is_in_a_climb:
        return [Step("This run is part of a climb. Read the verdict on the climb's page, two folders up")]
    if run.eval_file.name == IN_MEMORY.name:
        return [Step("This eval was given as a dict. Continue from the Python program that ran it")]
    if not run.eval_file.is_file():
        return [Step(f"The eval is not at {run.manifest.eval_file}. Continue from the folder where the run was made")]
    return list(_steps(run, summary))


def resume_command(run: StoredRun) -> Command:
    """Runs the trials that are unfinished or errored."""
    if source := run.manifest.regraded_from:
        return ["evalrunner", "regrade", run.folder / source, "--eval", run.eval_file, "--out", run.folder]
    reused = run.manifest.reused_from
    reuse: Command = ["--reuse", run.folder / reused] if reused and (run.folder / reused).is_dir() else []
    return [*repeat_command(run), *reuse, "--out", run.folder]


def resume_step(run: StoredRun) -> Step:
    """For a run that has stopped."""
    how = "Choose a higher --budget, and go on" if run.manifest.stop_kind == "budget" else "To go on"
    return Step(f"What finished is kept. {how}", resume_command(run))


def repeat_command(run: StoredRun, case_ids: Sequence[str] = ()) -> Command:
    """Starts a new run of the same variants, on the same cases or on `case_ids`."""
    selection = {"ids": list(case_ids)} if case_ids else run.manifest.selection
    return [*_on_every_case(run), *_options(selection, _SELECTING)]


def suite_command(folder: Path, suite: SuiteManifest) -> Command:
    """Starts a new run of the suite that is in `folder`."""
    paths = (folder / path for path in suite.paths)
    return ["evalrunner", "run", *paths, *_options(suite.options, _SELECTING | _OVERRIDING)]


def _steps(run: StoredRun, summary: Json) -> Iterator[Step]:
    def total(*kinds: str) -> int:
        return sum(variant["trials"][kind] for variant in summary["variants"] for kind in kinds)

    is_recorded = all(variant.app["type"] == "recorded" for variant in run.variants_by_id.values())
    errors = total("grader_errored") if is_recorded else total("errored", "grader_errored")
    missing = total("unfinished") + errors
    if missing and missing == total("grader_errored"):
        yield Step(
            f"{count(missing, 'answer')} could not be graded. If you change a grader, grade the stored answers again",
            ["evalrunner", "regrade", run.folder],
        )
        yield Step("If the cause was elsewhere, fix it and finish this run", resume_command(run))
    elif missing and run.manifest.stop_kind == "budget":
        yield resume_step(run)
    elif missing:
        has_cause = errors or summary["stopped"] not in (None, "interrupted")
        fix = "Fix the cause. If that changes the app or a grader, start a new run. If not, finish this one"
        yield Step(
            f"{count(missing, 'trial')} did not finish. {fix if has_cause else 'Finish the run'}", resume_command(run)
        )
    if (against := summary.get("against")) and against["outcome"] == "incomplete" and not against["comparisons"]:
        yield Step(f"Nothing was compared with {against['ref']}. Fix the cause, and run again", repeat_command(run))
    if is_recorded and total("errored", "truncated"):
        yield Step("Correct or leave out the rows that have no whole answer, and run again", repeat_command(run))
    elif total("truncated"):
        yield Step("Raise max_tokens, since answers were cut off, and run again", repeat_command(run))
    if total("failed"):
        failing: Command = ["evalrunner", "show", run.folder, "--failing"]
        yield Step(f"Read the {'crashed' if total('crashed') else 'failing'} cases", failing)
        yield Step(f"{'Fix' if total('crashed') else 'Change'} the app, and run again", repeat_command(run))
    if summary["cases"] < summary["total_cases"]:
        yield Step("Run every case before you rely on this score", _on_every_case(run))
    if total("graded") and any(grader_of(spec).calls for spec in run.manifest.settings.graders):
        yield Step("Label some answers, to see whether the judge agrees with you", ["evalrunner", "review", run.folder])
    if summary["reviewed"] != summary["cases"]:
        yield Step("Check that the cases and their expected answers are right", ["evalrunner", "review", run.eval_file])
    elif total("passed") == total("planned"):
        yield Step("Every trial passed. Add harder cases, and run again", repeat_command(run))


def _on_every_case(run: StoredRun) -> Command:
    chosen = run.manifest.overrides
    if chosen is None:  # the run did not record which of them an option chose, so the command names them all
        chosen = run.manifest.settings.derive(repeats=run.manifest.repeats).as_json()
    if run.manifest.against:
        chosen = chosen | {"against": run.manifest.against.ref}
    return ["evalrunner", "run", run.eval_file, *_options(chosen, _OVERRIDING)]


def _options(values: Json, names: dict[str, str]) -> Iterator[str]:
    for key, option in names.items():
        given = values.get(key)
        for value in given if isinstance(given, list) else () if given is None else [given]:
            yield from (option, str(value))
