"""Everything that one machine needs in order to answer and grade an eval's trials."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evalrunner.apps import Context
from evalrunner.config import Eval
from evalrunner.graders import Panel, Tools
from evalrunner.llm import Gateway
from evalrunner.process import Workers
from evalrunner.records import Case, Key, Transcript, Trial
from evalrunner.run.answering import Answerer
from evalrunner.run.folder import REPORTS
from evalrunner.run.grading import grade


@dataclass(frozen=True)
class Options:
    reuse: Path | None = None
    regrade: Path | None = None  # take every answer from this run, and call no app
    allow_changes: bool = False
    extra_env: Mapping[str, str] = field(default_factory=dict)  # for the user's processes
    private: frozenset[Path] = frozenset()  # more paths that a sandbox must hide
    ray: str | None = None  # a cluster's address
    copy: Path | None = None  # the eval is inside this copy of its project, which is what a cluster gets


class Crew(Protocol):
    """Does the two slow halves of a trial: a Bench on this machine, or a cluster of them."""

    async def answer(self, key: Key, case: Case, request: str) -> Transcript: ...

    async def grade(self, case: Case, transcript: Transcript, earlier: Trial | None, twice: bool) -> Trial: ...


@dataclass(frozen=True)
class Bench:
    answerer: Answerer
    panel: Panel

    async def answer(self, key: Key, case: Case, request: str) -> Transcript:
        return await self.answerer.answer(key, case, request)

    async def grade(self, case: Case, transcript: Transcript, earlier: Trial | None, twice: bool) -> Trial:
        return await grade(self.panel, case, transcript, earlier, twice)


@asynccontextmanager
async def open_bench(evaluation: Eval, folder: Path, llm: Gateway, options: Options) -> AsyncIterator[Bench]:
    folder, settings, extra_env = folder.absolute(), evaluation.settings, dict(options.extra_env)
    private = private_paths(evaluation, folder, options)
    async with Workers(extra_env=extra_env) as workers, AsyncExitStack() as resources:
        context = Context(evaluation.folder, folder, settings, llm, workers, extra_env, resources)
        answerer = Answerer([] if options.regrade else evaluation.variants, context, private)
        yield Bench(answerer, Panel(Tools(evaluation.folder, settings, llm, workers, private, extra_env, folder)))


def private_paths(evaluation: Eval, folder: Path, options: Options) -> frozenset[Path]:
    """What no sandbox shows and no workspace copies: the answer key, secrets and other trials."""
    runs = [path.absolute() for path in (folder, REPORTS, options.reuse, options.regrade) if path]
    env_files = [evaluation.folder / v.app["env_file"] for v in evaluation.variants if "env_file" in v.app]
    answer_key = {evaluation.folder, evaluation.path, *evaluation.case_files, *evaluation.grader_files}
    return options.private | answer_key | {*runs, *env_files}
