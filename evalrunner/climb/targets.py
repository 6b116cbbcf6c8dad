"""The files that a climb may change, those that its proposer may read, and those that it must never see."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from evalrunner.climb.parts import Part, find_part, option_for, with_parts
from evalrunner.climb.parts.spots import adds_doctest, placeholder_fault
from evalrunner.climb.records import Files
from evalrunner.config import Eval
from evalrunner.errors import InputError, Problem
from evalrunner.project import Project, project_files, real
from evalrunner.project.dependencies import Dependencies
from evalrunner.project.listing import is_in_output
from evalrunner.records import Json
from evalrunner.running.files import project_of

_EVAL = "the eval's config"


@dataclass(frozen=True)
class OffLimits:
    kinds: dict[Path, str]  # what each file or folder is, by real path

    @classmethod
    def of(cls, evaluation: Eval, climb_file: Path) -> "OffLimits":
        project = project_of(evaluation)
        app_files = set(map(real, project.app_files))
        groups = {
            "used by a grader": set(map(real, project.grader_helpers)) - app_files,
            "imported by a grader": set(map(real, _imported_by_graders(project))) - app_files,
            "a file of secrets": project.env_files,
            "part of a case": _case_paths(evaluation),
            "part of a grader": evaluation.grader_files,
            "a case file": evaluation.case_files,
            "a base of the eval, which other evals may share": evaluation.base_files,
            _EVAL: [evaluation.path],
            "the climb's config": [climb_file],
        }
        return cls({real(path): kind for kind, paths in groups.items() for path in paths})

    def kind_of(self, path: Path) -> str | None:
        """What makes this real path off limits, if anything does."""
        if path.name.endswith(".ledger.json"):
            return "a ledger"
        if is_in_output(path):
            return "part of a report"
        return next(filter(None, map(self.kinds.get, (path, *path.parents))), None)


def _case_paths(evaluation: Eval) -> Iterator[Path]:
    """Attachments, and the workspace files that only some cases have."""
    uses = Counter(source for case in evaluation.cases for source in _sources(case.workspace))
    shared = _sources(evaluation.settings.shared_workspace)
    own = [source for source, cases in uses.items() if cases < len(evaluation.cases) and source not in shared]
    attached = (path for case in evaluation.cases for path in case.attachments)
    return (evaluation.folder / path for path in (*own, *attached))


def _sources(workspace: Json | None) -> set[str]:
    """The eval's own folder is left out: a workspace gets only those of its files that are not private."""
    return {workspace.get("from", "."), *workspace.get("files", {}).values()} - {"."} if workspace else set()


def _imported_by_graders(project: Project) -> set[Path]:
    """Also by the hidden files of a workspace."""
    found = Dependencies(project.folder, project.app_files, never=())
    for file in project.grader_files:
        found.add(file)
    return {file for file in found.used if file.suffix == ".py"}


LARGEST_BYTES = 2_000_000
_WILDCARD = re.compile(r"[*?[]")
_PROSE = {".md", ".mdx", ".markdown", ".txt", ".text", ".rst", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl"}
_DATA = {".json", ".jsonl", ".yaml", ".yml", ".xml", ".csv", ".tsv"}


@dataclass(frozen=True)
class PathSpec:
    """A path as hillclimb.yaml has it."""

    text: str
    place: str


@dataclass(frozen=True)
class PartSpec(PathSpec):
    option: str  # key or symbol
    name: str


@dataclass(frozen=True)
class Targets:
    """A part of a file counts as a text file of its own, under a made-up name. `on_disk` puts it back in its place."""

    base: Path  # the names below start here: hillclimb.yaml's folder, or the nearest above it that holds every target
    off_limits: OffLimits
    patterns: list[Path] = field(default_factory=list)
    named: frozenset[str] = frozenset()  # one by one, not through a glob
    files: dict[str, str] = field(default_factory=dict)  # the baseline
    skipped: list[str] = field(default_factory=list)  # matches that are off limits, each with why
    parts: dict[str, Part] = field(default_factory=dict)  # by their names in `files`
    hosts: dict[str, str] = field(default_factory=dict)  # the files that hold them, whole. These are not targets

    @property
    def paths(self) -> list[Path]:
        """The user's files that are targets, or hold one."""
        return [self.base / name for name in (self.files | self.hosts) if name not in self.parts]

    def allows(self, name: str) -> bool:
        """Whether a patch may write, create or delete `name`."""
        parts = PurePosixPath(name).parts
        if name in self.files:
            return True
        if not parts or "/".join(parts) != name or ".." in parts or re.search(r"[\\:\x00-\x1f]|[^/]{200}", name):
            return False
        path = self.base / name
        is_new = real(path) == path and not os.path.lexists(path) and not any(map(os.path.isfile, path.parents))
        matches = any(_matches(path.parts, pattern.parts) for pattern in self.patterns)
        return is_new and matches and not self.off_limits.kind_of(path)

    def size_limit(self, multiple: float | None) -> int | None:
        """The most characters that all targets may have together, under that guardrail."""
        return int(multiple * max(sum(map(len, self.files.values())), 1)) if multiple else None

    def laid_over(self, changes: Files) -> dict[str, str]:
        """Every target of a candidate."""
        return {name: text for name, text in (self.files | changes).items() if text is not None}

    def on_disk(self, changes: Files) -> dict[str, str]:
        """The files that the app reads, as a candidate has them."""
        files = self.laid_over(changes)
        for host, source in self.hosts.items():
            texts = {part: files.pop(name) for name, part in self.parts.items() if part.file == host}
            files[host] = with_parts(source, texts)
        return files

    def fault_in_parts(self, changes: Files) -> str | None:
        """Why the new text of a part must not be written, if there is a reason."""
        for name, part in self.parts.items():
            old, new = self.files[name], changes.get(name)
            if new is None:
                continue
            if fault := placeholder_fault(old, new):
                return f"in {name}, it {fault}"
            if option_for(part.file) == "symbol" and adds_doctest(old, new):
                return f"it adds a doctest to {name}, and that is code"
            try:
                with_parts(self.hosts[part.file], {part: new})
            except InputError:
                return f"{part.file} cannot hold the new text of {name}"
        return None

    def needs_approval(self, name: str, text: str | None) -> bool:
        """A part is a script only if it was one before."""
        return is_code(name, self.files[name] if name in self.parts else text)

    def changes(self, files: dict[str, str]) -> Files:
        """The inverse: what differs from the baseline."""
        return {name: files.get(name) for name in sorted(files | self.files) if files.get(name) != self.files.get(name)}


def is_code(name: str, text: str | None) -> bool:
    """Anything that is not known to be prose or data."""
    suffix = PurePosixPath(name).suffix.lower()
    return (text or "").startswith("#!") or (suffix not in _PROSE | _DATA and bool(suffix or name.endswith("file")))


def _path_advice(text: str, folder: Path) -> str:
    """People often write a path from the top of their repository."""
    above = ("../" * levels + text for levels in range(1, len(real(folder).parents)))
    meant = next((path for path in above if os.path.exists(folder / path)), None)
    return "paths start from this file's folder" + (f', so write "{meant}"' if meant else "")


def read_targets(written: Sequence[PathSpec], folder: Path, off_limits: OffLimits, problems: list[Problem]) -> Targets:
    texts: dict[Path, str] = {}
    patterns, named, skipped = [], [], []
    whole: set[Path] = set()
    wanted: list[tuple[PartSpec, Path]] = []
    for item in written:
        pattern, paths = _expand(item.text, folder)
        refused = {path: why for path in paths if (why := off_limits.kind_of(path) or why_not_text(path))}
        if isinstance(item, PartSpec):  # the plan checks which of the eval's texts are the app's own
            refused = {path: why for path, why in refused.items() if why != _EVAL}
        texts |= {path: path.read_bytes().decode() for path in paths if path not in refused}
        notes = [f"{os.path.relpath(path, folder)} is {why}" for path, why in refused.items()]
        if not paths:
            problems.append(Problem(item.place, f'no file matches "{item.text}"', _path_advice(item.text, folder)))
        elif len(refused) == len(paths):
            problems.append(
                Problem(item.place, f"{notes[0]}, so it cannot be a target", "name the app's own text files")
            )
        skipped += [note for path, note in zip(refused, notes, strict=True) if off_limits.kind_of(path)]
        if not isinstance(item, PartSpec):
            whole.update(path for path in paths if path not in refused)
            patterns += [pattern] if pattern else []
            named += [] if pattern else paths
        elif not pattern:
            wanted += [(item, path) for path in paths if path not in refused]
        elif paths:
            problems.append(Problem(item.place, f"a `{item.option}` needs one file", "name it, with no wildcard"))
    base = Path(os.path.commonpath([folder, *(path.parent for path in texts)]))
    files = {path.relative_to(base).as_posix(): text for path, text in texts.items() if path in whole}
    names = frozenset(path.relative_to(base).as_posix() for path in named if path in texts)
    targets = Targets(base, off_limits, patterns, names, files, skipped)
    for item, path in wanted:
        try:
            targets = _with_part(targets, item, path.relative_to(base).as_posix(), texts[path])
        except InputError as error:
            problems += error.problems
    return targets


def _with_part(targets: Targets, item: PartSpec, file: str, source: str) -> Targets:
    if (option := option_for(file)) != item.option:
        fix = f"use `{option}`" if option else "`key` is for .yaml, .yml, .json and .toml, and `symbol` for .py"
        raise InputError(Problem(item.place, f"a `{item.option}` cannot name a part of {file}", fix))
    if file in targets.files:
        cause = f"all of {file} is a target too, so a patch could change any of it"
        raise InputError(Problem(item.place, cause, "remove one of the two targets, or narrow the glob"))
    part = Part(file, item.name)
    try:
        spot = find_part(part, source)
    except InputError as error:
        raise InputError(*(Problem(item.place, f"{p.place}: {p.cause}", p.fix) for p in error.problems)) from error
    if re.search("[\0\ud800-\udfff]", spot.text or ""):
        raise InputError(
            Problem(item.place, f'"{part.name}" has a character that a text file cannot hold', "remove it")
        )
    if any(other.file == file and find_part(other, source).end == spot.end for other in targets.parts.values()):
        return targets
    name = _free_name(targets, file + "." + re.sub(r"[^\w-]+", ".", part.name).strip(".")[-60:])
    return replace(
        targets,
        named=targets.named | {name},
        files=targets.files | {name: spot.text or ""},
        parts=targets.parts | {name: part},
        hosts=targets.hosts | {file: source},
    )


def _free_name(targets: Targets, stem: str) -> str:
    """Some file systems ignore case."""
    name, number = f"{stem}.txt", 1
    while name.casefold() in map(str.casefold, targets.files) or os.path.lexists(targets.base / name):
        number += 1
        name = f"{stem}.{number}.txt"
    return name


def read_references(
    written: Sequence[PathSpec], folder: Path, targets: Targets, problems: list[Problem]
) -> dict[str, Path]:
    """By the name that the proposer knows each under."""
    found = {}
    for item in written:
        _, paths = _expand(item.text, folder)
        if not paths:
            cause = f'"{item.text}" matches no file that a proposer may read'
            problems.append(Problem(item.place, cause, "paths start from this file's folder; reports are never shown"))
        for path in paths:
            if kind := targets.off_limits.kind_of(path):
                cause = f"the references include {os.path.relpath(path, folder)}, which is {kind}"
                problems.append(Problem(item.place, cause, "name only what the proposer should read"))
                break
            name = re.sub(r"^(\.\./)+", "references/", Path(os.path.relpath(path, targets.base)).as_posix())
            if name not in targets.files:
                found[name] = path
    return found


def text_of(path: Path) -> str | None:
    """None for a file that is not text."""
    return None if why_not_text(path) else path.read_bytes().decode()


def why_not_text(path: Path) -> str | None:
    try:
        if path.stat().st_size > LARGEST_BYTES:
            return f"larger than {LARGEST_BYTES:,} bytes"
        return "not text" if "\0" in path.read_bytes().decode() else None
    except UnicodeDecodeError:
        return "not UTF-8 text"
    except OSError as error:
        return f"not readable ({error.strerror})"


def _expand(text: str, folder: Path) -> tuple[Path | None, list[Path]]:
    """The glob, if it is one or a folder, and the real files. As in a shell, a wildcard passes over hidden files."""
    path = folder / text.replace("\\", "/")
    if os.path.isfile(path):
        return None, [real(path)]
    parts = Path(text.replace("\\", "/")).parts
    fixed = next((n for n, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
    home, rest = real(folder.joinpath(*parts[:fixed])), parts[fixed:] or ("**",)
    pattern = home.joinpath(*rest)
    inside = project_files(home) if os.path.isdir(home) else []
    return pattern, [real(file) for file in inside if _matches(file.parts, pattern.parts) and file.is_file()]


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and not pattern
    if parts[0].startswith(".") and not pattern[0].startswith("."):
        return pattern[0] == "**" and _matches(parts, pattern[1:])
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern[1:]) or _matches(parts[1:], pattern)
    return (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])) and _matches(parts[1:], pattern[1:])
