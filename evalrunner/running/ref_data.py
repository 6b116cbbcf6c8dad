"""For `run --against`: the data that git ignores, such as a search index.

Git has no version of it for the ref. If it was built from today's files, lending it would hide the change. So the eval
says under `against` which data the ref builds for itself, and which data both sides share.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.process import ProcessError, run_command, shortened, user_environment
from evalrunner.process.commands import describe_exit
from evalrunner.project import find_python, real
from evalrunner.project.borrowing import WEIGHTS, Step
from evalrunner.project.environment import read_environment
from evalrunner.running.files import Files, roots_of
from evalrunner.running.folder import REPORTS
from evalrunner.settings import AgainstSettings
from evalrunner.store.files import relative, writing
from evalrunner.wording import listed

_MOST_BUILDS = 3  # that are kept for one eval
_WHERE_IT_RUNS = (
    "the command must work on the ref's files, and it starts in the app's working folder: "
    "the eval's folder, unless the ref's eval sets `cwd`"
)


def _paths(evaluation: Eval, names: Iterable[str]) -> list[Path]:
    return [Path(os.path.normpath(real(evaluation.folder) / name)) for name in names]


def rebuilt_paths(today: Eval, root: Path) -> list[Path]:
    paths = _paths(today, (today.settings.against or AgainstSettings()).rebuild)
    for path in (path for path in paths if root not in path.parents):
        cause = f"{path} is not inside the git repository, so the ref cannot have its own"
        raise InputError(Problem("against.rebuild", cause, "name a file or folder inside the repository"))
    return paths


def undeclared_data(today: Eval, borrowed: Collection[Step], root: Path) -> Problem | None:
    """About the ignored files that the app names, and that the ref would get from today although nobody said so."""
    lent = {step.source for step in borrowed if step.action in ("copy", "watch") and step.source.is_relative_to(root)}
    if not lent:
        return None
    shared = _paths(today, (today.settings.against or AgainstSettings()).share)
    files = Files(today, REPORTS)
    read = {real(file) for variant in today.variants for file in files.data_of(variant.app)}
    read -= set(map(real, today.case_files | today.app_files))
    data = [
        file
        for file in sorted(read)
        if not (file.name.endswith((*WEIGHTS, ".py")) or file.name.startswith("."))
        and not lent.isdisjoint((file, *file.parents))
        and not any(map(file.is_relative_to, shared))
    ]
    if not data:
        return None
    names = listed([relative(file, real(today.folder)) for file in data])
    cause = f"the app uses {names}, which git ignores. If your change went into that data, the ref would get it too"
    fix = (
        "if the data is built from the repository, as an index is, add `against: {rebuild: [PATH], run: [COMMAND]}` "
        "to the eval. If not, add `against: {share: [PATH]}`"
    )
    return Problem("", cause, fix)


async def _run(argv: Sequence[str], in_copy: Eval, extra_env: Mapping[str, str]) -> None:
    """In the app's working folder, with the app's variables and its Python."""
    app, folder = in_copy.variants[0].app, in_copy.folder
    if argv[0] in ("python", "python3"):
        argv = [str(find_python(folder, app.get("python", in_copy.settings.python))), *argv[1:]]
        if argv[1:2] == ["-m"]:  # it finds the project's modules, as the app does
            paths = [extra_env.get("PYTHONPATH"), *map(str, roots_of(in_copy))]
            extra_env = {**extra_env, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    env, seconds = user_environment(read_environment(app, folder), extra_env), in_copy.settings.limits.deadline_s
    try:
        done = await run_command(argv, cwd=folder / app.get("cwd", "."), env=env, timeout_s=seconds)
    except ProcessError as error:
        raise InputError(Problem("against.run", str(error))) from None
    if done.code != 0:
        ending = "ran past limits.deadline_s" if done.timed_out else describe_exit(done.code)
        cause = f"the command {ending}: {shortened(done.stderr.strip(), 1000)}"
        raise InputError(Problem("against.run", cause, _WHERE_IT_RUNS))


def _copy(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, place, dirs_exist_ok=True)
    else:
        shutil.copy2(source, place)


async def build(
    argv: Sequence[str], in_copy: Eval, extra_env: Mapping[str, str], places: Sequence[Path], kept: Path
) -> None:
    """Makes the ref's own data at `places`. It may be paid for, as embeddings are, so a copy stays in `kept`."""
    if kept.is_dir():
        with writing(kept):
            kept.touch()  # so that it is not pruned
            for n, place in enumerate(places):
                _copy(kept / str(n), place)
        return
    await _run(argv, in_copy, extra_env)
    if missing := [str(place) for place in places if not place.exists()]:
        raise InputError(Problem("against.run", f"the command did not make {listed(missing)}"))
    unfinished = kept.with_name(f"{kept.name}.{os.getpid()}")
    with writing(kept):
        for n, place in enumerate(places):
            _copy(place, unfinished / str(n))
    with suppress(OSError):  # another run has kept its own meanwhile
        unfinished.rename(kept)
        for old in sorted(kept.parent.iterdir(), key=os.path.getmtime, reverse=True)[_MOST_BUILDS:]:
            shutil.rmtree(old)
