"""Which columns hold a person's name, address or date of birth, and every way in which a date may be read."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from evalrunner.cases import json_in
from evalrunner.records import Json

# Headers are compared in lower case, with only their letters.
_PERSON = (
    "(?:requeste[rd]|requestor|submitter|reporter|assignee|customer|cust|client|contact|user|sender|recipient|author"
    "|agent|caller|patient|member|passenger|traveller|traveler|guest|employee|student|holder|owner|visitor|buyer|lead"
    "|applicant|person|teammate|subscriber|creator|beneficiary|payee|from|createdby|openedby|assignedto|requestedfor)s?"
)
_NAME = re.compile(
    rf"(?:{_PERSON}(?:display)?|first|last|middle|full|given|family|sur|maiden|nick|legal|preferred|your|fore|billing"
    r"|shipping|shipto|billto|supplied|^web|^f|^l|^vor|^nach)name$|name(?:first|last|oncard)$"
    r"|^(?:nom|prenom|nombre|apellidos?|nome|cognome)$"
)
_NOT_A_PERSON = re.compile(
    r"(?:product|tool|file|function|model|repo|company|organi[sz]ation|project|brand)[a-z]*name$"
)
_PERSON_HEADER = re.compile(rf"(?:ticket|case|primary|end|assigned)?{_PERSON}")
_ADDRESS = re.compile(
    r"(?:address|addr|street(?:name)?|zip|zipcode|postcode|postalcode|shipto|billto|adresse|anschrift|strasse|direccion"
    r"|^plz)(?:line)?$"
)
_OTHER_ADDRESS = re.compile(r"(?:mail|(?<!sh)ip|ipv|mac|web|site|wallet|remote|server|host|contract|memory)addr|^gzip")
_BIRTH = re.compile(r"(?:dateofbirth|birthdate|birthday|^born|^dob|dob$|geburtsdatum|nacimiento|naissance)")
_BESIDE_A_NAME = frozenset({"email", "emailaddress", "phone", "phonenumber", "dob", "dateofbirth", "birthdate"})
_NOBODY = re.compile(
    r"(?i)(?:.*[\s_-])?(?:support|team|agent|bot|assistant|admin|system|customer|user|visitor|services?|desk)[\s\d]*"
    r"|guest|unknown|unassigned|anonymous|none|null|n/a"
)
_EMAIL_IN_A_NAME = re.compile(r"[<(]?[^\s<(]{1,64}@\S+")


def folded(text: str) -> str:
    """In lower case and without accents, as people often type a name."""
    if text.isascii():
        return text.lower()
    return "".join(char for char in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(char))


def personal_values(row: Json) -> Iterator[tuple[str, str]]:
    """Each NAME, ADDRESS and BIRTH_DATE with its value: in the columns, and in the data or JSON text within them."""
    waiting: list[tuple[str | None, Any]] = [(None, row)]
    for parent, value in waiting:
        if isinstance(value := json_in(value), list | tuple):
            waiting += [(parent, item) for item in value]
        elif isinstance(value, dict):
            waiting += [(_letters(str(key)), item) for key, item in value.items()]
            for key, item in value.items():
                header = _with_context(_letters(str(key)), parent, value)
                for text in item if isinstance(item, list) else [item]:
                    yield from _personal(header, text)


def _with_context(header: str, parent: str | None, record: Json) -> str:
    """A bare `name` is a person's as a column, or among a person's fields. Elsewhere it is a tool's or a product's."""
    if header == "name":
        is_a_persons = parent is None or _PERSON_HEADER.fullmatch(parent) or record.get("role") == "user"
        return "fullname" if is_a_persons or not _BESIDE_A_NAME.isdisjoint(map(_letters, map(str, record))) else header
    if parent and header in ("first", "last", "full", "given", "family", "line"):
        return parent + header if header == "line" else header + parent
    return header


def _personal(header: str, value: Any) -> Iterator[tuple[str, str]]:
    kind = _kind_of(header)
    if not kind or isinstance(value, bool) or not isinstance(value, str | int) or json_in(value) is not value:
        return
    text = _EMAIL_IN_A_NAME.sub("", str(value)[:300]).strip(" \t\r\n\"'")  # as in Jo Bloggs <jo@example.com>
    if "://" in text or re.search(r"\[[A-Z_]+_\d+\]", text):  # a link, or redacted already
        return
    if kind in ("NAME", "PERSON"):
        if _is_a_name(text, is_announced=kind == "NAME"):
            yield "NAME", text
    elif re.search(r"\d|\w\s\w|[^\x00-\xff]", text) and not re.fullmatch(r"(?:\d+\.){3}\d+", text):
        yield kind, text


def _is_a_name(text: str, *, is_announced: bool) -> bool:
    """A column such as `Customer` may as well hold an id, or what the customer said."""
    words = text.split()
    if not (0 < len(words) <= 6 and any(map(str.isalpha, text))) or _NOBODY.fullmatch(text):
        return False
    is_written_as_one = not (words[0][0].islower() or words[-1][0].islower() or re.search(r"[\d_?!]|\w{3}\.$", text))
    return is_announced or is_written_as_one


@lru_cache(maxsize=4096)
def _kind_of(header: str) -> str | None:
    if _NAME.search(header) and not _NOT_A_PERSON.search(header):
        return "NAME"
    if _ADDRESS.search(header) and not _OTHER_ADDRESS.search(header):
        return "ADDRESS"
    if _BIRTH.search(header):
        return "BIRTH_DATE"
    return "PERSON" if _PERSON_HEADER.fullmatch(header) else None


@lru_cache(maxsize=4096)
def _letters(header: str) -> str:
    return re.sub(r"__c$|\((?:optional|required)\)|[^a-z]", "", folded(header[:200]))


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
