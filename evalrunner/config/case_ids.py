"""Each case's id: its own, or a hash of its content."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from evalrunner.cases.problems import quoted
from evalrunner.config.usage import Usage
from evalrunner.errors import Problem
from evalrunner.records import Case, Json
from evalrunner.store import digest

_encode = msgspec.json.Encoder(order="deterministic").encode

_NO_VARS: Json = {}  # shared, as a large eval would otherwise hold megabytes of empty dicts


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
    """Vars count only where there is no input or it is shared, so that a new column seldom renames a case."""
    for row in rows:
        row["id"] = hash_of([row.get(key) for key in ("input", "expected", "turns", "state", "attachments")])[:12]
    counts = Counter((row["id"], row.get("repeat")) for row in rows)
    shared = {name for (name, _), count in counts.items() if count > 1}
    seen: Counter[tuple[str, str | None]] = Counter()
    for row in rows:
        if row["id"] in shared or "input" not in row:
            telling = usage.names - usage.recorded if usage.recorded else row["vars"]
            if values := {name: value for name, value in row["vars"].items() if name in telling}:
                row["id"] = hash_of([row["id"], values])[:12]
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
    fields["vars"] = fields.get("vars") or _NO_VARS
    return Case(**fields)


def hash_of(value: Any) -> str:
    return digest(_encode(value))
