"""Which cases belong together, and the ledger of which ones each climb showed to a proposer or held out.

It knows a case by its input, so it holds for every eval that has the case. Each climb writes a file of its own, which
git merges without a conflict. The first release wrote one file for an eval, and those are still read.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import W_OK, access
from pathlib import Path
from uuid import uuid4

from evalrunner.cases import SEED_COLUMN, is_conversation, message_text, near_duplicate_groups, to_anthropic
from evalrunner.cases.rows import Place
from evalrunner.cases.sampling import joined
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.project import git_root, named_in_git, real
from evalrunner.records import Case, Json, as_text
from evalrunner.store import FORMAT, StoredRun, digest, read_json, write_json
from evalrunner.store.files import reading, relative

Group = list[Case]


def case_hash(case: Case) -> str:
    """What makes it the same case under another id."""
    return digest([_text(case), _files(case)] if any(_files(case)) else _text(case))


def is_template(sharing: int, total: int) -> bool:
    """A text that most cases share is their template, and does not make them copies of each other."""
    return sharing > max(3, total / 2)


def _text(case: Case) -> str:
    """Without a conversation's system message, which logged conversations have in common."""
    if is_conversation(case.input):
        said = "\n".join(message_text(message) for message in to_anthropic(case.input) if message["role"] != "system")
        return said.strip() or as_text(case.input)
    return as_text(case.input) or as_text(case.vars)


def _files(case: Case) -> tuple[Sequence[str], Json | None]:
    return case.attachments, case.workspace


def _near_copies(cases: Sequence[Case]) -> list[Group]:
    groups = []
    for group in _alike(cases, _text):
        groups += _alike(group, _own_part(group)) if is_template(len(group), len(cases)) else [group]
    return groups


def _alike(cases: Sequence[Case], text_of: Callable[[Case], str]) -> list[Group]:
    """The same words about another picture or repository make another case."""
    near = near_duplicate_groups([text_of(case) for case in cases])
    first_of = {index: indexes[0] for indexes in near for index in indexes}
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[first_of.get(index, index), as_text(_files(case)) if any(_files(case)) else ""].append(case)
    return [sorted(group, key=lambda case: case.id) for group in groups.values()]


def _own_part(group: Group) -> Callable[[Case], str]:
    """Gives what sets a case apart from the group's template: its rarer words, and its other fields."""
    uses = Counter(word for case in group for word in set(_text(case).split()))

    def own_part(case: Case) -> str:
        rare = (word for word in _text(case).split() if not is_template(uses[word], len(group)))
        return " ".join([*rare, digest([case.vars, case.turns, case.state])])

    return own_part


def _ties(case: Case, column: str | None) -> Iterator[Hashable]:
    """Cases with one of these in common belong together. An empty value ties a case to no other."""
    yield "id", case.id
    for kind, name in (("id", SEED_COLUMN), ("column", column)):
        value = case.vars.get(name) if name else None
        for text in map(as_text, value if isinstance(value, list) else [value]):
            if text.strip():
                yield kind, text.strip()


def groups_of(cases: Sequence[Case], column: str | None = None) -> list[Group]:
    """Near copies, synthetic cases with their seed, and cases that share a value of `column`. Each is sorted by id."""
    parts = _near_copies(cases)
    first_with: dict[Hashable, int] = {}
    ties = ((tie, n) for n, part in enumerate(parts) for case in part for tie in _ties(case, column))
    pairs = ((first_with.setdefault(tie, n), n) for tie, n in ties)
    return [sorted(group, key=lambda case: case.id) for group in joined(parts, pairs)]


FOLDER, SUFFIX = "climbs.ledger", ".ledger.json"
TRIAGE = "triage"  # starts the id of an entry for `triage --show-held-out`

Hashes = dict[str, str]  # by case id


@dataclass(frozen=True)
class Past:
    """What earlier climbs did with these cases."""

    exposed: frozenset[str] = frozenset()  # a proposer has seen them, or would
    judged: frozenset[str] = frozenset()  # they were held out, but are no longer sealed


@dataclass(frozen=True)
class LedgerEntry:
    exposed: Hashes = field(default_factory=dict)  # of the input
    judged: Hashes = field(default_factory=dict)
    looks: int = 0
    whole: Hashes = field(default_factory=dict)  # with the other columns, which tell apart cases that share an input
    files: list[str] = field(default_factory=list)  # the eval and its case files
    verdict_in: str | None = None  # the chain of climbs that this one added a verdict to

    @classmethod
    def of(cls, exposed: Sequence[Case], judged: Sequence[Case] = (), looks: int = 0) -> "LedgerEntry":
        first, second = ({case.id: case_hash(case) for case in cases} for cases in (exposed, judged))
        return cls(first, second, looks, {case.id: _whole_hash(case) for case in (*exposed, *judged)})

    def __or__(self, other: "LedgerEntry") -> "LedgerEntry":
        """An entry only grows: resuming counts nothing twice, and forgets nothing."""
        return LedgerEntry(
            self.exposed | other.exposed,
            self.judged | other.judged,
            max(self.looks, other.looks),
            self.whole | other.whole,
            sorted({*self.files, *other.files}),
            self.verdict_in or other.verdict_in,
        )


@dataclass(frozen=True)
class LedgerFile:
    format: int = FORMAT
    climbs: dict[str, LedgerEntry] = field(default_factory=dict)


def _whole_hash(case: Case) -> str:
    return digest([case_hash(case), case.vars, case.turns, case.state])


class Known:
    """Finds recorded cases among today's."""

    def __init__(self, cases: Sequence[Case]) -> None:
        inputs = {case.id: case_hash(case) for case in cases}
        templates = {value for value, times in Counter(inputs.values()).items() if is_template(times, len(cases))}
        self._all = set(inputs)
        self._ids: dict[str, set[str]] = {}  # by either kind of hash
        for case in cases:
            for value in {inputs[case.id], _whole_hash(case)} - templates:
                self._ids.setdefault(value, set()).add(case.id)

    def has_most_of(self, entry: LedgerEntry) -> bool:
        recorded = entry.exposed | entry.judged
        return 2 * sum(bool(self._by_content(entry, *item)) for item in recorded.items()) > len(recorded)

    def find(self, entry: LedgerEntry, recorded: Hashes, *, by_id: bool) -> set[str]:
        """With `by_id`, a case whose input is gone is taken to have been edited, if its id is still there."""
        found: set[str] = set()
        for case_id, value in recorded.items():
            found |= self._by_content(entry, case_id, value) or ({case_id} & self._all if by_id else set())
        return found

    def _by_content(self, entry: LedgerEntry, case_id: str, value: str) -> set[str]:
        return self._ids.get(value) or self._ids.get(entry.whole.get(case_id, ""), set())


@dataclass(frozen=True)
class Use:
    """One entry, in today's ids."""

    exposed: set[str]
    judged: set[str]
    looks: int
    verdict_in: str | None
    is_own: bool  # it is about this set of cases, and not about another that has some of the same


@dataclass(frozen=True)
class Ledger:
    uses: dict[str, Use]  # by the climb's id

    @classmethod
    def of(cls, entries: dict[str, LedgerEntry], cases: Sequence[Case], files: Iterable[str] = ()) -> "Ledger":
        """Ids mean something only within one set of cases. `files` are those that hold `cases`."""
        known, own_files, uses = Known(cases if entries else []), set(files), {}
        for name, entry in entries.items():
            is_own = not own_files.isdisjoint(entry.files) or known.has_most_of(entry)
            exposed, judged = (known.find(entry, side, by_id=is_own) for side in (entry.exposed, entry.judged))
            uses[name] = Use(exposed, judged, entry.looks, entry.verdict_in, is_own)
        return cls(uses)

    def without(self, climb_id: str) -> "Ledger":
        return Ledger({name: use for name, use in self.uses.items() if name != climb_id})

    def past(self) -> Past:
        exposed = frozenset(case_id for use in self.uses.values() for case_id in use.exposed)
        return Past(exposed, frozenset(case_id for use in self.uses.values() for case_id in use.judged))

    def looks_at(self, case_ids: Sequence[str]) -> int:
        return sum(use.looks for use in self.uses.values() if not use.judged.isdisjoint(case_ids))


@dataclass(frozen=True)
class LedgerPlace:
    """Where the ledger of some cases is."""

    eval_file: Path
    case_files: Sequence[Path]

    @classmethod
    def of(cls, evaluation: Eval) -> "LedgerPlace":
        return cls(real(evaluation.path), sorted(map(real, evaluation.case_files)))

    @classmethod
    def of_run(cls, run: StoredRun) -> "LedgerPlace":
        eval_file, names = real(run.eval_file), {Place.parse(case.place).file for case in run.cases}
        found = {real(eval_file.parent / name) for name in names} - {eval_file}
        return cls(eval_file, sorted(filter(Path.is_file, found)))

    @property
    def files(self) -> list[Path]:
        return [self.eval_file, *self.case_files]

    def paths(self) -> list[Path]:
        """Every ledger in the repository, and those beside these files or one folder down."""
        homes = {file.parent for file in self.files if file.parent.is_dir()}
        found = {path for home in homes for depth in ("", "*/") for path in home.glob(f"{depth}*{SUFFIX}")}
        for root in set(filter(None, map(git_root, homes))):
            found.update(named_in_git(root, f"*{SUFFIX}"))
        return sorted({real(path) for path in found if path.is_file()})

    def read(self, cases: Sequence[Case]) -> Ledger:
        entries: dict[str, LedgerEntry] = {}
        for path in self.paths():
            for name, entry in self._entries_in(path):
                entries[name] = entries.get(name, LedgerEntry()) | entry
        return Ledger.of(entries, cases, map(str, self.files))

    def _entries_in(self, path: Path) -> Iterator[tuple[str, LedgerEntry]]:
        """With absolute `files`. Another program's file may have such a name too."""
        is_new, stem = path.parent.name == FOLDER, path.name.removesuffix(SUFFIX)
        is_of_this_eval = (path.parent, stem) == (self.eval_file.parent, self.eval_file.stem)
        with reading(path):
            if not (is_new or is_of_this_eval or b'"climbs"' in path.read_bytes()):
                return
        for name, entry in read_json(path, LedgerFile).climbs.items():
            files = [self.eval_file] if is_of_this_eval else [real(path.parent / file) for file in entry.files]
            yield f"{name}-{digest(str(path))}" if name == TRIAGE else name, replace(entry, files=list(map(str, files)))

    def write(self, name: str, entry: LedgerEntry) -> None:
        """Beside the eval, and beside each case file that another eval could use without coming upon that."""
        home = self.eval_file.parent
        others = {file.parent for file in self.case_files if file.parent != home and access(file.parent, W_OK)}
        if others and (root := git_root(home)):
            others = {folder for folder in others if git_root(folder) != root}
        for folder in (home / FOLDER, *(other / FOLDER for other in others)):
            path = folder / f"{name}{SUFFIX}"
            old = read_json(path, LedgerFile).climbs.get(name, LedgerEntry()) if path.exists() else LedgerEntry()
            if (old | entry) != old:
                new = old | replace(entry, files=[relative(file, folder) for file in self.files])
                write_json(path, LedgerFile(climbs={name: new}))


def ledger_paths(evaluation: Eval) -> list[Path]:
    """What is there, and where a climb will write."""
    place = LedgerPlace.of(evaluation)
    released = [path for path in place.paths() if path.parent.name != FOLDER]
    return [*released, *sorted({file.parent / FOLDER for file in place.files})]


def record_triage(run: StoredRun, case_ids: Iterable[str]) -> None:
    """For held-out cases that a triage is about to show to a model. No climb can hold them out after that."""
    if not run.eval_file.is_file():
        cause = f"the eval is not at {run.manifest.eval_file}, so its ledger cannot record the use of held-out cases"
        raise InputError(Problem(str(run.folder), cause, "drop --show-held-out"))
    shown = LedgerEntry.of([run.cases_by_id[case_id] for case_id in case_ids])
    LedgerPlace.of_run(run).write(f"{TRIAGE}-{uuid4().hex}", shown)
