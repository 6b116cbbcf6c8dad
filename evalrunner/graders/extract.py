"""The `extract` option: the part of an output that is the answer."""

import re
from dataclasses import dataclass
from typing import Any

from evalrunner.config import json_path
from evalrunner.errors import GraderError
from evalrunner.graders.base import Comparing, WrongAnswer, show
from evalrunner.graders.data import answer_data
from evalrunner.graders.patterns import compile_pattern, search
from evalrunner.records import Reply, as_text

_BARE_PATH = re.compile(r"\w+(\.\w+|\[\d+\])*")


@dataclass(frozen=True, kw_only=True)
class Extracting(Comparing):
    extract: str | None = None  # a JSON path if it starts with $, else a regex

    def __post_init__(self) -> None:
        if self.extract is None:
            return
        if self.extracts_data:
            _select({}, self.extract)
        elif _BARE_PATH.fullmatch(self.extract):
            raise GraderError(f'`extract` is a regex that can only find itself; a JSON path is "$.{self.extract}"')
        else:
            compile_pattern(self.extract)

    @property
    def extracts_data(self) -> bool:
        return self.extract is not None and self.extract.startswith("$")

    def answer(self, reply: Reply) -> Any:
        if self.extract is None:
            return reply.output
        if self.extracts_data:
            if found := _select(answer_data(reply.output), self.extract):
                return found[0] if len(found) == 1 else found
        elif match := search(self.extract, as_text(reply.output)):
            return next((group for group in match.groups() if group is not None), match[0])
        raise WrongAnswer(f"`extract` {show(self.extract)} finds nothing in {show(reply.output)}")


def _select(data: Any, path: str) -> list[Any]:
    try:
        return json_path(data, path)
    except ValueError as error:
        raise GraderError(f"`extract` starts with $, so it is read as a JSON path: {error}") from error
