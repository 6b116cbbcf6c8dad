"""The graders by their `type`. To add one, list it here and describe its options in the eval schema."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count

from evalrunner.cases.rows import quoted
from evalrunner.documents import ConfigCursor
from evalrunner.errors import InputError, Problem
from evalrunner.graders.choice import Choice
from evalrunner.graders.fields import Fields
from evalrunner.graders.grounded import Grounded
from evalrunner.graders.judge import Judge
from evalrunner.graders.label import Label
from evalrunner.graders.maths import Math
from evalrunner.graders.numbers import Number
from evalrunner.graders.options import GraderOptions
from evalrunner.graders.outcome import Cost, File, Latency, State
from evalrunner.graders.pairwise import Pairwise
from evalrunner.graders.programs import Command, PythonFunction
from evalrunner.graders.retrieval import Retrieval
from evalrunner.graders.similar import Similar
from evalrunner.graders.structured import JsonData
from evalrunner.graders.text import Contains, Exact, Regex
from evalrunner.graders.tool_calls import ToolCalls
from evalrunner.records import Json

GRADERS: dict[str, type[GraderOptions]] = {
    "exact": Exact,
    "contains": Contains,
    "regex": Regex,
    "label": Label,
    "number": Number,
    "json": JsonData,
    "python": PythonFunction,
    "command": Command,
    "judge": Judge,
    "pairwise": Pairwise,
    "tool_calls": ToolCalls,
    "state": State,
    "file": File,
    "latency": Latency,
    "cost": Cost,
    "choice": Choice,
    "math": Math,
    "fields": Fields,
    "similar": Similar,
    "retrieval": Retrieval,
    "grounded": Grounded,
}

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
