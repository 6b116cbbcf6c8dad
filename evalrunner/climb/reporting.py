"""A finished climb's report: its stored summary, and the user's files as they are at this moment."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evalrunner.climb.figures import with_figures
from evalrunner.climb.folder import ClimbFolder
from evalrunner.climb.next_steps import eval_file_of, existing, next_steps
from evalrunner.climb.patches import Changes, state_of
from evalrunner.climb.records import Results
from evalrunner.config import load_document
from evalrunner.errors import InputError
from evalrunner.process import git_root
from evalrunner.records import Json
from evalrunner.report.climb import write_climb_report
from evalrunner.run.folder import relative
from evalrunner.store import digest, open_run, read_climb_summary

_LARGEST_CONFIG = 100_000  # bytes; a larger YAML file holds cases


def report_climb(path: Path) -> Json:
    """Writes the page and the Markdown again. What the climb stored stays as it is."""
    folder = ClimbFolder(path)
    summary = read_summary(folder)
    if "root" not in summary:
        summary |= next(_places(folder, summary), {"config_file": None, "root": None})
    summary = with_state_of_files(folder, summary)
    write_climb_report(path, summary, next_steps(summary, path))
    return summary


def with_state_of_files(folder: ClimbFolder, summary: Json) -> Json:
    root = existing(folder.path, summary["root"])
    return summary | {"change_in_files": state_of(folder.exact("changes", Changes), root) if root else "unknown"}


def places(folder: ClimbFolder, config_file: Path, root: Path) -> Json:
    return {"config_file": relative(config_file, folder.path), "root": relative(root, folder.path)}


def read_summary(folder: ClimbFolder) -> Json:
    """The first release stored only the cautious figures. The others are worked out from its runs."""
    summary = read_climb_summary(folder.path)
    if "measured" in summary["gain"]:
        return summary
    before, after = (_verdict_results(folder, summary, side) for side in ("baseline", "best"))
    tie = "test 0.0 points: "
    for entry in summary["rounds"]:
        misnamed = f"{tie}train alone rose, which is overfitting"
        entry["reason"] = entry["reason"].replace(misnamed, f"{tie}test did not confirm the gain")
    return with_figures(summary, folder, before, after)


def _verdict_results(folder: ClimbFolder, summary: Json, side: str) -> Results:
    run = open_run(folder.path / summary[side]["run"])
    ids = {case.id for case in run.cases} if summary["best"]["round"] else set(folder.split().test)
    variant = run.manifest.variants[0].id
    results = {case.id: list(filter(None, run.trials_of(variant, case))) for case in run.cases if case.id in ids}
    return {case_id: trials for case_id, trials in results.items() if trials}


def _places(folder: ClimbFolder, summary: Json) -> Iterator[Json]:
    """The first release did not store where the climb's config is. It is usually beside the eval, or just above."""
    if not (eval_file := eval_file_of(summary, folder.path)):
        return
    hashes, home = folder.manifest().plan_hashes, eval_file.parent
    for path in (path for place in (home, home.parent) for path in sorted(place.glob("*.y*ml"))):
        with suppress(InputError, OSError):
            if path.stat().st_size > _LARGEST_CONFIG or b"targets" not in path.read_bytes():
                continue
            data = load_document(path, "hillclimb").data
            is_same = all(hashes.get(f"`{key}`") == digest(data[key]) for key in ("eval", "targets", "objective"))
            if is_same and (path.parent / data["eval"]).samefile(eval_file):
                yield places(folder, path, path.parent / data["root"] if "root" in data else git_root(home) or home)
