"""The label grader."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalrunner.cases.cells import alternatives, as_list
from evalrunner.cases.spellings import caseless, plain, usual_spellings
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError, did_you_mean
from evalrunner.graders.base import ONE_OF_SEVERAL, WrongAnswer, mentions, show, verdict
from evalrunner.graders.extract import TextGrader
from evalrunner.graders.options import Draft, Part
from evalrunner.records import Case, Grade, Json, Reply, as_text

OTHER = "(other)"  # the prediction when the answer is no label; "other" is too often a real one
_FORMATTING = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r"(.*[^.])[.。!]",
        r"\\(?:boxed|text|textbf|mathrm|mathbf)\{(.*)\}|\\\((.*)\\\)|\\\[(.*)\\\]",
        r"```(?:\w*\n)?(.*)```",
        r"""(?:"(.*)"|'(.*)'|`(.*)`|\*(.*)\*|_(.*)_|\$(.*)\$|\((.*)\)|\[(.*)\]|「(.*)」|（(.*)）|【(.*)】)""",
        # Where `extract` cuts "**Answer: B**", half of the emphasis is left.
        r"(?:\*\*|__|#+ )(.*)|(.*)(?:\*\*|__)|([^(]*)\)",
    )
]
_MOST_LAYERS = 12


@dataclass(frozen=True, kw_only=True)
class Label(TextGrader):
    """Passes when the whole answer is the right one of `labels`."""

    labels: Sequence[Any] = ()
    case_sensitive: bool = False
    match: str | None = None

    @classmethod
    def complete(cls, spec: Json, draft: Draft, cursor: ConfigCursor) -> None:
        if "labels" not in spec:
            spec["labels"] = draft.from_cases(
                _labels_in, spec.get("column"), as_text(spec.get("value")), spec.get("match"), spec["case_sensitive"]
            )

    @property
    def parts(self) -> Mapping[str, Part]:
        return {"macro_f1": Part(of_labels="macro_f1"), "balanced_accuracy": Part(of_labels="balanced_accuracy")}

    def check(self, case: Case) -> list[str]:
        return list(map(self._expected, self.acceptable(case, self.match)))

    def _expected(self, value: Any) -> str:
        text = as_text(value).strip()
        if self.match is None and (isinstance(value, list) or (text[1:2] in ("'", '"') and as_list(value))):
            raise GraderError(f"{show(value)} is not one label; {ONE_OF_SEVERAL}")
        if (label := self._named(text)) is None:
            raise GraderError(f"{show(text)} is not one of its labels; {did_you_mean(text, self._exact.values())}")
        return label

    def grade(self, case: Case, reply: Reply) -> Grade:
        acceptable = self.check(case)
        try:
            answer = self.text(reply.output)
        except WrongAnswer as wrong:
            return verdict(False, str(wrong), {"expected": acceptable[0], "predicted": OTHER})
        predicted = next(filter(None, map(self._named, _unwrapped(answer))), None)
        expected = predicted if predicted and predicted in acceptable else acceptable[0]
        detail = {"expected": expected, "predicted": predicted or OTHER}
        if predicted == expected:
            return verdict(True, f"is {show(expected)}", detail)
        if predicted:
            return verdict(False, f"got {show(predicted)}, expected {' or '.join(map(show, acceptable))}", detail)
        if not mentions(answer, expected):
            return verdict(False, f"{show(answer)} is not a label; expected {show(expected)}", detail)
        if self._mentions_another(answer, expected):
            reason = f"the right label {show(expected)} is there but not alone: {show(answer)} names others too"
            return verdict(False, reason, detail)
        return verdict(False, _why_near(answer, expected), detail | {"near_miss": True})

    def _mentions_another(self, answer: str, expected: str) -> bool:
        return any(mentions(answer, label) and not mentions(expected, label) for label in self._exact.values())

    def _named(self, text: str) -> str | None:
        if (label := self._exact.get(text) or self._exact.get(text := plain(text).strip())) or self.case_sensitive:
            return label
        return self._folded.get(caseless(text)) or self._folded_as_turkish.get(caseless(text, turkish=True))

    @cached_property
    def _exact(self) -> dict[str, str]:
        """Each label by its own spelling and by its plain one, and an option such as (B) by its letter."""
        labels = [as_text(label).strip() for label in self.labels]
        letters = {label[1]: label for label in labels if re.fullmatch(r"\(\w\)", label)}
        return letters | {plain(label): label for label in labels} | {label: label for label in labels}

    @cached_property
    def _folded(self) -> dict[str, str | None]:
        return self._by_folded_name(turkish=False)

    @cached_property
    def _folded_as_turkish(self) -> dict[str, str | None]:
        return self._by_folded_name(turkish=True)

    def _by_folded_name(self, *, turkish: bool) -> dict[str, str | None]:
        """Labels that differ only in case can be named only exactly."""
        folded: dict[str, str | None] = {}
        for spelling, label in self._exact.items():
            name = caseless(plain(spelling), turkish=turkish)
            folded[name] = label if folded.get(name, label) == label else None
        return folded


def _labels_in(
    cases: Sequence[Case], column: str | None, value: str, match: str | None, case_sensitive: bool
) -> list[str]:
    """The default labels: every right answer in the eval."""
    if column:
        values = [row.get(column) for case in cases for row in case.recordings or [case.vars]]
    else:
        values = [value, *(case.expected for case in cases)]
    if match == "any":
        values = [as_text(item) for each in values for item in alternatives(each)]
    labels = [label.strip() for label in values if isinstance(label, str) and label.strip()]
    return sorted(set(labels if case_sensitive else usual_spellings(labels).values()))


def _unwrapped(text: str) -> Iterator[str]:
    """The text with one more layer of formatting removed each time. A label's own punctuation is tried first."""
    yield text.strip()
    yield (text := plain(text).replace("\\_", "_").strip())  # Markdown's escape
    for _ in range(_MOST_LAYERS):
        if not (found := next(filter(None, (layer.fullmatch(text) for layer in _FORMATTING)), None)):
            return
        yield (text := found[found.lastindex or 0].strip())


def _why_near(answer: str, expected: str) -> str:
    if any(text.casefold() == expected.casefold() for text in _unwrapped(answer)):
        return f"got {show(answer)}, expected {show(expected)}: the case differs"
    return f"the right label {show(expected)} is there but not alone (`extract` can pick it out): {show(answer)}"
