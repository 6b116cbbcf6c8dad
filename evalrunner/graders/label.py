"""The label grader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalrunner.errors import GraderError, did_you_mean
from evalrunner.graders.base import WrongAnswer, mentions, show, verdict
from evalrunner.graders.extract import Extracting
from evalrunner.records import Case, Grade, Reply, as_text

OTHER = "(other)"  # the prediction when the answer is no label; "other" is too often a real one
_WRAPPERS = {'""', "''", "``", "**", "__", "“”", "‘’", "«»", "「」"}
_MOST_LAYERS = 12


@dataclass(frozen=True, kw_only=True)
class Label(Extracting):
    """Passes when the whole answer is the right one of `labels`."""

    labels: Sequence[Any] = ()
    case_sensitive: bool = False

    def check(self, case: Case) -> str:
        text = as_text(self.needed(case)).strip()
        if (label := self._named(text)) is None:
            raise GraderError(f"{show(text)} is not one of its labels; {did_you_mean(text, self._exact)}")
        return label

    def grade(self, case: Case, reply: Reply) -> Grade:
        expected = self.check(case)
        try:
            answer = as_text(self.answer(reply))
        except WrongAnswer as wrong:
            return verdict(False, str(wrong), {"expected": expected, "predicted": OTHER})
        predicted = next(filter(None, map(self._named, _unwrapped(answer))), None)
        detail = {"expected": expected, "predicted": predicted or OTHER}
        if predicted == expected:
            return verdict(True, f"is {show(expected)}", detail)
        if predicted:
            return verdict(False, f"got {show(predicted)}, expected {show(expected)}", detail)
        if not mentions(answer, expected):
            return verdict(False, f"{show(answer)} is not a label; expected {show(expected)}", detail)
        if self._mentions_another(answer, expected):
            reason = f"the right label {show(expected)} is there but not alone: {show(answer)} names others too"
            return verdict(False, reason, detail)
        return verdict(False, _why_near(answer, expected), detail | {"near_miss": True})

    def _mentions_another(self, answer: str, expected: str) -> bool:
        return any(mentions(answer, label) and not mentions(expected, label) for label in self._exact)

    def _named(self, text: str) -> str | None:
        if text in self._exact:
            return text
        return None if self.case_sensitive else self._folded.get(text.casefold())

    @cached_property
    def _exact(self) -> dict[str, None]:
        return dict.fromkeys(as_text(label).strip() for label in self.labels)

    @cached_property
    def _folded(self) -> dict[str, str | None]:
        """Labels that differ only in case can be named only exactly."""
        folded: dict[str, str | None] = {}
        for label in self._exact:
            folded[label.casefold()] = None if label.casefold() in folded else label
        return folded


def _unwrapped(text: str) -> Iterator[str]:
    """The text with ever less dressing, so that a label with punctuation of its own is met before it loses it."""
    for _ in range(_MOST_LAYERS):
        yield (text := text.strip())
        if text.endswith((".", "。")) and not text.endswith(".."):
            text = text[:-1]
        elif text[:1] + text[-1:] in _WRAPPERS:
            text = text[1:-1]
        else:
            return


def _why_near(answer: str, expected: str) -> str:
    if any(text.casefold() == expected.casefold() for text in _unwrapped(answer)):
        return f"got {show(answer)}, expected {show(expected)}: the case differs"
    return f"the right label {show(expected)} is there but not alone (`extract` can pick it out): {show(answer)}"
