"""Runs an eval's unfinished trials into its folder."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evalrunner.config import Eval
from evalrunner.errors import FatalError, InputError, Problem
from evalrunner.llm import Gateway
from evalrunner.records import Case, Key, Transcript, Trial, key_of, total
from evalrunner.run import plan
from evalrunner.run.answering import CutShort
from evalrunner.run.bench import Bench, Crew, Options, open_bench
from evalrunner.run.folder import begin, describe, refuse_foreign, relative, stored_cases
from evalrunner.run.grading import errored, settle
from evalrunner.run.identity import Identities
from evalrunner.run.preflight import distinct_panels, endpoints, preflight
from evalrunner.run.regrade import Regradable
from evalrunner.run.reuse import Reusable, copy_attachments, stored_transcript
from evalrunner.run.schedule import Grading, Scheduler, Widths
from evalrunner.store import SECRETS, Journal, Manifest, StoredRun, locked, read_lines, write_json
from evalrunner.store.runs import MANIFEST, RESULTS, TRANSCRIPTS

FINISHED = ("graded", "truncated")


@dataclass
class Runner:
    evaluation: Eval
    folder: Path
    manifest: Manifest
    bench: Bench
    crew: Crew
    widths: Widths
    identities: Identities | None  # None when regrading, which calls no app
    earlier: Reusable | Regradable | None
    transcripts: Journal
    results: Journal

    def __post_init__(self) -> None:
        self.trials = {key_of(trial): trial for _, trial in read_lines(self.folder / RESULTS, Trial)}
        self._cases = {case.id: case for case in self.evaluation.cases}
        self._stored_cases = list(stored_cases(self.evaluation))
        self._twice = plan.graded_twice(self.evaluation)

    def stored(self) -> StoredRun:
        return StoredRun(self.folder, self.manifest, self._stored_cases, self.trials)

    def pending(self, keys: Iterable[Key] | None = None) -> list[Key]:
        wanted = plan.planned(self.evaluation) if keys is None else dict.fromkeys(keys)
        return [key for key in wanted if key not in self.trials or self.trials[key].status not in FINISHED]

    async def run(self, keys: Iterable[Key] | None = None, on_trial: Callable[[Trial], None] | None = None) -> None:
        """Run those of `keys` (default: all) that are unfinished or errored."""
        self._on_trial, self._before = on_trial, self.stored()
        try:
            await Scheduler(self._start, self.widths).run(self.pending(keys))
        except BaseException as error:
            self.manifest = replace(self.manifest, stopped=str(error) or "interrupted")
            with suppress(FatalError):  # a full disk may be why
                write_json(self.folder / MANIFEST, self.manifest)
            raise

    async def _start(self, key: Key) -> Grading | None:
        case = plan.for_repeat(self._cases[key[1]], key[2])
        transcript = stored_transcript(self._before, key)
        if transcript is None or transcript.error is not None:
            transcript = await self._answer(key, case, failed=transcript)
        if transcript is None:
            return None
        if trial := settle(self.bench.panel, case, transcript):
            self._finish(trial)
            return None
        return partial(self._grade, case, transcript)

    async def _answer(self, key: Key, case: Case, failed: Transcript | None) -> Transcript | None:
        request = self.identities.request(key, case) if self.identities else ""
        transcript = self.earlier.find(key, request) if self.earlier else None
        if transcript is None and self.identities:
            try:
                transcript = _after(failed, await self.crew.answer(key, case, request))
            except CutShort as cut:
                assert isinstance(cut.row, Transcript)
                self.transcripts.append(unfinished := _after(failed, cut.row))
                self._finish(errored(unfinished))
                raise cut.error from None
        if transcript:
            self.transcripts.append(transcript)
        return transcript

    async def _grade(self, case: Case, transcript: Transcript) -> None:
        key = key_of(transcript)
        try:
            self._finish(await self.crew.grade(case, transcript, self.trials.get(key), key in self._twice))
        except CutShort as cut:
            assert isinstance(cut.row, Trial)
            self._finish(cut.row)
            raise cut.error from None

    def _finish(self, trial: Trial) -> None:
        self.results.append(trial)
        self.trials[key_of(trial)] = trial
        if self._on_trial:
            self._on_trial(trial)


def _after(failed: Transcript | None, transcript: Transcript) -> Transcript:
    """The last line for a trial wins, so it takes over what the failed try before it was billed."""
    if failed is None:
        return transcript
    return replace(
        transcript,
        attempts=transcript.attempts + failed.attempts,
        cost_usd=total([transcript.cost_usd, failed.cost_usd or 0.0]),
        user_cost_usd=total([transcript.user_cost_usd, failed.user_cost_usd]),
    )


@asynccontextmanager
async def open_runner(
    evaluation: Eval, folder: Path, llm: Gateway, options: Options | None = None
) -> AsyncIterator[Runner]:
    """Check everything, then lock `folder` and start or resume the run in it."""
    options = options or Options()
    refuse_foreign(folder)
    if options.regrade and options.regrade.resolve() == folder.resolve():
        raise InputError(Problem(str(folder), "a run cannot be regraded into itself", "choose another --out"))
    earlier: Reusable | Regradable | None = Reusable(options.reuse, evaluation) if options.reuse else None
    if options.regrade:
        earlier, identities = Regradable(options.regrade, evaluation), None
        manifest = describe(evaluation, folder, earlier.run.manifest.app_hashes)
        manifest = replace(manifest, regraded_from=relative(options.regrade, folder))
    else:
        identities = Identities(evaluation, folder)
        manifest = describe(evaluation, folder, identities.hashes())
    if options.copy:  # which will be gone by the time anyone regrades
        original = Path(folder.absolute().anchor, evaluation.path.relative_to(options.copy))
        manifest = replace(manifest, eval_file=relative(original, folder))
    SECRETS.add_from_settings([evaluation.settings, [case.graders for case in distinct_panels(evaluation)]])
    async with AsyncExitStack() as stack:
        bench = await stack.enter_async_context(open_bench(evaluation, folder, llm, options))
        await preflight(evaluation, bench)
        for endpoint in endpoints(evaluation, bench):
            llm.check_credentials(endpoint)
        SECRETS.spare(lambda: repr([folder.absolute(), manifest, evaluation.cases]))
        crew: Crew = bench
        widths = _widths(evaluation, bench, llm)
        if options.ray:
            from evalrunner.run.cluster import open_cluster

            crew, widths = await stack.enter_async_context(open_cluster(evaluation, folder, bench, widths, options))
        stack.enter_context(locked(folder))
        manifest = begin(folder, manifest, evaluation, allow_changes=options.allow_changes)
        if earlier:
            copy_attachments(earlier.run.folder, folder)
        journals = [stack.enter_context(closing(Journal(folder / name))) for name in (TRANSCRIPTS, RESULTS)]
        yield Runner(evaluation, folder, manifest, bench, crew, widths, identities, earlier, *journals)


def _widths(evaluation: Eval, bench: Bench, llm: Gateway) -> Widths:
    if llm.batching:  # a batch is made of all the calls that are waiting
        everything = plan.count_trials(evaluation)
        return Widths(everything, everything, 0)
    settings = evaluation.settings
    answering = min((app.concurrency for app in bench.answerer.apps.values()), default=1)
    kinds = {spec["type"] for case in distinct_panels(evaluation) for spec in [*settings["graders"], *case.graders]}
    has_judges, has_programs = kinds & {"judge", "pairwise"}, kinds & {"python", "command"}
    grading = 256 if not has_programs else 32 if has_judges else 8
    limit = settings["limits"].get("concurrency")
    # Under a budget, answers must not run ahead and leave nothing for their grades.
    return Widths(limit or answering, limit or grading, backlog=1024 if llm.budget.limit is None else 0)
