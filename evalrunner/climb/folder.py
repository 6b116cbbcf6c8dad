"""A climb on disk: what was decided, where each candidate's run is, and its copies of the references."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from evalrunner.climb.guards import CaseTexts
from evalrunner.climb.plan import Plan
from evalrunner.climb.records import Candidate, Earlier, History, Proposal, Round, Split, Stop, Triage
from evalrunner.errors import InputError, Problem
from evalrunner.project import app_changes, changed_hashes
from evalrunner.project.surroundings import APPS_OWN, own_marks
from evalrunner.running.identity import Identities
from evalrunner.store import FORMAT, Journal, digest, read_json, read_lines, write_file, write_json
from evalrunner.store.calls import CALLS, Call
from evalrunner.store.files import reading, relative
from evalrunner.wording import count, listed

T = TypeVar("T")

_JOURNALS = {Round: "rounds.jsonl", Proposal: "proposals.jsonl", Triage: "triage.jsonl", Stop: "stop.jsonl"}
_STORED_TEXTS = ("baseline", "changes", "earlier", "candidate-*", "proposal-*")
_SHARED = "the simulated user, the starting state or a file that a grader uses"  # a climb of 0.1.0 has no hash of these
_FREE_TO_CHANGE = ("rounds", "budget_usd", "max_trials", "approve", "proposer")


@dataclass(frozen=True, kw_only=True)
class ClimbManifest:
    """climb.json: what is being climbed."""

    format: int = FORMAT
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # its entry in the ledger
    created_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="milliseconds"))
    plan_hashes: dict[str, str]
    app_hashes: dict[str, str]
    allowed_changes: list[str] = field(default_factory=list)

    @property
    def is_older(self) -> bool:
        """Whether 0.1.0 began it."""
        return _SHARED not in self.plan_hashes


def reference_hashes(plan: Plan) -> dict[str, str]:
    return {f"reference {name}": digest(path.read_bytes()) for name, path in plan.references.items()}


def describe(plan: Plan, folder: Path) -> ClimbManifest:
    evaluation, data = plan.evaluation, plan.document.data
    of_plan = {f"`{key}`": digest(value) for key, value in data.items() if key not in _FREE_TO_CHANGE}
    version = evaluation.settings.version_parts
    assert version and version.base
    of_plan |= {"the eval's cases or graders": version.base, _SHARED: digest(version.shared)}
    of_plan["the eval's repeats"] = str(plan.rules.repeats)
    proposer = data["proposer"] if plan.targets.files else {}  # even with --rounds 0, which starts none
    of_plan |= {f"`proposer.{key}`": digest(proposer.get(key)) for key in ("sandbox", "references")}
    if answer := plan.variant.app.get("answer"):  # it changes the grades, and is not part of the app's identity
        of_plan["the app's `answer`"] = answer
    of_app = Identities(replace(evaluation, variants=[plan.variant]), folder).hashes()
    of_app.pop(relative(plan.path, evaluation.folder), None)
    of_app |= {f"target {name}": digest(text) for name, text in (plan.targets.files | plan.targets.hosts).items()}
    of_app |= reference_hashes(plan)
    return ClimbManifest(plan_hashes=of_plan, app_hashes=of_app | {"the baseline's setting": digest(plan.rules.start)})


@dataclass(frozen=True)
class ClimbFolder:
    path: Path

    @property
    def is_begun(self) -> bool:
        """Until the baseline's run has started, nothing is paid for and anything may change."""
        return (self.path / "climb.json").exists() and bool(self.runs())

    @property
    def is_finished(self) -> bool:
        return self.is_begun and (self.path / "summary.json").exists()

    def refuse_foreign(self, plan: Plan) -> None:
        if plan.evaluation.folder.is_relative_to(self.path.resolve()):
            raise InputError(Problem(str(self.path), "this folder holds the eval itself", "choose another --out"))
        ours = ["summary.json", "summary.md", "index.html", "best.patch", "run.json"]
        if not (self.path / "climb.json").exists():
            ours += ["split.json", CALLS, *_JOURNALS.values()]
            stored = (path for pattern in _STORED_TEXTS for path in self.path.glob(f"files/{pattern}.json"))
            ours += [f"files/{path.name}" for path in stored]
        if not self.is_begun and (taken := [name for name in ours if (self.path / name).exists()]):
            cause = f"this is not a climb, and has its own {taken[0]}"
            raise InputError(Problem(str(self.path), cause, "choose another --out"))

    def begin(self, manifest: ClimbManifest, split: Split, files: dict[str, str], earlier: Earlier | None) -> None:
        write_json(self.path / "climb.json", manifest)
        write_file(self.path / _JOURNALS[Round], "")
        self.save_split(split)
        self.save_exact("baseline", files)
        self.save_exact("earlier", earlier)

    def resume(self, now: ClimbManifest, eval_folder: Path, *, allow_changes: bool) -> None:
        old = self.manifest()
        if changed := changed_hashes({_SHARED: now.plan_hashes[_SHARED]} | old.plan_hashes, now.plan_hashes):
            raise self._refusal(changed, f"undo that, or go on with `--from {self.path}` and another --out")
        changed = app_changes(old.app_hashes, now.app_hashes, eval_folder, is_older=old.is_older)
        if self.is_finished or not changed:
            return
        if not allow_changes or "the baseline's setting" in changed:
            raise self._refusal(
                changed, "start a new climb; or, if that cannot affect the answers, pass --allow-changes"
            )
        allowed = list(dict.fromkeys([*old.allowed_changes, *changed]))
        hashes = now.app_hashes | own_marks(old.app_hashes)
        write_json(self.path / "climb.json", replace(old, app_hashes=hashes, allowed_changes=allowed))

    def mark_own_tables(self, names: Iterable[str]) -> None:
        """The app writes to these, so that a later change to them is no reason to refuse a resume."""
        if marks := dict.fromkeys(names, APPS_OWN):
            old = self.manifest()
            write_json(self.path / "climb.json", replace(old, app_hashes=old.app_hashes | marks))

    def _refusal(self, changed: list[str], fix: str) -> InputError:
        return InputError(Problem(str(self.path), f"cannot resume, since this has changed: {listed(changed)}", fix))

    def manifest(self) -> ClimbManifest:
        if (found := read_json(self.path / "climb.json", dict).get("format")) != FORMAT:
            cause = f"this climb has format {found}, and this evalrunner reads format {FORMAT}"
            raise InputError(Problem(str(self.path), cause, "upgrade evalrunner"))
        return read_json(self.path / "climb.json", ClimbManifest)

    def earlier(self) -> Earlier | None:
        path = self.path / "files" / "earlier.json"
        return read_json(path, cast(type[Earlier], Earlier | None)) if path.exists() else None

    def split(self) -> Split:
        return read_json(self.path / "split.json", Split)

    def save_split(self, split: Split) -> None:
        write_json(self.path / "split.json", split)

    def record(self, event: Round | Proposal | Triage | Stop) -> None:
        if isinstance(event, Round):
            self.save_exact(f"candidate-{event.round:02}", event.candidate)
            event = replace(event, candidate=replace(event.candidate, files={}))
        elif isinstance(event, Proposal):
            self.save_exact(f"proposal-{event.round:02}", event.files)
            event = replace(event, files={})
        with closing(Journal(self.path / _JOURNALS[type(event)])) as journal:
            journal.append(event)

    def history(self) -> History:
        rounds = [replace(r, candidate=self.exact(f"candidate-{r.round:02}", Candidate)) for r in self.events(Round)]
        return History(rounds, list(self.events(Triage)), next(self.events(Stop), None))

    def proposal(self, number: int) -> Proposal | None:
        found = next((proposal for proposal in self.events(Proposal) if proposal.round == number), None)
        return found and replace(found, files=self.exact(f"proposal-{number:02}", dict))

    def proposer_costs(self) -> list[float | None]:
        return [proposal.cost_usd for proposal in self.events(Proposal)] + [t.cost_usd for t in self.events(Triage)]

    def proposer_calls(self) -> Iterator[Call]:
        """For a climb that was stored without calls.jsonl."""
        yield from (Call(None, None, None, "proposer", usd, reported=True) for usd in self.proposer_costs() if usd)

    def events(self, kind: type[T]) -> Iterator[T]:
        return (event for _, event in read_lines(self.path / _JOURNALS[kind], kind))

    def save_exact(self, name: str, value: Any) -> None:
        """For text that may be written back to the user's files. Other JSON has look-alikes of secrets hidden."""
        write_file(self.path / "files" / f"{name}.json", json.dumps(msgspec.to_builtins(value)))

    def exact(self, name: str, kind: type[T]) -> T:
        return read_json(self.path / "files" / f"{name}.json", kind)

    def run_of(self, candidate: Candidate, *, fresh: bool = False) -> Path:
        if fresh:
            return self.path / "runs" / ("verdict-best" if candidate.round else "verdict-baseline")
        return self.path / "runs" / (f"round-{candidate.round:02}" if candidate.round else "baseline")

    def runs(self) -> list[Path]:
        return sorted(path.parent for path in self.path.glob("runs/*/run.json"))


_NAMES = "references"  # their list, which is written last


def _place(folder: ClimbFolder, number: int) -> Path:
    return folder.path / "files" / f"reference-{number}"


def _are_frozen(folder: ClimbFolder) -> bool:
    return (folder.path / "files" / f"{_NAMES}.json").exists()


def with_frozen_references(plan: Plan, folder: ClimbFolder) -> Plan:
    """The plan is returned as it is if the climb has frozen none yet."""
    if not _are_frozen(folder):
        return plan
    references = {name: _place(folder, number) for number, name in enumerate(folder.exact(_NAMES, list[str]))}
    if gone := [path for path in references.values() if not path.is_file()]:
        raise InputError(Problem(str(gone[0]), "the climb's copy of a reference is gone", "start a new climb"))
    return replace(plan, references=references)


def freeze_references(plan: Plan, folder: ClimbFolder, split: Split) -> Plan:
    """A climb that has begun keeps those that it has. One of 0.1.0 has none, and its app may have written to them."""
    if not plan.references or (folder.is_begun and _are_frozen(folder)):
        return plan
    if folder.is_begun and not folder.history().stop:
        quoted = CaseTexts(plan.evaluation.cases).inputs_in(plan.reference_text())
        if held_out := set(quoted).difference(split.train):
            cause = f"cannot resume, since the references now quote {count(len(held_out), 'held-out case')}"
            raise InputError(Problem(str(folder.path), cause, "start a new climb with another --out"))
    for number, path in enumerate(plan.references.values()):
        with reading(path):
            write_file(_place(folder, number), path.read_bytes())
    folder.save_exact(_NAMES, list(plan.references))
    return with_frozen_references(plan, folder)
