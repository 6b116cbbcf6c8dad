"""The number grader."""

import re
from dataclasses import dataclass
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
_ASKS_FOR_A_LIMIT = re.compile(
    r"(?i)\b(?:least|most|m(?:in|ax)(?:im\w+)?|(?:few|small|low|larg|great|high|long|short)est|limits?|threshold"
    r"|need\w*|requir\w+|must|should|ha(?:s|ve) to|enough|can|allowed|up to|above|below|over what|under what)\b"
)
# As in "18 (9 eggs at $2 each)". Brackets that reach a result, correct the number or offer another are not left out.
_WORKING = re.compile(
    r"(?i)(\d[%*]*(?: [a-z*]+){0,4}(?<! x)(?<! times)(?<! plus)(?<! minus)(?<! of)(?<! by)) "
    r"\((?![^()]*(?:[=≈]|\b(?:so|or|but|no|wait|actually|is|makes?|gives?|total)\b))"
    r"(?=[^()]*\d[^()\d]* [^()\d]*\d)[^()\n]+\)[.*\s]*\Z"
)
_ENDING = 300  # characters
_SMALL = (
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
_IN_WORDS = re.compile(
    rf"\b(?:(?:{_TENS.replace(' ', '|')})[- ](?:{'|'.join(_SMALL.split()[1:10])})|{'|'.join(_VALUES)})\b"
)
_PRONOUN = re.compile(  # "one" counts only where it is announced, stands alone or is part of a larger number
    r"(\b(?:is|was|only|exactly|or|to|and|hundred|thousand|\w+ty)[- :*]+one\b(?! of)|(?:\A|:)\W*one\W*\Z"
    r"|\bone (?:or|to|and|hundred|thousand|[mb]illion|dozen)\b)|\bone\b"
)
_MORE_WORDS = re.compile(r"\b(?:point|o.clock|half|quarters?|a (?:hundred|thousand|million))\b")


def _in_digits(answer: str) -> str:
    """For an answer with no digits. The rules for numerals then decide whether it ends in one number."""
    text = _PRONOUN.sub(r"\1", answer.lower())
    if len(text) > _ENDING or _MORE_WORDS.search(text):
        return ""
    return _IN_WORDS.sub(lambda found: str(sum(_VALUES[word] for word in re.split("[- ]", found[0]))), text)


def _without_working(answer: str) -> str:
    return answer[:-_ENDING] + _WORKING.sub(r"\1", answer[-_ENDING:]) if ")" in answer[-9:] else answer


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
            found = last_quantity(_without_working(answer)) or last_quantity(_in_digits(answer))
        except Unreadable as unreadable:
            raise WrongAnswer(f"the last quantity, in {show(str(unreadable))}, is not one number") from None
        if found is None:
            raise WrongAnswer(f"no number in {show(answer)}")
        reason = f"the last number is {found.written}"
        if found.is_a_bound and not _ASKS_FOR_A_LIMIT.search(as_text(case.input or case.vars)):
            raise WrongAnswer(f"{reason}, but it is only a bound, and the question does not ask for a limit")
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
