"""A spreadsheet's values as text, the way that the sheet shows them."""

import re
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

_LITERAL = r'(?:"[^"]*"|\\.|\[\$[^\]]*\]|[$€£¥ %])*'
_NUMBER_FORMAT = re.compile(rf"({_LITERAL})([#,]*[0,]{{0,30}}0)(?:\.(0{{1,30}}))?({_LITERAL})")
_PADDING = re.compile(r"[_*].|\[[A-Za-z]+\]")  # spacing and colours
_DECORATION = re.compile(r'["\\]|\[\$|(?:-\w+)?\]')
_WIDE = Context(prec=400, rounding=ROUND_HALF_UP)


class _Format(NamedTuple):
    before: str
    digits: int
    grouped: bool
    decimals: int
    after: str
    scale: int


def shown(value: object, number_format: str) -> str:
    """Dates are ISO 8601, since how a sheet shows them depends on who opens it."""
    match value:
        case str():
            return value.replace("\r\n", "\n")
        case bool():
            return "TRUE" if value else "FALSE"
        case int() | float():
            return _number(Decimal(f"{value:.15g}"), _parse(number_format))  # Excel keeps 15 digits
        case datetime() | time():
            has_seconds = value.second or "s" in number_format.lower()
            return value.isoformat(timespec="seconds" if has_seconds else "minutes").replace("T", " ")
    return str(value)


def _number(number: Decimal, form: _Format | None) -> str:
    if form is None or not number.is_finite():
        return f"{number:f}" if -20 < number.adjusted() < 21 else str(number)
    rounded = abs(number * form.scale).quantize(Decimal(10) ** -form.decimals, context=_WIDE)
    whole, point, decimals = f"{rounded:{',' if form.grouped else ''}f}".partition(".")
    sign = "-" if number < 0 and rounded else ""
    return f"{sign}{form.before}{whole.zfill(form.digits)}{point}{decimals}{form.after}".strip()


@lru_cache(maxsize=256)
def _parse(code: str) -> _Format | None:
    """Fixed decimals, leading zeros, thousands, percent and currency. Any other format gives the plain number."""
    if not (parts := _NUMBER_FORMAT.fullmatch(_PADDING.sub("", code[:255].split(";")[0]))):
        return None
    before, whole, decimals, after = parts.groups("")
    scale = 100 if "%" in re.sub(r'"[^"]*"|\\.', "", before + after) else 1
    before, after = _DECORATION.sub("", before), _DECORATION.sub("", after)
    return _Format(before, whole.count("0"), "," in whole, len(decimals), after, scale)
