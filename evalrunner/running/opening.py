"""Opens a run: checks everything that can be checked for free, locks the folder, and makes the `Runner`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.llm import Gateway, open_meter
from evalrunner.project.surroundings import own_marks
from evalrunner.running.files import check_watch
from evalrunner.running.folder import begin, check_resumable, describe, refuse_foreign
from evalrunner.running.identity import Identities
from evalrunner.running.preflight import endpoints, preflight
from evalrunner.running.regrading import Regradable
from evalrunner.running.reuse import Reusable, copy_attachments, earlier_calls
from evalrunner.running.runner import Runner
from evalrunner.running.schedule import choose_concurrency
from evalrunner.running.trial import Executor, Options, open_executor
from evalrunner.store import (
    SECRETS,
    Journal,
    Manifest,
    locked,
    read_manifest,
)
from evalrunner.store.calls import read_calls
from evalrunner.store.files import relative
from evalrunner.store.retention import RUN_FILES, keep_out_of_git
from evalrunner.store.runs import MANIFEST, RESULTS, TRANSCRIPTS


@asynccontextmanager
async def open_runner(
    evaluation: Eval,
    folder: Path,
    llm: Gateway,
    options: Options | None = None,
    checked: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[Runner]:
    """Raises InputError, with nothing spent, if the run cannot start. `checked` is awaited before it writes a file."""
    options = options or Options()
    refuse_foreign(folder)
    identities, earlier = _sources_of_answers(evaluation, folder, options)
    manifest = _manifest(evaluation, folder, identities, options)
    SECRETS.add_from_settings([evaluation.settings.as_json(), evaluation.grader_specs])
    async with AsyncExitStack() as stack:
        local = await stack.enter_async_context(open_executor(evaluation, folder, llm, options))
        await preflight(evaluation, local)
        for endpoint in endpoints(evaluation, local):
            llm.check_credentials(endpoint)
        SECRETS.spare(lambda: repr([folder.absolute(), manifest, evaluation.cases]))
        executor: Executor = local
        concurrency = choose_concurrency(evaluation, local.apps.values(), llm)
        if options.ray:
            from evalrunner.cluster import open_cluster

            cluster = open_cluster(evaluation, folder, local, concurrency, options)
            executor, concurrency = await stack.enter_async_context(cluster)
        if checked:
            check_resumable(folder, manifest, evaluation, allow_changes=options.allow_changes)
            await checked()
        stack.enter_context(locked(folder))
        made_from = [*evaluation.case_files, *([earlier.run.folder] if earlier else []), *options.earlier]
        keep_out_of_git(folder, RUN_FILES, made_from, has_traces=evaluation.has_traces)
        manifest = begin(folder, manifest, evaluation, allow_changes=options.allow_changes)
        for source in [options.regrade] if options.regrade else options.reused:
            copy_attachments(source, folder)
        transcripts, results = (stack.enter_context(closing(Journal(folder / name))) for name in (TRANSCRIPTS, RESULTS))
        meter = stack.enter_context(open_meter(folder, llm.budget, read_calls(folder)))
        if options.replay:
            meter.earlier = earlier_calls([options.replay], evaluation)
        parts = (local.graders, executor, concurrency, identities, earlier, transcripts, results, meter)
        runner = Runner(
            evaluation, folder, manifest, *parts, retry_crashed=options.retry_crashed, is_batched=llm.batching
        )
        llm.metered_cases.update(key[:2] for key, t in runner.trials.items() if t.shares and t.cost_usd is not None)
        stack.callback(runner.record_late_calls)
        stack.push_async_callback(llm.end_late_calls, meter)
        yield runner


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
    if not evaluation.app_side:  # a ref's `watch` is not used
        check_watch(evaluation)
    identities = Identities(evaluation, folder)
    if not options.reused:
        return identities, None
    retry_crashed, with_own = options.retry_crashed, bool(options.earlier)
    return identities, Reusable(options.reused, evaluation, identities, retry_crashed=retry_crashed, with_own=with_own)


def _manifest(evaluation: Eval, folder: Path, identities: Identities | None, options: Options) -> Manifest:
    manifest = describe(evaluation, folder, identities.hashes() if identities else {})
    if options.regrade:
        earlier = read_manifest(options.regrade)
        manifest = replace(manifest, app_hashes=earlier.app_hashes, regraded_from=relative(options.regrade, folder))
        manifest = replace(manifest, cases_in_app_files=earlier.cases_in_app_files)
    elif identities and not (options.isolated or evaluation.app_side):  # only the user's own files are searched
        stored = read_manifest(folder) if (folder / MANIFEST).exists() else None
        if stored and stored.app_hashes == manifest.app_hashes:  # its first attempt searched the same files
            manifest = replace(manifest, cases_in_app_files=stored.cases_in_app_files)
        else:
            apps = (variant.app for variant in evaluation.variants)
            manifest = replace(manifest, cases_in_app_files=identities.files.cases_in(apps))
    if options.reuse:
        manifest = replace(manifest, reused_from=relative(options.reuse, folder))
    if source := options.regrade or next(iter(options.reused), None):  # retries raised the score of these answers too
        earlier = read_manifest(source)  # and the app may not run again, to show which tables it writes
        hashes = manifest.app_hashes | own_marks(earlier.app_hashes)
        manifest = replace(manifest, retried_crashed=earlier.retried_crashed, app_hashes=hashes)
    if options.isolated:  # the copy is temporary, so record the original's path
        original = Path(folder.absolute().anchor, evaluation.path.relative_to(options.isolated.copy.folder))
        manifest = replace(manifest, eval_file=relative(original, folder))
    return manifest
