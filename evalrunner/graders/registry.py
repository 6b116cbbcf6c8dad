"""The graders by their `type`. To add one, list it here and describe its options in the eval schema."""

from collections.abc import Callable
from typing import Any, TypeVar

from evalrunner.graders.base import InstantGrader, SlowGrader
from evalrunner.graders.judge import Judge
from evalrunner.graders.label import Label
from evalrunner.graders.numbers import Number
from evalrunner.graders.outcome import Cost, File, Latency, State
from evalrunner.graders.pairwise import Pairwise
from evalrunner.graders.programs import Command, PythonFunction
from evalrunner.graders.structured import JsonData
from evalrunner.graders.text import Contains, Exact, Regex
from evalrunner.graders.tool_calls import ToolCalls
from evalrunner.records import Json

T = TypeVar("T")

TEXT_GRADERS: dict[str, Callable[..., InstantGrader]] = {
    "exact": Exact,
    "contains": Contains,
    "regex": Regex,
    "label": Label,
    "number": Number,
    "json": JsonData,
}
INSTANT_GRADERS = TEXT_GRADERS | {"tool_calls": ToolCalls, "state": State, "latency": Latency, "cost": Cost}
SLOW_GRADERS: dict[str, Callable[..., SlowGrader]] = {
    "python": PythonFunction,
    "command": Command,
    "file": File,
    "judge": Judge,
    "pairwise": Pairwise,
}
JUDGES = frozenset({"judge", "pairwise"})  # they call a model
MAY_VARY = JUDGES | {"python", "command"}  # grading the same trial again could give another verdict


def build(kinds: dict[str, Callable[..., T]], spec: Json) -> T:
    options: dict[str, Any] = {key: value for key, value in spec.items() if key not in ("type", "name", "weight")}
    return kinds[spec["type"]](**options)
