"""What to do after a climb, for each verdict and each state of the user's files."""

from pathlib import Path

from evalrunner.records import Json
from evalrunner.report.commands import Step
from evalrunner.run.folder import relative
from evalrunner.store import read_manifest


def next_steps(summary: Json, folder: Path) -> list[Step]:
    """A step is left out if it needs a file that is not on this machine."""
    config, root = (existing(folder, summary[key]) for key in ("config_file", "root"))
    eval_file, state = eval_file_of(summary, folder), summary["change_in_files"]

    def run(purpose: str) -> list[Step]:
        return [Step(purpose, ["evalrunner", "run", eval_file])] if eval_file else []

    def climb(purpose: str, *options: str | Path) -> list[Step]:
        return [Step(purpose, ["evalrunner", "hillclimb", config, *options])] if config else []

    def git_apply(purpose: str, *options: str) -> list[Step]:
        if not root:
            return []
        return [Step(purpose, ["git", "-C", root, "apply", *options, relative(folder / "best.patch", root)])]

    def apply(purpose: str) -> list[Step]:
        if state == "edited":
            return git_apply(f"{purpose}, on top of your edits. What does not fit goes to .rej files", "--reject")
        return climb(purpose, "--out", folder, "--apply") or git_apply(purpose)

    if not summary["patch"]:
        steps = run("Read the failing cases, to see what the app lacks")
        steps += climb("Change the targets, the proposer or the limits, and climb again")
    elif state == "written":
        steps = run("Run the whole eval on the changed app, then commit the change with the eval's ledger")
        undo = git_apply("To undo the change", "-R")
        steps = steps + undo if summary["verdict"] == "merge" else undo + run("Or run the whole eval on it")
    elif summary["verdict"] == "merge":
        steps = apply("Write the change to your files")
    elif summary["verdict_reason"] == "too_few_cases":
        steps = climb("Add cases to the eval, and climb again") + apply("To take the change without that proof")
    else:
        steps = [_comparison(summary, folder), *climb("Change the targets or the proposer, and climb again")]
    return steps or [_comparison(summary, folder) if summary["best"]["round"] else _baseline_report(summary, folder)]


def eval_file_of(summary: Json, folder: Path) -> Path | None:
    run = folder / summary["start"]["run"]
    return existing(run, read_manifest(run).eval_file)


def existing(folder: Path, name: str | None) -> Path | None:
    path = (folder.resolve() / name).resolve() if name else None
    return path if path and path.exists() else None


def _comparison(summary: Json, folder: Path) -> Step:
    runs = (folder / summary[side]["run"] for side in ("baseline", "best"))
    return Step("See where the change helped and where it hurt", ["evalrunner", "compare", *runs])


def _baseline_report(summary: Json, folder: Path) -> Step:
    return Step("Read the baseline's failing cases", ["evalrunner", "report", folder / summary["start"]["run"]])
