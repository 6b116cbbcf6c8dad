"""Numbers as people and models write them, read exactly."""

import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from evalrunner.errors import GraderError
from evalrunner.graders.base import WrongAnswer, show, verdict
from evalrunner.graders.extract import Extracting
from evalrunner.records import Case, Grade, Reply, as_text

_DECIMAL = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3}(?!\d))?"
_NUMBER = re.compile(
    rf"""
    (?P<minus>(?<![A-Za-z\d)\]%])-(?:\\?[$€£¥₹])?)?  # after a word or a number, as in 10-3, it is a hyphen
    (?:(?P<whole>\d+)\ +(?=\d{{1,2}}/\d))?           # 1 1/2
    (?P<top>{_DECIMAL})
    (?:/(?P<bottom>{_DECIMAL}))?
    """,
    re.VERBOSE,
)
_RESPELLINGS = (
    (re.compile("[−–－]"), "-"),
    (re.compile(r"\{,\}|(?<=\d)[\u2009\u202f](?=\d{3})"), ","),
    (re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}"), r"\1/\2"),
)
_VULGAR_FRACTION = re.compile(r"(\d?)([¼-¾⅐-⅞])")
# As in CO2, m^2 and \text{s}^{-1}, but not 1e3.
_DIGIT_OF_A_NAME = re.compile(r"(?:(?<=[A-Za-z])(?<!\d[eE])|(?<=[A-Za-z}])\^\{?-?)\d(?![.,]?\d)")
_LONGEST = 1000  # characters; a model stuck on one digit must not stall the run


def _matches(text: str) -> Iterator[re.Match[str]]:
    if "{" in text or not text.isascii():
        for pattern, plain in _RESPELLINGS:
            text = pattern.sub(plain, text)
        text = _VULGAR_FRACTION.sub(lambda m: f"{m[1]} {unicodedata.normalize('NFKC', m[2])}".lstrip(), text)
    return _NUMBER.finditer(text.replace("⁄", "/"))


def _value(match: re.Match[str]) -> Fraction | None:
    if len(match[0]) > _LONGEST:
        return None
    value = Fraction(match["top"].replace(",", ""))
    if match["bottom"]:
        if not (bottom := Fraction(match["bottom"].replace(",", ""))):
            return None
        value = value / bottom + int(match["whole"] or 0)
    return -value if match["minus"] else value


def last_number(text: str) -> tuple[Fraction, str] | None:
    """Its value, and how it was written. The digit of a unit or a name counts only if there is no other."""
    last = deque(_matches(_DIGIT_OF_A_NAME.sub("", text)), maxlen=1) or deque(_matches(text), maxlen=1)
    return (value, last[0][0]) if last and (value := _value(last[0])) is not None else None


def is_part_of_other_numbers(phrase: str, text: str) -> bool:
    """Whether `phrase` is a number that `text` never has whole, as with 7 in "17", "7.5" or "-7"."""
    number = _NUMBER.fullmatch(phrase)
    return number is not None and _value(number) not in map(_value, _matches(text))


@dataclass(frozen=True, kw_only=True)
class Number(Extracting):
    """Passes when the last number of the answer is within `tolerance` of the value's."""

    tolerance: float = 0

    def check(self, case: Case) -> tuple[Fraction, str]:
        value = self.needed(case)
        if isinstance(value, list | dict) or (number := last_number(as_text(value))) is None:
            raise GraderError(f"{show(value)} is not a number")
        return number

    def grade(self, case: Case, reply: Reply) -> Grade:
        wanted, wanted_text = self.check(case)
        answer = as_text(self.answer(reply))
        if (number := last_number(answer)) is None:
            raise WrongAnswer(f"no number in {show(answer)}")
        found, found_text = number
        if found == wanted:
            return verdict(True, f"the last number is {found_text}")
        close = bool(self.tolerance) and abs(found - wanted) <= Fraction(str(self.tolerance))
        margin = f" ± {self.tolerance}" if self.tolerance else ""
        return verdict(close, f"the last number is {found_text}, expected {wanted_text}{margin}")
