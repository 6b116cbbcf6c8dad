"""The fields grader: structured data, compared value by value."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from evalrunner.cases.cells import alternatives, as_list
from evalrunner.cases.spellings import caseless, plain
from evalrunner.documents import ConfigCursor
from evalrunner.errors import GraderError
from evalrunner.graders.base import WrongAnswer, answer_data, cell_data, reaches, show
from evalrunner.graders.extract import TextGrader
from evalrunner.graders.numbers import doubt
from evalrunner.graders.options import Draft, Part
from evalrunner.graders.quantities.arithmetic import Quantity, Unreadable
from evalrunner.graders.quantities.units import CURRENCY_CODES, CURRENCY_SIGNS
from evalrunner.records import Case, Grade, Json, Reply, as_text

_CURRENCY = rf"(?:[{CURRENCY_SIGNS}%]|{CURRENCY_CODES})"
# A leading zero marks a code, such as a postcode. A space can only set off thousands, or this would be a phone number.
_AMOUNT = re.compile(rf"-?(?:{_CURRENCY} ?)?-?(?!0\d)\d(?:[\d.,']| \d{{3}}(?!\d)){{0,30}}(?: ?{_CURRENCY})?")
_IN_BRACKETS = re.compile(r"\A\((.*[.,]\d\d)\)\Z")  # as accounts write a negative amount
_DATES = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")
_DATES_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y", "%d %b %y"), "mdy": ("%m %d %Y", "%m %d %y", "%b %d %y")}
_BETWEEN_DATE_PARTS = re.compile(r"(?:(?<=\d)(?:st|nd|rd|th)\b(?: of)?|[-/., 年月日])+")
_ROUNDING = 1e-9
_USUAL_FUZZY = 0.9
_SPARE_ITEMS = 100  # of an answer's list that are tried, beyond twice the expected number. A model may loop
_MOST_SHOWN = 5
_MOST_REPORTED = 100
_TOTALS = ("precision", "recall")


@lru_cache(maxsize=4096)
def _amount(text: str) -> Quantity | None:
    from evalrunner.graders.quantities.finding import only_quantity

    with suppress(Unreadable):
        return only_quantity(text) if _AMOUNT.fullmatch(text) else None
    return None


def _quantity(value: Any) -> Quantity | None:
    if isinstance(value, str):
        return _amount(_IN_BRACKETS.sub(r"-\1", plain(value).strip()))
    return Quantity(Fraction(str(value)), "") if type(value) in (int, float) and abs(value) < math.inf else None


@lru_cache(maxsize=4096)
def _date(text: str, order: str | None) -> datetime | None:
    """None unless the text can mean only one moment."""
    if not 6 <= len(text) <= 40 or not re.search(r"\d\d", text) or text.isdecimal():
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    words, found = _BETWEEN_DATE_PARTS.sub(" ", text.lower()).replace("sept ", "sep ").strip(), set()
    for form in (*_DATES, *(_DATES_BY_ORDER[order] if order else ("%d %m %Y", "%m %d %Y"))):
        with suppress(ValueError):
            found.add(datetime.strptime(words, form))
    return found.pop() if len(found) == 1 else None


class Tally(NamedTuple):
    """Counts of values. Null, blank text, an empty list and a missing key are all no value."""

    right: int = 0
    wanted: int = 0
    found: int = 0
    mistakes: Sequence[tuple[str, Any, Any]] = ()  # the path, what was wanted and what was found

    @classmethod
    def of(cls, tallies: Iterable["Tally"]) -> "Tally":
        right, wanted, found, mistakes = zip(cls(), *tallies, strict=True)
        return cls(sum(right), sum(wanted), sum(found), [mistake for each in mistakes for mistake in each])

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.wanted + self.found) if self.wanted or self.found else 1.0

    @property
    def metrics(self) -> dict[str, float]:
        return {
            "precision": self.right / self.found if self.found else self.f1,
            "recall": self.right / self.wanted if self.wanted else self.f1,
        }


def _expected(value: Any) -> Json | list[Any]:
    if isinstance(value, str) and not value.lstrip().startswith(("{", "[")) and len(items := alternatives(value)) > 1:
        return items
    try:
        data = cell_data(value)
    except GraderError:
        if (data := as_list(value)) is None or any(isinstance(item, dict) for item in data):
            raise
    if not isinstance(data, dict | list):
        raise GraderError(f"{show(value)} is not an object or a list; in a table's cell, write it as JSON")
    return data


def _names_in(cases: Sequence[Case], column: str | None) -> list[str]:
    """The top-level fields of the eval's expected objects. Keys may be data, such as names, so there is a limit."""
    names = Counter[str]()
    for case in cases:
        with suppress(GraderError):
            if isinstance(data := _expected(case.vars.get(column) if column else case.expected), dict):
                names.update(data.keys())
    return sorted(name for name, _ in names.most_common(_MOST_REPORTED))


def _part_name(field: str) -> str:
    return f"field_{field}" if field in _TOTALS or not field else field


@dataclass(frozen=True, kw_only=True)
class Fields(TextGrader):
    """Scores the F1 of the answer's values against the expected ones."""

    ordered: bool = False
    tolerance: float = _ROUNDING
    fuzzy: float | bool = False
    case_sensitive: bool = False
    date_order: str | None = None
    ignore: Sequence[str] = ()
    allow_extra: bool = False
    threshold: float = 1
    report: Sequence[str] = ()

    passes_expected = False  # it may be a cell such as a|b

    @classmethod
    def complete(cls, spec: Json, draft: Draft, cursor: ConfigCursor) -> None:
        if "report" not in spec:
            own = spec.get("value")
            names = draft.from_cases(_names_in, spec.get("column")) if own is None else own
            spec["report"] = list(names) if own is None or isinstance(own, dict) else []

    @property
    def parts(self) -> Mapping[str, Part]:
        names = (_part_name(name) for name in self.report if name is not None and name not in self.ignore)
        return dict.fromkeys((*_TOTALS, *names), Part())

    def check(self, case: Case) -> Json | list[Any]:
        wanted = _expected(self.needed(case))
        if self.allow_extra and isinstance(wanted, dict) and not wanted.keys() - self.ignore:
            raise GraderError("the expected object has no field to compare, so `allow_extra` would pass any answer")
        return wanted

    def grade(self, case: Case, reply: Reply) -> Grade:
        wanted = self.check(case)
        try:
            found = self._data(reply.output, wanted)
        except WrongAnswer as wrong:
            names = [name for name in self.report if name in wanted and name not in self.ignore]
            return Grade(0.0, str(wrong), False, metrics=dict.fromkeys([*_TOTALS, *map(_part_name, names)], 0.0))
        by_field = self._by_field(wanted, found, "$") if isinstance(wanted, dict) else {}
        tally = Tally.of(by_field.values()) if isinstance(wanted, dict) else self._compare(wanted, found, "$")
        metrics = tally.metrics | {_part_name(name): by_field[name].f1 for name in self.report if name in by_field}
        said = [f"{tally.right} of {tally.wanted} values are right"]
        if (extra := tally.found - tally.wanted) > 0:
            said = [f"{tally.right} of the answer's {tally.found} values are right ({extra} too many)"]
        said += [self._describe(*mistake) for mistake in tally.mistakes[:_MOST_SHOWN]]
        said += [f"and {more} more"] if (more := len(tally.mistakes) - _MOST_SHOWN) > 0 else []
        return Grade(tally.f1, "; ".join(said), reaches(tally.f1, self.threshold), metrics=metrics)

    def _data(self, output: Any, wanted: Json | list[Any]) -> Any:
        answer = self.answer(output)
        if isinstance(wanted, list) and self.extracts_data:  # a path that selects one item gives it alone
            return answer if isinstance(answer, list) else [answer]
        if not isinstance(data := answer_data(answer), type(wanted)):
            raise WrongAnswer(f"{show(data)} is not {'an object' if isinstance(wanted, dict) else 'a list'}")
        return data

    def _describe(self, path: str, wanted: Any, found: Any) -> str:
        if not self._count(found):
            return f"{path} is missing, expected {show(wanted)}"
        said = f"{path} is {show(found)}, expected {show(wanted) if self._count(wanted) else 'nothing'}"
        for order in () if self.date_order else _DATES_BY_ORDER:
            if (day := _date(as_text(wanted), order)) and day == _date(as_text(found), order):
                return f"{said} (the same day with `date_order: {order}`)"
        return said

    def _count(self, value: Any) -> int:
        count, waiting = 0, [value]
        while waiting:  # not by recursion, as an answer may be nested very deeply
            if isinstance(item := waiting.pop(), dict):
                waiting += [each for name, each in item.items() if name not in self.ignore]
            elif isinstance(item, list):
                waiting += item
            else:
                count += bool(item.strip()) if isinstance(item, str) else item is not None
        return count

    def _by_field(self, wanted: Json, found: Json, path: str) -> dict[str, Tally]:
        names = (name for name in (wanted if self.allow_extra else wanted | found) if name not in self.ignore)
        return {name: self._compare(wanted.get(name), found.get(name), f"{path}.{name}") for name in names}

    def _compare(self, wanted: Any, found: Any, path: str) -> Tally:
        if isinstance(wanted, dict) and isinstance(found, dict) and wanted:
            return Tally.of(self._by_field(wanted, found, path).values())
        if isinstance(wanted, list) and isinstance(found, list):
            partners = (
                {n: n for n in range(min(len(wanted), len(found)))} if self.ordered else self._pair(wanted, found)
            )
            taken = set(partners.values())
            pairs = [(n, item, found[partners[n]] if n in partners else None) for n, item in enumerate(wanted)]
            pairs += [(n, None, item) for n, item in enumerate(found) if n not in taken]
            return Tally.of(self._compare(one, other, f"{path}[{n}]") for n, one, other in pairs)
        counts = self._count(wanted), self._count(found)
        if counts == (0, 0):
            return Tally()
        if all(counts) and not isinstance(wanted, dict | list) and self._same(wanted, found):
            return Tally(1, 1, 1)
        return Tally(0, *counts, [(path, wanted, found)])

    def _pair(self, wanted: list[Any], found: list[Any]) -> dict[int, int]:
        """The place in `found` for each in `wanted`, such that the most values are right."""
        places: dict[str, list[int]] = {}
        for n, item in enumerate(found[: 2 * len(wanted) + _SPARE_ITEMS]):
            places.setdefault(repr(item), []).append(n)
        partners = {n: same.pop() for n, item in enumerate(wanted) if (same := places.get(repr(item)))}
        rows, columns = [n for n in range(len(wanted)) if n not in partners], sorted(chain(*places.values()))
        if len(rows) * len(columns) <= 1:
            return partners | dict(zip(rows, columns, strict=False))
        from scipy.optimize import linear_sum_assignment

        right = [[self._compare(wanted[row], found[column], "").right for column in columns] for row in rows]
        best = zip(*linear_sum_assignment(right, maximize=True), strict=True)
        return partners | {rows[row]: columns[column] for row, column in best}

    def _same(self, wanted: Any, found: Any) -> bool:
        if isinstance(found, dict | list):
            return False
        if isinstance(wanted, bool) or isinstance(found, bool):
            return as_text(wanted).strip().lower() == as_text(found).strip().lower()
        one, other = (" ".join(plain(as_text(value)).split()) for value in (wanted, found))
        if one == other or (not self.case_sensitive and caseless(one) == caseless(other)):
            return True
        if (right := _quantity(wanted)) and (given := _quantity(found)):
            is_code = isinstance(wanted, str) and one.isdecimal()  # such as an invoice's number
            margin = 0 if is_code else Fraction(str(self.tolerance)) * abs(Fraction(right.value))
            if self.tolerance <= _ROUNDING:  # of a long number, a billionth would be a cent or a whole digit
                margin = min(margin, Fraction(1, 1000))
            return abs(Fraction(right.value) - Fraction(given.value)) <= margin and not doubt(given, right)
        if day := _date(one, self.date_order):
            return day == _date(other, self.date_order)
        return bool(self.fuzzy) and self._nearly(one, other)

    def _nearly(self, one: str, other: str) -> bool:
        from rapidfuzz.distance.Indel import normalized_similarity

        if re.findall(r"\d", one) != re.findall(r"\d", other):  # one digit makes another invoice or house
            return False
        least = _USUAL_FUZZY if self.fuzzy is True else self.fuzzy
        return reaches(normalized_similarity(one, other, processor=None if self.case_sensitive else caseless), least)
