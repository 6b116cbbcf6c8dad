"""From an eval and a folder to a Runner: check everything, lock the folder, and start or resume the run in it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import Gateway
from evalrunner.run.concurrency import choose_concurrency
from evalrunner.run.executor import Executor, Options, open_executor
from evalrunner.run.folder import begin, describe, refuse_foreign, relative
from evalrunner.run.identity import Identities
from evalrunner.run.plan import all_graders
from evalrunner.run.preflight import endpoints, preflight
from evalrunner.run.regrade import Regradable
from evalrunner.run.reuse import Reusable, copy_attachments
from evalrunner.run.runner import Runner
from evalrunner.run.watch import check_watch
from evalrunner.store import SECRETS, Journal, Manifest, locked, read_manifest
from evalrunner.store.retention import RUN_FILES, keep_out_of_git
from evalrunner.store.runs import RESULTS, TRANSCRIPTS


@asynccontextmanager
async def open_runner(
    evaluation: Eval, folder: Path, llm: Gateway, options: Options | None = None
) -> AsyncIterator[Runner]:
    """Raises InputError, with nothing spent, if the run cannot start."""
    options = options or Options()
    refuse_foreign(folder)
    identities, earlier = _sources_of_answers(evaluation, folder, options)
    manifest = _manifest(evaluation, folder, identities, options)
    SECRETS.add_from_settings([evaluation.settings, all_graders(evaluation)])
    async with AsyncExitStack() as stack:
        local = await stack.enter_async_context(open_executor(evaluation, folder, llm, options))
        await preflight(evaluation, local)
        for endpoint in endpoints(evaluation, local):
            llm.check_credentials(endpoint)
        SECRETS.spare(lambda: repr([folder.absolute(), manifest, evaluation.cases]))
        executor: Executor = local
        concurrency = choose_concurrency(evaluation, local.answerer.apps.values(), llm)
        if options.ray:
            from evalrunner.run.cluster import open_cluster

            cluster = open_cluster(evaluation, folder, local, concurrency, options)
            executor, concurrency = await stack.enter_async_context(cluster)
        stack.enter_context(locked(folder))
        keep_out_of_git(folder, RUN_FILES, [*evaluation.case_files, *([earlier.run.folder] if earlier else [])])
        manifest = begin(folder, manifest, evaluation, allow_changes=options.allow_changes)
        if earlier:
            copy_attachments(earlier.run.folder, folder)
        transcripts, results = (stack.enter_context(closing(Journal(folder / name))) for name in (TRANSCRIPTS, RESULTS))
        parts = (local.panel, executor, concurrency, identities, earlier, transcripts, results)
        yield Runner(evaluation, folder, manifest, *parts, retry_crashed=options.retry_crashed)


def _sources_of_answers(
    evaluation: Eval, folder: Path, options: Options
) -> tuple[Identities | None, Reusable | Regradable | None]:
    """The identities of the apps to call, if any, and the earlier run to take answers from, if any."""
    source = options.regrade or options.reuse
    if source and source.resolve() == folder.resolve():
        cause = f"a run cannot be {'regraded into' if options.regrade else 'reused by'} itself"
        raise InputError(Problem(str(folder), cause, "choose another --out"))
    if options.regrade:
        return None, Regradable(options.regrade, evaluation)
    check_watch(evaluation)
    identities = Identities(evaluation, folder)
    return identities, Reusable(options.reuse, evaluation, identities) if options.reuse else None


def _manifest(evaluation: Eval, folder: Path, identities: Identities | None, options: Options) -> Manifest:
    manifest = describe(evaluation, folder, identities.hashes() if identities else {})
    if options.regrade:
        app_hashes = read_manifest(options.regrade).app_hashes
        manifest = replace(manifest, app_hashes=app_hashes, regraded_from=relative(options.regrade, folder))
    if options.reuse:
        manifest = replace(manifest, reused_from=relative(options.reuse, folder))
    if source := options.regrade or options.reuse:  # its answers are no less flattering here
        manifest = replace(manifest, retried_crashed=read_manifest(source).retried_crashed)
    if options.copy:  # which will be gone by the time anyone regrades
        original = Path(folder.absolute().anchor, evaluation.path.relative_to(options.copy))
        manifest = replace(manifest, eval_file=relative(original, folder))
    return manifest
