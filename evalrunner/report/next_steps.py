"""What to do after a run, most urgent first."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from evalrunner.english import count
from evalrunner.records import Json
from evalrunner.report.commands import Command, Step
from evalrunner.store import StoredRun

_SELECTING = {"subset": "--subset", "tags": "--tag", "ids": "--case", "sample": "--sample", "seed": "--seed"}
_OVERRIDING = {"models": "--model", "efforts": "--effort", "repeats": "--repeats"}


def run_steps(run: StoredRun, summary: Json) -> list[Step]:
    """There is always at least one."""
    if (run.folder.resolve().parent.parent / "climb.json").exists():
        return [Step("This run is part of a climb. Read the verdict on the climb's page, two folders up")]
    if not _eval_file(run).is_file():
        return [Step(f"The eval is not at {run.manifest.eval_file}. Go on from the folder where the run was made")]
    return list(_steps(run, summary))


def resume_command(run: StoredRun) -> Command:
    """Runs the trials that are unfinished or errored."""
    if source := run.manifest.regraded_from:
        return ["evalrunner", "regrade", run.folder / source, "--eval", _eval_file(run), "--out", run.folder]
    reused = run.manifest.reused_from
    reuse: Command = ["--reuse", run.folder / reused] if reused and (run.folder / reused).is_dir() else []
    return [*repeat_command(run), *reuse, "--out", run.folder]


def repeat_command(run: StoredRun, case_ids: Sequence[str] = ()) -> Command:
    """Starts a new run of the same variants, on the same cases or on `case_ids`."""
    selection = {"ids": list(case_ids)} if case_ids else run.manifest.selection
    return [*_on_every_case(run), *_options(selection, _SELECTING)]


def _steps(run: StoredRun, summary: Json) -> Iterator[Step]:
    def total(*kinds: str) -> int:
        return sum(variant["trials"][kind] for variant in summary["variants"] for kind in kinds)

    if missing := total("unfinished", "errored", "grader_errored"):
        has_cause = total("errored", "grader_errored") or summary["stopped"] not in (None, "interrupted")
        fix = "Fix the cause. If that changes the app or a grader, start a new run. If not, finish this one"
        yield Step(
            f"{count(missing, 'trial')} did not finish. {fix if has_cause else 'Finish the run'}", resume_command(run)
        )
    if total("truncated"):
        yield Step("Raise max_tokens, since answers were cut off, and run again", repeat_command(run))
    if total("crashed"):
        yield Step("Read the crashed cases, fix the app, and run again", repeat_command(run))
    elif total("failed"):
        yield Step("Read the failing cases, change the app, and run again", repeat_command(run))
    if summary["cases"] < summary["total_cases"]:
        yield Step("Run every case before you rely on this score", _on_every_case(run))
    if total("graded") and any("model" in spec for spec in run.manifest.config.get("graders", ())):
        yield Step("Label some answers, to see whether the judge agrees with you", ["evalrunner", "review", run.folder])
    if summary["reviewed"] != summary["cases"]:
        yield Step(
            "Check that the cases and their expected answers are right", ["evalrunner", "review", _eval_file(run)]
        )
    elif total("passed") == total("planned"):
        yield Step("Every trial passed. Add harder cases, and run again", repeat_command(run))


def _eval_file(run: StoredRun) -> Path:
    return run.folder / run.manifest.eval_file


def _on_every_case(run: StoredRun) -> Command:
    chosen = run.manifest.overrides
    if chosen is None:  # the run did not record which of them an option chose, so all are spelt out
        chosen = run.manifest.config | {"repeats": run.manifest.repeats}
    return ["evalrunner", "run", _eval_file(run), *_options(chosen, _OVERRIDING)]


def _options(values: Json, names: dict[str, str]) -> Iterator[str]:
    for key, option in names.items():
        given = values.get(key)
        for value in given if isinstance(given, list) else () if given is None else [given]:
            yield from (option, str(value))
