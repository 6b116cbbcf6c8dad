"""Dates in text, with every way in which each may be read."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evalrunner.build.personal_fields import folded

Day = tuple[int | None, int, int]  # the year, if it is given; the month; the day

# How each month starts in English, German, French and Spanish.
_MONTHS = (
    *("jan|ene", "feb|fev", "mar", "apr|avr|abr", "may|mai", "jun|juin"),
    *("jul|juil", "aug|aou|ago", "sep", "oct|okt", "nov", "dec|dez|dic"),
)
_DAY, _MONTH = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<month>[^\W\d_]{3,10})\.?"
_YEAR = r"(?:(?:,? de |,? |[,/.-])'?(?P<year>\d{4}|\d\d(?!:))(?!\d))?"
_IN_WORDS = [
    re.compile(rf"(?i)(?<!\d){_DAY}(?: of | de |\. |[ /.-])?{_MONTH}(?<![. ]){_YEAR}"),
    re.compile(rf"(?i)\b{_MONTH}(?: the |[ /-]){_DAY}(?!\w){_YEAR}"),
]
_IN_DIGITS = [
    re.compile(r"(?<![\d.])(\d{1,4})(?: ?[/.-] ?|[ 年])(\d\d?)(?: ?[/.-] ?|[ 月])(\d{1,4})(?!\d)"),
    re.compile(r"(?<!\w)((?:19|20)\d\d)(\d\d)(\d\d)(?!\w)"),
    re.compile(r"(?<!\w)(\d\d)(\d\d)((?:19|20)\d\d)(?!\w)"),
]


class Date(NamedTuple):
    start: int
    end: int
    readings: list[Day]  # 12/04/78 has two


def dates_in(text: str) -> Iterator[Date]:
    for pattern in _IN_DIGITS:
        for found in pattern.finditer(text):
            first, second, last = found.groups()
            orders = [(first, second, last)] if len(first) == 4 else [(last, first, second), (last, second, first)]
            days = [(_year(year), int(month), int(day)) for year, month, day in orders if len(year) in (2, 4)]
            if readings := [day for day in days if 1 <= day[1] <= 12 and 1 <= day[2] <= 31]:
                yield Date(*found.span(), readings)
    for pattern in _IN_WORDS:
        for found in pattern.finditer(text):
            if month := next((n for n, start in enumerate(_MONTHS, 1) if re.match(start, folded(found["month"]))), 0):
                yield Date(*found.span(), [(_year(found["year"]), month, int(found["day"]))])


def _year(digits: str | None) -> int | None:
    """Within its century, so that 78 is 1978."""
    return int(digits) % 100 if digits else None
