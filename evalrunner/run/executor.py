"""Everything that one machine needs in order to answer and grade an eval's trials."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evalrunner.apps import Context
from evalrunner.config import Eval
from evalrunner.graders import Panel, Tools
from evalrunner.llm import Gateway
from evalrunner.process import Workers, import_roots
from evalrunner.records import Case, Key, Transcript, Trial
from evalrunner.run.answering import Answerer
from evalrunner.run.folder import REPORTS
from evalrunner.run.grading import GradingJob, grade


@dataclass(frozen=True)
class Options:
    reuse: Path | None = None
    regrade: Path | None = None  # take every answer from this run, and call no app
    allow_changes: bool = False
    retry_crashed: bool = False
    extra_env: Mapping[str, str] = field(default_factory=dict)  # for the user's processes
    private: frozenset[Path] = frozenset()  # more paths that a sandbox must hide
    ray: str | None = None  # a cluster's address
    copy: Path | None = None  # the eval is inside this copy of its project, which is what a cluster gets


class Executor(Protocol):
    """Does the two slow halves of a trial, on this machine or on a cluster.

    If a FatalError or Ctrl-C stops either half after something was billed, it first gives `save` the unfinished row.
    """

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript: ...

    async def grade(self, job: GradingJob, save: Callable[[Trial], None]) -> Trial: ...


@dataclass(frozen=True)
class LocalExecutor:
    answerer: Answerer
    panel: Panel

    async def answer(self, key: Key, case: Case, request: str, save: Callable[[Transcript], None]) -> Transcript:
        return await self.answerer.answer(key, case, request, save)

    async def grade(self, job: GradingJob, save: Callable[[Trial], None]) -> Trial:
        return await grade(self.panel, job, save)


@asynccontextmanager
async def open_executor(evaluation: Eval, folder: Path, llm: Gateway, options: Options) -> AsyncIterator[LocalExecutor]:
    folder, settings, extra_env = folder.absolute(), evaluation.settings, dict(options.extra_env)
    private = private_paths(evaluation, folder, options)
    async with Workers(extra_env, roots_of(evaluation)) as workers, AsyncExitStack() as resources:
        context = Context(evaluation.folder, folder, settings, llm, workers, extra_env, resources)
        answerer = Answerer([] if options.regrade else evaluation.variants, context, private)
        tools = Tools(evaluation.folder, settings, llm, workers, private, extra_env, folder, evaluation.variants)
        yield LocalExecutor(answerer, Panel(tools))


def roots_of(evaluation: Eval) -> Sequence[Path]:
    return import_roots(evaluation.folder) if evaluation.import_roots is None else evaluation.import_roots


def private_paths(evaluation: Eval, folder: Path, options: Options) -> frozenset[Path]:
    """What no sandbox shows and no workspace copies: the answer key, secrets and other trials."""
    runs = [path.absolute() for path in (folder, REPORTS, options.reuse, options.regrade) if path]
    env_files = [evaluation.folder / v.app["env_file"] for v in evaluation.variants if "env_file" in v.app]
    answer_key = {evaluation.folder, evaluation.path, *evaluation.case_files, *evaluation.grader_files}
    return options.private | answer_key | {*runs, *env_files}
