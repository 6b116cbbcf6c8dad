"""For `run --against`: the data that git ignores, such as a search index.

Git has no version of it for the ref. If it was built from today's files, lending it would hide the change. So the eval
says under `against` which data the ref builds for itself, and which data both sides share.
"""

import os
import shlex
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import Account, Caller, Gateway, Meter, open_meter
from evalrunner.llm.meter import APP
from evalrunner.llm.relay.addresses import upstreams_in, variables_for
from evalrunner.llm.relay.replay import EarlierCalls
from evalrunner.llm.relay.route import GRACE_S, Route
from evalrunner.process import ProcessError, run_command, shortened, user_environment
from evalrunner.process.commands import describe_exit
from evalrunner.process.worker import START_SCRIPT
from evalrunner.project import find_python, real
from evalrunner.project.borrowing import WEIGHTS, Step
from evalrunner.project.environment import read_environment
from evalrunner.records import Json
from evalrunner.running.files import Files, roots_of
from evalrunner.settings import AgainstSettings
from evalrunner.store.calls import charged_in, read_calls
from evalrunner.store.files import relative, writing
from evalrunner.wording import listed

_MOST_BUILDS = 3  # that are kept for one eval
_BUILD = "", "against.run", 0  # its calls are booked and replayed like those of one trial
_WHERE_IT_RUNS = (
    "the command must work on the ref's files, and it starts in the app's working folder: "
    "the eval's folder, unless the ref's eval sets `cwd`"
)


def _command(argv: Sequence[str], in_copy: Eval, env: dict[str, str], route: Route) -> tuple[list[str], dict[str, str]]:
    """With the app's Python. Its model calls reach the relay as a `python` app's do, or else as a `command` app's."""
    (program, *rest), app = argv, in_copy.variants[0].app
    is_python = program in ("python", "python3")
    if is_python:
        program = str(find_python(in_copy.folder, app.get("python", in_copy.settings.python)))
    if is_module := is_python and rest[:1] == ["-m"]:  # it finds the project's modules, as the app does
        paths = [env.get("PYTHONPATH"), *map(str, roots_of(in_copy))]
        env = env | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    if app.get("relay") is False:
        return [program, *rest], env
    if is_module or (is_python and rest and rest[0].endswith(".py")):
        return [program, str(START_SCRIPT), "--as-main", *rest], env | {"EVALRUNNER_RELAY": route.address}
    route.upstreams, route.env = upstreams_in(env, or_vendors=bool(app.get("relay"))), env
    return [program, *rest], env | variables_for(route.address, route.upstreams, env)


async def _run(argv: Sequence[str], in_copy: Eval, extra_env: Mapping[str, str], route: Route) -> None:
    """In the app's working folder, with the app's variables."""
    app, folder, seconds = in_copy.variants[0].app, in_copy.folder, in_copy.settings.limits.deadline_s
    argv, env = _command(argv, in_copy, user_environment(read_environment(app, folder), extra_env), route)
    try:
        cwd = folder / app.get("cwd", ".")
        done = await run_command(argv, cwd=cwd, env=env, timeout_s=seconds, pauses=route.waiting)
        await route.close(GRACE_S)
    except ProcessError as error:
        raise InputError(Problem("against.run", str(error))) from None
    finally:
        await route.close(0)
    if route.stop:  # the command may have gone on without the call, and built only a part
        raise route.stop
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


def _keep(places: Sequence[Path], kept: Path) -> None:
    if missing := [str(place) for place in places if not place.exists()]:
        raise InputError(Problem("against.run", f"the command did not make {listed(missing)}"))
    unfinished = kept.with_name(f"{kept.name}.{os.getpid()}")
    with writing(kept):
        for n, place in enumerate(places):
            _copy(place, unfinished / str(n))
    with suppress(OSError):  # another run has kept its own meanwhile
        unfinished.rename(kept)


class DataNotReady(InputError):
    """The fault is on today's side, so nothing is spent on a run that could not be compared."""


class RefData:
    def __init__(self, today: Eval, files: Files, root: Path) -> None:
        self._today, self._files, self._root = today, files, root
        self.settings = today.settings.against or AgainstSettings()
        self.rebuilt = self._paths(self.settings.rebuild)
        for path in (path for path in self.rebuilt if root not in path.parents):
            cause = f"{path} is not inside the git repository, so the ref cannot have its own"
            raise InputError(Problem("against.rebuild", cause, "name a file or folder inside the repository"))

    def _paths(self, names: Iterable[str]) -> list[Path]:
        return [Path(os.path.normpath(real(self._today.folder) / name)) for name in names]

    def check_todays(self, changed: Collection[Path]) -> list[str]:
        """Raises DataNotReady if today's data lacks a change since the ref. Returns a note if it only may."""
        if not (run := self.settings.run):
            return []
        folder, apps = real(self._today.folder), [variant.app for variant in self._today.variants]
        build: Json = {"run": list(run), "cwd": apps[0].get("cwd", "")}
        for script in (self._paths([os.path.join(build["cwd"], name)])[0] for name in run[1:2] if name.endswith(".py")):
            if not (script.exists() or script in changed):
                raise DataNotReady(Problem("against.run", f"there is no {run[1]}", _WHERE_IT_RUNS))
        made = (file for path in self.rebuilt for file in (path, *path.rglob("*")) if file.exists())
        built_at = max(map(os.path.getmtime, made), default=inf)
        newer = {file for file in changed if file.exists() and os.path.getmtime(file) > built_at}
        if not (newer and (sources := newer.intersection(map(real, self._files.data_of(build))))):
            return []
        data, names = (listed([relative(f, folder) for f in sorted(files)]) for files in (self.rebuilt, sources))
        cause = f"{data} was built before your change to {names}"
        # A file that the app uses too may have been edited for the app's sake, as with its prompt.
        if sources <= {real(file) for app in apps for file in self._files.code_of(app)}:
            return [f"{cause}. If the change affects that data, build it again."]
        fix = f"build it again, with `{shlex.join(run)}`. If the change cannot affect it, `touch` it"
        raise DataNotReady(Problem("against.rebuild", f"{cause}, so the comparison would miss that change", fix))

    def undeclared(self, borrowed: Collection[Step]) -> Problem | None:
        """About the ignored files that the app names, and that the ref would get from today although nobody said so."""
        today, shared = self._today, self._paths(self.settings.share)
        sources = (step.source for step in borrowed if step.action in ("copy", "watch"))
        if not (lent := {source for source in sources if source.is_relative_to(self._root)}):
            return None
        read = {real(file) for variant in today.variants for file in self._files.data_of(variant.app)}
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
            "if the data is built from the repository, as an index is, add `against: {rebuild: [PATH], run: [COMMAND]}`"
            " to the eval. If not, add `against: {share: [PATH]}`"
        )
        if missing := [relative(path, real(today.folder)) for path in self.rebuilt + shared if not path.exists()]:
            fix = f"`against` lists {listed(missing)}, which does not exist. Its paths start from the eval's folder"
        return Problem("", cause, fix)

    async def build(
        self, in_copy: Eval, env: Mapping[str, str], places: Sequence[Path], folder: Path, llm: Gateway, today: Meter
    ) -> None:
        """Makes the ref's own data at `places`. `folder` keeps a copy of it, and the model calls that it took."""
        assert self.settings.run
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            folder.touch()  # so that it is not pruned
            if (kept := folder / "data").is_dir():
                for n, place in enumerate(places):
                    _copy(kept / str(n), place)
                return
        others = sorted(set(folder.parent.iterdir()) - {folder}, key=os.path.getmtime, reverse=True)
        before = charged_in(folder)
        try:
            with open_meter(folder, llm.budget, ()) as meter:
                meter.earlier = EarlierCalls(others, ()) if others else None
                meter.load(read_calls(folder))
                route = await llm.relay.open_route(Caller(meter.account(_BUILD), "app"), None, 0.0)
                await _run(self.settings.run, in_copy, env, route)
        finally:
            if usd := charged_in(folder) - before:  # a resume of today's run must know that it is spent
                account = Account(today, None)
                account.book(account.line(APP, usd))
                today.budget.say(f"against.run has spent ${usd:.4f} on the ref's data")
        _keep(places, kept)
        for old in others[_MOST_BUILDS - 1 :]:
            shutil.rmtree(old, ignore_errors=True)
