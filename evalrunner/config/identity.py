"""What makes a case the same case, and an eval the same eval, on any machine."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from hashlib import file_digest
from pathlib import Path
from typing import Any

import msgspec

from evalrunner.cases.problems import quoted
from evalrunner.config.graders import is_own_file
from evalrunner.config.usage import Usage, columns_of
from evalrunner.errors import InputError, Problem
from evalrunner.records import Case, Json
from evalrunner.store import digest

_encode = msgspec.json.Encoder(order="deterministic").encode
_ABOUT_THE_MACHINE = ("python", "api_key_env", "base_url")
_NEVER_HASHED = {".git", "__pycache__", ".pytest_cache", ".DS_Store"}
_LARGEST_TEXT = 1 << 20


def identify(rows: Sequence[Json], usage: Usage, problems: list[Problem]) -> tuple[list[Case], list[Case]]:
    """The live cases and the retired ones, each with its own id, and with recorded repeats gathered."""
    _name_by_content([row for row in rows if not row.get("id", "").strip()], usage)
    by_id: dict[str, list[Json]] = defaultdict(list)
    for row in rows:
        row["id"] = row["id"].strip()
        by_id[row["id"]].append(row)
    live: list[Case] = []
    retired: list[Case] = []
    for same in by_id.values():
        if len(same) > 1:
            problems.extend(_clashes(same, usage))
        (retired if any("retired" in row for row in same) else live).append(_case(same, usage))
    return live, retired


def _name_by_content(rows: Sequence[Json], usage: Usage) -> None:
    """Vars count only where they tell rows apart, so adding a column or a system's outputs renames nothing."""
    for row in rows:
        row["id"] = _hash([row.get(key) for key in ("input", "expected", "turns", "state", "attachments")])[:12]
    counts = Counter((row["id"], row.get("repeat")) for row in rows)
    shared = {name for (name, _), count in counts.items() if count > 1}
    seen: Counter[tuple[str, str | None]] = Counter()
    for row in rows:
        if row["id"] in shared or "input" not in row:
            telling = usage.names - usage.recorded if usage.recorded else row["vars"]
            if values := {name: value for name, value in row["vars"].items() if name in telling}:
                row["id"] = _hash([row["id"], values])[:12]
            seen[key := (row["id"], row.get("repeat"))] += 1
            if seen[key] > 1:
                row["id"] += f"-{seen[key]}"


def _clashes(same: list[Json], usage: Usage) -> Iterator[Problem]:
    first, repeats = same[0], {same[0].get("repeat")}
    for row in same[1:]:
        name, repeat = quoted(row["id"]), row.get("repeat")
        if not usage.recorded or repeat is None or repeat in repeats or None in repeats:
            fix = "give each case its own id" + (", or each repeat its own `repeat`" if usage.recorded else "")
            yield Problem(row["place"], f"the id {name} is already used at {first['place']}", fix)
        elif differing := [key for key in ("input", "expected", "graders", "rubric") if row.get(key) != first.get(key)]:
            cause = f"this repeat of case {name} has another {differing[0]} than the one at {first['place']}"
            yield Problem(row["place"], cause, "make them agree, or give it its own id")
        repeats.add(repeat)


def _case(same: list[Json], usage: Usage) -> Case:
    if usage.recorded and "repeat" in same[0]:
        same.sort(key=lambda row: (len(row.get("repeat", "")), row.get("repeat", "")))  # 2 before 10
        same[0]["recordings"] = [row["vars"] for row in same]
    fields = same[0]
    fields.pop("repeat", None)
    fields.pop("retired", None)
    return Case(**fields)


class Hasher:
    def __init__(self, folder: Path, usage: Usage) -> None:
        self.folder = folder
        self.usage = usage
        self.used = (usage.template_vars | columns_of(usage.graders)) - usage.recorded
        self._contents: dict[str, str] = {}

    def case(self, case: Case) -> str:
        used = self.used | (columns_of(case.graders) - self.usage.recorded) if case.graders else self.used
        everything = "vars" in self.usage.template_vars
        parts: Json = {
            "vars": {n: v for n, v in case.vars.items() if n in used or (everything and n not in self.usage.recorded)},
            "graders": case.graders and list(map(self.grader, case.graders)),
            "rubric": case.rubric,
            "turns": case.turns,
            "attachments": case.attachments and list(map(self.content, case.attachments)),
            "workspace": case.workspace and self.workspace(case.workspace, ("from", "files", "hidden")),
        }
        return _hash(
            [case.id, case.input, case.expected, case.state, {key: part for key, part in parts.items() if part}]
        )

    def grader(self, spec: Json) -> str:
        source = spec.get("function", "").rpartition(":")[0]
        paths = [source, f"{source.replace('.', '/')}.py"] if source else spec.get("run", ())
        own = [path for path in paths if is_own_file(path, self.folder)]
        return _hash([{key: spec[key] for key in spec if key not in _ABOUT_THE_MACHINE}, list(map(self.content, own))])

    def workspace(self, workspace: Json, keys: Sequence[str]) -> str:
        sources: Json = workspace | {"from": {".": workspace["from"]} if "from" in workspace else {}}
        laid = {key: sources.get(key, {}) for key in keys}
        return _hash({key: {to: self.content(path) for to, path in files.items()} for key, files in laid.items()})

    def content(self, path: str) -> str:
        if path not in self._contents:
            top = self.folder / path
            self._contents[path] = _hash({file.relative_to(top).as_posix(): _file_hash(file) for file in files_in(top)})
        return self._contents[path]


def eval_version(case_hashes: dict[str, str], grader_hashes: dict[str, str]) -> str:
    return _hash([case_hashes, grader_hashes])


def files_in(path: Path) -> Iterator[Path]:
    """The file itself, or those in the folder."""
    if path.is_file():
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in _NEVER_HASHED]
        yield from filter(Path.is_file, (Path(parent, name) for name in names if name not in _NEVER_HASHED))


def _file_hash(path: Path) -> str:
    try:
        if path.stat().st_size <= _LARGEST_TEXT:
            return digest(path.read_bytes().replace(b"\r\n", b"\n"))  # git changes line ends on Windows
        with path.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(Problem(str(path), f"cannot read it: {error.strerror}", "check its permissions")) from error


def _hash(value: Any) -> str:
    return digest(_encode(value))
