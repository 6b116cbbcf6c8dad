"""Takes answers from an earlier run, for `run --reuse`, `--against` and `--watch`."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evalrunner.analysis.labels import lineage
from evalrunner.analysis.versions import as_stored_today, is_older
from evalrunner.apps import options_of
from evalrunner.cases import tool_calls
from evalrunner.config import Eval
from evalrunner.errors import InputError
from evalrunner.project.surroundings import changed_surroundings, is_surrounding
from evalrunner.records import Case, Json, Key, Transcript, Variant, key_of
from evalrunner.running.files import is_unwatched_code
from evalrunner.running.folder import ReplyLimits
from evalrunner.running.identity import Identities
from evalrunner.store import (
    SECRETS,
    SecretLost,
    StoredRun,
    open_run,
    read_manifest,
)
from evalrunner.store.calls import Call, Role
from evalrunner.store.files import writing
from evalrunner.wording import count, listed

if TYPE_CHECKING:
    from evalrunner.llm.relay.replay import EarlierCalls

_GRADED = ("output", "messages", "state", "changes")


def earlier_calls(
    sources: Sequence[Path], evaluation: Eval, skipped: Collection[Key] = (), own_roles: Collection[Role] = ()
) -> "EarlierCalls | None":
    """The calls of the runs in `sources`, if this eval could make them again."""
    if not own_roles and not any(options_of(variant.app).is_local_program for variant in evaluation.variants):
        return None
    from evalrunner.llm.relay import replay

    # A regraded copy has the answers, but the app's calls stay in the run that made them.
    folders = [folder for source in sources for folder in _with_originals(source)]
    return replay.EarlierCalls(folders, own_roles, skipped)


def _with_originals(source: Path) -> Iterable[Path]:
    try:
        return lineage(open_run(source)).values()
    except InputError:
        return [source]


def _roles_that_run_again(evaluation: Eval) -> Collection[Role]:
    """The simulated user is replayed too: if it said something new, no later call of the app would be the same."""
    return ("app", "user") if evaluation.app_runs_code else ()


class Reusable:
    """For `run --reuse`: the answers to the very same requests. It keeps count of why it had none for a trial."""

    def __init__(
        self,
        sources: Sequence[Path],
        evaluation: Eval,
        identities: Identities,
        code_change: str = "",
        *,
        retry_crashed: bool,
        with_own: bool,
    ) -> None:
        """The first source is preferred. `with_own` also replays the judges' calls, and those of apps with no code.

        `code_change` is a reason to run the user's code again, whatever its `watch` says.
        """
        self.run, self._evaluation, self._identities = open_run(sources[0]), evaluation, identities
        self._older_sources, self._retry_crashed, self._with_own = sources[1:], retry_crashed, with_own
        skipped = {key for key, trial in self.run.trials.items() if trial.crashed and retry_crashed}
        own_roles: Collection[Role] = ("app", "user", "judge") if with_own else _roles_that_run_again(evaluation)
        self.calls = earlier_calls(sources, evaluation, skipped, own_roles)  # for what must run again
        self._origins: dict[Key, tuple[EarlierCalls | None, Key]] = {}  # of each answer that it gave
        self._cases = {case.id: case for case in evaluation.cases}
        self._never = {variant.id: _why_never(variant.app, evaluation, code_change) for variant in evaluation.variants}
        self._limits = ReplyLimits(self.run.manifest, evaluation)
        self._unchanged: set[Key] = set()
        self._by_request: dict[str, list[Key]] = defaultdict(list)  # the rest, whose case may have another id now
        self._passed_over: dict[Key, str] = {}
        self._taken, self._reasons = 0, Counter[str]()
        needs_calls = any(grader.looks_at == "tool calls" for grader in evaluation.graders)
        changes = {variant.id: self._change_to(variant) for variant in evaluation.variants}
        outdated = self._in_other_surroundings()
        for row in self.run.transcripts():
            key, case = key_of(row), self._cases.get(row.case_id)
            if row.error is not None and not row.crashed:  # a crash is an answer, and a wrong one
                self._passed_over[key] = "the earlier trial ended in an error"
            elif (
                needs_calls
                and as_stored_today(self.run, row).messages_reported is None
                and not tool_calls(row.messages)
            ):
                self._passed_over[key] = "the earlier answer has no record of its tool calls"
            elif row.variant in outdated:
                self._passed_over[key] = outdated[row.variant]
            elif case and row.variant in changes and identities.request(key, case) == row.request:
                self._unchanged.add(key)
            else:
                self._by_request[row.request].append(key)
                self._passed_over[key] = changes.get(row.variant, "")

    def find(self, key: Key, request: str) -> Transcript | None:
        """As it is stored. `as_given` puts its secrets back."""
        if isinstance(found := self._never[key[0]] or self._look_up(key, request, self._origins), str):
            self._reasons[found] += 1
            return None
        self._taken += 1
        return found

    def calls_of(self, key: Key) -> Iterator[Call]:
        """The model calls behind the answer that `find` has just given."""
        calls, old = self._origins.pop(key)
        return calls.of_answer(old) if calls else iter(())

    def _look_up(
        self, key: Key, request: str, origins: "dict[Key, tuple[EarlierCalls | None, Key]]"
    ) -> Transcript | str:
        """Or why there is none."""
        # Each answer serves once, or two trials would look like independent evidence.
        same = [key] if key in self._unchanged else self._by_request.get(request)
        if not (same and (found := take(self.run, old := same.pop(), key))):
            if self._older and isinstance(older := self._older._look_up(key, request, origins), Transcript):
                return older
            return self._passed_over.get(key) or "the earlier run has no such trial"
        if found.crashed and self._retry_crashed:
            return "the earlier trial crashed"
        if self._limits.would_change(found, old[0]):
            return "the earlier answer was cut off at another max_tokens, or is too long for this one"
        try:
            as_given(found, self._cases[key[1]], self._evaluation)
        except SecretLost:
            return "the earlier answer has a hidden secret that cannot be restored"
        origins[key] = self.calls, old
        return found

    @cached_property
    def _older(self) -> "Reusable | None":
        """They are read only when an answer is missing here, and only if they ran one of today's apps."""
        apps = [self._identities.of_variant(variant).items() for variant in self._evaluation.variants]
        for n, source in enumerate(self._older_sources):
            stored = read_manifest(source).app_hashes.items()
            if any(app <= stored for app in apps):
                options = {"retry_crashed": self._retry_crashed, "with_own": self._with_own}
                return Reusable(self._older_sources[n:], self._evaluation, self._identities, "", **options)
        return None

    def account(self) -> str:
        """How many answers it gave, and why it had none for the other trials."""
        total = self._taken + self._reasons.total()
        lines = [f"  {times:,} not reused: {why}" for why, times in self._reasons.most_common()]
        lines += self.calls.account() if self.calls else ()
        return "\n".join([f"reused {self._taken:,} of {count(total, 'answer')} from {self.run.folder}", *lines])

    def _in_other_surroundings(self) -> dict[str, str]:
        """The stored variants whose code ran with other packages or databases, each with what has changed."""
        stored = self.run.manifest
        changed = changed_surroundings(stored.app_hashes, self._identities.surroundings)
        if not changed or is_older(stored.settings):
            return {}
        programs = (variant.id for variant in stored.variants if options_of(variant.app).runs_user_code)
        return dict.fromkeys(programs, f"the app has changed: {listed(changed)}")

    def _change_to(self, variant: Variant) -> str:
        """Why a stored answer of this variant does not answer today's request."""
        old, new = self.run.manifest.app_hashes, self._identities.of_variant(variant)
        changed = [name for name, value in new.items() if old.get(name) != value]
        # The stored hashes also cover other variants and the cases' files, so a missing name may be one of theirs.
        is_alone = len(self.run.manifest.variants) == 1
        if is_alone and not any(case.workspace or case.attachments for case in self.run.cases):
            gone = sorted(old.keys() - new.keys())
            changed += [name for name in gone if not (name.startswith("the cases' ") or is_surrounding(name))]
        return f"the app has changed: {listed(changed)}" if changed else "what the app gets, or its server, has changed"


def _why_never(app: Json, evaluation: Eval, code_change: str) -> str | None:
    if code_change and options_of(app).runs_user_code:
        return code_change
    if is_unwatched_code(app) and not evaluation.of_app.code_hash:
        return "the app has no `watch`, so its code runs again; its unchanged model calls are still replayed"
    return options_of(app).why_not_reusable


def take(run: StoredRun, old: Key, new: Key) -> Transcript | None:
    """The stored answer of the trial `old`, as the answer of the trial `new`."""
    found = stored_transcript(run, old)
    return found and replace(found, variant=new[0], case_id=new[1], repeat=new[2], reused=True)


def stored_transcript(run: StoredRun, key: Key) -> Transcript | None:
    for found in run.transcripts([key]):
        return as_stored_today(run, found)
    return None


def as_given(stored: Transcript, case: Case, evaluation: Eval) -> Transcript:
    """With its secrets put back, since hiding must not change a grade. Raises SecretLost if one cannot be."""
    if stored.error is not None:
        return stored
    graded = {name: getattr(stored, name) for name in _GRADED}
    return replace(
        stored, **SECRETS.restored(graded, [case, evaluation.settings, evaluation.variants], stored.checksums)
    )


def copy_attachments(source: Path, folder: Path) -> None:
    if (source / "attachments").is_dir():
        with writing(folder):
            shutil.copytree(source / "attachments", folder / "attachments", dirs_exist_ok=True)
