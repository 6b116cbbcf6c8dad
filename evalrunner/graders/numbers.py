"""The number grader."""

import re
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from evalrunner.cases.cells import as_list
from evalrunner.errors import GraderError
from evalrunner.graders.base import ONE_OF_SEVERAL, WrongAnswer, show, verdict
from evalrunner.graders.extract import TextGrader
from evalrunner.graders.quantities.arithmetic import Quantity, Unreadable, is_within
from evalrunner.records import Case, Grade, Reply, as_text

if TYPE_CHECKING:
    from regex import Match

_NUMERAL_SO_FAR = re.compile(r"(?:(?<![\w-])[-−])?\$?(?:\d+[.,])*\d*(?:(?<![\w.])\.)?\Z")
_REST_OF_A_NUMERAL = re.compile(r"\d*(?:[.,]\d+)*")
_LONGEST_NUMERAL = 50
_AMOUNT = r"(\d{1,15}(?:,\d{3})*(?:\.\d+)?)"
_TWO_IN_BRACKETS = re.compile(rf"(?<=[\w%*]) \([^()\d]*{_AMOUNT}[^()\d.,][^()\d]*{_AMOUNT}[^()\d]*\)[.*\s]*\Z")
_ENDING = 300  # characters
_UNITS = "one|two|three|four|five|six|seven|eight|nine"
_TEENS = "ten|eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_VALUES = dict(zip(f"zero|{_UNITS}|{_TEENS}|{_TENS}".split("|"), [*range(20), *range(20, 100, 10)], strict=True))
_ONLY_WORDS = re.compile(
    r"[\s*]*(?:(?:the )?(?:final )?answer(?: is|:)|it is|there (?:is|are)|just|only|exactly)?[\s*]*"
    rf"(?P<sign>minus |negative )?(?:(?P<tens>{_TENS})[- ](?P<units>{_UNITS})|(?P<word>{'|'.join(_VALUES)}))"
    r"(?P<rest> [a-z]+)?[\s*.!]*"
)


def _in_digits(answer: str) -> str:
    """Only if the number is all that it says. In a sentence, "two" is as often part of a refusal."""
    found = len(answer) <= _ENDING and _ONLY_WORDS.fullmatch(answer.lower())
    if not found or (rest := found["rest"] or "").strip() in _VALUES:
        return ""
    value = sum(_VALUES.get(word, 0) for word in found.group("tens", "units", "word"))
    return f"{'-' if found['sign'] else ''}{value}{rest}"


def _before_its_working(answer: str) -> Quantity | None:
    """The 18 of "18 (9 eggs at $2 each)". Brackets hold working if their two numbers give the one before them."""
    from evalrunner.graders.quantities.finding import last_quantity

    if ")" in answer[-9:] and (found := _TWO_IN_BRACKETS.search(answer, max(0, len(answer) - _ENDING))):
        a, b = (Fraction(amount.replace(",", "")) for amount in found.groups())
        with suppress(Unreadable, ZeroDivisionError):
            result = last_quantity(answer[: found.start()])
            if result and result.value not in (a, b) and result.value in (a + b, a - b, a * b, a / b, 100 * a / b):
                return result
    return None


@dataclass(frozen=True, kw_only=True)
class Number(TextGrader):
    """Passes when the last quantity of the answer is within `tolerance` of the value."""

    tolerance: float = 0
    match: str | None = None

    def check(self, case: Case) -> list[Quantity]:
        return list(map(_expected, self.acceptable(case, self.match)))

    def captured(self, match: "Match[str]", group: int) -> str:
        """A pattern such as (\\d+) may match only part of -1,234.5. Unless it says what stands there, all is read."""
        text, part, (start, end) = match.string, match[group], match.span(group)
        if self.verbatim:
            return part
        if start == match.start() and part[:1].isdecimal():
            before = _NUMERAL_SO_FAR.search(text, max(0, start - _LONGEST_NUMERAL), start)
            part = (before[0] if before else "") + part
        if end == match.end() and part[-1:].isdecimal() and (after := _REST_OF_A_NUMERAL.match(text, end)):
            part += after[0]
        return part

    def grade(self, case: Case, reply: Reply) -> Grade:
        from evalrunner.graders.quantities.finding import last_quantity

        wanted, answer = self.check(case), self.text(reply.output)
        try:
            found = _before_its_working(answer) or last_quantity(answer) or last_quantity(_in_digits(answer))
        except Unreadable as unreadable:
            raise WrongAnswer(f"the last quantity, in {show(str(unreadable))}, is not one number") from None
        if found is None:
            raise WrongAnswer(f"no number in {show(answer)}")
        reason = f"the last number is {found.written}"
        if any(found.value == right.value and not doubt(found, right) for right in wanted):
            return verdict(True, reason)
        reason += f", expected {' or '.join(right.written for right in wanted)}"
        reason += f" ± {self.tolerance}" if self.tolerance else ""
        doubts = [doubt(found, right) for right in wanted if is_within(right.value, found.value, self.tolerance)]
        return verdict(not all(doubts), reason + min(doubts, default=""))


def _expected(value: Any) -> Quantity:
    from evalrunner.graders.quantities.finding import only_quantity

    if len(as_list(value) or ()) > 1 or isinstance(value, list):
        raise GraderError(f"{show(value)} is not a number; {ONE_OF_SEVERAL}")
    try:
        quantity = None if isinstance(value, dict) else only_quantity(as_text(value))
    except Unreadable:
        fix = "write the number alone, or check a time, date, range or formula with `exact` or `contains`"
        raise GraderError(f"{show(value)} cannot be read as one number: {fix}") from None
    if quantity is None:
        raise GraderError(f"{show(value)} is not a number")
    return quantity


def doubt(found: Quantity, right: Quantity) -> str:
    """Why two equal numbers may still be different quantities."""
    units = ((found.units, right.units), (found.per, right.per))
    if any(one and other and one.isdisjoint(other) for one, other in units):
        return ": the units differ"
    if {found.marks, right.marks} == {"comma", "either"}:
        return ": one number has a decimal comma, so the other's separator could mean thousands or decimals"
    return ""
