"""The graders by their `type`. To add one, list it here and describe its options in the eval schema."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count

from evalrunner.cases.rows import quoted
from evalrunner.documents import ConfigCursor
from evalrunner.documents.type_table import TypeTable
from evalrunner.errors import InputError, Problem
from evalrunner.graders.options import GraderOptions
from evalrunner.records import Json

GRADERS = TypeTable[GraderOptions](
    "evalrunner.graders",
    {
        "exact": "text:Exact",
        "contains": "text:Contains",
        "regex": "text:Regex",
        "label": "label:Label",
        "number": "numbers:Number",
        "json": "structured:JsonData",
        "python": "programs:PythonFunction",
        "command": "programs:Command",
        "judge": "judge:Judge",
        "pairwise": "pairwise:Pairwise",
        "tool_calls": "tool_calls:ToolCalls",
        "state": "outcome:State",
        "file": "outcome:File",
        "latency": "outcome:Latency",
        "cost": "outcome:Cost",
        "choice": "choice:Choice",
        "math": "maths:Math",
        "fields": "fields:Fields",
        "similar": "similar:Similar",
        "retrieval": "retrieval:Retrieval",
        "grounded": "grounded:Grounded",
    },
)

# Increase it when a built-in grader starts to give other verdicts. It is stored with a run but is no part of any hash,
# since approvals and ledgers are about the cases, and analysis/versions.py can grade a stored answer again.
GRADING_RULES = 2


def grader_of(spec: Json) -> GraderOptions:
    """The typed form of a grader's settings."""
    try:
        return GRADERS[spec["type"]].of(spec)
    except (KeyError, TypeError) as error:  # the schema has checked all but those of a stored run
        cause = f"the stored grader {quoted(spec.get('name'))} has a type or options that this evalrunner cannot read"
        raise InputError(Problem("", cause, "restore the run's files, or upgrade evalrunner")) from error


def read_graders(
    written: Sequence[Json | None], cursor: ConfigCursor, taken: Collection[str] = ()
) -> list[tuple[Json, ConfigCursor]]:
    """Each valid grader, named and with its files read, and its cursor. `taken` are names that it may not have."""
    graders = [(spec, cursor.at(n)) for n, spec in enumerate(written) if spec is not None]
    names = set(taken)
    for spec, at in graders:
        if spec.get("name") in names:
            at.at("name").report(f"two graders are called {quoted(spec['name'])}", "rename one of them")
        names.update([spec["name"]] if "name" in spec else [])
    for spec, at in graders:
        names.add(spec.setdefault("name", next(name for name in _names(spec["type"]) if name not in names)))
        GRADERS[spec["type"]].read_files(spec, at)
    return graders


def _names(kind: str) -> Iterator[str]:
    yield kind
    yield from (f"{kind}-{n}" for n in count(2))
