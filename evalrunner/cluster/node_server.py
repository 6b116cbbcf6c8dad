"""What a node gets of a run and of the project, and what runs there: a `LocalExecutor` over its own copy."""

import asyncio
import os
import queue
import tempfile
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.cluster.channel import Channel, Message, RemoteAccount, RemoteGateway
from evalrunner.config import Eval, stored_settings, stored_variants
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.graders.grading import Grading
from evalrunner.llm import Gateway
from evalrunner.process import reaper
from evalrunner.project import ProjectCopy, Snapshot, Update, find_python, import_path_of, real
from evalrunner.project.borrowing import Borrowing
from evalrunner.project.environment import read_environment
from evalrunner.project.isolation import IsolatedCopy
from evalrunner.project.user_code import with_tools
from evalrunner.records import Case, Grade, Json, Key, Transcript, Variant
from evalrunner.running.files import private_paths, project_of, roots_of, workspaces_of
from evalrunner.running.folder import REPORTS
from evalrunner.running.preflight import preflight
from evalrunner.running.trial import Options, open_executor
from evalrunner.store import SECRETS

MOST_BYTES_SENT = 512 * 2**20


def list_project(evaluation: Eval, run_folder: Path, options: Options) -> Snapshot:
    """An `env_file` is not sent: its values go with the app."""
    project = project_of(evaluation)
    if isolated := options.isolated:
        root = real(isolated.copy.folder)
        snapshot = isolated.source_only(project.snapshot_of_copy(root, linked=_of_the_machine(evaluation, root)))
    else:
        root = real(project.root)
        snapshot = project.snapshot(root, linked=_of_the_machine(evaluation, root))
    _refuse_too_much(snapshot)
    runs = {str(real(run)) for run in (REPORTS, run_folder, options.reuse, options.regrade) if run}
    return replace(snapshot, linked=[path for path in snapshot.linked if path not in runs])


def _programs(evaluation: Eval) -> list[Json]:
    """The settings of each app, tool and grader."""
    return [*with_tools(*(variant.app for variant in evaluation.variants)), *evaluation.grader_specs]


def _of_the_machine(evaluation: Eval, root: Path) -> set[Path]:
    """Interpreters and toolchains, which the eval may name from outside the project."""
    names = {
        evaluation.settings.python,
        *(spec.get(key) for spec in _programs(evaluation) for key in ("python", "cwd")),
    }
    names |= {name for workspace in workspaces_of(evaluation) for name in workspace.get("read_only", ())}
    paths = {Path(os.path.normpath(real(evaluation.folder) / name)) for name in names if name}
    # Python finds its virtual environment by the folders around it, so a link to the program alone would not do.
    whole = {path.parents[1] if (path.parent.parent / "pyvenv.cfg").exists() else path for path in paths}
    return {path for path in whole if not path.is_relative_to(root)}


def _refuse_too_much(snapshot: Snapshot) -> None:
    stamps = snapshot.stamps
    if (size := sum(stamp.size for stamp in stamps.values())) > MOST_BYTES_SENT:
        largest = max(stamps, key=lambda path: stamps[path].size)
        cause = f"the project is {size >> 20} MB, and at most {MOST_BYTES_SENT >> 20} MB is sent to a cluster"
        fix = f"have git ignore large files, such as {largest}; if they are needed, put them at that path on each node"
        raise InputError(Problem(str(snapshot.root), cause, fix))


def imported_from(root: Path, evaluation: Eval) -> list[str]:
    """The project's folders on Python's import path. A node's editable install leads to its own, older checkout."""
    code = [spec for spec in _programs(evaluation) if spec.keys() & {"function", "run"}]
    named = dict.fromkeys(spec.get("python") or evaluation.settings.python for spec in code)
    pythons = [find_python(evaluation.folder, name) for name in named]
    folders = [folder for python in pythons for folder in import_path_of(python, os.environ).folders]
    inside = (folder for folder in folders if folder.is_relative_to(root) and folder.is_dir())
    return list(dict.fromkeys(str(folder) for folder in inside if not _is_installed(folder.relative_to(root))))


def _is_installed(folder: Path) -> bool:
    return any(part in ("site-packages", "dist-packages") or part.startswith("python3.") for part in folder.parts)


_DOLLAR = "EVALRUNNER_DOLLAR"  # a node expands `env` as any run does, which must leave finished values as they are
_INHERITED_PATH = os.environ.get("PYTHONPATH", "")


@dataclass(frozen=True)
class RunSpec:
    """Its paths are the driver's."""

    evaluation: Eval  # with only the variants that nodes answer for
    only_graded: list[Variant]  # the others, which the driver answers for
    private: frozenset[Path]
    import_path: list[str]
    extra_env: Mapping[str, str]
    secrets: dict[str, str]  # the apps' variables that the driver hides; on a node they would pass for settings
    budget_usd: float | None
    batching: bool
    isolated: tuple[Path, Borrowing] | None  # the folder of the driver's isolated copy, and what that borrows

    def set_up_in(self, copy: ProjectCopy, isolated: IsolatedCopy | None) -> tuple[Eval, Options]:
        """On a node. It also sets the variables that the user's processes inherit there."""
        ours = os.pathsep.join(self.import_path)
        os.environ.update({_DOLLAR: "$"} | _with_path_in(copy, {"PYTHONPATH": ours}, then=_INHERITED_PATH))
        variants = [
            replace(variant, app=variant.app | {"env": _with_path_in(copy, variant.app["env"], then=ours)})
            for variant in self.evaluation.variants
        ]
        roots = [place if (place := copy.place_of(root)).exists() else root for root in roots_of(self.evaluation)]
        path = copy.place_of(self.evaluation.path)
        evaluation = replace(self.evaluation, path=path, variants=variants, import_roots=roots)
        # The originals too, for a node that shares the driver's disk.
        private = self.private | set(map(copy.place_of, self.private))
        return evaluation, Options(extra_env=_with_path_in(copy, self.extra_env), private=private, isolated=isolated)


def _with_path_in(copy: ProjectCopy, env: Mapping[str, str], then: str = "") -> dict[str, str]:
    """`env` with its PYTHONPATH, if it has one, extended by `then` and turned to the node's copy."""
    if "PYTHONPATH" not in env:
        return dict(env)
    entries = filter(None, f"{env['PYTHONPATH']}{os.pathsep}{then}".split(os.pathsep))
    places = (copy.place_of(e) if os.path.isabs(e) and copy.place_of(e).exists() else e for e in entries)
    return {**env, "PYTHONPATH": os.pathsep.join(map(str, places))}


def make_run_spec(
    evaluation: Eval, variants: list[Variant], run_folder: Path, root: Path, options: Options, llm: Gateway
) -> RunSpec:
    sent = replace(
        evaluation,
        settings=stored_settings(evaluation),
        variants=[_with_values(variant, evaluation.folder) for variant in variants],
        retired=[],
        import_roots=roots_of(evaluation),
    )
    import_path = [] if options.isolated else imported_from(root, sent)  # a copy comes with its own, in extra_env
    private = options.private | private_paths(evaluation, run_folder, options.reuse, options.regrade)
    private |= set(map(real, private))
    values = (item for variant in variants for item in read_environment(variant.app, evaluation.folder).items())
    secrets = {name: value for name, value in values if SECRETS.hide_known(value) != value}
    isolated = (options.isolated.copy.folder, options.isolated.borrowing) if options.isolated else None
    extra_env = dict(options.extra_env)
    on_nodes = {variant.id for variant in variants}
    others = [variant for variant in stored_variants(evaluation) if variant.id not in on_nodes]
    return RunSpec(sent, others, private, import_path, extra_env, secrets, llm.budget.limit, llm.batching, isolated)


def _with_values(variant: Variant, folder: Path) -> Variant:
    """Its `env` and `env_file` as they read on the driver."""
    values = read_environment(variant.app, folder)
    env = {name: value.replace("${", f"${{{_DOLLAR}}}{{") for name, value in values.items()}
    return replace(variant, app={key: value for key, value in variant.app.items() if key != "env_file"} | {"env": env})


class NodeServer:
    """Lasts as long as the driver, and serves one run at a time. Ray calls its methods, from threads of its own."""

    def __init__(self) -> None:
        self._folder = real(tempfile.mkdtemp(prefix="evalrunner-"))
        reaper.watch(str(self._folder))  # removed however this process ends
        self._copy = ProjectCopy(self._folder / "copy")
        self._isolated: IsolatedCopy | None = None
        asyncio.set_event_loop_policy(None)  # Ray may have put in uvloop's, and trials should run as they do locally
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def ping(self) -> None:
        """Comes first, since a node without evalrunner could not even read the arguments of `open`."""

    def open(self, spec: RunSpec, update: Update) -> None:
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._run = _NodeRun(self._copy, self._outbox)
        try:
            self._copy.apply(update)
            self._isolate(spec)
        except OSError as error:
            raise InputError(Problem("", f"cannot write the project's files: {error}")) from error
        opening = self._run.open(spec, self._folder / "run", self._isolated)
        asyncio.run_coroutine_threadsafe(opening, self._loop).result()

    def _isolate(self, spec: RunSpec) -> None:
        """What git ignores is borrowed from this machine's disk, once for all the runs of a climb."""
        if spec.isolated is None:
            self._isolated = None
            return
        copy, borrowing = ProjectCopy(self._copy.place_of(spec.isolated[0])), spec.isolated[1]
        if self._isolated is None or self._isolated.copy.folder != copy.folder:
            self._isolated = IsolatedCopy(Path(tempfile.mkdtemp(dir=self._folder)), borrowing, copy)
            self._isolated.borrow()
        self._isolated.settle()

    def deliver(self, messages: list[Message]) -> None:
        self._loop.call_soon_threadsafe(self._run.channel.receive, messages)

    def collect(self) -> list[Message]:
        """Waits until there is something for the driver, or the run is closed."""
        outbox = self._outbox
        messages = [outbox.get()]
        while not outbox.empty():
            messages.append(outbox.get())
        return list(filter(None, messages))

    def close(self) -> list[str]:
        """Returns the driver's paths of the files that the app changed, which must be sent again."""
        asyncio.run_coroutine_threadsafe(self._run.close(), self._loop).result()
        self._outbox.put(None)
        lost = self._isolated.reset(has_source=False) if self._isolated else []
        return list(map(self._copy.in_users_terms, lost))


class _NodeRun:
    """One run. The driver calls `answer` and `grade` over the channel."""

    def __init__(self, copy: ProjectCopy, outbox: queue.SimpleQueue[Message | None]) -> None:
        self.channel = Channel(self, outbox.put)
        self._copy, self._resources = copy, AsyncExitStack()

    async def open(self, spec: RunSpec, run_folder: Path, isolated: IsolatedCopy | None) -> None:
        evaluation, options = spec.set_up_in(self._copy, isolated)
        llm, self._has_budget = RemoteGateway(spec.batching), spec.budget_usd is not None
        SECRETS.clear()
        SECRETS.add(spec.secrets)
        await self._resources.enter_async_context(llm)
        try:
            executor = open_executor(evaluation, run_folder, llm, options, spec.only_graded)
            self._local = await self._resources.enter_async_context(executor)
            await preflight(evaluation, self._local)
        except InputError as error:
            raise self._copy.error_in_users_terms(error) from error
        SECRETS.spare(lambda: repr([evaluation.settings, evaluation.cases]))

    async def close(self) -> None:
        await self.channel.close(FatalError("the run is over"))
        await self._resources.aclose()

    async def answer(self, try_id: int, key: Key, case: Case, request: str) -> Transcript:
        transcript = await self._local.answer(key, case, request, RemoteAccount(self.channel, try_id, self._has_budget))
        error, log = (text and self._copy.in_users_terms(text) for text in (transcript.error, transcript.log))
        return replace(transcript, error=error, log=log)

    async def grade(
        self, try_id: int, grading: Grading
    ) -> tuple[dict[str, Grade], dict[str, Grade], FatalError | None]:
        """The grades, the second opinions, and any error that stopped the rest."""
        self._local.keep_attachments(grading.case)  # for a judge: the answer may be another node's
        try:
            await self._local.grade(grading, RemoteAccount(self.channel, try_id, self._has_budget))
        except FatalError as stop:
            return grading.grades, grading.second, stop
        return grading.grades, grading.second, None
