"""The value of a written number: a numeral, a fraction, a power, a root or a multiple of pi."""

import math
import re
from fractions import Fraction
from typing import NamedTuple

Value = Fraction | float  # a float only if it is irrational

NUMERAL = (
    r"(?:\d{1,3}(?: \d{3})+(?![\d/])(?:[.,]\d+(?: \d{3}(?!\d))*)?|\d+(?:[.,'_]\d+)*|(?<![\w.])\.\d+)(?:[eE][-+]?\d+)?"
)
_TOKEN = re.compile(rf"{NUMERAL}|\\frac|\S")
# The first that fits decides, so 1,234 and 1.234 are read as in English.
_WHOLE = r"\d*|[1-9]\d{0,2}(?:[ '_]\d{3})+"
_DECIMAL_POINT = re.compile(rf"({_WHOLE}|[1-9]\d{{0,2}}(?:,\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})(?:\.([\d ]+))?")
_DECIMAL_COMMA = re.compile(rf"({_WHOLE}|[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,([\d ]+))?")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_ROOTS = {"√": 2, "∛": 3, "∜": 4}
_MOST_BITS = 20_000  # 9^9^9 must not stall the run
_MOST_TOKENS = 60


class Quantity(NamedTuple):
    value: Value
    written: str
    units: frozenset[str] = frozenset()  # those that its unit may stand for
    per: frozenset[str] = frozenset()  # the same for the unit that a rate is divided by
    marks: str | None = None  # see `marks_of`


class Unreadable(Exception):
    """Something with digits that is not one number. The message is the text in question."""


def evaluate(text: str) -> Value:
    """Sums and products of plain numbers are not worked out: `6 * 7` is the question, and `10-15` a range."""
    tokens = _TOKEN.findall(text)
    try:
        if len(tokens) > _MOST_TOKENS:
            raise ValueError
        value = _sum(tokens := ["", *reversed(tokens)])
        if tokens != [""] or (isinstance(value, float) and not (value and math.isfinite(value))):
            raise ValueError
    except (ValueError, IndexError, ArithmeticError):
        raise Unreadable(text) from None
    return value


def marks_of(text: str) -> str | None:
    """Gives "comma" if a numeral has a decimal comma or dots between thousands, and "either" if one might."""
    numerals = re.findall(NUMERAL, text)
    if any(not _DECIMAL_POINT.fullmatch(numeral.lower().partition("e")[0]) for numeral in numerals):
        return "comma"
    return "either" if any(map(_EITHER.fullmatch, numerals)) else None


def is_within(one: Value, other: Value, tolerance: float = 0) -> bool:
    if one == other:
        return True
    margin = Fraction(str(tolerance))
    if isinstance(one, float) or isinstance(other, float):  # √8 and 2√2 may differ in the last bit
        margin += abs(Fraction(one)) / 10**14
    return abs(Fraction(one) - Fraction(other)) <= margin


# The functions below take tokens off the end of a reversed list, which "" ends. They raise ValueError.


def _sum(tokens: list[str]) -> Value:
    value = _signed(tokens)
    while tokens[-1] in ("+", "-"):
        term = _signed(tokens)
        if isinstance(value, Fraction) and isinstance(term, Fraction):
            raise ValueError
        value += term
    return value


def _signed(tokens: list[str]) -> Value:
    return _sign(tokens) * _product(tokens)


def _sign(tokens: list[str]) -> int:
    return -1 if tokens[-1] in ("+", "-") and tokens.pop() == "-" else 1


def _product(tokens: list[str]) -> Value:
    value, is_divided = _mixed_number(tokens) or _power(tokens), False
    while tokens[-1] in ("/", "*", "π", *_ROOTS):
        if is_divided:  # a date, or 1/2π, which is read in two ways
            raise ValueError
        is_divided, is_a_root = tokens[-1] == "/", tokens[-1] in _ROOTS
        if tokens[-1] in ("/", "*"):
            tokens.pop()
        is_power_of_ten = tokens[-2:] == ["^", "10"]
        factor = _power(tokens)
        if not (is_divided or is_a_root or is_power_of_ten or isinstance(value * factor, float)):
            raise ValueError
        value = value / factor if is_divided else value * factor
    return value


def _mixed_number(tokens: list[str]) -> Value | None:
    """As in 1 1/2."""
    if not tokens[-1].isdecimal():
        return None
    match tokens[-2:-10:-1]:
        case [top, "/", bottom, *_] if top.isdecimal():
            length = 4
        case ["\\frac", "{", top, "}", "{", bottom, "}", *_]:
            length = 8
        case _:
            return None
    if not 0 < (part := Fraction(int(top), int(bottom))) < 1:
        raise ValueError
    whole = int(tokens[-1])
    del tokens[-length:]
    return whole + part


def _power(tokens: list[str]) -> Value:
    base = _atom(tokens)
    if tokens[-1] != "^":
        return base
    tokens.pop()
    return _raised(base, _sign(tokens) * _power(tokens))


def _atom(tokens: list[str]) -> Value:
    token = tokens.pop()
    if token in _CLOSERS:
        value = _sum(tokens)
        if tokens.pop() != _CLOSERS[token]:
            raise ValueError
        return value
    if token in _ROOTS:
        degree = _atom(tokens) if tokens[-1] == "[" else Fraction(_ROOTS[token])
        return _raised(_atom(tokens), 1 / degree)
    if token == "\\frac":
        return _atom(tokens) / _atom(tokens)
    return math.pi if token == "π" else _numeral(token)


def _numeral(text: str) -> Fraction:
    digits, _, exponent = text.lower().partition("e")
    if not digits or not (found := _DECIMAL_POINT.fullmatch(digits) or _DECIMAL_COMMA.fullmatch(digits)):
        raise ValueError
    if len(exponent) > 4:
        raise OverflowError
    whole, decimals = (re.sub(r"\D", "", part or "") for part in found.groups())
    return Fraction(f"{whole or 0}.{decimals or 0}e{exponent or 0}")


def _raised(base: Value, exponent: Value) -> Value:
    if isinstance(base, float) or isinstance(exponent, float):
        return math.pow(base, exponent)
    if abs(exponent.numerator) * max(base.numerator.bit_length(), base.denominator.bit_length()) > _MOST_BITS:
        raise OverflowError
    if exponent.denominator == 1:
        return base**exponent.numerator
    if exponent.denominator < 10:
        root = Fraction(math.pow(base, 1 / exponent.denominator)).limit_denominator(10**6)
        if root**exponent.denominator == base:
            return root**exponent.numerator
    return math.pow(base, exponent)
