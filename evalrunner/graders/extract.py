"""The part of an output that a grader reads: by `app.answer`, by `extract`, and without thinking."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from evalrunner.config import json_path
from evalrunner.config.variants import CHAT_APPS
from evalrunner.errors import GraderError
from evalrunner.graders.base import Comparing, WrongAnswer, show
from evalrunner.graders.data import answer_data, structure_in
from evalrunner.graders.patterns import compile_pattern, last_match, search, widened
from evalrunner.graders.thinking import names_thinking, without_thinking
from evalrunner.records import Json, as_text

if TYPE_CHECKING:
    from regex import Match

NO_ANSWER = "`app.answer` finds nothing"
_BARE_PATH = re.compile(r"\w+(\.\w+|\[\d+\])*")


class OutputForm(NamedTuple):
    """What the app's config says about its outputs."""

    answer: str | None = None  # a JSON path
    from_program: bool = False  # a program's JSON text is an object, while a model's is all its own answer
    is_a_file: bool = False  # in which a tag is content, never thinking

    @classmethod
    def of(cls, app: Json) -> "OutputForm":
        return cls(app.get("answer"), app.get("type") not in CHAT_APPS)

    def is_missing(self, answer: Any) -> bool:
        """A model may mean to say nothing, as when it refuses. A program that prints nothing has given no answer."""
        return answer is None or (self.from_program and isinstance(answer, str) and not answer.strip())

    def answer_in(self, output: Any) -> Any:
        """Plain text is its own answer, so that an app may return either."""
        if self.answer is None or (data := structure_in(output)) is None:
            return output
        if (found := json_path(data, self.answer)) in ([], [None]):
            raise WrongAnswer(f"{NO_ANSWER} at {self.answer} in {show(output)}")
        return found[0] if len(found) == 1 else found


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The options of a grader that reads the answer."""

    extract: str | None = None  # a JSON path if it starts with $, else a regex
    occurrence: str = "last"
    verbatim: bool = False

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

    @cached_property
    def sees_thinking(self) -> bool:
        own = [self.extract, *(getattr(self, name, None) for name in ("value", "rubric"))]
        return self.verbatim or names_thinking(as_text(own))

    def whole(self, output: Any) -> Any:
        return output if self.sees_thinking else without_thinking(output)

    def read(self, output: Any, form: OutputForm) -> Any:
        whole = output if form.is_a_file else self.whole(output)
        if whole == "" != output:
            raise WrongAnswer("the output holds only thinking, and no answer")
        if self.extract is None:
            return form.answer_in(whole)
        if self.extracts_data:
            if found := _select(answer_data(whole), self.extract):
                return found[0] if len(found) == 1 else found
        else:
            pattern = self.extract if self.verbatim else widened(self.extract)
            whole = form.answer_in(whole)
            if match := (last_match if self.occurrence == "last" else search)(pattern, as_text(whole)):
                return self.captured(match, next((n for n, g in enumerate(match.groups(), 1) if g is not None), 0))
        raise WrongAnswer(f"`extract` {show(self.extract)} finds nothing in {show(whole)}")

    def captured(self, match: "Match[str]", group: int) -> str:
        return match[group]

    def require_an_answer(self, output: Any, form: OutputForm) -> None:
        """For a check of what is not said, which no answer at all would pass."""
        if not self.verbatim and form.is_missing(output if self.extracts_data else form.answer_in(output)):
            raise WrongAnswer("the app gave no answer")


@dataclass(frozen=True, kw_only=True)
class TextGrader(Reading, Comparing):
    form: OutputForm = OutputForm()  # noqa: RUF009  # the app's, and no option of the grader

    def answer(self, output: Any) -> Any:
        return self.read(output, self.form)

    def text(self, output: Any) -> str:
        """The answer, for a grader that looks for something in it."""
        answer = self.answer(output)
        if not (self.extract or self.form.answer or self.verbatim):
            _refuse_object(structure_in(answer) if self.form.from_program or not isinstance(answer, str) else None)
        return as_text(answer)


def _refuse_object(data: Any) -> None:
    """What is looked for may be in any field, such as the retrieved text. A list of plain values has no fields."""
    if isinstance(data, dict):
        texts = [key for key, value in data.items() if isinstance(value, str) and key.isidentifier()]
        likely = [key for key in ("answer", "text", "output", "response", "result", "content", "reply") if key in texts]
        what, path = f"an object ({', '.join(list(data)[:8])})", f"$.{[*likely, *texts, 'FIELD'][0]}"
    elif isinstance(data, list) and any(isinstance(item, dict | list) for item in data):
        what, path = "a list that holds objects or lists", "$[0]"
    else:
        return
    raise GraderError(
        f"the output is {what}, and nothing says which part is the answer: "
        f"set `app.answer` or `extract` to a JSON path such as {path}, or to $ for all of it"
    )


def _select(data: Any, path: str) -> list[Any]:
    try:
        return json_path(data, path)
    except ValueError as error:
        raise GraderError(f"`extract` starts with $, so it is read as a JSON path: {error}") from error
